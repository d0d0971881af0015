"""A weighted mixture of sources of trajectories: simulated systems, flows and a user's arrays."""

import dataclasses
import functools

import numpy as np

from filterfm_jax.interface.requirements import require, require_at_least
from filterfm_jax.systems import benchmarks, corpus, sources
from filterfm_jax.systems.corpus import WINDOW
from filterfm_jax.systems.sources import Source


@dataclasses.dataclass(frozen=True, kw_only=True)
class Mixture:
    """What to train on.

    Attributes:
        systems: Benchmarks by name, or a user's as "module:factory". `weights` has one for each.
        trajectories: How many are simulated of a system of 40 states or more.
        arrays: An .npz file of `readings` and `states`. It has a weight of 1.
        widths: The numbers of channels to compile for. A wider system gives a sample of its own.
            If empty, every source is taken whole.
        oracle_share: The share of trajectories on their own true statistics. `running_share` is
            that on running ones, and the rest are on fixed ones.
        hidden_share: The share of those on fixed statistics that lose their last channels.
        gap_share: The share of the causal ones that lose some readings. These include one stretch,
            of `gap_length` steps on average.
        noisier_share: The share of a system's trajectories whose noise is made up to ten times
            larger. It applies where each channel reads its own state.
        shuffled_share: The share of such a system's trajectories whose channels change places,
            so that a model cannot take for granted that neighbours are coupled.
    """

    systems: tuple[str, ...] = ()
    weights: tuple[float, ...] = ()
    trajectories: int = 800
    held_out: int = 6
    arrays: str = ""
    flow_weight: float = 0.0
    composite_weight: float = 0.0
    walk_weight: float = 0.0
    everyday_weight: float = 0.0
    cycle_weight: float = 0.0
    rough_cycle_weight: float = 0.0
    flow_systems: int = 8000
    max_founders: int = 0
    widths: tuple[int, ...] = ()
    channels_per_row: int = 32
    oracle_share: float = 0.0
    running_share: float = 0.0
    hidden_share: float = 0.0
    gap_share: float = 0.15
    gap_length: int = 15
    noisier_share: float = 0.0
    shuffled_share: float = 0.0
    seed: int = 0

    def __post_init__(self) -> None:
        for name in self.systems:
            benchmarks.get(name)
        require_at_least(self, 1, "trajectories", "held_out", "flow_systems", "channels_per_row")
        require_at_least(self, 1, "gap_length")
        require_at_least(self, 0, "flow_weight", "composite_weight", "walk_weight", "seed")
        require_at_least(self, 0, "oracle_share", "running_share", "hidden_share", "gap_share")
        require_at_least(self, 0, "noisier_share", "shuffled_share")
        require_at_least(self, 0, "everyday_weight", "cycle_weight", "rough_cycle_weight")
        fits = len(self.weights) in (0, len(self.systems)) and min(self.weights, default=1) > 0
        require(fits, "weights", "empty, or one positive number for each system", self.weights)
        rule = "at most 1, together with oracle_share"
        shares = self.oracle_share + self.running_share
        require(shares <= 1, "running_share", rule, self.running_share)

    @property
    def is_general(self) -> bool:
        """Whether it is anything but one system, whose statistics a model could keep."""
        cycles = self.cycle_weight + self.rough_cycle_weight
        signals = self.walk_weight + self.everyday_weight + cycles
        generic = self.flow_weight + self.composite_weight + signals
        return generic > 0 or len(self.systems) + bool(self.arrays) > 1

    @property
    def normalisation(self) -> str:
        """The one kind of statistics that it trains on, or "mixed"."""
        shares = self.oracle_share, self.running_share
        return {(0.0, 0.0): "fixed", (1.0, 0.0): "oracle", (0.0, 1.0): "running"}.get(
            shares, "mixed"
        )

    def sources(self, split: str) -> list[Source]:
        """Those of "train" or "validation". The two share no trajectory and no base flow."""
        weights = self.weights or (1.0,) * len(self.systems)
        found = [self._system(*pair, split) for pair in zip(self.systems, weights, strict=True)]
        if self.arrays:
            found.append(sources.stored(self.arrays, split))
        if self.flow_weight or self.composite_weight:
            size = (self.flow_systems, 2) if split == "train" else (min(self.flow_systems, 120), 1)
            flows = corpus.flow_runs(split, *size, WINDOW, self.seed, self.max_founders)
            for dim in np.unique(flows.dims).tolist():
                rows = np.flatnonzero(flows.dims == dim)
                weight = self.flow_weight * len(rows) / len(flows.dims)
                draw = functools.partial(sources.flow, flows, rows)
                found.append(Source(f"flows of {dim}", weight, dim, dim, draw))
            for dim in (16, 40, 96):
                draw = functools.partial(sources.composite, flows, dim)
                found.append(Source("composites", self.composite_weight / 3, dim, dim, draw))
        for dim in (1, 2, 3, 4):
            draw = functools.partial(sources.walk, dim)
            found.append(Source("walks", self.walk_weight / 4, dim, dim, draw))
        signals = (
            ("everyday signals", self.everyday_weight, sources.everyday),
            ("cycles", self.cycle_weight, sources.cycles),
            ("rough cycles", self.rough_cycle_weight, sources.rough_cycles),
        )
        for dim, share in {1: 0.35, 2: 0.15, 3: 0.2, 4: 0.1, 32: 0.2}.items():
            for name, weight, signal in signals:
                found.append(Source(name, weight * share, dim, dim, functools.partial(signal, dim)))
        return [source for source in found if source.weight > 0]

    def _system(self, name: str, weight: float, split: str) -> Source:
        # A system of few states needs more trajectories to give as many channels.
        states = len(benchmarks.get(name).initial_mean)
        count = self.trajectories * 40 // min(states, 40) if split == "train" else 0
        run = corpus.benchmark_runs(name, split, count or self.held_out, self.seed)
        return sources.recorded(name, weight, run["observations"], run["states"])
