"""Values are in physical units, the nearest clock counts, and what is left out is named."""

import functools
import operator
import re
import shlex
import sqlite3
from pathlib import Path

import c3d
import h5py
import nptdms
import numpy as np
import pandas as pd
import pyarrow as pa
import pyedflib
import pytest
import scipy.io
import scipy.sparse
import soundfile
import xarray
from pyarrow import parquet
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from filterfm_jax.cli import flags
from filterfm_jax.cli.main import _parser, main
from filterfm_jax.tables.files import read_table
from filterfm_jax.tables.selection import select

LOOKALIKES = Path(__file__).with_name("lookalikes")
A = (20 + np.sin(np.arange(100))).round(2)
TIMES = np.arange(100) / 50
DATES = pd.date_range("2021-03-01", periods=100, freq="20ms")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(path="in", *given):
    options = _parser().parse_args(["inspect", str(path), *given])
    return select(read_table(Path(path), flags.spelling(options)), flags.choices(options))


def seconds(found):
    return np.diff(found.times[found.series[0]]) * found.unit.tick


@pytest.mark.parametrize(
    ("name", "rows", "interval", "firsts"),
    [
        ("packed.nc", 600, 60, {"temp [degC]": 20.025}),
        ("minutes.nc", 1440, 60, {"air [degC]": 12.03}),
        ("classic.cdf", 1440, 60, {"air [degC]": 12.03}),
        ("rates.h5", 600, 0.01, {"slow": 0.0063}),
        ("signals.h5", 2000, 0.005, {"channel_1": 32005}),
        ("cells.mat", 1000, 0.002, {"trial1": 0.01, "trial2": 0.88, "trial3": 0.93}),
        ("dates.mat", 1000, 0.01, {"hr": 501}),
        ("sim.mat", 600, 0.025, {"yout": 0.0063}),
        ("big.tdms", 1000, 0.001, {"Force": 0.0063}),
        ("timed.tdms", 600, 0.05, {"Load": 0.0063}),
        ("two-days.nmea", 400, 1, {"speed [kn]": 8.04, "latitude": 48.12369}),
        ("frames/frames.mcap", 600, 0.0995, {"transform.translation.x": 5.0013}),
        ("ms.csv", 3000, 0.02, {"x": 5.01}),
        ("HR.csv", 600, 1, {"column1": 80.04}),
        ("legend.csv", 720, 3600, {"T2m": 9.05, "RH": 79.11}),
    ],
)
def test_lookalikes_of_real_files(name, rows, interval, firsts):
    found = read(LOOKALIKES / name)
    assert {len(x) for x in found.series} == {rows}
    assert np.median(seconds(found)) == pytest.approx(interval, rel=1e-3)
    for channel, expected in firsts.items():
        values = found.readings[found.series[0], found.channels.index(channel)]
        assert values[np.isfinite(values)][0] == pytest.approx(expected, abs=1e-4)


def hdf5(arrays, **attributes):
    with h5py.File("in", "w") as file:
        file.update(arrays)
        for name, about in attributes.items():
            file[name.replace("_", "/")].attrs.update(about)


def mat(content, **options):
    scipy.io.savemat("in", content, appendmat=False, **options)


def cells(*items):
    found = np.empty(len(items), object)
    for n, item in enumerate(items):
        found[n] = item
    return found


def netcdf(engine):
    data = xarray.Dataset({"a": ("time", A, {"units": "K"})}, {"time": DATES, "depth": [1.0, 2]})
    packed = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 20, "_FillValue": -999}
    data.to_netcdf("in", engine=engine, encoding={"a": packed})


def timetable(version):
    with pd.option_context("future.infer_string", pd.get_option("future.infer_string")):
        import matio
    matio.save_to_mat("in", {"TT": pd.DataFrame({"a": A}, DATES.rename("Time"))}, version=version)


