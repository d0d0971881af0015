"""Runs the streaming preset on the caller's clock."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Int

from filterfm_jax.arrays import Numbers
from filterfm_jax.contract import Params
from filterfm_jax.model.backends.protocol import Traits
from filterfm_jax.model.engines import period as periods
from filterfm_jax.model.engines.protocol import Engine, Results
from filterfm_jax.network.config import StreamingConfig
from filterfm_jax.network.streaming.estimator import Carry, StreamingEstimator
from filterfm_jax.predictors.centring import Sample
from filterfm_jax.predictors.protocol import Lanes


class Clocked(NamedTuple):
    clock: periods.Clock
    carry: Carry
    adapter: Array | None


@dataclasses.dataclass(frozen=True)
class StreamingEngine(Engine[Clocked]):
    config: StreamingConfig
    channels: int
    inputs: int = 0

    @property
    def _estimator(self) -> StreamingEstimator:
        return StreamingEstimator(self.config, self.channels, self.inputs)

    def check(self, steps: int, **given: object) -> None:
        for name in ("max_rate", "on_change") if self.config.revision == 1 else ():
            if given.get(name) is not None:
                raise ValueError(
                    f'This model does not support {name}. The shipped weights "v2" do.'
                )

    def init(self, traits: Traits, period: Lanes) -> Clocked:
        carry = self._estimator.init(*map(jnp.asarray, traits))
        return Clocked(periods.init(period[:: self.channels], self.channels), carry, None)

    def chunk_length(self, lanes: int) -> int:
        """Long enough to hide the call's overhead, and short enough to stay in cache."""
        return self.config.patch_length * min(max(100 // lanes, 1), 13)

    def rows_taken(self, packed: Numbers) -> int:
        return int(self.unpack(packed, self.channels).carry.position)

    def starts_chunk(self, rows_taken: int) -> bool:
        return rows_taken % self.config.patch_length == 0

    def advance(self, params: Params, state: Clocked, rows: Sample) -> tuple[Clocked, Results]:
        estimator, steps = self._estimator, len(rows.value)
        age = state.carry.position + jnp.arange(steps)[:, None]
        intervals = jnp.where(age == 0, jnp.nan, rows.dt[:, :: self.channels])
        clock, (dt, period, retimed) = periods.advance(
            state.clock, intervals, rows, self.config.revision
        )
        dt, retimed, unit = (jnp.repeat(x, self.channels, axis=1) for x in (dt, retimed, period))
        rows = rows._replace(dt=dt, retimed=retimed, period=unit)
        carry, out = (estimator.step if steps == 1 else estimator.patches)(
            params, state.carry, rows
        )
        results = Results(
            origin=out.origin,
            residue=out.residue,
            lower=out.posterior[0],
            value=out.posterior[1],
            upper=out.posterior[2],
            rate=out.rate,
            surprise=out.surprise,
            noise_std=jnp.where(jnp.isnan(out.origin), jnp.nan, out.noise_std),
            prior=out.prior[1],
            prior_width=out.prior[2] - out.prior[0],
            acceleration=jnp.full_like(out.rate, jnp.nan)
            if out.acceleration is None
            else out.acceleration,
            rejected=out.rejected,
            repeat=1.0 * out.repeat,
        )
        adapter, results = self.refine(params, state.adapter, results, rows, age)
        period = jnp.repeat(period, results.rate.shape[1] // period.shape[1], axis=1)
        timed = {
            "rate": results.rate / period,
            "acceleration": results.acceleration / period / period,
        }
        return Clocked(clock, carry, adapter), results._replace(**timed)

    def refine(
        self,
        params: Params,
        hidden: Array | None,
        results: Results,
        rows: Sample,
        age: Int[Array, "steps 1"],
    ) -> tuple[Array | None, Results]:
        """Where a fine-tuned model turns estimates of the channels into those of its states."""
        return hidden, results
