"""A first draft of the equations, by regressing a smoothed record's derivatives on its values."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float
from scipy import ndimage

from filterfm_jax.filters.learned_equations import Equations
from filterfm_jax.learn.adaptation import terms
from filterfm_jax.learn.adaptation.records import FEWEST_RUNS
from filterfm_jax.learn.adaptation.terms import Samples, Structure
from filterfm_jax.stages.protocol import Answer, Rows

_BLOCK, _EVERY = 50, 4  # Every fourth block of rows chooses between structures.
_LONGEST_STEP, _RADIANS = (4.0, 32.0), 1.0  # In periods; and how far the fastest channel may turn.
_JUMP = 6.0  # In 95th percentiles of a derivative.
_LEAST_SAMPLES = 100
_WORTH_SHARING, _WORTH_A_NETWORK = 1.01, 0.95
_UNITS, _MOST_NETWORK_VARIABLES, _NETWORK_STEPS = 48, 13, 3000


class Units(NamedTuple):
    """What readings and inputs are measured from, and in."""

    centre: Float[np.ndarray, "channels"]
    scale: Float[np.ndarray, "channels"]
    input_centre: Float[np.ndarray, "inputs"]
    input_scale: Float[np.ndarray, "inputs"]

    def scaled(self, rows: Rows) -> Rows:
        """A missing input holds the last one."""
        inputs = np.pad((rows.inputs - self.input_centre) / self.input_scale, ((1, 0), (0, 0)))
        known = np.isfinite(inputs) * np.arange(len(inputs))[:, None]
        held = np.take_along_axis(inputs, np.maximum.accumulate(known), 0)[1:]
        return rows._replace(y=(rows.y - self.centre) / self.scale, inputs=held)


class Draft(NamedTuple):
    """`spread` is each variable's root mean square, which `samples` and `structure` count in."""

    units: Units
    equations: Equations
    structure: Structure
    samples: Samples
    spread: Float[np.ndarray, "variables"]


