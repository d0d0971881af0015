"""Parquet in batches, and groups that carry on from a state, in files and live."""

import io
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fleet_logs import assert_same, log, with_long_ids

from filterfm_jax.cli.growing import is_whole
from filterfm_jax.cli.main import main
from filterfm_jax.model.model import Model
from filterfm_jax.tables import parquet

LOG = log()
GROUP = ["--group", "id"]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def expected(model):
    return model.filter_frame(LOG, "t", "id")


def folder(frame):
    Path("in").mkdir()
    for n in range(12):
        frame[50 * n : 50 * n + 50].to_parquet(f"in/part.{n}.parquet")
    Path("in/_SUCCESS").touch()


@pytest.mark.parametrize("cells", [400, 10**6])
@pytest.mark.parametrize("output", ["out.parquet", "out.csv"])
def test_a_folder_gives_the_same_in_batches_or_whole(expected, monkeypatch, cells, output):
    monkeypatch.setattr(parquet, "BATCH_CELLS", cells)
    folder(LOG)
    assert main(["filter", "in", *GROUP, "-o", output]) == 0
    found = pd.read_csv(output) if output.endswith("csv") else pd.read_parquet(output)
    assert_same(found, expected, 1e-4)
    assert list(found["id"]) == list(LOG["id"])


def test_partitions_are_columns_and_text_becomes_numbers(expected, monkeypatch):
    monkeypatch.setattr(parquet, "BATCH_CELLS", 400)
    LOG.to_parquet("in", partition_cols=["id"])
    LOG.to_csv("in.csv", index=False)
    for source in ("in", "in.csv"):
        assert main(["filter", source, *GROUP, "-o", "out.parquet"]) == 0
        assert_same(pd.read_parquet("out.parquet")[expected.columns], expected, 1e-4)
    assert main(["filter", "in.csv", *GROUP, "--forecast", "2", "-o", "out.parquet"]) == 0
    assert pd.read_parquet("out.parquet")["a_est"][-10:].notna().all()


def test_oddities_that_begin_after_the_first_batch_are_treated_as_in_the_whole(monkeypatch):
    t, noise = np.arange(600), np.random.default_rng(0).standard_normal((3, 600))
    level = np.where((t >= 300) & (t < 420), -9999, 5 + noise[1])
    cells = {
        "t": t,
        "a": (100 + t + noise[0]) % 360,
        "b": level,
        "c": np.where(t > 200, noise[2], np.nan),
    }
    pd.DataFrame(cells).to_parquet("in.parquet")
    assert main(["filter", "in.parquet", "-o", "whole.parquet"]) == 0
    monkeypatch.setattr(parquet, "BATCH_CELLS", 400)
    assert main(["filter", "in.parquet", "-o", "out.parquet"]) == 0
    found = pd.read_parquet("out.parquet")
    assert np.abs((found["a_est"] - 100 - t + 180) % 360 - 180).max() < 4
    assert found["b_est"].min() > 0
    pd.testing.assert_frame_equal(found, pd.read_parquet("whole.parquet"), atol=1e-3)


@pytest.mark.parametrize("cells", [400, 10**6])
def test_long_ids_stay_apart_beside_a_missing_one(expected, monkeypatch, cells):
    monkeypatch.setattr(parquet, "BATCH_CELLS", cells)
    folder(frame := with_long_ids(LOG))
    for output, read in (("out.parquet", pd.read_parquet), ("out.csv", pd.read_csv)):
        assert main(["filter", "in", *GROUP, "-o", output]) == 0
        found = read(output, dtype_backend="numpy_nullable")
        assert found["id"].astype("Int64").equals(frame["id"])
        np.testing.assert_allclose(found["a_est"].astype(float), expected["a_est"], atol=1e-4)


