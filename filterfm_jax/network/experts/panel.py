"""Runs every expert on one row, scores them, and reports what they predicted."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from filterfm_jax.network.experts import analogues, field, gauge, lattice, peers, screen, trends
from filterfm_jax.network.experts.gauge import Flags, Lanes, Reading

TEMPORAL = trends.COUNT + lattice.COUNT + analogues.COUNT + 1
"""How many experts use only the past. They come first, and alone make the prior."""
SCORED = TEMPORAL + 4
FAMILIES = {
    "lattice": slice(trends.COUNT, trends.COUNT + lattice.COUNT),
    "analogues": slice(trends.COUNT + lattice.COUNT, TEMPORAL - 1),
    "field": slice(TEMPORAL - 1, TEMPORAL),
    "peers": slice(TEMPORAL, SCORED),
}
_WORST_SCORE = 50.0
_RUNAWAY = 1e11  # A lane starts again well before its squares could overflow.


class Habits(NamedTuple):
    """Running statistics of a channel. The `typical_` ones are means of logs."""

    taken: Lanes
    gap: Lanes
    mean: Lanes
    spread: Lanes
    motion: Lanes
    skew: Lanes
    typical_variance: Lanes
    typical_hint: Lanes
    peer_offsets: Float[Array, "2 lanes"]
    scores: Float[Array, "2 scored lanes"]
    repeats: Lanes


class Memory(NamedTuple):
    """Everything that is in the gauge's unit, and so starts again when that changes."""

    screen: screen.Screen
    trends: trends.Trends
    lattice: lattice.Lattice
    analogues: analogues.Analogues
    level_peers: peers.Sketch
    innovation_peers: peers.Sketch
    habits: Habits


class Panel(NamedTuple):
    gauge: gauge.Gauge
    memory: Memory
    field: field.Field | None
    wraps: Flags


class Evidence(NamedTuple):
    """One row's findings. A reading equals `origin + residue + unit * (anchor + innovation)`.

    `anchor` is the experts' blended prediction. `experts` and `innovation` are measured from it:
    the scored experts, the last two raw readings, and the field's estimate given this row.
    Variances are in `unit` squared.
    """

    origin: Lanes
    residue: Lanes
    unit: Lanes
    anchor: Lanes
    shift: Lanes
    innovation: Lanes
    experts: Float[Array, "experts lanes"]
    scores: Float[Array, "2 scored lanes"]
    velocities: Float[Array, "moving lanes"]
    rate: Lanes
    prior_variance: Lanes
    variance: Lanes
    variances: Float[Array, "3 lanes"]
    growth: Lanes
    hint: Lanes
    dt: Lanes
    gap: Lanes
    taken: Lanes
    present: Flags
    fresh: Flags
    repeat: Flags
    repeats: Lanes
    trust: Lanes
    commotion: Lanes
    from_mean: Lanes
    spread: Lanes
    motion: Lanes
    skew: Lanes
    field_variances: Float[Array, "2 lanes"]
    reflections: Float[Array, "3 lanes"]


def _fresh_memory(lanes: int, channels: int, patch: int) -> Memory:
    zero = jnp.zeros(lanes, jnp.float32)
    habits = Habits._make([zero] * len(Habits._fields))
    offsets, scores = jnp.stack([zero] * 2), jnp.ones((2, SCORED, lanes), jnp.float32)
    return Memory(
        screen.init(lanes),
        trends.init(lanes),
        lattice.init(lanes),
        analogues.init(lanes),
        peers.init(lanes, channels, 1, patch),
        peers.init(lanes, channels, 3, patch),
        habits._replace(typical_hint=zero + jnp.nan, peer_offsets=offsets, scores=scores),
    )


def audible(muted: tuple[str, ...]) -> Float[np.ndarray, "scored 1"]:
    """One for each scored expert, or zero if an ablation mutes its family."""
    mask = np.ones((SCORED, 1), np.float32)
    for family in muted:
        mask[FAMILIES[family]] = 0
    return mask


def init(wraps: Flags, channels: int, patch: int, muted: tuple[str, ...] = ()) -> Panel:
    lanes = len(wraps)
    coupled = channels in field.CHANNELS and "field" not in muted
    learner = field.init(lanes, channels) if coupled else None
    return Panel(gauge.init(lanes), _fresh_memory(lanes, channels, patch), learner, wraps)


