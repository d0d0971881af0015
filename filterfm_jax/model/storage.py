"""The model folder: `config.json` and `model.safetensors`. Nothing in it can run code."""

import dataclasses
import json
import os
from pathlib import Path

import jax
from flax import traverse_util

from filterfm_jax import formats, v1
from filterfm_jax.atomic import staged
from filterfm_jax.contract import Params
from filterfm_jax.model.tensors import Arrays, digest, read_arrays, write_arrays
from filterfm_jax.network.config import (
    ModelConfig,
    PaperConfig,
    StreamingConfig,
    TunedConfig,
    settings_of,
)
from filterfm_jax.settings import from_dict

SHIPPED = ("v1",)
"""The weights inside the package, oldest first. A name is never removed or reused."""

_KINDS: dict[str, type[ModelConfig]] = {
    "paper": PaperConfig,
    "streaming": StreamingConfig,
    "tuned": TunedConfig,
}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Weights:
    """All that a model's answers depend on. The fingerprint covers `params` and `config`."""

    params: Params
    config: ModelConfig = dataclasses.field(metadata={"static": True})
    fingerprint: str = dataclasses.field(metadata={"static": True})

    def period(self, given: object) -> object:
        """A fine-tuned model keeps to the period that it learned at, unless it is told another."""
        learned = self.config.period if isinstance(self.config, TunedConfig) else 0
        return learned if given is None and learned else given


def flattened(params: Params) -> Arrays:
    return traverse_util.flatten_dict(jax.device_get(params), sep="/")


def fingerprint(config: ModelConfig, params: Params) -> str:
    return digest(flattened(params), settings_of(config))


def _name_the_front_end(record: dict) -> dict:
    implied = {} if record["preset"] == "paper" else v1.architecture()
    return {**record, "network": {**record["network"], **implied}}


_MIGRATIONS = (_name_the_front_end,)
FORMAT_VERSION = len(_MIGRATIONS) + 1


def write_model(folder: str | os.PathLike[str], config: ModelConfig, params: Params) -> None:
    folder = Path(folder)
    preset = next(name for name, kind in _KINDS.items() if type(config) is kind)
    record = {"format_version": FORMAT_VERSION, "preset": preset, "network": settings_of(config)}
    arrays = flattened(params)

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


def read_model(source: str | os.PathLike[str] | None) -> Weights:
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
        stored = json.loads(path.read_text(encoding="utf-8"))
        record = formats.upgraded(stored, stored["format_version"], _MIGRATIONS, path)
        config = from_dict(_KINDS[record["preset"]], record["network"])
    except (json.JSONDecodeError, UnicodeError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is damaged ({type(error).__name__}: {error}).") from error
    arrays, metadata = read_arrays(folder / "model.safetensors")
    if json.loads(metadata.get("network", "null")) != stored["network"]:
        raise ValueError(f"{folder} is damaged: config.json does not describe model.safetensors.")
    params = traverse_util.unflatten_dict(arrays, sep="/")
    return Weights(params, config, fingerprint(config, params))
