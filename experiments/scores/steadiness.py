"""`steadiness` against the 1€ filter (Casiez, Roussel and Vogel, 2012), on rests and reaches.

`python -m experiments.scores.steadiness FILE` takes a CSV of times `t`, readings `y` and truth `x`.
"""

import argparse
import itertools
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.ndimage import maximum_filter1d

import filterfm_jax as ffm
from filterfm_jax.evaluation.metrics import rmse
from filterfm_jax.interface.arrays import Numbers
from filterfm_jax.research.report import markdown_table

CUTOFFS, BETAS = (0.05, 0.1, 0.3, 1, 3), (0, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1)
_SETTLING = 0.5  # In seconds. A rest counts from so long after a reach.
_LESS_JITTER, _MORE_ERROR = 0.7, 1.1


class Comparison(NamedTuple):
    """One setting of the 1€ filter, and the calmest `steadiness` that keeps up with it."""

    cutoff: float
    beta: float
    their_jitter: float
    their_error: float
    steadiness: float
    jitter: float
    error: float

    @property
    def beaten(self) -> bool:
        calmer = self.jitter <= _LESS_JITTER * self.their_jitter
        return calmer and self.error <= _MORE_ERROR * self.their_error


def one_euro(t: np.ndarray, y: np.ndarray, cutoff: np.ndarray, beta: np.ndarray) -> np.ndarray:
    """For many settings at once, which come first in the result. The speed's cutoff is 1 Hz."""

    def gain(hertz: np.ndarray | float, dt: float) -> np.ndarray | float:
        return 1 / (1 + 1 / (2 * np.pi * hertz * dt))

    level = np.tile(y[0], (len(cutoff), 1))
    speed, found = 0 * level, [level]
    for reading, dt in zip(y[1:], np.diff(t), strict=True):
        speed = speed + gain(1.0, dt) * ((reading - level) / dt - speed)
        level = level + gain(cutoff[:, None] + beta[:, None] * np.abs(speed), dt) * (
            reading - level
        )
        found.append(level)
    return np.stack(found, 1)


def compared(model: ffm.Model, t: np.ndarray, y: np.ndarray, x: np.ndarray) -> list[Comparison]:
    """Jitter is the root mean square of the change from row to row, while the truth is at rest."""
    moving = np.diff(x, axis=0, prepend=x[:1]).any(1)
    rows = round(_SETTLING / np.median(np.diff(t)))
    resting = ~maximum_filter1d(moving | (t == t[0]), rows, origin=(rows - 1) // 2)

    def scores(found: Numbers) -> tuple[float, float]:
        jitter = rmse(np.diff(np.asarray(found), axis=0)[resting[1:]], 0)
        return float(jitter), float(rmse(found[moving], x[moving]))

    settings = np.array(list(itertools.product(CUTOFFS, BETAS)))
    ours = [
        (s, *scores(model.filter(y, times=t, steadiness=s).value)) for s in np.linspace(0, 1, 21)
    ]
    found = []
    for setting, theirs in zip(settings, map(scores, one_euro(t, y, *settings.T)), strict=True):
        keeping_up = [x for x in ours if x[2] <= _MORE_ERROR * theirs[1]] or ours[:1]
        found.append(Comparison._make([*setting, *theirs, *min(keeping_up, key=lambda x: x[1])]))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--model", help="a name or a folder; the default model if none")
    options = parser.parse_args()
    table = pd.read_csv(options.file)
    y, x = (table.filter(regex=f"^{prefix}").to_numpy() for prefix in "yx")
    found = compared(ffm.load(options.model), table["t"].to_numpy(), y, x)
    print(markdown_table([*Comparison._fields, "beaten"], [[*x, str(x.beaten)] for x in found]))
    print(f"{sum(x.beaten for x in found)} of {len(found)} settings are beaten.")


if __name__ == "__main__":
    main()
