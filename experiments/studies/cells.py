"""One method on one benchmark system's test trajectories."""

import jax
import numpy as np

from experiments.studies.ledger import Cell, Ledger
from experiments.studies.method import Estimator, Method, scored, source_of
from experiments.studies.settings import Study
from filterfm_jax.interface.estimate import Estimate
from filterfm_jax.systems import benchmarks, corpus

DRAWN = ("streaming", "paper_oracle", "paper_fixed")
"""The methods whose first trajectory is kept for figures."""


def test_set(system: str, trajectories: int, ratio: float = 1) -> tuple[np.ndarray, np.ndarray]:
    """Readings and states. `ratio` multiplies the noise's covariance, keeping its draws."""
    run = corpus.benchmark_runs(system, "test", trajectories)
    y, x = np.array(run["observations"]), np.array(run["states"])
    clean = np.asarray(jax.vmap(jax.vmap(benchmarks.get(system).observe))(jax.device_put(x)))
    return y + (ratio**0.5 - 1) * (y - clean), x


def drawn_states(states: int) -> list[int]:
    return sorted({0, states // 2, states - 1})


def curves(found: Estimate) -> list:
    """The band and the estimate of the first trajectory's drawn states."""
    kept = np.array([found.lower[0], found.value[0], found.upper[0]], float)
    return kept[..., drawn_states(kept.shape[2])].round(4).tolist()


def curves_on(estimate: Estimator, pair: corpus.Pair) -> list:
    return curves(estimate(pair.observations[None], pair.states[None]))


def measure(ledger: Ledger, study: Study, method: Method, system: str, ratio: int = 1) -> Cell:
    def compute() -> Cell:
        if (ready := method.prepare(system)) is None:
            return {}
        y, x = test_set(system, study.trajectories, ratio)
        found = ready.estimate(y, x)
        cell = {**scored(found, x), **ready.notes}
        if method.name in DRAWN and ratio == 1:
            cell["curves"] = curves(found)
        return cell

    settings = [method.settings, study.trajectories, source_of(system)]
    return ledger.cell({"system": system, **method.labels, "ratio": ratio}, settings, compute)
