"""Adapts a model to one system from its noisy readings alone.

Under white noise, the filter that best predicts the next reading is the best filter. So the
result is kept only if it clearly predicts held-out readings better, and so are its equations.
"""

import dataclasses
import json
import operator
import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
from jaxtyping import Bool

from filterfm_jax.evaluation.diagnostics import is_coloured
from filterfm_jax.interface.precision import default_settings
from filterfm_jax.learn.adaptation import likelihood, records, whitening
from filterfm_jax.learn.adaptation.draft import draft
from filterfm_jax.learn.adaptation.validation import Trial
from filterfm_jax.learn.adaptation.warm_start import warm_start
from filterfm_jax.learn.finetuning.examples import column_names
from filterfm_jax.learn.finetuning.start import split
from filterfm_jax.model import chain, configs, driver, storage
from filterfm_jax.model.model import Model
from filterfm_jax.model.options import Options
from filterfm_jax.model.recording import Recording
from filterfm_jax.model.smoothing import Smoother
from filterfm_jax.model.weights import ADAPTED, Weights
from filterfm_jax.process.progress import progress_bar
from filterfm_jax.stages.protocol import Answer, Rows, Start
from filterfm_jax.store.description import Description

_MOST_CHANNELS = {1: 128, 2: 6}  # For equations of each order. Their filter's cost is cubic.
_MOST_REFINED = 200  # Channels times runs. The smoother's last step is slow on short ones.
_HABIT = 60.0
_ORDINALS = {1: "first", 2: "second"}


def adapt(
    model: Model,
    y: npt.ArrayLike,
    times: npt.ArrayLike | None = None,
    inputs: npt.ArrayLike | None = None,
    *,
    seed: int = 0,
) -> Model:
    """Learns one system from its noisy readings alone.

    Progress and the verdict go to standard error.

    Args:
        model: Any streaming model. A fine-tuned one keeps its states.
        y: Noisy readings as [T], [T, M] or [B, T, M]. A DataFrame's names are remembered.
        times: When each row was read, as in `Model.filter`.
        inputs: Known inputs, as in `Model.filter`.
        seed: Fixes every random draw.

    Returns:
        A model that knows the system, or `model` itself if that predicts held-out rows as well.

    Raises:
        ValueError: There are under 200 rows or over 1,000 channels, or `model` cannot adapt.

    Examples:
        >>> y = np.sin(np.arange(300) / 10) + np.random.default_rng(0).normal(0, 0.2, 300)
        >>> adapted = ffm.adapt(ffm.load(), y)
    """
    chain.check(model, "adapt")
    recording = Recording.checked(model.pretrained, y, times, inputs=inputs)
    return adapt_recordings(model, [recording], column_names(y), column_names(inputs), seed)


def adapt_recordings(
    model: Model,
    recordings: Iterable[Recording],
    channel_names: Sequence[str],
    input_names: Sequence[str],
    seed: int = 0,
) -> Model:
    chain.check(model, "adapt")
    base = model.pretrained
    record, rng = records.checked(recordings), np.random.default_rng(seed)
    runs, taught = _whitened(base, record.training + record.held_out), len(record.training)
    channels, count = runs[0].y.shape[1], runs[0].inputs.shape[1]
    settings = base.description.settings | {
        "num_channels": channels,
        "num_inputs": count,
        "channel_names": list(channel_names),
        "input_names": list(input_names),
    }

    def built(additions: dict, period: float, onto: Weights = base) -> Model:
        """Onto the pretrained weights, or a fine-tuned model's."""
        own = onto.description.settings
        whole = settings | own | {"num_inputs": count, "input_names": list(input_names)}
        whole |= {"period": own.get("period", 0) or period}
        preset = "tuned" if onto.is_tuned else "adapted"
        described = configs.checked(Description(preset, json.dumps(whole)))
        if "correction" in additions:
            timed = additions["correction"] | {"period": np.asarray(period, np.float32)}
            additions = additions | {"correction": timed}
        params = onto.without(*ADAPTED).params | additions
        return Model(params, described, storage.fingerprint(described, params), model.jax_only)

    if model.is_tuned:
        chain.checked(model.without(*ADAPTED, "num_inputs"), channels, count, {})
    smoothed = _smoothed(base, runs)
    # A causal filter believes each run's first glitch, which only the smoother can know for one.
    pairs = zip(runs, smoothed, strict=True)
    runs = [x._replace(y=np.where(found.accepted(x.y), x.y, np.nan)) for x, found in pairs]
    record = record._replace(training=runs[:taught], held_out=runs[taught:])
    trial = Trial.of(record.held_out, base)
    best = plain = _Candidate({}, trial.first, ())
    additions = {"primer": warm_start(base, record.training, smoothed[:taught], rng)}
    if trial.error(answer := trial.run(built(additions, 1))) < trial.error(best.answer):
        best = plain = _Candidate(additions, answer, ("a warm start",))
    for order in (x for x, most in _MOST_CHANNELS.items() if channels <= most):
        given = record.training, smoothed[:taught], order, rng
        if not record.in_bursts and (learned := _equations(*given)):
            correction = learned[0] | {"share": trial.shares(learned[0], plain.answer)}
            if trial.is_better(answer := trial.corrected(correction, plain.answer), best.answer):
                both = plain.additions | {"correction": correction}
                best = _Candidate(both, answer, (*plain.parts, learned[1]))

    white = _look_white(runs, smoothed) | trial.leaves_white(best.answer)
    if doubted := ", ".join(np.array(channel_names or range(channels), str)[~white][:8]):
        print(
            f"The noise of channel {doubted} cannot be told from signal, so equations have no "
            "say there.",
            file=sys.stderr,
        )
        if white.any():
            trial = dataclasses.replace(trial, scored=trial.scored & white)
        if "correction" in best.additions:
            best.additions["correction"]["share"] *= white
        best = best if white.any() else plain

    rival, own = trial.first, model.description.settings
    if "adapted" in model.kinds and (own["num_channels"], own.get("num_inputs", 0)) == (
        channels,
        count,
    ):
        earlier = {name: x for name, x in model.params.items() if name in ADAPTED}
        period = float(earlier.get("correction", {}).get("period", own["period"]))
        rival = trial.run(built(earlier, period), record.period or period or 1.0)
    if not trial.is_better(best.answer, rival):
        return _kept(model, "Adapting does not clearly predict held-out readings better")
    if "primer" in best.additions:
        best.additions["primer"] = warm_start(base, runs, smoothed, rng)
    ratio = trial.error(best.answer) / trial.error(rival)
    print(
        f"Learned {' and '.join(best.parts)}. Held-out readings are predicted with "
        f"{1 - ratio:.1%} less error, noise included.",
        file=sys.stderr,
    )
    return built(best.additions, record.period, model if model.is_tuned else base)


