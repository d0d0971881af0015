"""Halves and doubles each parameter of one part of the front end, and scores validation streams.

python -m experiments.sensitivity LearnedDynamics [--model FOLDER]

The network is not trained again, so this shows how much a value matters, and favours the old one.
"""

import argparse
import dataclasses
from collections.abc import Iterator

import jax

import filterfm_jax as ffm
from experiments.scores import simulated
from filterfm_jax.evaluation.metrics import geometric_mean, normalised_rmse
from filterfm_jax.network.config import StreamingConfig
from filterfm_jax.predictors.config import FrontEndConfig
from filterfm_jax.research.report import markdown_table
from filterfm_jax.settings import Settings, replaced

_FACTORS = (0.5, 2.0)


def variations(part: Settings) -> Iterator[tuple[str, object, list[Settings]]]:
    """Each real-valued parameter's name and value, and the part with it scaled by each factor."""
    for name, value in vars(part).items():
        if dataclasses.is_dataclass(value):
            for inner, old, changed in variations(value):
                yield f"{name}.{inner}", old, [replaced(part, {name: x}) for x in changed]
        elif isinstance(value, tuple | float) and all(
            type(x) is float for x in jax.tree.leaves(value)
        ):
            # A weight that is kept per row scales by what it forgets.
            base = 1.0 if name == "forgetting" else 0.0
            scaled = (jax.tree.map(lambda x, f=f, b=base: b + f * (x - b), value) for f in _FACTORS)
            yield name, value, [replaced(part, {name: x}) for x in scaled]


def _swapped(front_end: FrontEndConfig, old: object, new: object) -> FrontEndConfig:
    parts = {name: new for name, part in vars(front_end).items() if part is old}
    predictors = tuple(new if x is old else x for x in front_end.predictors)
    return replaced(front_end, {**parts, "predictors": predictors})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", help="a class's name, such as OutlierGate or LearnedDynamics")
    parser.add_argument("--model", help="a model folder; the shipped weights by default")
    options = parser.parse_args()
    model = ffm.load(options.model)
    if not isinstance(config := model.config, StreamingConfig):
        parser.error("The paper's model has no front end.")
    parts = {type(x).__name__: x for x in jax.tree.leaves(vars(config.front_end))}
    if options.part not in parts:
        parser.error(f"part must be one of {', '.join(parts)}.")
    part, flows = parts[options.part], simulated.flow_windows("validation")

    def error(changed: object) -> float:
        varied = dataclasses.replace(config, front_end=_swapped(config.front_end, part, changed))
        value = ffm.Model(model.params, varied, "").filter(flows.readings).value
        jax.clear_caches()  # Each variation is another program.
        return geometric_mean(normalised_rmse(value, flows.states))

    usual = error(part)
    rows = [
        [f"`{name}`", str(value), *(f"{error(x) / usual - 1:+.1%}" for x in changed)]
        for name, value, changed in variations(part)
    ]
    print(markdown_table(["parameter", "value", "error if halved", "if doubled"], rows))


if __name__ == "__main__":
    main()
