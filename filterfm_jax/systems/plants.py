"""Systems that a known input drives: lags, resonances and integrators, with their imperfections."""

import numpy as np
from jaxtyping import Float
from numpy.random import Generator
from scipy import signal

from filterfm_jax.systems.signals import Signals, log_uniform, smooth, standardised

Curve = Float[np.ndarray, "steps"]
_SETTLING = 200


def command(rng: Generator, steps: int, period: float) -> Curve:
    """Set points, an on-off switch, ramps, a multisine, a sweep, or noise."""
    rows, kind = np.arange(steps), rng.choice(7, p=[0.2, 0.17, 0.1, 0.13, 0.07, 0.2, 0.13])
    changes = rng.random(steps) < 1 / max(period * log_uniform(rng, 0.15, 3), 1.5)
    if rng.random() < 0.3:
        changes = rows % max(round(period * log_uniform(rng, 0.15, 3)), 2) == 0
    count = np.cumsum(changes)
    levels = rng.standard_normal(count[-1] + 1)
    if kind < 2:
        return (levels[count], rng.choice([count % 2.0, 1.0 * (levels[count] > 0)]))[kind]
    if kind == 2:
        return np.interp(rows, np.flatnonzero(np.diff(count, prepend=-1)), levels[count[0] :])
    if kind == 3:
        tones = np.exp(rng.uniform(-1.5, 1, (rng.choice([1, 2, 5, 30]), 1))) / max(period, 6)
        return np.sin(2 * np.pi * (tones * rows + rng.random(tones.shape))).sum(0)
    if kind == 4:
        return np.sin(2 * np.pi * np.cumsum(np.geomspace(0.2, 2, steps)) / max(period, 6))
    return smooth(rng, steps, 1, max(period * log_uniform(rng, 0.05, (1.5, 0.4)[kind - 5]), 2.2))[
        :, 0
    ]


def _linear_part(rng: Generator, period: float) -> tuple[np.ndarray, np.ndarray]:
    """The numerator and denominator of a stable system whose time scale is `period`."""
    poles: list[complex] = []
    for index in range(rng.choice([1, 1, 2, 2, 3])):
        if len(poles) > 2:  # More slow poles than four are lost to rounding in one polynomial.
            break
        scale = max(period * (log_uniform(rng, 0.1, 1.5) if index else 1), 4)
        if rng.random() < 0.4:
            damping = log_uniform(rng, 0.02, 0.8)
            pole = np.exp(2 * np.pi / scale * (-damping + 1j * np.sqrt(1 - damping**2)))
            poles += [pole, pole.conjugate()]
        else:
            poles.append(np.exp(-2 * np.pi / scale * (0.03 if rng.random() < 0.1 else 1)))
    zeros = [1 - log_uniform(rng, 0.3, 10) / period] if rng.random() < 0.15 else []
    delay = np.zeros(rng.choice([0, 1, 1, round(log_uniform(rng, 1, 2 + min(period / 4, 30)))]))
    return np.concatenate([delay, np.atleast_1d(np.poly(zeros))]), np.poly(poles).real


def _bent(rng: Generator, x: Curve) -> Curve:
    """Unchanged, or through a saturation, a dead zone or a curve."""
    x = standardised(x[:, None])[:, 0]
    limit = rng.uniform(0.3, 1.5)
    shapes = (
        x,
        x.clip(None, limit),
        np.tanh(x / limit),
        x - x.clip(-limit / 3, limit / 3),
        x + limit / 4 * x**2,
    )
    return shapes[rng.choice(5, p=[0.68, 0.08, 0.1, 0.05, 0.09])]


def _nonlinear_response(rng: Generator, drive: Curve, period: float) -> Curve:
    """A lag or a spring whose stiffness, damping or gain depends on its state."""
    stiffening, lopsided, coupling, drag = rng.random(4) * (rng.random(4) < 0.5)
    lopsided *= rng.choice([-1, 1]) * min(1.6 * stiffening**0.5 + 0.25, 1)
    coupling *= rng.choice([-0.5, 0.5])
    damping = log_uniform(rng, 0.04, 5)
    pace = 2 * np.pi / max(period, 7)
    drive = standardised(drive[:, None])[:, 0].clip(-3, 3) * min(damping**0.5, 1)
    stiffening = max(stiffening, 0.3 * abs(lopsided), abs(coupling) / 2)
    parts = 1 + int(6 * pace)
    x, v, step, response = 0.0, 0.0, pace / parts, []
    for u in drive.tolist():
        for _ in range(parts):
            force = u * (1 + coupling * x) - x * (1 + x * (lopsided + stiffening * x))
            v = (v + step * force) / (1 + step * damping * (2 + 4 * drag * abs(v)))
            x += step * v
        response.append(x)
    return np.array(response)


def excited(rng: Generator, steps: int) -> tuple[Signals, Float[np.ndarray, "steps 1"]]:
    """A test bench: broadband noise drives a fast plant, and nothing else disturbs it."""
    period = log_uniform(rng, 5, 60)
    u = smooth(rng, steps, 1, max(period * log_uniform(rng, 0.05, 0.6), 2.2))
    if rng.random() < 0.5:
        x = signal.lfilter(*_linear_part(rng, period), u[:, 0])
    else:
        x = _nonlinear_response(rng, u[:, 0], period)
    return standardised(x[:, None]), u


def driven(
    rng: Generator, steps: int, channels: int, inputs: int, linear: bool = True
) -> tuple[Signals, Float[np.ndarray, "steps inputs"]]:
    """The outputs and their inputs. Disturbances act too, and a controller may answer them.

    A `linear` plant's dynamics are, though what goes in or comes out may be bent.
    """
    total, period = steps + _SETTLING, log_uniform(rng, 6, 600)
    u = np.stack([command(rng, total, period) for _ in range(inputs)], axis=1)
    x = np.zeros((total, channels))
    for channel in range(channels):
        for index in rng.permutation(inputs)[: rng.integers(1, inputs + 1)]:
            numerator, denominator = _linear_part(rng, period)
            drive = _bent(rng, u[:, index])
            if rng.random() < 0.5:
                drive = (
                    drive
                    + log_uniform(rng, 0.03, 1)
                    * smooth(rng, total, 1, period * log_uniform(rng, 0.1, 10))[:, 0]
                )
            if linear:
                response = _bent(rng, signal.lfilter(numerator, denominator, drive))
            else:
                response = _bent(rng, _nonlinear_response(rng, drive, period))
            x[:, channel] += response * log_uniform(rng, 0.3, 1) * rng.choice([-1, 1])
    if rng.random() < 0.4:
        x += log_uniform(rng, 0.03, 0.7) * smooth(
            rng, total, channels, period * log_uniform(rng, 0.5, 20)
        )
    if rng.random() < 0.12:  # What is logged of a loop: its command, less what it has just seen.
        seen = x[:-1, 0] + log_uniform(rng, 0.03, 0.5) * rng.standard_normal(total - 1)
        u[1:, 0] = standardised(u[1:, :1])[:, 0] - log_uniform(rng, 0.2, 2) * seen
    first = rng.choice([0, _SETTLING])
    return standardised(x[first : first + steps]), u[first : first + steps]
