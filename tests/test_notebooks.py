import dataclasses
import json
import subprocess
from pathlib import Path

import pytest
import tiny

import filterfm_jax as ffm
from configs import shipped

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
MADE = {
    "adapt_to_your_log": "adapted-model/model.safetensors",
    "filter_your_file": "noisy_filtered.csv",
    "finetune_on_your_simulator": "pendulum-model/model.safetensors",
    "the_papers_model": "runs/train/model/model.safetensors",
    "train_and_reproduce": "runs/benchmark/results.md",
}


def on_a_tiny_network(experiment):
    """The notebook's own function, which then trains few blocks whatever the recipe has."""

    def run(name, config, *flags):
        network, settings = tiny.FEW_BLOCKS | {"width": 16, "ffn_width": 16}, {}
        if config == "finetune.py":
            small = dataclasses.replace(shipped.NETWORK, **network)
            ffm.Model(tiny.random_params(small), small, "").save("tiny")
            settings = {"init_from": Path("tiny").resolve(), "validation_batches": 1}
        settings |= {f"model.{key}": x for key, x in network.items() if name == "train"}
        experiment(name, config, *flags, *(f"--config.{key}={x}" for key, x in settings.items()))

    return run


@pytest.mark.filterwarnings("ignore:.*is non-interactive")
@pytest.mark.parametrize("name", MADE)
def test_runs_at_a_small_size(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FILTERFM_SMALL", "1")
    monkeypatch.setattr("filterfm_jax.learn.adaptation.likelihood._UPDATES", (50, 50))
    monkeypatch.setattr("filterfm_jax.learn.finetuning.descent._TOKENS_PER_BATCH", 1600)
    monkeypatch.setenv("FILTERFM_CHECKOUT", str(ROOT))
    notebook = ROOT / "docs" / "notebooks" / f"{name}.ipynb"
    cells = json.loads(notebook.read_text(encoding="utf-8"))["cells"]
    setup, *rest = ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    exec(setup, names := {})
    names["experiment"] = on_a_tiny_network(names.get("experiment"))
    for source in rest:
        exec(source, names)
    assert (tmp_path / MADE[name]).stat().st_size > 0


@pytest.mark.parametrize("name", MADE)
@pytest.mark.parametrize(
    ("device", "plugin", "added"),
    [("gpu T4", True, []), ("cpu cpu", True, ["jax[cuda13]"]), ("cpu cpu", None, ["jax[cuda12]"])],
)
def test_a_plug_in_is_added_only_if_jax_misses_the_gpu(
    name, device, plugin, added, monkeypatch, capsys
):
    commands, done = [], subprocess.CompletedProcess([], 0)
    monkeypatch.setenv("FILTERFM_CHECKOUT", str(ROOT))
    monkeypatch.setattr("shutil.which", lambda program: program)
    monkeypatch.setattr("importlib.util.find_spec", {"jax_cuda13_plugin": plugin}.get)
    monkeypatch.setattr("subprocess.run", lambda command, **_: commands.append(command) or done)
    monkeypatch.setattr("subprocess.check_output", lambda *_, **__: device)
    notebook = json.loads((ROOT / f"docs/notebooks/{name}.ipynb").read_text(encoding="utf-8"))
    exec("".join(notebook["cells"][1]["source"]), {})
    assert [x for command in commands for x in command if "cuda" in str(x)] == added
    assert ("WARNING" in capsys.readouterr().out) == bool(added)
