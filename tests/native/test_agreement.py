"""The core and JAX give one answer. Each shape here costs JAX a compilation."""

import copy
import functools
import os
import signal
import subprocess
import sys
import time

import jax
import numpy as np
import pytest
from filterfm_jax.native.core import Core

import filterfm_jax as ffm
from filterfm_jax.legacy.predictors import period
from filterfm_jax.stages.protocol import CORE_FIELDS
from filterfm_jax.store.tensors import read_arrays, write_arrays
from filterfm_jax.systems import plants, signals, streams
from filterfm_jax.systems.sensors import sense
from filterfm_jax.traits import Traits


@pytest.fixture(scope="module")
def reference():
    return ffm.load(backend="jax")


def rough(seed, steps, channels, inputs):
    """The truth, in noise deviations, and the arguments of a filter call."""
    rng = np.random.default_rng(seed)
    x, u = plants.driven(rng, steps, channels, max(inputs, 1))
    x = 4 * (x if seed % 2 else signals.random_signals(rng, steps, channels))
    sensed = sense(rng, x, np.ones(channels), ideal=False)
    dt = streams.uneven_steps(rng, steps) if seed % 3 == 0 else np.ones(steps)
    options = {"times": np.cumsum(dt), "noise_std": sensed.hint, "inputs": u[:, :inputs]}
    return x, sensed.readings + 1e6, options


@pytest.mark.parametrize(
    ("steps", "channels", "inputs", "seeds"), [(500, 3, 1, 24), (4600, 3, 1, 2), (300, 18, 0, 4)]
)
def test_rough_streams_give_one_answer(model, reference, steps, channels, inputs, seeds):
    assert (model.backend, reference.backend) == ("native", "jax")
    close, errors = [], []
    for seed in range(seeds):
        x, y, options = rough(seed, steps, channels, inputs)
        ours, theirs = (
            np.array(jax.tree.leaves(m.filter(y, **options))) for m in (model, reference)
        )
        np.testing.assert_array_equal(np.isnan(ours), np.isnan(theirs))
        close.append(np.isclose(ours, theirs, rtol=0, atol=0.01, equal_nan=True))
        errors.append([np.nanmean(np.abs(z[0] - 1e6 - x)) for z in (ours, theirs)])
    assert (np.mean(close, axis=(0, 2, 3)) >= 0.999).all()
    np.testing.assert_allclose(*np.transpose(errors), rtol=0.005)


