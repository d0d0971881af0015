"""Awkward files are read rightly, or refused with flags that then work."""

import datetime
import io
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import filterfm_jax as ffm
from filterfm_jax.cli import flags
from filterfm_jax.cli.main import _parser, main
from filterfm_jax.tables.files import read_table
from filterfm_jax.tables.selection import select

CASES = Path(__file__).parents[1] / "tables/cases"
A = 10 + np.arange(12) + 0.25 * (np.arange(12) % 3)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(header, row, footer="", name="in.csv"):
    rows = "".join(row(i).format(i=i, a=a) + "\n" for i, a in enumerate(A))
    Path(name).write_text(f"{header}\n{rows}{footer}", encoding="utf-8")
    return name


def chosen(path, *given):
    options = _parser().parse_args(["inspect", str(path), *given])
    return select(read_table(Path(path), flags.spelling(options)), flags.choices(options))


def advised(path):
    """Follows the first flag of each kind that a refusal gives."""
    given = []
    for _ in range(3):
        try:
            return chosen(path, *given), given
        except ValueError as refusal:
            offered = re.findall(r"pass (--[a-z-]+[ =](?:'[^']*'|[^\s]*[^\s.]))", str(refusal))
            assert offered, refusal
            given += shlex.split(" ".join(offered))
    pytest.fail(f"{given} did not settle it")


@pytest.mark.parametrize(
    ("name", "channels", "interval"),
    [
        ("amplifier.txt", ["Lead 1", "Lead 2", "Button"], 5),  # Its clock counts milliseconds.
        ("capture.log", ["Humidity(%)", "Light(lx)"], 0.25),
        ("scope2.csv", ["CH1_Volt", "CH2_Volt"], 5e-6),
        ("markers.csv", [f"Walker:Heel_{axis}" for axis in "XYZ"], 0.02),
        ("potentiostat.dta", ["E"], 0.5),
        ("dashboard.csv", ["Cellar"], 600),
        ("meter.csv", ["Level"], 900),
        ("weights.csv", ["grams"], None),
        ("receiver.log", ["latitude", "longitude"], 1),
        ("night.csv", ["level"], 10),
        ("serial.txt", ["Temp", "Hum"], None),
    ],
)
def test_cases(name, channels, interval):
    found, given = advised(CASES / "awkward" / name)
    assert (found.channels, bool(given)) == (channels, name == "meter.csv")
    assert np.isfinite(found.readings).mean() > 0.5
    if interval:
        np.testing.assert_allclose(np.diff(found.times), interval, rtol=0.1)
    assert main(["filter", str(CASES / "awkward" / name), "-o", "out.csv", *given]) == 0


SEGMENT = "Channels\t1\nSamples\t6\n***End_of_Header***\t\nX_Value\ta\n"


@pytest.mark.parametrize(
    ("header", "row", "footer", "interval"),
    [
        ("year,doy,hour,a", lambda i: f"2024,{60 + i // 4},{i % 4 * 600},{{a}}", "", 21600),
        ("doy,hour,a", lambda i: f"{60 + i // 4},{i % 4 * 6},{{a}}", "", 21600),
        ("X_Value\ta\tX_Value", lambda i: "{i}.5\t{a}\t{i}.5", "", 1),
        (SEGMENT[:-1], lambda i: f"\n{SEGMENT}" * (i == 6) + "{i}.5\t{a}", "", 1),
        ("time,a", lambda i: f"{i + 1},{i / 2},{{a}}", "", 0.5),
        ("a,note", lambda i: "row{i},{a},x", "", None),
        ("# Sampling rate: 2 kHz\na,note", lambda i: "{a},x", "", 5e-4),
        (
            "Start;-1,5\nInterval;7\nSample interval (ms);2,5\na;note",
            lambda i: f"{A[i]};x".replace(".", ","),
            "",
            0.0025,
        ),
        ("Flow rate,30\na,note", lambda i: "{a},x", "", None),
        ("t,a", lambda i: "{i},{a}", "Total,187\nEnd of log\n", 1),
        ("t,a", lambda i: "{i} ms," + (f"{A[i] / 1000} kW" if i % 4 == 1 else "{a} W"), "", 1),
        ("time,a", lambda i: f"{(3 * i + 20) % 24:02}:00:00,{{a}}", "", 10800),
    ],
)
def test_layouts_that_need_no_flags(header, row, footer, interval):
    found = chosen(written(header, row, footer))
    assert found.channels == ["a"]
    np.testing.assert_allclose(found.readings[:, 0], A)
    assert (found.times is None) == (interval is None)
    if interval:
        np.testing.assert_allclose(np.diff(found.times), interval)


