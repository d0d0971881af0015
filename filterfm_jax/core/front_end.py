"""One row's way from the readings to the network. No part of it has weights."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from filterfm_jax.core import bank as banks
from filterfm_jax.core import clock, features, gate, inputs, intake, jumps, spectrum, tones
from filterfm_jax.core.arithmetic import chosen
from filterfm_jax.core.bank import Bank, Findings
from filterfm_jax.core.clock import MOST_BRIDGED, Tick
from filterfm_jax.core.config import CoreConfig
from filterfm_jax.core.intake import PerChannel, Sample
from filterfm_jax.core.observation import Observation
from filterfm_jax.core.predictors.trend_filters import FIRST_ACCELERATING, FIRST_MOVING, TRENDS
from filterfm_jax.core.state import State

CLEARLY_WILD = 3.0  # In the gate's limits. Where outliers are expected, such a jump has to recur.


class Row(NamedTuple):
    """A `residue` is what float32 rounded off a value that the caller had in float64."""

    value: PerChannel
    residue: PerChannel
    dt: Float[Array, ""]
    noise_std: PerChannel
    inputs: Float[Array, "inputs"]
    input_residues: Float[Array, "inputs"]


class Notes(NamedTuple):
    """What the output needs of a row, beyond what the network sees."""

    sample: Sample
    miss: PerChannel
    tones: PerChannel
    tick: Tick


def _bridged(config: CoreConfig, bank: Bank, x: Sample, tick: Tick) -> tuple[Bank, Sample]:
    """Takes the predictors through the rows that a regular clock has dropped, as empty ones."""
    c, one, nothing = bank.channels, jnp.ones_like(x.step), jnp.nan * bank.inputs.last
    each = (1 - c.told.on_change) / c.intake.rows_per_reading.clip(1)
    empty = x._replace(fresh=one < 0, by_stamps=each, by_rows=each)
    empty = empty._replace(stamps_rescale=one, rows_rescale=one, relative_noise=one)

    def passed(bank: Bank) -> Bank:
        bank = bank._replace(inputs=inputs.step(bank.inputs, nothing, nothing))
        return banks.step(config.predictors, bank, empty)[0]

    def row(index: Array, bank: Bank) -> Bank:
        return jax.lax.cond(index < tick.dropped, passed, lambda kept: kept, bank)

    # A loop of fixed length can be differentiated.
    bank = jax.lax.cond(
        tick.dropped > 0, lambda: jax.lax.fori_loop(0, MOST_BRIDGED, row, bank), lambda: bank
    )
    by_stamps, by_rows = ((t - tick.dropped * each).clip(0) for t in (x.by_stamps, x.by_rows))
    return bank, x._replace(by_stamps=by_stamps, by_rows=by_rows)


def _observed(
    config: CoreConfig, bank: Bank, x: Sample, found: Findings, dt: PerChannel, rescale: PerChannel
) -> tuple[Bank, Observation]:
    c, verdict, belief = bank.channels, found.verdict, found.belief
    scale, origin_step = c.gate.scale(x), verdict.trusted * x.step
    predictions = TRENDS + sum(predictor.predictions for predictor in config.predictors)
    by_estimate, best = features.of_estimates(bank.scores, predictions, x, found, scale)
    drift = found.rate * jnp.minimum(dt, 1)
    expected = c.told.outliers > 0
    doubted = expected & ~verdict.trusted & (jnp.abs(verdict.miss) > CLEARLY_WILD * verdict.limit)
    history, of_jumps = jumps.step(c.jumps, x, verdict, found.blend, drift, dt, scale, expected)
    columns = [by_estimate.reshape(len(dt), -1), features.of_sample(c, x, found, dt, best)]
    columns += [of_jumps, spectrum.features(c.spectrum), found.features]
    if config.pooled:
        columns += [features.of_series(by_estimate[:, 2], x, found, scale, len(bank.inputs.last))]
    seen = Observation(
        origin=c.intake.origin,
        origin_residue=c.intake.origin_residue,
        unit=c.intake.unit,
        stride=c.intake.stride,
        restart=1.0 * x.asleep,
        standing=1.0 * (doubted | (~x.fresh & (x.by_stamps == 0))),
        fresh=1.0 * x.fresh,
        wild=1.0 * verdict.wild,
        reading=x.step,
        blend=found.blend,
        trend=(found.weights * belief.level).sum(1),
        rate=(found.weights * belief.velocity).sum(1),
        scale=scale,
        growth=found.growth,
        dt=dt,
        elapsed=found.elapsed,
        rescale=rescale,
        low=found.low,
        high=found.high,
        origin_step=origin_step,
        rates=belief.velocity[:, FIRST_MOVING:],
        accelerations=belief.acceleration[:, FIRST_ACCELERATING:],
        levels=jnp.hstack([belief.level, found.estimates[:, TRENDS:]]),
        features=jnp.hstack(columns),
    )
    moved = c.intake._replace(origin=c.intake.last, origin_residue=c.intake.last_residue)
    moved = chosen(verdict.trusted, moved, c.intake)
    c = c._replace(
        intake=moved._replace(unit=~gate.is_lost(c.gate, x, verdict) * moved.unit),
        gate=c.gate._replace(low=c.gate.low - origin_step, high=c.gate.high - origin_step),
        jumps=history._replace(before=history.before - origin_step),
    )
    return bank._replace(channels=c), seen


def observe(
    config: CoreConfig, state: State, row: Row, even: bool
) -> tuple[State, Observation, Notes]:
    """`even` promises that no row is dropped, which halves the code to be compiled."""
    timing, tick = clock.step(state.clock, jax.lax.stop_gradient(row.dt))
    c, value, residue = state.bank.channels, row.value, row.residue
    lines, removed = state.tones, jnp.zeros_like(value)
    if lines is not None:
        lines, removed, value, residue = tones.step(
            lines, value, residue, tick.interval, c.told.wraps
        )
    taken, x = intake.step(c.intake, c.told, tick, value, residue, row.noise_std)
    bank = banks.restarted(state.bank._replace(channels=c._replace(intake=taken)), x)
    by_rows, by_stamps = (x.by_rows, x.rows_rescale), (x.by_stamps, x.stamps_rescale)
    dt, rescale = chosen(bank.channels.trends.even, by_rows, by_stamps)
    if not even:
        bank, x = _bridged(config, bank, x, tick)
    bank = bank._replace(inputs=inputs.step(bank.inputs, row.inputs, row.input_residues))
    bank, found = banks.step(config.predictors, bank, x)
    bank, seen = _observed(config, bank, x, found, dt, rescale)
    notes = Notes(x, found.verdict.miss, removed, tick)
    return state._replace(clock=timing, bank=bank, tones=lines), seen, notes
