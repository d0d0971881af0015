"""Logs of messages: ROS bags, MCAP, ULog and NMEA. Each topic is a table."""

import dataclasses
import datetime
import functools
import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from filterfm_jax.tables import limits
from filterfm_jax.tables.instruments.columns import TIME, Tables, library

_LONGEST_ARRAY = 32  # A longer one is an image, a scan or a covariance, and not a few channels.
_STAMP = "header.stamp.sec", "header.stamp.nanosec"
_NMEA_COLUMNS = {"altitude": "altitude [m]", "spd_over_grnd": "speed [kn]"}


def _numbers(value: object, name: str = "") -> Iterator[tuple[str, float]]:
    if dataclasses.is_dataclass(value):  # ROS spells its constants in capitals.
        value = {k: x for k, x in vars(value).items() if not k.isupper()}
    if isinstance(value, list | np.ndarray) and len(value) <= _LONGEST_ARRAY:
        value = {} if name.endswith("covariance") else dict(enumerate(value))
    if isinstance(value, dict):
        for key, part in value.items():
            yield from _numbers(part, f"{name}.{key}".lstrip("."))
    elif isinstance(value, int | float | np.number):
        yield name, value  # type: ignore[misc]


def _topic(messages: Iterable[tuple[int, object]], count: int) -> pd.DataFrame:
    """The clock is the stamp in the messages' header, or else the time when they were logged."""
    rows, logged = [], []
    for nanoseconds, message in messages:
        rows.append(dict(_numbers(message)))
        logged.append(nanoseconds / 1e9)
        limits.check_size(max(count, len(rows)), len(rows[-1]))
    table = pd.DataFrame(rows)
    stamps = table.pop(_STAMP[0]) + table.pop(_STAMP[1]) / 1e9 if {*_STAMP} <= {*table} else None
    table.insert(0, TIME, stamps if stamps is not None and (stamps > 0).all() else logged)
    return table


def bag(path: Path) -> Tables:
    """A ROS 1 bag, or a ROS 2 one's folder or database."""
    types = library("rosbags.typesys")
    store = types.get_typestore(types.Stores.LATEST)
    reader = functools.partial(
        library("rosbags.highlevel").AnyReader, [path], default_typestore=store
    )

    def load(name: str) -> pd.DataFrame:
        with reader() as file:
            found = file.messages(file.topics[name].connections)
            decoded = ((time, file.deserialize(data, x.msgtype)) for x, time, data in found)
            return _topic(decoded, file.topics[name].msgcount)

    with reader() as file:
        return {
            name: functools.partial(load, name) for name, x in file.topics.items() if x.msgcount
        }


def _decoder(encoding: str, schema_name: str, schema: bytes) -> Callable[[bytes], object]:
    if encoding == "json":
        return json.loads
    if encoding not in ("cdr", "ros1"):
        raise ValueError(f"its messages are in {encoding}; only ROS and JSON ones can be read.")
    types = library("rosbags.typesys")
    store = types.get_typestore(
        types.Stores.EMPTY if encoding == "cdr" else types.Stores.ROS1_NOETIC
    )
    parsed = types.get_types_from_msg(schema.decode(), schema_name)
    store.register({k: x for k, x in parsed.items() if k not in store.types})
    decode = store.deserialize_cdr if encoding == "cdr" else store.deserialize_ros1
    return lambda data: decode(data, next(iter(parsed)))


def mcap(path: Path) -> Tables:
    reader = library("mcap.reader").make_reader

    def load(number: int) -> pd.DataFrame:
        channel = summary.channels[number]
        schema = summary.schemas.get(channel.schema_id)
        decode = _decoder(
            channel.message_encoding, *((schema.name, schema.data) if schema else ("", b""))
        )
        with path.open("rb") as file:
            found = reader(file).iter_messages([channel.topic])
            count = (
                summary.statistics.channel_message_counts.get(number, 0)
                if summary.statistics
                else 0
            )
            return _topic(((x.log_time, decode(x.data)) for _, _, x in found), count)

    with path.open("rb") as file:
        if (summary := reader(file).get_summary()) is None:
            raise ValueError("it has no summary, as when a recording was cut off; recover it.")
    limits.check_size(0, 0, sum(x.uncompressed_size for x in summary.chunk_indexes))
    return {x.topic: functools.partial(load, number) for number, x in summary.channels.items()}


def ulog(path: Path) -> Tables:
    def load(data: dict[str, np.ndarray]) -> pd.DataFrame:
        limits.check_size(len(data["timestamp"]), len(data))
        kept = {k: x for k, x in data.items() if k != "timestamp" and "_padding" not in k}
        return pd.DataFrame({TIME: data["timestamp"] / 1e6, **kept})

    return {
        x.name + (f"/{x.multi_id}" if x.multi_id else ""): functools.partial(load, x.data)
        for x in library("pyulog").ULog(str(path)).data_list
    }


def nmea(path: Path) -> Tables:
    """A row for each time of fix, from GGA, RMC and GLL. A wrong checksum skips its line."""
    parser, rows, day = library("pynmea2"), list[dict](), None
    with path.open(encoding="ascii", errors="replace") as file:
        for line in limits.bounded_lines(file):
            try:
                fix = parser.parse(line[line.find("$") :])
                if not isinstance(fix, parser.GGA | parser.RMC | parser.GLL):
                    continue
                clock, valid = fix.timestamp.replace(tzinfo=None), fix.is_valid and fix.lat
                found = {"latitude": fix.latitude, "longitude": fix.longitude} if valid else {}
                extras = ((name, getattr(fix, k, None)) for k, name in _NMEA_COLUMNS.items())
                found |= {name: float(x) for name, x in extras if valid and x is not None}
            except (ValueError, TypeError, AttributeError):
                continue
            if not rows or rows[-1]["time"] != clock.isoformat("milliseconds"):
                rows.append({"date": None, "time": clock.isoformat("milliseconds")})
                limits.check_size(len(rows), 2 + 2 + len(_NMEA_COLUMNS))
            day = getattr(fix, "datestamp", None)
            rows[-1] |= found | (
                {"date": day.isoformat()} if isinstance(day, datetime.date) else {}
            )
    table = pd.DataFrame(rows).dropna(axis=1, how="all")
    # With a date missing, the times of day do alone, since they may pass midnight.
    dated = "date" in table and table["date"].notna().all()
    return {"fixes": (table if dated else table.drop(columns="date", errors="ignore")).copy}