def tdms(*channels):
    with nptdms.TdmsWriter("in") as file:
        file.write_segment([nptdms.ChannelObject("rig", *x) for x in channels])


def edf(*changes, kind=pyedflib.FILETYPE_EDFPLUS):
    header = pyedflib.highlevel.make_signal_header("a", "uV", 50, physical_min=-30, physical_max=30)
    pyedflib.highlevel.write_edf("in", [A], [header], file_type=kind)
    data = Path("in").read_bytes()
    Path("in").write_bytes(functools.reduce(lambda x, y: x.replace(*y), changes, data))


def text(above, row="{a}", below=""):
    rows = (row.format(a=a, t=t, n=n) for n, (a, t) in enumerate(zip(A, TIMES, strict=True)))
    Path("in").write_text(above + "".join(f"{x}\n" for x in rows) + below)


def beside(template):
    settings = ["Record Length,100", "Sample Interval,0.02", "Source,CH1"]
    sides = [*settings, *["," if template[1] == "s" else ""] * 97]
    rows = (template.format(s=s, t=t, a=a) for s, t, a in zip(sides, TIMES, A, strict=True))
    Path("in").write_text("\n".join(x.rstrip(",") for x in rows))


COUNTS = np.round(100 * A).astype("i2")
LATER = {"wf_start_time": np.datetime64("2021-03-01T10:00", "us"), "wf_xunit_string": "ms"}
AT_50_HZ = {
    "classic NetCDF": (lambda: netcdf("scipy"), "a [K]", "depth"),
    "NetCDF 4": (lambda: netcdf("h5netcdf"), "a [K]", "depth"),
    "a model's calendar": (
        lambda: hdf5(
            {"juld": TIMES / 86400, "a": A},
            juld={"units": "days since 2000-01-01", "calendar": "360_day"},
        ),
        "a",
        "",
    ),
    "NWB": (
        lambda: (
            hdf5(
                {"s/data": COUNTS, "s/starting_time": 5.0},
                s_data={"conversion": 0.01, "offset": 0.0, "unit": "volts"},
            )
            or h5py.File("in", "a")["s/starting_time"].attrs.create("rate", 50.0)
        ),
        "data [volts]",
        "",
    ),
    "a gain of no convention": (
        lambda: hdf5({"a": A}, a={"units": "V", "gain": 8, "sampling_rate": "50 Hz"}),
        "a",
        "the unit of a",
    ),
    "a clock of the shorter axis": (
        lambda: hdf5({"t": 1e3 * TIMES, "g/a": np.tile(A, (101, 1))}, t={"units": "ms"}),
        "a1",
        "",
    ),
    "a rate in a header": (lambda: hdf5({"a": A, "info/fs": 50}), "a", ""),
    "MAT 4": (lambda: mat({"timer": TIMES, "a": A}, format="4"), "a", ""),
    "a struct's rate, last": (lambda: mat({"fs": 9, "s": {"a": A, "fs": 50}}), "a", ""),
    "a struct's rate, first": (lambda: mat({"s": {"a": A, "fs": 50}, "fs": 9}), "a", ""),
    "a rate of something else": (lambda: mat({"rate": 3, "a": A, "dt_ms": 20}), "a", ""),
    "a rate by name": (lambda: mat({"fs_b": 9, "a": A, "fs_a": 50}), "a", ""),
    "a rate that shows the unit": (lambda: mat({"t": 1e3 * TIMES, "a": A, "fs": 50}), "a", ""),
    "cells": (lambda: mat({"a": cells(A, A), "fs": 50, "span": [1, 9]}), "a1", "span"),
    "an array of structs": (
        lambda: mat({"log": np.array([*zip(TIMES, A, strict=True)], [("t", "O"), ("a", "O")])}),
        "a",
        "",
    ),
    "structs that hold vectors": (
        lambda: mat({"log": np.rec.fromarrays([cells(*TIMES), cells(*np.c_[A, A])], names="t,a")}),
        "a1",
        "",
    ),
    "Simulink's structure": (lambda: mat({"s": {"time": TIMES, "y": {"a": A}}}), "a", ""),
    "a timetable": (lambda: timetable("v7"), "a", ""),
    "a timetable in 7.3": (lambda: timetable("v7.3"), "a", ""),
    "a waveform in ms": (lambda: tdms(("a", A, LATER | {"wf_increment": 20.0})), "a", ""),
    "a time channel in ms": (
        lambda: tdms(("Time", 1e3 * TIMES, {"unit_string": "ms"}), ("a", A, {"wf_increment": 1.0})),
        "a",
        "",
    ),
    "EDF with a micro sign": (lambda: edf((b"uV ", b"\xb5V ")), "a [µV]", "annotations"),
    "BDF": (lambda: edf(kind=pyedflib.FILETYPE_BDF), "a [uV]", ""),
    "EDF in UTF-8": (lambda: edf((b"uV ", "µV".encode())), "a [µV]", "annotations"),
    "a start and a rate": (lambda: text("1700000000.00\n50.00\n"), "column1", "lines 1 and 2"),
    "numbers above a header": (lambda: text("Rate,Gain\n9,2\nt,a\n", "{t},{a}"), "a", "2 line"),
    "a legend": (lambda: text("t,a\n", "{t},{a}", "\n1 = good\nMade up\n"), "a", "103, 104"),
    "settings on the left": (lambda: beside("{s},,{t},{a}"), "column5", "columns 1, 2"),
    "settings on the right": (lambda: beside("{t},{a},,{s}"), "column2", "columns 4, 5"),
}


