"""Teaches a model states that differ from its sensors, in number and in units."""

import json
import sys

import jax
import numpy as np
import numpy.typing as npt

from filterfm_jax.interface.contract import Params
from filterfm_jax.interface.precision import default_settings
from filterfm_jax.learn.finetuning import examples as tuning_data
from filterfm_jax.learn.finetuning import start as tuning_start
from filterfm_jax.learn.finetuning.descent import Fit, Lesson
from filterfm_jax.learn.finetuning.examples import Examples, column_names
from filterfm_jax.model import chain, checks, configs, storage
from filterfm_jax.model.model import Model
from filterfm_jax.model.weights import TUNED, Weights
from filterfm_jax.process.progress import progress_bar
from filterfm_jax.stages.adapter.config import AdapterConfig
from filterfm_jax.stages.adapter.fallback import fallback_of, taught_of
from filterfm_jax.stages.adapter.network import Adapter
from filterfm_jax.store.description import Description
from filterfm_jax.store.settings import to_dict

_DRIFT_SPAN = 32.0
_WORST_FALLBACK = 3  # Its held-out error, as a multiple of the adapter's.


def finetune(
    model: Model,
    observations: npt.ArrayLike,
    states: npt.ArrayLike,
    times: npt.ArrayLike | None = None,
    *,
    inputs: npt.ArrayLike | None = None,
    steps: int | None = None,
    seed: int = 0,
) -> Model:
    """Teaches a model to estimate states that its sensors do not read directly.

    Part of the data is held out. Progress, and the error there before and after, go to standard
    error.

    Args:
        model: Shipped, pretrained, adapted or fine-tuned weights. What was adapted is kept.
        observations: Readings as [T], [T, M] or [B, T, M]. A DataFrame's names are remembered.
        states: The truth at the same rows, as [T], [T, N] or [B, T, N]; NaN where it is unknown.
        times: When each row was read, as in `Model.filter`.
        inputs: Known inputs, as in `Model.filter`.
        steps: How many updates to make; by default up to 4,000, by the size of the data.
        seed: Fixes every random draw.

    Returns:
        A causal model with a column for each state, or `model` itself if that does as well.

    Raises:
        ValueError: The shapes disagree, under 50 rows have a state, or `model` cannot be tuned.

    Examples:
        >>> t = np.arange(300) / 10
        >>> y = np.sin(t) + np.random.default_rng(0).normal(0, 0.2, 300)
        >>> tuned = ffm.finetune(ffm.load(), y, np.column_stack([np.sin(t), np.cos(t)]), steps=10)
        >>> tuned.filter(y).value.shape
        (300, 2)
    """
    return finetune_named(
        model,
        observations,
        states,
        checks.times_of(observations, times),
        column_names(observations),
        column_names(states),
        steps,
        seed,
        inputs,
    )


def finetune_named(
    model: Model,
    observations: npt.ArrayLike,
    states: npt.ArrayLike,
    times: object,
    channel_names: tuple[str, ...],
    state_names: tuple[str, ...],
    steps: int | None,
    seed: int,
    inputs: object = None,
) -> Model:
    chain.check(model, "finetune")
    if steps is not None:
        checks.checked_count(steps, "steps", 10**7)
    examples = tuning_data.checked(observations, states, times, inputs)
    own = model.description.settings if "adapted" in model.kinds else {}
    config = AdapterConfig(
        num_channels=examples.readings.shape[2],
        num_states=examples.states.shape[2],
        channel_names=channel_names,
        state_names=state_names,
        period=examples.period or own.get("period", 0.0) * ("adapted" in model.kinds),
        num_inputs=examples.inputs.shape[2],
        input_names=column_names(inputs) or tuple(own.get("input_names", ())),
        drift_span=_DRIFT_SPAN,
    )
    settings = to_dict(config) | model.pretrained.description.settings
    described = configs.checked(Description("tuned", json.dumps(settings)))
    config, frozen = AdapterConfig.of(settings), model.without(*TUNED).params
    kept = {
        k: x
        for k, x in own.items()
        if k not in ("num_states", "state_names", "adapter_width", "drift_span")
    }
    base = (
        Weights(frozen, Description("adapted", json.dumps(kept)), "", model.jax_only)
        if own
        else model.pretrained
    )
    with default_settings():
        fit = _prepare(base, config, examples, seed)
        with progress_bar(total=steps or fit.default_steps, desc="Fine-tuning", leave=False) as bar:
            adapter = fit.run(bar.total, seed, bar)
        scaling = {**fit.scaling, "stretch": _stretch(fit, adapter)}
        taught = taught_of(fit.training.evidence, fit.training.states)
        added = {
            "adapter": adapter,
            "scaling": scaling,
            "taught": taught,
            **_fallback(fit, adapter),
        }
        params = {**frozen, **jax.device_put(added)}
    tuned = Model(params, described, storage.fingerprint(described, params), model.jax_only)

    before, after = (_held_out_error(each, examples) for each in (model, tuned))
    if before is None:
        constant = _error(np.nanmean(examples.states[~examples.held_out], axis=0), examples)
        start = f"{constant:.4g} for a constant, since the given model has other states"
    else:
        start = f"{before:.4g} before"
    better = before is None or (after is not None and after < before)
    report = f"held-out error, in each state's standard deviations: {start}, {after:.4g} after"
    print(report + ("." if better else "; the given model is kept."), file=sys.stderr)
    return tuned if better else model


