import copy
import inspect
import itertools

import jax
import numpy as np
import pytest

from configs import main
from filterfm_jax.systems import cache, composites, corpus, skew
from filterfm_jax.systems.base_flows import base_flows
from filterfm_jax.systems.long_flows import LongSize
from filterfm_jax.systems.streams import resample

pytestmark = pytest.mark.slow

SPLITS = ("train", "validation", "test")


def test_base_flows_are_many_and_split_without_overlap():
    names = [base_flow.name for split in SPLITS for base_flow in base_flows(split)]
    assert len(names) == len(set(names))
    assert len(base_flows("train")) >= 80


def test_every_base_flow_traces_and_some_match_dysts():
    for index, base_flow in enumerate(f for split in SPLITS for f in base_flows(split)):
        assert jax.eval_shape(base_flow.field, base_flow.start, base_flow.parameters).shape == (
            base_flow.start.shape
        )
        if index % 10 == 0:
            theirs = base_flow.flow.period * np.ravel(base_flow.flow.rhs(base_flow.flow.ic, 0.0))
            ours = jax.jit(base_flow.field)(base_flow.start, base_flow.parameters)
            np.testing.assert_allclose(ours, theirs, atol=1e-3 * np.abs(theirs).max())


def rates_of(base_flow):
    """The right-hand side of dysts in plain Python, since Numba would compile each flow's."""
    flow = copy.copy(base_flow.flow)
    for name, member in inspect.getmembers_static(type(flow)):
        if isinstance(member, staticmethod):
            setattr(flow, name, inspect.unwrap(member))
    return flow.rhs


def test_no_base_flow_needs_the_time():
    for base_flow in (f for split in SPLITS for f in base_flows(split)):
        x, rates = base_flow.start + 0.1, rates_of(base_flow)
        np.testing.assert_array_equal(rates(x, 0.0), rates(x, 0.37))


def polynomial_terms(base_flow):
    """Which monomials each equation has, whatever the variables' order; or else just its code."""
    size, rhs = len(base_flow.start), rates_of(base_flow)
    if size <= 4:
        points = np.random.default_rng(0).uniform(-2, 2, (200, size))
        rates = np.array([np.ravel(rhs(x, 0.0)) for x in points], float)
        powers = [p for p in itertools.product(range(5), repeat=size) if sum(p) <= 4]
        basis = np.stack([np.prod(points**p, axis=1) for p in powers], axis=1)
        weights = np.linalg.lstsq(basis, np.nan_to_num(rates))[0]
        if np.abs(basis @ weights - rates).max() < 1e-7:
            terms = [(powers[k], i) for k, i in np.argwhere(np.abs(weights) > 1e-8)]
            return min(
                tuple(sorted((order.index(i), *(p[j] for j in order)) for p, i in terms))
                for order in itertools.permutations(range(size))
            )
    return type(base_flow.flow).rhs, type(base_flow.flow)._rhs


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_held_out_base_flows_have_equations_that_training_lacks():
    """docs/data.md discloses the two test base flows that differ only in their coefficients."""
    trained = {polynomial_terms(base_flow) for base_flow in base_flows("train")}
    for split, known in (("validation", set()), ("test", {"QiChen", "ChenLee"})):
        assert {f.name for f in base_flows(split) if polynomial_terms(f) in trained} == known


def test_default_sizes_are_table_4():
    size = corpus.CorpusSize()
    assert (size.total("train"), size.total("test"), size.zero_shot) == (15_120, 620, 8207)


def test_splits_have_their_sizes_and_share_no_trajectory():
    size = main.smoke().data
    sets = [corpus.paper_corpus(size, split) for split in SPLITS] + [corpus.zero_shot_corpus(size)]
    assert [len(pairs) for pairs in sets] == [*map(size.total, SPLITS), size.zero_shot]
    distinct = {pair.states.tobytes() for pairs in sets for pair in pairs}
    assert len(distinct) == sum(map(len, sets))
    assert all(np.isfinite(pair.observations).all() for pairs in sets for pair in pairs)


def test_generation_is_seeded():
    first, again = (skew.generate(base_flows("train")[:1], 2, 2, 200, seed=5) for _ in range(2))
    np.testing.assert_array_equal(first.states, again.states)
    assert first.system.tolist() == [0, 0, 1, 1]


def test_composites_are_orthogonal_mixtures_of_standardised_windows():
    rng = np.random.default_rng(0)
    states = rng.normal(5, 3, (6, 300, 10)).astype(np.float32)
    flows = skew.Flows(states, np.full(6, 3), np.arange(6), np.array(["noise"] * 6))
    unmixed = composites.composite(flows, 32, 200, rng) @ composites.mixing_matrix(32)
    np.testing.assert_allclose(unmixed.std(0), 1, atol=1e-3)
    np.testing.assert_allclose(unmixed.mean(0), 0, atol=1e-3)


def test_interrupted_generation_leaves_no_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FILTERFM_CACHE", str(tmp_path))
    unsavable = {"first": np.arange(3), "second": np.array([object()])}
    with pytest.raises(ValueError, match="allow_pickle"):
        cache.cached("part", lambda: unsavable)
    assert not list(tmp_path.rglob("*.npy"))
    assert cache.cached("part", lambda: {"first": np.arange(4)})["first"].tolist() == [0, 1, 2, 3]
    assert cache.cached("part", pytest.fail)["first"].tolist() == [0, 1, 2, 3]


def test_resampling_recovers_a_sine_and_its_slope():
    times = np.linspace(3, 90, 57)
    values, slopes = resample(np.sin(0.2 * np.arange(100))[:, None], times)
    np.testing.assert_allclose(values[:, 0], np.sin(0.2 * times), atol=1e-4)
    np.testing.assert_allclose(slopes[:, 0], 0.2 * np.cos(0.2 * times), atol=1e-3)


def test_long_flows_are_read_from_disk_in_windows_that_cover_them():
    size = LongSize(systems=2, per_system=2, trajectories=3, steps=300, max_founders=2)
    windows = size.bucketed("train", (6,))[6]
    assert isinstance(windows.states, np.memmap)
    assert len(list(windows)) == size.total("train") == 6
    np.testing.assert_array_equal(windows[4].states[100:], windows[5].states[:100])
    np.testing.assert_array_equal(windows[4].states, windows.states[0, 1, :200, : windows.dims[0]])
    again = size.bucketed("train", (6,))[6]
    np.testing.assert_array_equal(windows[1].observations, again[1].observations)
