"""[frames, joints, xy] is told from [series, rows, channels]."""

import numpy as np
import pytest

RNG = np.random.default_rng(0)


def body(frames, joints, size, motion):
    sway = motion * np.sin(np.arange(frames)[:, None, None] / 15 + RNG.random((joints, size)))
    return RNG.uniform(100, 400, (joints, size)) + sway + RNG.normal(0, 2, sway.shape)


@pytest.mark.parametrize("shape", [(300, 17, 2, 60), (300, 33, 3, 0), (90, 468, 3, 60)])
def test_a_body_is_refused_with_the_reshape(model, shape):
    y, (frames, joints, size, _) = body(*shape), shape
    y[RNG.random(y.shape[:2]) < 0.1] = np.nan
    for times in (None, np.arange(frames) / 30):
        with pytest.raises(ValueError, match=rf"y.reshape\({frames}, {joints * size}\)"):
            model.smooth(y, times=times)


def test_times_settle_it(model):
    assert model.filter(body(30, 5, 2, 60), times=np.arange(5)).value.shape == (30, 5, 2)


@pytest.mark.parametrize("kind", ["repeats", "sweep", "unrelated", "copies", "windows"])
def test_many_short_series_are_taken(model, kind):
    t, noise = np.arange(20)[:, None], RNG.normal(0, 0.02, (60, 20, 2))
    y = {
        "repeats": np.sin(t / 3) + noise,
        "sweep": np.sin(t / np.linspace(3, 4, 60)[:, None, None]) + noise / 100,
        "unrelated": noise,
        "copies": noise[[0] * 60],
        "windows": np.lib.stride_tricks.sliding_window_view(noise.ravel()[:80].cumsum(), 20)[
            ..., None
        ],
    }[kind]
    assert model.filter(y).value.shape == y.shape
