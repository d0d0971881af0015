"""The core's source and the shipped weights, for the ports' builds. It needs no package."""

import json
import runpy
import struct
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]
CORE = REPOSITORY / "filterfm_jax/core/c"


def parameters(model: str) -> dict[str, list[float]]:
    """Named as `filterfm_jax.core.native.filter.parameters` names them."""
    folder = REPOSITORY / "filterfm_jax/model/weights" / model
    network = json.loads((folder / "config.json").read_bytes())["network"]
    sizes = {"layers": len(network.pop("encoder"))}
    for predictor in network.pop("predictors"):
        name = predictor.pop("name")
        sizes |= {name: 1} | {f"{name}.{key}": x for key, x in predictor.items()}
    found = {name: [float(x)] for name, x in (sizes | network).items()}

    # A safetensors file is the length of its header, the header in JSON, and the numbers.
    stored = (folder / "model.safetensors").read_bytes()
    start = 8 + int.from_bytes(stored[:8], "little")
    for name, entry in json.loads(stored[8:start]).items():
        if name != "__metadata__":
            if entry["dtype"] != "F32":
                raise ValueError(f"{name} of {model} is {entry['dtype']}, not F32.")
            first, last = entry["data_offsets"]
            found[name] = list(
                struct.unpack_from(f"<{(last - first) // 4}f", stored, start + first)
            )
    return found


def weights_source(model: str, symbol: str = "ffm_weights") -> str:
    export = runpy.run_path(str(REPOSITORY / "filterfm_jax/core/native/export.py"))
    return export["weights_source"](parameters(model), f'The model "{model}".', symbol)


def core_source() -> str:
    """filterfm.c with its parts written into it, for tools that compile every file they find."""
    lines = (CORE / "filterfm.c").read_text("utf-8").splitlines(keepends=True)
    return "".join(
        (CORE / line.split('"')[1]).read_text("utf-8") if line.endswith('.c"\n') else line
        for line in lines
    )
