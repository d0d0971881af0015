"""The flags for inputs, fusion, bounds, grids and outliers, on files and live streams."""

import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from filterfm_jax.cli.main import main

RNG = np.random.default_rng(0)
TIMES = np.arange(300) / 10 + 0.3
Y = np.sin(TIMES)[:, None] + 0.1 * RNG.standard_normal((300, 2))
Y[[100, 200], 1] += 20
TABLE = pd.DataFrame({"t": TIMES, "a": Y[:, 0], "b": Y[:, 1], "pump": np.cos(TIMES)}).round(4)
FLAGS = ["--inputs", "pump", "--same", "a,b", "--bounds", "a=-0.9:,b=:0.9", "--acceleration"]


@pytest.fixture
def run(tmp_path, capsys):
    def run(*flags, table=TABLE):
        table.to_csv(tmp_path / "in.csv", index=False)
        status, printed = main(["filter", str(tmp_path / "in.csv"), *flags]), capsys.readouterr()
        return pd.read_csv(io.StringIO(printed.out)) if status == 0 else None, printed.err

    return run


def test_a_file_and_a_resumed_stream_give_the_librarys_answer(model, run, tmp_path):
    found, said = run(*FLAGS)
    options = {"same": [(0, 1)], "bounds": ([-0.9, None], [None, 0.9]), "inputs": TABLE["pump"]}
    expected = model.filter(TABLE[["a", "b"]], times=TABLE["t"], **options)
    np.testing.assert_allclose(found[["a_est", "b_est"]], expected.value, atol=1e-4)
    np.testing.assert_allclose(found["b_acceleration"], expected.acceleration[:, 1], atol=0.01)
    assert "pump_est" not in found
    assert "inputs: pump" in said
    command = [sys.executable, "-m", "filterfm_jax.cli", "filter", "-", "--state", "state", *FLAGS]
    for rows in (TABLE[:150], TABLE[150:]):
        given = {"input": rows.to_csv(index=False), "text": True, "cwd": tmp_path}
        live = subprocess.run(command, capture_output=True, check=True, **given)
        assert "rejected as outliers: a 0, b 1" in live.stderr
    pd.testing.assert_frame_equal(
        pd.read_csv(io.StringIO(live.stdout)), found[150:].reset_index(drop=True), atol=0.01
    )


def test_it_counts_outliers_or_keeps_them(run):
    """A stream's first jump is believed, unless outliers are expected."""
    assert "rejected as outliers: a 0, b 1, pump 0" in run()[1]
    assert "rejected as outliers: a 0, b 2, pump 0" in run("--expect-outliers")[1]
    found, said = run("--keep-outliers")
    assert found["b_est"][100] == pytest.approx(TABLE["b"][100])
    assert "rejected as outliers: a 0, b 0, pump 0" in said


def test_every_writes_each_series_on_round_times(run):
    table = pd.concat([TABLE.assign(site="p"), TABLE[40:].assign(site="q")])
    found, rows = (run("--group", "site", *more, table=table)[0] for more in (["--every", "2"], []))
    assert list(found["t"]) == [*range(2, 32, 2), *range(6, 32, 2)]
    np.testing.assert_allclose(
        found["a_est"], found[["site", "t"]].astype({"t": float}).merge(rows)["a_est"], atol=1e-4
    )


@pytest.mark.parametrize(
    ("spelling", "column", "first"),
    [
        ("%Y-%m-%dT%H:%M:%S", "t", "2026-01-13T08:01:00"),
        ("%d %b %Y %H:%M:%S", "t", "13 Jan 2026 08:01:00"),
        ("%H:%M:%S", "elapsed", 0),
    ],
)
def test_every_spells_dates_as_the_file_does_or_counts_seconds(run, spelling, column, first):
    clock = pd.date_range("2026-01-13 08:00:05", periods=300, freq="7s").strftime(spelling)
    found = run("--every", "1min", table=TABLE.assign(t=clock))[0]
    assert (found[column][0], len(found)) == (first, 34 + (column == "elapsed"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--bounds", "a=0"], "--bounds must be like"),
        (["--bounds", "c=0:1"], "There is no column 'c'"),
        (["--same", "a"], "--same takes two or more columns"),
        (["--inputs", "t", "--time", "t"], "'t' cannot be an input"),
        (["--inputs", "pump", "--model", "v1"], "does not support inputs"),
        (["--every", "1e-9"], "would make more than 10,000,000 rows"),
        (["--every", "100"], "No multiple of 100 lies within"),
        (["--every", "1", "--forecast", "3"], "--forecast cannot be used with --every"),
    ],
)
def test_a_bad_flag_is_named(run, flags, message):
    assert message in run(*flags)[1]
