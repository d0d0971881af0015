"""Any bytes give a result or an error of our own wording, as a file and as a live stream."""

import contextlib
import io
import traceback
from pathlib import Path

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from filterfm_jax.tables.files import Spelling, read_table
from filterfm_jax.tables.grids import continued
from filterfm_jax.tables.live_clock import LiveClock
from filterfm_jax.tables.output import csv_line, write_csv
from filterfm_jax.tables.rows import RowReader
from filterfm_jax.tables.selection import Choices, as_written_out, select
from filterfm_jax.tables.suspects import warnings_about

EXAMPLES = 300
PIECES = [
    *("time", "t", "date", "year", "month", "day", "hour", "sensor_id", "stamp", "tz", "a", "x"),
    *("0", "1", "2", "12", "2024", "-3.5", "1,5", "1e999", "1e308", "nan", "inf", "9" * 25, "٣"),
    *("2024-03-01", "1/2/03", "31-Jan-99", "9999-12-31", "20240131", "10:00", "25:61:00", "CET"),
    *("2024-03-01T10:00:00+99", "5 Mar 2024 1:00 PM", "1700000000000000001", "MM", "#N/A", "a:1"),
    *("", " ", "#", '"', "{", '{"a": 1}', "<gpx>", "\r", "\0", "***End_of_Header***", "name"),
]


def binary_samples():
    frame = pd.DataFrame({"t": [0, 1, 2], "note": list("xyz"), "a": [1.5, np.nan, 2]})
    files = {suffix: io.BytesIO() for suffix in (".xlsx", ".parquet", ".npy")}
    frame.to_excel(files[".xlsx"], index=False)
    frame.to_parquet(files[".parquet"])
    np.save(files[".npy"], frame[["t", "a"]].to_records())
    return [(suffix, file.getvalue()) for suffix, file in files.items()]


CASES = sorted(Path(__file__).with_name("cases").rglob("*.*"))
SAMPLES = [(path.suffix, path.read_bytes()) for path in CASES] + binary_samples()


@st.composite
def damaged(draw):
    suffix, data = draw(st.sampled_from(SAMPLES))
    rng = np.random.default_rng(draw(st.integers(0)))
    for _ in range(rng.integers(1, 4)):
        start, piece = rng.integers(len(data) + 1), PIECES[rng.integers(len(PIECES))].encode()
        piece = piece if rng.random() < 0.8 else rng.bytes(2)
        data = data[:start] + piece + data[start + rng.choice([0, len(piece), 40, 5000]) :]
    return suffix, data


@st.composite
def invented(draw):
    rng = np.random.default_rng(draw(st.integers(0)))
    kinds = [rng.choice(PIECES, rng.integers(1, 4)) for _ in range(rng.integers(1, 5))]
    rows = [rng.choice(PIECES[:12], len(kinds), replace=False)] * rng.integers(3)
    rows += [[rng.choice(kind) for kind in kinds] for _ in range(rng.integers(1, 8))]
    return ".csv", "\n".join(map(rng.choice(list(",;\t ")).join, rows)).encode()


files = st.one_of(damaged(), invented(), invented(), st.tuples(st.just(".csv"), st.binary()))


@contextlib.contextmanager
def only_our_errors():
    """A ValueError from inside a library would reach the user as a riddle."""
    try:
        yield
    except ValueError as error:
        last = traceback.extract_tb(error.__traceback__)[-1]
        if "filterfm_jax" not in last.filename or not last.line.startswith("raise"):
            raise


@settings(max_examples=EXAMPLES)
@given(files)
def test_a_file(tmp_path_factory, file):
    path = tmp_path_factory.getbasetemp() / f"fuzzed{file[0]}"
    path.write_bytes(file[1])
    with only_our_errors():
        table = read_table(path, Spelling())
        found = select(table, Choices())
        assert found.readings.shape == (len(table), len(found.channels))
        for rows in found.series if found.times is not None else ():
            assert (np.diff(found.times[rows]) >= 0).all()
        warnings_about(found)
        next(continued(table, found, 2, None, None))
        write_csv(as_written_out(table, found), io.StringIO())


@settings(max_examples=EXAMPLES)
@given(files)
def test_a_stream(file):
    text = io.TextIOWrapper(io.BytesIO(file[1]), "utf-8", "replace")
    lines, clock = ((n, line) for n, line in enumerate(text, 1) if line.strip()), LiveClock()
    with only_our_errors():
        reader, rest = RowReader.from_start(lines, Spelling(), Choices())
        for row in filter(None, (reader.read(line) for _, line in rest)):
            assert csv_line(row.cells).count("\n") == 1
            if row.time is not None:
                clock, _, dt = clock.placed(row.time)
                assert dt is None or 0 <= dt < 1e38
