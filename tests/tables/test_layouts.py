"""Files as robots, labs, gauges and homes record them. In `cases/`, `a` rises by 1 a row."""

import datetime
import io
import shlex
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from filterfm_jax.tables import limits
from filterfm_jax.tables.files import Spelling, read_table
from filterfm_jax.tables.output import write_csv
from filterfm_jax.tables.selection import Choices, as_written_out, select
from filterfm_jax.tables.suspects import warnings_about

CASES = Path(__file__).with_name("cases")
MARKERS = [f"{name}_{axis}{n}" for n, name in ((1, "Knee"), (2, "Toe")) for axis in "XYZ"]
A = np.array([10.5, 11.25, 13.5, 12.75, 14.5, 16.25])


def chosen(path, **choices):
    return select(read_table(path, Spelling()), Choices(**choices))


@pytest.fixture
def read(tmp_path):
    def run(text, name="data.csv", **choices):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return chosen(tmp_path / name, **choices)

    return run


def table(header, row):
    return header + "\n" + "".join(row(i).format(i=i, a=a) + "\n" for i, a in enumerate(A))


@pytest.mark.parametrize(
    ("name", "choices", "clock", "interval", "channels"),
    [
        ("ros_topic.csv", {}, "%time", 2e7, ["field.a", "field.b"]),
        ("commented_header.csv", {}, "#timestamp [ns]", 2e7, ["a [m]", "b [m]"]),
        ("database_export.csv", {"group": ["_field"]}, "_time", 600, ["_value"]),
        (
            "home_history.csv",
            {"group": ["ENTITY_ID"], "na_values": ["unavailable"]},
            "last_changed",
            600,
            ["state"],
        ),
        ("buoy.txt", {"na_values": ["MM"]}, "#YY MM DD hh mm", 600, ["A", "B"]),
        ("river_gauge.txt", {}, "datetime", 86400, ["a"]),
        ("pose_tracker.csv", {}, "", None, ["nose_x", "nose_y", "nose_likelihood"]),
        ("markers.trc", {}, "Time", 0.02, MARKERS),
        ("measurement.lvm", {}, "X_Value", 0.02, ["a", "b"]),
        ("readings.jsonl", {}, "time", 600, ["a", "b"]),
        ("walk.gpx", {}, "time", 600, ["latitude", "longitude", "elevation"]),
        ("serial_plotter.txt", {}, "", None, ["a", "b"]),
        ("clock_change.csv", {}, "time", 3600, ["a"]),
        ("hash_in_a_cell.csv", {}, "t", 1, ["a"]),
    ],
)
def test_cases(name, choices, clock, interval, channels):
    found = chosen(CASES / name, **choices)
    assert (" ".join(found.time_columns), found.channels) == (clock, channels)
    assert {len(rows) for rows in found.series} == {24}
    a = found.readings[found.series[0], -1 if name == "walk.gpx" else 0]
    assert np.nanmax(np.abs(a - 10 - np.arange(24))) < 0.2
    if interval:
        np.testing.assert_allclose(np.diff(found.times[found.series[-1]]), interval)
    assert not warnings_about(found)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("database_export.csv", "pass --group _field "),
        ("home_history.csv", "--group entity_id .*--na-values unavailable"),
        ("buoy.txt", "--na-values MM"),
    ],
)
def test_cases_that_need_flags_name_them_all(name, message):
    with pytest.raises(ValueError, match=message):
        chosen(CASES / name)


