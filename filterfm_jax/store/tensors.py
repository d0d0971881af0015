"""Safetensors files that carry a checksum. Nothing in one can run code."""

import functools
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from filterfm_jax.interface.arrays import is_traced

Arrays = dict[str, np.ndarray]


def flattened(params: Mapping, prefix: str = "") -> Arrays:
    """Nested parameters, by their paths. Traced ones have only a shape, and become zeros."""
    arrays: Arrays = {}
    for name, x in params.items():
        if isinstance(x, Mapping):
            arrays |= flattened(x, f"{prefix}{name}/")
        else:
            arrays[prefix + name] = np.zeros(x.shape, x.dtype) if is_traced(x) else np.asarray(x)
    return arrays


def nested(arrays: Arrays) -> dict:
    params: dict = {}
    for path, x in arrays.items():
        *parents, name = path.split("/")
        functools.reduce(lambda part, key: part.setdefault(key, {}), parents, params)[name] = x
    return params


def digest(arrays: Arrays, described: object = None) -> str:
    """Of the arrays' names and contents, and of any JSON value that goes with them."""
    total = hashlib.sha256()
    for name in sorted(arrays):
        total.update(name.encode() + arrays[name].tobytes())
    if described is not None:
        total.update(json.dumps(described, sort_keys=True).encode())
    return total.hexdigest()[:16]


def _checksum(arrays: Arrays, metadata: Mapping[str, str]) -> str:
    return digest(arrays, [metadata, {name: [x.dtype.name, x.shape] for name, x in arrays.items()}])


def write_arrays(path: Path, arrays: Arrays, **metadata: str) -> None:
    contiguous = {name: np.asarray(x, order="C") for name, x in arrays.items()}
    # Releases that know only "digest" need it to get as far as saying that the format is newer.
    metadata["digest"] = digest(contiguous)
    metadata["checksum"] = _checksum(contiguous, metadata)
    path.write_bytes(safetensors.numpy.save(contiguous, metadata))


def read_arrays(path: Path) -> tuple[Arrays, dict[str, str]]:
    """A file's arrays and metadata. Format 1 has a digest of the arrays alone, and no checksum."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            names, metadata = file.keys(), file.metadata() or {}
            arrays = {name: file.get_tensor(name) for name in names}
    except (safetensors.SafetensorError, TypeError) as error:
        raise ValueError(f"{path} is damaged ({error}).") from error
    covered = {key: text for key, text in metadata.items() if key != "checksum"}
    sound = "checksum" not in metadata or metadata["checksum"] == _checksum(arrays, covered)
    if not sound or metadata.get("digest") != digest(arrays):
        raise ValueError(f"{path} is damaged: its contents do not match its checksum.")
    return arrays, metadata
