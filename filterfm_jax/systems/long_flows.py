"""The scaling experiments' corpora (C.3.3 to C.3.5): long flows on disk, read window by window."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from filterfm_jax.interface.requirements import require_at_least
from filterfm_jax.systems import corpus, skew
from filterfm_jax.systems.base_flows import base_flows
from filterfm_jax.systems.cache import written
from filterfm_jax.systems.corpus import FLOW_NOISE, WINDOW, Pair

_STATES = 6


@dataclasses.dataclass(frozen=True)
class LongSize:
    """The defaults are the capacity experiment's, and take 30 GB of disk.

    Attributes:
        per_system: How many trajectories are simulated for each system.
        trajectories: How many are trained on: every system's first, then every second, and so on.
        held_out: Validation windows, from base flows that training lacks.
    """

    systems: int = 20_471
    per_system: int = 16
    trajectories: int = 301_873
    steps: int = 4096
    held_out: int = 347
    max_founders: int = 0
    seed: int = 0

    def __post_init__(self) -> None:
        require_at_least(self, 1, "systems", "per_system", "trajectories", "held_out")
        require_at_least(self, WINDOW, "steps")
        require_at_least(self, 0, "max_founders", "seed")
        if self.trajectories > self.systems * self.per_system:
            raise ValueError("trajectories must be at most systems x per_system.")

    @property
    def widest(self) -> int:
        return _STATES

    @property
    def windows(self) -> int:
        """Per trajectory. The last is aligned with its end, and overlaps the one before."""
        return -(-self.steps // WINDOW)

    def total(self, split: str) -> int:
        return self.trajectories * self.windows if split == "train" else self.held_out

    def describe(self) -> dict[str, int]:
        return {"train_trajectories": self.trajectories, "train_windows": self.total("train")}

    def bucketed(self, split: str, buckets: Sequence[int]) -> Mapping[int, Sequence[Pair]]:
        width = min(bucket for bucket in buckets if bucket >= _STATES)
        if split == "train":
            return {width: _Windows(self, **self._on_disk())}
        flows = corpus.flow_runs(split, self.held_out, 1, WINDOW, self.seed, self.max_founders)
        flows = dataclasses.replace(flows, dims=np.minimum(flows.dims, _STATES))
        return {width: corpus.noisy_flows(flows, np.random.default_rng(self.seed))}

    def _on_disk(self) -> dict[str, np.ndarray]:
        def write(folder: Path) -> None:
            chosen = base_flows("train")[: self.max_founders or None]
            shape = self.systems, self.per_system, self.steps, _STATES
            dims = np.zeros(self.systems, int)
            # Plain writes report a full disk as an error, where a memory map would crash.
            with (folder / "states.npy").open("wb") as file:
                header = {"descr": "<f4", "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(file, header)
                grown = skew.grow(chosen, *shape[:3], corpus.seed_for("long", self.seed))
                for index, (_, states) in enumerate(grown):
                    dims[index] = min(states.shape[2], _STATES)
                    padding = (0, 0), (0, 0), (0, _STATES - dims[index])
                    file.write(np.pad(states[..., :_STATES], padding).astype("<f4").tobytes())
            np.save(folder / "dims.npy", dims)

        size = f"{self.max_founders or 'all'}-{self.systems}x{self.per_system}x{self.steps}"
        return written(f"long-{size}-seed{self.seed}", write)


@dataclasses.dataclass(frozen=True)
class _Windows(Sequence[Pair]):
    size: LongSize
    states: np.ndarray
    dims: np.ndarray

    def __len__(self) -> int:
        return self.size.total("train")

    def __getitem__(self, index: int) -> Pair:  # type: ignore[override]
        trajectory, window = divmod(range(len(self))[index], self.size.windows)
        start, system = divmod(trajectory, self.size.systems)
        first = min(window * WINDOW, self.size.steps - WINDOW)
        states = np.array(self.states[system, start, first : first + WINDOW, : self.dims[system]])
        rng = np.random.default_rng([self.size.seed, index])
        return corpus.with_relative_noise(states, FLOW_NOISE, rng)
