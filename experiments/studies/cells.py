"""One method on one benchmark system's test trajectories."""

import jax
import numpy as np

from experiments.studies.ledger import Cell, Ledger
from experiments.studies.method import Method, scored, source_of
from experiments.studies.settings import Study
from filterfm_jax.systems import benchmarks, corpus

DRAWN = ("filterfm", "paper_oracle")
"""The methods whose first trajectory is kept for figures."""


def test_set(system: str, trajectories: int, ratio: float = 1) -> tuple[np.ndarray, np.ndarray]:
    """Readings and states. `ratio` multiplies the noise's covariance, keeping its draws."""
    run = corpus.benchmark_runs(system, "test", trajectories)
    y, x = np.array(run["observations"]), np.array(run["states"])
    clean = np.asarray(jax.vmap(jax.vmap(benchmarks.get(system).observe))(jax.device_put(x)))
    return y + (ratio**0.5 - 1) * (y - clean), x


def drawn_states(states: int) -> list[int]:
    return sorted({0, states // 2, states - 1})


def measure(ledger: Ledger, study: Study, method: Method, system: str, ratio: int = 1) -> Cell:
    def compute() -> Cell:
        if (ready := method.prepare(system)) is None:
            return {}
        y, x = test_set(system, study.trajectories, ratio)
        found = ready.estimate(y, x)
        cell = {**scored(found, x), **ready.notes}
        if method.name in DRAWN and ratio == 1:
            curves = np.array([found.lower[0], found.value[0], found.upper[0]], float)
            cell["curves"] = curves[..., drawn_states(x.shape[2])].round(4).tolist()
        return cell

    settings = [method.settings, study.trajectories, source_of(system)]
    return ledger.cell({"system": system, **method.labels, "ratio": ratio}, settings, compute)
