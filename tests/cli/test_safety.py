"""Nothing is lost to a kill, a closed pipe or a second process, and no clock ruins a stream."""

import io
import os
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.transform import Rotation

from filterfm_jax.cli import destination, filter_file, live
from filterfm_jax.cli.main import main
from filterfm_jax.store import atomic
from filterfm_jax.store.tensors import read_arrays
from filterfm_jax.tables import limits

SIGNALS, CASES = Path(__file__).with_name("signals"), Path(__file__).parents[1] / "tables/cases"
COMMAND = [sys.executable, "-m", "filterfm_jax.cli", "filter"]
ROWS = [f"{n / 10},{np.sin(n / 10) + np.random.default_rng(n).normal(0, 0.1)}\n" for n in range(90)]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.csv").write_text("t,a\n" + "".join(ROWS))


@pytest.fixture
def piped(monkeypatch, capsys):
    def run(text, *flags, status=0):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        assert main(["filter", "-", *flags]) == status
        return capsys.readouterr()

    return run


def wait_for(condition):
    deadline = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def lines_in(name):
    return Path(name).read_text().count("\n") if Path(name).exists() else 0


@pytest.mark.parametrize("way", ["live", "file"])
@pytest.mark.parametrize("name", ["stamps_in_bursts", "clock_set_after_first_row", "late_rows"])
def test_unsteady_clocks_give_the_true_rate(piped, capsys, name, way):
    path, flags = SIGNALS / f"{name}.csv", ["--rate", "--columns", "y"]
    if way == "file":
        assert main(["filter", str(path), *flags, *["--sort"] * (name == "late_rows")]) == 0
    printed = piped(path.read_text(), *flags) if way == "live" else capsys.readouterr()
    found = pd.read_csv(io.StringIO(printed.out))[50:]
    assert found["y_rate"].count() > 330
    assert ((found["y_rate"] - np.cos(found.index / 50)) ** 2).mean() ** 0.5 < 0.08


def test_late_rows_are_as_if_missing_and_a_reset_clock_is_followed(piped):
    late = [*ROWS[:40], *ROWS[43:50], *ROWS[40:43], *ROWS[50:]]
    found, expected = (
        pd.read_csv(io.StringIO(piped("t,a\n" + "".join(rows)).out))
        for rows in (late, ROWS[:40] + ROWS[43:])
    )
    np.testing.assert_array_equal(found.dropna(), expected)
    for count in (10, 90):
        found = pd.read_csv(io.StringIO(piped("t,a\n" + "".join(ROWS[:count] * 2)).out))
        assert found.index[found["a_est"].isna()].tolist() == [count]


def test_period_sets_the_unit_of_the_rate_where_there_is_no_clock(piped, model):
    text = (CASES / "serial_plotter.txt").read_text()
    found = pd.read_csv(io.StringIO(piped(text, "--rate", "--period", "20ms").out))
    np.testing.assert_allclose(found[["a_rate", "b_rate"]][-5:].mean(), [50, -100], rtol=0.03)


def test_json_lines_and_dates_in_parts_are_read_live(piped):
    parts = "".join(f"2024,2,{n},{n + np.sin(n) / 50}\n" for n in range(6, 30))
    for text, rate in (
        ((CASES / "readings.jsonl").read_text(), 1 / 600),
        ((CASES / "ros_topic.csv").read_text().replace("field.a", "a"), 50),
        ((CASES / "clock_change.csv").read_text(), 1 / 3600),
        ("year,month,day,a\n" + parts, 1 / 86400),
    ):
        found = pd.read_csv(io.StringIO(piped(text, "--rate", "--columns", "a").out))
        assert found["a_rate"][-5:].mean() == pytest.approx(rate, rel=0.05)
    assert "several series" in piped((CASES / "home_history.csv").read_text(), status=1).err


