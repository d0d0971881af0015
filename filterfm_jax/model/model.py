"""The front door: `load` a model, then `filter` a recording or `step` through a stream."""

import dataclasses
import os
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, TypeVar, Unpack

import numpy as np
import numpy.typing as npt

from filterfm_jax.core.native.filter import IS_BUILT
from filterfm_jax.interface import pytrees
from filterfm_jax.interface.arrays import Duration
from filterfm_jax.interface.estimate import Estimate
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
    """A trained filter, from `load`, `adapt`, `finetune` or `fit`.

    It is immutable and a pytree, and its methods are pure. Called directly, they return NumPy
    float64 arrays. Under `jit`, `vmap` or `scan` they return JAX float32 arrays.

    In shapes, T counts rows, M channels, K known inputs and B separate series.
    """

    def __repr__(self) -> str:
        return f"Model(weights {self.fingerprint}, {self.description.preset})"

    @property
    def standard_errors(self) -> object:
        """The standard errors of a fitted model's `params`, in a tree of the same shape."""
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

        Only `y` is needed. An option names channels by their numbers, or by one boolean each.

        Args:
            y: Readings of shape [T], [T, M] or [B, T, M]. NaN, infinite and masked values count
                as no reading.
            times: When each row was read, as [T] or [B, T]. Dates and durations count in seconds.
                The default is a pandas object's index of times, or else even spacing.
            period: The usual time between rows, as a number or a duration such as "20ms". By
                default it is found from the intervals so far, or is the one that the model
                learned at.
            noise_std: The standard deviation of the readings' noise, as one number, [M] or
                [T, M]. NaN means that it is unknown.
            inputs: Known causes, such as a motor's command, as [T], [T, K] or [B, T, K].
            at: Rising times to estimate at, as [G] or [B, G], in place of the rows' own.

        Keyword Args:
            steadiness (float): From 0, which has the least error, to 1, which has the least
                jitter and the most lag.
            expect_outliers (bool): Doubts sudden jumps from the first row on.
            keep_outliers (bool): Believes every reading, even a lone spike.
            max_rate (ArrayLike): The fastest that the state can change per unit of time, as one
                number or [M].
            bounds (tuple): The least and the most that the state can be. Each is one number, [M]
                or None.
            bandwidth (ArrayLike): The frequency above which everything is noise, as one or [M].
            tones (ArrayLike): Up to four frequencies to remove, with their harmonics.
            on_change (list): Channels that are logged only when they change.
            angles (list): Channels in radians that wrap around.
            quaternions (list): Groups of four channels that each hold one rotation.
            same (list): Groups of channels that measure one quantity, such as `[(0, 1)]`.
            health (bool): Adds `health` and `fault` to the result.

        Returns:
            An estimate whose fields have a row for each row of `y`, or for each time in `at`.

        Raises:
            ValueError: A shape or a value is wrong, `times` runs backwards, or this model does
                not support an option.
            TypeError: An option does not exist, or is not static under `jit`.

        Examples:
            >>> y = np.random.default_rng(0).normal(20, 0.5, (100, 2))
            >>> ffm.load().filter(y, times=np.arange(100) / 10, steadiness=0.5).value.shape
            (100, 2)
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
        """Estimates the state at every row from the whole record, later rows included.

        It is more accurate than `filter` and has no lag, but it could not be done live.

        Args:
            y: Readings of shape [T], [T, M] or [B, T, M]. The other arguments and the options
                are those of `filter`.

        Returns:
            An estimate of the same shapes as that of `filter`.

        Raises:
            ValueError: An argument is wrong, as in `filter`, or the model is fine-tuned.
            TypeError: It was called under `jit` or `vmap`.

        Examples:
            >>> filled = ffm.load().smooth([1.0, 2.1, np.nan, 3.9, 5.0])
            >>> bool(2.1 < filled.value[2] < 3.9)
            True
        """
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
        """Estimates the state at each of the next periods after the last row.

        Args:
            y: Readings of shape [T], [T, M] or [B, T, M]. The arguments that are not listed
                here, and the options, are those of `filter`.
            steps: How many periods to look ahead.
            inputs: Known inputs for the rows of `y` and for the `steps` rows that follow.

        Returns:
            An estimate of `steps` rows.

        Raises:
            ValueError: `steps` is not a positive whole number, or an argument is wrong, as in
                `filter`.

        Examples:
            >>> ffm.load().forecast(np.sin(np.arange(200) / 5), 12).value.shape
            (12,)
        """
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
        """Filters the numeric columns of a table.

        It takes the options of `filter` too. They name columns here, and numbers that differ
        between columns come in a dict, as in `max_rate={"level": 0.5}`.

        Args:
            df: A pandas, Polars, Dask or Spark table.
            time: The time column. The default is an index of times, or a column that looks like
                a clock.
            group: The columns that tell separate series apart, or `()` for one series.
            columns: The columns to filter. The default is all numeric ones but counters and times.
            noise_std: The standard deviation of the noise, as one number or a dict by column.
            inputs: The columns that hold known inputs.
            period: The usual time between rows.
            every: An interval such as "1min". The result has a row at each multiple of it.
            at: Times at which the result is to have its rows.
            smooth: Whether to use later rows too.
            rate: Whether to add `NAME_rate` for each filtered column `NAME`.
            acceleration: Whether to add `NAME_acceleration`.
            surprise: Whether to add `NAME_surprise`.

        Returns:
            A table of the same kind, with `NAME_est`, `NAME_q10` and `NAME_q90` added.

        Raises:
            ValueError: A column is missing or its role is ambiguous, or an option is wrong.

        Examples:
            >>> df = pd.DataFrame({"t": [0.0, 0.5, 1.0], "level": [2.1, 1.9, 2.2]})
            >>> list(ffm.load().filter_frame(df, time="t").columns)
            ['t', 'level', 'level_est', 'level_q10', 'level_q90']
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
        """Filters the next piece of a log, and carries on from the pieces before it.

        Rows that were taken before are left out, and so are late ones, with a warning that names
        their series. A clock that was wrong or is reset is followed. New series may appear.

        Args:
            state: What the last call returned, or None for the first piece.
            df: A pandas or Polars table. The other arguments and the options are those of
                `filter_frame`.

        Returns:
            The new state, and the piece's new rows with their estimates.

        Raises:
            ValueError: The columns, the options or the weights differ from the first piece's.
            TypeError: `state` did not come from this method.

        Examples:
            >>> df = pd.DataFrame({"t": [0.0, 0.5, 1.0], "level": [2.1, 1.9, 2.2]})
            >>> fleet, _ = ffm.load().advance_frame(None, df[:2], time="t")
            >>> fleet, new = ffm.load().advance_frame(fleet, df)
            >>> new["t"].tolist()
            [1.0]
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
        """Makes the state of a stream that has had no readings. It takes the options of `filter`.

        Args:
            num_channels: How many readings each row has.
            period: The usual time between rows, which is also the default `dt` of a step.
            angles: Channels in radians that wrap around.
            num_inputs: How many known inputs each row has.

        Returns:
            The state, for `step`, `advance` and `predict`.

        Raises:
            ValueError: A count or an option is wrong, or this model does not support the option.

        Examples:
            >>> ffm.load().init(3, period=0.01, expect_outliers=True).num_channels
            3
        """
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
        """Makes a stream that keeps its own state and steps in place, for a live loop.

        Args:
            num_channels: How many readings each row has. A new stream takes all that `init` takes.
            period: The usual time between rows, which is also the default `dt` of a step.
            state: A state to carry on from, in place of all the other arguments.

        Returns:
            The stream.

        Raises:
            TypeError: Neither `num_channels` nor `state` is given, or a state comes with options.
            ValueError: An option is wrong, or other weights made the state.

        Examples:
            >>> stream = ffm.load().stream(2, period=0.01)
            >>> stream.step([3.0, 4.0]).value
            array([3., 4.])
        """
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
        """Takes in one row. It leaves `state` as it was, so it works under `jit` and `scan`.

        Args:
            state: What `init` or the last step returned.
            y: One reading for each channel, with NaN for none.
            dt: The time since the last row. The default is one period.
            noise_std: The standard deviation of this row's noise, as one number or [M].
            inputs: This row's known inputs, if the stream began with any.

        Returns:
            The next state, and the estimate at this row.

        Raises:
            ValueError: The row has the wrong size, `dt` is negative, or other weights made the
                state.

        Examples:
            >>> model = ffm.load()
            >>> state, now = model.step(model.init(2), [3.0, 4.0])
            >>> now.value
            array([3., 4.])
        """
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
        """Takes in a block of rows. It equals `step` on each, at the speed of `filter`.

        Args:
            state: What `init` or the last step returned.
            rows: Readings of shape [T, M].
            dt: The time before each row, as one number or [T]. The default is one period.
            noise_std: The standard deviation of the noise, as one number, [M] or [T, M].
            inputs: Known inputs of shape [T, K], if the stream began with any.

        Returns:
            The state after the last row, and the estimates at all the rows.

        Raises:
            ValueError: A shape is wrong, an interval is negative, or other weights made the state.

        Examples:
            >>> model = ffm.load()
            >>> state, block = model.advance(model.init(2), np.ones((50, 2)))
            >>> block.value.shape
            (50, 2)
        """
        return stream.block(stream.owner(self, state), state, rows, dt, noise_std, inputs)

    def predict(
        self, state: StreamState, ahead: Duration, *, inputs: npt.ArrayLike | None = None
    ) -> Estimate:
        """Estimates the state at some time after a stream's last row.

        Args:
            state: The stream's state, which stays as it was.
            ahead: How long after the last row, in the unit of `dt`.
            inputs: The known inputs at that time, if the stream began with any.

        Returns:
            An estimate of one row.

        Raises:
            ValueError: `ahead` is negative, or other weights made the state.

        Examples:
            >>> model = ffm.load()
            >>> state, _ = model.advance(model.init(1), np.arange(100.0)[:, None])
            >>> model.predict(state, 2).value.round()
            array([101.])
        """
        interval = checks.checked_dt(ahead, "ahead")
        return stream.predict(stream.owner(self, state), state, interval, inputs).estimate()

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes the model to a folder, which `load` opens.

        Args:
            folder: Where to put `config.json` and `model.safetensors`. It is made if need be.

        Raises:
            OSError: The folder cannot be written.

        Examples:
            >>> ffm.load("micro").save("my-model")
            >>> again = ffm.load("my-model")
        """
        params = self.params
        if self.physics:
            from filterfm_jax.model import fitted  # It loads JAX.

            params = fitted.stored(params, self.physics)
        storage.write_model(folder, self.description, params)

    def save_state(self, state: StreamState | FleetState, path: str | os.PathLike[str]) -> None:
        """Writes a stream's state, or a fleet's, to one file, which appears whole or not at all.

        Args:
            state: The state of one stream, or what `advance_frame` returned.
            path: The file. An earlier one is replaced.

        Raises:
            ValueError: Other weights made the state, or it is a batch of states from `vmap`.
            OSError: The file cannot be written.

        Examples:
            >>> model = ffm.load()
            >>> model.save_state(model.init(2), "stream.state")
        """
        write_state(path, self, state, {})

    def load_state(self, path: str | os.PathLike[str]) -> StreamState | FleetState:
        """Reads a state that `save_state` wrote.

        The model from a bare `load()` also opens the states of earlier default weights, and carries
        them on with those weights.

        Args:
            path: The file.

        Returns:
            The state of the stream or the fleet.

        Raises:
            ValueError: The file is damaged or is no state, or other weights made it.
            OSError: The file cannot be read.

        Examples:
            >>> model = ffm.load()
            >>> model.save_state(model.init(2), "stream.state")
            >>> model.load_state("stream.state").num_channels
            2
        """
        return read_state(path, self)[0]

    def export(self, num_channels: int) -> Exported:
        """Exports the step function with its weights, to run where only JAX is installed.

        Args:
            num_channels: How many readings each row has.

        Returns:
            A function from `(state, y, dt, noise_std)` to the next state and a dict of `value`,
                `lower`, `upper`, `rate` and `surprise`. A state of zeros starts a stream.

        Raises:
            ValueError: `num_channels` is not a number of channels that the model takes.

        Examples:
            >>> blob = ffm.load("micro").export(2).serialize()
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
    """Loads shipped weights, or a model that was saved.

    Args:
        source: A name or a folder. The default is the newest streaming model, "v4". The other
            names are "micro", "paper", "paper-oracle", and the former defaults "v1" to "v3".
        backend: "jax" keeps off the C core, and "native" insists on it. By default, calls on a
            CPU use it if it can run the model.
        transition: The function that a fitted model was given. Functions are never stored.
        observe: Likewise, the fitted model's function for the readings.
        params: A tree like a fitted model's `params`, needed only if that holds containers other
            than dicts, lists and tuples.

    Returns:
        The model.

    Raises:
        FileNotFoundError: `source` is neither a shipped name nor a model's folder.
        ValueError: The folder is damaged, or the backend cannot run the model.

    Examples:
        >>> model, small = ffm.load(), ffm.load("micro")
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
