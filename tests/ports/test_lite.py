"""ports/python, built from a git URL and installed from its wheel."""

import copy
import importlib.metadata
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import filterfm_jax as ffm

pytestmark = pytest.mark.slow
PORT = Path(__file__).parents[2] / "ports/python"


@pytest.mark.parametrize("name", ["v4", "micro"])
@pytest.mark.parametrize("options", [{}, {"steadiness": 0.6, "expect_outliers": True}])
def test_it_gives_the_main_packages_numbers(lite, case, name, options):
    stream = lite.Filter(3, model=name, **options)
    stepped = np.stack([stream.step(row, dt) for row, dt in zip(case.y, case.dt, strict=True)], 1)
    case.check(stepped, ffm.load(name), **options)
    np.testing.assert_array_equal(lite.Filter(3, name, **options).advance(case.y, case.dt), stepped)


def test_a_period_sets_the_unit_of_the_rate(lite, micro, case):
    found = lite.Filter(3, "micro", period=0.5).advance(case.y).rate
    np.testing.assert_allclose(found, micro.filter(case.y, period=0.5).rate, atol=4e-3)


def test_every_layout_of_the_same_readings_gives_one_answer(lite):
    y = np.random.default_rng(1).integers(0, 9, (700, 32))  # Too many for one call of the core.
    gappy = np.where(y == 0, np.nan, y)
    stream = lite.Filter(32, "micro")
    expected = np.stack([stream.step(row) for row in gappy], 1)
    for rows in (np.asfortranarray(gappy), gappy.astype(">f4"), np.ma.masked_equal(y, 0)):
        np.testing.assert_array_equal(lite.Filter(32, "micro").advance(rows), expected)
    one = lite.Filter(1, "micro")
    assert [one.step(x).value for x in (3, None)] == [3, 3]
    assert one.advance([]).value.shape == (0,)


def test_a_saved_or_copied_stream_carries_on_exactly(lite, case):
    first, restored = lite.Filter(3, steadiness=0.5), lite.Filter(3)
    first.advance(case.y[:200])
    restored.restore(first.save())
    copied = copy.copy(first)
    expected = first.advance(case.y[200:])
    for stream in (restored, copied):
        np.testing.assert_array_equal(stream.advance(case.y[200:]), expected)


def test_bad_input_is_named_and_changes_nothing(lite, case):
    stream = lite.Filter(3, "micro")
    stream.advance(case.y)
    saved = stream.save()
    refusals = [
        (lambda: lite.Filter(0), "channels must"),
        (lambda: lite.Filter(1.5), "channels must"),
        (lambda: lite.Filter(1, "v3"), "model must"),
        (lambda: lite.Filter(1, period=0), "period must"),
        (lambda: stream.set_preferences(np.nan), "steadiness must"),
        (lambda: stream.step([1, 2]), r"shape \(3,\), not \(2,\)"),
        (lambda: stream.step(["1", "2", "3"]), "real numbers"),
        (lambda: stream.step([1, 2, 3], dt=-1), "dt must"),
        (lambda: stream.step([1, 2, 3], dt=np.timedelta64(1, "s")), "dt must"),
        (lambda: stream.advance(case.y.T), r"shape \(T, 3\)"),
        (lambda: stream.advance(case.y, case.dt[1:]), "dt must"),
        (lambda: stream.advance(case.y, -case.dt), "dt must"),
        (lambda: stream.restore(b"time,reading\n" * 9), "not a saved state"),
        (lambda: stream.restore(saved[:4] + b"\2" + saved[5:]), "format"),
        (lambda: stream.restore(saved[:-1]), "cut short"),
        (lambda: stream.restore(saved[:99] + bytes([saved[99] ^ 1]) + saved[100:]), "damaged"),
        (lambda: stream.restore(lite.Filter(3).save()), "another model"),
        (lambda: stream.restore(lite.Filter(2, "micro").save()), "number of channels"),
    ]
    for call, reason in refusals:
        with pytest.raises((ValueError, TypeError), match=reason):
            call()
    assert stream.save() == saved


def test_it_is_small_and_its_example_needs_only_numpy(lite_folder):
    assert sum(x.stat().st_size for x in lite_folder.rglob("*")) < 2e6
    (installed,) = importlib.metadata.distributions(path=[str(lite_folder)])
    assert [x.split(">")[0] for x in installed.requires] == ["numpy"]
    example = (PORT / "example.py").read_text()
    assert example in (PORT / "README.md").read_text()
    code = f"{example}\nimport sys; assert not {{'jax', 'filterfm_jax'}} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=lite_folder, check=True)
