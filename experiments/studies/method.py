"""What an experiment needs of a method, and how it is scored."""

import dataclasses
import inspect
import pkgutil
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from experiments.studies.ledger import Cell
from filterfm_jax.evaluation.metrics import coverage, normalised_rmse, rmse
from filterfm_jax.interface.estimate import Estimate, of_levels
from filterfm_jax.systems import benchmarks
from filterfm_jax.systems.corpus import Pair

Estimator = Callable[[np.ndarray, np.ndarray], Estimate]
"""Takes [B, T, M] readings and the truth, which only a method labelled "oracle" may read."""


class Ready(NamedTuple):
    """`notes` says what was chosen on validation, and what training cost."""

    estimate: Estimator
    notes: Cell


@dataclasses.dataclass(frozen=True)
class Method:
    """`prepare` takes a system's name, and gives None where the method does not apply.

    Attributes:
        protocol: "oracle" if it sees later readings or the truth in any way; otherwise "causal".
        setting: "paper" for the paper's settings; "tuned" for this project's.
        settings: Everything that its results depend on.
    """

    name: str
    protocol: str
    setting: str
    settings: object
    prepare: Callable[[str], Ready | None]

    @property
    def labels(self) -> Cell:
        return {"method": self.name, "protocol": self.protocol, "setting": self.setting}

    @property
    def title(self) -> str:
        return f"{self.name} ({self.protocol}, {self.setting})"


def source_of(name: str) -> str:
    """The text of a "module:factory" name's module, so that editing it renews its cells."""
    return inspect.getsource(pkgutil.resolve_name(name.split(":")[0])) if ":" in name else ""


def bare(value: np.ndarray) -> Estimate:
    """An estimate with no band."""
    return of_levels(value, *[np.full(value.shape, np.nan)] * 4)


def on_readings(estimate: Estimator) -> Callable[[str], Ready | None]:
    """For a method that estimates what the sensors would read: their map is undone first."""

    def prepare(name: str) -> Ready | None:
        if not name:
            return Ready(estimate, {})
        system = benchmarks.get(name)
        if np.shape(system.invert(np.ones(system.model.num_channels))) != system.initial_mean.shape:
            return None
        return Ready(lambda y, x: estimate(system.invert(y), x), {})

    return prepare


def scored(found: Estimate, x: np.ndarray) -> Cell:
    """Pooled RMSE with its standard error over trajectories, by the delta method."""
    each, pooled = rmse(found.value, x, (1, 2)), float(rmse(found.value, x))
    if not np.isfinite(pooled):
        return {"diverged": True, "diverged_trajectories": int((~np.isfinite(each)).sum())}
    return {
        "rmse": pooled,
        "standard_error": float(np.std(each**2, ddof=1) / (2 * pooled * len(x) ** 0.5 + 1e-300)),
        "deviation": float(each.std()),
        "coverage": coverage(found, x) if np.isfinite(found.lower).all() else None,
    }


def scored_pairs(estimate: Estimator, pairs: Sequence[Pair]) -> Cell:
    """Raw and normalised RMSE over trajectories of mixed sizes, as in Appendix C."""
    errors: dict[str, list[float]] = {"raw": [], "normalised": []}
    for size in sorted({(p.states.shape, p.observations.shape) for p in pairs}):
        alike = [vars(p) for p in pairs if (p.states.shape, p.observations.shape) == size]
        batch = jax.tree.map(lambda *parts: np.stack(parts), *alike)
        value = np.asarray(estimate(batch["observations"], batch["states"]).value)
        errors["raw"] += rmse(value, batch["states"], (1, 2)).tolist()
        errors["normalised"] += normalised_rmse(value, batch["states"]).tolist()
    if not np.isfinite(errors["raw"]).all():
        raise FloatingPointError("Some estimates were not finite.")
    cell: Cell = {}
    for name, values in errors.items():
        cell[f"{name}_mean"], cell[f"{name}_median"] = np.mean(values), np.median(values)
        cell[f"{name}_percentiles"] = np.percentile(values, [5, 25, 50, 75, 95]).tolist()
    return cell
