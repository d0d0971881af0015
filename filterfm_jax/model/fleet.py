"""Many series that carry on from piece to piece of a log, each with a state of its own."""

import dataclasses
import json
import zlib
from collections.abc import Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from filterfm_jax.model import chain, checks, driver, stream
from filterfm_jax.model.options import Options
from filterfm_jax.model.stream import StreamState
from filterfm_jax.model.weights import Weights
from filterfm_jax.stages.protocol import PUBLIC_FIELDS, Answer, Rows
from filterfm_jax.tables.live_clock import LiveClock

if TYPE_CHECKING:
    from filterfm_jax.tables.stamps import Stamps
else:
    Stamps = object

MAX_CHANNELS = 50_000
"""Over all the series."""
_MOST_SEEN = 1000
_VALUES_PER_BLOCK = 2**14

Key = tuple[str, ...]


class Track(NamedTuple):
    """One series. `seen` has a checksum for each of its rows at the clock's last time."""

    state: StreamState
    clock: LiveClock = LiveClock()
    seen: tuple[int, ...] = ()


class Layout(NamedTuple):
    """The names of the columns in each role, and the caller's period."""

    time: tuple[str, ...]
    group: tuple[str, ...]
    channels: tuple[str, ...]
    inputs: tuple[str, ...]
    period: float | None


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class FleetState:
    """What a model remembers of every series in a log. Treat it as opaque."""

    tracks: dict[Key, Track]
    layout: Layout
    options: Options
    weights: str

    def __repr__(self) -> str:
        return f"FleetState({len(self.tracks)} series of {', '.join(self.layout.channels)})"

    def require(self, layout: Layout, options: Options) -> None:
        before = dataclasses.asdict(self.options) | self.layout._asdict()
        for name, given in (dataclasses.asdict(options) | layout._asdict()).items():
            if json.dumps(before[name]) != json.dumps(given):
                raise ValueError(f"The state began with {name}={before[name]!r}, not {given!r}.")

    def admit(self, keys: Iterable[Key]) -> None:
        series = len(self.tracks) + len({key for key in keys if key not in self.tracks})
        if series > 1 and series * self.options.channels > MAX_CHANNELS:
            raise ValueError(
                f"{series:,} series of {self.options.channels} channel(s) exceed the limit of "
                f"{MAX_CHANNELS:,} channels in one state; split the log, or use Dask or Spark."
            )


def owner_of(weights: Weights, fleet: FleetState) -> Weights:
    return stream.owner(weights, StreamState({}, fleet.options, fleet.weights))


def key_of(cells: Iterable[Hashable]) -> Key:
    """The same for 7, 7.0 and "7", since a piece with a gap turns whole numbers to floats."""
    texts = (str(x).strip() for x in cells)
    return tuple("" if x in ("nan", "None", "<NA>", "NaT") else x.removesuffix(".0") for x in texts)


def checksum(values: np.ndarray) -> int:
    """Of one row's readings and inputs."""
    return zlib.crc32(np.where(np.isnan(values), np.nan, values).tobytes())


def noted(seen: tuple[int, ...], sums: Iterable[int]) -> tuple[int, ...]:
    return (*seen, *sums)[-_MOST_SEEN:]


class Piece(NamedTuple):
    """`values` are the readings and then the inputs. Each series' rows are in time order."""

    series: dict[Key, np.ndarray]
    values: np.ndarray
    stamps: Stamps | None
    noise_std: np.ndarray | None


def unseen(track: Track | None, piece: Piece, rows: np.ndarray) -> np.ndarray:
    """Later rows, and those at the last time that differ from the ones that were taken."""
    if track is None or track.clock.last is None or piece.stamps is None:
        return rows
    since, seen = piece.stamps.since(rows, track.clock.last), list(track.seen)
    kept = since > 0
    for place in np.flatnonzero(since == 0):
        if (found := checksum(piece.values[rows[place]])) in seen:
            seen.remove(found)
        else:
            kept[place] = True
    return rows[kept]


def advance(weights: Weights, fleet: FleetState, piece: Piece) -> Answer | None:
    """Replaces the tracks in `fleet`, so that no state is held twice. Other rows get no answer."""
    fleet.admit(piece.series)
    stage, channels = chain.of(weights, fleet.options), fleet.options.channels
    chain.check(weights, times=piece.stamps, noise_std=piece.noise_std)
    checks.check_scale(piece.values[None])
    hint = checks.noise_hint(piece.noise_std, (1, len(piece.values), channels))
    blank = Track(stream.begin(weights, fleet.options, fleet.layout.period))
    length, fields = max(_VALUES_PER_BLOCK // channels, 1), dict[str, np.ndarray]()

    def run(key: Key) -> None:
        rows, (state, clock, seen) = piece.series[key], fleet.tracks.get(key, blank)
        values, dt, parts = piece.values[rows], np.full(len(rows), np.nan), state.parts
        if piece.stamps is not None:
            dt, last = piece.stamps.intervals(rows, clock.last), piece.stamps.text(rows[-1])
            moved = np.flatnonzero(dt != 0)
            latest = values[moved[-1] if len(moved) else 0 :][-_MOST_SEEN:]
            seen = noted(() if len(moved) else seen, map(checksum, latest))
            clock = LiveClock(last, clock.earliest or last, None, tuple(dt[dt > 0][-3:].tolist()))
        given = (
            values[None, :, :channels],
            dt[None],
            hint[:, : len(rows)],
            values[None, :, channels:],
        )
        for first in range(0, len(rows), length):
            part = slice(first, first + length)
            parts, answer = stage.advance(parts, Rows._make([x[:, part] for x in given]))
            for name in PUBLIC_FIELDS:
                if (x := getattr(answer, name)) is not None:
                    if name not in fields:
                        fields[name] = np.empty((len(piece.values), x.shape[2]))
                    fields[name][rows[part]] = x[0]
        fleet.tracks[key] = Track(StreamState(parts, state.options, state.weights), clock, seen)

    keys = [key for key, rows in piece.series.items() if len(rows)]
    if not keys:
        return None
    run(keys[0])  # It makes the arrays that the threads then share.
    shares = [keys[n : n + 16] for n in range(1, len(keys), 16)]
    pool = ThreadPoolExecutor(driver.threads())
    try:
        list(pool.map(lambda share: list(map(run, share)), shares))
    finally:
        pool.shutdown(cancel_futures=True)
    return Answer(**fields)
