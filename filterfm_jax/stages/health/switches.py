"""The jumps of a channel that lasted. It is switched, and more of the same are no faults."""

import numpy as np
from jaxtyping import Float

from filterfm_jax.stages.health.faults import OFFSET, SPIKE
from filterfm_jax.stages.health.symptoms import Marks, Table, Window

Switches = Float[np.ndarray, "kept 2 channels"]
"""The least and the most reading around each of the latest ones that were unlike those before."""

KEPT = 6
_BEFORE, _SETTLING, _AFTER = 3, 3, 8  # In readings.
_NEAR, _WIDER, _CALM = 0.2, 0.5, 0.2  # As shares of a switch's size.
_LIVELY = 4.0  # A switch is forgotten if a tenth of the steps come within this factor of it.
_LATELY, _FAMILIAR = 9, 40  # Readings that tell a level's noise roughly, and well.
_APART = 8.0  # In the usual steps at a level.


def expected(switches: Switches, before: Table, after: Table) -> Marks:
    """Whether a step lands on a level that the channel has been switched to or from.

    With several kinds of switch, any step of about their size that lands among them is one more.
    """
    low, high = switches[:, 0, None], switches[:, 1, None]
    size, step = high - low, np.abs(after - before)
    near = np.minimum(np.abs(after - low), np.abs(after - high)) <= _NEAR * size
    largest = np.fmax.reduce(size)
    among = np.abs(after - after.clip(np.fmin.reduce(low), np.fmax.reduce(high)))
    alike = (among <= _WIDER * largest) & (step <= (1 + _WIDER) * largest)
    known = (near & (np.abs(step - size) <= _WIDER * size)).any(0)
    return known | (alike & (np.isfinite(size).sum(0) > 1))


def learn(switches: Switches, raw: Table, verdicts: Table, read: Marks, since: int) -> None:
    """Adds the spikes that led from one calm level to another, as shown from row `since` on."""
    if np.isfinite(switches).any():
        steps = np.quantile(np.abs(np.nan_to_num(np.diff(raw, axis=0))), 0.9, axis=0)
        switches += np.where(np.diff(switches, axis=1) < _LIVELY * steps, np.nan, 0)
    for channel in np.flatnonzero((verdicts == SPIKE).any(0)):
        rows = np.flatnonzero(read[:, channel])
        values, kinds = raw[rows, channel], verdicts[rows, channel]
        onsets = np.flatnonzero((kinds[1:] == SPIKE) & (kinds[:-1] != SPIKE)) + 1
        for at in onsets[(onsets >= _BEFORE) & (onsets + _AFTER <= len(rows))]:
            last, own = at + _AFTER - 1, switches[..., channel, None]
            before, later = np.median(values[at - _BEFORE : at]), values[at + _SETTLING : last + 1]
            step, level = values[at] - before, np.median(later)
            lasted = ((later - before) * step > step**2 / 4).all() and kinds[last] != OFFSET
            calm = np.abs(np.r_[np.diff(values[at - _BEFORE : at]), np.diff(later)]).max()
            if lasted and calm < _CALM * abs(level - before) and rows[last] >= since:
                # A switch that takes two rows, or overshoots, lands anywhere on its way.
                ends = [level] + [values[at]] * bool(abs(values[at] - level) > _NEAR * abs(step))
                for end in ends:
                    if not expected(own, np.array([[before]]), np.array([[end]])).all():
                        own[:] = np.roll(own, 1, 0)
                        own[0, :, 0] = sorted([before, end])


def unfamiliar(window: Window, asked: Marks) -> Table:
    """At a level whose noise is not known yet, the largest step that is noise; elsewhere NaN.

    A machine that runs is noisier than one at rest. `asked` marks some of the window's last rows.
    """
    found, first = np.full(asked.shape, np.nan), len(window.raw) - len(asked)
    for row, channel in np.argwhere(asked):
        raw, sound = window.raw[: first + row + 1, channel], window.sound[: window.settled, channel]
        latest = raw[window.read[: len(raw), channel]][-4 * _FAMILIAR :]
        steps = np.abs(np.diff(latest))
        reach = _APART * np.median(steps[-_LATELY:])
        near = np.abs(raw[: window.settled] - np.median(latest[-_BEFORE:])) <= reach
        if steps.max() > reach and (near & sound).sum() < _FAMILIAR:
            found[row, channel] = reach
    return found
