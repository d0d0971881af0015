"""Skew-product flows (Appendix B.3): one mutated base flow drives another, which is recorded.

Drivers are integrated first and fed to the responses as an input, so each base flow compiles once.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from filterfm_jax.process.progress import progress_bar
from filterfm_jax.systems.base_flows import BaseFlow
from filterfm_jax.systems.integrate import diffrax_step

SAMPLES_PER_PERIOD = 100
MAX_STATES = 10
_BURN_IN = 4 * SAMPLES_PER_PERIOD
_MUTATION = 0.2
_COUPLING = (0.01, 0.5)
_SIGNALS = 48
_MAX_ROUNDS = 40


@dataclasses.dataclass(frozen=True)
class Flows:
    """Recorded responses. Columns past a trajectory's dimension are zero."""

    states: Float[np.ndarray, "trajectories steps 10"]
    dims: Int[np.ndarray, "trajectories"]
    system: Int[np.ndarray, "trajectories"]
    founder: np.ndarray  # Each one's base flow, under the name that stored corpora have.


@dataclasses.dataclass(frozen=True)
class _Prepared:
    """A base flow with its compiled integrator, a step that resolves it, and a reference orbit."""

    base_flow: BaseFlow
    integrate: Callable[..., Float[np.ndarray, "signals steps states"]]
    orbits: Float[np.ndarray, "orbits steps states"]


def generate(
    base_flows: Sequence[BaseFlow], num_systems: int, per_system: int, num_steps: int, seed: int
) -> Flows:
    """Draws `num_systems` coupled pairs, each with `per_system` trajectories."""
    found = list(grow(base_flows, num_systems, per_system, num_steps, seed))
    return _collect(found, per_system, num_steps)


