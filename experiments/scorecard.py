"""Scores a model against what a user would pick instead, and against this project's targets."""

import argparse
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean, median

import filterfm_jax as ffm
from experiments.scores import colour, derivatives, events, gauntlet, recorded, sensors, simulated
from experiments.scores.simulated import Scores
from filterfm_jax.evaluation.metrics import geometric_mean
from filterfm_jax.process.allocator import keep_freed_memory
from filterfm_jax.process.caches import use_compilation_cache
from filterfm_jax.research.report import markdown_table
from filterfm_jax.systems import benchmarks

Summary = Callable[[list[float]], float]

# row, the ending of the measures that it summarises, how, and the least and most that pass
_TARGETS: list[tuple[str, str, Summary, float, float]] = [
    ("gauntlet, worst harm", "filter: worst", max, 0, 2.0),
    ("gauntlet, share with harm over 1.1", "filter: over_1.1", max, 0, 0.015),
    ("gauntlet, the smoother's worst harm", "smooth: worst", max, 0, 2.0),
    ("gauntlet, mean harm", "filter: mean", max, 0, 0.64),
    ("gauntlet, under coloured noise", "filter: coloured", max, 0, 0.58),
    ("gauntlet, share whose band holds", "filter: band_60_to_95", max, 0.9, 1.0),
    ("clean recordings behind a quiet sensor, worst harm", "a quiet sensor", max, 0, 2.0),
    ("real sensors, error spread / raw", ": error spread / raw", geometric_mean, 0, 0.56),
    ("the same, worst", ": error spread / raw", max, 0, 1.05),
    ("the same, smoothed", "smoothed spread / raw", geometric_mean, 0, 0.42),
    ("their median coverage, bias aside", "coverage, bias aside", median, 0.65, 0.9),
    ("low-passed noise / hindsight trend", "noise: / hindsight trend", max, 0, 0.9),
    ("the same, smoothed / Butterworth", "hindsight Butterworth", max, 0, 0.95),
    ("sensors' noise at rest / hindsight trend", "at rest: / hindsight trend", max, 0, 0.88),
    ("coloured noise within 25%, share", "noise is within 25%", max, 0.8, 1.0),
    ("80% band in gaps of 50 rows", "gaps of 50 rows", max, 0.7, 0.9),
    ("80% band in gaps of 200 rows", "gaps of 200 rows", max, 0.7, 0.9),
    ("80% band on a straight ramp", "straight ramp", max, 0.7, 0.9),
    ("the rate's 80% band", "coverage of the rate", max, 0.7, 0.9),
    ("13 benchmark systems, error / fitted trend", "error / fitted trend", geometric_mean, 0, 0.84),
    ("13 benchmark systems, worst", "error / fitted trend", max, 0, 1.05),
    ("unseen flows, error / fitted trend", "flows: error / fitted trend", max, 0, 0.72),
    ("the same after 3,000 steps, error / v1's", "late error / v1's", max, 0, 0.85),
    ("clean recordings, error / v1's", "filtered / v1's", geometric_mean, 0, 0.9),
    ("the same, worst", "filtered / v1's", max, 0, 1.02),
    ("clean recordings, smoothed / v1's", "smoothed / v1's", geometric_mean, 0, 0.86),
    ("the same, worst", "smoothed / v1's", max, 0, 1.02),
    ("recordings with inputs / raw", "with inputs / readings", geometric_mean, 0, 0.32),
    ("recordings with inputs / v1 without", "v1 without", geometric_mean, 0, 0.7),
    ("the same, worst", "v1 without", max, 0, 1.02),
    ("a useless or patchy input / none, worst", "input: cost", max, 0, 1.02),
    ("real sensors, error spread / v1's", "spread / v1's", geometric_mean, 0, 0.97),
    ("clean recordings, error / raw", "error / raw", geometric_mean, 0, 0.75),
    ("clean recordings, error / best classical", "best classical", geometric_mean, 0, 0.88),
    ("clean recordings, worst", "best classical", max, 0, 1.05),
    ("clean recordings, error / Chronos-Bolt's", "Chronos-Bolt's", geometric_mean, 0, 1.0),
    ("clean recordings, smoothed / filtered", "smoothed / filtered", geometric_mean, 0, 0.78),
    ("clean recordings, smoothed / Savitzky-Golay", "Golay", geometric_mean, 0, 1.0),
    ("indoor UWB, error spread / raw", "indoor: error spread / raw", max, 0, 0.84),
    ("outdoor UWB, error spread / raw", "outdoor: error spread / raw", max, 0, 0.96),
    ("real sensors, worst channel", "channel's error spread / raw", max, 0, 1.02),
    ("80% band, lowest coverage", ": coverage", min, 0.74, 0.86),
    ("80% band, highest coverage", ": coverage", max, 0.74, 0.86),
    ("the smoother's, lowest", "of the smoother", min, 0.74, 0.86),
    ("the smoother's, highest", "of the smoother", max, 0.74, 0.86),
    ("80% band at OCER 100, lowest", "OCER 100", min, 0.7, 0.9),
    ("80% band at OCER 100, highest", "OCER 100", max, 0.7, 0.9),
    ("100 mixtures of 3 signals / each alone", "signals: error / each alone", max, 0, 0.5),
    ("100 independent channels / each alone", "channels: error / each alone", max, 0, 1.01),
    ("2% outliers of 20 sigma / clean", "outliers: error / clean error", max, 0, 1.15),
    ("30% of values missing / clean", "missing: error / clean error", max, 0, 1.35),
    ("30% of rows dropped / clean", "dropped: error / clean error", max, 0, 1.25),
    ("rate / differencing the value", "differencing", max, 0, 0.6),
    ("noise_std given / not given, first 20 steps", "first 20 steps", max, 0, 1.0),
    ("an appliance's steps / raw", "appliance: filtered / readings", max, 0, 2.0),
    ("brief peaks that recur / raw", "peaks: filtered / readings", max, 0, 1.2),
    ("a sawtooth / raw", "sawtooth: filtered / readings", max, 0, 2.0),
    ("the smoother on sudden changes / raw, worst", "smoothed / readings", max, 0, 1.0),
    ("a quantised ramp / raw", "ramp: filtered / readings", max, 0, 0.6),
    ("50-row gaps in an oscillation / its deviation", "gaps: error / deviation", max, 0, 0.35),
    ("oscillations with 30% of rows dropped / clean", "rows dropped / clean", max, 0, 1.25),
    ("noise_std tripled, roughness / before", "roughness / before", max, 0, 1.0),
    ("smoothed rate / Butterworth, worst", "rate / Butterworth", max, 0, 0.9),
    ("smoothed acceleration / Butterworth, worst", "acceleration / Butterworth", max, 0, 0.9),
    ("noise within 15% after 200 rows, share", "share within 15%", max, 0.9, 1.0),
    ("surprises above 3, worst recording's share", "surprises above 3", max, 0, 0.01),
    ("two sensors fused / hindsight Kalman", "hindsight Kalman", max, 0, 1.0),
    ("two sensors fused / the better alone", "the better alone", max, 0, 1.0),
    ("30 ms ahead / a straight line, worst", "straight line's", max, 0, 1.0),
    ("assessed error within 25%, mean share", "within 25%, share", fmean, 0.8, 1.0),
    ("end of 200,000 steps / steps 200 to 2,200", "late error / early error", max, 0, 1.02),
]


