"""The paper's model under either protocol. Only experiments may show it the truth."""

import dataclasses
import functools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

from experiments.studies import runs
from experiments.studies.method import Estimator, Method, Ready
from experiments.studies.settings import Study
from filterfm_jax.contract import Params
from filterfm_jax.estimate import Estimate, of_levels
from filterfm_jax.model.storage import read_model
from filterfm_jax.network.config import PaperConfig
from filterfm_jax.research.paper import network as paper
from filterfm_jax.research.paper.normalisation import scalings
from filterfm_jax.research.training import workdir
from filterfm_jax.research.training.config import TrainConfig
from filterfm_jax.settings import replaced
from filterfm_jax.systems import benchmarks


def changed(config: TrainConfig, **model: object) -> TrainConfig:
    return dataclasses.replace(config, model=replaced(config.model, model))


def network_of(config: TrainConfig) -> PaperConfig:
    if not isinstance(config.model, PaperConfig):
        raise ValueError(f"This experiment needs the paper's model, not {config.preset!r}.")
    return config.model


def labels(config: TrainConfig) -> dict[str, str]:
    """The setting is the paper's only with its optimiser, and with no limit on time."""
    protocol = "oracle" if network_of(config).normalisation == "oracle" else "causal"
    as_published = config.optimizer == "adamw" and not config.max_seconds
    return {"protocol": protocol, "setting": "paper" if as_published else "tuned"}


@functools.partial(jax.jit, static_argnums=0)
def _quantiles(network: PaperConfig, params: Params, y: jax.Array, x: jax.Array) -> jax.Array:
    inputs, outputs = scalings(network, y, x)
    found = paper.apply(network, params, inputs.apply(y), jnp.ones(y.shape[1], bool), x.shape[1])
    return outputs.undo(found.posterior)


def estimator(network: PaperConfig, params: Params) -> Estimator:
    params = jax.device_put(params)

    def estimate(y: np.ndarray, x: np.ndarray) -> Estimate:
        found = [_quantiles(network, params, *pair) for pair in zip(y, x, strict=True)]
        lower, value, upper = np.swapaxes(found, 0, 1)
        return of_levels(value, lower, upper, np.nan * value, np.nan * y)

    return estimate


def ready(config: TrainConfig) -> Ready:
    run = runs.trained(config)
    params = read_model(run.model).params
    size = sum(leaf.size for leaf in jax.tree.leaves(params))
    return Ready(estimator(network_of(config), params), {**run.budget, "parameters": size})


def _method(name: str, config: TrainConfig, untrained: bool) -> Method:
    network, tags = network_of(config), labels(config)

    @functools.cache
    def once() -> Ready:
        if untrained:
            return Ready(estimator(network, paper.init_params(network, jax.random.key(0))), {})
        return ready(config)

    def prepare(system: str) -> Ready | None:
        model = benchmarks.get(system).model if system else None
        mismatched = model is not None and model.num_states != model.num_channels
        return None if mismatched and network.normalisation == "running" else once()

    settings = [workdir.identity(config), untrained]
    return Method(name, tags["protocol"], tags["setting"], settings, prepare)


def methods(study: Study) -> Iterator[Method]:
    for name, normalisation in (("paper_oracle", "oracle"), ("paper_causal", "running")):
        yield _method(name, changed(study.paper, normalisation=normalisation), study.untrained)
