"""Runs an adapted model, above either back end. Only learned equations load JAX."""

import dataclasses
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np
from jaxtyping import Float
from tqdm import tqdm

from filterfm_jax.arrays import Numbers, is_traced, namespace
from filterfm_jax.model.adapted import arbiter
from filterfm_jax.model.backends.protocol import (
    Answer,
    Backend,
    Memory,
    Rows,
    Traits,
    empty_answer,
    on_every_core,
)
from filterfm_jax.model.tensors import Arrays
from filterfm_jax.native import core

if TYPE_CHECKING:
    from filterfm_jax.model.adapted.correction import Correction
else:
    Correction = object

PARAMS = ("primer", "correction")
SETTINGS = ("num_channels", "num_inputs", "channel_names", "input_names", "period")
PLAIN = "plain/"
_BELIEVED = 2  # A channel's first readings may lie anywhere, whatever the primer last saw.
_VALUES_PER_CALL = 2**16
Other = TypeVar("Other")


class Parts(NamedTuple):
    """`counts` has each channel's first few readings, and then whether there has been a row.

    `plain` is the memory of a zero-shot stream beside a primed one, and is empty without a primer.
    """

    base: Memory
    counts: Float[Numbers, "channels+1"]
    correction: Float[Numbers, "size"]
    evidence: Float[Numbers, "size_of_evidence"]
    plain: Memory


def packed(memory: Parts | core.Buffer | Other) -> Numbers | Other:
    """Any back end's memory as one vector, and anything else as it is."""
    if not isinstance(memory, Parts):
        return core.packed(memory)
    return namespace(memory).concatenate([core.packed(x) for x in memory], dtype=np.float32)