def _steady_variance(memory: Memory) -> Lanes:
    return jnp.sqrt(screen.variance(memory.screen)) * jnp.sqrt(memory.screen.variances[2])


def refresh(panel: Panel, steps: Int[Array, ""], channels: int) -> Panel:
    """The work that is due once per patch."""
    memory, habits, learner = panel.memory, panel.memory.habits, panel.field
    if learner is not None:
        known = [habits.taken, habits.mean, habits.spread, habits.motion, _steady_variance(memory)]
        learner = field.refresh(learner, steps, len(memory.level_peers.pending), jnp.stack(known))
    memory = memory._replace(
        level_peers=peers.refresh(memory.level_peers, steps, channels),
        innovation_peers=peers.refresh(memory.innovation_peers, steps, channels),
    )
    return panel._replace(memory=memory, field=learner)


def _blend(weights: Array, values: Array) -> Lanes:
    return (weights * values).sum(0) / weights.sum(0)


def step(
    panel: Panel,
    reading: Reading,
    position: Int[Array, ""],
    channels: int,
    muted: tuple[str, ...] = (),
) -> tuple[Panel, Evidence]:
    """Takes in the stream's row number `position`."""
    memory, habits, learner = panel.memory, panel.memory.habits, panel.field
    slot = position % len(memory.level_peers.pending)
    meter, measured = gauge.measure(panel.gauge, reading, panel.wraps)
    fresh = measured.fresh
    count = jnp.minimum(habits.taken + fresh, 1e4)

    def toward(old: Array, new: Array, span: Array | float) -> Array:
        """A running mean of the fresh readings: all of them at first, later the last `span`."""
        return old + fresh * (new - old) / jnp.clip(count, 1, span)

    prior_variance = screen.variance(memory.screen)
    bank = trends.predict(memory.trends, reading.dt, habits.gap)
    baseline = bank.level[trends.BASELINE]
    by_analogy = analogues.predict(memory.analogues, prior_variance)
    by_lattice = lattice.predict(memory.lattice, prior_variance)
    before = after = field.silence(len(fresh))
    if learner is not None:
        learner = field.predict(learner, _steady_variance(memory), reading.dt)
        before = field.guess(learner)
    temporal = jnp.concatenate([bank.level, baseline + by_lattice, baseline + by_analogy])
    merit = jnp.log(habits.scores[1, :TEMPORAL] + 0.1 * habits.scores[0, :TEMPORAL] + 1e-6)
    merit += 10 * (1 - audible(muted)[:TEMPORAL])
    lead = (merit[:-1].min(0) - merit).clip(max=1)
    weights = jnp.exp(jnp.minimum(2 + habits.taken / 2, 16) * lead) + 1e-20
    # Where there is no field, its place is taken by the blend of the other experts.
    others = _blend(weights[:-1], temporal)
    by_field = jnp.where(before.active, before.level, others)
    anchor = others + weights[-1] / weights.sum(0) * (by_field - others)
    temporal = jnp.concatenate([temporal, by_field[None]])
    rate = _blend(weights[: trends.COUNT], bank.velocity)

    hinted = jnp.isfinite(reading.noise_std)
    log_hint = jnp.log(jnp.where(hinted, reading.noise_std, 1) + 1e-30)
    typical_hint = jnp.where(jnp.isnan(habits.typical_hint), log_hint, habits.typical_hint)
    noise = jnp.exp(2 * hinted * jnp.clip(log_hint - typical_hint, -3, 5))
    log_variance = jnp.log(_blend(weights[: trends.COUNT], bank.ll) + noise)
    growth = jnp.where(habits.taken > 0, jnp.exp(log_variance - habits.typical_variance), 1)
    growth = jnp.maximum(growth, 0.25)

    verdict = screen.judge(memory.screen, measured, anchor, growth, channels)
    screened = screen.update(memory.screen, measured, verdict, growth)
    variance = screen.variance(screened)
    clean = anchor + verdict.innovation

    centred = clean - habits.mean
    level_peers, by_level = peers.observe(memory.level_peers, centred[None], fresh, slot, channels)
    situation = jnp.stack([verdict.innovation / jnp.sqrt(growth), anchor - habits.mean, rate])
    innovation_peers, by_innovation = peers.observe(
        memory.innovation_peers, situation, fresh, slot, channels
    )
    by_level += habits.mean
    by_peers = [by_level[None], by_level + habits.peer_offsets, (anchor + by_innovation)[None]]
    scored = jnp.concatenate([temporal, *by_peers])
    errors = jnp.minimum((clean - scored) ** 2 / (variance * growth), _WORST_SCORE)

    # Where a reading becomes the origin, every level moves with it, except by a level shift.
    moved = verdict.trusted * jnp.where(verdict.shift == 0, measured.step, anchor)
    bank = trends.update(bank, clean, noise, fresh)
    rate = _blend(weights[: trends.COUNT], bank.velocity)
    motion = toward(habits.motion, rate**2, peers.MEMORY)
    if learner is not None:
        # A doubted reading is left out: its stand-in, the prediction, would pass for evidence.
        taken = jnp.where(verdict.trusted, clean, jnp.nan)
        learner = field.update(
            learner, taken, noise * _steady_variance(memory), reading.dt, position
        )
        after = field.guess(learner)
        learner = field.shifted(learner, moved)
    spread = toward(habits.spread, centred**2, peers.MEMORY)
    offset_spans, score_spans = jnp.array([[16.0], [4.0]]), jnp.array([[[12.0]], [[200.0]]])
    updated = Memory(
        screen=screened,
        trends=bank._replace(level=bank.level - moved),
        lattice=lattice.update(memory.lattice, clean - baseline, variance, fresh),
        analogues=analogues.update(memory.analogues, clean - baseline, by_analogy, fresh),
        level_peers=level_peers,
        innovation_peers=innovation_peers,
        habits=Habits(
            taken=count,
            gap=jnp.where(fresh, 0, habits.gap + reading.dt),
            mean=habits.mean + fresh * centred / jnp.minimum(count + 1, peers.MEMORY) - moved,
            spread=spread,
            motion=motion,
            skew=toward(habits.skew, jnp.clip(centred / jnp.sqrt(spread + 1e-20), -4, 4) ** 3, 200),
            typical_variance=toward(
                habits.typical_variance, log_variance, 1 + count.clip(0, 96) / 4
            ),
            typical_hint=jnp.where(hinted, toward(typical_hint, log_hint, 48), habits.typical_hint),
            peer_offsets=toward(habits.peer_offsets, clean - by_level, offset_spans),
            scores=toward(habits.scores, errors, score_spans),
            repeats=habits.repeats + measured.present * (measured.repeat - habits.repeats) / 16,
        ),
    )
    field_level = jnp.where(after.active, after.level, anchor)
    field_rate = jnp.where(after.active, after.velocity, rate)
    evidence = Evidence(
        origin=meter.origin,
        residue=meter.origin_residue,
        unit=meter.unit,
        anchor=anchor,
        shift=verdict.shift,
        innovation=measured.present * (measured.step - anchor),
        experts=jnp.concatenate([scored, memory.screen.recent, field_level[None]]) - anchor,
        scores=updated.habits.scores,
        velocities=jnp.concatenate([bank.velocity[trends.MOVING], field_rate[None]]),
        rate=rate,
        prior_variance=prior_variance,
        variance=variance,
        variances=screened.variances,
        growth=growth,
        hint=reading.noise_std,
        dt=reading.dt,
        gap=habits.gap,
        taken=count,
        present=measured.present,
        fresh=fresh,
        repeat=measured.repeat,
        repeats=habits.repeats,
        trust=verdict.trust,
        commotion=verdict.commotion,
        from_mean=anchor - habits.mean,
        spread=spread,
        motion=motion,
        skew=habits.skew,
        field_variances=jnp.stack([before.variance, after.variance]),
        reflections=memory.lattice.forward_gain[:3],
    )

    spoiled, true_step = screen.false_start(screened)
    meter = gauge.move_origin(meter, reading, verdict.trusted)
    meter = meter._replace(unit=jnp.where(spoiled, meter.unit * true_step, meter.unit))
    # Until a channel first changes, each of its readings counts as its first.
    restart = spoiled | (measured.present & ~measured.awake) | ~(jnp.abs(anchor) < _RUNAWAY)
    blank = _fresh_memory(len(fresh), channels, len(level_peers.pending))

    def restarted() -> tuple[Memory, field.Field | None]:
        rest = None if learner is None else field.without(learner, restart)
        return jax.tree.map(functools.partial(jnp.where, restart), blank, updated), rest

    # The branch is rare, and fusing its select into every update makes them 2.5 times slower.
    kept = jax.lax.cond(restart.any(), restarted, lambda: (updated, learner))
    return Panel(meter, kept[0], kept[1], panel.wraps), evidence
