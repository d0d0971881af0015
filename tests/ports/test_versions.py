import json
import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_every_port_has_the_packages_version():
    def text(name):
        return (ROOT / name).read_text("utf-8")

    found = {
        tomllib.loads(text("ports/python/pyproject.toml"))["project"]["version"],
        json.loads(text("ports/js/package.json"))["version"],
        json.loads(text("ports/arduino/library.json"))["version"],
        re.search(r"version=(.*)", text("ports/arduino/library.properties"))[1],
        re.search(r"filterfm-(.*)\.tgz", text("ports/js/README.md"))[1],
    }
    assert found == {tomllib.loads(text("pyproject.toml"))["project"]["version"]}
