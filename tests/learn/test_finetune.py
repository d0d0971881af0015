"""Two sensors teach three states: a position far from zero, its unread velocity, its square."""

import io

import chain_contract
import jax
import numpy as np
import pandas as pd
import pytest
from scipy import signal

import filterfm_jax as ffm
from filterfm_jax.cli.main import main
from filterfm_jax.evaluation.metrics import coverage, rmse
from filterfm_jax.learn.finetuning.start import scaling_of
from filterfm_jax.stages.adapter import fallback
from filterfm_jax.stages.adapter import network as adapter

pytestmark = pytest.mark.slow

STATES = ["position", "velocity", "square"]


def recording(seed, series=10, steps=200):
    rng, t = np.random.default_rng(seed), 0.1 * np.arange(steps)
    phase, size = t + rng.uniform(0, 7, (series, 1)), rng.uniform(1, 2, (series, 1))
    position, velocity = size * np.sin(phase), size * np.cos(phase)
    y = np.stack([position + 3, -2 * position], axis=-1) + rng.normal(0, 0.3, (series, steps, 2))
    return t, y, np.stack([5e6 + position, 100 * velocity, position**2], axis=-1)


def table(seed, series):
    t, y, x = recording(seed, series)
    columns = np.concatenate([y, x], axis=2).reshape(-1, 5)
    frame = pd.DataFrame(columns, columns=["a", "b", *STATES])
    return frame.assign(t=np.tile(t, series), run=np.repeat(range(series), len(t)))


@pytest.fixture(scope="module", autouse=True)
def small_batches():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("filterfm_jax.learn.finetuning.descent._TOKENS_PER_BATCH", 3600)
        yield


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    table(0, 10)[:-30].to_csv(folder / "in.csv", index=False)
    flags = ["--states", ",".join(STATES), "--group", "run", "--steps", "170"]
    assert main(["finetune", str(folder / "in.csv"), "-o", str(folder / "model"), *flags]) == 0
    return folder / "model"


@pytest.fixture(scope="module")
def tuned(folder):
    return ffm.load(folder)


def test_hidden_states_are_learned_with_an_honest_band(tuned):
    t, y, x = (part[0] if part.ndim == 3 else part for part in recording(1))
    found = tuned.filter(y, times=t)
    assert (rmse(found.value[20:], x[20:], 0) < [0.15, 0.3, 0.35] * x.std(0)).all()
    assert 0.6 < coverage(found, x) < 0.95
    assert rmse(100 * found.rate[20:, 0], x[20:, 1]) < 0.4 * x[:, 1].std()
    assert found.surprise.shape == y.shape
    stored = tuned.description.settings
    assert (list(stored["channel_names"]), stored["period"]) == (["a", "b"], pytest.approx(0.1))
    ahead = tuned.forecast(y, 30, times=t)
    assert ((ahead.upper - ahead.lower)[-1] > 2 * (found.upper - found.lower).mean(0))[0]


def test_it_streams_and_saves_like_any_model(tuned, tmp_path):
    y = recording(2)[1][0, :40]
    y[5, 0] = np.nan
    whole, state = tuned.filter(y), tuned.init(2)
    for row in y[:-1]:
        state, _ = tuned.step(state, row)
    tuned.save_state(state, tmp_path / "state")
    tuned.save(tmp_path / "copy")
    assert ffm.load(tmp_path / "copy").fingerprint == tuned.fingerprint
    last = tuned.step(tuned.load_state(tmp_path / "state"), y[-1])[1]
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b[-1], 1e-9, 0.02), last, whole)


def test_the_contract_is_kept(tuned, tmp_path):
    """The first state is so far from zero that float32 holds it only to a half."""
    y = recording(2)[1][0, :150]
    chain_contract.assert_kept(tuned, "native", y, None, tmp_path, 0.5, keep_outliers=True)


def test_tables_are_matched_by_name(tuned, folder, tmp_path, monkeypatch, capsys):
    frame = table(3, 1)[["b", "t", "position", "a"]]
    found = tuned.filter_frame(frame)
    expected = tuned.filter(frame[["a", "b"]], times=frame["t"]).value
    np.testing.assert_array_equal(found[[f"{name}_est" for name in STATES]], expected)

    frame.to_csv(tmp_path / "new.csv", index=False)
    flags = ["--model", str(folder), "--surprise"]
    assert main(["filter", str(tmp_path / "new.csv"), *flags, f"--plot={tmp_path}/x.png"]) == 0
    from_file = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert list(from_file.columns[-3:]) == ["square_q90", "a_surprise", "b_surprise"]
    with (tmp_path / "new.csv").open() as file:
        monkeypatch.setattr("sys.stdin", file)
        monkeypatch.setattr("signal.signal", lambda *_: None)
        assert main(["filter", "-", *flags]) == 0
    live = pd.read_csv(io.StringIO(capsys.readouterr().out))
    pd.testing.assert_frame_equal(live, from_file, atol=0.1, rtol=0)