def _prepare(base: Weights, config: AdapterConfig, examples: Examples, seed: int) -> Fit:
    y, clock, held_out = examples.readings, examples.clock, examples.held_out
    centre = tuning_start.centre_and_spread(y[~held_out])[0]
    state_centre = tuning_start.centre_and_spread(examples.states[~held_out])[0]
    x = (examples.states - state_centre).astype(np.float32)
    seen = np.where(held_out[..., None], np.nan, x)
    rates = np.full_like(x, np.nan)
    with np.errstate(divide="ignore", invalid="ignore"):
        rates[:, 1:-1] = (seen[:, 2:] - seen[:, :-2]) / (clock[:, 2:] - clock[:, :-2])[..., None]
    rates[np.isinf(rates)] = np.nan

    some = slice(-(-len(y) // 5))
    gappy = tuning_data.with_gaps(y[some], np.random.default_rng(seed))
    with progress_bar(total=clock.size + clock[some].size, desc="Filtering", leave=False) as bar:
        evidence = tuning_data.evidence_of(base, examples, y, centre, bar)
        with_gaps = tuning_data.evidence_of(base, examples, gappy, centre, bar)
    scaling = tuning_start.scaling_of(evidence, x, rates, held_out) | {
        "centre": tuning_start.split(centre),
        "state_centre": tuning_start.split(state_centre),
        "stretch": np.ones(()),
    }
    checked = Lesson(evidence, np.where(held_out[..., None], x, np.nan), rates)
    return Fit(
        Adapter(config),
        jax.tree.map(lambda part: part.astype(np.float32), scaling),
        training=Lesson(evidence, seen, rates),
        gappy=Lesson(with_gaps, seen[some], rates[some]),
        validation=jax.tree.map(lambda part: part[held_out.any(1)], checked),
    )


def _stretch(fit: Fit, adapter: Params) -> np.ndarray:
    """What the band must be multiplied by to hold 80% of the held-out states."""
    lower, value, upper = fit.quantiles(adapter)
    miss = fit.validation.states - value
    needed = np.abs(miss) / (np.where(miss > 0, upper - value, value - lower) + 1e-30)
    return np.asarray(np.nanquantile(needed, 0.8), np.float32)


def _fallback(fit: Fit, adapter: Params) -> Params:
    """Empty unless each channel, less its bias, is a fair estimate of its own state."""
    values = np.nan_to_num(fit.validation.evidence.value)  # As the adapter takes them.
    if values.shape != fit.validation.states.shape:
        return {}
    found = fallback_of(fit.training.evidence, fit.training.states, fit.scaling, _DRIFT_SPAN)
    # A constant has an error of about 1.
    fair = fit.error_of(values + found["bias"]) < min(_WORST_FALLBACK * fit.error(adapter), 1)
    return {"fallback": found} if fair else {}


def _held_out_error(model: Model, examples: Examples) -> float | None:
    """None if the model does not map these channels to this many states."""
    sizes = examples.readings.shape[2], examples.states.shape[2]
    settings, series = model.description.settings, examples.held_out.any(1)
    own = (settings["num_channels"], settings["num_states"]) if model.is_tuned else None
    if sizes != (own or (sizes[0], sizes[0])):
        return None
    if settings.get("num_inputs", 0) != examples.inputs.shape[2] and own:
        return None
    value = examples.recording(model, examples.readings, np.asarray(series)).filtered().value
    return _error(np.asarray(value)[examples.held_out[series]], examples)


def _error(estimate: np.ndarray, examples: Examples) -> float:
    spread = np.nanstd(examples.states[~examples.held_out], axis=0)
    misses = (estimate - examples.states[examples.held_out]) / np.where(spread > 0, spread, 1)
    return float(np.sqrt(np.nanmean(misses**2)))