@pytest.mark.parametrize("kind", AT_50_HZ)
def test_values_clock_and_omissions(kind):
    write, channel, left_out = AT_50_HZ[kind]
    write()
    found = read()
    assert found.channels[0] == channel
    np.testing.assert_allclose(found.readings[:, 0], A, atol=2e-3)
    np.testing.assert_allclose(seconds(found), 0.02, rtol=1e-4)
    assert left_out in " ".join(found.left_out) and bool(left_out) == bool(found.left_out)


def cut(share):
    data = Path("in").read_bytes()
    Path("in").write_bytes(data[: int(share * len(data))])


def markers(count=1, rate=50.0):
    writer = c3d.Writer(point_rate=rate, analog_rate=rate)
    points = np.zeros((100, count, 5), np.float32)
    points[:, -1, 2] = A
    writer.add_frames([(x, np.float32([[n % 7], [n % 5]])) for n, x in enumerate(points)])
    writer.set_point_labels([f"M{n}" for n in range(min(count, 255))])
    writer.set_analog_labels(["Force", "Other"])
    return writer


def c3d_file(writer):
    with Path("in").open("wb") as file:
        writer.write(file)


def folder(*tables):
    Path("in").mkdir()
    for n, table in enumerate(tables):
        parquet.write_table(pa.table(table), f"in/{n:06}_0")


@pytest.mark.parametrize(
    ("write", "named"),
    [
        (lambda: mat({"eeg": np.ones((4, 99, 5)), "lim": [1.5, 9, 3]}), "eeg (over two axes"),
        (lambda: mat({"t": np.arange(101), "a": A}), "t (times of another length)"),
        (lambda: hdf5({"a": A, "z": np.ones(900, complex)}), "z (not real numbers)"),
        (lambda: soundfile.write("in", A / 99, 50, format="WAV") or cut(0.4), "of 100 rows"),
        (lambda: folder({"a": A}) or Path("in/b.csv").write_text("1\n" * 9999), "b.csv (not"),
        (lambda: text("1700000000\n64\n"), "line 1 is far from"),
        (lambda: text("250\n"), "line 1 is far from"),
        (lambda: mat({"m": scipy.sparse.eye(9, format="csc"), "lim": [1.5, 9, 3]}), "m (a "),
    ],
)
def test_it_stops_where_most_is_left_out_and_its_flag_works(write, named, capsys):
    write()
    assert main(["filter", "in"]) == 1
    said = capsys.readouterr().err
    assert named in said
    offered = shlex.split(re.search(r"pass (--\S+ [^\s.]+)", said)[1])
    assert main(["filter", "in", "-o", "out.csv", *offered]) == 0
    assert "left out: " in capsys.readouterr().err