@pytest.mark.parametrize(
    ("header", "row", "interval"),
    [
        ("when,a", lambda i: f"02-03-2031 {i:02}:00,{{a}}", None),
        ("when,a", lambda i: f"{i + 1}.3.31,{{a}}", 86400),
        ("when,a", lambda i: f"{i + 1:02}/03/2031 08:00:00.5 EDT,{{a}}", 86400),
        ("when,a", lambda i: f"{i + 1}/3/2031 1:05 PM,{{a}}", 86400),
        ("when,a", lambda i: f"24-Jan-{i + 1:02},{{a}}", None),
        ("t,a", lambda i: "{i},{a}" + "\n{i}.5,ERR" * (i == 4), None),
        ("t,a,note\n0,V,7", lambda i: "{i},{a},x", 1),
        ("t,a,b\n0,1,2\n1,gain,offset", lambda i: "{i},{a},2", 1),
        ("p,a", lambda i: f"{np.sin(i)},{np.cos(i)},{{a}}", None),
    ],
)
def test_each_refusals_own_flags_give_the_right_table(header, row, interval):
    found, _ = advised(written(header, row))
    values = found.readings[:, found.channels.index("a")]
    np.testing.assert_allclose(values[np.isfinite(values)], A)
    if interval:
        np.testing.assert_allclose(np.diff(found.times[-12:]), interval)


@pytest.mark.parametrize("name", ["database_export.csv", "home_history.csv", "buoy.txt"])
def test_so_do_those_of_several_series_and_of_words(name):
    found, given = advised(CASES / name)
    assert given
    assert np.nanmax(np.abs(found.readings[found.series[0], 0] - 10 - np.arange(24))) < 0.2


def test_a_mark_for_no_reading_can_be_one_columns_alone(capsys):
    name = written("t,wind,gust", lambda i: "{i},99," + ("99" if i == 5 else "{a}"))
    found = chosen(name, "--na-values", "GUST=99")
    assert np.isnan(found.readings).sum(0).tolist() == [0, 1]
    assert main(["inspect", name, "--na-values", "gusto=99"]) == 1
    assert "no column 'gusto'" in capsys.readouterr().err


def test_a_clear_sentinel_and_a_clear_wrap_are_treated_unless_overruled(capsys):
    rows, noise = np.arange(400), np.random.default_rng(0).normal(size=(2, 400))
    level, heading = 50 + 5 * np.sin(rows / 30), 4.0 * rows
    frame = pd.DataFrame(
        {"t": rows, "level": level + noise[0], "heading": (heading + 3 * noise[1]) % 360}
    )
    frame.loc[rows % 100 > 90, "level"] = -9999
    frame.assign(pump=(rows % 80 < 40) * (9 + noise[0] / 9)).to_csv("in.csv", index=False)

    def errors(*given):
        assert main(["filter", "in.csv", "-o", "out.csv", *given]) == 0
        out = pd.read_csv("out.csv")[50:]
        turned = (out["heading_est"] - heading[50:] + 180) % 360 - 180
        return np.abs(out["level_est"] - level[50:]).max(), turned.std(), capsys.readouterr().err

    level_error, heading_error, said = errors()
    assert (level_error < 4, heading_error < 0.8) == (True, True)
    assert "-9999 in 36 rows of 'level' means no reading" in said
    assert "'heading' is an angle in deg" in said
    assert "'pump' means" not in said
    level_error, unwrapped_error, said = errors("--as-is")
    assert (level_error > 1000, unwrapped_error > heading_error) == (True, True)
    assert "'heading' is an angle in deg" not in said
    assert "pass --na-values level=-9999" in said


