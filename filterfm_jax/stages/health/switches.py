"""The jumps of a channel that lasted. It is switched, and more of the same are no faults."""

import numpy as np
from jaxtyping import Float

from filterfm_jax.stages.health.faults import OFFSET, SPIKE
from filterfm_jax.stages.health.symptoms import Marks, Table, Window

Switches = Float[np.ndarray, "kept 2 channels"]
"""The least and the most reading around each of the latest ones that were unlike those before."""

KEPT = 6
_BEFORE, _SETTLING, _AFTER = 3, 3, 8  # In readings.
_NEAR, _WIDER = 0.2, 0.5  # As shares of a switch's size.
_LATELY, _FAMILIAR = 9, 40  # Readings that tell a level, and those that tell its noise.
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
    """Adds the spikes that never came back, of those whose outcome showed from row `since` on."""
    for channel in np.flatnonzero((verdicts == SPIKE).any(0)):
        rows = np.flatnonzero(read[:, channel])
        values, kinds = raw[rows, channel], verdicts[rows, channel]
        onsets = np.flatnonzero((kinds[1:] == SPIKE) & (kinds[:-1] != SPIKE)) + 1
        for at in onsets[(onsets >= _BEFORE) & (onsets + _AFTER <= len(rows))]:
            last, own = at + _AFTER - 1, switches[..., channel, None]
            before, later = np.median(values[at - _BEFORE : at]), values[at + _SETTLING : last + 1]
            step, level = values[at] - before, np.median(later)
            lasted = ((later - before) * step > step**2 / 4).all() and kinds[last] != OFFSET
            if lasted and rows[last] >= since:
                # A switch that takes two rows, or overshoots, lands anywhere on its way.
                ends = [level] + [values[at]] * bool(abs(values[at] - level) > _NEAR * abs(step))
                for end in ends:
                    if not expected(own, np.array([[before]]), np.array([[end]])).all():
                        own[:] = np.roll(own, 1, 0)
                        own[0, :, 0] = sorted([before, end])


def unfamiliar(window: Window, asked: Marks) -> Marks:
    """Whether the channel has jumped to a level whose noise is not known yet.

    A machine that runs is noisier than one at rest. `asked` marks some of the window's last rows.
    """
    found, first = np.zeros_like(asked), len(window.raw) - len(asked)
    for row, channel in np.argwhere(asked):
        raw, sound = window.raw[: first + row + 1, channel], window.sound[: window.settled, channel]
        latest = raw[window.read[: len(raw), channel]][-4 * _FAMILIAR :]
        steps = np.abs(np.diff(latest))
        reach = _APART * np.median(steps[-_LATELY:])
        near = np.abs(raw[: window.settled] - np.median(latest[-_LATELY:])) <= reach
        found[row, channel] = steps.max() > reach and (near & sound).sum() < _FAMILIAR
    return found
