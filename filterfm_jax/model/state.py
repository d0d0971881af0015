"""The file format of a stream's state."""

import dataclasses
import functools
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from filterfm_jax import formats, v1
from filterfm_jax.atomic import staged
from filterfm_jax.constants import ROUGHNESS_SPAN
from filterfm_jax.model import storage, stream
from filterfm_jax.model.adapted.backend import PLAIN
from filterfm_jax.model.backends.protocol import Backend, Memory
from filterfm_jax.model.fusion import FusionState
from filterfm_jax.model.stream import StreamState
from filterfm_jax.model.tensors import Arrays, digest, flattened, read_arrays, write_arrays
from filterfm_jax.model.treatment import Carried, Treatment
from filterfm_jax.model.weights import Weights
from filterfm_jax.settings import from_dict

FORMAT_VERSION = 4
_REFERENCE = "quaternion_reference"
_INNOVATIONS = "centring/unit", "gate/variances"
_GUARD: dict[
    str, float | tuple[float, ...]
] = {  # As for a model that does well on white noise, in the innovations' size.
    "errors": (1.4, 1.4, 1.4, 1, 1, 1),
    "roughness/first": 1.13,
    "roughness/second": 1.95,
    "glitches/usual": 0.8,
}


class _Stored(NamedTuple):
    arrays: Arrays
    metadata: dict[str, str]


def _backends(weights: Weights, treatment: Treatment) -> dict[str, Backend]:
    """By the prefix of their parts' names."""
    stages = {"": treatment.filtered, "sensors/": treatment.fusion.sensors}
    return {k: weights.backend_for(len(x), treatment.inputs) for k, x in stages.items() if x}


def _named(weights: Weights, state: StreamState) -> Arrays:
    (reference, fusion), arrays = state.carried, Arrays()
    backends = _backends(weights, state.treatment).items()
    for (prefix, backend), memory in zip(backends, (state.memory, state.sensors), strict=False):
        assert memory is not None
        arrays |= {prefix + name: x for name, x in backend.named(memory).items()}
    arrays |= {
        f"fusion/{k}": np.asarray(x) for k, x in (fusion._asdict() if fusion else {}).items()
    }
    return arrays | ({} if reference is None else {_REFERENCE: np.asarray(reference)})


def _blank(weights: Weights, treatment: Treatment) -> Arrays:
    return _named(weights, stream.start(weights, treatment, np.array(np.nan)))


def write_state(
    path: str | os.PathLike[str], weights: Weights, state: StreamState, notes: Mapping[str, str]
) -> None:
    """Stores each part under its name, so that a later layout can still find it."""
    weights = stream.owner(weights, state)
    if getattr(state.memory, "ndim", 1) != 1:
        raise ValueError("Only one stream's state can be saved at a time, not a batch of them.")
    with staged(path) as scratch:
        write_arrays(
            scratch,
            _named(weights, state),
            state_version=str(FORMAT_VERSION),
            weights=state.weights,
            treatment=json.dumps(dataclasses.asdict(state.treatment)),
            **notes,
        )


def _from_format_1(weights: Weights, stored: _Stored) -> _Stored:
    """Its fingerprint covered the parameters alone, and its front end was always `v1`'s."""
    settings, paper = weights.description.settings, weights.description.preset == "paper"
    same = paper or all(settings[name] == x for name, x in v1.architecture().items())
    metadata = {**stored.metadata, "quaternions": "[]"}
    if not same or metadata["weights"] != digest(flattened(weights.params)):
        return _Stored(stored.arrays, metadata)
    metadata["weights"] = weights.fingerprint
    if paper:
        return _Stored(stored.arrays, metadata)
    # A muted predictor had no state, and starts blank.
    arrays = _blank(weights, Treatment(int(metadata["num_channels"])))
    for name, array in stored.arrays.items():
        old = next((start for start in v1.STATE_NAMES if name.startswith(start)), "")
        arrays[v1.STATE_NAMES.get(old, "") + name.removeprefix(old)] = array
    arrays |= {new: stored.arrays[old][v1.BASELINE_ROW] for new, old in v1.BASELINE_PARTS.items()}
    # Format 1 did not say whether the caller gave the period, so the stream keeps the one it has.
    period = arrays["clock/period"] = stored.arrays["period"][:1]
    return _Stored(arrays | {"clock/given": np.isfinite(period)}, metadata)


