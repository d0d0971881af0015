"""The front door: `load` a model, then `filter` a recording or `step` through a stream."""

import dataclasses
import functools
import os
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jaxtyping import Array, Float

from filterfm_jax import arrays
from filterfm_jax.arrays import Numbers
from filterfm_jax.contract import Duration, Estimate
from filterfm_jax.model import options, storage
from filterfm_jax.model import quaternions as rotations
from filterfm_jax.model.engines import engine_for
from filterfm_jax.model.engines.protocol import Packed, Results, stacked_sample
from filterfm_jax.model.recording import Recording
from filterfm_jax.model.state import StreamState, check_state, read_state, write_state
from filterfm_jax.network.config import PaperConfig

if TYPE_CHECKING:
    import pandas as pd


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Model(storage.Weights):
    """A trained filter. It is immutable and a pytree, and its methods are pure.

    Called bare, they return NumPy float64 arrays. Under `jit`, `vmap` or `scan` they return JAX
    float32 arrays.
    """

    def __repr__(self) -> str:
        return f"Model(weights {self.fingerprint}, {type(self.config).__name__})"

    def __reduce__(self) -> tuple[type["Model"], tuple[object, ...]]:
        """A copy, here or in a worker process, leaves the compiled step behind."""
        return Model, (self.params, self.config, self.fingerprint)

    def filter(
        self,
        y: npt.ArrayLike,
        *,
        times: npt.ArrayLike | None = None,
        period: Duration | None = None,
        noise_std: npt.ArrayLike | None = None,
        angles: Iterable[int | np.generic] = (),
        quaternions: Iterable[Iterable[int]] = (),
    ) -> Estimate:
        """Estimates the state at every row, from that row and the ones before it.

        Args:
            y: Readings of shape [T], [T, M] or [B, T, M]. NaN, infinite and masked values count
                as no reading.
            times: When each row was read, as [T] or [B, T]; evenly spaced by default.
            period: The usual time between rows. By default it follows the intervals so far, or is
                the one that a fine-tuned model learned at.
            noise_std: The readings' noise: a scalar, [M] or [T, M], with NaN for unknown.
            angles: The channels that wrap around, in radians.
            quaternions: Groups of four channels that each hold a rotation.
        """
        given = times, period, noise_std, angles, quaternions
        return Recording.checked(self, y, *given).filtered()[0]

    def smooth(
        self,
        y: npt.ArrayLike,
        *,
        times: npt.ArrayLike | None = None,
        period: Duration | None = None,
        noise_std: npt.ArrayLike | None = None,
        angles: Iterable[int | np.generic] = (),
        quaternions: Iterable[Iterable[int]] = (),
    ) -> Estimate:
        """Like `filter`, but also uses later rows, and so is not causal. It cannot be traced."""
        given = times, period, noise_std, angles, quaternions
        return Recording.checked(self, y, *given).smoothed()[0]

    def forecast(
        self,
        y: npt.ArrayLike,
        steps: int,
        *,
        times: npt.ArrayLike | None = None,
        period: Duration | None = None,
        noise_std: npt.ArrayLike | None = None,
        angles: Iterable[int | np.generic] = (),
        quaternions: Iterable[Iterable[int]] = (),
    ) -> Estimate:
        """Estimates the `steps` periods after the last row. Other arguments are as in `filter`."""
        given = times, period, noise_std, angles, quaternions
        return Recording.checked(self, y, *given).forecast(steps)

    def filter_frame(
        self,
        df: "pd.DataFrame",
        time: Hashable | Iterable[Hashable] | None = None,
        group: Hashable | Iterable[Hashable] | None = None,
        *,
        columns: Iterable[Hashable] | None = None,
        noise_std: float | Mapping[Hashable, float] | None = None,
        angles: Iterable[Hashable] = (),
        quaternions: Iterable[Iterable[Hashable]] = (),
    ) -> "pd.DataFrame":
        """A copy of `df` with `NAME_est`, `NAME_q10` and `NAME_q90` for each numeric column.

        Args:
            df: The table. Its index and row order are kept.
            time: The time column; by default an index of times, or a column that looks like one.
            group: The columns that tell separate series apart.
            columns: The columns to filter; by default all numeric ones but counters and times.
            noise_std: The readings' noise, for all columns or by name.
            angles: The columns that wrap around, in radians.
            quaternions: Groups of four columns that each hold a rotation.
        """
        from filterfm_jax.model import frames  # pandas takes longer to import than this module.

        return frames.filter_frame(self, df, time, group, columns, noise_std, angles, quaternions)

    def init(
        self,
        num_channels: int,
        period: Duration | None = None,
        angles: Iterable[int | np.generic] = (),
        *,
        quaternions: Iterable[Iterable[int]] = (),
    ) -> StreamState:
        """The state of a stream that has had no readings. Arguments are as in `filter`."""
        channels = options.checked_count(num_channels, "num_channels", options.MAX_CHANNELS)
        engine, wraps = engine_for(self.config, channels), options.angle_mask(angles, channels)
        groups = rotations.checked(quaternions, wraps)
        engine.check(0, period=period, angles=wraps.any() or None, quaternions=groups or None)
        usual = options.checked_period(self.period(period))
        memory = engine.start(wraps, arrays.namespace(usual).full(channels, usual, np.float32))
        reference = np.zeros((1, len(groups), 4), np.float32) if groups else None
        return StreamState(memory, channels, self.fingerprint, groups, reference)

    def step(
        self,
        state: StreamState,
        y: npt.ArrayLike,
        dt: Duration | None = None,
        noise_std: npt.ArrayLike | None = None,
    ) -> tuple[StreamState, Estimate]:
        """Takes in one row, read `dt` after the last one; one period later by default."""
        check_state(self, state)
        channels, groups, reference = state.num_channels, state.quaternions, state.reference
        row, engine = arrays.as_row(y, channels), engine_for(self.config, channels)
        options.warn_of_scale(row)
        if isinstance(self.config, PaperConfig):
            taken = 0 if arrays.is_traced(state) else engine.unpack(state.memory, channels).position
            engine.check(int(taken) + 1, dt=dt, noise_std=noise_std)
        if reference is not None:
            turned, rows = rotations.aligned(row[None, None], groups, reference)
            row, reference = rows[0, 0], turned.astype(np.float32)
        hint = np.nan if noise_std is None else options.noise_hint(noise_std, row.shape)
        memory, results = self._step(
            state.memory, stacked_sample(row, options.checked_dt(dt), hint)
        )
        if not isinstance(results, jax.core.Tracer):
            results = np.asarray(results)
        found = rotations.normalised(Results(*results).estimate(engine.states, channels), groups)
        return StreamState(memory, channels, self.fingerprint, groups, reference), found

    @functools.cached_property
    def _step(self) -> Callable[[Packed, Numbers], tuple[Packed, Numbers]]:
        # The weights are closed over: passing them would add to the cost of every call.
        def step(memory: Packed, row: Float[Array, "4 channels"]) -> tuple[Packed, Array]:
            engine = engine_for(self.config, row.shape[1])
            memory, results = engine.run(self.params, memory, row[:, None])
            return memory, results[:, 0]

        return jax.jit(step)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes `config.json` and `model.safetensors`, for `load`."""
        storage.write_model(folder, self.config, self.params)

    def save_state(self, state: StreamState, path: str | os.PathLike[str]) -> None:
        """Writes a stream's state to one file, atomically."""
        write_state(path, self, state, {})

    def load_state(self, path: str | os.PathLike[str]) -> StreamState:
        """Reads a state that was saved with the same weights."""
        return read_state(path, self)[0]

    def export(self, num_channels: int) -> jax.export.Exported:
        """The step function with its weights, to run where this package is not installed.

        It maps `(state, y, dt, noise_std)` to `(state, estimate)`; see docs/api.md.
        """
        blank, states = self.init(num_channels), engine_for(self.config, num_channels).states

        def step(
            state: Packed, y: Array, dt: Array, noise_std: Array
        ) -> tuple[Packed, dict[str, Array]]:
            memory = jnp.where(state.any(), state, blank.memory)
            memory, results = self._step(memory, stacked_sample(y, dt, noise_std))
            return memory, vars(Results(*results).estimate(states, num_channels))

        shapes = blank.memory.shape, (num_channels,), (), (num_channels,)
        return jax.export.export(jax.jit(step))(
            *(jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes)
        )


def load(source: str | os.PathLike[str] | None = None) -> Model:
    """Loads the newest shipped weights, shipped weights by name ("v1"), or a model folder."""
    stored = storage.read_model(source)
    with jax.core.eval_context():
        return Model(jax.device_put(stored.params), stored.config, stored.fingerprint)