def _centre_and_scale(x: np.ndarray, kinds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    parts = [np.ma.masked_invalid(x[:, kinds == kind]) for kind in range(kinds.max(initial=-1) + 1)]
    centre, scale = (np.array([np.ma.filled(f(x), 0) for x in parts]) for f in (np.mean, np.std))
    return centre[kinds], np.where(scale > 0, scale, 1)[kinds]


def _units(runs: list[Rows], smoothed: list[Answer], kinds: np.ndarray) -> Units:
    values = np.concatenate([x.value for x in smoothed])
    inputs = np.concatenate([x.inputs for x in runs])
    apart = np.arange(inputs.shape[1])
    return Units(*_centre_and_scale(values, kinds), *_centre_and_scale(inputs, apart))


def _samples(runs: list[Rows], smoothed: list[Answer], units: Units, order: int) -> Samples:
    """From rows whose neighbours are near, and at which the smoother knew every channel well."""
    parts = []
    for rows, found in zip(runs, smoothed, strict=True):
        x, pushes = np.array(found.value - units.centre) / units.scale, units.scaled(rows).inputs
        x[:, np.isnan(x).all(0)] = 0  # A dead channel must not cost the others their rows.
        before, after = rows.dt[1:-1, None], rows.dt[2:, None]
        span = np.maximum(before + after, 1e-9)
        slopes = np.diff(x, axis=0) / np.maximum(rows.dt[1:, None], 1e-9)
        derivatives = (x[2:] - x[:-2]) / span, 2 * np.diff(slopes, axis=0) / span
        now, last = (pushes[1:-1] + pushes[2:]) / 2, (pushes[:-2] + pushes[1:-1]) / 2
        width = np.nan_to_num(found.upper - found.lower)
        sure = (width <= 3 * np.quantile(width, 0.75, axis=0))[1:-1].all(1)
        near = (np.minimum(before, after) > 0.1) & (np.maximum(before, after) <= _LONGEST_STEP[0])
        row = np.ones_like(span), x[1:-1], *derivatives[: order - 1], now, last
        parts.append(np.hstack([*row, derivatives[order - 1]])[sure & near[:, 0]])
    table, channels = np.concatenate(parts), len(units.scale)
    table = table[np.isfinite(table).all(1)].astype(np.float32)
    # A jump, or a spike that was believed, would outweigh all the smooth motion.
    targets = np.abs(table[:, -channels:])
    usual = np.quantile(targets, 0.95, axis=0) if len(table) else 0
    table = table[~ndimage.binary_dilation((targets > _JUMP * usual).any(1), iterations=2)]
    block = min(_BLOCK, len(table) // (2 * _EVERY) + 1)
    fitted = np.arange(len(table)) // block % _EVERY != _EVERY - 1
    return Samples(table[:, :-channels], table[:, -channels:], fitted)


@jax.jit
def _network(variables: Array, targets: Array, key: Array) -> tuple[Array, Array]:
    """One hidden layer, for what no few monomials can describe."""
    size, optimiser = (
        targets.std(0) + 1e-12,
        optax.adamw(optax.cosine_decay_schedule(2e-2, _NETWORK_STEPS), weight_decay=0.02),
    )
    inner = jax.random.normal(key, (_UNITS, variables.shape[1])) / variables.shape[1] ** 0.5
    weights = inner, jnp.zeros((targets.shape[1], _UNITS))

    def loss(weights: tuple[Array, Array], rows: Array) -> Array:
        fit = jnp.tanh(variables[rows] @ weights[0].T) @ weights[1].T
        return jnp.mean((fit - targets[rows] / size) ** 2)

    def update(state: tuple, rows: Array) -> tuple[tuple, None]:
        changes, moments = optimiser.update(jax.grad(loss)(state[0], rows), state[1], state[0])
        return (optax.apply_updates(state[0], changes), moments), None

    batches = jax.random.randint(key, (_NETWORK_STEPS, 256), 0, len(targets))
    inner, outer = jax.lax.scan(update, (weights, optimiser.init(weights)), batches)[0][0]
    return inner, outer * size[:, None]


def _misfit(residuals: np.ndarray, samples: Samples, units: Units) -> float:
    """Of the rows left out, in the readings' own units. A channel's steady drift does not count."""
    left_out = (residuals - residuals[samples.fitted].mean(0))[~samples.fitted] * units.scale
    return float(np.log(np.mean(left_out**2, axis=0) + 1e-300).mean())


def draft(runs: list[Rows], smoothed: list[Answer], order: int, seed: int) -> Draft | None:
    """None if too few rows show every channel at once."""
    channels, best = runs[0].y.shape[1], None
    for layout in [np.arange(channels)[None], *(terms.rings(channels) if order == 1 else ())]:
        units = _units(runs, smoothed, terms.kinds_of(layout))
        samples = _samples(runs, smoothed, units, order)
        if len(samples.targets) < _LEAST_SAMPLES:
            return None
        spread = np.ones(samples.variables.shape[1], np.float32)
        rates = slice(1 + channels, 1 + order * channels)
        spread[rates] = np.sqrt(np.mean(samples.variables[:, rates] ** 2, axis=0)) + 1e-9
        samples = samples._replace(variables=samples.variables / spread)
        structure = terms.structure(samples, layout)
        misfit = _misfit(structure.residuals(samples), samples, units)
        misfit -= np.log(_WORTH_SHARING) * (len(layout) > 1)
        if best is None or misfit < best[0]:
            best = misfit, units, samples, structure, spread
    assert best is not None
    _, units, samples, structure, spread = best

    residuals, count = structure.residuals(samples), len(spread)
    inner, outer = np.zeros((0, count)), np.zeros((channels, 0))
    if count <= _MOST_NETWORK_VARIABLES:
        given = samples.variables[samples.fitted], residuals[samples.fitted].astype(np.float32)
        tried = jax.device_get(_network(*given, jax.random.key(seed)))
        left = residuals - np.tanh(samples.variables @ tried[0].T) @ tried[1].T
        gain = _misfit(left, samples, units) - _misfit(residuals, samples, units)
        if gain < np.log(_WORTH_A_NETWORK):
            (inner, outer), residuals = tried, left

    pairs = list(zip(runs, smoothed, strict=True))
    noise = np.concatenate([np.where(z.accepted(x.y), z.noise, np.nan) for x, z in pairs])
    noise_var = (np.ma.median(np.ma.masked_invalid(noise), axis=0).filled(0) / units.scale) ** 2
    process_var = np.mean(residuals**2, axis=0) + 1e-12
    pace = float(samples.targets.std(0).max() + 1e-12) ** (1 / order)
    states, factors = order * channels, structure.factors.clip(0)
    equations = Equations(
        factors=factors,
        coefficients=structure.coefficients / spread[factors].prod(2),
        inner=inner / spread,
        outer=outer,
        reach=spread * (1.2 * np.abs(samples.variables).max(0) + 0.5),
        process_var=np.concatenate([process_var] * order),
        slip_var=np.full(states, 1e-3),
        noise_var=noise_var + 1e-8,
        start_mean=np.zeros(states),
        start_var=np.zeros(states),
        longest_step=np.asarray(np.clip(_RADIANS / pace, *_LONGEST_STEP)),
    ).anywhere()
    if len(runs) >= FEWEST_RUNS:
        firsts = np.ma.masked_invalid([(x.value[0] - units.centre) / units.scale for x in smoothed])
        equations.start_mean[:channels] = firsts.mean(0).filled(0)
        equations.start_var[:channels] = firsts.var(0).filled(1) * (1 + 8 / len(runs)) + 1e-8
    equations = Equations._make(np.asarray(x, np.float32) for x in equations)
    return Draft(units, equations, structure, samples, spread)