def test_quaternions_are_followed_through_their_flips(capsys):
    names, path = ["qx", "qy", "qz", "qw"], str(SIGNALS / "quaternion_flips.csv")
    assert main(["inspect", path, "--as-is"]) == 0
    assert "pass --quaternion qx,qy,qz,qw" in capsys.readouterr().out
    flags = ["--columns", ",".join(names), "--quaternion", "QX,QY,QZ,QW"]
    assert main(["filter", path, "-o", "out.csv", *flags]) == 0
    assert "warning" not in capsys.readouterr().err
    found = pd.read_csv("out.csv")
    assert main(["filter", path, "-o", "untold.csv", *flags[:2]]) == 0
    assert "qx, qy, qz, qw are a quaternion" in capsys.readouterr().err
    pd.testing.assert_frame_equal(pd.read_csv("untold.csv"), found)
    ours, truth = (Rotation.from_quat(found.filter(regex=x).to_numpy()) for x in ("_est$", "^x_"))
    assert np.degrees(np.mean((ours * truth.inv()).magnitude() ** 2) ** 0.5) < 1


def test_inspect_tells_the_clock_period_series_and_channels(capsys):
    assert main(["inspect", str(CASES / "database_export.csv"), "--group", "_field"]) == 0
    printed = capsys.readouterr().out
    for fact in ("time: _time", "period: 600 s", "series: 2, by _field: a, b", ": _value\n"):
        assert fact in printed
    assert "_start (times)" in printed


@pytest.mark.parametrize("resent", [0, 25, 60])
def test_after_a_kill_every_answered_row_is_in_the_file_once(piped, resent):
    flags = ["-", "-o", "out.csv", "--state", "state"]
    with subprocess.Popen([*COMMAND, *flags], stdin=subprocess.PIPE, text=True) as process:
        process.stdin.write("t,a\n" + "".join(ROWS[:60]))
        process.stdin.flush()
        wait_for(lambda: lines_in("out.csv") == 61)
        assert "in use by another process" in piped("t,a\n", *flags[1:], status=1).err
        process.kill()
    with Path("out.csv").open("a") as file:
        file.write("6.0,0.1")
    piped("t,a\n" + "".join(ROWS[resent:]), *flags[1:])
    assert Path("out.csv").read_text() == piped(Path("in.csv").read_text()).out
    assert "other columns" in piped("t,a\n9,1\n", *flags[1:], "--rate", status=1).err


@pytest.mark.parametrize("flags", [[], ["--state", "state"]])
def test_a_restart_with_no_state_keeps_the_log_and_carries_on_from_it(piped, flags):
    piped("t,a\n" + "".join(ROWS[:60]), "-o", "out.csv", *flags)
    Path("state").unlink(missing_ok=True)
    Path("out.csv").write_text(Path("out.csv").read_text().rstrip())
    piped("t,a\n" + "".join(ROWS[50:]), "-o", "out.csv", *flags)
    assert Path("out.csv").read_text() == piped(Path("in.csv").read_text()).out
    assert "other columns" in piped("t,a\n9,1\n", "-o", "in.csv", status=1).err
    assert lines_in("in.csv") == 91


@pytest.mark.parametrize("rotation", ["truncate", "rename"])
def test_a_live_log_refuses_other_writers_and_survives_a_rotation(piped, capsys, rotation):
    flags, log = ["-o", "out.csv", "--state", "state"], Path("out.csv")
    with subprocess.Popen([*COMMAND, "-", *flags], stdin=subprocess.PIPE, text=True) as process:
        process.stdin.write("t,a\n" + "".join(ROWS[:40]))
        process.stdin.flush()
        wait_for(lambda: lines_in("out.csv") == 41)
        assert "out.csv is in use" in piped("t,a\n9,1\n", *flags[:2], status=1).err
        assert main(["filter", "in.csv", *flags[:2]]) == 1
        assert "out.csv is in use" in capsys.readouterr().err
        rotated = log.read_text()
        os.truncate(log, 0) if rotation == "truncate" else log.rename("old.csv")
        process.stdin.write("".join(ROWS[40:70]))
    piped("t,a\n" + "".join(ROWS[70:]), *flags)
    header, rest = log.read_text().split("\n", 1)
    assert rotated.startswith(header)
    assert rotated + rest == piped(Path("in.csv").read_text()).out


