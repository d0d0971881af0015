"""Many series that carry on from piece to piece of a log, each with a state of its own."""

import dataclasses
import json
from collections.abc import Hashable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from filterfm_jax.model import chain, checks, driver, stream
from filterfm_jax.model.options import Options
from filterfm_jax.model.placing import Past, Placed
from filterfm_jax.model.stream import StreamState
from filterfm_jax.model.weights import Weights
from filterfm_jax.stages.protocol import PUBLIC_FIELDS, Answer, Rows

MAX_CHANNELS = 50_000
"""Over all the series."""
_VALUES_PER_BLOCK = 2**14

Key = tuple[str, ...]


class Track(NamedTuple):
    """One series."""

    state: StreamState
    past: Past = Past()


class Layout(NamedTuple):
    """The names of the columns in each role, and the caller's period."""

    time: tuple[str, ...]
    group: tuple[str, ...]
    channels: tuple[str, ...]
    inputs: tuple[str, ...]
    period: float | None


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class FleetState:
    """What a model remembers of every series in a log. Only `series` and `without` are public."""

    tracks: dict[Key, Track]
    layout: Layout
    options: Options
    weights: str

    def __repr__(self) -> str:
        return f"FleetState({len(self.tracks)} series of {', '.join(self.layout.channels)})"

    @property
    def series(self) -> list[str]:
        """Their names: the cells of the group's columns, joined by commas."""
        return [",".join(key) for key in self.tracks]

    def without(self, *series: Hashable) -> "FleetState":
        """Forgets some series. One whose rows come again starts anew.

        Args:
            *series: Each is a name in `series`, or the group's cell or tuple of cells.

        Returns:
            A copy of the state without them.

        Raises:
            ValueError: The state has no such series.

        Examples:
            >>> df = pd.DataFrame({"t": [0, 0, 1, 1], "tag": list("abab"), "level": [2, 5, 3, 4.0]})
            >>> fleet, _ = ffm.load().advance_frame(None, df, time="t", group="tag")
            >>> fleet.without("a").series
            ['b']
        """
        gone = {",".join(key_of(x if isinstance(x, tuple) else [x])) for x in series}
        if unknown := gone - set(self.series):
            raise ValueError(
                f"The state has no series {min(unknown)!r}; its names are like "
                f"{', '.join(map(repr, self.series[:3])) or 'none'}."
            )
        kept = {key: x for key, x in self.tracks.items() if ",".join(key) not in gone}
        return dataclasses.replace(self, tracks=kept)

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


def named(keys: Iterable[Key]) -> str:
    return ", ".join(repr(",".join(key)) if key else "the series" for key in keys)


def advance(
    weights: Weights,
    fleet: FleetState,
    series: Mapping[Key, Placed],
    values: np.ndarray,
    noise_std: np.ndarray | None,
) -> Answer | None:
    """`values` are a piece's readings and then its inputs. Rows that have no place get no answer.

    It replaces the tracks in `fleet`, so that no state is held twice.
    """
    fleet.admit(series)
    stage, channels = chain.of(weights, fleet.options), fleet.options.channels
    chain.check(weights, times=fleet.layout.time or None, noise_std=noise_std)
    checks.check_scale(values[None])
    hint = checks.noise_hint(noise_std, (1, len(values), channels))
    blank = Track(stream.begin(weights, fleet.options, fleet.layout.period))
    length, fields = max(_VALUES_PER_BLOCK // channels, 1), dict[str, np.ndarray]()

    def run(key: Key) -> None:
        (rows, dt, past, *_), state = series[key], fleet.tracks.get(key, blank).state
        own, parts = values[None, rows], state.parts
        given = own[..., :channels], dt[None], hint[:, : len(rows)], own[..., channels:]
        for first in range(0, len(rows), length):
            part = slice(first, first + length)
            parts, answer = stage.advance(parts, Rows._make([x[:, part] for x in given]))
            for name in PUBLIC_FIELDS:
                if (x := getattr(answer, name)) is not None:
                    if name not in fields:
                        fields[name] = np.empty((len(values), x.shape[2]))
                    fields[name][rows[part]] = x[0]
        fleet.tracks[key] = Track(StreamState(parts, state.options, state.weights), past)

    keys = [key for key, x in series.items() if len(x.rows)]
    for key in series.keys() - set(keys):
        fleet.tracks[key] = fleet.tracks[key]._replace(past=series[key].past)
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
