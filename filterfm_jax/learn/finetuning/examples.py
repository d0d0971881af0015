"""The user's readings and states for fine-tuning: checked, split, and seen by the frozen model."""

import dataclasses

import numpy as np
import numpy.typing as npt
from jaxtyping import Bool, Float
from tqdm import tqdm

from filterfm_jax.interface import arrays
from filterfm_jax.model import checks
from filterfm_jax.model.recording import Recording
from filterfm_jax.model.weights import Weights
from filterfm_jax.stages import adapter
from filterfm_jax.stages.adapter.network import Evidence
from filterfm_jax.tables.intervals import rhythm

MAX_COLUMNS = 1000
MAX_VALUES = 50_000_000
_LEAST_ROWS = 50
_FEWEST_TO_HOLD_OUT = 5

Runs = Float[np.ndarray, "series steps _"]


@dataclasses.dataclass(frozen=True)
class Examples:
    """`clock` counts periods. `period` is their length in the user's unit, or 0 without times."""

    readings: Runs
    states: Runs
    clock: Float[np.ndarray, "series steps"]
    period: float
    held_out: Bool[np.ndarray, "series steps"]
    inputs: Runs

    def recording(
        self,
        weights: Weights,
        readings: Runs,
        series: slice | np.ndarray,
        progress: tqdm | None = None,
    ) -> Recording:
        period = self.period or weights.period(None) or 1.0
        times = self.clock[series] * period
        return Recording.checked(
            weights, readings[series], times, period, inputs=self.inputs[series], progress=progress
        )


def column_names(table: object) -> tuple[str, ...]:
    return tuple(map(str, getattr(table, "columns", ())))


def checked(
    observations: npt.ArrayLike, states: npt.ArrayLike, times: object, inputs: object
) -> Examples:
    y, x = (_as_batch(*pair) for pair in ((observations, "observations"), (states, "states")))
    if y.shape[:2] != x.shape[:2]:
        raise ValueError(
            "observations and states must have the same series and steps, but have shapes "
            f"{np.shape(observations)} and {np.shape(states)}."
        )
    dt = np.asarray(checks.intervals(checks.clocks(times, None, y)[0], *y.shape[:2]))
    period = float(np.nan_to_num(rhythm(dt.ravel()).median))
    clock = np.cumsum(dt / period if period else np.nan_to_num(dt, nan=1.0), axis=1)

    labelled = np.isfinite(x).any(2)
    if labelled.sum() < _LEAST_ROWS:
        raise ValueError(
            f"Fine-tuning needs at least {_LEAST_ROWS} rows with a state, but has {labelled.sum()}."
        )
    held_out = _hold_out(labelled)
    for name, part in (("observations", y), ("states", x)):
        for rows, which in ((~held_out, "training"), (held_out, "held-out")):
            if not (seen := np.isfinite(part[rows]).any(0)).all():
                raise ValueError(
                    f"Column {seen.argmin()} of {name} has no value in the {which} rows."
                )
    return Examples(
        y, x, clock, period, held_out, np.asarray(checks.checked_inputs(inputs, *y.shape[:2]))
    )


def _as_batch(values: npt.ArrayLike, name: str) -> Runs:
    batch, _ = arrays.as_batch(values, name)
    if batch.shape[2] > MAX_COLUMNS or batch.size > MAX_VALUES:
        raise ValueError(
            f"Fine-tuning takes at most {MAX_COLUMNS:,} columns and {MAX_VALUES:,} values, but "
            f"{name} has shape {np.shape(values)}."
        )
    return np.where(np.isfinite(batch), batch, np.nan)


def _hold_out(labelled: Bool[np.ndarray, "series steps"]) -> Bool[np.ndarray, "series steps"]:
    """Every tenth series whole; or, of a few series, the fifth and last tenths of each."""
    used = np.flatnonzero(labelled.any(1))
    if len(used) >= _FEWEST_TO_HOLD_OUT:
        return np.isin(np.arange(len(labelled)), used[::-10])[:, None] & labelled
    tenth = 10 * (labelled.cumsum(1) - 1) // np.maximum(labelled.sum(1, keepdims=True), 1)
    return labelled & (tenth % 5 == 4)


def with_gaps(readings: Runs, rng: np.random.Generator) -> Runs:
    """A copy with scattered losses and outages, so that the adapter has met some."""
    series, steps, channels = readings.shape
    blocks = rng.random((series, -(-steps // 16), 1)) < 0.15
    lost = np.repeat(blocks & (rng.random((*blocks.shape[:2], channels)) < 0.7), 16, axis=1)
    scattered = rng.random(readings.shape) < rng.uniform(0, 0.3, (series, 1, 1))
    return np.where(lost[:, :steps] | scattered, np.nan, readings)


def evidence_of(
    base: Weights, examples: Examples, readings: Runs, centre: np.ndarray, progress: tqdm
) -> Evidence:
    """What the adapter will be given, for the first of the series."""
    recording = examples.recording(base, readings, slice(len(readings)), progress)
    age = np.broadcast_to(np.arange(readings.shape[1]), readings.shape[:2])
    return adapter.evidence_of(
        recording.rows, recording.filtered(whole=True), np.stack([centre, 0 * centre]), age
    )
