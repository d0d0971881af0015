"""Each way in loads only what it needs, and imports run one way."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

HEAVY = {"jax", "flax", "pandas", "matplotlib", "diffrax", "optax", "grain", "orbax", "dysts"}
LAYERS = (
    *("tables", "evaluation", "filters", "systems", "predictors", "guard", "postfilter"),
    *("paper", "network", "store", "native", "stages", "model", "learn", "research", "cli"),
)
COMMAND = "from filterfm_jax.cli.main import main\ntry: main({})\nexcept SystemExit: pass"


@pytest.mark.parametrize(
    ("program", "needed"),
    [
        ("import filterfm_jax", set()),
        (COMMAND.format(["--help"]), set()),
        (COMMAND.format(["example", "-o", "in.csv"]), {"pandas"}),
        ("import filterfm_jax.tables.files, filterfm_jax.tables.rows", {"pandas"}),
        (
            "import jax, filterfm_jax\nbefore = dict(jax.config.values)\nfilterfm_jax.load()\n"
            "assert all(jax.config.values[key] == value for key, value in before.items())",
            {"jax"},
        ),
        ("import filterfm_jax\nfilterfm_jax.load().filter([1.0, 2.0, 4.0])", set()),
        (
            COMMAND.format(["example", "-o", "in.csv"])
            + "\n"
            + COMMAND.format(["filter", "in.csv"]),
            {"pandas"},
        ),
    ],
)
def test_only_what_is_needed_is_loaded(program, needed, tmp_path):
    program += f"\nimport sys\nassert {HEAVY} & set(sys.modules) == {needed}"
    subprocess.run([sys.executable, "-c", program], check=True, cwd=tmp_path)


def test_a_folder_imports_only_from_those_above_it():
    for path in (Path(__file__).parents[1] / "experiments").rglob("*.py"):
        assert "from configs" not in path.read_text(encoding="utf-8"), path
    for rank, layer in enumerate(LAYERS):
        for path in (Path(__file__).parents[1] / "filterfm_jax" / layer).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
                if isinstance(node, ast.ImportFrom) and node.module.startswith("filterfm_jax"):
                    used = {f"{node.module}.{name.name}".split(".")[1] for name in node.names}
                    assert not used & set(LAYERS[rank + 1 :]), path
