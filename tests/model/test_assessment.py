import numpy as np
import pandas as pd
import pytest
from scipy import signal

import filterfm_jax as ffm
from filterfm_jax.cli.main import main
from filterfm_jax.evaluation.diagnostics import is_coloured, stuck_from
from filterfm_jax.evaluation.metrics import rmse
from filterfm_jax.filters.polynomial import trend_innovations

ROWS = np.arange(2000)
WAVE = 4 * np.sin(ROWS / 9) + 2 * np.sin(ROWS / 37)
NOISE = np.random.default_rng(0).standard_normal((2000, 4))
SPIKES = np.random.default_rng(1).choice(np.arange(50, 2000), 20, replace=False)


def coloured(noise, memory):
    return signal.lfilter([np.sqrt(1 - memory**2)], [1, -memory], noise)


@pytest.fixture(scope="module")
def log():
    white = WAVE + NOISE[:, 0] + 30 * np.isin(ROWS, SPIKES) * np.sign(NOISE[:, 3])
    stuck = (NOISE[:, 2] + np.sin(ROWS / 50))[np.minimum(ROWS, 1500)]
    columns = {"white": white, "drifting": coloured(NOISE[:, 1], 0.7), "=stuck": stuck}
    return pd.DataFrame({**columns, "empty": np.nan})


def test_the_report_agrees_with_the_truth_that_it_never_saw(model, log):
    report, found = (x(model, log, expect_outliers=True) for x in (ffm.assess, ffm.Model.filter))
    white = report.loc["white"]
    assert white["noise"] == pytest.approx(1, rel=0.1)
    assert white["error"] == pytest.approx(rmse(found.value[8:, 0], WAVE[8:]), rel=0.25)
    assert 0.95 < white["next_by_model"] < white["next_by_kalman"] < white["next_by_last"]
    assert white["next_by_last"] == pytest.approx(
        np.sqrt(2 + np.mean(np.diff(WAVE) ** 2)), rel=0.05
    )
    assert white["next_in_band"] == pytest.approx(0.8, abs=0.06)
    assert white["rejected"] == pytest.approx(0.01, abs=0.002)
    assert white["warnings"] == ""
    assert white["noise_time"] == pytest.approx(1, rel=0.2)
    assert report["noise_time"]["drifting"] > 2
    assert "stuck at one value from row 1500" in report["warnings"]["=stuck"]
    assert report["warnings"]["empty"] == "too few readings to judge"


def test_the_best_trend_filter_predicts_a_random_walk_as_theory_says():
    y = np.cumsum(0.5 * NOISE[:, 0]) + NOISE[:, 1]
    prior_variance = (0.25 + np.sqrt(0.25**2 + 4 * 0.25)) / 2
    assert (trend_innovations(y) ** 2).mean(0).min() == pytest.approx(1 + prior_variance, rel=0.06)


@pytest.mark.parametrize(
    ("memory", "least", "most"), [(0, 0, 0.03), (0.5, 0.95, 1), (0.95, 0.95, 1)]
)
def test_colour_is_found_and_seldom_imagined(memory, least, most):
    noise = coloured(np.random.default_rng(1).standard_normal((100, 2000)), memory)
    assert least <= np.mean([is_coloured([WAVE + x]) for x in noise]) <= most


def test_a_coarse_or_slow_sensor_is_not_stuck():
    assert stuck_from(np.round(WAVE / 3 + 0.2 * NOISE[:, 0])) is None
    assert stuck_from((WAVE + NOISE[:, 0])[ROWS // 20 * 20]) is None


def test_the_command_prints_writes_and_draws_it(model, log, tmp_path, capsys):
    log.to_csv(tmp_path / "log.csv", index=False)
    source, table, figure = (str(tmp_path / x) for x in ("log.csv", "out.csv", "out.svg"))
    assert main(["assess", source]) == 0
    printed = capsys.readouterr()
    assert printed.out.split()[:3] == ["channel", "noise", "error"]
    assert "warning: =stuck: stuck at one value" in printed.err
    assert main(["assess", source, "-o", table, "--plot", figure]) == 0
    written = pd.read_csv(table)
    assert list(written["channel"]) == ["white", "drifting", "'=stuck"]
    np.testing.assert_allclose(written["error"], ffm.assess(model, log.iloc[:, :3])["error"], 1e-3)
    assert "fitted Kalman filter" in (tmp_path / "out.svg").read_text()
