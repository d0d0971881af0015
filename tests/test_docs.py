import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from experiments import summary

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    "page", ["README.md", "docs/api.md", "docs/experiments.md", "docs/recipes.md"]
)
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.S)
    assert blocks
    exec("\n".join(blocks), {})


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
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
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
