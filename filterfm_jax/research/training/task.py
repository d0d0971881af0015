"""What the training loop needs to know about a model and its data."""

from collections.abc import Iterator
from pathlib import Path
from typing import Protocol, runtime_checkable

import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from filterfm_jax.interface.contract import Params

Batch = dict[str, PyTree]
"""Arrays whose first axis is the batch's rows: NumPy's on the host, and JAX's in the step."""
Metrics = dict[str, Float[Array, ""]]


@runtime_checkable
class Task(Protocol):
    """Batches depend only on the step and the row, never on the devices or on earlier calls."""

    @property
    def total_steps(self) -> int: ...

    @property
    def validate_every(self) -> int: ...

    @property
    def frozen_params(self) -> Params:
        """Entries that join `params`, but are neither trained nor saved."""

    def describe(self) -> dict[str, object]:
        """The size of the run, worked out without generating anything."""

    def prepare(self) -> None:
        """Generates or opens the data."""

    def init_params(self, key: PRNGKeyArray) -> Params: ...

    def batch(self, step: int, rows: range) -> Batch:
        """The given rows of the global batch for `step`."""

    def validation_batches(self, rows: range) -> Iterator[Batch]: ...

    def loss(self, params: Params, batch: Batch) -> Metrics:
        """Means over the batch's rows; the entry "loss" is minimised."""

    def score(self, params: Params, batch: Batch) -> Float[Array, "2"]:
        """The sum of the rows' validation errors, and how many rows count."""

    def export(self, params: Params, folder: Path) -> None: ...


def stack(rows: list[Batch]) -> Batch:
    return {key: np.stack([row[key] for row in rows]) for key in rows[0]}
