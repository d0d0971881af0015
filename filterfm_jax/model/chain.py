"""Nests the stages that a model and its options call for, and refuses what makes no sense."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence

from filterfm_jax.model.options import OPTIONS, Options
from filterfm_jax.model.weights import TUNED, Weights
from filterfm_jax.stages.arbiter import Arbitrated
from filterfm_jax.stages.bounds import Bounded
from filterfm_jax.stages.fusion import Fused, filtered
from filterfm_jax.stages.outliers import Believed
from filterfm_jax.stages.protocol import Innermost, Stage
from filterfm_jax.stages.quaternions import Rotations
from filterfm_jax.stages.warm_start import WarmStarted

_TIMED = (
    "times",
    "period",
    "dt",
    "at",
    "noise_std",
    "inputs",
    "smooth",
    "assess",
    "adapt",
    "finetune",
)
REFUSED = {
    "paper": (*_TIMED, *(x for x in OPTIONS if x not in ("bounds", "health"))),
    "v1": ("inputs", "max_rate", "on_change", "bandwidth", "tones"),
    "v2": ("bandwidth", "tones"),
    "v3": ("steadiness", "expect_outliers"),
    "micro": ("inputs", "tones"),
    "adapted": ("angles", "quaternions", "same"),
    "fine-tuned": ("smooth", "assess"),
    "fitted": (
        "quaternions",
        "same",
        "max_rate",
        "on_change",
        "bandwidth",
        "tones",
        "steadiness",
        "expect_outliers",
        "adapt",
        "finetune",
    ),
}
_SPOKEN = {
    "paper": "A model of the paper's preset does not support {}.",
    "v1": "This model does not support {}. The newest shipped weights do.",
    "v2": "This model does not support {}. The newest shipped weights do.",
    "v3": "This model does not support {}. The newest shipped weights do.",
    "micro": "The micro model does not support {}. The default model does.",
    "adapted": "An adapted model does not support {}.",
    "fine-tuned": "A fine-tuned model does not support {}.",
    "fitted": "A fitted model does not support {}.",
}


def check(weights: Weights, *names: str, **given: object) -> None:
    """Refuses any of the `names`, and anything `given` that is not None, that the model lacks."""
    for name in (*names, *(k for k, x in given.items() if x is not None)):
        for kind in weights.kinds:
            if name in REFUSED[kind]:
                raise ValueError(_SPOKEN[kind].format(name))


def _check_columns(weights: Weights, options: Options) -> None:
    settings = weights.description.settings
    verb = "fine-tuned on" if weights.is_tuned else "fitted to" if weights.physics else "adapted to"
    for kind, count in (("channel", options.channels), ("input", options.inputs)):
        if count != (learned := settings.get(f"num_{kind}s", count)):
            names = ", ".join(settings.get(f"{kind}_names", ()))
            raise ValueError(
                f"This model was {verb} {learned} {kind}{'s' * (learned != 1)}"
                f"{f' ({names})' * bool(names)}, but was given {count}."
            )


def checked(weights: Weights, channels: int, inputs: int, told: Mapping[str, object]) -> Options:
    states = weights.description.settings.get("num_states", channels)
    options = Options.checked(channels, states, inputs, told)
    of(weights, options)
    return options


def filtering(
    weights: Weights, options: Options, channels: Sequence[int], direction: int = 1
) -> Stage:
    """What estimates those of the channels. A warm start only knows the signal forwards.

    Physics has a smoother of its own, which stands for the backward direction.
    """
    traits = options.traits(channels)
    if weights.physics:
        from filterfm_jax.stages.physics import Tracked  # It loads JAX.

        return Tracked(
            weights.physics,
            weights.params,
            options.angles,
            options.keep_outliers,
            smooth=direction < 0,
        )
    if "paper" in weights.kinds:
        from filterfm_jax.model.paper import Window  # It loads JAX.

        return Window(weights.config, weights.params, len(channels))  # type: ignore[arg-type]
    stage: Stage
    stage = core = weights.core.stage(traits, options.inputs)
    if "primer" in weights.params and direction > 0:
        stage = WarmStarted(
            dataclasses.replace(core, warm_start=weights.params["primer"]), len(channels)
        )
    if "correction" in weights.params:
        from filterfm_jax.stages.equations import Corrected  # It loads JAX.

        stage = Corrected(stage, weights.params["correction"], direction)
    if stage is core:
        return core
    plain = dataclasses.replace(core, name="plain")
    return Arbitrated(stage, plain, tuple(traits.on_change.tolist()), weights.core.arbitration)


def build(weights: Weights, options: Options, inner: Callable[..., Stage] = filtering) -> Stage:
    """The smoother passes its own `inner`."""
    check(weights, *options.used)
    _check_columns(weights, options)
    stage = inner(weights, options, filtered(options.channels, options.same))
    if options.keep_outliers and not weights.physics:
        stage = Believed(stage)
    if options.same:
        traits = options.traits([channel for group in options.same for channel in group])
        alone = weights.core.stage(
            traits._replace(steadiness=0 * traits.steadiness), options.inputs, "sensors"
        )
        stage = Fused(
            stage, alone, options.channels, options.same, options.angles, options.keep_outliers
        )
    if options.quaternions:
        stage = Rotations(stage, options.quaternions)
    if weights.is_tuned:
        from filterfm_jax.stages import adapter  # It loads JAX.

        params = {name: x for name, x in weights.params.items() if name in TUNED}
        stage = adapter.Adapter(
            stage, adapter.AdapterConfig.of(weights.description.settings), params
        )
    read = not (weights.is_tuned or (weights.physics and weights.physics.functions.observe))
    if options.bounds:
        stage = Bounded(stage, options.bounds, read)
    if options.health:
        from filterfm_jax.stages.health import Monitored  # It loads SciPy.

        told = options.angles, options.on_change, options.bounds if read else ()
        stage = Monitored(stage, options.channels, options.inputs, *told)
    return stage


def of(weights: Weights, options: Options) -> Stage:
    """`build`, remembered."""
    if (stage := weights.chains.get(options)) is None:
        stage = weights.chains[options] = build(weights, options)
    return stage


def cores(stage: object) -> Iterator[Innermost]:
    if isinstance(stage, Innermost):
        yield stage
    for part in vars(stage).values():
        if dataclasses.is_dataclass(part) and isinstance(part, Stage):
            yield from cores(part)
