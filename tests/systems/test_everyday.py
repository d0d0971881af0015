"""The streaming model's corpus."""

import numpy as np
import pytest

from filterfm_jax.systems.everyday.streams import EverydaySize, Streams

STREAMS = Streams(EverydaySize(systems=()), "train")


@pytest.fixture(scope="module")
def drawn():
    rng = np.random.default_rng(0)
    return [STREAMS.draw(rng) for _ in range(300)]


def test_streams_are_seeded(drawn):
    rng = np.random.default_rng(0)
    for stream in drawn[:10]:
        np.testing.assert_equal(tuple(STREAMS.draw(rng)), tuple(stream))


def test_each_is_whole_and_can_be_given_to_a_filter(drawn):
    for stream in drawn:
        steps, scored = stream.truth.shape
        assert stream.readings.shape == stream.hint.shape
        assert {len(x) for x in (stream.readings, stream.dt, stream.inputs)} == {steps}
        assert np.isfinite([stream.truth, stream.held, stream.noise_std]).all()
        assert np.isfinite(stream.dt).all() and stream.dt.min() >= 0
        assert np.isfinite(stream.readings[0, :scored]).all() and stream.scored.any()
        read = np.isfinite(stream.readings[:, :scored])
        np.testing.assert_array_equal(stream.readings[:, :scored][read], stream.held[read])


def test_the_noise_is_as_large_as_its_label(drawn):
    ratios = []
    for stream in drawn:
        y = stream.readings[:, : stream.truth.shape[1]]
        new = stream.calm & (np.diff(y, axis=0, prepend=np.nan) ** 2 > 0) & (stream.noise_std > 0)
        if new.sum() > 100:
            ratios.append(np.sqrt(np.mean(((y - stream.truth)[new] / stream.noise_std[new]) ** 2)))
    assert len(ratios) > 100
    np.testing.assert_allclose(np.quantile(ratios, [0.2, 0.8]), 1, atol=0.2)


@pytest.mark.parametrize(
    "has",
    [
        lambda x: x.inputs.size,
        lambda x: x.on_change,
        lambda x: x.outliers > 0,
        lambda x: x.outliers < 0,
        lambda x: np.isfinite(x.hint).any(),
        lambda x: np.isnan(x.readings).any(),
        lambda x: x.dt.std() > 0,
        lambda x: x.readings.shape[1] > 1,
        lambda x: not x.noise_std.any(),
    ],
)
def test_each_kind_of_stream_and_option_is_taught_but_is_not_the_rule(drawn, has):
    assert 0 < np.mean([bool(has(x)) for x in drawn]) < 0.7