@pytest.mark.parametrize(
    ("header", "row", "interval"),
    [
        ("year,month,day,a", lambda i: f"2024,2,{24 + i},{{a}}", 86400),
        ("Day,Month,Year,Hour,a", lambda i: f"31,12,99,{i},{{a}}", 3600),
        ("Year,DoY,Hour,a", lambda i: f"1998,171,{i / 2},{{a}}", 1800),
        ("date,hour,a", lambda i: f"2024-03-{1 + (22 + i) // 24:02},{(22 + i) % 24},{{a}}", 3600),
        ("date,timestamp,a", lambda i: "2024-03-01,{i}.5,{a}", 1),
        (
            "stamp.sec,stamp.nanosec,a",
            lambda i: f"{17 * 10**8 + i // 2},{i % 2 * 5 * 10**8},{{a}}",
            0.5,
        ),
        ("time,sensor_time,a", lambda i: "0,{i}0,{a}", 10),
        ("time,uptime,seq,a", lambda i: f"{{i}},{{i}}.5,{i * i},{{a}}", 1),
        ("received,a", lambda i: "170967600{i}000,{a}", 1000),
        ("date,a", lambda i: f"{pd.Timestamp(2024, 1, 29) + pd.Timedelta(days=i):%Y%m%d},{{a}}", 1),
        ("when,a", lambda i: f"{1600 + 80 * i}-01-01,{{a}}", 80 * 365.2425 * 86400),
        ("when,a", lambda i: f"{1700 + 80 * i}-01-01,{{a}}", 80 * 365.2425 * 86400),
        ("when,a", lambda i: f"0{i + 1}-Jan-24,{{a}}", 86400),
        ("when,a", lambda i: f"{22 + i}:30:00,{{a}}", 3600),
        ("when,a", lambda i: f"{pd.Timedelta(hours=22 + i)},{{a}}", 3600),
        (
            "when,a",
            lambda i: f"2024-03-31 0{i + (i > 1)}:00 {'CEST' if i > 1 else 'CET'},{{a}}",
            3600,
        ),
        (
            "when,a",
            lambda i: f"Sun Nov 3 0{i - (i > 1)}:00:00 {'EST' if i > 1 else 'EDT'} 2024,{{a}}",
            3600,
        ),
        ("when,a", lambda i: f"5 Mar 2024 {2 * i:02}:00 GMT+0{i}00 (Anywhere),{{a}}", 3600),
        (
            "datetime,tz_cd,a",
            lambda i: f"2024-11-03 0{i - (i > 1)}:00,{'EST' if i > 1 else 'EDT'},{{a}}",
            3600,
        ),
        ("t,a", lambda i: f"{9 - i},{A[5 - i]}", 1),
    ],
)
def test_clocks(read, header, row, interval):
    found = read(table(header, row))
    (rows,) = found.series
    assert found.channels == ["a"]
    np.testing.assert_array_equal(found.readings[rows, 0], A)
    np.testing.assert_allclose(np.diff(found.times[rows]), interval, rtol=1e-4)


@pytest.mark.parametrize(
    ("header", "row", "choices", "message"),
    [
        ("when,a", lambda i: f"24-Jan-0{i + 1},{{a}}", {}, "--time-format.*%y-%b-%d"),
        ("when,a", lambda i: f"2024-03-01 0{i}:00 {'XY'[i % 2]}ZT,{{a}}", {}, "XZT is not one"),
        ("t,a", lambda i: "7,{a}", {"time": ["t"]}, "never advances"),
        ("a,A", lambda i: "{a},2", {"columns": ["a "]}, "could be any of"),
    ],
)
def test_doubts(read, header, row, choices, message):
    with pytest.raises(ValueError, match=message):
        read(table(header, row), **choices)


def test_durations_are_signals_and_filtered_times_draw_a_warning(read):
    found = read(table("response_time,a", lambda i: "{a},{a}"))
    assert (found.time_columns, warnings_about(found)) == ([], [])
    text = "".join(f"{i / 50},{np.sin(i)}\n" for i in range(20))
    assert "--time column1" in warnings_about(read(text))[0]
    forced = chosen(CASES / "ros_topic.csv", columns=["field.header.stamp"])
    assert "looks like times" in warnings_about(forced)[0]


