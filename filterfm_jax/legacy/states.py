"""Brings stream states of formats 1 to 3 up to format 4."""

import json
from collections.abc import Callable

import numpy as np

from filterfm_jax.legacy import v1
from filterfm_jax.legacy.constants import MOST_COUNTED, ROUGHNESS_SPAN
from filterfm_jax.store.description import Description
from filterfm_jax.store.tensors import Arrays, digest, flattened

Stored = tuple[Arrays, dict[str, str]]
_GUARD = {  # As for a model that does well on white noise, in the innovations' size.
    "errors": np.array([1.4, 1.4, 1.4, 1, 1, 1], np.float32),
    "roughness/first": np.float32(1.13),
    "roughness/second": np.float32(1.95),
    "glitches/usual": np.float32(0.8),
}


def _by_stage(old: Arrays, blank: Arrays) -> Arrays:
    """Up to format 3 the main core's parts had no prefix, and "adapter" held what was learned."""
    arrays = {"core/" * k.startswith(("clock/", "carry/")) + k: x for k, x in old.items()}
    arrays = {k.replace("inputs/stir", "inputs/activity"): x for k, x in arrays.items()}
    arrays |= {k: x[0] for k, x in old.items() if k.startswith(("fusion/", "quaternion_"))}
    if "adapter/hidden" in blank:
        age = np.float32(min(float(old["carry/position"]), MOST_COUNTED))
        return arrays | {"adapter/hidden": old["adapter"], "adapter/age": np.asarray(age)}
    if "arbiter" in blank:
        counts, equations = np.split(old["adapter"], [blank["arbiter"].shape[-1] + 1])
        return arrays | {"warm_start/counts": counts, "equations": equations}
    return arrays


def migrations(
    params: dict, description: Description, fingerprint: str, blank_of: Callable[[dict], Arrays]
) -> tuple[Callable[[Stored], Stored], ...]:
    """For a state of that model. `blank_of` gives the parts of a new stream with some options."""

    def from_format_1(stored: Stored) -> Stored:
        """Its fingerprint covered the parameters alone, and its front end was always `v1`'s."""
        (old, metadata), paper = stored, description.preset == "paper"
        same = paper or all(description.settings.get(k) == x for k, x in v1.architecture().items())
        metadata = metadata | {"quaternions": "[]"}
        if not same or metadata["weights"] != digest(flattened(params)):
            return old, metadata
        metadata["weights"] = fingerprint
        if paper:
            return old, metadata
        # A muted predictor had no state, and starts blank.
        blank = blank_of({"channels": int(metadata["num_channels"])})
        arrays = {name.removeprefix("core/"): x for name, x in blank.items()}
        for name, array in old.items():
            start = next((start for start in v1.STATE_NAMES if name.startswith(start)), "")
            arrays[v1.STATE_NAMES.get(start, "") + name.removeprefix(start)] = array
        arrays |= {new: old[name][v1.BASELINE_ROW] for new, name in v1.BASELINE_PARTS.items()}
        # It did not say whether the caller gave the period, so the stream keeps the one it has.
        period = arrays["clock/period"] = old["period"][:1]
        return arrays | {"clock/given": np.isfinite(period)}, metadata

    def from_format_2(stored: Stored) -> Stored:
        """Its only option was the quaternions. The angles are in the state itself."""
        channels, groups = (json.loads(stored[1][x]) for x in ("num_channels", "quaternions"))
        return stored[0], stored[1] | {
            "treatment": json.dumps({"channels": channels, "quaternions": groups})
        }

    def from_format_3(stored: Stored) -> Stored:
        """It had no guard, which starts from the innovations' size, and no zero-shot stream beside
        an adapted one, which starts as a copy.
        """
        metadata = stored[1] | {"options": stored[1]["treatment"]}
        if metadata["weights"] != fingerprint:
            return stored
        blank = blank_of(json.loads(metadata["options"]))
        added = {
            k: x for k, x in blank.items() if "carry/watch/" in k or k in ("arbiter", "fusion/age")
        }
        arrays = _by_stage(stored[0], blank)
        for carry in (
            x for x in ("core/carry/", "sensors/carry/") if f"{x}watch/guard/errors" in blank
        ):
            unit, variances = (
                arrays[f"{carry}front_end/{x}"] for x in ("centring/unit", "gate/variances")
            )
            size, guard = unit * np.sqrt(variances[1]), f"{carry}watch/guard/"
            added |= {
                guard + name: np.multiply.outer(np.asarray(x), size) for name, x in _GUARD.items()
            }
            added[guard + "roughness/changes"] = np.float32(ROUGHNESS_SPAN) * (size > 0)
        arrays = added | arrays
        return arrays | {
            k: arrays[k.replace("plain/", "core/")] for k in blank if k.startswith("plain/")
        }, metadata

    return from_format_1, from_format_2, from_format_3