@pytest.mark.parametrize(
    ("source", "encoding"), [("in.csv", "utf-8"), ("in.csv", "utf-16"), ("-", "utf-8")]
)
def test_a_half_written_line_waits_for_the_next_run(source, encoding, monkeypatch, capsys):
    text = LOG[:40].fillna(0).to_csv(index=False, float_format="%.3f")
    ends, found = np.cumsum([len(x) for x in text.splitlines(True)]), []
    for end in (ends[10] - 3, ends[15] - 7, ends[20] + 9, ends[30] - 1, ends[40] - 1):
        Path("in.csv").write_bytes(data := text[:end].encode(encoding))
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        assert main(["filter", source, *GROUP, "--state", "state", "--encoding", encoding]) == 0
        out, said = capsys.readouterr()
        assert ("half written" in said) == (end + 1 not in ends)
        found.append(pd.read_csv(io.StringIO(out)))
    found = pd.concat(found, ignore_index=True)
    pd.testing.assert_frame_equal(found[list(LOG)], pd.read_csv(io.StringIO(text)))


@pytest.mark.parametrize(
    ("whole", "above"),
    [
        ("7,1.25e-05", "6,3.50e-05"),
        ("7;21,53", "6;21,48"),
        ("7,120", "6,118"),
        ('7,"a, b"', '6,"c, d"'),
        ("7 0.5 tag12", "6 0.5 tag11"),
        ('{"t": 7, "a": 1.5}', '{"t": 6, "a": 1.25}'),
    ],
)
def test_no_start_of_a_line_passes_for_the_whole(whole, above):
    found = [is_whole(whole[: n + 1], [above + "\n"] * 4) for n in range(len(whole))]
    assert found == [False] * (len(whole) - 1) + [True]


def test_a_folder_out_of_order_or_damaged_leaves_no_output(expected, monkeypatch, capsys):
    monkeypatch.setattr(parquet, "BATCH_CELLS", 400)
    folder(pd.concat([LOG[300:], LOG[:300]]))
    command = ["filter", "in", *GROUP, "-o", "out.parquet"]
    assert main(command) == 1
    assert "Time goes backwards" in capsys.readouterr().err
    assert not Path("out.parquet").exists()
    assert main([*command, "--sort"]) == 0
    assert_same(pd.read_parquet("out.parquet"), expected, 1e-4)
    assert main([*command[:-1], "in/out.parquet"]) == 1
    Path("in/part.7.parquet").write_bytes(b"PAR1")
    assert main(command) == 1
    assert "part.7.parquet" in capsys.readouterr().err


def test_files_carry_on_and_a_kill_before_the_state_is_saved_loses_nothing(expected, monkeypatch):
    def day(n, rows):
        LOG[rows].to_csv("in.csv", index=False)
        return main(["filter", "in.csv", *GROUP, "--state", "state", "-o", f"{n}.csv"])

    assert day(0, slice(100)) == day(1, slice(50, 350)) == 0
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Model, "save_state", lambda *_: sys.exit())
        day(2, slice(None))
    assert day(2, slice(None)) == day(2, slice(None)) == 0
    assert_same(pd.concat([pd.read_csv(f"{n}.csv") for n in range(3)]), expected, 1e-4)


def test_a_live_fleet_goes_on_from_a_file_and_skips_what_it_has_seen(expected, monkeypatch, capsys):
    LOG[:250].to_csv("in.csv", index=False)
    assert main(["filter", "in.csv", *GROUP, "--state", "state"]) == 0
    found = [capsys.readouterr().out]
    for rows in (LOG[200:400], LOG):
        text = rows.to_csv(index=False).encode()
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text)))
        assert main(["filter", "-", *GROUP, "--state", "state"]) == 0
        found.append(capsys.readouterr().out)
    assert_same(pd.concat([pd.read_csv(io.StringIO(x)) for x in found]), expected, 1e-4)


def test_a_live_fleet_outlives_a_kill(expected):
    command = [sys.executable, "-m", "filterfm_jax.cli", "filter", "-", *GROUP]
    command += ["--state", "state", "-o", "out.csv"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, text=True) as process:
        print(LOG[:200].to_csv(index=False), end="", file=process.stdin, flush=True)
        deadline, output = time.monotonic() + 120, Path("out.csv")
        while not (output.exists() and output.read_text().count("\n") > 200):
            assert time.monotonic() < deadline and process.poll() is None
            time.sleep(0.02)
        process.kill()
    subprocess.run(command, input=LOG[150:].to_csv(index=False), text=True, check=True)
    assert_same(pd.read_csv("out.csv"), expected, 1e-4)
