"""`filterfm export --c`, built and run as a user would, and under the sanitisers."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import filterfm_jax as ffm
from filterfm_jax.cli.main import main

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export") / "core"
    assert main(["export", "--c", str(folder)]) == 0
    return folder


def test_the_example_builds_and_gives_the_packages_answer(model, source, tmp_path):
    for command in (["-S", source, "-B", tmp_path], ["--build", tmp_path]):
        subprocess.run(["cmake", *command], check=True)
    y = np.sin(np.arange(300)[:, None] * [0.1, 0.2]) + np.random.default_rng(0).random((300, 2))
    given = " ".join(map(repr, y.ravel().tolist()))
    printed = subprocess.check_output([tmp_path / "example", "2"], input=given, text=True)
    found = model.filter(y)
    expected = np.stack([found.value, found.lower, found.upper], axis=-1).ravel()
    np.testing.assert_allclose(np.array(printed.split(), float), expected, atol=1e-3)
    raw, filtered = subprocess.check_output([tmp_path / "example"], text=True).splitlines()
    assert float(filtered.split()[-1]) < 0.4 * float(raw.split()[-1])

    symbols = subprocess.check_output(["nm", tmp_path / "libfilterfm.a"], text=True)
    core = symbols[: symbols.index("weights.c")]
    assert not [line for line in core.splitlines() if line[17:18] in ("b", "B", "d", "D")]


def test_micro_is_exported_too_and_its_weights_stay_out_of_ram(tmp_path):
    assert main(["export", "--c", str(tmp_path / "core"), "--model", "micro"]) == 0
    sources = [tmp_path / "core" / f"{name}.c" for name in ("example", "filterfm", "weights")]
    subprocess.run(["cc", *sources, "-lm"], check=True, cwd=tmp_path)
    y = np.sin(np.arange(300)[:, None] * [0.1, 0.2]) + np.random.default_rng(0).random((300, 2))
    given = " ".join(map(repr, y.ravel().tolist()))
    printed = subprocess.check_output([tmp_path / "a.out", "2"], input=given, text=True).split()
    expected = ffm.load("micro").filter(y).value.ravel()
    np.testing.assert_allclose(np.float64(printed[::3]), expected, atol=1e-3)
    symbols = subprocess.check_output(["nm", tmp_path / "a.out"], text=True).splitlines()
    assert {line.split()[1] for line in symbols if " values" in line} == {"r"}


def test_rough_streams_and_damaged_states_pass_the_sanitisers(source, tmp_path):
    checks = "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"
    sources = Path(__file__).with_name("harness.c"), source / "filterfm.c", source / "weights.c"
    flags = "-std=c99", "-O1", "-Wall", "-Wextra", "-Werror", f"-I{source}", *checks
    subprocess.run(["cc", *flags, *sources, "-lm", "-o", tmp_path / "harness"], check=True)
    subprocess.run([tmp_path / "harness"], check=True)


def test_an_export_replaces_nothing_and_names_a_model_that_it_cannot_run(source, tmp_path, capsys):
    assert main(["export", "--c", str(source)]) == 1
    assert "already exists" in capsys.readouterr().err
    assert main(["export", "--c", str(tmp_path / "new"), "--model", "v1"]) == 1
    assert "can be exported as C" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
