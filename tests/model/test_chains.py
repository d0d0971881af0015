"""One contract over every chain of options. The learned chains keep it in `tests/learn`."""

import chain_contract
import chex
import jax
import numpy as np
import pytest

import filterfm_jax as ffm

RNG = np.random.default_rng(0)
INPUTS = RNG.standard_normal((30, 1)).repeat(5, 0)
Y = np.sin(np.arange(150)[:, None] / [9, 14, 14]) + 0.1 * RNG.standard_normal((150, 3))
Y[[40, 41, 90], 0], Y[100, 1] = np.nan, 7
CHAINS = {
    "plain": {},
    "traits": {"angles": [0], "max_rate": [np.nan, 2], "bandwidth": [0.1, np.nan]},
    "preferences": {"steadiness": 0.6, "expect_outliers": True},
    "on change": {"on_change": [1]},
    "wrapped": {"keep_outliers": True, "bounds": (-0.9, None)},
    "fused": {"same": [(1, 2)]},
    "health": {"health": True},
}


@pytest.fixture(scope="module")
def reference():
    return ffm.load("micro", backend="jax")


def readings(name):
    """Fusing then filters two channels too, so JAX compiles once."""
    return Y if name == "fused" else Y[:, :2]


@pytest.mark.parametrize("name", CHAINS)
def test_the_contract_is_kept(model, name, tmp_path):
    told = CHAINS[name] | ({"tones": [0.2]} if name == "traits" else {})
    chain_contract.assert_kept(model, "native", readings(name), INPUTS, tmp_path, 2e-3, **told)


@pytest.mark.slow
@pytest.mark.parametrize("name", CHAINS)
def test_it_is_kept_in_jax(micro, name, tmp_path):
    chain_contract.assert_kept(micro, "jax", readings(name), None, tmp_path, 2e-3, **CHAINS[name])


@pytest.mark.slow
def test_jax_compiles_nothing_for_a_new_length_or_option(reference):
    whole = reference.filter(Y[:, :2], times=np.arange(150))
    with jax.no_tracing():
        reference.filter(Y[:3, :2], times=np.arange(3), steadiness=0.5)
        found = reference.filter(Y[:70, :2], times=np.arange(70))
    np.testing.assert_array_equal(found.value, whole.value[:70])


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


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("micro", {"inputs": INPUTS}, "does not support inputs. The default model does"),
        ("micro", {"tones": [0.2]}, "does not support tones. The default model does"),
        ("v3", {"steadiness": 0.5}, "does not support steadiness. The newest shipped"),
        ("v2", {"bandwidth": 0.1}, "does not support bandwidth. The newest shipped"),
        ("v1", {"inputs": INPUTS}, "does not support inputs. The newest shipped"),
    ],
)
def test_a_model_refuses_what_it_cannot_do_and_names_one_that_can(name, given, message):
    with pytest.raises(ValueError, match=message):
        ffm.load(name).filter(Y, **given)
