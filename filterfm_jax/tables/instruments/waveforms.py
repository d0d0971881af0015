"""Evenly sampled recordings: WAV, EDF and BDF, C3D and TDMS."""

import functools
from pathlib import Path

import numpy as np
import pandas as pd

from filterfm_jax.tables import limits
from filterfm_jax.tables.instruments.columns import Tables, library, named, sampled


def wav(path: Path) -> Tables:
    """Full scale is one."""
    with library("soundfile").SoundFile(path) as file:
        limits.check_size(file.frames, file.channels)
        columns = [(f"channel{n}", x) for n, x in enumerate(file.read(always_2d=True).T, 1)]
        return {"sound": functools.partial(sampled, columns, file.samplerate)}


def edf(path: Path) -> Tables:
    """The signals of one rate make a table."""
    reader = functools.partial(library("pyedflib").EdfReader, str(path))

    def load(rate: float) -> pd.DataFrame:
        with reader() as file:
            chosen = np.flatnonzero(rates == rate).tolist()
            limits.check_size(int(file.getNSamples()[chosen[0]]), len(chosen))
            names = (named(file.getLabel(n), file.getPhysicalDimension(n)) for n in chosen)
            return sampled(list(zip(names, map(file.readSignal, chosen), strict=True)), rate)

    with reader() as file:
        rates = file.getSampleFrequencies()
    return {f"{rate:g}Hz": functools.partial(load, rate) for rate in rates}


def c3d(path: Path) -> Tables:
    """A marker that was not seen has a negative residual, and is no reading."""

    def load(analog: bool) -> pd.DataFrame:
        with path.open("rb") as handle:
            file = library("c3d").Reader(handle)
            start, frames = (file.first_frame - 1) / file.point_rate, file.frame_count
            limits.check_size(frames, 5 * int(file.point_used) + int(file.header.analog_count))
            if analog:
                values = np.concatenate([x[2].T for x in file.read_frames()])
                units = list(getattr(file.get("ANALOG:UNITS"), "string_array", ()))
                names = list(map(named, file.analog_labels, units + [""] * values.shape[1]))
            else:
                points = np.array([x[1] for x in file.read_frames()])
                values = np.where(points[..., 3:4] < 0, np.nan, points[..., :3]).reshape(
                    len(points), -1
                )
                unit = getattr(file.get("POINT:UNITS"), "string_value", "")
                names = [
                    named(f"{x.strip()}_{axis}", unit) for x in file.point_labels for axis in "XYZ"
                ]
            rate = file.analog_rate if analog else file.point_rate
            return sampled(list(zip(names, values.T, strict=False)), float(rate), float(start))

    with path.open("rb") as handle:
        file = library("c3d").Reader(handle)
    used = {"points": file.point_used, "analog": file.analog_used}
    return {
        name: functools.partial(load, name == "analog") for name, count in used.items() if count
    }


def tdms(path: Path) -> Tables:
    """The channels of a group that have one length and one clock make a table."""
    tdms_file, sets = library("nptdms").TdmsFile, dict[tuple, list[str]]()

    def load(key: tuple, names: list[str]) -> pd.DataFrame:
        group, rows, step, start = key
        limits.check_size(rows, len(names))
        with tdms_file.open(path) as file:
            chosen = [file[group][name] for name in names]
            columns = [(named(x.name, x.properties.get("unit_string")), x[:]) for x in chosen]
        return sampled(columns, step and 1 / step, start)

    for group in tdms_file.read_metadata(path).groups():
        for channel in filter(len, group.channels()):
            clock = (
                channel.properties.get("wf_increment"),
                channel.properties.get("wf_start_offset", 0),
            )
            sets.setdefault((group.name, len(channel), *clock), []).append(channel.name)
    groups = [key[0] for key in sets]
    return {
        key[0] if groups.count(key[0]) == 1 else f"{key[0]}/{names[0]}": functools.partial(
            load, key, names
        )
        for key, names in sets.items()
    }
