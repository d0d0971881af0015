"""A clock's unit reaches intervals, rates and frequencies, and dates step by the calendar."""

import io
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from filterfm_jax.cli.main import main

ROWS = np.arange(300)
SECONDS = ROWS / 50
RAMP = (3 * SECONDS + 0.002 * np.random.default_rng(0).normal(size=300)).round(4)
MONTHS = pd.date_range("1955-01", "1960-12", freq="MS")
SALES = (100 + np.arange(72) + np.sin(np.arange(72))).round(2)


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    def run(table, *flags, live=False):
        text = table if isinstance(table, str) else pd.DataFrame(table).to_csv(index=False)
        (path := tmp_path / "in.csv").write_text(text, encoding="utf-8")
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        status = main(["filter", "-" if live else str(path), *flags])
        out, said = capsys.readouterr()
        return pd.read_csv(io.StringIO(out)) if status == 0 else said

    return run


CLOCKS = {
    "a unit in brackets": ({"Time (ms)": 20 * ROWS}, []),
    "a unit at the end": ({"timeUs": 20_000 * ROWS}, []),
    "minutes": ({"elapsed_min": SECONDS / 60}, []),
    "seconds of the day": ({"time_s_of_day": SECONDS}, []),
    "a unit in each cell": ({"t": [f"{20 * n} ms" for n in ROWS]}, []),
    "a row of units": ({"t": ["ms", *(20 * ROWS)]}, []),
    "a flag": ({"t": 20 * ROWS}, ["--time-unit", "ms"]),
    "Unix milliseconds": ({"timestamp": 17 * 10**11 + 20 * ROWS}, []),
    "Unix nanoseconds": ({"timestamp": 17 * 10**17 + 2 * 10**7 * ROWS}, []),
    "a period": ({}, ["--period", "20ms"]),
}


@pytest.mark.parametrize("kind", CLOCKS)
def test_every_unit_counts_in_seconds(run, kind):
    clock, flags = CLOCKS[kind]
    table = clock | {"x": ["V", *RAMP] if kind == "a row of units" else RAMP}
    found = run(table, "--every", "1s", "--rate", "--max-rate", "30", *flags)
    np.testing.assert_allclose(found["x_est"], 3 * np.arange(6), atol=0.03)
    np.testing.assert_allclose(found["x_rate"][2:], 3, rtol=0.1)
    assert "20 cycles per second" not in run(table, "--bandwidth", "20", *flags)
    assert "40 cycles per second, which can have no" in run(table, "--bandwidth", "40", *flags)


def test_a_plain_interval_is_in_the_columns_unit_but_unix_time_counts_seconds(run):
    found = run({"Time (ms)": 20 * ROWS, "x": RAMP}, "--every", "2000")
    assert list(found["Time (ms)"]) == [0, 2000, 4000]
    found = run({"timestamp": 17 * 10**11 + 20 * ROWS, "x": RAMP}, "--every", "2")
    assert list(found["timestamp"] - 17 * 10**11) == [0, 2000, 4000]


@pytest.mark.parametrize("live", [False, True])
def test_frequencies_are_in_hertz_whatever_the_clock_counts(run, live):
    flags = "--rate", "--tones", "7", "--bandwidth"
    expected = run({"t": SECONDS, "x": RAMP}, *flags, "2")
    for given in ("2", "2Hz", "x=500ms"):
        found = run({"t_ms": 20 * ROWS, "x": RAMP}, *flags, given, live=live)
        np.testing.assert_allclose(found[["x_est", "x_rate"]], expected.iloc[:, [2, 5]], atol=0.05)


@pytest.mark.parametrize("command", ["filter", "assess"])
def test_a_tone_is_named_in_hertz(tmp_path, capsys, command):
    rows, noise = np.arange(2000), np.random.default_rng(0).normal(size=2000)
    hum = np.sin(rows / 300) + 0.3 * np.sin(2 * np.pi * rows / 20) + 0.02 * noise
    pd.DataFrame({"t_ms": rows, "x": hum}).to_csv(tmp_path / "in.csv", index=False)
    assert main([command, str(tmp_path / "in.csv")]) == 0
    assert re.search(r"--tones (49\.\d|50)", capsys.readouterr().err)


@pytest.mark.parametrize("flags", ["--tones 50", "--bandwidth 5", "--tones 7D", "--every 1s"])
def test_a_file_with_no_clock_counts_rows_and_says_so(run, flags):
    assert re.search("no clock.*period", run({"x": RAMP}, *flags.split()))