def test_what_a_killed_run_left_is_swept_up_and_a_living_ones_is_not():
    program = """
import sys
from filterfm_jax.store.atomic import staged
with staged("big.csv") as scratch:
    scratch.write_text("half")
    print(flush=True)
    sys.stdin.read()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as process:
        process.stdout.readline()
        assert main(["example", "-o", "out.csv"]) == 0
        assert len(list(Path().glob(".partial-*.csv"))) == 1
        process.kill()
    assert main(["example", "-o", "out.csv"]) == 0
    assert sorted(os.listdir()) == ["in.csv", "out.csv"]


def test_an_idle_stream_is_saved_and_its_notes_are_under_the_checksum(monkeypatch, piped):
    class Idle(io.BytesIO):
        def read1(self, size):
            data = super().read1(size)
            if not data:
                wait_for(lambda: '"last": "8.9"' in read_arrays(Path("state"))[1]["clock"])
            return data

    monkeypatch.setattr(live, "_SAVE_EVERY_SECONDS", 0.05)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(Idle(Path("in.csv").read_bytes())))
    assert main(["filter", "-", "--state", "state"]) == 0
    Path("state").write_bytes(Path("state").read_bytes().replace(b"8.9", b"1.9", 1))
    assert "checksum" in piped("t,a\n9,1\n", "--state", "state", status=1).err


def test_an_endless_line_is_refused(piped):
    assert "longer than the limit" in piped("1" * 2 * limits.MAX_LINE, status=1).err


def test_a_closed_standard_error_does_not_stop_the_work():
    with subprocess.Popen([*COMMAND, "in.csv", "-o", "out.csv"], stderr=subprocess.PIPE) as process:
        process.stderr.close()
    assert (process.returncode, lines_in("out.csv")) == (0, 91)


def test_a_replaced_file_keeps_its_mode_is_synced_and_may_be_read_only(monkeypatch, capsys):
    events, replace = [], os.replace
    monkeypatch.setattr(atomic.os, "fsync", lambda _: events.append("sync"))
    monkeypatch.setattr(atomic.os, "replace", lambda *x: events.append("rename") or replace(*x))
    Path("out.csv").touch(0o600)
    assert main(["example", "-o", "out.csv"]) == 0
    assert stat.S_IMODE(Path("out.csv").stat().st_mode) == 0o600
    assert events == ["sync", "rename", "sync"]
    Path("out.csv").chmod(0o444)
    monkeypatch.setattr(filter_file, "read_table", pytest.fail)
    assert main(["filter", "in.csv", "-o", "out.csv"]) == 1
    assert "read-only" in capsys.readouterr().err


def test_sigterm_leaves_no_partial_file_and_our_bugs_are_not_the_users(monkeypatch):
    monkeypatch.setattr(
        destination, "write_csv", lambda *_, **__: signal.raise_signal(signal.SIGTERM)
    )
    assert main(["filter", "in.csv", "-o", "out.csv"]) == 143
    assert os.listdir() == ["in.csv"]
    monkeypatch.setattr(filter_file, "select", lambda *_: {}["bug"])
    with pytest.raises(KeyError):
        main(["filter", "in.csv"])


def test_a_torn_entry_of_the_compile_cache_is_replaced(tmp_path):
    program = """
import jax
from filterfm_jax.process.caches import use_compilation_cache
use_compilation_cache()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.jit(lambda x: x + 1)(1.0)
"""
    command, env = [sys.executable, "-c", program], {**os.environ, "FILTERFM_CACHE": str(tmp_path)}
    subprocess.run(command, env=env, check=True)
    (entry,) = (tmp_path / "compiled").glob("*lambda*")
    entry.write_bytes(entry.read_bytes()[:100])
    assert subprocess.run(command, env=env, check=True, capture_output=True).stderr == b""
    assert entry.stat().st_size > 100