@pytest.mark.parametrize(
    ("write", "share", "given"),
    [
        (lambda: soundfile.write("in", A / 99, 50, format="WAV"), 0.8, []),
        (edf, 0.95, []),
        (lambda: c3d_file(markers(21)), 0.8, ["--table", "analog"]),
        (lambda: tdms(("Time", TIMES), ("a", A)), 0.9, []),
    ],
)
def test_a_cut_file_gives_its_first_rows_and_says_so(write, share, given, capsys):
    write()
    whole = read("in", *given)
    cut(share)
    found = read("in", *given)
    rows = len(found.readings)
    assert 50 <= rows < 100
    np.testing.assert_array_equal(found.readings, whole.readings[:rows])
    np.testing.assert_array_equal(found.times, whole.times[:rows])
    assert main(["inspect", "in", *given]) == 0
    assert re.search("left out: .*cut short", capsys.readouterr().out)


def test_other_sheets_waypoints_and_cut_lines_are_named():
    for rows, name in ((2, "small.xlsx"), (100, "large.xlsx")):
        with pd.ExcelWriter(name) as book:
            pd.DataFrame({"a": [*A[:9], None, "a: volts"]}).to_excel(
                book, sheet_name="one", index=False
            )
            pd.DataFrame({"b": A[:rows]}).to_excel(book, sheet_name="two", index=False)
    assert re.search(r"two \(other.*line.s. 12 ", " ".join(read("small.xlsx").left_out))
    with pytest.raises(ValueError, match=r"the sheets two.*--table one"):
        read("large.xlsx")
    walk = (LOOKALIKES.with_name("cases") / "walk.gpx").read_text()
    Path("in").write_text(walk.replace("<trk>", '<wpt lat="1" lon="2"/><trk>', 1))
    assert read().left_out == ["the waypoints"]
    text("", '{{"a": {a}}}', '{"a": 2')
    assert "101" in read().left_out[0]


def test_rates_that_disagree_give_no_clock():
    mat({"a": A, "fs": 50, "dt": 0.5})
    assert (read().times, "disagree" in read().left_out[0]) == (None, True)


def test_netcdfs_unwritten_and_invalid_values_are_no_readings():
    with h5py.File("in", "w") as file:
        file["time"], file["a"] = TIMES, np.float32([*A[:48], 9.969209968386869e36, 99])
        file["time"].make_scale()
        file["a"].dims[0].attach_scale(file["time"])
        file["a"].attrs["valid_range"] = np.float32([0, 50])
    np.testing.assert_allclose(read().readings[:, 0], [*A[:48], *[np.nan] * 52], atol=1e-5)


def test_an_array_field_counts_towards_the_limit():
    hdf5({"log": np.zeros(3, [("t", "f8"), ("v", "u1", 30_000)])})
    with pytest.raises(ValueError, match="limit of 20,000 columns"):
        read()


def test_waveforms_that_start_apart_are_two_tables_with_their_own_dates():
    starts = {x: np.datetime64(f"2021-03-01T{n}", "us") for x, n in (("a", 10), ("b", 11))}
    tdms(*((k, A, {"wf_increment": 0.5, "wf_start_time": x}) for k, x in starts.items()))
    assert main(["filter", "in", "--table", "rig/b", "-o", "out.csv"]) == 0
    assert pd.Timestamp(pd.read_csv("out.csv")["time"][1]) == pd.Timestamp("2021-03-01T11:00:00.5Z")


