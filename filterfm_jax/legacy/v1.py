"""Frozen: what only `v1` and files of format 1 need. The golden answers in the tests hold it."""

import json
from pathlib import Path

FAMILIES = {
    "lattice": "Autoregression",
    "analogues": "NearestNeighbours",
    "field": "LearnedDynamics",
    "peers": "CrossChannelRegression",
}
"""The names by which `muted_experts` knew the predictors."""

_MEMORY, _BANK = "carry/panel/memory", "carry/front_end/bank"
STATE_NAMES = {
    "period": "clock/period",
    "carry/panel/wraps": "carry/front_end/wraps",
    "carry/panel/gauge": "carry/front_end/centring",
    "carry/panel/field": f"{_BANK}/predictors/3",
    f"{_MEMORY}/screen": "carry/front_end/gate",
    f"{_MEMORY}/trends": f"{_BANK}/predictors/0",
    f"{_MEMORY}/lattice": f"{_BANK}/predictors/1",
    f"{_MEMORY}/analogues": f"{_BANK}/predictors/2",
    f"{_MEMORY}/level_peers": f"{_BANK}/predictors/4/levels",
    f"{_MEMORY}/innovation_peers": f"{_BANK}/predictors/4/innovations",
    f"{_MEMORY}/habits/peer_offsets": f"{_BANK}/predictors/4/offsets",
    f"{_MEMORY}/habits/scores": f"{_BANK}/scores",
    f"{_MEMORY}/habits/typical_": "carry/front_end/moments/usual_",
    f"{_MEMORY}/habits": "carry/front_end/moments",
}
"""How the names in a stream state began in format 1, and in format 2. The first match counts."""
BASELINE_PARTS = {
    "carry/front_end/moments/baseline": f"{_MEMORY}/trends/level",
    "carry/front_end/moments/baseline_variance": f"{_MEMORY}/trends/ll",
}
BASELINE_ROW = 1
"""In format 1 the baseline was this row of the trend filters."""


def architecture() -> dict[str, object]:
    """The settings that format 1 left unsaid, since all its streaming models shared `v1`'s."""
    path = Path(__file__).parents[1] / "model" / "weights" / "v1" / "config.json"
    network = json.loads(path.read_text(encoding="utf-8"))["network"]
    return {name: network[name] for name in ("revision", "front_end")}


def kinds(settings: dict) -> list[str]:
    """The releases whose limits hold for a model of these settings."""
    return ["v1"] * (settings["revision"] == 1) + ["v2"] * (not settings.get("postfilter")) + ["v3"]


def model_of_format_2(record: dict) -> dict:
    implied = {} if record["preset"] == "paper" else architecture()
    return {**record, "network": {**record["network"], **implied}}
