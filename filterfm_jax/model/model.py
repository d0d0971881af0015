"""The front door: `load` a model, then `filter` a recording or `step` through a stream."""

import dataclasses
import functools
import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float

from filterfm_jax import arrays
from filterfm_jax.contract import Estimate
from filterfm_jax.model import driver, options, storage
from filterfm_jax.model.engine import Engine, as_estimate, as_rows, default_settings
from filterfm_jax.model.recording import Recording
from filterfm_jax.model.state import StreamState, read_state, write_state
from filterfm_jax.model.streaming import StreamingEngine
from filterfm_jax.model.tuned import TunedEngine
from filterfm_jax.model.windowed import WindowedEngine
from filterfm_jax.network.config import PaperConfig, TunedConfig
from filterfm_jax.network.stream import Stream

if TYPE_CHECKING:
    import pandas as pd


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A trained filter. It is immutable and a pytree, and its methods are pure.

    Called bare, they return NumPy float64 arrays. Under `jit`, `vmap` or `scan` they return JAX
    float32 arrays.
    """

    params: dict[str, Any]
    config: storage.Config = dataclasses.field(metadata={"static": True})
    fingerprint: str = dataclasses.field(metadata={"static": True})

    def __repr__(self) -> str:
        return f"Model(weights {self.fingerprint}, {type(self.config).__name__})"

    def filter(
        self,
        y: Float[ArrayLike, "..."],
        *,
        times: ArrayLike | None = None,
        period: float | None = None,
        noise_std: ArrayLike | None = None,
        angles: Iterable[int] = (),
    ) -> Estimate:
        """Estimates the state at every row, from that row and the ones before it.

        Args:
            y: Readings of shape [T], [T, M] or [B, T, M]. NaN, infinite and masked values count
                as no reading.
            times: When each row was read, as [T] or [B, T]; evenly spaced by default.
            period: The usual time between rows. By default it is the first positive interval, or
                the one that a fine-tuned model learned at.
            noise_std: The readings' noise: a scalar, [M] or [T, M], with NaN for unknown.
            angles: The channels that wrap around, in radians.
        """
        return record(self, y, times, period, noise_std, angles).filtered()[0]

    def smooth(
        self,
        y: Float[ArrayLike, "..."],
        *,
        times: ArrayLike | None = None,
        period: float | None = None,
        noise_std: ArrayLike | None = None,
        angles: Iterable[int] = (),
    ) -> Estimate:
        """Like `filter`, but also uses later rows, and so is not causal. It cannot be traced."""
        return record(self, y, times, period, noise_std, angles).smoothed()[0]

    def filter_frame(
        self,
        df: "pd.DataFrame",
        time: Hashable | None = None,
        group: Hashable | None = None,
        *,
        columns: Sequence[Hashable] | None = None,
        noise_std: float | Mapping[Any, float] | None = None,
        angles: Sequence[Hashable] = (),
    ) -> "pd.DataFrame":
        """A copy of `df` with `NAME_est`, `NAME_q10` and `NAME_q90` for each numeric column.

        Args:
            df: The table. Its index and row order are kept.
            time: The time column; by default an index of times, or a column that looks like one.
            group: A column that tells separate series apart.
            columns: The columns to filter; by default all numeric ones but row counters.
            noise_std: The readings' noise, for all columns or by name.
            angles: The columns that wrap around, in radians.
        """
        from filterfm_jax.model import frames  # pandas takes longer to import than this package.

        job = frames.Job(functools.partial(record, self), self.config)
        return frames.filter_frame(job, df, time, group, columns, noise_std, angles)

    def forecast(
        self,
        y: Float[ArrayLike, "..."],
        steps: int,
        *,
        times: ArrayLike | None = None,
        period: float | None = None,
        noise_std: ArrayLike | None = None,
        angles: Iterable[int] = (),
    ) -> Estimate:
        """Estimates the `steps` periods after the last row. Other arguments are as in `filter`."""
        return record(self, y, times, period, noise_std, angles).forecast(steps)

    def init(
        self, num_channels: int, period: float | None = None, angles: Iterable[int] = ()
    ) -> StreamState:
        """The state of a stream that has had no readings. Arguments are as in `filter`."""
        channels = options.checked_count(num_channels, "num_channels", options.MAX_CHANNELS)
        wraps = options.angle_mask(angles, channels)
        _engine(self, channels).check(0, period=period, angles=wraps.any() or None)
        usual = jnp.float32(options.checked_period(_usual(self, period)))
        return StreamState(
            driver.start(_engine(self, channels), wraps, usual), channels, self.fingerprint
        )

    def step(
        self,
        state: StreamState,
        y: Float[ArrayLike, "channels"],
        dt: float | None = None,
        noise_std: ArrayLike | None = None,
    ) -> tuple[StreamState, Estimate]:
        """Takes in one row, read `dt` after the last one; one period later by default."""
        _check_state(self, state)
        y = arrays.as_row(y, state.num_channels)
        if isinstance(self.config, PaperConfig):
            taken = 0 if arrays.is_traced(state) else int(np.asarray(state.memory)[0])
            _engine(self, len(y)).check(taken + 1, dt=dt, noise_std=noise_std)
        hint = np.nan if noise_std is None else options.noise_hint(noise_std, y.shape)
        memory, results = self._step(state.memory, as_rows(y, options.checked_dt(dt), hint))
        if not isinstance(results, jax.core.Tracer):
            results = np.asarray(results)
        found = as_estimate(results, _engine(self, len(y)).states, len(y))
        return StreamState(memory, state.num_channels, self.fingerprint), found

    @functools.cached_property
    def _step(self) -> Any:
        # The weights are closed over: passing them would add to the cost of every call.
        @default_settings()
        def step(memory: Any, row: Any) -> Any:
            return _engine(self, row.shape[1]).step(self.params, memory, row)

        return jax.jit(step)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes `config.json` and `model.safetensors`, for `load`."""
        storage.write_model(folder, self.config, self.params)

    def save_state(self, state: StreamState, path: str | os.PathLike[str]) -> None:
        """Writes a stream's state to one file, atomically."""
        save_stream(self, state, path, {})

    def load_state(self, path: str | os.PathLike[str]) -> StreamState:
        """Reads a state that was saved with the same weights."""
        return read_state(path, self.fingerprint, functools.partial(_engine, self))

    def export(self, num_channels: int) -> jax.export.Exported:
        """The step function with its weights, to run where this package is not installed.

        It maps `(state, y, dt, noise_std)` to `(state, estimate)`; see docs/api.md.
        """
        blank = self.init(num_channels)

        def step(state: Any, y: Any, dt: Any, noise_std: Any) -> tuple[Any, dict[str, Any]]:
            memory = jnp.where(state.any(), state, blank.memory)
            memory, results = self._step(memory, as_rows(y, dt, noise_std))
            return memory, vars(as_estimate(results, _engine(self, len(y)).states, len(y)))

        shapes = blank.memory.shape, (num_channels,), (), (num_channels,)
        return jax.export.export(jax.jit(step))(
            *(jax.ShapeDtypeStruct(s, np.float32) for s in shapes)
        )


