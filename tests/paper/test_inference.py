"""Statistics, windows and streams, on a tiny network with random weights."""

import ast
import dataclasses
from pathlib import Path

import jax
import numpy as np
import pytest
import tiny

import filterfm_jax as ffm
from filterfm_jax import paper
from filterfm_jax.paper import windows
from filterfm_jax.paper.network import converted

pytestmark = pytest.mark.slow

CONFIG = paper.PaperConfig(
    width=8,
    ffn_width=8,
    heads=1,
    window=10,
    patch_length=5,
    summary_layers=1,
    patch_blocks=1,
    intra_blocks=1,
    variable_interaction=False,
    normalisation="mixed",
    max_crest=1.5,
)
Y = np.random.default_rng(0).normal(size=(37, 2)).cumsum(0)
Y[[0, 12, 13], 1] = np.nan
FIXED = {"state_mean": np.array([1.0, -2, 5]), "state_std": np.array([4.0, 3, 2])}


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    params = tiny.random_params(CONFIG)

    def load(kind="mixed"):
        folder = tmp_path_factory.mktemp(kind)
        config = dataclasses.replace(CONFIG, normalisation=kind)
        ffm.Model(converted(params, kind), config, "").save(folder)
        return ffm.load(folder)

    return load


@pytest.mark.parametrize("given", [{}, FIXED], ids=["running", "fixed"])
def test_a_long_record_is_causal_and_is_its_windows_side_by_side(load, given):
    model = load()
    whole = model.filter(Y, **given).value
    assert whole.shape == (37, 3 if given else 2)
    for rows in (1, 10, 11, 26):
        np.testing.assert_allclose(model.filter(Y[:rows], **given).value, whole[:rows], atol=1e-5)
    np.testing.assert_allclose(model.filter(Y[15:25], **given).value[5:], whole[20:25], atol=1e-5)


def test_fixed_statistics_wrap_the_pure_network(load):
    model, (mean, std) = load(), FIXED.values()
    z = jax.numpy.asarray((Y[:10] - mean[:2]) / std[:2])
    run = jax.jit(
        lambda z: paper.apply(CONFIG, model.params, z, jax.numpy.ones(2, bool), 3, kind=1)
    )
    found = model.filter(Y[:10], **FIXED)
    expected = np.asarray(run(z).posterior) * std + mean
    np.testing.assert_allclose([found.lower, found.value, found.upper], expected, atol=1e-4)
    other = {"reading_mean": 1e3 * mean[:2] + 7, "reading_std": 1e3 * std[:2]}
    in_other_units = model.filter(1e3 * Y[:10] + 7, **FIXED, **other)
    np.testing.assert_allclose(in_other_units.value, found.value, atol=1e-4)


@pytest.mark.parametrize(("scale", "offset"), [(1e-12, 0), (1, 1e9)])
def test_running_statistics_have_no_units(load, scale, offset):
    model = load()
    found = (model.filter(scale * Y + offset).value - offset) / scale
    np.testing.assert_allclose(found, model.filter(Y).value, atol=1e-3)
    assert np.isnan(found).sum() == 1  # Before the second channel's first reading.


def test_a_stream_in_any_pieces_is_the_filter(load):
    model = load()
    state, whole = model.init(2), model.filter(Y)
    for first, last in [(0, 1), (1, 9), (9, 10), (10, 11), (11, 14), (14, 36), (36, 37)]:
        state, found = model.advance(state, Y[first:last])
        for name in ("value", "upper", "rate", "surprise"):
            expected = getattr(whole, name)[first:last]
            np.testing.assert_allclose(getattr(found, name), expected, atol=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_gaps_of_any_length_leave_an_estimate_that_is_causal_and_the_streams(load, seed):
    model, rng = load(), np.random.default_rng(seed)
    y = rng.normal(size=(120, 2)).cumsum(0)
    for first, length in zip(rng.integers(1, 110, 6), rng.integers(1, 30, 6), strict=True):
        y[first : first + length, rng.integers(2)] = np.nan
    whole, state = model.filter(y), model.init(2)
    assert np.isfinite(whole.value).all() and np.isfinite(whole.upper[np.isfinite(y)]).all()
    for rows in np.split(np.arange(120), np.unique(rng.integers(1, 120, 30))):
        state, found = model.advance(state, y[rows])
        np.testing.assert_allclose(found.upper, whole.upper[rows], atol=1e-3)


def test_a_window_in_a_long_gap_shows_the_last_readings_and_leaves_other_channels_alone():
    y = np.arange(40.0)[None, :, None].repeat(2, 2)
    y[0, 8:33, 0] = np.nan
    found = windows.cut(CONFIG, y, np.array([[5]]), bridge_gaps=True)[0, 0]
    np.testing.assert_array_equal(found[:, 0], [5, 6, 7, *[np.nan] * 5, 33, 34])
    np.testing.assert_array_equal(found[:, 1], np.arange(25, 35))


def test_it_is_the_same_when_traced_and_gaps_leave_gradients_finite(load):
    model = load()

    def loss(model, y):
        value = jax.vmap(model.filter)(y[None]).value[0]
        return jax.numpy.nansum(value[1:]), value

    slopes, value = jax.jit(jax.grad(loss, (0, 1), has_aux=True))(model, Y)
    np.testing.assert_allclose(value, model.filter(Y).value, atol=1e-3)
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(slopes))
    assert np.array_equal(slopes[1] != 0, np.isfinite(Y))


def test_it_traces_under_strict_rank_promotion(load):
    model = load()
    with jax.numpy_rank_promotion("raise"):
        assert jax.eval_shape(model.filter, Y).value.shape == Y.shape
        assert jax.eval_shape(model.advance, model.init(2), Y)[1].value.shape == Y.shape


def test_converted_weights_answer_as_the_mixed_ones(load):
    found = load("fixed").filter(Y, **FIXED).value
    np.testing.assert_allclose(found, load().filter(Y, **FIXED).value, atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "y", "given", "message"),
    [
        ("oracle", Y[:10], {}, "not causal"),
        ("oracle", Y[:10], {"health": True}, "not causal"),
        ("oracle", Y, FIXED, "at most 10 steps"),
        ("oracle", np.ones((2, 10, 2)), FIXED, "each trajectory's own"),
        ("running", Y, FIXED, "trained on running statistics"),
        ("fixed", Y, {}, "trained on fixed statistics"),
        ("mixed", Y, {"state_mean": [0, 0]}, "given together"),
        ("mixed", Y, {"state_mean": [0, 0], "state_std": [1, -1]}, "not negative"),
        ("mixed", Y, {"state_mean": [0], "state_std": [1]}, "Give reading_mean"),
        ("mixed", Y + 300, FIXED, "other units"),
    ],
)
def test_statistics_that_would_give_a_wrong_answer_are_refused(load, kind, y, given, message):
    with pytest.raises(ValueError, match=message):
        load(kind).filter(y, **given)


def test_the_folder_can_be_lifted_out_with_a_few_small_files():
    used = {
        node.module.split(".")[-1]
        for path in Path(paper.__file__).parent.glob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.ImportFrom)
        and node.module.startswith("filterfm_jax")
        and not node.module.startswith("filterfm_jax.paper")
    }
    assert used <= {"interface", "arrays", "estimate", "precision", "requirements", "settings"}
