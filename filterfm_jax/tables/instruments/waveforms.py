"""Evenly sampled recordings: WAV, EDF and BDF, C3D and TDMS."""

import functools
import itertools
import re
from pathlib import Path

import numpy as np
import pandas as pd

from filterfm_jax.tables import clock, limits, omissions, preamble
from filterfm_jax.tables.instruments.contents import Contents, framed, library, named
from filterfm_jax.tables.instruments.variables import Variable, contents

_UNKNOWN_LENGTH = 2**31 - 2**16  # A recorder that writes to a pipe claims about this, or more.


def wav(path: Path) -> Contents:
    """Full scale is one."""
    with library("soundfile").SoundFile(path) as file:
        limits.check_size(file.frames, file.channels)
        columns = [(f"channel{n}", x) for n, x in enumerate(file.read(always_2d=True).T, 1)]
        sizes = re.search(r"data : (\d+) \(should be ([1-9]\d*)\)", file.extra_info)
        promised = 0
        if sizes and file.frames and int(sizes[1]) < _UNKNOWN_LENGTH:
            bytes_a_row = int(sizes[2]) // file.frames or int(sizes[2]) / file.frames
            promised = int(int(sizes[1]) / bytes_a_row)
        cut = omissions.cut_short(file.frames, promised, file.channels)
        seconds = np.arange(file.frames) / file.samplerate
    return Contents({"sound": functools.partial(framed, columns, seconds)}, cut)


def edf(path: Path) -> Contents:
    """The signals of one rate make a table. EDF+D has pauses between its records."""
    with path.open("rb") as handle:
        header = handle.read(256)
    edfio = library("edfio")
    file = (edfio.read_edf if header.startswith(b"0") else edfio.read_bdf)(
        path, header_encoding="latin-1"
    )
    records, promised = file.num_data_records, int(header[236:244])
    starts = np.arange(records) * file.data_record_duration
    if file.reserved.endswith("+D"):  # Each record's first annotation is its time.
        notes = file._timekeeping_signal.digital.reshape(records, -1)
        starts = np.array([float(x.tobytes().partition(b"\x14")[0]) for x in notes])

    def column(x: "edfio.EdfSignal") -> tuple[str, np.ndarray]:  # type: ignore[name-defined]
        calibrated = x.physical_min != x.physical_max and x.digital_min != x.digital_max
        unit = x.physical_dimension.replace("Âµ", "µ")  # Some write UTF-8.
        return named(x.label, unit * calibrated), x.data

    def load(rate: float) -> pd.DataFrame:
        chosen = [x for x in file.signals if x.sampling_frequency == rate]
        limits.check_size(records * (size := chosen[0].samples_per_data_record), len(chosen))
        table = framed(map(column, chosen), np.ravel(starts[:, None] + np.arange(size) / rate))
        return omissions.added(table, omissions.cut_short(len(table), promised * size, len(chosen)))

    rates = (x.sampling_frequency for x in file.signals)
    annotated = {"the annotations": 0.0} if file.reserved[3:4] == "+" else {}
    return Contents({f"{x:g}Hz": functools.partial(load, x) for x in rates}, annotated)


