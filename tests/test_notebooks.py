import json
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MADE = {
    "filter_your_file": "noisy_filtered.csv",
    "finetune_on_your_simulator": "pendulum-model/model.safetensors",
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
