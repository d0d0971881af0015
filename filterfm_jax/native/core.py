"""Hands a model to the compiled core, and translates its states to and from JAX's."""

import dataclasses
import functools
import importlib
import importlib.util
from collections.abc import Iterator, Mapping

import numpy as np
from jaxtyping import Float, Int

from filterfm_jax import constants
from filterfm_jax.arrays import Numbers
from filterfm_jax.store.tensors import digest
from filterfm_jax.traits import Traits

IS_BUILT = importlib.util.find_spec("filterfm_jax.native._core") is not None
if IS_BUILT:
    _core = importlib.import_module("filterfm_jax.native._core")

Parameters = dict[str, np.ndarray]
"""Every number that the core needs, by its path in the config, the weights or `constants`."""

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
    in_order = dict(sorted(weights.items(), key=lambda x: x[0].split("/")))  # As JAX's leaves are.
    return dict(_numbers("", {**rest, **front_end, **predictors, **fixed, **in_order}))


def accepts(found: Parameters | None) -> bool:
    """Whether the core was compiled, knows each of these parameters, and has room for them."""
    try:
        return bool(IS_BUILT and found and Core(found, 1, 0))
    except ValueError:
        return False


def foreign_handler() -> object:
    """What XLA is to call, or None where the core was built without that."""
    return _core.handler() if IS_BUILT and hasattr(_core, "handler") else None


@dataclasses.dataclass(frozen=True)
class Buffer:
    """One stream's state, as the core lays it out. Once a caller has it, it is never written."""

    core: "Core"
    data: bytearray

    def advanced(
        self,
        y: Numbers,
        dt: Numbers | None,
        noise_std: Numbers | None,
        inputs: Numbers | None,
        fields: int,
    ) -> tuple["Buffer", np.ndarray]:
        """Takes float64 rows of one series, with an axis for it, and stacks the results."""
        moved, results = self.data.copy(), np.empty((fields, *y.shape))
        _core.process(self.core.filter, moved, y.shape[1], y, dt, noise_std, inputs, results)
        return Buffer(self.core, moved), results

    def raw(self) -> Float[np.ndarray, "size"]:
        return np.frombuffer(bytes(self.data), np.float32)

    def named(self) -> dict[str, np.ndarray]:
        settled = self.data.copy()
        _core.process(self.core.filter, settled, 0, *[None] * 5)
        return {name: view.astype(kind) for name, kind, view in self.core.parts(settled)}

    def packed(self) -> Float[np.ndarray, "size"]:
        """In JAX's layout."""
        return np.concatenate([x.ravel() for x in self.named().values()], dtype=np.float32)


class Core:
    """One model, made ready for series of one shape. Threads may share it.

    `instructions` names a vector instruction set in place of the best that this machine has.
    """

    def __init__(
        self, found: Parameters, channels: int, inputs: int, instructions: str = ""
    ) -> None:
        self.channels, self._given = channels, (found, channels, inputs, instructions)
        self._shorter: dict[int, Core] = {}
        self.filter = _core.create(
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
            for name, kind, offset, axes, shape, strides in _core.describe(self.filter)
        ]

    def parts(self, data: bytearray) -> Iterator[tuple[str, str, np.ndarray]]:
        """Each part's name, its type in JAX, and a view of it, in JAX's order."""
        for name, kind, offset, shape, strides in self._layout:
            yield name, kind, np.ndarray(shape, np.float32, data, offset, strides)

    @functools.cached_property
    def size(self) -> int:
        return len(self.start(Traits.plain(self.channels), np.nan).raw())

    @functools.cached_property
    def places(self) -> Int[np.ndarray, "size"]:
        """Where each number of a state in JAX's layout lies in the core's."""
        counted = bytearray(np.arange(self.size, dtype=np.int32).tobytes())
        return np.concatenate([x.view(np.int32).ravel() for _, _, x in self.parts(counted)])

    @functools.cached_property
    def registered(self) -> int:
        """The key under which compiled programs find it."""
        key = int(digest(self._given[0], self._given[1:])[:15], 16)
        if _REGISTERED.setdefault(key, self) is self:
            _core.register(self.filter, key)
        return key

    def start(self, traits: Traits, period: float) -> Buffer:
        wraps, max_rate, on_change, bandwidth, tones = map(np.asarray, traits)
        widths, lines = np.where(bandwidth > 0, bandwidth, np.nan), tones[0, tones[0] > 0]
        given = wraps.tobytes(), np.float64(max_rate), on_change.tobytes()
        return Buffer(
            self,
            _core.start(self.filter, *given, widths.astype(float), lines.astype(float), period),
        )

    def restored(self, parts: Mapping[str, np.ndarray]) -> Buffer:
        buffer = self.start(Traits.plain(self.channels), np.nan)
        for name, _, view in self.parts(buffer.data):
            view[...] = parts[name]
        _core.check(self.filter, buffer.data)
        return buffer

    def unpacked(self, vector: Float[np.ndarray, "..."]) -> Buffer:
        """From either layout."""
        if vector.shape not in ((self.size,), self.places.shape):
            raise ValueError(
                f"The state has shape {vector.shape}, not one stream's ({self.size},)."
            )
        if len(vector) == self.size:
            return Buffer(self, bytearray(vector.astype(np.float32).tobytes()))
        buffer = self.start(Traits.plain(self.channels), np.nan)
        np.frombuffer(buffer.data, np.float32)[self.places] = vector
        return buffer


_REGISTERED: dict[int, Core] = {}
