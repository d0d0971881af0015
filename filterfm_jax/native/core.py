"""Hands a model to the compiled core, and translates its states to and from JAX's."""

import dataclasses
import functools
import importlib
import importlib.util
from collections.abc import Iterator, Mapping
from typing import TypeVar

import numpy as np
from jaxtyping import Float

from filterfm_jax import constants
from filterfm_jax.arrays import Numbers

IS_BUILT = importlib.util.find_spec("filterfm_jax.native._core") is not None
if IS_BUILT:
    _core = importlib.import_module("filterfm_jax.native._core")

Parameters = dict[str, np.ndarray]
"""Every number that the core needs, by its path in the config, the weights or `constants`."""
Other = TypeVar("Other")

_ROWS, _SPARE_ROWS = "LongMemory.rows", 48  # The spare ones cover a stretch and the delay.
_PREDICTORS = [
    *("TrendFilters", "Autoregression", "LongMemory", "LaggedRegression", "LearnedPlant"),
    *("LearnedDynamics", "CrossChannelRegression", "Stacking"),
]
_STRUCTURE = {
    "revision": 2,
    "activation": "relu",
    "mixer": "recurrent",
    "cross_scale": False,
    "variable_interaction": True,
    "signed_weights": True,
    "muted_experts": [],
}
_UNUSED = ("heads", "slots", "patch_blocks", "patch_window", "negative_weight", "dropout")
_UNUSED += ("gate_bias", "gate_hidden")  # type: ignore[assignment]


def _numbers(path: str, value: object) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(value, Mapping):
        for name, part in value.items():
            yield from () if name == "name" else _numbers(f"{path}.{name}".lstrip("."), part)
    elif isinstance(value, list) and any(isinstance(part, list) for part in value):
        yield from _numbers(path, dict(enumerate(value)))
    else:
        yield path, np.array(value, np.float32).ravel()


def parameters(settings: dict, weights: dict[str, np.ndarray]) -> Parameters | None:
    """None for a model of another structure than the core's."""
    front_end = dict(settings.get("front_end", {}))
    predictors = {part["name"]: part for part in front_end.pop("predictors", ())}
    if list(predictors) != _PREDICTORS or any(settings.get(k) != x for k, x in _STRUCTURE.items()):
        return None
    rest = {k: x for k, x in settings.items() if k not in (*_STRUCTURE, *_UNUSED, "front_end")}
    fixed = {name: x for name, x in vars(constants).items() if name.isupper()}
    del fixed["V1_BURSTINESS"]
    return dict(_numbers("", {**rest, **front_end, **predictors, **fixed, **weights}))


def accepts(found: Parameters | None) -> bool:
    """Whether the core was compiled, knows each of these parameters, and has room for them."""
    try:
        return bool(IS_BUILT and found and Core(found, 1, 0))
    except ValueError:
        return False


@dataclasses.dataclass(frozen=True)
class Buffer:
    """One stream's state, as the core lays it out. Once a caller has it, it is never written."""

    core: "Core"
    data: bytearray

    def copy(self) -> "Buffer":
        return Buffer(self.core, self.data.copy())

    def named(self) -> dict[str, np.ndarray]:
        settled, nothing = self.copy(), np.zeros(0)
        self.core.process(settled, nothing, nothing, nothing, nothing, ())
        return {name: view.astype(kind) for name, kind, view in self.core.parts(settled.data)}


def packed(memory: Buffer | Other) -> np.ndarray | Other:
    """A buffer as JAX's packed vector, and anything else as it is."""
    if not isinstance(memory, Buffer):
        return memory
    return np.concatenate([x.ravel() for x in memory.named().values()], dtype=np.float32)


class Core:
    """One model, made ready for series of one shape. Threads may share it.

    `instructions` names a vector instruction set in place of the best that this machine has.
    """

    def __init__(
        self, found: Parameters, channels: int, inputs: int, instructions: str = ""
    ) -> None:
        self.channels, self._given = channels, (found, channels, inputs, instructions)
        self._shorter: dict[int, Core] = {}
        self._filter = _core.create(
            tuple((k, x.tobytes()) for k, x in found.items()), channels, inputs, instructions
        )

    def for_record(self, steps: int, even: bool) -> "Core":
        """One with the same answers, and no more memory than `steps` rows can fill."""
        found = self._given[0]
        filled = steps * (1 if even else 1 + int(found["most_skipped"][0]))
        rows = max(1 << (filled + _SPARE_ROWS).bit_length(), 4 * _SPARE_ROWS)
        if rows >= found[_ROWS][0]:
            return self
        if rows not in self._shorter:
            self._shorter[rows] = Core(
                {**found, _ROWS: np.array([rows], np.float32)}, *self._given[1:]
            )
        return self._shorter[rows]

    @functools.cached_property
    def _layout(self) -> list[tuple[str, str, int, tuple[int, ...], tuple[int, ...]]]:
        size = np.float32().itemsize
        return [
            (name, kind, size * offset, shape[:axes], tuple(size * x for x in strides[:axes]))
            for name, kind, offset, axes, shape, strides in _core.describe(self._filter)
        ]

    def parts(self, data: bytearray) -> Iterator[tuple[str, str, np.ndarray]]:
        """Each part's name, its type in JAX, and a view of it, in JAX's order."""
        for name, kind, offset, shape, strides in self._layout:
            yield name, kind, np.ndarray(shape, np.float32, data, offset, strides)

    def start(self, wraps: Numbers, max_rate: Numbers, on_change: Numbers, period: float) -> Buffer:
        given = wraps.tobytes(), np.asarray(max_rate, np.float64), on_change.tobytes()
        return Buffer(self, _core.start(self._filter, *given, period))

    def restored(self, parts: Mapping[str, np.ndarray]) -> Buffer:
        no = np.zeros(self.channels, bool)
        buffer = self.start(no, np.full(self.channels, np.nan), no, np.nan)
        for name, _, view in self.parts(buffer.data):
            view[...] = parts[name]
        _core.check(self._filter, buffer.data)
        return buffer

    def unpacked(self, vector: Float[np.ndarray, "..."]) -> Buffer:
        shapes = {name: shape for name, _, _, shape, _ in self._layout}
        edges = np.cumsum([np.prod(shape, dtype=int) for shape in shapes.values()])
        if vector.shape != (edges[-1],):
            raise ValueError(
                f"The state has shape {vector.shape}, not one stream's ({edges[-1]},)."
            )
        pieces = zip(shapes.items(), np.split(vector, edges[:-1]), strict=True)
        return self.restored({name: x.reshape(shape) for (name, shape), x in pieces})

    def process(self, buffer: Buffer, *rows_and_results: np.ndarray | tuple) -> None:
        """Takes float64 `y, dt, noise_std, inputs`, and fills a tuple of results, in place."""
        _core.process(self._filter, buffer.data, *rows_and_results)

    def step(
        self,
        buffer: Buffer,
        y: Numbers,
        dt: Numbers | float,
        noise_std: Numbers | None,
        inputs: Numbers | None,
        results: np.ndarray,
    ) -> None:
        """The same for one row, whose arrays may have any strides."""
        _core.step(self._filter, buffer.data, y, float(dt), noise_std, inputs, results)
