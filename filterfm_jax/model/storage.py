"""The model folder: `config.json` and `model.safetensors`. Nothing in it can run code."""

import functools
import json
import os
from collections.abc import Iterator
from pathlib import Path

from filterfm_jax.legacy import v1
from filterfm_jax.model import configs
from filterfm_jax.model.weights import Weights
from filterfm_jax.store import formats
from filterfm_jax.store.atomic import staged
from filterfm_jax.store.description import Description
from filterfm_jax.store.tensors import digest, flattened, nested, read_arrays, write_arrays

DEFAULTS = ("v1", "v2", "v3", "v4")
"""The default weights of each release, oldest first. A name is never removed or reused."""
SHIPPED = (*DEFAULTS, "micro")
PAPERS = ("paper", "paper-oracle")
"""The paper's model. A user's own model folder of such a name comes first."""


def fingerprint(config: object, params: dict) -> str:
    return digest(flattened(params), Description.of(config).settings)


# Format 3 brought the settings of `v4`, and changed nothing in the earlier ones.
_MIGRATIONS = (v1.model_of_format_2, dict)
FORMAT_VERSION = len(_MIGRATIONS) + 1


def write_model(folder: str | os.PathLike[str], config: object, params: dict) -> None:
    folder, described = Path(folder), Description.of(config)
    record = {
        "format_version": FORMAT_VERSION,
        "preset": described.preset,
        "network": described.settings,
    }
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


def shipped_folder(name: str) -> Path:
    return Path(__file__).parents[1] / ("paper" if name in PAPERS else "model") / "weights" / name


def read_model(source: str | os.PathLike[str] | None) -> Weights:
    """Opens shipped weights by name (None is the newest), or a model folder."""
    source = DEFAULTS[-1] if source is None else source
    folder = shipped_folder(str(source)) if source in SHIPPED else Path(source)
    if source in PAPERS and not (folder / "config.json").is_file():
        folder = shipped_folder(str(source))
    if not folder.is_dir():
        names = ", ".join(SHIPPED + PAPERS)
        raise FileNotFoundError(
            f"{source} is neither a model folder nor shipped weights ({names})."
        )
    path = folder / "config.json"
    if not path.is_file():
        raise FileNotFoundError(f"{folder} is not a model folder: it has no config.json.")
    try:
        stored = json.loads(path.read_text(encoding="utf-8"))
        record = formats.upgraded(stored, stored["format_version"], _MIGRATIONS, path)
        described = Description(record["preset"], json.dumps(record["network"]))
        arrays, metadata = read_arrays(folder / "model.safetensors")
        halves = {name: x.astype("float32") for name, x in arrays.items() if x.dtype == "float16"}
        params = nested(arrays | halves)
        # The core checks the settings that it takes. A config checks any, and fills in the rest.
        if described.preset != "fitted" and Weights(params, described, "").backend != "native":
            described = configs.checked(described)
    except (
        json.JSONDecodeError,
        UnicodeError,
        KeyError,
        TypeError,
        AttributeError,
        RecursionError,
    ) as error:
        raise ValueError(f"{path} is damaged ({type(error).__name__}: {error}).") from error
    if json.loads(metadata.get("network", "null")) != stored["network"]:
        raise ValueError(f"{folder} is damaged: config.json does not describe model.safetensors.")
    return Weights(params, described, fingerprint(described, params))


_shipped = functools.cache(read_model)


def lineage(weights: Weights) -> Iterator[Weights]:
    """These weights and, if they are the default, the earlier ones whose streams they carry on."""
    yield weights
    yield from map(_shipped, reversed(DEFAULTS[:-1] if weights.is_default else ()))
