"""Each format, as its own library or another writes it. `a` rises by 1 a row from 10, at 50 Hz."""

import json
import struct
import sys
import wave
from pathlib import Path

import c3d
import h5py
import mcap.writer
import nptdms
import numpy as np
import pandas as pd
import pyedflib
import pytest
import scipy.io
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

from filterfm_jax.cli.main import main
from filterfm_jax.tables import limits
from filterfm_jax.tables.files import Spelling, read_table
from filterfm_jax.tables.selection import Choices, select

A = 10 + np.arange(100) + 0.01 * np.sin(np.arange(100))
B = np.cos(np.arange(100))
TIMES = np.arange(100) / 50


def mat(path):
    content = {"run": {"a": A, "b": B[:, None], "fs": 50}, "other": np.ones((7, 2)), "note": "hi"}
    scipy.io.savemat(path, content, do_compression=True, appendmat=False)


def mat73(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["data"], file["t"], file["note"] = (
            np.stack([A, B]),
            TIMES[None],
            np.uint16([[104] * 100]),
        )
        file["note"].attrs["MATLAB_class"] = np.bytes_("char")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")


def hdf5(path):
    with h5py.File(path, "w") as file:
        file["rig/a"], file["rig/b"], file["slow/c"] = A.astype(">f8"), B, B[:9]
        file["rig"].attrs["sample_rate"], file["rig/a"].attrs["units"] = 50, "V"
        file["elsewhere"] = h5py.ExternalLink("secret.h5", "/")


def records(path):
    with h5py.File(path, "w") as file:
        file["log"] = np.rec.fromarrays([TIMES, A, B], names="t,a,b")


def wav(path):
    with wave.open(str(path), "wb") as file:
        file.setparams((2, 2, 50, 100, "NONE", ""))
        file.writeframes(np.round(256 * np.column_stack([A, B])).astype("<i2").tobytes())


def edf(path):
    limits = {"physical_min": -200, "physical_max": 200}
    headers = [
        pyedflib.highlevel.make_signal_header(name, "uV", rate, **limits)
        for name, rate in (("a", 50), ("slow", 5), ("b", 50))
    ]
    pyedflib.highlevel.write_edf(
        str(path), [A, B[:10], B], headers, file_type=pyedflib.FILETYPE_EDFPLUS
    )


def markers(path):
    writer = c3d.Writer(point_rate=50, analog_rate=100)
    points = np.zeros((100, 1, 5), np.float32)
    points[:, 0, 0], points[:, 0, 1], points[40, 0, 3] = A, B, -1
    writer.add_frames([(x, np.float32([[n, n + 0.5], [7, n]])) for n, x in enumerate(points)])
    writer.set_point_labels(["Heel"])
    writer.set_analog_labels(["Force", "Other"])
    with path.open("wb") as file:
        writer.write(file)


def tdms(path):
    about = {"wf_increment": 0.02, "wf_start_offset": 0.0, "unit_string": "N"}
    channels = [nptdms.ChannelObject("rig", *x, about) for x in (("a", A), ("b", B))]
    with nptdms.TdmsWriter(path) as file:
        file.write_segment([*channels, nptdms.ChannelObject("notes", "n", B[:3])])


def ros(path, store, writer):
    """The stamps are even, though the messages were logged late."""
    types, kind = get_typestore(store), "geometry_msgs/msg/PointStamped"
    encode = types.serialize_ros1 if store == Stores.ROS1_NOETIC else types.serialize_cdr
    with writer as file:
        topics = [file.add_connection(name, kind, typestore=types) for name in ("/here", "/there")]
        for n, (a, b) in enumerate(zip(A, B, strict=True)):
            stamp = types.types["builtin_interfaces/msg/Time"](1000 + n // 50, n % 50 * 20_000_000)
            header = types.types["std_msgs/msg/Header"](
                *[n][: store == Stores.ROS1_NOETIC], stamp, "map"
            )
            message = types.types[kind](header, types.types["geometry_msgs/msg/Point"](a, b, b / 2))
            for topic in topics:
                file.write(topic, 10**12 + n * 20_000_000 + n % 3 * 10**6, encode(message, kind))


def bag1(path):
    ros(path, Stores.ROS1_NOETIC, rosbag1.Writer(path))


def bag2(path):
    ros(path, Stores.LATEST, rosbag2.Writer(path, version=9))


def ros_mcap(path):
    folder = path.with_name("bag")
    ros(
        folder,
        Stores.LATEST,
        rosbag2.Writer(folder, version=9, storage_plugin=rosbag2.StoragePlugin.MCAP),
    )
    next(folder.glob("*.mcap")).rename(path)


def json_mcap(path):
    with path.open("wb") as file:
        writer = mcap.writer.Writer(file)
        writer.start()
        channel = writer.register_channel("probe", "json", 0)
        for n, (a, b) in enumerate(zip(A, B, strict=True)):
            writer.add_message(channel, n * 20_000_000, json.dumps({"v": [a, b]}).encode(), 0)
        writer.finish()


def ulog(path):
    def message(kind, body):
        return struct.pack("<Hc", len(body), kind) + body

    parts = [b"ULog\x01\x12\x35\x01" + bytes(8), message(b"B", bytes(40))]
    parts += [
        message(b"F", b"imu:uint64_t timestamp;float[2] v;"),
        message(b"A", bytes(3) + b"imu"),
    ]
    parts += [message(b"D", struct.pack("<HQff", 0, 20_000 * n, A[n], B[n])) for n in range(100)]
    path.write_bytes(b"".join(parts))


FORMATS = [
    (mat, "a.mat", "run", ["a", "b"]),
    (mat73, "a.mat", None, ["data1", "data2"]),
    (hdf5, "a.dat", "rig", ["a [V]", "b"]),
    (records, "a.h5", None, ["a", "b"]),
    (wav, "a.wav", None, ["channel1", "channel2"]),
    (edf, "a.edf", "50Hz", ["a [uV]", "b [uV]"]),
    (markers, "a.c3d", "points", ["Heel_X [mm]", "Heel_Y [mm]", "Heel_Z [mm]"]),
    (tdms, "a.tdms", "rig", ["a [N]", "b [N]"]),
    (bag1, "a.bag", "/here", ["point.x", "point.y", "point.z"]),
    (bag2, "a", "/here", ["point.x", "point.y", "point.z"]),
    (ros_mcap, "a.mcap", "/there", ["point.x", "point.y", "point.z"]),
    (json_mcap, "a.mcap", None, ["v.0", "v.1"]),
    (ulog, "a.ulg", None, ["v[0]", "v[1]"]),
]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(("write", "name", "table", "channels"), FORMATS)
def test_each_format_brings_its_clock_names_and_units(write, name, table, channels, capsys):
    write(path := Path(name))
    found = select(read_table(path, Spelling(table=table)), Choices())
    assert found.channels == channels
    expected = np.column_stack([A, B]) / (128 if write is wav else 1)
    expected[40] = np.nan if write is markers else expected[40]
    np.testing.assert_allclose(found.readings[:, :2], expected, atol=1e-4 if write is wav else 0.01)
    np.testing.assert_allclose(found.times - found.times[0], TIMES, atol=1e-6)
    if table:
        assert main(["inspect", name]) == 0
        assert f"\n  {table}\n" in capsys.readouterr().out
        assert main(["filter", name]) == 1
        assert f"--table {table}" in capsys.readouterr().err
    assert main(["filter", name, "-o", "out.csv", "--rate", *["--table", table] * bool(table)]) == 0
    rate = pd.read_csv("out.csv")[f"{channels[0]}_rate"][60:].median()
    assert rate == pytest.approx(50 * (expected[1, 0] - expected[0, 0]), rel=0.03)


@pytest.mark.parametrize(("write", "name", "table", "channels"), FORMATS)
def test_limits_hold_and_damage_is_named(write, name, table, channels, monkeypatch):
    write(path := Path(name))
    with monkeypatch.context() as patch:
        patch.setattr(limits, "MAX_CELLS", 150)
        with pytest.raises(ValueError, match="limit of 150 cells"):
            read_table(path, Spelling(table=table))
    if path.is_file() and write not in (wav, tdms, ulog):  # Those give what is left.
        path.write_bytes(path.read_bytes()[: min(600, path.stat().st_size // 3)])
        with pytest.raises(ValueError, match=r"Cannot read|no rows"):
            read_table(path, Spelling(table=table))


def test_a_cut_log_of_messages_is_named():
    for write, path in ((ulog, Path("a.ulg")), (json_mcap, Path("a.mcap"))):
        write(path)
        path.write_bytes(path.read_bytes()[:-30])
    assert "cut short" in select(read_table(Path("a.ulg"), Spelling()), Choices()).left_out[0]
    with pytest.raises(ValueError, match="it is cut short"):
        read_table(Path("a.mcap"), Spelling())


def test_analog_channels_have_their_own_rate():
    markers(Path("a.c3d"))
    found = select(read_table(Path("a.c3d"), Spelling(table="ANALOG")), Choices())
    np.testing.assert_allclose(found.readings[:, 0], 50 * found.times, atol=1e-4)


def test_a_packed_mat_file_is_measured_before_it_is_loaded(monkeypatch):
    scipy.io.savemat("a.mat", {"s": {"zeros": np.zeros(10**6)}}, do_compression=True)
    monkeypatch.setattr(limits, "MAX_BYTES", 10**6)
    monkeypatch.setattr(scipy.io, "loadmat", pytest.fail)
    with pytest.raises(ValueError, match="unpacks to more"):
        read_table(Path("a.mat"), Spelling())


def test_a_missing_library_gets_the_install_command(monkeypatch, capsys):
    tdms(Path("a.tdms"))
    monkeypatch.setitem(sys.modules, "nptdms", None)
    assert main(["inspect", "a.tdms"]) == 1
    assert "pip install 'filterfm-jax[formats]'" in capsys.readouterr().err


def test_nmea_gives_degrees_and_skips_what_is_garbled():
    lines = (Path(__file__).with_name("cases") / "awkward/receiver.log").read_text().splitlines()
    Path("a.log").write_text("\r\n".join(["0,N*7", *lines[:-3], lines[-8].replace("1020", "9020")]))
    found = select(read_table(Path("a.log"), Spelling()), Choices())
    np.testing.assert_allclose(found.readings[-1], [10 + 20.0084 / 60, -30 - 30.0074 / 60])
    assert np.isnan(found.readings[0]).all()
