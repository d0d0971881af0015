import json
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
MADE = {
    "adapt_to_your_log": "adapted-model/model.safetensors",
    "filter_your_file": "noisy_filtered.csv",
    "finetune_on_your_simulator": "pendulum-model/model.safetensors",
    "the_papers_model": "runs/train/model/model.safetensors",
    "train_and_reproduce": "runs/benchmark/results.md",
}


@pytest.mark.filterwarnings("ignore:.*is non-interactive")
@pytest.mark.parametrize("name", MADE)
def test_runs_at_a_small_size(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FILTERFM_SMALL", "1")
    monkeypatch.setenv("FILTERFM_CHECKOUT", str(ROOT))
    notebook = ROOT / "docs" / "notebooks" / f"{name}.ipynb"
    names = {}
    for cell in json.loads(notebook.read_text(encoding="utf-8"))["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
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
