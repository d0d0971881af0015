"""A log of several series, which start at different times and read unevenly."""

import numpy as np
import pandas as pd


def log(series=5, rows=120, repeated_times=False):
    rng, parts = np.random.default_rng(0), []
    for n in range(series):
        ticks = 20 * n + np.cumsum(rng.choice([0, 1, 1, 3] if repeated_times else [1, 1, 3], rows))
        y = np.sin(ticks[:, None] / [9, 14] + n) + 0.2 * rng.standard_normal((rows, 2))
        y[rng.random(y.shape) < 0.05] = np.nan
        t = pd.Timestamp("2026-01-01") + pd.to_timedelta(ticks * 100, "ms")
        parts.append(pd.DataFrame({"t": t, "id": f"tag{n}", "a": y[:, 0], "b": y[:, 1]}))
    return pd.concat(parts).sort_values("t", kind="stable", ignore_index=True)


def with_long_ids(frame):
    """Neighbours that float64 cannot tell apart, and one series whose id is missing."""
    ids = [None if x == "tag0" else 2**60 + int(x[3:]) for x in frame["id"]]
    return frame.assign(id=pd.array(ids, "Int64"))


def assert_same(found, expected, atol=0.0):
    """In any order of rows."""
    assert list(found.columns) == list(expected.columns)
    ours, theirs = (x.sort_values(["id", "t"], kind="stable") for x in (found, expected))
    assert list(ours["id"]) == list(theirs["id"])
    np.testing.assert_allclose(*(x.select_dtypes("number") for x in (ours, theirs)), 0, atol)