def test_edf_with_pauses():
    edf((b"EDF+C", b"EDF+D"), (b"+1\x14\x14", b"+7\x14\x14"))
    np.testing.assert_allclose(read().times, np.where(TIMES < 1, TIMES, TIMES + 6))


def test_c3d_past_255_markers_and_at_the_rate_of_video():
    writer = markers(257)
    writer.get("POINT").add_str("LABELS2", "", "KneeHeel", 4, 2)
    writer.get("POINT").add_str("DESCRIPTIONS", "", " ", 1)
    c3d_file(writer)
    found = read("in", "--table", "points")
    assert found.channels[-1] == "Heel_Z [mm]"
    np.testing.assert_allclose(found.readings[:, -1], A, atol=1e-4)
    writer = c3d.Writer(point_rate=60, analog_rate=600)
    writer.add_frames([(np.zeros((1, 5), np.float32), np.float32([A[:10], A[:10]]))] * 9)
    writer.set_point_labels(["Heel"])
    writer.set_analog_labels(["Force", "Other"])
    c3d_file(writer)
    data = Path("in").read_bytes()
    for rates in ((60, 59.94), (600, 599.4)):
        data = data.replace(*(np.float32(x).tobytes() for x in rates))
    Path("in").write_bytes(data)
    np.testing.assert_allclose(seconds(read("in", "--table", "analog")), 1 / 599.4)


