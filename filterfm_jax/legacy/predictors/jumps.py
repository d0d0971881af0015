"""How a channel's jumps have turned out so far, from which the network judges the next one.

A reading that the outlier gate rejects may be a glitch, the start of a step, or a brief real peak.
Steps last, and real peaks come back at about the same interval and size.
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from filterfm_jax.legacy.constants import GLITCHY, IRREGULAR, MOST_COUNTED, YOUNG
from filterfm_jax.legacy.predictors.arithmetic import quotient
from filterfm_jax.legacy.predictors.centring import Centred
from filterfm_jax.legacy.predictors.outlier_gate import Verdict
from filterfm_jax.legacy.predictors.protocol import Flags, Signals


class JumpState(NamedTuple):
    """Sizes are in the channel's unit.

    Attributes:
        steps: A fading count of the jumps that lasted, and `spikes` of those that did not.
        open: Whether the latest jump has yet to be counted as either.
        since: Periods since it began, and `interval` those between it and the one before.
        size: Its first innovation, and `latest` the innovation of the last reading.
        irregular: Running means of how much the interval, and the size, differ from jump to jump.
        quantum: The smallest change lately, and `single` the share of changes that are that small.
    """

    steps: Signals
    spikes: Signals
    open: Signals
    since: Signals
    interval: Signals
    size: Signals
    latest: Signals
    irregular: Float[Array, "2 signals"]
    quantum: Signals
    single: Signals


@dataclasses.dataclass(frozen=True, kw_only=True)
class JumpHistory:
    """Turns a channel's jumps, and the steps of a coarse converter, into features.

    Attributes:
        span: The jumps over which the history fades.
        duration: The periods after its start for which wild readings belong to the same jump.
        change_span: The changes over which a quantised sensor is recognised.
    """

    span: float = 8.0
    duration: float = 4.0
    change_span: float = 12.0

    def init(self, signals: int) -> JumpState:
        zero = jnp.zeros(signals, jnp.float32)
        blank = JumpState._make([zero] * len(JumpState._fields))
        return blank._replace(
            since=zero + MOST_COUNTED,
            irregular=jnp.stack([zero + 1] * 2),
            quantum=zero + MOST_COUNTED,
        )

    def expect(self, state: JumpState, taken: Signals) -> tuple[Signals, Flags]:
        """For how many more readings to doubt a jump, and whether to disbelieve this one outright.

        Spikes at random times are glitches, however alike they are.
        """
        at_random = state.irregular[0] > IRREGULAR
        glitchy = at_random & (state.spikes > GLITCHY[0] + 2 * state.steps)
        frequent = jnp.maximum(state.interval, state.since) < GLITCHY[1]
        lone = (state.steps <= state.spikes / 2) & ((state.since > self.duration) | (taken < YOUNG))
        return (glitchy & frequent) * GLITCHY[2], glitchy | (at_random & lone)

    def update(
        self,
        state: JumpState,
        centred: Centred,
        verdict: Verdict,
        blend: Signals,
        dt: Signals,
        noise: Signals,
    ) -> tuple[JumpState, Float[Array, "features signals"]]:
        """Also returns the features of this row."""
        innovation = jnp.where(centred.fresh, centred.step - blend, 0)
        wild, since = (
            centred.fresh & (verdict.trust < 0.5),
            jnp.minimum(state.since + dt, MOST_COUNTED),
        )
        begins, lasted = wild & (since > self.duration), (state.open > 0) & (verdict.shift != 0)
        recurs = verdict.sudden & (since > self.duration)  # A foreseen jump keeps the rhythm too.
        passed = (state.open > 0) & ~lasted & (since > self.duration)
        keep = 1 - (lasted | passed) / self.span

        def unlike(a: Signals, b: Signals) -> Signals:
            return quotient(jnp.abs(a - b), jnp.abs(a) + jnp.abs(b) + 1e-20)

        # The gain spreads the intervals of a heartbeat, a few percent apart, over the range.
        off = jnp.stack(
            [4 * unlike(since, state.interval), 2 * unlike(innovation, state.size)]
        ).clip(max=1)
        seen = state.steps + state.spikes
        rate = recurs * (seen > 0) / jnp.clip(seen, 2, self.span)
        changed, change = (
            verdict.trusted & ~centred.repeat & (centred.step != 0),
            jnp.abs(centred.step),
        )
        single = jnp.abs(change - state.quantum) < 0.02 * change
        updated = JumpState(
            steps=keep * state.steps + lasted,
            spikes=keep * state.spikes + passed,
            open=jnp.where(begins, 1.0, state.open * ~(lasted | passed)),
            since=jnp.where(recurs, 0, since),
            interval=jnp.where(recurs, since, state.interval),
            size=jnp.where(recurs, innovation, state.size),
            latest=jnp.where(centred.fresh, innovation - verdict.shift, state.latest),
            irregular=state.irregular + rate * (off - state.irregular),
            quantum=jnp.where(changed, jnp.minimum(1.01 * state.quantum, change), state.quantum),
            single=state.single + changed * (single - state.single) / self.change_span,
        )
        features = [
            jnp.log1p(updated.steps),
            jnp.log1p(updated.spikes),
            wild,
            begins,
            wild * (1 - 2 * unlike(innovation, state.latest)),
            wild * (1 - 2 * unlike(jnp.abs(innovation), jnp.abs(state.size))),
            wild * jnp.sign(innovation * state.size),
            wild * jnp.log1p(jnp.abs(innovation) / noise) / 3,
            wild * (1 - 2 * off[0]),
            *(2 - 2 * updated.irregular),
            jnp.log1p(updated.since) / 4 - 1,
            1 - off[0],
            2 * updated.single,
            changed & single,
            jnp.log(jnp.clip(updated.quantum / noise, 0.05, 20)) / 2,
        ]
        return updated, jnp.stack([x.astype(jnp.float32) for x in features])
