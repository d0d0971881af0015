"""One contract over every chain of options. The learned chains keep it in `tests/learn`."""

import re
import subprocess
from pathlib import Path

import chain_contract
import chex
import jax
import jaxlib
import numpy as np
import pytest

import filterfm_jax as ffm
from filterfm_jax.model import chain
from filterfm_jax.stages.core import compiled

RNG = np.random.default_rng(0)
INPUTS = RNG.standard_normal((30, 1)).repeat(5, 0)
Y = np.sin(np.arange(150)[:, None] / [9, 14, 14]) + 0.1 * RNG.standard_normal((150, 3))
Y[[40, 41, 90], 0], Y[100, 1] = np.nan, 7
CHAINS = {
    "plain": {},
    "traits": {"angles": [0], "max_rate": [np.nan, 2], "bandwidth": [0.1, np.nan], "tones": [0.2]},
    "on change": {"on_change": [1]},
    "wrapped": {"keep_outliers": True, "bounds": (-0.9, None)},
    "fused": {"same": [(1, 2)]},
    "health": {"health": True},
}


@pytest.fixture(scope="module")
def reference():
    return ffm.load(backend="jax")


@pytest.mark.parametrize("backend", chain_contract.BACKENDS)
@pytest.mark.parametrize("name", CHAINS)
def test_the_contract_is_kept(model, name, backend, tmp_path):
    y = Y if name == "fused" else Y[:, :2]
    chain_contract.assert_kept(model, backend, y, INPUTS, tmp_path, 2e-3, **CHAINS[name])


def test_jax_compiles_nothing_for_a_new_length(reference, monkeypatch):
    once = chex.assert_max_traces(compiled.run.__wrapped__, n=1)
    monkeypatch.setattr(compiled, "run", jax.jit(once, static_argnums=0))
    found = [reference.filter(Y[:rows, :2], inputs=INPUTS[:rows]) for rows in (3, 70, 150)]
    np.testing.assert_array_equal(found[1].value, found[2].value[:70])


def test_a_jitted_step_is_traced_once_and_calls_the_core(model):
    step, state = jax.jit(chex.assert_max_traces(lambda s, y: model.step(s, y), n=1)), model.init(3)
    for row in Y[:20]:
        state, found = step(state, row)
    np.testing.assert_allclose(found.value, model.filter(Y[:20]).value[-1], atol=1e-5)
    program = str(jax.make_jaxpr(model.filter)(Y))
    assert "ffi_call" in program and "dot_general" not in program


def test_series_can_be_sharded(model):
    mesh, each = jax.make_mesh((1,), ("series",)), jax.sharding.PartitionSpec("series")
    run = jax.shard_map(
        lambda y: model.filter(y).value, mesh=mesh, in_specs=each, out_specs=each, check_vma=False
    )
    batch = jax.device_put(np.stack([Y, -Y]), jax.sharding.NamedSharding(mesh, each))
    np.testing.assert_allclose(
        jax.jit(run)(batch), model.filter(np.stack([Y, -Y])).value, atol=1e-4
    )


def test_the_binding_agrees_with_xlas_own_header():
    """`xla.h` declares only what the core uses, so that building needs no JAX."""
    ours = Path(ffm.__file__).with_name("native") / "binding" / "xla.h"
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


def test_the_manual_lists_what_each_kind_of_model_refuses():
    page = (Path(__file__).parents[2] / "docs/api.md").read_text(encoding="utf-8")
    for kind in ("v1", "v2", "adapted", "fine-tuned", "fitted"):
        row = re.search(rf"^\| `?{kind}`? \|(.*)\|$", page, re.M)[1]
        assert set(re.findall(r"`(\w+)`", row)) == set(chain.REFUSED[kind])
