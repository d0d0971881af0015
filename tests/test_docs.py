import doctest
import importlib
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import filterfm_jax as ffm
from experiments import summary
from filterfm_jax.cli.main import main
from filterfm_jax.model.options import OPTIONS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# These compile or train for long, and the pages, examples and notebooks make the same calls.
COSTLY = {"export", "adapt", "finetune", "fit"}


def blocks(page, language):
    """Blocks that are marked `py` are fragments, and do not run."""
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.S)


def run_python(page):
    names = {"__name__": __name__}
    exec("\n".join(blocks(page, "python")), names)
    return names


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    main(["example", "-o", "noisy.csv"])


@pytest.mark.slow
@pytest.mark.parametrize("page", [x for x in PAGES if blocks(x, "python")], ids=lambda x: x.name)
def test_python_examples_run(page):
    run_python(page)


@pytest.mark.slow
def test_the_tutorials_commands_run_and_print_what_it_shows(capsys):
    page = ROOT / "docs/tutorial.md"
    for line in "".join(blocks(page, "sh")).splitlines():
        assert main(shlex.split(line)[1:]) == 0
    assert blocks(page, "text")[0] in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", re.findall(r"::: (.*)", (ROOT / "docs/reference.md").read_text(encoding="utf-8"))
)
def test_the_references_examples_give_what_they_show(name):
    module, _, member = name.rpartition(".")
    found = importlib.import_module(module)
    found = getattr(found, member, None) or importlib.import_module(name)
    names = run_python(ROOT / "docs/reference.md")
    for part in [getattr(found, x) for x in getattr(found, "__all__", ())] or [found]:
        for test in doctest.DocTestFinder().find(part, module=False, globs=names):
            if test.name.rpartition(".")[2] not in COSTLY:
                assert not doctest.DocTestRunner(verbose=False).run(test).failed


@pytest.mark.parametrize("option", OPTIONS)
def test_every_option_is_described(option):
    flag = "--" + option.replace("_", "-").replace("quaternions", "quaternion")
    assert f"{option} (" in ffm.Model.filter.__doc__
    assert f"| `{option}` |" in (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert f"`{flag}" in (ROOT / "docs/command.md").read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_architectures_new_option_works(tmp_path):
    package = shutil.copytree(ROOT / "filterfm_jax", tmp_path / "filterfm_jax")
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    changes = re.search(r"```diff\n(.*?)```", page, re.S)[1].split("--- ")[1:]
    assert len(changes) == 3
    for name, *lines in map(str.splitlines, changes):
        (path := package / name).touch()
        text, place = path.read_text(encoding="utf-8").splitlines(), 0
        for line in lines:
            if line[0] == "+":
                text.insert(place, line[1:])
            place = 1 + (place if line[0] == "+" else text.index(line[1:]))
        path.write_text("\n".join(text), encoding="utf-8")
    command = [sys.executable, "-m", "filterfm_jax.cli", "filter", "-", "--whole", "--state", "s"]
    for row, value in (("1.5,2.2", "2.0"), ("2.5,2.2", "2.0")):
        given = {"input": f"t,a\n{row}\n", "cwd": tmp_path, "text": True}
        assert f"{row},{value}," in subprocess.check_output(command, **given)


def test_links_lead_somewhere():
    for page in [*PAGES, ROOT / "CHANGELOG.md", ROOT / "examples/README.md"]:
        links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text(encoding="utf-8"))
        for name, anchor in links:
            target = page.parent / name if name else page
            assert target.exists(), (page.name, name)
            text = target.read_text(encoding="utf-8") if anchor else ""
            titles = (re.sub(r"[^\w -]", "", x.lower()) for x in re.findall(r"(?m)^#+ (.*)", text))
            assert not anchor or anchor in {x.replace(" ", "-") for x in titles}, (
                page.name,
                anchor,
            )


def test_the_papers_page_shows_what_its_command_prints():
    page = (ROOT / "docs/paper.md").read_text(encoding="utf-8")
    assert all(table in page for table in summary.tables(ROOT / "docs/paper"))