def _from_format_2(stored: _Stored) -> _Stored:
    """Its only option was the quaternions. The angles are in the state itself."""
    channels, groups = (json.loads(stored.metadata[x]) for x in ("num_channels", "quaternions"))
    treatment = json.dumps({"channels": channels, "quaternions": groups})
    return _Stored(stored.arrays, {**stored.metadata, "treatment": treatment})


def _from_format_3(weights: Weights, stored: _Stored) -> _Stored:
    """It had no watch on the raw readings, which starts from the innovations' size.

    A primed stream had no zero-shot one beside it, which starts as a copy.
    """
    if stored.metadata["weights"] != weights.fingerprint:
        return stored
    blank = _blank(weights, from_dict(Treatment, json.loads(stored.metadata["treatment"])))
    added = {
        name: x
        for name, x in blank.items()
        if "carry/watch/" in name or name in ("arbiter", "fusion/age")
    }
    for prefix in (x for x in ("carry/", "sensors/carry/") if f"{x}watch/guard/errors" in blank):
        unit, variances = (stored.arrays[f"{prefix}front_end/{x}"] for x in _INNOVATIONS)
        size, guard = unit * np.sqrt(variances[1]), f"{prefix}watch/guard/"
        added |= {
            guard + name: np.multiply.outer(np.array(x, np.float32), size)
            for name, x in _GUARD.items()
        }
        added[guard + "roughness/changes"] = np.float32(ROUGHNESS_SPAN) * (size > 0)
    arrays = added | stored.arrays
    arrays |= {PLAIN + name: x for name, x in arrays.items() if PLAIN + name in blank}
    return _Stored(arrays, stored.metadata)


def _restored(weights: Weights, treatment: Treatment, arrays: Arrays) -> StreamState:
    blank = _blank(weights, treatment)
    if any(arrays[name].shape != x.shape for name, x in blank.items()):
        raise ValueError("its parts do not match its description")

    def memory(prefix: str, backend: Backend) -> Memory:
        others = () if prefix else ("sensors/", "fusion/", _REFERENCE)
        names = [x for x in blank if x.startswith(prefix) and not x.startswith(others)]
        return backend.restored({name.removeprefix(prefix): arrays[name] for name in names})

    found = {k: memory(k, backend) for k, backend in _backends(weights, treatment).items()}
    fusion = [arrays[f"fusion/{name}"] for name in FusionState._fields if treatment.same]
    carried = Carried(arrays.get(_REFERENCE), FusionState(*fusion) if fusion else None)
    return StreamState(found[""], found.get("sensors/"), carried, treatment, weights.fingerprint)


def read_state(
    path: str | os.PathLike[str], weights: Weights
) -> tuple[StreamState, dict[str, str]]:
    """The state, and the metadata that holds any notes which were saved with it."""
    stored = _Stored(*read_arrays(Path(path)))
    if "state_version" not in stored.metadata:
        raise ValueError(f"{path} is not a stream state.")
    version = stored.metadata["state_version"]
    try:
        for owner in storage.lineage(weights):
            first, third = (functools.partial(x, owner) for x in (_from_format_1, _from_format_3))
            migrations = first, _from_format_2, third
            arrays, metadata = formats.upgraded(stored, version, migrations, path)
            if metadata["weights"] != owner.fingerprint:
                continue
            try:
                if version != "1" and "checksum" not in metadata:
                    raise ValueError("it has no checksum")
                treatment = from_dict(Treatment, json.loads(metadata["treatment"]))
                return _restored(owner, treatment, arrays), metadata
            except (ValueError, TypeError, IndexError) as error:
                raise ValueError(f"{path} is damaged: {str(error).rstrip('.')}.") from error
    except KeyError as error:
        raise ValueError(f"{path} is damaged: it lacks {error}.") from error
    raise ValueError(
        f"{path} was saved with weights {stored.metadata['weights']}, "
        f"but this model has {weights.fingerprint}."
    )
