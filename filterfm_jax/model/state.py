"""A live stream's state, and its file format."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from pathlib import Path

import jax
import numpy as np

from filterfm_jax.atomic import staged
from filterfm_jax.model.engine import Engine, Memory
from filterfm_jax.model.packing import pack, unpack
from filterfm_jax.model.storage import read_arrays, write_arrays

FORMAT_VERSION = 1


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class StreamState:
    """What a model remembers of one stream. Treat it as opaque; it is a pytree of fixed size."""

    memory: Memory
    num_channels: int = dataclasses.field(metadata={"static": True})
    weights: str = dataclasses.field(metadata={"static": True})


def _name(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def write_state(
    path: str | os.PathLike[str], state: StreamState, engine: Engine, notes: Mapping[str, str]
) -> None:
    """Stores each part under its name, so that a later layout can still find it."""
    if state.memory.ndim != 1:
        raise ValueError("Only one stream's state can be saved at a time, not a batch of them.")
    parts = unpack(np.asarray(state.memory), engine.shapes(state.num_channels))
    with staged(path) as scratch:
        write_arrays(
            scratch,
            {_name(key): part for key, part in jax.tree.leaves_with_path(parts)},
            state_version=str(FORMAT_VERSION),
            weights=state.weights,
            num_channels=str(state.num_channels),
            **notes,
        )


def read_state(
    path: str | os.PathLike[str], weights: str, engine_for: Callable[[int], Engine]
) -> StreamState:
    arrays, metadata = read_arrays(Path(path))
    version = metadata.get("state_version")
    if version is None:
        raise ValueError(f"{path} is not a stream state.")
    if version != str(FORMAT_VERSION):
        raise ValueError(f"{path} has state format {version}; upgrade filterfm_jax to read it.")
    if metadata["weights"] != weights:
        raise ValueError(
            f"{path} was saved with weights {metadata['weights']}, but this model has {weights}."
        )
    channels = int(metadata["num_channels"])
    shapes = jax.tree.leaves_with_path(engine_for(channels).shapes(channels))
    return StreamState(pack([arrays[_name(key)] for key, _ in shapes]), channels, weights)
