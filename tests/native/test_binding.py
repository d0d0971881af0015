"""The compiled module: its instruction sets, its threads, and what it refuses."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import jax
import jaxlib
import numpy as np
import pytest
import rough

import filterfm_jax as ffm
from filterfm_jax.core import state as states
from filterfm_jax.core.native.filter import Filter
from filterfm_jax.interface.traits import Traits
from filterfm_jax.store.tensors import read_arrays, write_arrays


@pytest.mark.parametrize("instructions", ["baseline", "avx2", "avx512"])
@pytest.mark.parametrize(("channels", "inputs"), [(3, 1), (18, 0)])
def test_every_instruction_set_agrees(model, instructions, channels, inputs):
    try:
        core = Filter(model.core.parameters, channels, inputs, instructions)
    except ValueError as error:
        assert "processor lacks" in str(error)
        pytest.skip(str(error))
    _, y, given = rough.stream(1, 400, channels, inputs)
    memory, u = core.start(Traits.plain(channels), np.nan), given.get("inputs")
    misses = core.process(memory, y, None, None, u)[0] - model.filter(y, inputs=u).value
    assert np.mean(np.abs(misses) > 0.01) < 0.005


@pytest.mark.parametrize(("channels", "inputs"), [(1, 0), (4, 2), (17, 0), (17, 5), (300, 16)])
def test_a_state_is_as_long_in_c_as_in_jax(either, channels, inputs):
    def blank():
        return states.pack(states.start(either.config, Traits.plain(channels), inputs, 1.0))

    assert jax.eval_shape(blank).shape == (either.core.native(channels, inputs).size,)


def test_threads_blocks_and_a_shortened_memory_change_nothing(model, monkeypatch):
    y = np.array([rough.stream(seed, 300, 5)[1] for seed in range(4)])
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    threaded, stream = model.filter(y).value, model.stream(5)
    np.testing.assert_array_equal([stream.step(row).value for row in y[3]], threaded[3])
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    np.testing.assert_array_equal(model.filter(y).value, threaded)


@pytest.mark.parametrize("value", [-1, 1e7, np.nan])
def test_a_state_with_a_wild_index_is_refused(model, tmp_path, value):
    model.save_state(model.init(2), tmp_path / "state")
    arrays, metadata = read_arrays(tmp_path / "state")
    metadata = {k: x for k, x in metadata.items() if k not in ("digest", "checksum")}
    wild = {"core/memory": np.full_like(arrays["core/memory"], value)}
    write_arrays(tmp_path / "state", wild, **metadata)
    with pytest.raises(ValueError, match=r"is damaged: .*out of range"):
        model.load_state(tmp_path / "state")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"Autoregression.lags": [1000]}, "Autoregression.lags is out of range"),
        ({"LongMemory.rows": [np.nan]}, "LongMemory.rows is out of range"),
        ({"hidden": [3]}, "cell is missing, or has the wrong shape"),
        ({"heads/kernel": [1, 2]}, "heads is missing, or has the wrong shape"),
    ],
)
def test_parameters_that_do_not_fit_are_named(model, change, message):
    with pytest.raises(ValueError, match=message):
        Filter(model.core.parameters | {k: np.float32(x) for k, x in change.items()}, 2, 0)


def test_arrays_that_do_not_fit_are_refused(micro):
    core, y = micro.core.native(2, 0), np.zeros((5, 2))
    memory = core.start(Traits.plain(2), np.nan)
    with pytest.raises(ValueError, match="needs 10 float64 values"):
        core.process(memory, np.float32(y), None, None, None)
    with pytest.raises(ValueError, match="needs 5 float64 values"):
        core.process(memory, y, np.ones(4), None, None)
    with pytest.raises(ValueError, match="wrong argument"):
        core.process(memory[:-1], y, None, None, None)
    with pytest.raises(ValueError, match="wrong argument"):
        core.start(Traits.plain(3), np.nan)


def test_only_the_current_models_run_in_c(either):
    assert (either.backend, ffm.load("v3").backend) == ("native", "jax")
    with pytest.raises(ValueError, match="native core cannot run this model"):
        ffm.load("v3", backend="native")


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


def test_the_binding_agrees_with_xlas_own_header():
    """`xla.h` declares only what the core uses, so that building needs no JAX."""
    ours = Path(ffm.__file__).with_name("core") / "native/binding/xla.h"
    theirs = Path(jaxlib.__file__).with_name("include") / "xla/ffi/api/c_api.h"
    places = {
        "Version Api_Version": "major major_version, minor minor_version",
        "Metadata Metadata": "version api_version, traits traits",
        "Extension Metadata_Extension": "type extension_base.type, metadata metadata",
        "Fault Error_Create_Args": "message message, code errc",
        "Api Api": "version api_version, error XLA_FFI_Error_Create",
        "Buffer Buffer": "type dtype, data data, rank rank, dims dims",
        "Buffers Args": "count size, items args",
        "Buffers Rets": "count size, items rets",
        "Scalar Scalar": "value value",
        "Array Array": "count size, data data",
        "Attributes Attrs": "count size, names names, items attrs",
        "Call CallFrame": "extension extension_start, api api, stage stage, operands args, "
        "results rets, attributes attrs",
    }
    claims = [
        "offsetof(Xla{0}, {2}) == offsetof(XLA_FFI_{1}, {3})".format(*f"{kinds} {pair}".split())
        for kinds, pairs in places.items()
        for pair in pairs.split(",")
    ]
    claims += ["XLA_MAJOR == XLA_FFI_API_MAJOR", "XLA_MINOR <= XLA_FFI_API_MINOR"]
    claims += ["XLA_EXECUTE == (int)XLA_FFI_ExecutionStage_EXECUTE"]
    claims += ["XLA_METADATA == (int)XLA_FFI_Extension_Metadata"]
    lines = [f'#include "{x}"' for x in (ours, theirs)] + [
        f'static_assert({x}, "");' for x in claims
    ]
    command = ["c++", "-fsyntax-only", "-x", "c++", "-"]
    subprocess.run(command, input="\n".join(lines), text=True, check=True)
