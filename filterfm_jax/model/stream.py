"""A live stream's state, and the calls that move it on."""

import dataclasses
import functools

import numpy as np
from jaxtyping import Float

from filterfm_jax import arrays, pytrees
from filterfm_jax.arrays import Numbers, is_traced
from filterfm_jax.model import options, storage
from filterfm_jax.model.adapted.backend import packed
from filterfm_jax.model.backends.protocol import Answer, Memory, Rows
from filterfm_jax.model.treatment import Carried, Treatment
from filterfm_jax.model.weights import Weights


@dataclasses.dataclass(frozen=True)
class StreamState:
    """What a model remembers of one stream. Treat it as opaque; it is a pytree of fixed size.

    `sensors` is the memory of the channels that are fused.
    """

    memory: Memory
    sensors: Memory | None
    carried: Carried
    treatment: Treatment
    weights: str

    @property
    def num_channels(self) -> int:
        return self.treatment.channels

    def __reduce__(self) -> tuple[type["StreamState"], tuple[object, ...]]:
        return StreamState, tuple(packed(x) for x in vars(self).values())


pytrees.register(
    StreamState,
    ("memory", "sensors", "carried"),
    ("treatment", "weights"),
    lambda state, name: packed(getattr(state, name)),
)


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


def start(weights: Weights, treatment: Treatment, period: Float[Numbers, ""]) -> StreamState:
    def blank(channels: list[int]) -> Memory:
        backend = weights.backend_for(len(channels), treatment.inputs, is_traced(period))
        return backend.start(treatment.traits(channels), period)

    sensors = blank(treatment.fusion.sensors) if treatment.same else None
    memory = blank(treatment.filtered)
    return StreamState(memory, sensors, treatment.init(1), treatment, weights.fingerprint)


def begin(weights: Weights, treatment: Treatment, period: object) -> StreamState:
    """`start`, for a period as the caller gave it."""
    weights.backend_for(len(treatment.filtered), treatment.inputs).check(0, period=period)
    return start(weights, treatment, options.checked_period(weights.period(period)))


def advance(weights: Weights, state: StreamState, rows: Rows) -> tuple[StreamState, Answer]:
    """`rows` and the answer have one series."""
    memories = {"memory": state.memory, "sensors": state.sensors}
    traced = is_traced(memories, rows, state.carried)

    def run(name: str, rows: Rows) -> Answer:
        backend = weights.backend_for(rows.y.shape[2], state.treatment.inputs, traced)
        memory = memories[name]
        assert memory is not None
        if rows.y.shape[1] > 1:
            memories[name], answer = backend.advance(memory, rows)
            return answer
        memories[name], answer = backend.step(memory, *(x[0, 0] for x in rows))
        return answer.mapped(lambda x: x[None, None])

    runs = (functools.partial(run, name) for name in list(memories))
    carried, answer = state.treatment.apply(state.carried, rows, *runs)
    return dataclasses.replace(state, carried=carried, **memories), answer  # type: ignore[arg-type]


def step(
    weights: Weights, state: StreamState, y: object, dt: object, noise_std: object, inputs: object
) -> tuple[StreamState, Answer]:
    """Checks one row, and takes it in."""
    treatment = state.treatment
    row, interval = arrays.as_row(y, treatment.channels), options.checked_dt(dt)
    options.warn_of_scale(row)
    hint = None if noise_std is None else options.noise_hint(noise_std, row.shape)
    known = options.row_of_inputs(inputs, treatment.inputs)
    traced = is_traced(state.memory, row, interval, hint, known)
    backend = weights.backend_for(len(treatment.filtered), treatment.inputs, traced)
    backend.check(0, dt=dt, noise_std=noise_std)
    if treatment.is_plain:
        memory, answer = backend.step(state.memory, row, interval, hint, known)
        return StreamState(memory, None, state.carried, treatment, state.weights), answer
    hint = np.full(row.shape, np.nan) if hint is None else hint
    parts = row, interval, hint, np.zeros(0) if known is None else known
    xp = arrays.namespace(parts)
    state, answer = advance(weights, state, Rows._make(xp.asarray(x)[None, None] for x in parts))
    return state, answer.mapped(lambda x: x[0, 0])


def predict(weights: Weights, state: StreamState, ahead: object, inputs: object = None) -> Answer:
    """An empty row, whose state is thrown away. Without `inputs`, the last ones hold."""
    empty, count = np.full(state.num_channels, np.nan), state.treatment.inputs
    held = np.full(count, np.nan) if inputs is None and count else inputs
    return step(weights, state, empty, ahead, None, held)[1]
