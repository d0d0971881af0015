"""What the ports are compared with: the main package, on one rough stream."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock

PORTS = Path(__file__).parents[2] / "ports"
NOISE = 0.2


class Case:
    """Three channels with a step, gaps, a glitch and uneven intervals. All are exact in float32."""

    def __init__(self):
        rng = np.random.default_rng(0)
        dt = np.where(rng.random(400) < 0.03, 2 / 64, 1 / 64)
        times = np.cumsum(dt)
        y = np.column_stack([20 + np.sin(5 * times), 3.0 * (times > 3), np.cos(2 * times)])
        y += rng.normal(0, NOISE, y.shape)
        y[:3, 2] = y[100:110, 0] = np.nan
        y[250, 0] += 4
        self.y, self.dt, self.times = y.astype(np.float32).astype(float), dt, times

    def check(self, found, model, channels=slice(None), **options):
        """`found` is the value, lower, upper and rate, as [4, T, M]."""
        estimate = model.filter(self.y[:, channels], times=self.times, **options)
        fields = estimate.value, estimate.lower, estimate.upper, estimate.rate
        expected = np.stack([np.asarray(x) for x in fields])
        per_row = np.array([1, 1, 1, 1 / 64])[:, None, None]
        np.testing.assert_allclose(found * per_row, expected * per_row, rtol=0, atol=NOISE / 100)


@pytest.fixture(scope="session")
def case():
    return Case()


@pytest.fixture(scope="session")
def need():
    """Skips a port whose tools are missing, except in .ci/run, which installs them."""

    def check(*tools):
        missing = [str(x) for x in tools if not (shutil.which(x) or (PORTS / x).exists())]
        if missing:
            stop = pytest.fail if os.environ.get("FILTERFM_PORTS") == "required" else pytest.skip
            stop(f"This needs {' and '.join(missing)}.")

    return check


def install_lite(folder):
    """Builds the wheel from a git URL, whose repository has only what the build may read."""
    source = folder / "repository"
    for name in ("ports/python", "filterfm_jax/core/c", "filterfm_jax/model/weights"):
        built = shutil.ignore_patterns("build", "generated", "*.egg-info")
        shutil.copytree(PORTS.parent / name, source / name, ignore=built)
    for name in ("LICENSE", "ports/shipped.py", "filterfm_jax/core/native/export.py"):
        (source / name).parent.mkdir(exist_ok=True)
        shutil.copy(PORTS.parent / name, source / name)
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in ("init -q", "add .", "commit -q --no-gpg-sign --no-verify -m source"):
        subprocess.run([*git, *command.split()], check=True)
    pip, offline = [sys.executable, "-m", "pip", "--quiet"], ["--no-deps", "--no-index"]
    url = f"git+{source.as_uri()}#subdirectory=ports/python"
    subprocess.run([*pip, "wheel", *offline, "--no-build-isolation", "-w", folder, url], check=True)
    (wheel,) = folder.glob("*.whl")
    subprocess.run([*pip, "install", *offline, "--target", folder / "site", wheel], check=True)


@pytest.fixture(scope="session")
def lite_folder(need, tmp_path_factory, worker_id):
    """Where filterfm_lite is installed. All workers share one build."""
    need("cc", "git")
    pytest.importorskip("pip")
    own = tmp_path_factory.getbasetemp()
    folder = (own if worker_id == "master" else own.parent) / "lite"
    with FileLock(f"{folder}.lock"):
        if not (folder / "site").exists():
            shutil.rmtree(folder, ignore_errors=True)
            install_lite(folder)
    return folder / "site"


@pytest.fixture(scope="session")
def lite(lite_folder):
    sys.path.append(str(lite_folder))
    import filterfm_lite

    assert Path(filterfm_lite.__file__).is_relative_to(lite_folder)
    return filterfm_lite
