"""A live stream's state, and its file format."""

import dataclasses
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree

from filterfm_jax import formats, v1
from filterfm_jax.atomic import staged
from filterfm_jax.model.engines import engine_for
from filterfm_jax.model.engines.protocol import Engine, Packed
from filterfm_jax.model.quaternions import Groups, Reference
from filterfm_jax.model.storage import Weights, flattened
from filterfm_jax.model.tensors import Arrays, digest, read_arrays, write_arrays
from filterfm_jax.network.config import PaperConfig, settings_of

FORMAT_VERSION = 2
_REFERENCE = "quaternion_reference"


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class StreamState:
    """What a model remembers of one stream. Treat it as opaque; it is a pytree of fixed size."""

    memory: Packed
    num_channels: int = dataclasses.field(metadata={"static": True})
    weights: str = dataclasses.field(metadata={"static": True})
    quaternions: Groups = dataclasses.field(default=(), metadata={"static": True})
    reference: Reference | None = None


class _Stored(NamedTuple):
    arrays: Arrays
    metadata: dict[str, str]


def check_state(weights: Weights, state: object) -> None:
    if not isinstance(state, StreamState):
        raise TypeError(f"state must come from init or step, but is a {type(state).__name__}.")
    if state.weights != weights.fingerprint:
        raise ValueError(
            f"This state belongs to weights {state.weights}, "
            f"but the model has {weights.fingerprint}."
        )


def _named(parts: PyTree) -> Arrays:
    leaves = jax.tree.leaves_with_path(jax.device_get(parts))
    return {jax.tree_util.keystr(path, simple=True, separator="/"): x for path, x in leaves}


def _blank(engine: Engine) -> Arrays:
    lanes = engine.channels
    packed = engine.start(np.zeros(lanes, bool), np.full(lanes, np.nan, np.float32))
    return _named(engine.unpack(packed, lanes))


def write_state(
    path: str | os.PathLike[str], weights: Weights, state: StreamState, notes: Mapping[str, str]
) -> None:
    """Stores each part under its name, so that a later layout can still find it."""
    check_state(weights, state)
    if state.memory.ndim != 1:
        raise ValueError("Only one stream's state can be saved at a time, not a batch of them.")
    engine = engine_for(weights.config, state.num_channels)
    arrays = _named(engine.unpack(state.memory, state.num_channels))
    with staged(path) as scratch:
        write_arrays(
            scratch,
            arrays | ({_REFERENCE: np.asarray(state.reference)} if state.quaternions else {}),
            state_version=str(FORMAT_VERSION),
            weights=state.weights,
            num_channels=str(state.num_channels),
            quaternions=json.dumps(state.quaternions),
            **notes,
        )


def _from_format_1(weights: Weights, stored: _Stored) -> _Stored:
    """Its fingerprint covered the parameters alone, and its front end was always `v1`'s."""
    settings = json.loads(json.dumps(settings_of(weights.config)))
    paper = isinstance(weights.config, PaperConfig)
    same = paper or all(settings[name] == x for name, x in v1.architecture().items())
    if not same or stored.metadata["weights"] != digest(flattened(weights.params)):
        return stored
    metadata = {**stored.metadata, "weights": weights.fingerprint, "quaternions": "[]"}
    if paper:
        return _Stored(stored.arrays, metadata)
    # A muted predictor had no state, and starts blank.
    arrays = _blank(engine_for(weights.config, int(metadata["num_channels"])))
    for name, array in stored.arrays.items():
        old = next((start for start in v1.STATE_NAMES if name.startswith(start)), "")
        arrays[v1.STATE_NAMES.get(old, "") + name.removeprefix(old)] = array
    arrays |= {new: stored.arrays[old][v1.BASELINE_ROW] for new, old in v1.BASELINE_PARTS.items()}
    # Format 1 did not say whether the caller gave the period, so the stream keeps the one it has.
    period = arrays["clock/period"] = stored.arrays["period"][:1]
    return _Stored(arrays | {"clock/given": np.isfinite(period)}, metadata)


def read_state(
    path: str | os.PathLike[str], weights: Weights
) -> tuple[StreamState, dict[str, str]]:
    """The state, and the metadata that holds any notes which were saved with it."""
    stored = _Stored(*read_arrays(Path(path)))
    if "state_version" not in stored.metadata:
        raise ValueError(f"{path} is not a stream state.")
    version = stored.metadata["state_version"]
    try:
        arrays, metadata = formats.upgraded(
            stored, version, [lambda old: _from_format_1(weights, old)], path
        )
        if metadata["weights"] != weights.fingerprint:
            raise ValueError(
                f"{path} was saved with weights {metadata['weights']}, "
                f"but this model has {weights.fingerprint}."
            )
        channels, groups = int(metadata["num_channels"]), json.loads(metadata["quaternions"])
        blank = _blank(engine_for(weights.config, channels))
        unchecked = version != "1" and "checksum" not in metadata
        if unchecked or any(arrays[name].shape != x.shape for name, x in blank.items()):
            raise ValueError(f"{path} is damaged: its parts do not match its description.")
    except KeyError as error:
        raise ValueError(f"{path} is damaged: it lacks {error}.") from error
    memory = np.concatenate([arrays[name].ravel() for name in blank], dtype=np.float32)
    groups, reference = tuple(map(tuple, groups)), arrays.get(_REFERENCE)
    state = StreamState(jax.device_put(memory), channels, weights.fingerprint, groups, reference)
    return state, metadata
