import io
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from filterfm_jax.cli import example
from filterfm_jax.cli.main import main

ROOT = Path(__file__).parents[2]
TABLE = example.recording()[:120]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("in.csv", index=False)


def live(*flags):
    command = [sys.executable, "-m", "filterfm_jax.cli", "filter", "-", *flags]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(command, text=True, **pipes)


def test_the_readme_commands_clean_the_example(model, capsys):
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    for command in re.findall(r"filterfm (?:example|filter noisy)[^&\n]*", readme):
        assert main(shlex.split(command)[1:]) == 0
    found, source = pd.read_csv("clean.csv"), pd.read_csv("noisy.csv")
    pd.testing.assert_frame_equal(found[source.columns], source)
    assert list(found.columns[3:6]) == ["sway_est", "sway_q10", "sway_q90"]
    expected = model.filter(source[["sway", "level"]], times=source["time"])
    np.testing.assert_allclose(found[["sway_est", "level_est"]], expected.value, atol=1e-3)
    assert Path("clean.png").read_bytes().startswith(b"\x89PNG")
    noise = re.search(r"estimated noise: sway (\S+), level (\S+)", capsys.readouterr().err)
    np.testing.assert_allclose(np.array(noise.groups(), float), [0.35, 0.12], rtol=0.2)


def test_options_reach_the_model(model, capsys):
    degrees = TABLE.assign(sway=(100 * TABLE["sway"]) % 360, note="ok").rename(
        columns={"level": "$x^"}
    )
    degrees[::-1].to_csv("in.csv", index=False)
    flags = "--sort --angles sway:deg --noise-std sway=35 --rate --surprise --plot out.svg"
    assert main(["filter", "in.csv", *flags.split()]) == 0
    printed = capsys.readouterr()
    assert "left alone: note (text)" in printed.err
    found = pd.read_csv(io.StringIO(printed.out))[::-1]
    y = np.column_stack([np.radians(degrees["sway"]), TABLE["level"]])
    expected = model.filter(y, times=TABLE["time"], noise_std=[np.radians(35), np.nan], angles=[0])
    turned = (found["sway_est"] - np.degrees(expected.value[:, 0]) + 180) % 360
    np.testing.assert_allclose(turned, 180, atol=0.1)
    np.testing.assert_allclose(found["sway_rate"], np.degrees(expected.rate[:, 0]), atol=1)
    np.testing.assert_allclose(found["$x^_surprise"], expected.surprise[:, 1], atol=0.01)
    assert "$x^" in Path("out.svg").read_text(encoding="utf-8")


def test_smooth_and_forecast(model):
    assert main(shlex.split("filter in.csv -o out.csv --smooth --forecast 5 --plot out.svg")) == 0
    assert "start of the forecast" in Path("out.svg").read_text(encoding="utf-8")
    found, y = pd.read_csv("out.csv"), TABLE[["sway", "level"]]
    expected = np.concatenate([model.smooth(y).value, model.forecast(y, 5).value])
    np.testing.assert_allclose(found[["sway_est", "level_est"]], expected, atol=2e-3)
    np.testing.assert_allclose(found["time"], np.arange(125) / 20)
    assert found["sway"][120:].isna().all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.csv -o out.csv", "There is no file absent.csv"),
        ("in.csv -o out.csv --columns swey", "no column 'swey'.*sway"),
        ("other.csv -o out.csv --columns name", "'name' is not numeric: row 2 holds 'x'"),
        ("other.csv -o out.csv", "already has a column 'a_est'"),
        ("in.csv -o ./in.csv", "would overwrite in.csv"),
        ("in.csv -o out.csv --plot absent/out.png", "folder does not exist"),
        ("in.csv -o out.csv --plot out.gif", "must end in .png, .svg or .pdf"),
        ("in.csv -o out.csv --model .", "has no config.json"),
        ("in.csv -o out.csv --angles sway", "sway:deg or sway:rad"),
        ("in.csv -o out.csv --encoding klingon", "unknown encoding"),
    ],
)
def test_errors_are_one_sentence_and_leave_nothing(capsys, arguments, message):
    Path("other.csv").write_text("name,a,a_est\nx,1,2\ny,5,3\n")
    assert main(["filter", *arguments.split()]) == 1
    printed = capsys.readouterr()
    assert re.fullmatch(f"filterfm: error: .*{message}.*\n", printed.err)
    assert (printed.out, sorted(os.listdir())) == ("", ["in.csv", "other.csv"])


def test_a_live_stream_answers_each_row_and_resumes_across_downtime(model):
    table = TABLE.drop(range(60, 70))
    header, *rows = table.to_csv(index=False).splitlines(keepends=True)
    first, answers = live("--state", "state"), []
    first.stdin.write(header)
    for row in rows[:60]:
        first.stdin.write(row)
        first.stdin.flush()
        answers += [first.stdout.readline() for _ in range(1 if answers else 2)]
    first.terminate()
    assert first.wait() == 0

    rows[80] = re.sub(",[^,]*,", ",#!?,", rows[80])
    out, err = live("--state", "state").communicate(header + "".join(rows[60:]))
    assert "line 22 holds '#!?'" in err
    found = pd.read_csv(io.StringIO("".join(answers) + out.split("\n", 1)[1]))
    y = table[["sway", "level"]].to_numpy(copy=True)
    y[80, 0] = np.nan
    expected = model.filter(y, times=table["time"]).value
    np.testing.assert_allclose(found[["sway_est", "level_est"]], expected, atol=2e-3)

    assert "was saved for" in live("--state", "state").communicate("time,a,b\n1,2,3\n")[1]


def test_a_closed_pipe_ends_a_live_stream_quietly():
    process = live()
    process.stdout.close()
    process.stdin.write(Path("in.csv").read_text())
    process.stdin.close()
    assert process.wait() == 0
    assert "rror" not in process.stderr.read()


def test_a_live_stream_never_replaces_the_file_it_reads():
    before = Path("in.csv").read_bytes()
    command = [sys.executable, "-m", "filterfm_jax.cli", "filter", "-", "-o", "in.csv"]
    with Path("in.csv").open() as source:
        ended = subprocess.run(command, stdin=source, capture_output=True, text=True, check=False)
    assert "--output would overwrite" in ended.stderr
    assert Path("in.csv").read_bytes() == before
