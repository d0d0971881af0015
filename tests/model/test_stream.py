"""`model.stream`, which steps in place."""

import copy
import pickle
import tracemalloc

import jax
import numpy as np
import pytest
import rough
from chain_contract import assert_close

from filterfm_jax.interface.estimate import mapped

_, Y, GIVEN = rough.stream(3, 120, 4, 1)
INTERVALS = np.diff(GIVEN["times"], prepend=0)
CHAINS = {
    "plain": {},
    "traits": {"steadiness": 0.5, "expect_outliers": True, "max_rate": 9},
    "fused": {"same": [(0, 1)]},
    "watched": {"health": True, "bounds": (rough.OFFSET - 2, None)},
}


def stacked(estimates):
    return mapped(lambda *rows: np.stack(rows), *estimates)


@pytest.mark.parametrize("name", CHAINS)
def test_it_gives_every_field_that_pure_steps_give(either, name):
    stream, state = either.stream(4, **CHAINS[name]), either.init(4, **CHAINS[name])
    for row, dt in zip(Y, INTERVALS, strict=True):
        state, expected = either.step(state, row, dt)
        mapped(np.testing.assert_array_equal, stream.step(list(row), dt), expected)
    jax.tree.map(np.testing.assert_array_equal, stream.state, state)


def test_steps_and_blocks_with_hints_and_inputs_equal_the_whole(model):
    stream, hints, inputs = model.stream(4, num_inputs=1), GIVEN["noise_std"], GIVEN["inputs"]
    first = stacked(stream.step(Y[n], INTERVALS[n], hints[n], inputs=inputs[n]) for n in range(50))
    rest = stream.advance(Y[50:], INTERVALS[50:], hints[50:], inputs=inputs[50:])
    assert_close(mapped(lambda *x: np.vstack(x), first, rest), model.filter(Y, **GIVEN), 1e-9)


@pytest.mark.parametrize("name", ["plain", "fused"])
def test_what_it_was_given_and_what_it_gave_stay_as_they_were(model, name):
    state = model.advance(model.init(4, **CHAINS[name]), Y[:50])[0]
    stream, expected = model.stream(state=state), model.step(state, Y[50])[1].value
    taken, twins = stream.state, (copy.deepcopy(stream), pickle.loads(pickle.dumps(stream)))
    stream.predict(3.0)
    found = stream.step(Y[50])
    stream.advance(Y[51:])
    stream.step(Y[0])
    np.testing.assert_array_equal(found.value, expected)
    for earlier in (state, taken):
        np.testing.assert_array_equal(model.step(earlier, Y[50])[1].value, expected)
    for twin in twins:
        np.testing.assert_array_equal(twin.step(Y[50]).value, expected)


def test_it_is_saved_and_resumed(either, tmp_path):
    stream = either.stream(4, period=0.5, steadiness=0.4)
    stream.advance(Y[:60])
    either.save_state(stream.state, tmp_path / "state")
    resumed = either.stream(4, state=either.load_state(tmp_path / "state"))
    assert_close(resumed.predict(2.0), either.predict(stream.state, 2.0), 0)
    assert_close(resumed.advance(Y[60:]), stream.advance(Y[60:]), 0)


@pytest.mark.parametrize("hint", [None, 0.1])
def test_a_step_copies_no_state(model, hint):
    stream, row = model.stream(200), np.arange(200.0)
    stream.step(row, noise_std=hint)
    tracemalloc.start()
    stream.step(row + 1, noise_std=hint)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < stream.state.parts["core"].nbytes / 10


def test_mistakes_are_named_and_cost_the_stream_nothing(model, micro):
    stream, state = model.stream(4), model.init(4)
    for given in ({}, {"state": state, "period": 1}, {"state": state, "steadiness": 1}):
        with pytest.raises(TypeError, match="either a number of channels and any options, or a"):
            model.stream(**given)
    with pytest.raises(ValueError, match="The state has 4 channels, not 3"):
        model.stream(3, state=state)
    with pytest.raises(ValueError, match="This state belongs to weights"):
        micro.stream(state=state)
    with pytest.raises(TypeError, match="state must come from init or step, but is a Stream"):
        model.stream(state=stream)
    with pytest.raises(ValueError, match=r"y must have shape \(4,\)"):
        stream.step(np.zeros(3))
    with pytest.raises(ValueError, match="dt must be one finite number that is not negative"):
        stream.step(Y[0], dt=-1.0)
    with pytest.raises(ValueError, match="began with num_inputs=0"):
        stream.step(Y[0], inputs=1.0)
    for call, rows in ((stream.step, Y[0]), (stream.advance, Y)):
        with pytest.raises(TypeError, match=r"cannot be traced; use model\.step"):
            jax.eval_shape(call, rows)
    assert_close(stream.advance(Y), model.filter(Y), 0)
