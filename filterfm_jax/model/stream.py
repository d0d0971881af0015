"""A live stream's state, and the calls that move it on."""

import dataclasses

import numpy as np
from jaxtyping import Float

from filterfm_jax.interface import arrays, pytrees
from filterfm_jax.interface.arrays import Numbers
from filterfm_jax.interface.estimate import Estimate
from filterfm_jax.model import chain, checks, storage
from filterfm_jax.model.options import Options
from filterfm_jax.model.weights import Weights
from filterfm_jax.stages.protocol import Answer, Rows, Start, State

_NO_INPUTS = np.zeros((1, 1, 0))


@dataclasses.dataclass(frozen=True)
class StreamState:
    """What a model remembers of one stream. Treat it as opaque; it is a pytree of fixed size."""

    parts: State
    options: Options
    weights: str

    @property
    def num_channels(self) -> int:
        return self.options.channels


pytrees.register(StreamState, ["parts"], ["options", "weights"])


def owner(weights: Weights, state: object) -> Weights:
    """The weights that began the stream: these, or earlier ones for which they stand in."""
    if not isinstance(state, StreamState):
        raise TypeError(f"state must come from init or step, but is a {type(state).__name__}.")
    for candidate in storage.lineage(weights):
        if state.weights == candidate.fingerprint:
            return candidate
    raise ValueError(
        f"This state belongs to weights {state.weights}, but the model has {weights.fingerprint}."
    )


def start(weights: Weights, options: Options, period: Float[Numbers, ""]) -> StreamState:
    return StreamState(
        chain.of(weights, options).init(Start(period[None])), options, weights.fingerprint
    )


def begin(weights: Weights, options: Options, period: object) -> StreamState:
    """`start`, for a period as the caller gave it."""
    chain.check(weights, period=period)
    return start(weights, options, checks.checked_period(weights.period(period)))


def advance(weights: Weights, state: StreamState, rows: Rows) -> tuple[StreamState, Answer]:
    """`rows` and the answer have one series."""
    parts, answer = chain.of(weights, state.options).advance(state.parts, rows)
    return StreamState(parts, state.options, state.weights), answer


def step(
    weights: Weights, state: StreamState, y: object, dt: object, noise_std: object, inputs: object
) -> tuple[StreamState, Answer]:
    """Checks one row, and takes it in."""
    row, interval = arrays.as_row(y, state.options.channels), checks.checked_dt(dt)
    checks.warn_of_scale(row)
    chain.check(weights, dt=dt, noise_std=noise_std)
    hint = (
        np.full(row.shape, np.nan) if noise_std is None else checks.noise_hint(noise_std, row.shape)
    )
    known = checks.row_of_inputs(inputs, state.options.inputs)
    interval = np.array([[interval]]) if isinstance(interval, float) else interval[None, None]
    rows = Rows(
        row[None, None],
        interval,
        hint[None, None],
        _NO_INPUTS if known is None else known[None, None],
    )
    state, answer = advance(weights, state, rows)
    return state, Answer._make([None if x is None else x[0, 0] for x in answer])


def block(
    weights: Weights,
    state: StreamState,
    rows: object,
    dt: object,
    noise_std: object,
    inputs: object,
) -> tuple[StreamState, Estimate]:
    """Checks several rows, and takes them in."""
    y, shape = arrays.as_batch(rows, "rows")
    steps, channels = y.shape[1], state.num_channels
    if len(shape) > 2 or y.shape[2] != channels:
        raise ValueError(f"rows must have shape [T, {channels}], but has shape {shape}.")
    known = checks.checked_inputs(inputs, 1, steps)
    checks.row_of_inputs(known[0, 0], state.options.inputs)
    checks.check_scale(y)
    chain.check(weights, dt=dt, noise_std=noise_std)
    hint = checks.noise_hint(noise_std, shape).reshape(y.shape)
    checked = Rows(y, checks.checked_intervals(dt, steps)[None], hint, known)
    state, answer = advance(weights, state, checked)
    return state, answer.mapped(lambda x: arrays.like_input(x, shape)).estimate()


def predict(weights: Weights, state: StreamState, ahead: object, inputs: object = None) -> Answer:
    """An empty row, whose state is thrown away. Without `inputs`, the last ones hold."""
    empty, count = np.full(state.num_channels, np.nan), state.options.inputs
    held = np.full(count, np.nan) if inputs is None and count else inputs
    return step(weights, state, empty, ahead, None, held)[1]
