"""Scores `ffm.fit`: fitted with no truth on the first half, and scored causally on the second.

`--gtsam` is the folder `gtsam/Data` of that package's wheel. Plaza is the work of Djugash, Hamner
and Roth, and KITTI that of Geiger, Lenz, Stiller and Urtasun.
"""

import argparse
import dataclasses
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array
from scipy import interpolate, io

import filterfm_jax as ffm
from filterfm_jax.evaluation.metrics import coverage, rmse
from filterfm_jax.research.report import markdown_table
from filterfm_jax.systems.integrate import plain_step

Result = tuple[str, float, float, float]
"""A measure, its value, the band's coverage, and the seconds that the fit took."""


def _timed(*given: object, **more: object) -> tuple[ffm.Model, float]:
    began = time.monotonic()
    return ffm.fit(*given, **more), time.monotonic() - began  # type: ignore[arg-type]


def _distance(found: np.ndarray, truth: np.ndarray) -> float:
    return float(np.sqrt(((found - truth) ** 2).sum(-1).mean()))


def drive(x: Array, u: Array, dt: Array, params: dict) -> Array:
    heading = x[2] + u[1] / 2
    return x + jnp.array([u[0] * jnp.cos(heading), u[0] * jnp.sin(heading), u[1]])


def plaza(folder: Path, name: str = "Plaza2") -> Iterator[Result]:
    log = io.loadmat(folder / f"{name}_.mat")
    t, odometry, track, beacons = log["DR"][:, 0], log["DR"][:, 1:], log["GT"][1:, 1:3], log["TL"]
    ranges, half = np.full((len(t), len(beacons)), np.nan), len(t) // 2
    rows = np.searchsorted(t, log["TD"][:, 0]).clip(max=len(t) - 1)
    ranges[rows, (log["TD"][:, 2, None] == beacons[:, 0]).argmax(1)] = log["TD"][:, 3]
    away = int(np.argmax(np.linalg.norm(track - track[0], axis=1) > 2))
    heading = np.arctan2(*(track[away + 10] - track[away - 10])[::-1]) - odometry[:away, 1].sum()

    def sense(x: Array, params: dict) -> Array:
        return params["scale"] * jnp.linalg.norm(x[:2] - beacons[:, 1:], axis=1) + params["offset"]

    for label, move, start, u in (
        ("and odometry", drive, [*track[0], heading], odometry),
        ("alone", None, track[0], None),
    ):
        given = {
            "transition": move,
            "observe": sense,
            "initial_mean": start,
            "params": {"scale": 1.0, "offset": 0.0},
        }
        model, seconds = _timed(ranges[:half], t[:half], None if u is None else u[:half], **given)
        found = jax.tree.map(lambda x: x[half:, :2], model.filter(ranges, times=t, inputs=u))
        yield (
            f"{name}, ranges {label}: position, m",
            _distance(found.value, track[half:]),
            coverage(found, track[half:]),
            seconds,
        )


def coast(x: Array, u: Array, dt: Array, params: dict) -> Array:
    """East, north, their speeds and the heading, from two accelerometers and a gyro."""
    cos, sin, (forward, left) = jnp.cos(x[4]), jnp.sin(x[4]), u[:2]
    push = jnp.array([cos * forward - sin * left, sin * forward + cos * left])
    return x + dt * jnp.concatenate([x[2:4] + dt * push / 2, push, u[2:]])