def test_durations_in_python(model):
    days = pd.Series(RAMP, pd.date_range("2024-01-01", periods=300))
    expected = model.filter(days, period=86400, bandwidth=1 / (36 * 86400), tones=[1 / 604800])
    given = {"period": "1D", "bandwidth": "36D", "tones": [pd.Timedelta("7D")]}
    np.testing.assert_allclose(model.filter(days, **given).value, expected.value, atol=1e-4)
    frame = model.filter_frame(days.to_frame("x"), **given)
    np.testing.assert_allclose(frame["x_est"], expected.value, atol=1e-4)
    streamed = model.advance(model.init(1, **given), RAMP[:, None])[1]
    np.testing.assert_allclose(streamed.value[:, 0], expected.value, atol=1e-3)
    for told in ({"bandwidth": 1 / 36}, {"tones": [1 / 7]}):
        with pytest.raises(ValueError, match="cycles per second, which can have no effect"):
            model.filter(days, **told)
        with pytest.raises(ValueError, match="cycles per second, which can have no effect"):
            model.filter_frame(days.to_frame("x"), **told)
    with pytest.raises(ValueError, match="no clock"):
        model.filter(RAMP, bandwidth="7D")


@pytest.mark.parametrize(
    ("clock", "expected"),
    [
        ({"Month": MONTHS.strftime("%Y-%m")}, [["1961-01"], ["1961-02"], ["1961-03"]]),
        ({"year": MONTHS.year, "month": MONTHS.month}, [[1961, 1], [1961, 2], [1961, 3]]),
        (
            {"year": MONTHS.year, "month": MONTHS.strftime("%b")},
            [[1961, "Jan"], [1961, "Feb"], [1961, "Mar"]],
        ),
        ({"Year": 1889 + np.arange(72)}, [[1961], [1962], [1963]]),
    ],
)
def test_a_forecast_steps_by_the_calendar(run, clock, expected):
    found = run(clock | {"sales": SALES}, "--forecast", "3")[72:]
    assert found[list(clock)].to_numpy().tolist() == expected
    assert found.filter(like="_est").shape[1] == 1
    np.testing.assert_allclose(found["sales_est"], [172, 173, 174], atol=4)


def test_a_year_of_make_is_no_clock_but_each_countrys_years_are(run):
    cars = {"year": 1970 + 7 * np.arange(72) % 12, "price": SALES}
    assert "year_est" in run(cars)
    panel = {"country": ["p", "q"] * 36, "year": 1970 + np.arange(72) // 2, "gdp": SALES}
    found = run(panel, "--group", "country", "--every", "10Y")
    assert list(found["year"]) == [1970, 1980, 1990, 2000] * 2


def test_every_takes_months_and_quarters(run, model):
    days = pd.date_range("2023-11-20", periods=300)
    found = run({"date": days, "x": RAMP}, "--every", "1M")
    assert list(found["date"]) == list(pd.date_range("2023-12", "2024-09", freq="MS").astype(str))
    np.testing.assert_allclose(found["x_est"], RAMP[days.day == 1], atol=0.03)
    frame = model.filter_frame(pd.DataFrame({"x": RAMP}, days), every="3M")
    assert list(frame.index.astype(str)) == ["2024-01-01", "2024-04-01", "2024-07-01"]


@pytest.mark.parametrize(("name", "start"), [("wind_dir", 0), ("w", 0), ("w", -180)])
def test_a_twitchy_vane_is_seen_to_wrap_and_stays_in_its_range(run, name, start):
    vane = pd.read_csv(Path(__file__).with_name("signals") / "twitchy_vane.csv")
    found = run({"t": vane["t"], name: np.degrees(vane["y"]).round(1) + start})
    errors = (found[f"{name}_est"] - start - np.degrees(vane["x"]) + 180) % 360 - 180
    assert np.sqrt(np.mean(errors**2)) < 15
    assert found[f"{name}_est"].between(start, start + 360).all()
    assert found[f"{name}_est"].between(found[f"{name}_q10"], found[f"{name}_q90"]).all()


def test_a_live_angle_stays_in_its_range(run):
    headings = {"t": ROWS, "a": (350 + ROWS / 10 + 5 * np.sin(2.0 * ROWS)).round(1) % 360}
    assert run(headings, "--angles", "a:deg", live=True)["a_est"].between(0, 360).all()


@pytest.mark.parametrize("live", [False, True])
def test_estimates_have_only_the_digits_that_mean_something(run, live):
    level = np.where(ROWS < 150, 912.22, 913.47)
    latitude = (48.1 + 1e-6 * RAMP).round(10)
    found = run({"t": ROWS, "level": level, "latitude": latitude}, "--rate", live=live)
    assert found["level_est"][100] == 912.22
    assert max(len(f"{x}".partition("e")[0]) for x in found.filter(like="_rate").stack()) < 14
    np.testing.assert_allclose(found["latitude_est"], latitude, rtol=0, atol=1e-7)