@pytest.mark.parametrize("order", ["stacked", "taking turns"])
@pytest.mark.parametrize("stagger", [0, 0.25])
@pytest.mark.parametrize("labels", [{"what": list("xyxy")}, {"probe": [3, 7, 3, 7]}, {}])
def test_series_in_one_table_are_never_merged(read, order, stagger, labels):
    keys = labels or {"room": list("ppqq"), "kind": list("xyxy")}
    parts = [
        pd.DataFrame(
            {"t": np.arange(30) + n * stagger, **{k: x[n] for k, x in keys.items()}}
        ).assign(v=100.0 * (n % 2) + 1000 * (n // 2) + np.sin(np.arange(30)))
        for n in range(2 if labels else 4)
    ]
    frame = pd.concat(parts)
    text = (frame if order == "stacked" else frame.sort_values("t", kind="stable")).to_csv(
        index=False
    )
    with pytest.raises(ValueError, match="several series") as refusal:
        read(text, sort=True)
    group = shlex.split(str(refusal.value).split("pass --group ")[1])[0].split(",")
    found = read(text, group=group)
    assert (sorted(group), found.channels, len(found.series)) == (sorted(keys), ["v"], len(parts))
    assert len(read(text, group=(), sort=True).series) == 1


def test_a_status_or_a_cycling_number_beside_a_coarse_clock_is_no_series(read):
    rng, rows = np.random.default_rng(0), np.arange(200)
    frame = pd.DataFrame({"t": rows // 5, "tick": rows % 5, "v": rng.normal(size=200)})
    frame["state"] = rng.choice(["ok", "busy"], 200)
    assert read(frame.to_csv(index=False)).channels == ["tick", "v"]


@pytest.mark.parametrize(
    ("header", "names"),
    [
        (
            "Trajectories\n100\n,,S:Hip,,S:Toe,\nFrame,Sub Frame,X,Y,X,Y\n,,mm,mm,mm,mm",
            "S:Hip_X S:Hip_Y S:Toe_X S:Toe_Y",
        ),
        (
            "Format Version,1.23\n\n,Type,Body,Body,Body,Body\n,Name,cup,cup,cup,cup\n,ID,1,1,1,1\n"
            ",,Rotation,Rotation,Position,Position\nFrame,Time (Seconds),X,Y,X,Y",
            "cup_Rotation_X cup_Rotation_Y cup_Position_X cup_Position_Y",
        ),
        (",,hip,hip,toe,toe\nframe,t,x,y,x,y", "hip_x hip_y toe_x toe_y"),
        ("Operator,Ann,,,,\nframe,t,p,q,r,s\n# calibrated", "p q r s"),
        ("Rig,Rig,Rig,Rig,Rig,Rig\nframe,t,p,q,r,s", "p q r s"),
    ],
)
def test_headers_of_several_rows(read, header, names):
    found = read(table(header, lambda i: "{i},{i},{a},{a},{a},{a}"))
    assert found.channels == names.split()
    np.testing.assert_array_equal(found.readings[:, 0], A)


def test_comments_and_repeated_headers_among_the_rows_are_dropped(read):
    text = 't,a\n0,1.5\n# paused, by "hand, twice\n1,2.5\n#reset\nt,a\n2,#N/A\n3,4\n'
    np.testing.assert_array_equal(read(text).readings[:, 0], [1.5, 2.5, np.nan, 4])


def test_a_column_that_is_mostly_no_reading_is_not_taken_for_text(read):
    text = table("t,a,b", lambda i: "{i},{a}," + ("2.5" if i == 3 else ("unknown", "MM")[i % 2]))
    with pytest.raises(ValueError, match=r"pass --na-values=-9,unknown,MM\."):
        read(text, na_values=["-9"])


def test_nested_json_keeps_its_digits(read):
    line = '{{"stamp": 170967600000{0}000001, "imu": {{"acc": [{1}, null]}}, "ok": true}}\n'
    found = read("".join(line.format(i, a) for i, a in enumerate(A)) + '{"stamp": 17', "a.log")
    assert (found.channels, found.times.tolist()) == (["imu.acc.0"], [1e6 * i for i in range(6)])


def test_cells_come_out_as_they_went_in(tmp_path):
    text = 't,id,note,a\n0,007,"1,234",1.5\n1,008,"x\r=1+1",2.5\n2,007,"# 1 pump",2\n'
    (tmp_path / "in.csv").write_bytes(text.encode())
    cells, file = read_table(tmp_path / "in.csv", Spelling()), io.StringIO()
    write_csv(as_written_out(cells, select(cells, Choices(columns=["a"]))), file)
    assert file.getvalue() == text.replace('"# 1 pump"', "# 1 pump")


def test_a_sheets_errors_and_long_durations(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["time", "a"])
    for hours, a in zip((23, 24, 25, 49), (1.5, "#N/A", "#DIV/0!", 2.5), strict=True):
        book.active.append([datetime.timedelta(hours=hours), a])
    for number_format in ("[h]:mm:ss", "h:mm:ss"):
        for cell in book.active["A"]:
            cell.number_format = number_format
        book.save(tmp_path / "in.xlsx")
        found = chosen(tmp_path / "in.xlsx")
        np.testing.assert_array_equal(np.diff(found.times) / 3600, [1, 1, 24])
        np.testing.assert_array_equal(found.readings[:, 0], [1.5, np.nan, np.nan, 2.5])


@pytest.mark.parametrize(
    "index",
    [
        pd.to_timedelta([0, 2, 4], "s"),
        pd.period_range("2026-01-01", periods=3, freq="2s"),
        pd.Index([0.5, 2.5, 4.5]),
        pd.Index([1700000000, 1700000002, 1700000004]),
    ],
)
def test_parquet_keeps_its_index_its_integers_and_its_sentinels(tmp_path, index):
    big = pd.array([2**60 + 1, None, 3], "Int64")
    frame = pd.DataFrame({"a": np.float32([1.5, -999.9, 2]), "n": big}, index)
    frame.to_parquet(tmp_path / "in.parquet")
    found = chosen(tmp_path / "in.parquet", na_values=["-999.9"])
    assert np.diff(found.times).tolist() == [2, 2]
    np.testing.assert_array_equal(found.readings[:, 0], [1.5, np.nan, 2])
    parquet.write_table(pa.table({"n": [2**60 + 1, None]}), tmp_path / "plain.parquet")
    file = io.StringIO()
    write_csv(read_table(tmp_path / "plain.parquet", Spelling()), file)
    assert file.getvalue().split()[1] == str(2**60 + 1)


@pytest.mark.slow
def test_a_very_wide_file(read):
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(3, 7000))).add_prefix("channel_")
    np.testing.assert_array_equal(read(wide.to_csv(index=False)).readings, wide)


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("a.dat", b"CDF\x05\0\0", "CDF-5"),
        ("a.bin", np.arange(99.0).tobytes(), "binary file"),
        ("a.csv.gz", b"\x1f\x8b\x08\0", "gzip"),
        ("a.xls", b"\xd0\xcf\x11\xe0\0", "old Excel"),
        ("a.ods", b"PK\x03\x04\0", "OpenDocument"),
        ("a.csv", b"\x80\x04K\x01.", "pickle"),
        ("a.kml", b'<?xml version="1.0"?>\n<kml></kml>', r"XML or HTML \(kml"),
        ("a.json", b'[{"a": 1}, {"a": 2}]', "one JSON document"),
        ("a.json", b'{"t": [1, 2, 3], "a": [4, 5, 7]}', "one JSON document"),
    ],
)
def test_other_formats_are_refused_by_name(read, name, content, kind):
    with pytest.raises(ValueError, match=f"it is .*{kind}.*; save it as CSV"):
        read(content, name)