_OF_MICRO = {
    "gauntlet, worst harm": (0, 2.5),
    "gauntlet, share with harm over 1.1": (0, 0.02),
    "gauntlet, mean harm": (0, 0.72),
    "gauntlet, share whose band holds": (0.85, 1.0),
    "real sensors, error spread / raw": (0, 0.6),
    "their median coverage, bias aside": (0.6, 0.9),
}
"""The small model's own targets. In the other rows it is shown beside the default's."""

_SIMULATED: dict[str, tuple[Callable[[ffm.Model, str], Scores], ...]] = {
    "benchmark": (simulated.benchmark_systems,),
    "flows": (simulated.unseen_flows, simulated.assessed_flows),
    "derivatives": (derivatives.on_flows,),
    "channels": (simulated.many_channels,),
    "events": (events.sudden_changes, events.oscillations),
    "noise": (events.noise_hint, sensors.noise_estimate),
    "colour": (colour.simulated,),
    "inputs": (sensors.known_inputs,),
    "fusion": (sensors.fusion,),
    "ahead": (sensors.looking_ahead,),
    "long": (simulated.long_run,),
    "gauntlet": (gauntlet.worst_cases,),
}
_RECORDED = ("recordings", "quiet", "real-colour")


def summarise(scores: dict[str, float], micro: bool) -> Iterator[tuple[str, float, str, str]]:
    """One row for each target that was measured."""
    for row, ending, summary, least, most in _TARGETS:
        if micro and row in _OF_MICRO:
            least, most = _OF_MICRO[row]
        prefixes = benchmarks.names() if row.startswith("13") else ""
        values = [
            x for name, x in scores.items() if name.endswith(ending) and name.startswith(prefixes)
        ]
        if values:
            value = summary(values)
            verdict = "met" if least <= value <= most else "missed"
            yield row, value, f"{least:g} to {most:g}" if least else f"{most:g}", verdict


