"""The model folder: `config.json` and `model.safetensors`. Nothing in it can run code."""

import dataclasses
import hashlib
import json
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy
from flax import traverse_util

from filterfm_jax.atomic import staged
from filterfm_jax.network.config import PaperConfig, StreamingConfig, TunedConfig, settings_of

FORMAT_VERSION = 1
SHIPPED = ("v1",)
"""The weights inside the package, oldest first. A name is never removed or reused."""

Config = PaperConfig | StreamingConfig
Arrays = dict[str, np.ndarray]

_KINDS: dict[str, type[Config]] = {
    "paper": PaperConfig,
    "streaming": StreamingConfig,
    "tuned": TunedConfig,
}


@dataclasses.dataclass(frozen=True)
class StoredModel:
    config: Config
    params: dict[str, Any]
    fingerprint: str


def digest(arrays: Arrays) -> str:
    """A checksum of the arrays' names and contents."""
    total = hashlib.sha256()
    for name in sorted(arrays):
        total.update(name.encode() + arrays[name].tobytes())
    return total.hexdigest()[:16]


def _flattened(params: dict[str, Any]) -> Arrays:
    return traverse_util.flatten_dict(jax.device_get(params), sep="/")


def fingerprint(params: dict[str, Any]) -> str:
    return digest(_flattened(params))


def write_arrays(path: Path, arrays: Arrays, **metadata: str) -> None:
    contiguous = {name: np.array(x, order="C") for name, x in arrays.items()}
    path.write_bytes(safetensors.numpy.save(contiguous, {"digest": digest(arrays), **metadata}))


def read_arrays(path: Path) -> tuple[Arrays, dict[str, str]]:
    """A safetensors file's arrays and metadata, checked against the checksum stored in it."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            names, metadata = file.keys(), file.metadata() or {}
            arrays = {name: file.get_tensor(name) for name in names}
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is damaged ({error}).") from error
    if metadata.get("digest") != digest(arrays):
        raise ValueError(f"{path} is damaged: its contents do not match its checksum.")
    return arrays, metadata


def write_model(folder: str | os.PathLike[str], config: Config, params: dict[str, Any]) -> None:
    folder = Path(folder)
    preset = next(name for name, kind in _KINDS.items() if type(config) is kind)
    record = {"format_version": FORMAT_VERSION, "preset": preset, "network": settings_of(config)}
    arrays = _flattened(params)

    def write(settings: Path, weights: Path) -> None:
        settings.write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
        write_arrays(weights, arrays, network=json.dumps(record["network"]))

    if folder.is_dir():
        with staged(folder / "config.json") as settings, staged(folder / "model.safetensors") as w:
            write(settings, w)
    else:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with staged(folder) as scratch:
            scratch.mkdir()
            write(scratch / "config.json", scratch / "model.safetensors")


def read_model(source: str | os.PathLike[str] | None) -> StoredModel:
    """Opens shipped weights by name (None is the newest), or a model folder."""
    source = SHIPPED[-1] if source is None else source
    folder = Path(__file__).parent / "weights" / source if source in SHIPPED else Path(source)
    if not folder.is_dir():
        raise FileNotFoundError(
            f"{source} is neither a model folder nor shipped weights ({', '.join(SHIPPED)})."
        )
    path = folder / "config.json"
    if not path.is_file():
        raise FileNotFoundError(f"{folder} is not a model folder: it has no config.json.")
    try:
        record = json.loads(path.read_text(encoding="utf-8"))
        version = record["format_version"]
        if version == FORMAT_VERSION:
            settings: dict[str, Any] = {
                k: tuple(v) if type(v) is list else v for k, v in record["network"].items()
            }
            config = _KINDS[record["preset"]](**settings)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is damaged ({type(error).__name__}: {error}).") from error
    if version != FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, but this filterfm_jax reads only version "
            f"{FORMAT_VERSION}; upgrade it."
        )
    arrays, metadata = read_arrays(folder / "model.safetensors")
    if json.loads(metadata.get("network", "null")) != record["network"]:
        raise ValueError(f"{folder} is damaged: config.json does not describe model.safetensors.")
    return StoredModel(config, traverse_util.unflatten_dict(arrays, sep="/"), metadata["digest"])
