"""ports/js, from its tarball, and the page. The tests in JavaScript are in ports/js/test."""

import gzip
import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import filterfm_jax as ffm

pytestmark = pytest.mark.slow
PORT = Path(__file__).parents[2] / "ports/js"
STEP_THROUGH = """
import { readFileSync } from "node:fs";
import { createFilter } from "filterfm";
const { options, rows, dt } = JSON.parse(readFileSync(0));
const filter = await createFilter(options);
const fields = ({ value, lower, upper, rate }) => [value, lower, upper, rate].map((x) => [...x]);
console.log(JSON.stringify(rows.map((row, t) => fields(filter.step(row, dt[t])))));
"""


def run(folder, *command, **more):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600, **more)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def project(need, tmp_path_factory):
    """A user's project, with the package installed."""
    need("npm", "js/node_modules")  # `npm ci` makes that.
    folder = tmp_path_factory.mktemp("js")
    run(PORT, "npm", "pack", "--pack-destination", folder)
    (folder / "package.json").write_text('{"type": "module"}')
    run(folder, "npm", "install", "--offline", "--no-audit", *folder.glob("*.tgz"))
    return folder


@pytest.mark.parametrize("name", ["v4", "micro"])
@pytest.mark.parametrize(("steadiness", "outliers"), [(0, False), (0.6, True)])
def test_it_gives_the_main_packages_numbers(project, case, name, steadiness, outliers):
    options = {"channels": 3, "model": name, "steadiness": steadiness, "expectOutliers": outliers}
    rows = np.where(np.isnan(case.y), None, case.y).tolist()
    given = json.dumps({"options": options, "rows": rows, "dt": case.dt.tolist()})
    printed = run(project, "node", "--input-type=module", "-e", STEP_THROUGH, input=given)
    found = np.array(json.loads(printed), float).swapaxes(0, 1)
    case.check(found, ffm.load(name), steadiness=steadiness, expect_outliers=outliers)


def test_micro_is_under_100_kb_gzipped(project):
    files = [x for x in (project / "node_modules/filterfm").rglob("*.js") if x.name != "v4.js"]
    assert 50e3 < sum(len(gzip.compress(x.read_bytes())) for x in files) < 100e3


def test_the_readmes_example_runs_and_has_types(project):
    (example,) = re.findall(r"```js\n(.*?)```", (PORT / "README.md").read_text(), re.DOTALL)
    assert run(project, "node", "--input-type=module", "-e", example)
    wrong = '// @ts-expect-error\ncreateFilter({ channels: 1, model: "v3" });\n'
    (project / "example.ts").write_text(example + wrong)
    flags = "--strict", "--noEmit", "--module", "nodenext", "--target", "es2022"
    run(project, PORT / "node_modules/.bin/tsc", *flags, "example.ts")


def test_its_calls_and_the_pages_tables(project):
    run(PORT, "node", "--test", *(f"test/{x}.test.js" for x in ("filter", "table", "meter")))


def test_the_page_in_chromium(project, need):
    browser = os.environ.get("CHROMIUM", "chromium")
    need(browser)
    run(PORT, "node", "scripts/site.js")
    run(PORT, "node", "--test", "test/page.test.js")
