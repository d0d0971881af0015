"""Applies the options that act after the network, and goes back to the caller's units."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from filterfm_jax.core import bandwidth, steadiness
from filterfm_jax.core.arithmetic import chosen
from filterfm_jax.core.front_end import Notes
from filterfm_jax.core.intake import PerChannel
from filterfm_jax.core.network import Readout
from filterfm_jax.core.observation import Observation
from filterfm_jax.core.state import Output, State

ALARM_DEVIATIONS = 3.0
BAND_DEVIATIONS = 1.28155157
FOLLOWED = 0.25  # A wild reading counts as rejected from this share of the way back from it.


class Fields(NamedTuple):
    """An anchor in two halves, and those of an `Answer`, whose levels are measured from it."""

    anchor: PerChannel
    anchor_residue: PerChannel
    value: PerChannel
    lower: PerChannel
    upper: PerChannel
    rate: PerChannel
    surprise: PerChannel
    acceleration: PerChannel
    noise: PerChannel
    rejected: PerChannel
    repeat: PerChannel
    prior: PerChannel
    prior_width: PerChannel
    rate_reach: PerChannel
    noise_time: PerChannel
    tones: PerChannel
    period: PerChannel


def _with_options(state: State, found: Readout, seen: Observation) -> tuple[Output, Readout]:
    told, moving = state.bank.channels.told, 1 - state.bank.channels.told.on_change
    low_pass, steady = jax.tree.map(lambda x: x * (1 - seen.restart), state.output)
    stilled = {
        name: moving * getattr(found, name) for name in ("rate", "acceleration", "rate_reach")
    }
    found = found._replace(**stilled)
    limited = bandwidth.step(low_pass, found, seen, told.bandwidth)
    low_pass, found = chosen(told.bandwidth > 0, limited, (low_pass, found))
    calmed = steadiness.step(
        steady, found, seen, jnp.where(told.steadiness > 0, told.steadiness, 1)
    )
    steady, found = chosen(told.steadiness > 0, calmed, (steady, found))
    return Output(low_pass, steady), found


def finish(state: State, found: Readout, seen: Observation, notes: Notes) -> tuple[State, Fields]:
    x, intake, wild = notes.sample, state.bank.channels.intake, seen.wild > 0
    away = wild * jnp.abs((seen.reading - found.level) / jnp.where(wild, notes.miss, 1))
    kept, found = _with_options(state, found, seen)

    # A level is measured from the reading or the origin, whichever is nearer, for precision.
    near = ~x.awake | (jnp.abs(found.level - seen.reading) <= jnp.abs(found.level))
    origin = jnp.asarray(seen.origin), jnp.asarray(seen.origin_residue)
    anchor = chosen(near, (intake.last, intake.last_residue), origin)
    unread, offset = jnp.where(intake.run > 0, 0, jnp.nan), near * seen.reading
    unit, size, stride = jnp.asarray(seen.unit), jnp.abs(seen.unit), seen.stride
    value = unit * (found.level - offset)
    hint = ~x.awake * x.hint.clip(0)  # Until a channel changes, only the caller knows its noise.
    reach = size * found.reach + BAND_DEVIATIONS * hint
    surprise = ALARM_DEVIATIONS * jnp.sign(unit) * (seen.reading - found.prior) / found.alarm
    return state._replace(output=kept), Fields(
        anchor=anchor[0] + unread,
        anchor_residue=anchor[1],
        value=value,
        lower=value - reach,
        upper=value + reach,
        rate=unit * found.rate / stride + unread,
        surprise=jnp.where(x.present, surprise, jnp.nan),
        acceleration=unit * (found.acceleration / stride) / stride + unread,
        noise=size * found.noise + hint + unread,
        rejected=jnp.where(x.refused, 1, ((away - FOLLOWED) / (1 - 2 * FOLLOWED)).clip(0, 1)),
        repeat=1.0 * x.repeat,
        prior=unit * (found.prior - offset),
        prior_width=2 * size * found.prior_reach * (1 - seen.restart),
        rate_reach=size * found.rate_reach / stride + unread,
        noise_time=stride * found.noise_time + unread,
        tones=notes.tones,
        period=jnp.full_like(value, notes.tick.period),
    )
