"""The front door: `load` a model, then `filter` a recording or `step` through a stream."""

import dataclasses
import os
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, TypeVar, Unpack

import numpy as np
import numpy.typing as npt

from filterfm_jax import pytrees
from filterfm_jax.arrays import Duration
from filterfm_jax.core.native.filter import IS_BUILT
from filterfm_jax.estimate import Estimate
from filterfm_jax.model import chain, checks, storage, stream
from filterfm_jax.model.fleet import FleetState
from filterfm_jax.model.live import Stream
from filterfm_jax.model.options import Told
from filterfm_jax.model.recording import Recording
from filterfm_jax.model.state import read_state, write_state
from filterfm_jax.model.stream import StreamState
from filterfm_jax.model.weights import Weights

if TYPE_CHECKING:
    from jax.export import Exported
else:
    Exported = object

Names = Hashable | Iterable[Hashable]
Frame = TypeVar("Frame")


class Model(Weights):
    """A trained filter. It is immutable and a pytree, and its methods are pure.

    Called bare, they return NumPy float64 arrays. Under `jit`, `vmap` or `scan` they return JAX
    float32 arrays.
    """

    def __repr__(self) -> str:
        return f"Model(weights {self.fingerprint}, {self.description.preset})"

    @property
    def standard_errors(self) -> object:
        """Of a fitted model's `params`, in the same tree."""
        if not self.physics:
            raise AttributeError("Only a model from ffm.fit has standard errors.")
        return self.physics.errors

    def filter(
        self,
        y: npt.ArrayLike,
        *,
        times: npt.ArrayLike | None = None,
        period: Duration | None = None,
        noise_std: npt.ArrayLike | None = None,
        inputs: npt.ArrayLike | None = None,
        at: npt.ArrayLike | None = None,
        **told: Unpack[Told],
    ) -> Estimate:
        """Estimates the state at every row, from that row and the ones before it.

        Args:
            y: Readings of shape [T], [T, M] or [B, T, M]. NaN, infinite and masked values count
                as no reading.
            times: When each row was read, as [T] or [B, T]; by default a pandas object's index of
                times, or else evenly spaced.
            period: The usual time between rows. By default it follows the intervals so far, or is
                the one that a fine-tuned model learned at.
            noise_std: The readings' noise: a scalar, [M] or [T, M], with NaN for unknown.
            inputs: Known inputs, as [T], [T, K] or [B, T, K]. NaN holds the last one.
            at: The times to estimate at, in place of the rows' own.
            told: What else is known or wanted, such as `angles`, `bandwidth` or `health`.
        """
        recording = Recording.checked(self, y, times, period, noise_std, inputs, at, **told)
        return recording.estimate(recording.filtered())

    def smooth(
        self,
        y: npt.ArrayLike,
        *,
        times: npt.ArrayLike | None = None,
        period: Duration | None = None,
        noise_std: npt.ArrayLike | None = None,
        inputs: npt.ArrayLike | None = None,
        at: npt.ArrayLike | None = None,
        **told: Unpack[Told],
    ) -> Estimate:
        """Like `filter`, but also uses later rows, and so is not causal. It cannot be traced."""
        recording = Recording.checked(self, y, times, period, noise_std, inputs, at, **told)
        return recording.estimate(recording.smoothed())

    def forecast(
        self,
        y: npt.ArrayLike,
        steps: int,
        *,
        times: npt.ArrayLike | None = None,
        period: Duration | None = None,
        noise_std: npt.ArrayLike | None = None,
        inputs: npt.ArrayLike | None = None,
        **told: Unpack[Told],
    ) -> Estimate:
        """Estimates the `steps` periods after the last row. `inputs` has rows for those too."""
        recording = Recording.checked(
            self, y, times, period, noise_std, inputs, ahead=steps, **told
        )
        return recording.estimate(recording.forecast())

    def filter_frame(
        self,
        df: Frame,
        time: Names | None = None,
        group: Names | None = None,
        *,
        columns: Names | None = None,
        noise_std: float | Mapping[Hashable, float] | None = None,
        inputs: Names = (),
        period: Duration | None = None,
        every: Duration | str | None = None,
        at: npt.ArrayLike | None = None,
        smooth: bool = False,
        rate: bool = False,
        acceleration: bool = False,
        surprise: bool = False,
        **told: object,
    ) -> Frame:
        """A copy of `df` with `NAME_est`, `NAME_q10` and `NAME_q90` for each numeric column.

        The options of `filter` take column names here.

        Args:
            df: A pandas, Polars, Dask or Spark table. The same kind comes back.
            time: The time column; by default an index of times, or a column that looks like one.
            group: The columns that tell separate series apart.
            columns: The columns to filter; by default all numeric ones but counters and times.
            every: Gives a new table, with a row at each multiple of this interval.
            at: Gives a new table, with a row at each of these times.
            smooth: Whether to use later rows too.
            rate: Whether to add `NAME_rate`; likewise `acceleration` and `surprise`.
        """
        from filterfm_jax.model import dataframes  # pandas takes longer to import than all else.

        extras = {"rate": rate, "acceleration": acceleration, "surprise": surprise}
        return dataframes.filter_frame(
            self,
            df,
            dataframes.Roles(time, group, columns, inputs),
            dataframes.hints(noise_std, period, told),
            dataframes.Request(smooth, [name for name, x in extras.items() if x], every, at),
        )

    def advance_frame(
        self,
        state: FleetState | StreamState | None,
        df: Frame,
        time: Names | None = None,
        group: Names | None = None,
        *,
        columns: Names | None = None,
        noise_std: float | Mapping[Hashable, float] | None = None,
        inputs: Names = (),
        period: Duration | None = None,
        rate: bool = False,
        acceleration: bool = False,
        surprise: bool = False,
        **told: object,
    ) -> tuple[FleetState | None, Frame]:
        """`filter_frame` on the next piece of a log, from `state`, which is None at first.

        Rows that were taken before are left out, and so are late ones, with a warning that names
        their series. A clock that was wrong or is reset is followed. New series may appear.
        """
        from filterfm_jax.model import dataframes  # pandas takes longer to import than all else.

        extras = {"rate": rate, "acceleration": acceleration, "surprise": surprise}
        return dataframes.advance_frame(
            self,
            state,
            df,
            dataframes.Roles(time, group, columns, inputs),
            dataframes.hints(noise_std, period, told),
            [name for name, x in extras.items() if x],
        )

    def init(
        self,
        num_channels: int,
        period: Duration | None = None,
        angles: Iterable[int | np.generic] = (),
        *,
        num_inputs: int = 0,
        **told: object,
    ) -> StreamState:
        """The state of a stream that has had no readings. Arguments are as in `filter`."""
        channels = checks.checked_count(num_channels, "num_channels", checks.MAX_CHANNELS)
        inputs = checks.checked_count(num_inputs, "num_inputs", checks.MAX_INPUTS, least=0)
        inputs = inputs or self.description.settings.get("num_inputs", 0) * bool(self.physics)
        told = checks.frequencies(told, None, period)
        return stream.begin(
            self, chain.checked(self, channels, inputs, {"angles": angles, **told}), period
        )

    def stream(
        self,
        num_channels: int | None = None,
        period: Duration | None = None,
        *,
        state: StreamState | None = None,
        **told: object,
    ) -> Stream:
        """A stream that steps in place: a new one, as in `init`, or one from a `state`."""
        if state is None and num_channels is not None:
            state = self.init(num_channels, period, **told)  # type: ignore[arg-type]
        elif state is None or told or period is not None:
            raise TypeError("stream takes either a number of channels and any options, or a state.")
        weights = stream.owner(self, state)
        if num_channels not in (None, state.num_channels):
            raise ValueError(f"The state has {state.num_channels} channels, not {num_channels}.")
        return Stream(weights, state)

    def step(
        self,
        state: StreamState,
        y: npt.ArrayLike,
        dt: Duration | None = None,
        noise_std: npt.ArrayLike | None = None,
        *,
        inputs: npt.ArrayLike | None = None,
    ) -> tuple[StreamState, Estimate]:
        """Takes in one row, read `dt` after the last one; one period later by default."""
        state, answer = stream.step(stream.owner(self, state), state, y, dt, noise_std, inputs)
        return state, answer.estimate()

    def advance(
        self,
        state: StreamState,
        rows: npt.ArrayLike,
        dt: Duration | None = None,
        noise_std: npt.ArrayLike | None = None,
        *,
        inputs: npt.ArrayLike | None = None,
    ) -> tuple[StreamState, Estimate]:
        """`step` on each of `rows`, which is [T, M], at the speed of `filter`. `dt` may be [T]."""
        return stream.block(stream.owner(self, state), state, rows, dt, noise_std, inputs)

    def predict(
        self, state: StreamState, ahead: Duration, *, inputs: npt.ArrayLike | None = None
    ) -> Estimate:
        """The estimate `ahead` after the last row, in the unit of `dt`. The stream is unchanged."""
        interval = checks.checked_dt(ahead, "ahead")
        return stream.predict(stream.owner(self, state), state, interval, inputs).estimate()

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes `config.json` and `model.safetensors`, for `load`."""
        params = self.params
        if self.physics:
            from filterfm_jax.model import fitted  # It loads JAX.

            params = fitted.stored(params, self.physics)
        storage.write_model(folder, self.description, params)

    def save_state(self, state: StreamState | FleetState, path: str | os.PathLike[str]) -> None:
        """Writes a stream's state, or a fleet's, to one file, atomically."""
        write_state(path, self, state, {})

    def load_state(self, path: str | os.PathLike[str]) -> StreamState | FleetState:
        """Reads a state that these weights saved or, for the default, that earlier ones did."""
        return read_state(path, self)[0]

    def export(self, num_channels: int) -> Exported:
        """The step function with its weights, to run where this package is not installed.

        It maps `(state, y, dt, noise_std)` to `(state, estimate)`; see docs/api.md.
        """
        from filterfm_jax.model.exporting import exported

        return exported(
            self, checks.checked_count(num_channels, "num_channels", checks.MAX_CHANNELS)
        )


_FIELDS = [field.name for field in dataclasses.fields(Model)]
pytrees.register(Model, ["params", "physics"], _FIELDS[1:-1])


def load(
    source: str | os.PathLike[str] | None = None,
    *,
    backend: str | None = None,
    transition: Callable | None = None,
    observe: Callable | None = None,
    params: object = None,
) -> Model:
    """Loads the newest shipped weights, shipped weights by name ("micro"), or a model folder.

    Calls on a CPU use the native core where it can run the model, unless `backend` is "jax". A
    fitted model needs its functions again and, if its `params` hold other containers than dicts,
    lists and tuples, a tree like them.
    """
    if backend not in (None, "jax", "native"):
        raise ValueError(f'backend must be "jax", "native" or None, but is {backend!r}.')
    stored = storage.read_model(source)
    if stored.description.preset == "fitted":
        from filterfm_jax.model import fitted  # It loads JAX.

        return Model(
            *fitted.opened(stored.params, stored.description.settings, transition, observe, params)
        )
    if transition or observe:
        raise ValueError("Only a model from ffm.fit is loaded with its functions.")
    given = stored.params, stored.description, stored.fingerprint
    kind = Model
    if stored.description.preset == "paper":
        from filterfm_jax.model.paper import PaperModel as kind  # It loads JAX.
    model = kind(*given, jax_only=backend == "jax", is_default=source is None)
    if backend not in (None, model.backend):
        cause = "cannot run this model" if IS_BUILT else "was not compiled"
        raise ValueError(f"The native core {cause}.")
    return model