def grow(
    base_flows: Sequence[BaseFlow], num_systems: int, per_system: int, num_steps: int, seed: int
) -> Iterator[tuple[str, Float[np.ndarray, "per_system steps states"]]]:
    """Yields each system's base flow and trajectories, one system at a time."""
    rng, signals = np.random.default_rng(seed), max(_SIGNALS, per_system)
    bar = functools.partial(progress_bar, unit="flow", leave=False)
    candidates = (_prepare(f, num_steps, signals, rng) for f in bar(base_flows, desc="Base flows"))
    prepared = [candidate for candidate in candidates if candidate is not None]
    drivers, count = np.concatenate([_driving_signals(p) for p in prepared]), 0
    with bar(total=num_systems, desc="Skew products") as progress:
        for index in range(_MAX_ROUNDS * len(prepared)):
            response = prepared[index % len(prepared)]
            # Every base flow gets the same quota, however often its mutants are rejected.
            quota = min(-(-num_systems // len(prepared)), num_systems - count)
            fresh = _respond(response, drivers, per_system, quota, rng)
            yield from ((response.base_flow.name, states) for states in fresh)
            count += len(fresh)
            progress.update(len(fresh))
            if count == num_systems:
                return
    raise RuntimeError(f"Only {count} of {num_systems} skew products were usable.")


def _collect(found: list[tuple[str, np.ndarray]], per_system: int, num_steps: int) -> Flows:
    states = np.zeros((len(found), per_system, num_steps, MAX_STATES), np.float32)
    for row, (_, system) in zip(states, found, strict=True):
        row[..., : system.shape[-1]] = system
    return Flows(
        states=states.reshape(-1, num_steps, MAX_STATES),
        dims=np.repeat([system.shape[-1] for _, system in found], per_system),
        system=np.repeat(np.arange(len(found)), per_system),
        founder=np.repeat([name for name, _ in found], per_system),
    )


def _integrator(base_flow: BaseFlow) -> Callable[..., Array]:
    def trajectory(
        start: Array, parameters: dict[str, Array], push: Array, substeps: Array
    ) -> Array:
        def sample(x: Array, force: Array) -> tuple[Array, Array]:
            def substep(_: Array, x: Array) -> Array:
                dt = 1 / (SAMPLES_PER_PERIOD * substeps)
                return diffrax_step(lambda z: base_flow.field(z, parameters) + force, x, dt)

            return jax.lax.fori_loop(0, substeps, substep, x), x

        return jax.lax.scan(sample, start, push)[1]

    return jax.jit(jax.vmap(trajectory, in_axes=(0, 0, 0, None)))


def _prepare(
    base_flow: BaseFlow, num_steps: int, signals: int, rng: np.random.Generator
) -> _Prepared | None:
    """Halves the step until it no longer matters; None if the flow is too stiff for that."""
    integrator = _integrator(base_flow)
    size = len(base_flow.start)
    starts = base_flow.start * (1 + 1e-3 * rng.standard_normal((signals, size), np.float32))
    parameters = _mutants(base_flow, 0.0, signals, rng)
    rest = np.zeros((signals, _BURN_IN + num_steps, size), np.float32)

    def integrate(substeps: int, *arguments: object) -> np.ndarray:
        return np.asarray(integrator(*arguments, substeps))

    coarse = integrate(1, starts, parameters, rest)
    for substeps in (2, 4, 8, 16, 32):
        fine = integrate(substeps, starts, parameters, rest)
        orbits = fine[:, _BURN_IN:]
        sound = _usable(orbits[..., base_flow.bounded])
        if sound.mean() > 0.5:
            early = slice(SAMPLES_PER_PERIOD)
            with np.errstate(all="ignore"):
                drift = np.abs(fine - coarse)[sound, early].max(1) / orbits[sound].std(1)
            if np.median(drift.max(1)) < 0.02:
                return _Prepared(
                    base_flow, functools.partial(integrate, substeps), orbits[sound][:8]
                )
        coarse = fine
    return None


def _mutants(
    base_flow: BaseFlow, spread: float, count: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    return {
        name: value * (1 + spread * rng.standard_normal((count, *value.shape), np.float32))
        for name, value in base_flow.parameters.items()
    }


def _driving_signals(prepared: _Prepared) -> Float[np.ndarray, "4 steps 10"]:
    """Each orbit's rate of change, in deviations per period, tiled over ten coordinates."""
    orbits = prepared.orbits[:4, :, prepared.base_flow.bounded]
    rates = np.gradient(orbits, axis=1) * SAMPLES_PER_PERIOD / orbits.std(1, keepdims=True)
    rates = rates[..., np.arange(MAX_STATES) % rates.shape[-1]]
    return np.pad(rates, ((0, 0), (_BURN_IN, 0), (0, 0)), mode="reflect")


def _respond(
    response: _Prepared,
    drivers: Float[np.ndarray, "drivers steps 10"],
    per_system: int,
    quota: int,
    rng: np.random.Generator,
) -> list[Float[np.ndarray, "per_system recorded states"]]:
    """Up to `quota` usable mutants of one base flow, each under a random driver."""
    base_flow, orbits, signals = response.base_flow, response.orbits, max(_SIGNALS, per_system)
    size, count = orbits.shape[-1], signals // per_system
    owner = np.minimum(np.arange(signals) // per_system, count - 1)
    spread = np.zeros(size, np.float32)
    spread[base_flow.bounded] = orbits[..., base_flow.bounded].std(1).mean(0)
    weakest, strongest = _COUPLING
    found: list[np.ndarray] = []
    for _ in range(2 + 3 * quota // count):
        parameters = {k: v[owner] for k, v in _mutants(base_flow, _MUTATION, count, rng).items()}
        coupling = np.exp(rng.uniform(np.log(weakest), np.log(strongest), (count, 1, 1))) * spread
        wiring = rng.permuted(np.tile(np.arange(MAX_STATES), (count, 1)), axis=1)[:, None, :size]
        push = coupling * np.take_along_axis(rng.choice(drivers, count), wiring, axis=2)
        starts = rng.choice(orbits.reshape(-1, size), signals)
        states = response.integrate(starts, parameters, push.astype(np.float32)[owner])
        states = states[: count * per_system, _BURN_IN:][..., base_flow.bounded]
        keep = _usable(states).reshape(count, per_system).all(1)
        found += list(states.reshape(count, per_system, *states.shape[1:])[keep])
        if len(found) >= quota:
            break
    return found[:quota]


def _usable(states: Float[np.ndarray, "signals steps states"]) -> Bool[np.ndarray, "signals"]:
    """Rejects what diverged, came to rest, drifts in a straight line or outruns the sampling."""
    with np.errstate(all="ignore"):
        spread = states.std(1)
        rises = np.diff(states, axis=1)
        half = states.shape[1] // 2
        tests = (
            np.abs(states).max(1) < 1e4,
            states[:, half:].std(1) > np.maximum(0.1 * spread, 1e-4 * np.abs(states).max(1)),
            np.abs(rises.sum(1)) < 0.7 * np.abs(rises).sum(1),
            rises.std(1) < spread,
        )
    return np.all(tests, axis=(0, 2))
