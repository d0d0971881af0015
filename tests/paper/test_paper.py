import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from tiny import random_params, shapes

from filterfm_jax.legacy.network.attention import WindowedBlock
from filterfm_jax.legacy.network.config import StreamingConfig
from filterfm_jax.paper import network as paper
from filterfm_jax.paper.config import PaperConfig
from filterfm_jax.paper.losses import orthogonality_penalty, pinball, smooth_l1
from filterfm_jax.paper.normalisation import running
from filterfm_jax.paper.retrieve import neighbour, own_channel

pytestmark = pytest.mark.slow

TINY = PaperConfig(
    width=16,
    ffn_width=32,
    heads=2,
    slots=3,
    window=20,
    patch_length=5,
    summary_layers=1,
    patch_blocks=1,
    intra_blocks=1,
)
DEEP = {"heads": 6, "summary_layers": 3, "patch_blocks": 4, "intra_blocks": 3}


@functools.cache
def network(config, states):
    return jax.jit(lambda p, *x: paper.PaperNetwork(config).apply({"params": p}, *x, states))


@pytest.mark.parametrize(
    ("published", "width", "extra"),
    [
        (2_888_007, 96, {}),
        (5_091_751, 128, {}),
        (11_360_871, 192, {}),
        (20_112_167, 256, {}),
        (34_541_847, 336, {}),
        (51_205_431, 336, {**DEEP, "reconstruction_blocks": 2}),
    ],
)
def test_parameter_counts_differ_from_table_10_as_documented(published, width, extra):
    leaves = jax.tree.leaves(shapes(PaperConfig(width=width, ffn_width=4 * width, **extra)))
    lacking = 2 * width**2 + (170 if extra else 159) * width + 33
    assert sum(leaf.size for leaf in leaves) == published - lacking