def test_small_files_that_stand_for_huge_tables_are_refused_unloaded(tmp_path, read, monkeypatch):
    book = openpyxl.Workbook()
    book.active["XFD1048576"] = 1
    book.save(tmp_path / "in.xlsx")
    with (tmp_path / "in.npy").open("wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
        np.lib.format.write_array_header_1_0(file, header)
    with parquet.ParquetWriter(tmp_path / "in.parquet", pa.schema({"a": pa.null()})) as writer:
        writer.write_table(pa.table({"a": pa.nulls(limits.MAX_CELLS + 1)}))
    monkeypatch.setattr(parquet, "read_table", pytest.fail)
    for path in list(tmp_path.iterdir()):
        with pytest.raises(ValueError, match="limit of 100,000,000 cells"):
            chosen(path)
    with pytest.raises(ValueError, match="line 2 is longer than the limit"):
        read("a\n" + "1" * (limits.MAX_LINE + 1))
    monkeypatch.setattr(limits, "MAX_CELLS", 40)
    for name in ("readings.jsonl", "walk.gpx", "hash_in_a_cell.csv"):
        with pytest.raises(ValueError, match="limit of 40 cells"):
            chosen(CASES / name)
    with zipfile.ZipFile(tmp_path / "bomb.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", " " * 10**6)
    monkeypatch.setattr(limits, "MAX_BYTES", 10**5)
    with pytest.raises(ValueError, match="unpacks to more"):
        chosen(tmp_path / "bomb.xlsx")
