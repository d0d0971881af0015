"""`v2` and `v3` keep their answers, and what they stored still opens. See `record_v2.py`."""

from pathlib import Path

import numpy as np
import pytest
import record_v2
from calls import assert_pinned

import filterfm_jax as ffm
from filterfm_jax.evaluation.metrics import rmse

pytestmark = pytest.mark.slow

STORED = Path(__file__).with_name("format4")
ANSWERS = dict(np.load(STORED / "answers.npz"))
SOURCES = record_v2.SOURCES


@pytest.mark.parametrize("call", ["memory", "filter1", "options", "forecast", "outliers kept"])
def test_v3_keeps_its_answers(call):
    """They rest on those of `v2`, whose weights it holds. Each count of channels compiles anew."""
    assert_pinned(record_v2.answer(ffm.load("v3"), call), ANSWERS[f"v3 {call}"])


@pytest.mark.parametrize("name", ["v2", "v3"])
def test_the_default_carries_on_their_streams(model, name):
    assert_pinned(record_v2.resumed(model, STORED / f"{name}.state"), ANSWERS[name])


def test_a_model_that_was_adapted_and_fine_tuned_carries_on(tmp_path):
    """See `record_v3.py`."""
    folder = STORED.with_name("v3")
    ffm.load(folder / "tuned").save(tmp_path / "model")
    for source in (folder / "tuned", tmp_path / "model"):
        found = record_v2.resumed(ffm.load(source), folder / "tuned.state")
        assert_pinned(found, np.load(folder / "answers.npz")["tuned"])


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
    anew = model.stream(2, num_inputs=1).advance(y, inputs=force).value
    assert rmse(anew, expected[:, :2]) > 2 * rmse(found[:, :2], expected[:, :2])