def kitti(folder: Path) -> Iterator[Result]:
    """The truth is the fixes before noise is added, and their spline's slope."""
    imu = pd.read_csv(folder / "KittiEquivBiasedImu.txt", sep=" ").iloc[1:]
    fixes = pd.read_csv(folder / "KittiGps_converted.txt").iloc[1:]
    imu = imu[imu["Time"].between(*fixes["Time"].iloc[[0, -1]])]
    t, u = imu["Time"].to_numpy(), imu[["accelX", "accelY", "omegaZ"]].to_numpy()
    track = interpolate.CubicSpline(fixes["Time"], fixes[["X", "Y"]])
    rows, y, half = (
        np.searchsorted(t, fixes["Time"]).clip(max=len(t) - 1),
        np.full((len(t), 2), np.nan),
        len(t) // 2,
    )
    y[rows] = track(t[rows]) + np.random.default_rng(0).standard_normal((len(rows), 2))
    speed = (y[rows[2]] - y[0]) / (t[rows[2]] - t[0])
    start = [*y[0], *speed, np.arctan2(*speed[::-1])]
    model, seconds = _timed(
        y[:half],
        t[:half],
        u[:half],
        transition=coast,
        observe=lambda x, params: x[:2],
        initial_mean=start,
    )
    whole = model.filter(y, times=t, inputs=u)
    for n, name in enumerate(("position, m", "velocity, m/s")):
        found, truth = (
            jax.tree.map(
                lambda x, n=n: x[half:, 2 * n : 2 * n + 2],
                dataclasses.replace(whole, surprise=whole.value, noise=whole.value),
            ),
            track(t[half:], n),
        )
        yield f"KITTI: {name}", _distance(found.value, truth), coverage(found, truth), seconds


def swing(x: Array, u: None, dt: Array, params: dict) -> Array:
    def field(x: Array) -> Array:
        (angle1, rate1, angle2, rate2), (upper, lower) = x, params["lengths"]
        sin, cos = jnp.sin(angle2 - angle1), jnp.cos(angle2 - angle1)
        pull1, pull2, spin1, spin2 = (
            9.8 * jnp.sin(angle1),
            9.8 * jnp.sin(angle2),
            upper * rate1**2 * sin,
            lower * rate2**2 * sin,
        )
        torques = (
            spin1 * cos + pull2 * cos + spin2 - 2 * pull1,
            -spin2 * cos + 2 * pull1 * cos - 2 * spin1 - 2 * pull2,
        )
        return jnp.stack(
            [rate1, torques[0] / upper / (1 + sin**2), rate2, torques[1] / lower / (1 + sin**2)]
        )

    return plain_step(field, x, 0.01, "rk4")


def circulate(x: Array, u: None, dt: Array, params: dict) -> Array:
    return plain_step(
        lambda x: (jnp.roll(x, -1) - jnp.roll(x, 2)) * jnp.roll(x, 1) - x + params["forcing"],
        x,
        0.01,
        "rk4",
    )


def _simulated(name: str, read: slice, rival: Callable, **given: object) -> Iterator[Result]:
    """Twenty runs to fit on, and twenty to score."""
    system = ffm.systems.get(name)
    run, known = system.simulate(jax.random.key(0), 40), system.model
    x, y = np.asarray(run.states)[20:], np.asarray(run.observations)[..., read]
    known = dataclasses.replace(
        known,
        observe=lambda x: system.observe(x)[read],
        noise_cov=np.asarray(known.noise_cov)[read, read],
    )
    model, seconds = _timed(
        y[:20],
        observe=lambda x, params: system.observe(x)[read],
        initial_mean=system.initial_mean,
        **given,
    )
    found = model.filter(y[20:])
    error, inside = float(rmse(found.value, x)), coverage(found, x)
    yield f"{name}: RMSE", error, inside, seconds
    yield (
        f"{name}: / the {rival.__name__} that knows all",
        error / float(rmse(rival(known).filter(y[20:]).value, x)),
        inside,
        seconds,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gtsam", type=Path, help="a folder with Plaza2_.mat and the KITTI files")
    parser.add_argument("--only", default="", help="the start of one task's name")
    options, filters, halves = parser.parse_args(), ffm.filters, slice(None, None, 2)
    tasks = {
        "pendulum": _simulated(
            "pendulum", halves, filters.ekf, transition=swing, params={"lengths": [1.3, 0.8]}
        ),
        "cubic100": _simulated("cubic100", slice(None), filters.enkf),
        "lorenz96": _simulated(
            "lorenz96", halves, filters.enkf, transition=circulate, params={"forcing": 6.0}
        ),
    }
    if options.gtsam:
        tasks |= {
            "plaza2": plaza(options.gtsam),
            "plaza1": plaza(options.gtsam, "Plaza1"),
            "kitti": kitti(options.gtsam),
        }
    rows = [row for name, task in tasks.items() if name.startswith(options.only) for row in task]
    print(markdown_table(("measure", "value", "coverage", "seconds to fit"), rows))


if __name__ == "__main__":
    main()
