"""Logs of messages: ROS bags, MCAP and ULog. Each topic is a table."""

import collections
import contextlib
import dataclasses
import functools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from filterfm_jax.tables import limits, omissions
from filterfm_jax.tables.instruments.contents import Contents, library
from filterfm_jax.tables.long_form import SERIES
from filterfm_jax.tables.names import some
from filterfm_jax.tables.preamble import TIME

_LONGEST_ARRAY = 32  # A longer one is an image or a scan, and not a few channels.
_STAMP = "header.stamp.sec", "header.stamp.nanosec"

Decoder = Callable[[bytes], object]
Messages = Callable[[], Iterator[tuple[int, bytes]]]
"""Gives a topic's messages, each with the nanoseconds at which it was logged."""


def _fields(message: object) -> object:
    """Without the constants, which alone have a default."""
    if not dataclasses.is_dataclass(message):
        return message
    own = (x.name for x in dataclasses.fields(message) if x.default is dataclasses.MISSING)
    return {name: getattr(message, name) for name in own}


def _leaves(value: object, name: str, skipped: collections.Counter) -> Iterator[tuple[str, object]]:
    """Arrays that lie beside a list of names, as joints' do, go by those names."""
    if isinstance(value := _fields(value), dict):
        labels = value.get("name", value.get("joint_names"))
        if not isinstance(labels, list) or len(set(map(str, labels))) < len(labels):
            labels = []
        for key, part in value.items():
            if labels and isinstance(part, list | np.ndarray) and len(part) == len(labels):
                part = {} if part is labels else dict(zip(map(str, labels), part, strict=True))
            yield from _leaves(part, f"{name}.{key}".lstrip("."), skipped)
    elif isinstance(value, list | np.ndarray):
        if name.endswith("covariance") or len(value) > _LONGEST_ARRAY:
            skipped[name] += 0 if name.endswith("covariance") else len(value)
        else:
            yield from _leaves(dict(enumerate(value)), name, skipped)
    elif value is not None:
        yield name, value


def _rows(message: object, skipped: collections.Counter) -> Iterator[dict[str, object]]:
    """A message of `/tf` is a list of transforms, and each is a row of its own frame's series."""
    fields = _fields(message)
    listed = isinstance(fields, dict) and list(fields) == ["transforms"]
    for part in fields["transforms"] if listed else [fields]:  # type: ignore[index]
        row = dict(_leaves(part, "", skipped))
        # A receiver has no fix, or has set neither a status nor a place.
        status = row.get("status.status") if "latitude" in row else 0
        if status == -1 or (status == -2 and row["latitude"] == 0):
            row |= dict.fromkeys(("latitude", "longitude", "altitude"), np.nan)
        yield row


def _topic(messages: Messages, decode: Decoder) -> pd.DataFrame:
    """The clock is the stamp in the messages' header, or else the time when they were logged."""
    rows, logged, names, skipped = [], [], set[str](), collections.Counter[str]()
    for nanoseconds, data in messages():
        for row in _rows(decode(data), skipped):
            rows.append(row)
            logged.append(nanoseconds / 1e9)
            names |= row.keys()
            limits.check_size(len(rows), len(names))
    table, times = pd.DataFrame(rows), np.array(logged)
    arrays = f"{some(skipped)} (covariances or long arrays)"
    left_out = {arrays: float(skipped.total())} if skipped else {}
    if {*_STAMP} <= names:
        stamps = (table.pop(_STAMP[0]) + table.pop(_STAMP[1]) / 1e9).to_numpy()
        if 2 * (known := stamps > 0).sum() > len(times):
            order = np.argsort(times[known])
            delays = np.interp(times, times[known][order], (times - stamps)[known][order])
            times = np.where(known, stamps, times - delays)
        if not known.all():
            zeros = f"{(~known).sum():,} stamps of zero (the time of logging stands in)"
            left_out[zeros] = 0
    table.insert(0, TIME, times)
    frames = ("header.frame_id", "child_frame_id") if "child_frame_id" in names else ()
    table.attrs[SERIES] = [x for x in frames if x in names and table[x].nunique() > 1]
    return omissions.added(table, left_out)


def _decoder(data: bytes, decoders: Iterable[Decoder]) -> Decoder | None:
    """The first that can read this message. A wrong definition fails in any way."""
    with contextlib.suppress(Exception):
        for decode in decoders:
            with contextlib.suppress(Exception):
                decode(data)
                return decode
    return None


