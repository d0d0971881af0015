"""The chaotic flows of dysts (Gilpin, 2021), made traceable and divided between the splits."""

import copy
import dataclasses
import functools
import hashlib
import inspect
import types
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

if TYPE_CHECKING:
    from dysts.base import DynSys

# Their right-hand sides assign to array elements or branch on values, which JAX cannot trace.
_UNTRACEABLE = ("BelousovZhabotinsky", "Lorenz96")
# These leave their split without moving any other. Torus depends on the time, which is fixed at 0
# here. Tsucs2 and Hadley have the equations of DequanLi and Lorenz84, which are in training.
_UNFIT = ("Torus", "Tsucs2", "Hadley")
_SPLITS = {"test": slice(0, 18), "validation": slice(18, 28), "train": slice(28, None)}


@dataclasses.dataclass(frozen=True, eq=False)
class BaseFlow:
    """A published flow. Time is measured in its dominant period."""

    name: str
    flow: "DynSys"

    @property
    def parameters(self) -> dict[str, Float[np.ndarray, "..."]]:
        return {name: np.asarray(value, np.float32) for name, value in self.flow.params.items()}

    @property
    def start(self) -> Float[np.ndarray, "states"]:
        return np.asarray(self.flow.ic, np.float32)

    @property
    def bounded(self) -> list[int]:
        """The coordinates that stay on the attractor; the others are clocks and phases."""
        return [i for i in range(len(self.start)) if i not in self.flow.unbounded_indices]

    def field(self, x: Float[Array, "states"], parameters: dict[str, Array]) -> Array:
        flow = copy.copy(self.flow)
        vars(flow).update(parameters)
        for name, member in inspect.getmembers_static(type(flow)):
            if isinstance(member, staticmethod):
                setattr(flow, name, _with_jax_numpy(member))
            elif inspect.isfunction(member):
                setattr(flow, name, functools.partial(_with_jax_numpy(member), flow))
        flow.param_list = [parameters[name] for name in sorted(parameters)]
        rates = flow.rhs(x, 0.0)
        return flow.period * jnp.stack([jnp.asarray(r, x.dtype).reshape(()) for r in rates])


def _with_jax_numpy(function: Callable[..., Array]) -> Callable[..., Array]:
    """A copy of `function` in which `np` means `jax.numpy`; dysts itself is left as it is."""
    plain = inspect.unwrap(function)  # Strips staticmethod, and numba where dysts found it.
    names = {**plain.__globals__, "np": jnp}
    return types.FunctionType(plain.__code__, names, None, plain.__defaults__, plain.__closure__)


@functools.cache
def base_flows(split: str) -> tuple[BaseFlow, ...]:
    """The flows of "train", "validation" or "test". No flow is in two of them."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It warns about optional accelerators on import.
        import dysts.flows
        import dysts.systems

    names = set(dysts.systems.get_attractor_list("continuous_no_delay")) - set(_UNTRACEABLE)
    shuffled = sorted(names, key=lambda name: hashlib.sha256(name.encode()).digest())
    fit = [name for name in shuffled[_SPLITS[split]] if name not in _UNFIT]
    chosen = (BaseFlow(name, getattr(dysts.flows, name)()) for name in fit)
    return tuple(base_flow for base_flow in chosen if len(base_flow.bounded) >= 2)
