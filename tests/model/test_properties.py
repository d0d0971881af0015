"""Seeded properties of the shipped models, on rough streams of few and of many channels."""

import dataclasses

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

ROWS = 90


@dataclasses.dataclass
class Rough:
    truth: np.ndarray
    y: np.ndarray
    times: np.ndarray
    rng: np.random.Generator


@st.composite
def streams(draw):
    """Unit noise."""
    channels, rng = draw(st.sampled_from([1, 3, 12])), np.random.default_rng(draw(st.integers(0)))
    intervals = rng.choice(draw(st.sampled_from([[1], [0, 1, 1, 2], [1e-3] * 3 + [4]])), ROWS)
    intervals = intervals * np.where(np.arange(ROWS) == 1, draw(st.sampled_from([1, 1e-3, 50])), 1)
    times = np.cumsum(intervals, dtype=float)
    waves = np.sin(np.arange(ROWS)[:, None] * rng.uniform(0.02, 0.15, 3))
    truth = 2 * waves @ rng.standard_normal((3, channels))
    y = truth + rng.standard_normal((ROWS, channels))
    y += 40 * (rng.random(y.shape) < draw(st.sampled_from([0, 0.03])))
    y[rng.random(y.shape) < draw(st.sampled_from([0, 0.1, 0.5]))] = np.nan
    return Rough(truth, y, times, rng)


GAINS = []


@pytest.fixture(autouse=True)
def better_than_the_readings():
    """The readings themselves have every property here, and so must not pass for an estimate.

    A cautious model may leave a short stream as it is, so the median of a test's streams counts.
    """
    GAINS.clear()
    yield
    assert np.median(GAINS) < 0.9


def filtered(model, stream):
    found, read = model.filter(stream.y, times=stream.times), np.isfinite(stream.y)
    ours, raw = (np.abs(x - stream.truth)[read].mean() for x in (found.value, stream.y))
    GAINS.append(ours / raw)
    return found


def assert_close(actual, expected):
    for name in ("value", "lower", "upper"):
        np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), atol=0.02)


@settings(max_examples=25)
@given(streams(), st.integers(1, ROWS - 1))
def test_later_rows_and_times_change_nothing(either, stream, row):
    y, times = stream.y.copy(), stream.times.copy()
    y[row:] = stream.rng.normal(0, 1e3, y[row:].shape)
    times[row:] += np.cumsum(stream.rng.exponential(100, ROWS - row))
    changed, whole = either.filter(y, times=times), filtered(either, stream)
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a[:row], b[:row]), changed, whole)


@settings(max_examples=15)
@given(streams())
def test_a_stream_equals_the_batch(either, stream):
    state, found = either.init(stream.y.shape[1]), []
    for row, dt in zip(stream.y, np.diff(stream.times, prepend=0), strict=True):
        state, estimate = either.step(state, row, dt)
        found.append(estimate)
    stepped = jax.tree.map(lambda *rows: np.stack(rows), *found)
    whole = filtered(either, stream)
    assert_close(stepped, whole)
    np.testing.assert_allclose(stepped.rate, whole.rate, atol=0.02, rtol=0.02)


@settings(max_examples=25)
@given(streams(), st.integers(-25, 25), st.floats(-1e7, 1e7), st.integers(-9, 9))
def test_units_offsets_and_channel_order_do_not_matter(either, stream, power, offset, time_power):
    channels = stream.y.shape[1]
    order, scale = stream.rng.permutation(channels), 10 ** (power + stream.rng.random(channels))
    y, times = ((stream.y + offset) * scale)[:, order], stream.times * 10.0**time_power
    moved = either.filter(y, times=times)
    restored = jax.tree.map(lambda x: x[:, np.argsort(order)] / scale - offset, moved)
    assert_close(restored, filtered(either, stream))