def c3d(path: Path) -> Contents:
    """A marker that was not seen has a negative residual, and is no reading."""

    class Reader(library("c3d").Reader):  # type: ignore[misc]
        """The library wants the two rates to divide exactly, which at 59.94 Hz they do not."""

        analog_per_frame = property(lambda self: int(self.header.analog_per_frame))
        point_rate = property(lambda self: float(self.header.frame_rate))
        analog_rate = property(lambda self: self.analog_per_frame * self.point_rate)

        def texts(self, name: str, count: int) -> list[str]:
            """A parameter holds 255, and goes on in NAME2."""
            parts = (self.get(f"{name}{n if n > 1 else ''}") for n in itertools.count(1))
            found = [x for part in itertools.takewhile(bool, parts) for x in part.string_array]
            return [*(x.strip() for x in found), *[""] * count][:count]

    def load(analog: bool) -> pd.DataFrame:
        with path.open("rb") as handle:
            file = Reader(handle)
            points, channels = int(file.point_used), int(file.analog_used)
            promised, size = int(file.frame_count), file.analog_per_frame if analog else 1
            limits.check_size(promised * size, channels if analog else 3 * points)
            frames = [x[2].T if analog else x[1] for x in file.read_frames()]
        if not frames:
            raise ValueError("it is cut short before its first frame.")
        if analog:
            labels, units = (file.texts(f"ANALOG:{x}", channels) for x in ("LABELS", "UNITS"))
            names, values = list(map(named, labels, units)), np.concatenate(frames)
        else:
            unit = getattr(file.get("POINT:UNITS"), "string_value", "")
            labels = [
                x or f"marker{n}" for n, x in enumerate(file.texts("POINT:LABELS", points), 1)
            ]
            names, seen = (
                [named(f"{x}_{axis}", unit) for x in labels for axis in "XYZ"],
                np.array(frames),
            )
            values = np.where(seen[..., 3:4] < 0, np.nan, seen[..., :3]).reshape(len(seen), -1)
        seconds = (int(file.first_frame) - 1 + np.arange(len(values)) / size) / float(
            f"{file.point_rate:.7g}"
        )
        table = framed(zip(names, values.T, strict=True), seconds)
        return omissions.added(table, omissions.cut_short(len(table), promised * size, len(names)))

    with path.open("rb") as handle:
        file = Reader(handle)
    used = {"points": file.point_used, "analog": file.analog_used}
    return Contents({k: functools.partial(load, k == "analog") for k, x in used.items() if x}, {})


def _waveform_clock(about: dict) -> preamble.Stated | None:
    """LabVIEW's first day, in 1904, stands for no start time."""
    tick = clock.tick_named(about.get("wf_xunit_string") or "s")
    if not (tick and about.get("wf_increment")):
        return None
    start, step = (float(about.get(x, 0)) * tick for x in ("wf_start_offset", "wf_increment"))
    began = about.get("wf_start_time")
    dated = isinstance(began, np.datetime64) and began > np.datetime64("1905") and step >= 1e-6
    return preamble.Stated(start, step, pd.Timestamp(began, tz="UTC") if dated else None)


def tdms(path: Path) -> Contents:
    """The channels of a segment that is cut short end together, where the shortest does."""
    tdms_file = library("nptdms").TdmsFile

    def load(group: str, name: str, rows: int) -> tuple[np.ndarray, str]:
        with tdms_file.open(path) as file:
            values, about = file[group][name][:rows], file[group][name].properties
        # The library gives raw counts where it does not know the kind of scale.
        raw = about.get("NI_Scaling_Status") == "unscaled" and values.dtype.kind in "iu"
        return values, "" if raw else str(about.get("unit_string", ""))

    file, variables, lost = tdms_file.read_metadata(path), [], 0
    last = file.file_status.channel_statuses or {}
    share = min(
        (x.read_length / x.expected_length for x in last.values() if x.expected_length), default=1
    )
    for group in file.groups():
        for x in group.channels():
            rows = len(x)
            if end := last.get(x.path):
                rows = rows - end.read_length + round(share * end.expected_length) or rows
                lost += len(x) - end.read_length + end.expected_length - rows
            read, stated = (
                functools.partial(load, group.name, x.name, rows),
                _waveform_clock(x.properties),
            )
            variables.append(Variable(group.name, x.name, (rows,), x.dtype.kind, read, 0, stated))
    groups = {"": file} | {x.name: x for x in file.groups()}
    settings = {name: {k: str(y) for k, y in x.properties.items()} for name, x in groups.items()}
    cut = {"the end of the last segment (the file is cut short)": float(lost)}
    return contents(variables, settings, cut if file.file_status.incomplete_final_segment else {})