@pytest.mark.parametrize(
    "switch",
    [
        {},
        {"reconstruction_blocks": 2, "neighbours": True, "own_channel": 1.0},
        {"intra_embeddings": False},
        {"intra_interaction": False},
        {"cross_scale": False},
        {"variable_interaction": False},
        {"prior_to_posterior": False},
    ],
    ids=str,
)
def test_nothing_flows_backwards_in_time(switch):
    config = dataclasses.replace(TINY, **switch)
    assert (shapes(config) == shapes(TINY)) == (not switch)
    params, run = random_params(config), network(config, 2)
    y, valid = np.random.default_rng(1).normal(size=(20, 3)), np.ones(3, bool)
    before = run(params, y, valid)
    assert before.posterior.shape == (3, 20, 2)
    assert (np.diff(before.posterior, axis=0) >= 0).all()
    for step in (0, 4, 5, 12):
        after = run(params, y + (np.arange(20) == step)[:, None], valid)
        first_seen = step if config.intra_embeddings else (step // 5 + 1) * 5
        assert (after.posterior != before.posterior).any(axis=(0, 2)).argmax() == first_seen
        np.testing.assert_array_equal(after.prior[:, : step + 1], before.prior[:, : step + 1])


def test_masked_channels_change_nothing():
    config = dataclasses.replace(TINY, own_channel=1.0, reconstruction_blocks=3, neighbours=True)
    params, y = random_params(config), np.random.default_rng(1).normal(size=(18, 5))
    padded = network(config, 5)(params, y, np.arange(5) < 3).posterior
    alone = network(config, 2)(params, y[:, :3], np.ones(3, bool)).posterior
    np.testing.assert_allclose(padded[..., :2], alone, atol=1e-4)


def test_a_sample_of_channels_is_the_system_with_the_others_masked():
    config, numbers = dataclasses.replace(TINY, own_channel=1.0), np.array([1, 4])
    params, y = random_params(config), np.random.default_rng(1).normal(size=(18, 5))
    whole = network(config, 5)(params, y, np.isin(np.arange(5), numbers)).posterior
    apply = jax.jit(paper.PaperNetwork(config).apply, static_argnums=3)
    sample = apply({"params": params}, y[:, numbers], np.ones(2, bool), 2, numbers).posterior
    np.testing.assert_allclose(sample, whole[..., numbers], atol=1e-4)


@pytest.mark.parametrize("channels", [2, 100])
def test_the_own_channel_starts_with_the_same_share_at_any_width(channels):
    valid = jnp.arange(100) < channels
    share = jax.nn.softmax(own_channel(np.log(19), 1, valid), where=valid)[0, 0]
    assert share == pytest.approx(19 * channels / (20 * channels - 1))
    assert not own_channel(0.0, 3, valid).any()


def test_neighbours_wrap_around_the_channels_that_exist():
    valid = jnp.arange(9) < 6
    preferred = [neighbour(1.0, 6, valid, place).argmax(1).tolist() for place in range(4)]
    assert preferred == [
        [1, 2, 3, 4, 5, 0],
        [5, 0, 1, 2, 3, 4],
        [4, 5, 0, 1, 2, 3],
        [3, 4, 5, 0, 1, 2],
    ]


def test_wrapped_states_read_the_channel_of_their_number_modulo_the_channels():
    config = dataclasses.replace(
        TINY, own_channel=50.0, wrap_states=True, variable_interaction=False
    )
    params, y = random_params(config), np.random.default_rng(1).normal(size=(20, 2))
    before, after = (network(config, 5)(params, x, np.ones(2, bool)) for x in (y, y * [[1, -1]]))
    moved = np.abs(after.posterior - before.posterior).max((0, 1)) > 1e-4
    assert moved.tolist() == [False, True, False, True, False]


def test_added_blocks_change_no_answer_but_can_learn():
    shallow = dataclasses.replace(TINY, own_channel=1.0)
    deep = dataclasses.replace(shallow, reconstruction_blocks=2, neighbours=True)
    params, y = random_params(shallow), np.random.default_rng(1).normal(size=(20, 3))
    grown, valid = paper.deepened(params, 2), np.ones(3, bool)
    np.testing.assert_allclose(
        network(deep, 3)(grown, y, valid), network(shallow, 3)(params, y, valid), atol=1e-5
    )
    slopes = jax.grad(lambda p: network(deep, 3)(p, y, valid).posterior.sum())(grown)
    added = slopes["reconstruction1"]
    assert added["update_out"]["kernel"].any() and added["prior"]["out"]["kernel"].any()


def test_fits_a_small_set_with_more_states_than_channels():
    y = np.random.default_rng(0).normal(size=(4, 20, 2)).astype(np.float32)
    x = np.concatenate([y, np.roll(y, 1, axis=1)[..., :1]], axis=-1)
    optimizer, run = optax.adam(1e-2), jax.vmap(network(TINY, 3), (None, 0, None))

    def loss(params):
        return jax.vmap(pinball)(run(params, y, np.ones(2, bool)).posterior, x).mean()

    def update(state, _):
        value, gradients = jax.value_and_grad(loss)(state[0])
        changes, moments = optimizer.update(gradients, state[1])
        return (optax.apply_updates(state[0], changes), moments), value

    params = paper.init_params(TINY, jax.random.key(0))
    losses = jax.lax.scan(update, (params, optimizer.init(params)), length=260)[1]
    assert losses[-10:].mean() < 0.15 * losses[0]


def test_loss_terms_by_hand():
    quantiles = jnp.array([0.0, 1.0, 4.0])[:, None, None]
    assert pinball(quantiles, jnp.full((1, 1), 2.0)) == pytest.approx((0.2 + 0.5 + 0.2) / 3)
    np.testing.assert_allclose(smooth_l1(jnp.array([0.25, -2.0]), 0.5), [0.0625, 1.75])
    orthogonal, parallel = 3 * jnp.eye(4).reshape(2, 2, 4), jnp.ones((2, 2, 4))
    assert orthogonality_penalty({"prototype_keys": orthogonal}) == 0
    assert orthogonality_penalty({"prototype_keys": parallel}) == pytest.approx(1.5)


def test_running_statistics_use_only_the_past():
    y = np.random.default_rng(0).normal(100, 2, (30, 2)).astype(np.float32)
    y[3, 0] = np.nan
    scaling = running(jnp.asarray(y))
    np.testing.assert_allclose(scaling.mean[9], np.nanmean(y[:10], 0), rtol=1e-5)
    np.testing.assert_allclose(scaling.std[9], np.nanstd(y[:10], 0), rtol=1e-3)


@pytest.mark.parametrize("array", [np.asarray, jnp.asarray])
def test_a_limit_on_the_crest_widens_the_deviation_only_after_a_far_reading(array):
    y = np.random.default_rng(0).uniform(-1, 1, (60, 2)).astype(np.float32) + 7
    y[[0, 45], 0], y[40] = np.nan, [107, -93]
    plain, limited = running(array(y)), running(array(y), 4.0)
    np.testing.assert_array_equal(limited.std[:40], plain.std[:40])
    farthest = np.abs(y[40:41] - np.array([np.nanmean(y[:end], 0) for end in range(41, 61)]))
    np.testing.assert_allclose(limited.std[40:], farthest / 4, rtol=1e-4)


def test_windowed_attention_is_the_same_in_blocks_and_step_by_step():
    block = WindowedBlock(StreamingConfig(width=8, ffn_width=8))
    x, cache = np.random.default_rng(0).normal(size=(2, 12, 8)), jnp.zeros((2, 4, 16))
    params = jax.jit(block.init)(jax.random.key(0), x, cache, 0)
    apply = jax.jit(block.apply)
    whole = apply(params, x, cache, 0)[0]
    for step in range(12):
        single, cache = apply(params, x[:, step : step + 1], cache, step)
        np.testing.assert_allclose(single[:, 0], whole[:, step], atol=1e-5)
