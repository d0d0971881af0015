"""Hands a model to the compiled core. Nothing here loads JAX."""

import functools
import importlib
import importlib.util

import numpy as np
from jaxtyping import Float

from filterfm_jax.interface.arrays import Numbers
from filterfm_jax.interface.traits import Traits
from filterfm_jax.store.tensors import digest

IS_BUILT = importlib.util.find_spec("filterfm_jax.core.native._core") is not None
if IS_BUILT:
    _core = importlib.import_module("filterfm_jax.core.native._core")

FIELDS = 15
Parameters = dict[str, np.ndarray]
"""A model's sizes and then its weights, by name."""
Memory = Float[np.ndarray, "size"]

_PREDICTORS = (
    "Autoregression",
    "LongMemory",
    "VectorAutoregression",
    "LearnedPlant",
    "CrossChannelRegression",
    "Stacking",
)
_CACHE_LINE = 64  # In bytes.
_MEMORY_ROWS = "LongMemory.rows"
_MOST_ROWS_PER_ROW = 13  # With the dropped ones that are bridged.


def parameters(settings: dict, weights: dict[str, np.ndarray]) -> Parameters | None:
    """None for a model with predictors that the C core lacks, or has in another order."""
    names = [entry["name"] for entry in settings["predictors"]]
    if names != [name for name in _PREDICTORS if name in names]:
        return None
    sizes = {name: settings[name] for name in ("pooled", "tones", "hidden")}
    sizes |= {"layers": len(settings["encoder"])} | dict.fromkeys(names, 1)
    for entry in settings["predictors"]:
        sizes |= {f"{entry['name']}.{key}": x for key, x in entry.items() if key != "name"}
    in_order = dict(sorted(weights.items(), key=lambda x: x[0].split("/")))  # As JAX's leaves are.
    return {name: np.array(x, np.float32).ravel() for name, x in (sizes | in_order).items()}


def accepts(found: Parameters | None) -> bool:
    """Whether the core was compiled, and has room for a model of this size."""
    try:
        return bool(IS_BUILT and found and Filter(found, 1, 0))
    except ValueError:
        return False


def foreign_handler() -> object:
    """What XLA is to call, or None where the core was built without that."""
    return _core.handler() if IS_BUILT and hasattr(_core, "handler") else None


def _aligned(x: np.ndarray) -> np.ndarray:
    """A copy that starts on a cache line. Loads that straddle two slow the network by a third."""
    room = np.empty(x.size + _CACHE_LINE // 4, np.float32)
    copy = room[-room.ctypes.data % _CACHE_LINE // 4 :][: x.size]
    copy[:] = x
    return copy


class Filter:
    """One model, made ready for series of one shape. Threads may share it.

    `instructions` names a vector instruction set in place of the best that this machine has.
    """

    def __init__(
        self, found: Parameters, channels: int, inputs: int, instructions: str = ""
    ) -> None:
        self.channels, self._given = channels, (found, channels, inputs, instructions)
        self._shorter: dict[int, Filter] = {}
        pairs = tuple((name, _aligned(x)) for name, x in found.items())
        self.capsule = _core.create(pairs, channels, inputs, instructions)
        self.size, self._observed = _core.sizes(self.capsule)

    def for_record(self, steps: int, even: bool) -> "Filter":
        """One with the same answers, and no more long memory than `steps` rows can fill."""
        found = self._given[0]
        rows = 1 << (steps * (1 if even else _MOST_ROWS_PER_ROW)).bit_length()
        if _MEMORY_ROWS not in found or rows >= found[_MEMORY_ROWS][0]:
            return self
        if rows not in self._shorter:
            shorter = found | {_MEMORY_ROWS: np.array([rows], np.float32)}
            self._shorter[rows] = Filter(shorter, *self._given[1:])
        return self._shorter[rows]

    @functools.cached_property
    def registered(self) -> int:
        """The key under which compiled programs find it."""
        key = int(digest(self._given[0], self._given[1:])[:15], 16)
        if _REGISTERED.setdefault(key, self) is self:
            _core.register(self.capsule, key)
        return key

    def start(self, traits: Traits, period: float) -> Memory:
        memory = np.empty(self.size, np.float32)
        _core.start(self.capsule, memory, traits.table().tobytes(), period)
        return memory

    def check(self, memory: Memory) -> None:
        _core.check(self.capsule, np.array(memory))

    def process(self, memory: Memory, y: Numbers, *rest: Numbers | None) -> np.ndarray:
        """Moves `memory` on in place, and stacks the fields of the results.

        `y` and the intervals, noises and inputs that follow it are float64 rows of one series.
        """
        results = np.empty((FIELDS, *y.shape))
        _core.process(self.capsule, memory, y.size // self.channels, y, *rest, results, False)
        return results

    def observe(self, memory: Memory, y: Numbers, *rest: Numbers | None) -> np.ndarray:
        """Likewise, but it gives the packed observations in place of running the network."""
        results = np.empty((*y.shape, self._observed), np.float32)
        _core.process(self.capsule, memory, y.size // self.channels, y, *rest, results, True)
        return results


_REGISTERED: dict[int, Filter] = {}
