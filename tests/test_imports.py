"""Each way in loads only what it needs, and imports run one way."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import filterfm_jax

HEAVY = {"jax", "flax", "pandas", "matplotlib", "diffrax", "optax", "orbax", "dysts"}
ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "filterfm_jax"
LAYERS = (
    *("interface", "process", "store", "tables", "evaluation", "filters", "systems", "paper"),
    *("core", "stages", "legacy", "model", "learn", "research", "cli"),
)
# These work out what to import: optional libraries, or the files of their own folder.
COMPUTING = (
    "tables/instruments/contents.py",
    "research/baselines/llama.py",
    "legacy/predictors/catalogue.py",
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


def imported(path):
    """Whatever of this project a file names in an import, or in a call of `import_module`."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, path
            yield from (f"{node.module}.{name.name}" for name in node.names)
        elif isinstance(node, ast.Import):
            yield from (name.name for name in node.names)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
            name = node.args[0]
            start = name.values[0] if isinstance(name, ast.JoinedStr) else name
            if isinstance(start, ast.Constant):
                yield start.value
            else:
                assert path.relative_to(PACKAGE).as_posix() in COMPUTING, path


@pytest.fixture(scope="module")
def uses():
    """The layers that each file imports from. The package's own first file names them all."""
    return {
        path.relative_to(PACKAGE): {
            x.split(".")[1] for x in imported(path) if x.startswith("filterfm_jax.")
        }
        for path in PACKAGE.rglob("*.py")
        if path != PACKAGE / "__init__.py"
    }


def test_a_folder_imports_only_from_those_above_it(uses):
    for path, layers in uses.items():
        assert layers <= set(LAYERS[: LAYERS.index(path.parts[0]) + 1]), path
    for path in (ROOT / "experiments").rglob("*.py"):
        assert not [x for x in imported(path) if x.startswith("configs")], path


def test_only_opening_a_stored_file_leads_to_legacy(uses):
    leading = {path.parent.as_posix() for path, layers in uses.items() if "legacy" in layers}
    assert {x for x in leading if "legacy" not in x} == {"model", "research/training"}
    assert not [x for x in filterfm_jax._HOMES.values() if "legacy" in x]


def test_no_live_file_branches_on_a_revision():
    """A stored description is only asked whether it has one, which makes it a legacy model's."""
    sources = (x for x in PACKAGE.rglob("*") if x.suffix in (".py", ".c", ".h"))
    live = (x for x in sources if "legacy" not in x.relative_to(PACKAGE).parts)
    naming = [x for x in live if "revision" in x.read_text(encoding="utf-8").lower()]
    assert naming == [PACKAGE / "store/description.py"]
