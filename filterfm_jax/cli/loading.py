"""Loads the model for a command, and JAX only if that needs it."""

from argparse import Namespace

from filterfm_jax.cli import flags
from filterfm_jax.core.native.filter import IS_BUILT
from filterfm_jax.model.model import Model, load
from filterfm_jax.model.weights import Weights


def prepare(weights: Weights) -> None:
    if weights.backend == "jax" or weights.is_tuned or "correction" in weights.params:
        from filterfm_jax.process.caches import use_compilation_cache

        use_compilation_cache()


def model_for(options: Namespace) -> Model:
    model = load(options.model)
    if not IS_BUILT and "paper" not in model.kinds:
        flags.say("note: no C compiler built the native core, so JAX runs; it is slower to start.")
    prepare(model)
    return model
