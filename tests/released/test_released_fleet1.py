"""A fleet, a fitted model and its stream, as they were stored before `bounds` had a state."""

from pathlib import Path

import numpy as np
import pytest
import tanks
from record_fleet1 import HEATER, LOG, OPTIONS, SAVED_AT, Y

import filterfm_jax as ffm

pytestmark = pytest.mark.slow

STORED = Path(__file__).with_name("fleet1")
ANSWERS = dict(np.load(STORED / "answers.npz"))


def test_a_fleet_carries_on_and_can_be_stored_again(model, tmp_path):
    model.save_state(model.load_state(STORED / "fleet.state"), tmp_path / "state")
    with pytest.warns(RuntimeWarning) as said:
        found = model.advance_frame(model.load_state(tmp_path / "state"), LOG, **OPTIONS)[1]
    assert "followed from there, in 'tag1'" in str(said[-1].message)  # Its last stamp was in 2099.
    assert list(found.index) == list(LOG.index[SAVED_AT:])
    sound = found[found["id"] == "tag0"]
    np.testing.assert_allclose(sound[["a_est", "a_health"]], ANSWERS["fleet"], atol=1e-3)


def test_a_fitted_model_and_its_stream_carry_on():
    tank, rows = ffm.load(STORED / "tank", transition=tanks.heat), slice(SAVED_AT, 300)
    found = tank.advance(tank.load_state(STORED / "tank.state"), Y[rows], inputs=HEATER[rows])[1]
    np.testing.assert_allclose(
        np.stack([found.value, found.upper, found.health], 1), ANSWERS["tank"]
    )