@dataclasses.dataclass(frozen=True, eq=False)
class AdaptedBackend:
    """`primer` is the packed state, less its clock and its watch, that a stream starts from."""

    base: Backend
    primer: Float[Numbers, "size"] | None
    correction: Correction | None

    @classmethod
    def of(
        cls, base: Backend, params: dict, settings: dict, channels: int, inputs: int
    ) -> "AdaptedBackend":
        for kind, count in (("channel", channels), ("input", inputs)):
            if count != (learned := settings[f"num_{kind}s"]):
                names = ", ".join(settings[f"{kind}_names"])
                raise ValueError(
                    f"This model was adapted to {learned} {kind}{'s' * (learned != 1)}"
                    f"{f' ({names})' * bool(names)}, but was given {count}."
                )
        if "correction" not in params:
            return cls(base, params.get("primer"), None)
        from filterfm_jax.model.adapted.correction import Correction

        return cls(base, params.get("primer"), Correction(params["correction"]))

    @property
    def states(self) -> int:
        return self.base.states

    def backward(self) -> Backend:
        """The primer only knows the signal forwards."""
        if self.correction is None:
            return self.base
        return AdaptedBackend(self.base, None, self.correction.backward())

    def check(self, steps: int, **given: object) -> None:
        for name in ("angles", "quaternions", "on_change"):
            if given.get(name) is not None:
                raise ValueError(f"An adapted model does not support {name}.")
        self.base.check(steps, **given)

    def start(self, traits: Traits, period: Float[Numbers, ""]) -> Parts:
        base, nothing = self.base.start(traits, period), np.zeros(0, np.float32)
        plain = nothing if self.primer is None else base
        if self.primer is not None:
            clock = core.packed(base)[: -len(self.primer)]
            base = namespace(clock, self.primer).concatenate([clock, self.primer])
        correction = self.correction.start(period) if self.correction else nothing
        counts, evidence = np.zeros(self.states + 1, np.float32), arbiter.blank(self.states).ravel()
        return Parts(base, counts, correction, evidence, plain)

    def _parts(self, memory: Memory | Parts) -> Parts:
        if isinstance(memory, Parts):
            return memory
        xp, equations = namespace(memory), self.correction.size if self.correction else 0
        own = [self.states + 1, equations, arbiter.blank(self.states).size]
        size = (len(memory) - sum(own)) // (1 if self.primer is None else 2)  # type: ignore[arg-type]
        return Parts(*xp.split(xp.asarray(memory), np.cumsum([size, *own])))

    def run(
        self,
        rows: Rows,
        traits: Traits,
        period: Float[Numbers, "series"],
        whole: bool = False,
        progress: tqdm | None = None,
    ) -> Answer:
        if is_traced(rows, period, self.primer, self.correction and self.correction.params):
            import jax

            def traced(given: tuple[Rows, Numbers]) -> Answer:
                series = Rows._make(x[None] for x in given[0])
                return self.advance(self.start(traits, given[1]), series)[1].mapped(lambda x: x[0])

            return jax.lax.map(traced, (rows, period))
        answer = empty_answer(rows, self.states, whole)
        length = 16 * max(_VALUES_PER_CALL // 16 // self.states, 1)

        def run_series(series: int) -> None:
            memory = self.start(traits, np.asarray(period[series]))
            for first in range(0, rows.y.shape[1], length):
                part = slice(series, series + 1), slice(first, first + length)
                memory, found = self.advance(memory, rows.at(*part))
                for field, piece in zip(answer, found, strict=True):
                    if field is not None:
                        field[part] = piece
                if progress is not None:
                    progress.update(found.value.shape[1])

        on_every_core(run_series, range(len(rows.y)))
        return answer

    def step(
        self,
        memory: Memory | Parts,
        y: Numbers,
        dt: Numbers | float,
        noise_std: Numbers | None,
        inputs: Numbers | None,
    ) -> tuple[Parts, Answer]:
        hint = np.full(len(y), np.nan) if noise_std is None else noise_std
        given = y, dt, hint, np.zeros(0) if inputs is None else inputs
        row = Rows._make(namespace(given).asarray(x)[None, None] for x in given)
        parts, answer = self.advance(memory, row)
        return parts, answer.mapped(lambda x: x[0, 0])

    def _advanced(self, memory: Memory, rows: Rows) -> tuple[Memory, Answer]:
        """The answer has no axis for the series."""
        if rows.y.shape[1] == 1:
            memory, answer = self.base.step(memory, *(x[0, 0] for x in rows))
            return memory, answer.mapped(lambda x: x[None])
        memory, answer = self.base.advance(memory, rows)
        return memory, answer.mapped(lambda x: x[0])

    def advance(self, memory: Memory | Parts, rows: Rows) -> tuple[Parts, Answer]:
        base, counts, correction, evidence, plain = self._parts(memory)
        xp, steps = namespace(counts, rows), rows.y.shape[1]
        first = (np.arange(steps) == 0) & (counts[-1] == 0)
        rows = rows._replace(dt=xp.where(first, np.nan, rows.dt))
        base, answer = self._advanced(base, rows)
        series, zero_shot = Rows._make(x[0] for x in rows), answer
        read = counts[:-1] + xp.isfinite(series.y).cumsum(0)
        if self.primer is not None:
            plain, zero_shot = self._advanced(plain, rows)
            answer = _begun(answer, series.y, read)
        if self.correction:
            correction, answer = self.correction.advance(correction, series, answer)
        evidence, answer = arbiter.mixed(evidence.reshape(2, 2, -1), series.y, answer, zero_shot)
        counts = xp.append(read[-1].clip(max=_BELIEVED + 1), 1).astype(np.float32)
        parts = Parts(base, counts, correction, evidence.ravel(), plain)
        return parts, answer.mapped(lambda x: x[None])

    def named(self, memory: Memory | Parts) -> Arrays:
        base, counts, correction, evidence, plain = self._parts(memory)
        beside = {} if self.primer is None else self.base.named(plain)
        return {
            **self.base.named(base),
            "adapter": np.concatenate([counts, correction], dtype=np.float32),
            "arbiter": np.asarray(evidence),
            **{PLAIN + name: x for name, x in beside.items()},
        }

    def restored(self, parts: Arrays) -> Parts:
        own = {k: x for k, x in parts.items() if k.startswith(("clock/", "carry/"))}
        beside = {k.removeprefix(PLAIN): x for k, x in parts.items() if k.startswith(PLAIN)}
        plain = self.base.restored(beside) if beside else np.zeros(0, np.float32)
        counts, correction = np.split(parts["adapter"], [self.states + 1])
        return Parts(self.base.restored(own), counts, correction, parts["arbiter"], plain)


def _begun(answer: Answer, y: Numbers, read: Numbers) -> Answer:
    """As from a blank start: no estimate before a channel's first reading, and then no doubt."""
    xp = namespace(answer, y, read)
    answer = answer.believing(y, (read <= _BELIEVED) & (answer.rejected > 0))
    first = (read - xp.isfinite(y)) == 0
    unread = {x: xp.where(read == 0, np.nan, getattr(answer, x)) for x in Answer._fields[:7]}
    return answer._replace(**unread, prior_width=xp.where(first, 0, answer.prior_width))
