"""Simulated everyday streams, scored by the worst case.

Each crosses a signal, detail on it, a sensor, a way of logging and some neighbouring columns.
`python -m experiments.scores.gauntlet [CASES] [SEED] [MODEL] [--smooth]` prints the figures and the
worst cases, and `draw(seed, number)` gives one back.

A case's harm is the estimate's error over that of holding the last reading. Two things that no
filter can know are excused. Noise under a tenth of the signal's own row-to-row change cannot be
seen, so that is the least error counted. And where the sensor does glitch, a real jump looks like a
glitch at first, so the two readings after it are not scored. Elsewhere every jump counts in full.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray
from scipy import interpolate, signal

import filterfm_jax as ffm
from experiments.scores.simulated import Scores

Array = NDArray[np.floating]
ROWS = 3000
t = np.arange(ROWS, dtype=float)


def spread(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def through(rng: Generator, b: ArrayLike, a: ArrayLike) -> Array:
    return signal.lfilter(b, a, rng.normal(size=ROWS + 1000))[1000:]


def wave(rng: Generator, low: float, high: float) -> Array:
    return np.sin(2 * np.pi * t / spread(rng, low, high) + rng.uniform(0, 7))


def tones(rng: Generator) -> Array:
    return np.sum([rng.uniform(0.3, 1) * wave(rng, 40, 600) for _ in range(rng.integers(1, 4))], 0)


def levels(rng: Generator) -> Array:
    hold = int(spread(rng, 12, 300))
    lengths = np.full(ROWS, hold) if rng.random() < 0.5 else 10 + rng.geometric(1 / hold, ROWS)
    return rng.integers(0, 5, ROWS)[np.searchsorted(np.cumsum(lengths), t, "right")] * 1.0


def chaos(rng: Generator) -> Array:
    (x, y, z), step, out = rng.normal(size=3) + np.array([0, 0, 25]), spread(rng, 0.002, 0.01), []
    for _ in range(ROWS + 500):
        x, y, z = (
            x + step * 10 * (y - x),
            y + step * (x * (28 - z) - y),
            z + step * (x * y - 8 / 3 * z),
        )
        out.append(x)
    return np.array(out[500:])


def ring_downs(rng: Generator) -> Array:
    angle, decay = 2 * np.pi / spread(rng, 25, 80), 0.98
    strikes = ((rng.random(ROWS) < 0.004) | (t == 100)) * rng.normal(size=ROWS)
    return signal.lfilter([1], [1, -2 * decay * np.cos(angle), decay**2], strikes)


def daylight(rng: Generator) -> Array:
    sun = np.maximum(-np.cos(2 * np.pi * t / rng.choice([96, 288])), 0)
    return sun * np.exp(0.03 * through(rng, [1], [1, -0.95]))


SIGNALS: dict[str, Callable[[Generator], Array]] = {
    "tones": tones,
    "chirp": lambda r: np.sin(np.pi * t**2 / ROWS / spread(r, 40, 150)),
    "chaos": chaos,
    "wander": lambda r: through(r, *signal.butter(3, spread(r, 0.003, 0.03))),
    "walk": lambda r: np.cumsum(r.normal(size=ROWS)),
    "ramp": lambda r: t * r.choice([-1, 1]),
    "square": lambda r: t // int(spread(r, 12, 150)) % 2,
    "setpoints": levels,
    "sawtooth": lambda r: t % int(spread(r, 60, 400)),
    "settling": lambda r: signal.lfilter([1], [1, -np.exp(-1 / spread(r, 10, 60))], levels(r)),
    "beats": lambda r: np.exp(-(((t % spread(r, 80, 250) - 40) / spread(r, 5, 12)) ** 2)),
    "ring_downs": ring_downs,
    "daylight": daylight,
    "weekly": lambda r: (
        np.resize(r.normal(size=r.choice([7, 12, 24])), ROWS) + 0.5 * wave(r, 300, 2000)
    ),
    "counter": lambda r: np.cumsum(r.poisson(spread(r, 0.5, 30), ROWS)) * 1.0,
    "price": lambda r: np.cumsum(r.standard_t(4, ROWS) * np.exp(0.5 * wave(r, 200, 1500))),
}


def swell(rng: Generator) -> Array:
    low = spread(rng, 0.02, 0.15)
    return through(rng, *signal.butter(2, [low, low * rng.uniform(1.5, 3)], "band"))


def impacts(rng: Generator) -> Array:
    hits = (t % int(spread(rng, 60, 300)) == 40) * rng.lognormal(0, 0.4, ROWS)
    angle, decay = rng.uniform(0.4, 1.5), rng.uniform(0.7, 0.9)
    return signal.lfilter([1], [1, -2 * decay * np.cos(angle), decay**2], hits)


# These are real, and small beside the signal that they ride on.
DETAILS: dict[str, Callable[[Generator], Array]] = {
    "swell": swell,
    "bursts": lambda r: swell(r) * (t % spread(r, 300, 900) > 220),
    "peaks": lambda r: np.convolve(
        (r.random(ROWS) < 0.006) | (t == 50), signal.windows.gaussian(41, r.uniform(2, 6))
    )[:ROWS],
    "bumps": lambda r: (
        np.maximum(
            np.sin(np.cumsum(1 + 0.2 * wave(r, 100, 400)) * 2 * np.pi / spread(r, 20, 60)), 0
        )
        ** 2
    ),
    "ripple": lambda r: wave(r, 8, 60),
    "impacts": impacts,
}
# These may carry detail, or have uneven times.
SLOW = ["tones", "chirp", "chaos", "wander", "ramp", "settling", "daylight"]

NOISES: dict[str, Callable[[Generator], Array]] = {
    "none": lambda r: np.zeros(ROWS),
    "white": lambda r: r.normal(size=ROWS),
    "heavy": lambda r: r.standard_t(3, ROWS),
    "changing": lambda r: r.normal(size=ROWS) * 4 ** np.sign(wave(r, 600, 2000)),
    "glitches": lambda r: r.normal(size=ROWS),
    "rounded": lambda r: r.normal(size=ROWS),
    "lagged": lambda r: through(r, [1], [1, -r.uniform(0.4, 0.85)]),
    "low_passed": lambda r: through(r, *signal.butter(r.integers(2, 5), r.uniform(0.25, 0.7))),
    "averaged": lambda r: through(r, np.ones(r.integers(2, 6)), [1]),
    "decimated": lambda r: signal.decimate(r.normal(size=4 * ROWS), 4),
    "differenced": lambda r: through(r, [1, -r.uniform(0.6, 1)], [1]),
}
COLOURED = {"lagged", "low_passed", "averaged", "decimated", "differenced"}


def every(rng: Generator) -> NDArray[np.bool_]:
    return t % rng.integers(2, 7) == 0


LOGGING: dict[str, Callable[[Generator], NDArray[np.bool_]]] = {  # Which rows have a new reading.
    "all": lambda r: t >= 0,
    "slower": every,
    "held": every,
    "lossy": lambda r: r.random(ROWS) > r.uniform(0.05, 0.5),
    "gaps": lambda r: (t + 1) % spread(r, 400, 900) < 380,
}

CLOCKS: dict[str, Callable[[Generator], Array]] = {  # The true intervals between rows.
    "arrivals": lambda r: r.exponential(1, ROWS) + 0.01,
    "several_rates": lambda r: r.choice([1.0, 5, 30, 60], ROWS),
    "silences": lambda r: np.where(r.random(ROWS) < 0.003, spread(r, 20, 300), 1.0),
}

NEIGHBOURS: dict[str, Callable[[Generator, Array], list[Array]]] = {
    "alone": lambda r, y: [],
    "unrelated": lambda r, y: [
        wave(r, 30, 500) + r.normal(0, 0.1, ROWS) for _ in range(r.integers(1, 6))
    ],
    "derived": lambda r, y: [1.8 * y + 32],
    "waking": lambda r, y: [
        spread(r, 1, 1e4) * (daylight(r) + r.normal(0, spread(r, 1e-6, 1e-3), ROWS))
        for _ in range(r.integers(2, 8))
    ],
}


class Case(NamedTuple):
    """Column 0 of `readings` is scored against `truth`, on the rows of `scored`."""

    kinds: tuple[str, ...]
    level: float
    times: Array
    readings: Array
    truth: Array
    held: Array
    scored: NDArray[np.bool_]


def unit(x: Array) -> Array:
    return (x - x.mean()) / (x.std() or 1)


def draw(seed: int, number: int) -> Case:
    rng = np.random.default_rng([seed, number])
    shape, sensor = rng.choice(list(SIGNALS)), rng.choice(list(NOISES))
    logging = rng.choice([*LOGGING, "all", "all", "all"])
    company = rng.choice([*NEIGHBOURS, "alone", "alone"])
    truth, noise, level = (
        unit(SIGNALS[shape](rng)),
        unit(NOISES[sensor](rng)),
        spread(rng, 0.005, 0.4),
    )
    twist, times = (
        rng.choice(["plain", "detail", "detail", "clock"]) if shape in SLOW else "plain",
        t,
    )
    if twist == "detail":
        twist, size = rng.choice(list(DETAILS)), spread(rng, 0.02, 0.3)
        truth, level = truth + size * unit(DETAILS[twist](rng)), size * spread(rng, 0.03, 0.4)
    if twist == "clock":
        twist = rng.choice(list(CLOCKS))
        times = np.r_[0, np.cumsum(CLOCKS[twist](rng))[:-1]]
        truth = interpolate.PchipInterpolator(t, truth)(times / times[-1] * t[-1])
    y = truth + level * noise
    if sensor == "glitches":
        y += (
            (t % 3 == 2)
            * (t > 10)
            * (rng.random(ROWS) < 0.03)
            * rng.normal(0, spread(rng, 10, 300) * level, ROWS)
        )
    if sensor == "rounded":
        y = np.round(y / (2 * level)) * 2 * level
    fresh = LOGGING[logging](rng) | (t == 0)
    latest = np.maximum.accumulate(np.where(fresh, t, 0)).astype(int)
    column = y[latest] if logging == "held" else np.where(fresh, y, np.nan)

    scored, count = t >= 3, np.cumsum(fresh)
    bend = np.abs(np.diff(truth, 2))
    jumps = np.flatnonzero(bend[2:] > 3 * np.maximum(bend[1:-1], bend[:-2]) + 0.02) + 4
    for row in jumps if sensor == "glitches" else []:
        scored &= (t < row) | (count > count[row - 1] + 2)
    scale, offset = spread(rng, 1e-3, 1e3), rng.choice([0, 100])
    readings = np.column_stack([column, *NEIGHBOURS[company](rng, column)])
    rows = int(spread(rng, 100, 500)) if rng.random() < 0.2 else ROWS
    kinds = *map(str, (shape, twist, sensor, logging, company)), "long" if rows == ROWS else "short"
    readings, truth, held = (scale * (a[:rows] + offset) for a in (readings, truth, y[latest]))
    return Case(kinds, level, times[:rows], readings, truth, held, scored[:rows])


def score(case: Case, value: Array, lower: Array, upper: Array) -> tuple[float, float]:
    """The harm, and the share of the truth inside the band."""

    def rms(a: Array) -> float:
        return float(np.sqrt(np.mean(a[case.scored] ** 2)))

    least = (
        0.1 * rms(np.diff(case.truth, prepend=case.truth[0]))
        + 1e-4 * np.ptp(case.truth)
        + 1e-9 * abs(case.truth).max()
    )
    harm = max(rms(value - case.truth), least) / max(rms(case.held - case.truth), least)
    return float(np.nan_to_num(harm, nan=np.inf)), float(
        np.mean(((lower <= case.truth) & (case.truth <= upper))[case.scored])
    )


def run(
    method: Callable[..., ffm.Estimate], cases: int = 600, seed: int = 0, show: bool = False
) -> dict[str, float]:
    """`method` takes [T, M] readings and `times=`, and gives `value`, `lower` and `upper`."""
    drawn, scores = [draw(seed, n) for n in range(cases)], []
    for case in drawn:
        estimate = method(case.readings, times=case.times)
        scores.append(
            score(
                case, *(np.asarray(getattr(estimate, f))[:, 0] for f in ("value", "lower", "upper"))
            )
        )
    harm, covered = np.array(scores).T
    coloured = np.array([c.kinds[2] in COLOURED and c.kinds[3] == "all" for c in drawn])
    noisy = np.array([c.kinds[2] != "none" for c in drawn])
    if show:
        by_kind = defaultdict(list)
        for case, value in zip(drawn, harm, strict=True):
            for kind in case.kinds:
                by_kind[kind].append(value)
        print(
            *(
                f"{k} {np.exp(np.log(v).mean()):.2f}/{max(v):.1f}"
                for k, v in sorted(by_kind.items())
            ),
            sep=", ",
        )
        for n in np.argsort(-harm)[:12]:
            print(f"case {n}: harm {harm[n]:.1f}", *drawn[n].kinds, f"noise {drawn[n].level:.2f}")
    return {
        "mean": np.exp(np.log(harm).mean()),
        "worst": harm.max(),
        "over_1.1": np.mean(harm > 1.1),
        "with_detail": np.exp(np.log(harm[[c.kinds[1] in DETAILS for c in drawn]]).mean()),
        "coloured": np.exp(np.log(harm[coloured]).mean()),
        "band_60_to_95": np.mean((covered[noisy] >= 0.6) & (covered[noisy] <= 0.95)),
    }


def worst_cases(model: ffm.Model, split: str) -> Scores:
    """The smoother is slower, and gets fewer."""
    seed = 0 if split == "validation" else 1000
    for call, cases in (("filter", 600), ("smooth", 200)):
        for name, value in run(getattr(model, call), cases, seed).items():
            yield f"gauntlet, {call}: {name}", float(value)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="?", type=int, default=600)
    parser.add_argument("seed", nargs="?", type=int, default=0)
    parser.add_argument("model", nargs="?", help="a name or a folder; the default model if none")
    parser.add_argument("--smooth", action="store_true", help="score the smoother")
    options = parser.parse_args()
    model = ffm.load(options.model)
    method = model.smooth if options.smooth else model.filter
    figures = run(method, options.cases, options.seed, show=True)
    print(*(f"{name} {value:.3f}" for name, value in figures.items()), sep="; ")


if __name__ == "__main__":
    main()