def test_short_levels_nights_and_long_gaps_give_one_answer(model, reference):
    rows, noise = np.arange(500), np.random.default_rng(0).standard_normal((3, 500))
    levels = np.where(rows % 6, np.nan, noise[0, rows // 12] + 0.05 * noise[1])
    days = np.maximum(np.sin(rows / 20), 0) * (10 + np.cumsum(noise[2]) / 10)
    patchy = np.where(
        rows > 380, np.nan, np.sin(rows / 50) + 0.1 * np.convolve(noise[0], [1] * 3)[2:]
    )
    y, given = np.column_stack([levels, days, patchy]), {"times": 1.0 * rows, "inputs": 0.0 * rows}
    ours, theirs = (m.filter(y, **given).value for m in (model, reference))
    np.testing.assert_allclose(ours, theirs, atol=2e-3)


@pytest.mark.parametrize("cut", [1, 65, 130, 207])
def test_a_state_carries_on_in_the_other_back_end(model, reference, cut, tmp_path):
    """The cuts fall before, inside and after the core's spread-out search."""
    _, y, options = rough(1, 260, 3, 1)
    u, whole = options["inputs"], model.filter(y, inputs=options["inputs"]).value
    for first, second in ((model, reference), (reference, model)):
        state = first.advance(first.init(3, num_inputs=1), y[:cut], inputs=u[:cut])[0]
        first.save_state(state, tmp_path / "state")
        for moved in (state, second.load_state(tmp_path / "state"), copy.deepcopy(state)):
            found = second.advance(moved, y[cut:], inputs=u[cut:])[1].value
            np.testing.assert_allclose(found, whole[cut:], rtol=0, atol=0.01)


@pytest.mark.parametrize(("channels", "inputs"), [(1, 0), (4, 2), (17, 0), (17, 1)])
def test_the_core_names_the_parts_of_jaxs_state(model, channels, inputs):
    ours = model.network.native(channels, inputs).start(Traits.plain(channels), 1.0).named()
    estimator = model.network.compiled(channels, inputs).estimator
    blank = functools.partial(estimator.init, jax.numpy.zeros(channels, bool))
    theirs = {"clock": period.init(jax.numpy.ones(1), channels), "carry": jax.eval_shape(blank)}
    assert [(name, x.shape, x.dtype) for name, x in ours.items()] == [
        (f"{part}/{jax.tree_util.keystr(path, simple=True, separator='/')}", x.shape, x.dtype)
        for part, tree in theirs.items()
        for path, x in jax.tree.leaves_with_path(tree)
    ]


@pytest.mark.parametrize("instructions", ["baseline", "avx2", "avx512"])
@pytest.mark.parametrize("channels", [3, 18])
def test_every_instruction_set_agrees(model, instructions, channels):
    try:
        core = Core(model.network.parameters, channels, 0, instructions)
    except ValueError as error:
        assert "processor lacks" in str(error)
        pytest.skip(str(error))
    y = rough(2, 400, channels, 0)[1][None]
    blank = core.start(Traits.plain(channels), np.nan)
    found = blank.advanced(y, None, None, None, len(CORE_FIELDS))[1][0]
    np.testing.assert_allclose(found, model.filter(y).value, rtol=0, atol=0.01)


def test_threads_blocks_and_a_shortened_memory_change_nothing(model, monkeypatch):
    y = np.array([rough(seed, 300, 5, 0)[1] for seed in range(4)])
    threaded = model.filter(y).value
    state, stepped = model.init(5), []
    for row in y[3]:
        state, found = model.step(state, row)
        stepped.append(found.value)
    np.testing.assert_array_equal(stepped, threaded[3])
    monkeypatch.setattr(os, "cpu_count", lambda: 1)
    np.testing.assert_array_equal(model.filter(y).value, threaded)


def test_a_step_leaves_the_state_that_it_was_given(model):
    state = model.advance(model.init(2), np.random.default_rng(0).normal(size=(50, 2)))[0]
    first = model.step(state, [1.0, 2.0])[1].value
    model.step(state, [9.0, -9.0])
    np.testing.assert_array_equal(model.step(state, [1.0, 2.0])[1].value, first)


@pytest.mark.parametrize("part", ["lags", "found", "next_row", "filled", "position"])
@pytest.mark.parametrize("value", [-1, 1e7])
def test_a_state_with_a_wild_index_is_refused(model, tmp_path, part, value):
    model.save_state(model.init(2), tmp_path / "state")
    arrays, metadata = read_arrays(tmp_path / "state")
    (name,) = (name for name in arrays if name.endswith(f"/{part}"))
    del metadata["digest"], metadata["checksum"]
    write_arrays(tmp_path / "state", arrays | {name: np.full_like(arrays[name], value)}, **metadata)
    with pytest.raises(ValueError, match=r"is damaged: .*out of range"):
        model.load_state(tmp_path / "state")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"novel": [1]}, "novel is not a setting of the core"),
        ({"LongMemory.listed": [64, 64, 64]}, "LongMemory.listed is outside"),
        ({"local/embed/kernel": [1, 2]}, "local/embed/kernel has a wrong size"),
        ({"gate.threshold": [np.nan]}, "gate.threshold has a wrong size, or is not finite"),
    ],
)
def test_parameters_that_do_not_fit_are_named(model, change, message):
    with pytest.raises(ValueError, match=message):
        Core(model.network.parameters | {k: np.float32(x) for k, x in change.items()}, 2, 0)


def test_jax_runs_what_the_core_cannot():
    assert ffm.load("v1").backend == "jax"
    assert (ffm.load("v2").backend, ffm.load().unrefined.backend) == ("native", "native")
    with pytest.raises(ValueError, match="native core cannot run this model"):
        ffm.load("v1", backend="native")


def test_a_model_is_a_pytree_though_jax_comes_later():
    program = """
import sys, filterfm_jax as ffm
model = ffm.load()
state, found = model.step(model.init(1), 2.5)
assert "jax" not in sys.modules
import jax
doubled = jax.jit(lambda model, state, found: 2 * found.value + 0 * state.parts["core"][0, 0])
assert doubled(model, state, found) == 5
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("shape", [(4_000_000, 2), (4, 1_000_000, 2)])
def test_ctrl_c_interrupts_a_long_call(shape):
    program = f"""
import signal, numpy as np, filterfm_jax as ffm
signal.signal(signal.SIGINT, signal.default_int_handler)
model, y = ffm.load(), np.random.default_rng(0).normal(size={shape})
print(flush=True)
model.filter(y)
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as child:
        child.stdout.readline()
        time.sleep(1)
        child.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in child.communicate(timeout=8)[1]