def _recordings(model: ffm.Model, folder: Path, chronos: bool, v1: ffm.Model | None) -> Scores:
    for path in recorded.files(folder):
        for name, value in recorded.scores(model, path, True, chronos, v1):
            yield f"{path.stem}: {name}", value
        if "pendulum" in path.stem:
            for name, value in derivatives.on_recording(model, recorded.read(path)[1]):
                yield f"{path.stem} at {name}", value


def measure(model: ffm.Model, part: str, options: argparse.Namespace) -> Scores:
    v1 = ffm.load("v1") if options.v1 else None
    if part in _RECORDED:
        whole = functools.partial(_recordings, chronos=options.chronos, v1=v1)
        scorers = whole, recorded.behind_a_quiet_sensor, colour.real
        yield from scorers[_RECORDED.index(part)](model, options.recordings)
    elif part != "inputs" or recorded.takes_inputs(model):
        for scorer in _SIMULATED[part]:
            yield from scorer(model, options.split)
    if v1 and part == "long":
        yield from simulated.long_flows(model, v1, options.split)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", help="shipped weights, or a model folder; the newest by default")
    add("--recordings", type=Path, help="a folder of CSV recordings")
    add("--split", choices=("validation", "test"), default="test")
    add("--parts", nargs="+", choices=(*_RECORDED, *_SIMULATED), help="run only these")
    add("--v1", action="store_true", help="compare with v1 too, which compiles for minutes")
    add("--chronos", action="store_true", help="add Chronos-Bolt on the recordings")
    options = parser.parse_args(arguments)
    parts = options.parts or [*(_RECORDED if options.recordings else ()), *_SIMULATED]
    if not options.recordings and set(parts) & set(_RECORDED):
        parser.error(f"these parts need --recordings: {', '.join(_RECORDED)}")
    keep_freed_memory()
    use_compilation_cache()
    try:
        model = ffm.load(options.model)
        scores = dict(score for part in parts for score in measure(model, part, options))
    except (ImportError, OSError, ValueError) as error:
        parser.exit(1, f"error: {error}\n")
    print(markdown_table(("measure", "value"), scores.items()))
    verdicts = summarise(scores, "micro" in model.kinds)
    print(markdown_table(("measure", "value", "target", "verdict"), verdicts))


if __name__ == "__main__":
    main()
