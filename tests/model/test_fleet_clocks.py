"""A wrong stamp or a reset clock costs a fleet no rows, and no row is answered twice."""

import io
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from filterfm_jax.cli.main import main

START, FUTURE = 1_700_000_000, 4_000_000_000
T = START + 10 * np.arange(300)
ROWS = np.arange(300)
CLOCKS = {
    "last stamp of a piece": np.where(ROWS == 99, FUTURE, T),
    "within a piece": np.where(ROWS == 50, FUTURE, T),
    "second row": np.where(ROWS == 1, FUTURE, T),
    "several": np.where(np.isin(ROWS, (60, 70, 80, 199)), FUTURE + 10**6 * ROWS, T),
    "reached later": np.where(ROWS == 99, T[250] + 5, T),
    "wrong for a while": np.where((ROWS >= 80) & (ROWS < 130), T + 10**6, T),
    "reset to 1970": np.where(ROWS >= 150, T - START, T),
    "restarted": 10 * (ROWS % 100),
}


def log(clock):
    """The series "odd" has that clock. `n` numbers the rows."""
    y = np.sin(ROWS / 15)[:, None] + 0.1 * np.random.default_rng(0).standard_normal((300, 2))
    cells = {"t": np.c_[T, clock].ravel(), "id": ["sound", "odd"] * 300, "y": y.ravel().round(4)}
    return pd.DataFrame(cells).assign(n=range(600))


@pytest.fixture
def run(model, tmp_path, monkeypatch, capsys):
    """Takes a piece by one of the ways in. It gives the rows with an estimate, and what it said."""
    monkeypatch.chdir(tmp_path)

    def by_frame(piece, forget):
        state = model.load_state("state") if Path("state").exists() else None
        state = state.without(forget) if forget else state
        with warnings.catch_warnings(record=True, action="always") as said:
            state, out = model.advance_frame(state, piece, "t", "id", columns="y")
        model.save_state(state, "state")
        return out, " ".join(str(x.message) for x in said)

    def run(way, piece, forget=None):
        if way == "frame":
            return by_frame(piece, forget)
        piece.to_csv("in.csv", index=False)
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path("in.csv").read_bytes())))
        flags = ["--time", "t", "--group", "id", "--columns", "y", "--state", "state"]
        flags += ["--forget", forget] if forget else []
        assert main(["filter", "-" if way == "live" else "in.csv", *flags]) == 0
        out, said = capsys.readouterr()
        return pd.read_csv(io.StringIO(out or "n,id,y_est\n")).dropna(subset="y_est"), said

    return run


@pytest.mark.parametrize("growing", [False, True])
@pytest.mark.parametrize(
    ("way", "clock"),
    [(way, x) for way in ("frame", "file") for x in CLOCKS]
    + [("live", "last stamp of a piece"), ("live", "restarted")],
)
def test_every_row_is_answered_once(run, way, clock, growing):
    frame = log(CLOCKS[clock])
    if (way, clock, growing) == ("frame", "restarted", True):
        frame = frame[:200]  # A frame is sorted, so it cannot hold two runs of one clock.
    pieces = [frame[0 if growing else n : n + 200] for n in range(0, len(frame), 200)]
    outs, said = zip(*(run(way, x) for x in (*pieces, pieces[-1])), strict=True)
    found = pd.concat([x for x in outs if len(x)])
    assert outs[-1].empty and found["n"].is_unique
    assert len(frame) - len(found) <= 2 * (way == "live")  # It cannot wait for a second row.
    assert "sound" not in "".join(said)
    assert len(found) == len(frame) or "'odd'" in "".join(said)
    assert np.std(found["y_est"] - np.sin(found["n"] // 2 / 15)) < 0.11


@pytest.mark.parametrize("way", ["frame", "file", "live"])
def test_a_series_that_loses_rows_is_named_and_can_be_forgotten(run, way):
    frame = log(T)
    late = frame["n"].isin([191, 193])
    run(way, frame[:200][~late[:200]])
    out, said = run(way, pd.concat([frame[late], frame[200:300]]))
    assert len(out) == 100 and "2 of 'odd'" in said and "sound" not in said
    assert run(way, frame[20:60])[0].empty
    assert list(run(way, frame[:300], forget="odd")[0]["id"]) == ["odd"] * 150


def test_a_late_row_at_the_end_of_a_growing_file_is_named(run):
    frame = log(T)
    run("file", before := frame[:200].drop(index=101))
    out, said = run("file", pd.concat([before, frame[101:102], frame[200:300]]))
    assert len(out) == 100 and "1 of 'odd'" in said


def test_a_clock_that_is_set_back_is_followed_and_revised_rows_are_not(run):
    frame = log(np.where(ROWS < 100, T, T - 600))
    run("frame", frame[:200])
    out, said = run("frame", frame[200:400])
    assert len(out) == 200 and "went back" in said
    revised = frame.assign(y=frame["y"] + frame["n"].between(390, 400))
    assert run("frame", revised[220:])[0]["n"].min() == 398  # A second reading of the last instant.


def test_mistakes_are_named(model, run, capsys):
    run("file", frame := log(T))
    with pytest.raises(ValueError, match="no series 'od'; its names are like 'sound', 'odd'"):
        model.load_state("state").without("od")
    frame.sample(frac=1, random_state=0).to_csv("in.csv", index=False)
    assert main(["filter", "in.csv", "--state", "state"]) == 1
    assert "use --sort" in capsys.readouterr().err
