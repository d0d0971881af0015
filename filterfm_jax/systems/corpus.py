"""The seeded, cached parts that corpora are made from, and the paper's corpus (Table 4)."""

import collections
import dataclasses
import zlib
from collections.abc import Mapping, Sequence

import jax
import numpy as np
from jaxtyping import Float

from filterfm_jax.interface.requirements import require_at_least
from filterfm_jax.process.progress import progress_bar
from filterfm_jax.systems import benchmarks, composites, skew
from filterfm_jax.systems.base_flows import base_flows
from filterfm_jax.systems.cache import cached

WINDOW = 200
SPLITS = ("train", "validation", "test")
FLOW_NOISE = (0.15, 0.75)
COMPOSITE_NOISE = (0.2, 0.9)


@dataclasses.dataclass(frozen=True)
class Pair:
    """One trajectory and its readings."""

    states: Float[np.ndarray, "steps states"]
    observations: Float[np.ndarray, "steps channels"]


def seed_for(*labels: object) -> int:
    """A seed that differs between splits and sources, so that they share no draw."""
    return zlib.crc32(repr(labels).encode())


def benchmark_runs(
    name: str, split: str, count: int, seed: int = 0, num_steps: int = WINDOW
) -> dict[str, np.ndarray]:
    """The `states` and `observations` of `count` trajectories of one benchmark system."""

    def build() -> dict[str, np.ndarray]:
        key = jax.random.key(seed_for(name, split, seed))
        return jax.device_get(vars(benchmarks.get(name).simulate(key, count, num_steps)))

    if name not in benchmarks.names():  # A researcher's own system may have been edited since.
        return build()
    return cached(f"{name}-{split}-{count}x{num_steps}-seed{seed}", build)


def flow_runs(
    split: str,
    num_systems: int,
    per_system: int,
    num_steps: int,
    seed: int = 0,
    max_founders: int = 0,
) -> skew.Flows:
    """Skew products grown from the base flows of `split`; `max_founders=0` takes them all."""

    def build() -> dict[str, np.ndarray]:
        chosen = base_flows(split)[: max_founders or None]
        return vars(
            skew.generate(chosen, num_systems, per_system, num_steps, seed_for(split, seed))
        )

    name = flow_name(split, num_systems, per_system, num_steps, seed, max_founders)
    return skew.Flows(**cached(name, build))


def flow_name(
    split: str, num_systems: int, per_system: int, num_steps: int, seed: int, max_founders: int
) -> str:
    size = f"{max_founders or 'all'}-{num_systems}x{per_system}x{num_steps}"
    return f"flows-{split}-{size}-seed{seed}"


def with_relative_noise(
    states: Float[np.ndarray, "steps states"], levels: tuple[float, float], rng: np.random.Generator
) -> Pair:
    """Eq. 22: one log-uniform level per window, times each channel's own deviation."""
    level = np.exp(rng.uniform(*np.log(levels)))
    noise = level * states.std(0) * rng.standard_normal(states.shape)
    return Pair(states, (states + noise).astype(np.float32))