def test_max_rate_and_on_change_have_flags():
    name = written(
        "t,a,setpoint", lambda i: "{i}," + ("900" if 5 <= i <= 8 else "{a}") + f",{17 + i % 2 * 4}"
    )
    assert (
        main(["filter", name, "-o", "out.csv", "--max-rate", "a=2", "--on-change", "setpoint"]) == 0
    )
    found = pd.read_csv("out.csv")
    assert found["a_est"].max() < 25
    np.testing.assert_allclose(found["setpoint_est"], found["setpoint"], atol=0.01)


def test_the_first_visible_sheet_is_the_default(capsys):
    book = openpyxl.Workbook()
    book.active.sheet_state, book.active.title = "hidden", "old"
    book.active.append([1, 2])
    for title, factor in (("one", 1), ("two", 2)):
        sheet = book.create_sheet(title)
        for row in [["a"], *([factor * a] for a in A)]:
            sheet.append(row)
    book.active = 1
    book.save("in.xlsx")
    np.testing.assert_allclose(chosen("in.xlsx").readings[:, 0], A)
    np.testing.assert_allclose(chosen("in.xlsx", "--table", "Two").readings[:, 0], 2 * A)
    assert main(["inspect", "in.xlsx"]) == 0
    assert "picks from one, two, old" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("times", "interval"),
    [
        (pa.array([datetime.date(2031, 3, n + 1) for n in range(12)]), 86400),
        (pa.array(np.arange(12) * 2, pa.duration("s")), 2),
    ],
)
@pytest.mark.parametrize("arrow_backed", [False, True])
def test_arrows_dates_and_durations(times, interval, arrow_backed):
    table = pa.table({"when": times, "a": A})
    frame = table.to_pandas(types_mapper=pd.ArrowDtype)
    frame.to_parquet("in.parquet") if arrow_backed else parquet.write_table(table, "in.parquet")
    assert main(["filter", "in.parquet", "-o", "out.csv", "--rate", "--forecast", "2"]) == 0
    for found in (pd.read_csv("out.csv"), ffm.load().filter_frame(frame, rate=True)):
        assert found["a_rate"][6:12].mean() == pytest.approx(1 / interval, rel=0.2)


def test_parquet_with_its_index_kept_as_a_column():
    pd.DataFrame({"t": np.arange(12) / 2, "a": A}).set_index("t", drop=False).to_parquet(
        "in.parquet"
    )
    assert chosen("in.parquet").time_columns == ["t"]


def test_a_grid_between_plain_dates_gets_its_hours():
    name = written("date,a", lambda i: f"2031-03-{i + 1:02},{{a}}")
    assert main(["filter", name, "--every", "36h", "-o", "out.csv"]) == 0
    assert set(pd.to_datetime(pd.read_csv("out.csv")["date"]).diff()[1:]) == {pd.Timedelta("36h")}


@pytest.mark.parametrize(
    ("footer", "message"),
    [("12,1,2,3,4\n13,1\n", "line 14 has more fields"), ('12,"1\n13,1\n', "line 14 opens a quote")],
)
def test_a_broken_line_is_named(footer, message):
    with pytest.raises(ValueError, match=message):
        chosen(written("t,a", lambda i: "{i},{a}", footer))


def test_a_deeply_nested_config_is_damaged():
    Path("model").mkdir()
    Path("model/config.json").write_text("[" * 100_000)
    with pytest.raises(ValueError, match="is damaged"):
        ffm.load("model")


@pytest.mark.parametrize("name", ["night.csv", "dashboard.csv", "serial.txt"])
def test_a_live_stream_gives_the_files_numbers(name, monkeypatch):
    path = CASES / "awkward" / name
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
    assert (
        main(["filter", "-", "-o", "live.csv"])
        == main(["filter", str(path), "-o", "file.csv"])
        == 0
    )
    pd.testing.assert_frame_equal(
        *(pd.read_csv(f"{x}.csv").filter(like="_") for x in ("live", "file"))
    )
