"""`v2` and `v3` keep their answers, and what they stored still opens. See `record_v2.py`."""

from pathlib import Path

import numpy as np
import pytest
import record_v2
from calls import assert_pinned

import filterfm_jax as ffm
from filterfm_jax.evaluation.metrics import rmse

STORED = Path(__file__).with_name("format4")
ANSWERS = dict(np.load(STORED / "answers.npz"))
SOURCES = record_v2.SOURCES


@pytest.fixture(scope="module")
def found():
    return record_v2.all_answers()


@pytest.mark.parametrize("call", sorted(set(ANSWERS) - set(SOURCES)))
def test_they_keep_their_answers(found, call):
    assert_pinned(found[call], ANSWERS[call])


@pytest.mark.parametrize("name", SOURCES)
def test_a_stored_model_and_its_stream_carry_on_and_can_be_stored_again(name, tmp_path):
    model = ffm.load(SOURCES[name])
    model.save_state(model.load_state(STORED / f"{name}.state"), tmp_path / "state")
    model.save(tmp_path / "model")
    assert_pinned(record_v2.resumed(model, STORED / f"{name}.state"), ANSWERS[name])
    assert_pinned(
        record_v2.resumed(ffm.load(tmp_path / "model"), tmp_path / "state"), ANSWERS[name]
    )


@pytest.mark.parametrize("name", ["v2", "adapted"])
def test_a_state_from_before_the_guard_carries_on(name):
    """The noise is 1. A new stream would differ by far more."""
    folder, model = STORED.with_name("v2"), ffm.load(SOURCES[name])
    found, expected = (
        record_v2.resumed(model, folder / f"{name}.state"),
        np.load(folder / "answers.npz")[name],
    )
    assert rmse(found[:, :2], expected[:, :2]) < 0.12
    y, force = (x[record_v2.SAVED_AT :] for x in record_v2.spring(record_v2.LAST))
    assert rmse(model.filter(y, inputs=force).value, expected[:, :2]) > 2 * rmse(
        found[:, :2], expected[:, :2]
    )