def test_a_model_that_is_already_better_comes_back(tuned, capsys):
    t, y, x = recording(4)
    assert ffm.finetune(tuned, y, x, t, steps=1) is tuned
    assert "the given model is kept" in capsys.readouterr().err


def test_beyond_what_it_was_taught_it_is_as_good_as_the_frozen_model(model):
    """It is taught on a slow fall, and then meets a fast rise. The sensor is 5 too high."""
    t, white = np.arange(1200), np.random.default_rng(3).normal(size=1200)
    x = np.where(t < 600, -0.03 * t, 0.08 * t - 66)
    y = x + 5 + signal.lfilter([0.75**0.5], [1, -0.5], white)
    found = ffm.finetune(model, y[:600], x[:600]).filter(y[600:])
    assert rmse(found.value, x[600:]) < 0.9 * rmse(y[600:] - 5, x[600:])
    frozen = model.filter(y[600:]).value - 5
    assert rmse(found.value[300:], x[900:]) < 1.25 * rmse(frozen[300:], x[900:])
    assert coverage(found, x[600:]) > 0.6


def test_its_band_widens_outside_what_it_was_taught(tuned):
    y = recording(7, series=1)[1][0]
    inside, outside = (tuned.filter(z) for z in (y, y + 3 * np.ptp(y)))
    assert np.median(outside.upper - outside.lower) > 10 * np.median(inside.upper - inside.lower)


def test_taught_on_a_fall_it_is_no_worse_than_the_sensor_on_a_rise(model):
    rng, rows = np.random.default_rng(0), np.arange(1200)
    x = np.where(rows < 520, -145 - rows / 26, np.minimum(-153 + (rows - 520) / 26, -139))
    noise = signal.lfilter([1.4], [1, -0.5], rng.standard_normal(1200))
    tuned = ffm.finetune(model, (x + noise + 3)[:600], x[:600])
    assert rmse(tuned.filter((x + noise + 3)[600:]).value, x[600:]) < rmse(noise[600:], 0)


def test_the_fallback_takes_over_only_past_the_taught_values_or_rates():
    def evidence(value, rate, age=100):
        value, rate = (np.reshape(x, (-1, 1, 1)).astype(np.float32) for x in (value, rate))
        clock = np.ones(value.shape[:2], np.float32)
        return adapter.Evidence(value, value, 0 * value + 0.5, rate, clock, age * clock)

    line = np.linspace(-1, 1, 101)
    taught = evidence(line, line)
    sizes = {"spread": np.ones(1), "pace": np.ones(1)}
    own = fallback.fallback_of(taught, taught.value + 2, sizes, 32.0)
    sevens = np.full((3, 4, 1, 1), 7, np.float32)
    met = [0.9, 10, 0, np.nan], [-0.9, 0, -10, np.nan]
    (lower, value, _), rate = fallback.faded(own, evidence(*met), sevens, sevens[0])
    np.testing.assert_allclose(value.ravel(), [7, 12, 2, 7], atol=1e-5)
    np.testing.assert_allclose((value - lower).ravel(), [0, 0.6408, 0.6408, 0], atol=1e-3)
    np.testing.assert_allclose(rate.ravel(), [7, 0, -10, 7], atol=1e-5)
    young = fallback.faded(own, evidence(*met, age=3), sevens, sevens[0])[0][1]
    np.testing.assert_allclose(young.ravel(), [7, 12, 7, 7], atol=1e-5)


@pytest.mark.parametrize(("power", "bound"), [(1, 1e-3), (3, 0.2)])
def test_the_start_undoes_a_power_law_and_leaves_a_line_straight(power, bound):
    x = np.random.default_rng(0).normal(size=(10, 500, 2))
    y, clock = 5 * x**power, np.ones(x.shape[:2])
    evidence = adapter.Evidence(y, y, 0 * y + 0.1, 0 * y, clock, clock)
    scaling = scaling_of(evidence, x, 0 * x, clock.cumsum(0) > 8)
    assert rmse(adapter.linear(scaling, evidence)[0], x) < bound  # A line through x^3 gives 0.63.


def test_mistakes_are_named(model, tuned):
    _, y, x = recording(5)
    for call, message in [
        (lambda: ffm.finetune(model, y, x[:, 1:]), "must have the same series and steps"),
        (lambda: ffm.finetune(model, y[0, :30], x[0, :30]), "at least 50 rows"),
        (lambda: ffm.finetune(model, y, x * [1, np.nan, 1]), "Column 1 of states has no value"),
        (lambda: tuned.filter(x), r"fine-tuned on 2 channels \(a, b\), but was given 3"),
        (lambda: tuned.smooth(y), "does not support smooth"),
        (lambda: tuned.filter_frame(table(0, 1)[["a", "t"]]), "column 'b', which the table lacks"),
        (lambda: tuned.filter_frame(table(0, 1), columns=["b", "a"]), "in the order a, b"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