def _topics(topics: Mapping[str, tuple[Messages, Iterable[Decoder]]]) -> Contents:
    """A topic is offered only if its first message can be decoded, and holds a number."""
    tables, faults = {}, collections.defaultdict(list)
    for name, (messages, decoders) in topics.items():
        if (first := next(messages(), None)) is None:
            continue
        if (decode := _decoder(first[1], decoders)) is None:
            faults["of a type that the file does not define, or neither ROS nor JSON"].append(name)
            continue
        rows = list(_rows(decode(first[1]), collections.Counter()))
        values = [x for row in rows for k, x in row.items() if not k.startswith("header.")]
        if rows and all(isinstance(x, str | bool) for x in values):
            faults["no numbers"].append(name)
        else:
            tables[name] = functools.partial(_topic, messages, decode)
    return Contents(tables, {f"{some(names)} ({fault})": 0 for fault, names in faults.items()})


def _standard_decoders(kind: str) -> Iterator[Decoder]:
    """Older ROS 2 bags define no types, and the standard ones differ between releases."""
    types = library("rosbags.typesys")
    for release in reversed([x for x in types.Stores if x.name.startswith("ROS2")]):
        yield functools.partial(types.get_typestore(release).deserialize_cdr, typename=kind)


def bag(path: Path) -> Contents:
    """A ROS 1 bag, or a ROS 2 one's folder or database."""
    types = library("rosbags.typesys")
    store = types.get_typestore(types.Stores.LATEST)
    reader = functools.partial(
        library("rosbags.highlevel").AnyReader, [path], default_typestore=store
    )

    def messages(name: str) -> Iterator[tuple[int, bytes]]:
        with contextlib.nullcontext(file) if file.stack else reader() as source:
            yield from (x[1:] for x in source.messages(source.topics[name].connections))

    def decoders(kind: str) -> Iterator[Decoder]:
        own = file.typestore.deserialize_cdr if file.is2 else file.typestore.deserialize_ros1
        yield functools.partial(own, typename=kind)
        yield from _standard_decoders(kind) if file.is2 else ()

    with reader() as file:
        kinds = {name: x.connections[0].msgtype for name, x in file.topics.items()}
        return _topics({k: (functools.partial(messages, k), decoders(x)) for k, x in kinds.items()})


def _defined_decoders(encoding: str, kind: str, definition: str) -> Iterator[Decoder]:
    types = library("rosbags.typesys")
    if encoding == "json":
        yield json.loads
    elif encoding in ("cdr", "ros1") and definition:
        store = types.get_typestore(
            types.Stores.EMPTY if encoding == "cdr" else types.Stores.ROS1_NOETIC
        )
        idl = re.split(r"={80}\nIDL: .*\n", definition)[1:]
        parts = list(map(types.get_types_from_idl, idl)) or [
            types.get_types_from_msg(definition, kind)
        ]
        store.register({k: x for part in parts for k, x in part.items() if k not in store.types})
        decode = store.deserialize_cdr if encoding == "cdr" else store.deserialize_ros1
        yield functools.partial(decode, typename=kind if idl else next(iter(parts[0])))
    elif encoding == "cdr":
        yield from _standard_decoders(kind)


def mcap(path: Path) -> Contents:
    reader = library("mcap.reader").make_reader

    def messages(topic: str) -> Iterator[tuple[int, bytes]]:
        with path.open("rb") as file:
            yield from ((x.log_time, x.data) for _, _, x in reader(file).iter_messages([topic]))

    with path.open("rb") as file:
        file.seek(-8, 2)
        whole = file.read().startswith(b"\x89MCAP")
        file.seek(0)
        if not whole or (summary := reader(file).get_summary()) is None:
            raise ValueError("it is cut short, or has no index; `mcap recover` writes one.")
    limits.check_size(0, 0, sum(x.uncompressed_size for x in summary.chunk_indexes))
    topics = {}
    for x in summary.channels.values():
        schema = summary.schemas.get(x.schema_id)
        defined = (schema.name, schema.data.decode(errors="replace")) if schema else ("", "")
        topics[x.topic] = (
            functools.partial(messages, x.topic),
            _defined_decoders(x.message_encoding, *defined),
        )
    return _topics(topics)


def ulog(path: Path) -> Contents:
    def load(data: dict[str, np.ndarray]) -> pd.DataFrame:
        limits.check_size(len(data["timestamp"]), len(data))
        kept = {k: x for k, x in data.items() if k != "timestamp" and "_padding" not in k}
        return pd.DataFrame({TIME: data["timestamp"] / 1e6, **kept})

    log = library("pyulog").ULog(str(path))
    with path.open("rb") as file:  # The library stops at a cut without a word.
        end = file.seek(16)
        while start := file.read(3):
            end = file.seek(end + 3 + int.from_bytes(start[:2], "little"))
    damaged = log.file_corruption or end > path.stat().st_size
    topics = {x.name + (f"/{x.multi_id}" if x.multi_id else ""): x.data for x in log.data_list}
    cut = {"one or more messages (the file is cut short or garbled)": 0.0} if damaged else {}
    return Contents({name: functools.partial(load, x) for name, x in topics.items()}, cut)