def load(source: str | os.PathLike[str] | None = None) -> Model:
    """Loads the newest shipped weights, shipped weights by name ("v1"), or a model folder."""
    stored = storage.read_model(source)
    with jax.core.eval_context():
        return Model(jax.device_put(stored.params), stored.config, stored.fingerprint)


def record(model: Model, y: Any, times: Any, period: Any, noise_std: Any, angles: Any) -> Recording:
    """Checks the inputs, and binds them to the model."""
    engine_for, period = functools.partial(_engine, model), _usual(model, period)
    return Recording.checked(engine_for, model.params, y, times, period, noise_std, angles)


def save_stream(
    model: Model, state: StreamState, path: str | os.PathLike[str], notes: Mapping[str, str]
) -> None:
    _check_state(model, state)
    write_state(path, state, _engine(model, state.num_channels), notes)


def _engine(model: Model, channels: int) -> Engine:
    if isinstance(model.config, PaperConfig):
        return WindowedEngine(model.config, channels)
    if isinstance(model.config, TunedConfig):
        return TunedEngine(Stream(model.config, channels), model.config)
    return StreamingEngine(Stream(model.config, channels))


def _usual(model: Model, period: Any) -> Any:
    """A fine-tuned model keeps to the period that it learned at, unless it is told another."""
    learned = model.config.period if isinstance(model.config, TunedConfig) else 0
    return learned if period is None and learned else period


def _check_state(model: Model, state: StreamState) -> None:
    if not isinstance(state, StreamState):
        raise TypeError(f"state must come from init or step, but is a {type(state).__name__}.")
    if state.weights != model.fingerprint:
        raise ValueError(
            f"This state belongs to weights {state.weights}, but the model has {model.fingerprint}."
        )