@dataclasses.dataclass(frozen=True)
class CorpusSize:
    """How many trajectories each source gives. The defaults are Table 4's.

    The benchmark counts are per system. The paper's held-out set both validates and tests;
    here each of the two gets a set of that size.
    """

    systems: tuple[str, ...] = benchmarks.names()
    benchmark_train: int = 480
    benchmark_held_out: int = 20
    flow_systems: int = 790
    flow_train: int = 3360
    flow_held_out: int = 140
    composite_train: int = 5040
    composite_held_out: int = 200
    zero_shot_systems: int = 457
    zero_shot: int = 8207
    max_founders: int = 0
    seed: int = 0

    def __post_init__(self) -> None:
        for name in self.systems:
            benchmarks.get(name)
        require_at_least(self, 0, "max_founders", "seed")
        require_at_least(self, 1, *sorted(vars(self).keys() - {"systems", "max_founders", "seed"}))

    def counts(self, split: str) -> tuple[int, int, int]:
        """Trajectories per benchmark system, of flows and of composites."""
        if split == "train":
            return self.benchmark_train, self.flow_train, self.composite_train
        return self.benchmark_held_out, self.flow_held_out, self.composite_held_out

    def total(self, split: str) -> int:
        per_system, flows, mixed = self.counts(split)
        return per_system * len(self.systems) + flows + mixed

    @property
    def widest(self) -> int:
        """The most channels or states of any trajectory."""
        models = [benchmarks.get(name).model for name in self.systems]
        dims = [max(model.num_states, model.num_channels) for model in models]
        mixed = composites.DIMENSIONS[: max(self.composite_train, self.composite_held_out)]
        return max(*dims, *mixed, skew.MAX_STATES)

    @property
    def flow_requests(self) -> list[tuple[str, int, int, int, int, int]]:
        """The arguments of `flow_runs` for the in-domain flows, and for the zero-shot ones."""
        in_domain = "train", self.flow_systems, self.flow_train + 2 * self.flow_held_out
        return [
            (split, systems, -(-total // systems), WINDOW, self.seed, self.max_founders)
            for split, systems, total in (
                in_domain,
                ("test", self.zero_shot_systems, self.zero_shot),
            )
        ]

    def describe(self) -> dict[str, int]:
        counts = {f"{split}_trajectories": self.total(split) for split in SPLITS}
        return {**counts, "zero_shot_trajectories": self.zero_shot}

    def bucketed(self, split: str, buckets: Sequence[int]) -> Mapping[int, Sequence[Pair]]:
        """The split's trajectories, each under the narrowest width that holds it."""
        found = collections.defaultdict(list)
        for pair in paper_corpus(self, split):
            needed = max(pair.states.shape[1], pair.observations.shape[1])
            found[min(width for width in buckets if width >= needed)].append(pair)
        return found


def paper_corpus(size: CorpusSize, split: str) -> list[Pair]:
    """The benchmark, flow and composite trajectories of "train", "validation" or "test"."""
    per_system, _, num_composites = size.counts(split)
    pairs: list[Pair] = []
    for name in progress_bar(size.systems, desc=f"Benchmarks ({split})", leave=False):
        run = benchmark_runs(name, split, per_system, size.seed)
        pairs += map(Pair, run["states"], run["observations"])

    flows = flows_of(size, split)
    rng = np.random.default_rng(seed_for("noise", split, size.seed))
    pairs += noisy_flows(flows, rng)
    for index in range(num_composites):
        dim = composites.DIMENSIONS[index % len(composites.DIMENSIONS)]
        mixed = composites.composite(flows, dim, WINDOW, rng)
        pairs.append(with_relative_noise(mixed, COMPOSITE_NOISE, rng))
    return pairs


def zero_shot_corpus(size: CorpusSize) -> list[Pair]:
    """Skew products in which neither the driver nor the response appears in training."""
    flows = flow_runs(*size.flow_requests[1])
    rng = np.random.default_rng(seed_for("noise", "zero-shot", size.seed))
    return noisy_flows(flows, rng)[: size.zero_shot]


def flows_of(size: CorpusSize, split: str) -> skew.Flows:
    """A split's share of the in-domain flows. Composites mix only their own split's share."""
    edges = np.cumsum([0, size.flow_train, size.flow_held_out, size.flow_held_out])
    flows = flow_runs(*size.flow_requests[0])
    order = np.random.default_rng(seed_for("split", size.seed)).permutation(len(flows.dims))
    part = SPLITS.index(split)
    rows = order[edges[part] : edges[part + 1]]
    return skew.Flows(**{key: array[rows] for key, array in vars(flows).items()})


def noisy_flows(flows: skew.Flows, rng: np.random.Generator) -> list[Pair]:
    return [
        with_relative_noise(np.asarray(states[:, :dim]), FLOW_NOISE, rng)
        for states, dim in zip(flows.states, flows.dims, strict=True)
    ]