def bag(kind, fields, store=Stores.LATEST, definition=None):
    """Thirty messages, 20 ms apart. `fields` gives each one's, after its header."""
    types, old = get_typestore(store), store == Stores.ROS1_NOETIC
    types.register(get_types_from_msg(definition, kind) if definition else {})
    make = {name.rpartition("/")[2]: x for name, x in types.types.items()}
    make["Time"] = types.types["builtin_interfaces/msg/Time"]
    with rosbag1.Writer("in.bag") if old else rosbag2.Writer("in.bag2", version=9) as file:
        topic = file.add_connection("/a", kind, typestore=types)
        for n in range(30):
            stamp = make["Time"](*(0, 0) if n == 7 else (1000, n * 20_000_000))
            message = types.types[kind](make["Header"](*[n] * old, stamp, "map"), *fields(n, make))
            data = (types.serialize_ros1 if old else types.serialize_cdr)(message, kind)
            file.write(topic, 2 * 10**12 + n * 20_000_000 + n % 4 // 3 * (n > 9) * 10**7, data)
    return "in.bag" if old else "in.bag2"


def test_joints_go_by_name_and_one_zero_stamp_changes_no_other():
    def joints(n, _):
        order = slice(None, None, 1 if n % 2 else -1)
        return ["hip", "knee"][order], np.array([A[n], -A[n]][order]), np.zeros(0), np.zeros(0)

    found = read(bag("sensor_msgs/msg/JointState", joints))
    assert found.channels == ["position.knee", "position.hip"]
    np.testing.assert_array_equal(found.readings[:, 1], A[:30])
    np.testing.assert_allclose(found.times, 1000 + TIMES[:30])


def test_ros_fields_in_capitals_stay_and_constants_go():
    definition = "int8 OK=1\nHeader header\nfloat64 T"
    found = read(bag("rig/msg/Heat", lambda n, _: [A[n]], Stores.ROS1_NOETIC, definition))
    assert found.channels == ["T"]


def test_a_fix_with_no_status_is_no_reading():
    def fix(n, make):
        return make["NavSatStatus"](-(n < 3), 1), A[n] * (n >= 3), 9.5, 1.5, np.zeros(9), 0

    found = read(bag("sensor_msgs/msg/NavSatFix", fix))
    latitudes = found.readings[:, found.channels.index("latitude")]
    np.testing.assert_array_equal(latitudes, [np.nan] * 3 + [*A[3:30]])
    assert "position_covariance" in found.left_out[0]


@pytest.mark.parametrize("kind", ["sensor_msgs/msg/Range", "rig/msg/Own"])
def test_an_older_bag_that_defines_no_types(kind):
    own = "std_msgs/Header header\nuint8 a\nfloat32[3] b\nfloat32 c" if "rig" in kind else None
    parts = [np.zeros(3, np.float32)] if own else [0.1, 0.0, 40.0]
    path = bag(kind, lambda n, _: [0, *parts, A[n]], Stores.ROS2_HUMBLE, own)
    with sqlite3.connect(file := next(Path(path).glob("*.db3"))) as database:
        database.execute("DELETE FROM message_definitions")
    if own:
        with pytest.raises(ValueError, match=r"/a \(of a type that the file does not define"):
            read(file)
    else:
        np.testing.assert_allclose(read(file).readings[:, -1], A[:30], atol=1e-5)


@pytest.mark.parametrize("around", ["{}", "2024-03-01 10:00:00 gps: {}", "NMEA,{},1700000000"])
def test_nmea_among_other_text_across_midnight_and_cut(around):
    def sentence(body):
        return around.format(f"${body}*{functools.reduce(operator.xor, body.encode()):02X}")

    place = "4807.0,N,01131.0,E"
    fixes = [sentence(f"GNGGA,{x},{place},1,08,0.9,550.0,M,46.9,M,,") for x in ("235959", "000000")]
    dated = sentence(f"GNRMC,000001,A,{place},8.0,84.4,010324,,,A,V")
    lines = [*fixes, sentence("GPGSV,1,1,00"), dated, f"$GNGGA,000002,{place},1,08,0.9,5"]
    Path("in").write_text("\n".join(lines))
    assert main(["filter", "in", "-o", "out.csv"]) == 0
    found = pd.read_csv("out.csv")
    assert list(found["date"]) == ["2024-02-29", "2024-03-01", "2024-03-01"]
    assert (list(found["altitude [m]"].dropna()), found["speed [kn]"][2]) == ([550, 550], 8)
    assert re.search("GSV.*line.s. 5", " ".join(read().left_out))


def test_a_folders_files_get_one_schema(monkeypatch, capsys):
    nulls = {"t": TIMES[:2], "a": [20, 21], "note": pa.nulls(2, pa.float64()), "b": pa.nulls(2)}
    rest = {"t": TIMES[2:], "a": A[2:], "note": ["x"] * 98, "b": A[2:], "c": A[2:]}
    folder({"t": pa.array([], pa.string())}, nulls, rest)
    Path("in/empty.parquet").touch()
    found = read()
    assert (found.channels, found.left_out) == (["a", "b", "c"], ["empty.parquet (not Parquet)"])
    np.testing.assert_array_equal(found.readings[:, 0], [20, 21, *A[2:]])
    monkeypatch.setattr("filterfm_jax.tables.parquet.BATCH_CELLS", 200)
    assert main(["filter", "in", "-o", "out.parquet"]) == 0
    assert "left out: empty.parquet" in capsys.readouterr().err
    np.testing.assert_array_equal(pd.read_parquet("out.parquet")["a"], found.readings[:, 0])
    parquet.write_table(pa.table({"t": [9.0], "a": ["x"]}), "in/last")
    with pytest.raises(ValueError, match=r"unlike columns.*Field a"):
        read()


@pytest.mark.parametrize(
    "header", ["id,Year,Day,HHMM,a\n", "id,Year_RTM,Day_RTM,Hour_Minute_RTM,a\n", ""]
)
def test_a_loggers_year_day_and_hhmm_are_its_clock(header):
    times = pd.date_range("2024-02-28 20:00", periods=100, freq="30min")
    rows = (
        f"101,{x.year},{x.dayofyear},{100 * x.hour + x.minute},{a}\n"
        for x, a in zip(times, A, strict=True)
    )
    Path("in").write_text(header + "".join(rows))
    found = read()
    assert (len(found.time_columns), set(seconds(found))) == (3, {1800})
    np.testing.assert_array_equal(found.readings[:, -1], A)
