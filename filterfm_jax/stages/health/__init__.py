"""Sensor health: a verdict on every reading, from that row and the ones before it."""

import dataclasses

import numpy as np

from filterfm_jax.interface.arrays import is_traced
from filterfm_jax.stages.bounds import Bounds
from filterfm_jax.stages.health import faults as rules
from filterfm_jax.stages.health import switches
from filterfm_jax.stages.health.faults import BOUNDS, GOOD, MISSING, NOISY, UNKNOWN, Faults
from filterfm_jax.stages.health.symptoms import Window, symptoms
from filterfm_jax.stages.protocol import Answer, Rows, Stage, Start, State

MAX_CHANNELS = 1000
_BLOCK, _KEPT = 64, 1024  # Limits are learned anew after each block, from so many rows.
_LEAST_READINGS = 24
_PARTS = "health/window", "health/rows", "health/faults", "health/switches"


@dataclasses.dataclass(frozen=True)
class Monitored:
    """Its `window` has the raw and the cleaned readings, and the verdicts, of the latest rows.

    Angles are unwrapped first. A channel that is logged `on_change` has no faults, but for the
    readings that were refused for lying outside the `bounds`.
    """

    inner: Stage
    channels: int
    inputs: int
    angles: tuple[int, ...]
    on_change: tuple[int, ...]
    bounds: Bounds = ()

    def init(self, start: Start) -> State:
        if self.channels > MAX_CHANNELS:
            raise ValueError(
                f"health takes at most {MAX_CHANNELS:,} channels in a series, not "
                f"{self.channels:,}."
            )
        series, columns = len(start.period), self.channels + self.inputs
        return self.inner.init(start) | {
            "health/window": np.full((series, 3, _KEPT + _BLOCK, columns), np.nan),
            "health/rows": np.zeros(series),
            "health/faults": np.zeros((series, len(Faults._fields), self.channels)),
            "health/switches": np.full((series, switches.KEPT, 2, self.channels), np.nan),
        }

    def advance(self, state: State, rows: Rows) -> tuple[State, Answer]:
        if is_traced(rows, state["health/rows"]):
            raise TypeError("health runs in NumPy, so it cannot be used under jit or vmap.")
        state, answer = self.inner.advance(state, rows)
        y = rows.y if answer.tones is None else rows.y - answer.tones
        outside = np.zeros(y.shape, bool)
        if self.bounds:
            least, most = map(np.array, self.bounds)
            outside = np.asarray(answer.refused(rows.y) & ((rows.y < least) | (rows.y > most)))
        readings = np.concatenate([np.where(outside, np.nan, y), rows.inputs], 2)
        verdicts, kept = np.empty(y.shape), {x: np.array(state[x], float) for x in _PARTS}
        for n, (window, count, faults, known) in enumerate(zip(*kept.values(), strict=True)):
            count, first, standing = int(count), 0, Faults(*faults)
            while first < y.shape[1]:
                if count == _KEPT + _BLOCK:
                    window[:, :_KEPT], count = window[:, _BLOCK:].copy(), _KEPT
                new = readings[n, first : first + _BLOCK - count % _BLOCK]
                standing = self._judged(window[:, : count + len(new)], new, standing, known)
                verdicts[n, first : first + len(new)] = window[
                    2, count : count + len(new), : self.channels
                ]
                first, count = first + len(new), count + len(new)
                if count % _BLOCK == 0:
                    raw, _, found = window[:, :count, : self.channels]
                    switches.learn(known, raw, found, found != MISSING, count - _BLOCK)
            kept["health/rows"][n], faults[:] = count, standing
        return state | kept, answer._replace(fault=np.where(outside, BOUNDS, verdicts))

    def _held(self, last: np.ndarray, new: np.ndarray) -> np.ndarray:
        joined = np.vstack([last, new])
        rows = np.maximum.accumulate((np.abs(joined) < 1e38) * np.arange(len(joined))[:, None])
        held = np.take_along_axis(joined, rows, 0)
        for channel in self.angles:
            begun = np.isfinite(held[:, channel])
            held[begun, channel] = np.unwrap(held[begun, channel])
        return held[1:]

    def _judged(
        self, window: np.ndarray, new: np.ndarray, faults: Faults, known: switches.Switches
    ) -> Faults:
        """Writes the `new` rows at the window's end, and looks again as faults begin or end."""
        (raw, clean, verdicts), own, row = window, slice(self.channels), window.shape[1] - len(new)
        raw[row:] = clean[row:] = self._held(raw[row - 1] if row else np.nan * new[0], new)
        settled = row - row % _BLOCK
        judged = (verdicts[:settled] != MISSING).sum(0) >= _LEAST_READINGS
        verdicts[row:] = np.where(np.abs(new) < 1e38, np.where(judged, GOOD, UNKNOWN), MISSING)
        judged[list(self.on_change)] = False
        read = verdicts != MISSING
        # A channel that began late stood at its first reading until then.
        first = np.nan_to_num(np.take_along_axis(raw, read.argmax(0)[None], 0)) * read[
            :settled
        ].any(0)
        while row < len(raw) and judged[own].any():
            filled = [np.where(np.isnan(x), first, x) for x in (raw, clean)]
            with np.errstate(all="ignore"):
                seen = Window(filled[0], filled[1], read, verdicts <= UNKNOWN, settled)
                found = symptoms(seen, faults.kind != GOOD)
                found = type(found)._make(x[row - settled :] for x in found)
                step, heard = np.diff(filled[0][row - 1 :, own], axis=0), read[row:, own]
                usual = switches.expected(known, filled[0][row - 1 : -1, own], filled[0][row:, own])
                odd = (np.fmax(found.noisy, found.jump) > 1) & (faults.kind != NOISY)
                reach = switches.unfamiliar(seen, odd)
                jump = found.jump * ~usual * ~(np.abs(step) <= reach)
                found = found._replace(jump=jump, noisy=found.noisy * np.isnan(reach))
                kinds, claims = rules.onsets(faults, found, step)
                after, claims = (
                    rules.outcomes(faults, found, heard, step),
                    np.nan_to_num(claims) * heard * judged[own],
                )
            events = (claims > 0).any(1) | (after != faults.kind).any(1)
            quiet = int(events.argmax()) if events.any() else len(events)
            beginning = quiet < len(events) and claims[quiet].any()
            done = min(quiet + (not beginning), len(events))
            flagged, part = after[:done] != GOOD, (slice(row, row + done), own)
            verdicts[part] = np.where(flagged & heard[:done], after[:done], verdicts[part])
            clean[part] -= flagged * np.nan_to_num(found.residual[:done] - faults.base)
            if done:
                faults = faults._replace(kind=after[done - 1], age=faults.age + heard[:done].sum(0))
            if beginning:
                channel = int(claims[quiet].argmax())
                faults = rules.begun(faults, found, quiet, channel, int(kinds[quiet, channel]))
            row += done
        return faults
