"""When a fault begins, which channel is to blame, and when it is over."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from filterfm_jax.interface.estimate import VERDICTS
from filterfm_jax.stages.health.symptoms import Marks, Symptoms, Table

GOOD, UNKNOWN, MISSING, SPIKE, NOISY, DRIFT, OFFSET, STUCK, BOUNDS = range(len(VERDICTS))
_BRIEF = 2  # A spike lasts so many readings at most.
_FORGETTING = 0.97  # Of the residual before a fault, per reading.
_LONGEST = 2000  # After so many rows, anything but a stuck value is the new normal.


class Faults(NamedTuple):
    """Each channel's standing fault, with the residual before it, its first size, and its rows."""

    kind: Float[np.ndarray, "channels"]
    base: Float[np.ndarray, "channels"]
    size: Float[np.ndarray, "channels"]
    age: Float[np.ndarray, "channels"]


def onsets(faults: Faults, found: Symptoms, own_step: Table) -> tuple[np.ndarray, Table]:
    """The kind that would begin at each row, and how strong its claim is, or zero.

    One sensor's fault shows in its peers too, but most in itself.
    """
    free, moved = faults.kind == GOOD, own_step * found.step > found.step**2 / 2
    claims = [
        (STUCK, 1e9 * found.stuck * (faults.kind != STUCK)),
        (SPIKE, 1e3 * free * (found.jump > 1) * np.minimum(found.jump, 1e3) * (1 + 2 * moved)),
        (DRIFT, free * (found.drift > 1) * np.minimum(found.drift, 1e3)),
        (
            NOISY,
            1e-3
            * (free | (faults.kind == SPIKE))
            * (found.noisy > 1)
            * np.minimum(found.noisy, 1e3),
        ),
    ]
    strengths = np.array([x for _, x in claims])
    return np.array([kind for kind, _ in claims])[strengths.argmax(0)], strengths.max(0)


def begun(faults: Faults, found: Symptoms, row: int, channel: int, kind: int) -> Faults:
    at = row, channel
    base = found.usual[at] if kind == DRIFT else found.residual[at] - found.step[at]
    size = found.lately[at] - base if kind == DRIFT else found.step[at]
    changed = np.array(faults)
    changed[:, channel] = kind, base, size, 0
    return Faults(*changed)


def outcomes(faults: Faults, found: Symptoms, read: Marks, own_step: Table) -> Table:
    """What each standing fault would be at each row, had it stood until then."""
    kind, ages = faults.kind, faults.age + read.cumsum(0) - 1
    size = np.where(faults.size == 0, 1, faults.size)
    base = faults.base * _FORGETTING ** (ages * (kind != SPIKE))
    left, back = (found.residual - base) / size, found.step / size < -0.6
    fading = (found.lately - base) / size
    lasting = np.where(found.predicted & (np.abs(size) > 0.4 * found.drift_limit), OFFSET, GOOD)
    after = np.select(
        [kind == SPIKE, kind == OFFSET, kind == DRIFT, kind == NOISY, kind == STUCK],
        [
            np.where(left < 0.5, GOOD, np.where(ages < _BRIEF, SPIKE, lasting)),
            OFFSET * ~((back & (left < 0.6)) | (np.maximum(left, fading) < 0.25)),
            DRIFT * (np.maximum(left, fading / 2) > 0.4),
            NOISY * (found.noisy > 0.7),
            STUCK * (own_step == 0),
        ],
        GOOD,
    )
    slight = np.abs(found.lately - base) < 0.25 * found.drift_limit
    after = np.where(np.isin(kind, (OFFSET, DRIFT)) & slight & (ages > 8), GOOD, after)
    after = np.where((ages >= _LONGEST) & (kind != STUCK), GOOD, after)
    return np.where(read & (ages > 0), after, kind)