class _Candidate(NamedTuple):
    """Parameters beyond the base's, their answer on the held-out rows, and their names."""

    additions: dict
    answer: Answer
    parts: tuple[str, ...]


def _kept(model: Model, reason: str) -> Model:
    print(f"{reason}, so the given model is kept.", file=sys.stderr)
    return model


def _smoothed(base: Weights, runs: list[Rows]) -> list[Answer]:
    (_, channels), found = runs[0].y.shape, []
    options, refine = (
        Options(channels, runs[0].inputs.shape[1]),
        len(runs) * channels <= _MOST_REFINED,
    )
    smoother = Smoother(base, options, range(channels), refine=refine)
    for rows in progress_bar(runs, desc="Smoothing", leave=False):
        answer = smoother.advance(smoother.init(Start(np.ones(1))), rows.at(None))[1]
        found.append(answer.mapped(operator.itemgetter(0)))
    return found


def _whitened(base: Weights, runs: list[Rows]) -> list[Rows]:
    """Coloured noise would be learned as signal."""
    channels = runs[0].y.shape[1]
    stage, added = chain.of(base, Options(channels, runs[0].inputs.shape[1])), []
    for rows in (x.at(None) for x in runs):
        found = driver.run(base, stage, rows, np.ones(1), whole=True)
        added.append(whitening.changes(np.asarray(rows.y), found)[0])
    coloured = np.mean([x.any(0) for x in added], axis=0) > 0.5
    return [x._replace(y=x.y + coloured * more) for x, more in zip(runs, added, strict=True)]


def _look_white(runs: list[Rows], smoothed: list[Answer]) -> Bool[np.ndarray, "channels"]:
    pairs = zip(runs, smoothed, strict=True)
    kept = [(np.transpose(x.y), np.transpose(found.accepted(x.y))) for x, found in pairs]
    channels = range(runs[0].y.shape[1])
    return ~np.array([is_coloured([y[n, read[n]] for y, read in kept]) for n in channels])


@default_settings()
def _equations(
    runs: list[Rows], smoothed: list[Answer], order: int, rng: np.random.Generator
) -> tuple[dict, str] | None:
    """A correction's parameters but for its shares, and what to call it."""
    what = f"equations of the {_ORDINALS[order]} order"
    with progress_bar(desc=f"Fitting {what}", leave=False) as bar:
        if (drafted := draft(runs, smoothed, order, int(rng.integers(2**31)))) is None:
            return None
        equations = likelihood.refined(drafted, runs, smoothed, rng, bar)
    units, kinds = drafted.units, drafted.structure.kinds
    found = {
        "equations": equations._asdict(),
        "period": np.ones((), np.float32),
        "habit": np.full((), _HABIT, np.float32),
        "centre": split(units.centre).astype(np.float32),
        "scale": units.scale.astype(np.float32),
        "input_centre": split(units.input_centre).astype(np.float32),
        "input_scale": units.input_scale.astype(np.float32),
    }
    sites = len(kinds) // (kinds.max() + 1)
    return found, what + f" that {sites} sites on a ring share" * int(sites > 1)
