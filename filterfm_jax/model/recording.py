"""A whole record, checked and bound to a model, and the three ways of estimating over it."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from filterfm_jax import arrays
from filterfm_jax.contract import Estimate
from filterfm_jax.model import driver, options, smoothing
from filterfm_jax.model.engine import NOISE, Engine, as_estimate

MAX_FORECAST = 1_000_000


@dataclasses.dataclass(frozen=True)
class Recording:
    """Arrays are NumPy's, or JAX's while being traced. `advance` hears of finished rows."""

    engine: Engine
    params: Any
    y: Any
    dt: Any
    hint: Any
    wraps: Bool[np.ndarray, "channels"]
    period: Any
    shape: tuple[int, ...]
    advance: Callable[[int], object] = lambda rows: None

    @classmethod
    def checked(
        cls,
        engine_for: Callable[[int], Engine],
        params: Any,
        y: Any,
        times: Any,
        period: Any,
        noise_std: Any,
        angles: Iterable[int],
    ) -> "Recording":
        y, shape = arrays.as_batch(y)
        series, steps, channels = y.shape
        options.checked_count(channels, "the number of channels in y", options.MAX_CHANNELS)
        engine, wraps = engine_for(channels), options.angle_mask(angles, channels)
        engine.check(
            steps, times=times, period=period, noise_std=noise_std, angles=wraps.any() or None
        )
        if len(shape) == 1 and np.shape(noise_std) == (1,):
            noise_std = noise_std[0]
        dt, hint = options.intervals(times, series, steps), options.noise_hint(noise_std, shape)
        period = options.checked_period(period)
        return cls(engine, params, y, dt, hint.reshape(y.shape), wraps, period, shape)

    @property
    def _traced(self) -> bool:
        return arrays.is_traced(self.params, self.y, self.dt, self.hint, self.period)

    def _results(self, keep: Callable[[Any], Any] = lambda results: results) -> Any:
        if self._traced:
            narrowed = (jnp.asarray(x, jnp.float32) for x in (self.y, self.dt, self.hint))
            period = jnp.float32(self.period)
            return keep(driver.run_traced(self.engine, self.params, *narrowed, self.wraps, period))
        inputs = self.engine, self.params, self.y, self.dt, self.hint, self.wraps, self.period
        return driver.run_on_host(*inputs, self.advance, keep)

    def _estimate(self, results: Any) -> Estimate:
        return as_estimate(results, self.engine.states, self.y.shape[2])

    def _shaped(self, estimate: Estimate) -> Estimate:
        return jax.tree.map(lambda x: arrays.like_input(x, self.shape), estimate)

    def filtered(self) -> tuple[Estimate, Float[np.ndarray, "series steps channels"]]:
        """The causal estimates, and the estimated noise of each reading."""
        channels = self.y.shape[2]
        found, noise = self._results(lambda x: (self._estimate(x), x[:, :, NOISE, :channels]))
        return self._shaped(found), noise

    def smoothed(self) -> tuple[Estimate, Float[np.ndarray, "series steps channels"]]:
        self.engine.check(0, smoothing=True)
        if self._traced:
            raise TypeError("smooth runs on the host, so it cannot be used under jit or vmap.")
        dt = np.roll(self.dt[:, ::-1], 1, axis=1)  # The interval before a row is now the one after.
        backward = dataclasses.replace(self, y=self.y[:, ::-1], dt=dt, hint=self.hint[:, ::-1])
        results = self._results()
        estimate = smoothing.combine(self.y, results, backward._results(), self.wraps)
        return self._shaped(estimate), results[:, :, NOISE]

    def forecast(self, steps: int) -> Estimate:
        """Filters on through `steps` empty rows, and lets the band only widen."""
        steps = options.checked_count(steps, "steps", MAX_FORECAST)
        self.engine.check(self.y.shape[1] + steps)

        def extended(x: Any) -> Any:
            padding = ((0, 0), (0, steps), (0, 0))[: x.ndim]
            return arrays.namespace(x).pad(x, padding, constant_values=np.nan)

        longer = {name: extended(getattr(self, name)) for name in ("y", "dt", "hint")}
        found = self._estimate(dataclasses.replace(self, **longer)._results()[:, -steps:])
        widest = arrays.namespace(found).maximum.accumulate
        lower = found.value - widest(found.value - found.lower, axis=1)
        upper = found.value + widest(found.upper - found.value, axis=1)
        return self._shaped(dataclasses.replace(found, lower=lower, upper=upper))
