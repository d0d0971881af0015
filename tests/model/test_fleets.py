"""A log cut into any pieces gives the numbers of the whole."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from fleet_logs import assert_same, log

from filterfm_jax.model import fleet

LOG = log(repeated_times=True)
CLOCKS = {
    "dates": LOG["t"],
    "zoned, before 1970": (LOG["t"] - pd.Timedelta(days=30_000)).dt.tz_localize("Etc/GMT-2"),
    "text": LOG["t"].dt.strftime("%Y-%m-%d %H:%M:%S.%f"),
    "nanoseconds": LOG["t"].astype("M8[ns]").astype("int64"),
    "seconds": (LOG["t"] - LOG["t"][50]).dt.total_seconds(),
}


def in_pieces(model, frame, edges, path=None, overlap=0, **options):
    state, found = None, []
    for first, last in zip([0, *edges], [*edges, len(frame)], strict=True):
        piece = frame[max(first - overlap, 0) : last]
        state, out = model.advance_frame(state, piece, time="t", group="id", **options)
        found.append(out)
        if path:
            model.save_state(state, path)
            state = model.load_state(path)
    return pd.concat(found)


@pytest.mark.parametrize("overlap", [0, 17])
@pytest.mark.parametrize("clock", CLOCKS)
def test_any_pieces_give_the_numbers_of_the_whole(model, clock, overlap, tmp_path):
    frame, options = LOG.assign(t=CLOCKS[clock]), {"rate": True, "health": True}
    edges = np.sort([1, 2, 2, *np.random.default_rng(overlap).integers(len(LOG), size=9)])
    found = in_pieces(model, frame, edges, tmp_path / "state", overlap, **options)
    pd.testing.assert_frame_equal(found, in_pieces(model, frame, [], **options), rtol=0, atol=1e-5)
    assert_same(found, model.filter_frame(frame, "t", "id", **options), 1e-4)


def test_a_state_is_not_changed_and_a_repeated_piece_adds_nothing(model):
    state, _ = model.advance_frame(None, LOG[:300], "t", "id")
    (later, first), (_, again) = (model.advance_frame(state, LOG) for _ in range(2))
    pd.testing.assert_frame_equal(first, again)
    assert list(first.index) == list(range(300, len(LOG)))
    nothing = model.advance_frame(later, LOG)[1]
    assert nothing.empty and list(nothing.columns) == list(first.columns)


def test_polars_pieces_and_keys_that_change_their_type(model):
    frame = LOG.assign(id=LOG["id"].str[3:].astype(int))
    state, first = model.advance_frame(None, pl.from_pandas(frame[:200]), "t", "id")
    second = model.advance_frame(state, pl.from_pandas(frame.astype({"id": float})))[1]
    found = pd.concat([first.to_pandas(), second.to_pandas()])
    assert_same(found, model.filter_frame(frame, "t", "id"), 1e-4)


def test_mistakes_are_named(model, monkeypatch):
    state, _ = model.advance_frame(None, LOG[:30], "t", "id")
    with pytest.raises(ValueError, match=r"began with keep_outliers=False, not True"):
        model.advance_frame(state, LOG, keep_outliers=True)
    with pytest.raises(ValueError, match="no column 'b'"):
        model.advance_frame(state, LOG.drop(columns="b"))
    with pytest.raises(TypeError, match="state must be None or from advance_frame"):
        model.advance_frame(model.init(2), LOG)
    with pytest.raises(ValueError, match="has no dates"):
        model.advance_frame(None, LOG.assign(t=LOG["t"].dt.strftime("%H:%M:%S")), "t", "id")
    monkeypatch.setattr(fleet, "MAX_CHANNELS", 9)
    with pytest.raises(ValueError, match=r"5 series of 2 channel\(s\) exceed the limit of 9"):
        model.advance_frame(state, LOG)
