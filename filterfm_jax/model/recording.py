"""A whole record, checked and bound to a model, and the three ways of estimating over it.

Arrays, DataFrames and files all reach the model through this.
"""

import dataclasses
from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from tqdm import tqdm

from filterfm_jax import arrays
from filterfm_jax.arrays import Numbers
from filterfm_jax.contract import Estimate, Params
from filterfm_jax.intervals import rhythm
from filterfm_jax.model import driver, options, smoothing
from filterfm_jax.model import quaternions as rotations
from filterfm_jax.model.driver import Inputs, Kept
from filterfm_jax.model.engines import engine_for
from filterfm_jax.model.engines.period import ODD_START, far
from filterfm_jax.model.engines.protocol import Engine, Results
from filterfm_jax.model.storage import Weights

MAX_FORECAST = 1_000_000

Noise = Float[Numbers, "series steps channels"]


@dataclasses.dataclass(frozen=True)
class Recording:
    """`shape` is that of the caller's readings. `progress` counts the rows that are finished."""

    engine: Engine
    params: Params
    inputs: Inputs
    shape: tuple[int, ...]
    quaternions: rotations.Groups
    progress: tqdm | None

    @classmethod
    def checked(
        cls,
        weights: Weights,
        y: object,
        times: object = None,
        period: object = None,
        noise_std: object = None,
        angles: Iterable[int | np.generic] = (),
        quaternions: Iterable[Iterable[int]] = (),
        progress: tqdm | None = None,
    ) -> "Recording":
        batch, shape = arrays.as_batch(y)
        series, steps, channels = batch.shape
        options.checked_count(channels, "the number of channels in y", options.MAX_CHANNELS)
        options.check_scale(batch)
        options.warn_of_index(y, times)
        engine, wraps = engine_for(weights.config, channels), options.angle_mask(angles, channels)
        groups, period = rotations.checked(quaternions, wraps), weights.period(period)
        given = {"times": times, "period": period, "noise_std": noise_std}
        engine.check(steps, **given, angles=wraps.any() or None, quaternions=groups or None)
        if groups:
            batch = rotations.aligned(batch, groups, np.zeros((series, len(groups), 4)))[1]
        hint = arrays.as_floats(np.nan if noise_std is None else noise_std, "noise_std")
        hint = hint[0] if len(shape) == 1 and hint.shape == (1,) else hint
        usual = options.checked_period(period)
        inputs = Inputs(
            y=batch,
            dt=options.intervals(times, series, steps),
            noise_std=options.noise_hint(hint, shape).reshape(batch.shape),
            period=arrays.namespace(usual).broadcast_to(usual, series),
            wraps=wraps,
        )
        return cls(engine, weights.params, inputs, shape, groups, progress)

    def _run(self, inputs: Inputs, keep: Callable[[Results], Kept]) -> Kept:
        if arrays.is_traced(self.params, inputs):
            narrowed = Inputs._make([*map(jnp.float32, inputs[:-1]), inputs.wraps])
            return keep(driver.run_traced(self.engine, self.params, narrowed))
        return driver.run_on_host(self.engine, self.params, inputs, keep, self.progress)

    def _estimate(self, results: Results) -> Estimate:
        return results.estimate(self.engine.states, self.engine.channels)

    def _finished(self, estimate: Estimate) -> Estimate:
        estimate = rotations.normalised(estimate, self.quaternions)
        return jax.tree.map(lambda x: arrays.like_input(x, self.shape), estimate)

    def filtered(self) -> tuple[Estimate, Noise]:
        """The causal estimates, and the estimated noise of each reading."""
        channels = self.engine.channels
        found, noise = self._run(
            self.inputs, lambda x: (self._estimate(x), x.noise_std[..., :channels])
        )
        return self._finished(found), noise

    def smoothed(self) -> tuple[Estimate, Noise]:
        self.engine.check(0, smoothing=True)
        if arrays.is_traced(self.params, self.inputs):
            raise TypeError("smooth runs on the host, so it cannot be used under jit or vmap.")
        y, dt, hint, period, wraps = map(np.asarray, self.inputs)
        free, passes = np.isnan(period), []
        found = rhythm(dt)  # Only the readings can tell the period of bursts.
        period = np.where(free & ~found.in_bursts, found.median, period)
        after = np.roll(dt[:, ::-1], 1, axis=1)  # The interval before a row is now the one after.
        for order, intervals in ((1, dt.copy()), (-1, after)):
            # As in `filter`, an odd first interval is one period, and so sets no scale.
            first = intervals[:, 1:2]
            first[free[:, None] & (first > 0) & far(first, period[:, None], ODD_START)] = np.nan
            inputs = Inputs(y[:, ::order], intervals, hint[:, ::order], period, wraps)
            passes.append(self._run(inputs, lambda results: results))
        forward, backward = passes
        return self._finished(smoothing.combine(y, forward, backward, wraps)), forward.noise_std

    def forecast(self, steps: int, interval: float = np.nan) -> Estimate:
        """Filters `steps` empty rows, a period apart by default. The band only widens."""
        steps = options.checked_count(steps, "steps", MAX_FORECAST)
        self.engine.check(self.inputs.y.shape[1] + steps)

        def extended(x: Numbers, fill: float = np.nan) -> Numbers:
            padding = ((0, 0), (0, steps), (0, 0))[: x.ndim]
            return arrays.namespace(x).pad(x, padding, constant_values=fill)

        y, dt, hint, period, wraps = self.inputs
        results = self._run(
            Inputs(extended(y), extended(dt, interval), extended(hint), period, wraps), tuple
        )
        found = self._estimate(Results(*(x[:, -steps:] for x in results)))
        widest = arrays.namespace(found).maximum.accumulate
        lower = found.value - widest(found.value - found.lower, axis=1)
        upper = found.value + widest(found.upper - found.value, axis=1)
        return self._finished(dataclasses.replace(found, lower=lower, upper=upper))
