import chain_contract
import jax
import numpy as np
import pandas as pd
import pytest
from scipy import signal

import filterfm_jax as ffm
from filterfm_jax.cli.main import main
from filterfm_jax.evaluation.metrics import coverage, rmse
from filterfm_jax.filters.learned_equations import Equations
from filterfm_jax.learn import adaptation
from filterfm_jax.learn.adaptation import likelihood, terms
from filterfm_jax.systems import fields

pytestmark = pytest.mark.slow

NOISE, PERIOD, OFFSET = 0.25, 0.02, 5e6


def spring(runs, seed, steps=120):
    """A hardening spring that a known force drives: its place and speed, readings and force."""
    rng = np.random.default_rng(seed)
    force = rng.normal(0, 1, (runs, steps // 6, 1)).repeat(6, axis=1)
    (place, speed), states = rng.normal(0, 1, (2, runs)), []
    for push in force[..., 0].T:
        for _ in range(10):
            speed = speed + 0.02 * (push - place - 0.5 * place**3 - 0.1 * speed)
            place = place + 0.02 * speed
        states.append(np.stack([place + OFFSET, speed], axis=1))
    x = np.stack(states, axis=1)
    return x, x + NOISE * rng.standard_normal(x.shape), force


def beats(seed, rows=1600):
    """An odd shape that comes back every 90 rows."""
    shape = signal.resample(np.random.default_rng(0).standard_normal(14), 90)
    x = np.resize(np.roll(shape, 17 * seed), rows)
    return x, x + 0.4 * np.random.default_rng(seed).standard_normal(rows)


@pytest.fixture(scope="module", autouse=True)
def brief():
    """Fewer updates, and one kind of equation."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(likelihood, "_UPDATES", (300, 300))
        patch.setattr(adaptation, "_MOST_CHANNELS", {1: 128})
        yield


@pytest.fixture(scope="module")
def learned(model, tmp_path_factory):
    """By the command, from an untidy file of 25 runs of unequal length."""
    (_, y, force), rng = spring(25, 0), np.random.default_rng(1)
    y += 12 * (rng.random(y.shape) < 0.004)
    y[rng.random(y.shape) < 0.03] = np.nan
    run, row = np.indices(y.shape[:2]).reshape(2, -1)
    columns = {
        "run": run,
        "t": row * PERIOD,
        "place": y[..., 0].ravel(),
        "speed": y[..., 1].ravel(),
    }
    table = pd.DataFrame(columns | {"force": force.ravel()})
    # Without the row before a change of the force, the change would seem to come early.
    kept = ((rng.random(len(table)) > 0.03) | (row % 6 == 5)) & (row < 120 - run)
    folder = tmp_path_factory.mktemp("adapted")
    table[kept].to_csv(folder / "in.csv", index=False)
    flags = ["--group", "run", "--inputs", "force", "-o", str(folder / "model")]
    assert main(["adapt", str(folder / "in.csv"), *flags]) == 0
    return folder


@pytest.fixture(scope="module")
def adapted(learned):
    return ffm.load(learned / "model")


@pytest.fixture(scope="module")
def primed(model):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(adaptation, "_MOST_CHANNELS", {})
        return ffm.adapt(model, beats(1)[1])


def test_it_learns_equations_from_readings_alone(model, adapted):
    x, y, force = spring(8, 2)
    found, blank = (each.filter(y, inputs=force) for each in (adapted, model))
    assert rmse(found.value, x) < 0.75 * rmse(blank.value, x)
    assert 0.72 < coverage(found, x) < 0.88
    speed = x[..., 1] * 0.2 / PERIOD
    assert rmse(found.rate[:, 20:, 0], speed[:, 20:]) < 0.15 * speed.std()
    smoothed, plain = (each.smooth(y, inputs=force) for each in (adapted, model))
    assert rmse(smoothed.value, x) < min(rmse(plain.value, x), 0.8 * rmse(found.value, x))
    ahead, guess = (each.forecast(y[:, :100], 20, inputs=force) for each in (adapted, model))
    assert rmse(ahead.value, x[:, 100:]) < 0.5 * rmse(guess.value, x[:, 100:])


def test_it_keeps_to_the_clock_that_it_learned(adapted):
    (x,), (y,), (force,) = spring(1, 3)
    even, timed = (
        adapted.filter(y, inputs=force, times=t) for t in (None, PERIOD * np.arange(120))
    )
    np.testing.assert_allclose(timed.value, even.value, rtol=0, atol=1e-3)
    halved = adapted.filter(y[1::2], inputs=force[1::2], times=PERIOD * np.arange(0, 120, 2))
    assert rmse(halved.value, x[1::2]) < 0.7 * NOISE


def test_equations_that_do_not_fit_lose_their_say(model, adapted):
    params = {name: x for name, x in adapted.params.items() if name != "primer"}
    adapted = ffm.Model(params, adapted.description, "")
    rng, rows = np.random.default_rng(4), np.arange(600)[:, None]
    x = np.sin(rows / [15, 23]) * 2 + [OFFSET, 0]
    y, force = x + NOISE * rng.standard_normal(x.shape), rng.standard_normal(600)
    found, blank = (each.filter(y, inputs=force).value[200:] for each in (adapted, model))
    assert rmse(found, x[200:]) < 1.05 * rmse(blank, x[200:])


@pytest.mark.parametrize("size", [1, 0.1])
def test_on_another_system_it_is_no_worse_than_zero_shot(model, adapted, size):
    """At a tenth of the size, the equations take the noise for ten times what it is."""
    rng, rows = np.random.default_rng(4), np.arange(1200)[:, None]
    x = size * 2 * np.sin(rows / [15, 23]) + [OFFSET, 0]
    y, force = x + size * NOISE * rng.standard_normal(x.shape), rng.standard_normal(1200)
    found, blank = (each.filter(y, inputs=force).value for each in (adapted, model))
    assert rmse(found, x) < 1.02 * rmse(blank, x)


def test_a_stream_gives_the_same_answer_across_a_restart(adapted, tmp_path):
    _, (y,), (force,) = spring(1, 5)
    y[:3, 1], y[40:50], y[60, 0] = np.nan, np.nan, 0
    whole = adapted.filter(y, inputs=force)
    assert np.isnan(whole.value[:3, 1]).all() and np.isfinite(whole.value[3:]).all()
    state, block = adapted.advance(adapted.init(2, num_inputs=1), y[:70], inputs=force[:70])
    adapted.save_state(state, tmp_path / "state")
    state, values = adapted.load_state(tmp_path / "state"), list(block.value)
    for row, push in zip(y[70:], force[70:], strict=True):
        state, now = adapted.step(jax.tree.map(np.copy, state), row, inputs=push)
        values.append(now.value)
    np.testing.assert_allclose(values, whole.value, rtol=0, atol=1e-3)


@pytest.fixture(scope="module")
def near_zero(adapted):
    """Without the offset, which float32 cannot hold."""
    correction = adapted.params["correction"]
    centre = np.float32(np.float64(correction["centre"]).sum(0) - [OFFSET, 0])
    correction = correction | {"centre": centre * np.float32([[1], [0]])}
    params = {name: x for name, x in adapted.params.items() if name != "primer"}
    return ffm.Model(params | {"correction": correction}, adapted.description, "")


@pytest.mark.parametrize("backend", ["native", "jax"])
def test_the_contract_is_kept(near_zero, backend, tmp_path):
    _, (y,), (force,) = spring(1, 6, 150)
    told = {"keep_outliers": True, "bounds": (-2, None), "max_rate": [np.nan, 500]}
    chain_contract.assert_kept(near_zero, backend, y - [OFFSET, 0], force, tmp_path, 5e-3, **told)


def test_the_export_gives_the_same_answer(near_zero):
    _, (y,), (force,) = spring(1, 6, 24)
    y = np.float32(y - [OFFSET, 0])
    step = jax.export.deserialize(near_zero.export(2).serialize())
    call = jax.jit(step.call)
    state, unknown = np.zeros(step.in_avals[0].shape, np.float32), np.full(2, np.nan, np.float32)
    expected = near_zero.filter(y, inputs=force).value
    for row, push, wanted in zip(y, force.astype(np.float32), expected, strict=True):
        # A state that is on the device would compile the call a second time.
        state, found = jax.device_get(call(state, row, unknown[0], unknown, push))
        assert found["value"] == pytest.approx(wanted, abs=0.02 * NOISE)


def test_it_can_be_fine_tuned_and_keeps_its_gain_and_its_core(model, adapted, tmp_path):
    (x, y, force), (truth, new, push) = spring(10, 7), spring(8, 8)
    ffm.finetune(adapted, y, 3 * x[..., 1:], inputs=force, steps=5).save(tmp_path / "both")
    both = ffm.load(tmp_path / "both")
    blank = 3 * rmse(model.filter(new, inputs=push).value[..., 1], truth[..., 1])
    assert rmse(both.filter(new, inputs=push).value, 3 * truth[..., 1:]) < 0.8 * blank
    assert both.backend == model.backend


def test_the_command_finds_its_columns_and_inputs_by_name(learned, capsys):
    given = [str(learned / "in.csv"), "--group", "run", "--model", str(learned / "model")]
    assert main(["filter", *given, "-o", str(learned / "out.csv")]) == 0
    assert (
        "place_est" in (written := pd.read_csv(learned / "out.csv")) and "force_est" not in written
    )
    assert main(["assess", *given, "--expect-outliers", "-o", str(learned / "report.csv")]) == 0
    report = pd.read_csv(learned / "report.csv")
    assert (report["next_by_model"] < 0.8 * report["next_by_kalman"]).all()
    assert main(["export", "--c", str(learned / "c"), "--model", str(learned / "model")]) == 1
    assert "Only pretrained weights" in capsys.readouterr().err


def test_a_primed_start_knows_the_shape_but_not_the_noise(model, primed):
    for seed in (1, 2):  # The very log that it learned from, and a new one.
        x, y = beats(seed, 400)
        assert rmse(primed.filter(y).value, x) < 0.85 * rmse(model.filter(y).value, x)
    assert primed.backend == model.backend


def test_a_primed_start_takes_any_first_reading(primed):
    x, y = beats(3, 50)
    found = primed.filter(np.append(np.nan, y + 1000))
    assert np.isnan(found.value[0]) and np.abs(found.value[1:] - 1000 - x).max() < 2


def test_a_primed_model_runs_under_jit(primed):
    y = beats(4, 40)[1].astype(np.float32)
    traced = jax.jit(ffm.Model.filter)(primed, y)
    np.testing.assert_allclose(traced.value, primed.filter(y).value, atol=0.02)


@pytest.mark.parametrize("memory", [0.4, 0.9])
def test_coloured_noise_is_taken_and_is_not_learned_as_signal(model, memory):
    def noisy(seed):
        x, y = beats(seed)
        return x, x + signal.lfilter([(1 - memory**2) ** 0.5], [1, -memory], y - x)

    adapted, (x, y) = ffm.adapt(model, noisy(5)[1]), noisy(6)
    ours, before = (rmse(m.filter(y).value, x) for m in (adapted, model))
    assert ours < min(1.02 * before, 0.98 * rmse(y, x))


def test_nothing_new_keeps_the_given_model(primed, monkeypatch, capsys):
    monkeypatch.setattr(adaptation, "_MOST_CHANNELS", {})
    assert ffm.adapt(primed, beats(6)[1][:600]) is primed
    assert "does not clearly predict" in capsys.readouterr().err


def test_dead_and_constant_channels_are_carried_along(model, monkeypatch):
    monkeypatch.setattr(adaptation, "_MOST_CHANNELS", {})
    y = np.stack([beats(7)[1], np.full(1600, 3.0), np.full(1600, np.nan)], axis=1)
    found = ffm.adapt(model, y).filter(y[:50]).value
    assert (found[:, 1] == 3).all() and np.isnan(found[:, 2]).all()


def test_clear_refusals(model, adapted):
    y = np.zeros((30, 2))
    with pytest.raises(ValueError, match="needs 200 rows with a reading, but has 30"):
        ffm.adapt(model, y)
    with pytest.raises(ValueError, match="at most 1,000 channels"):
        ffm.adapt(model, np.zeros((2, 1001)))
    with pytest.raises(
        ValueError, match=r"adapted to 2 channels \(place, speed\), but was given 1"
    ):
        adapted.filter(y[:, 0], inputs=y[:, 0])
    with pytest.raises(ValueError, match=r"adapted to 1 input \(force\), but was given 0"):
        adapted.filter(y)
    with pytest.raises(ValueError, match="does not support angles"):
        adapted.filter(y, inputs=y[:, 0], angles=[0])


@pytest.mark.parametrize("layout", [np.arange(8)[None], np.arange(8)[:, None]])
def test_the_terms_of_lorenz96_are_found_alone_or_round_a_ring(layout):
    x = np.random.default_rng(0).normal(0, 3, (400, 8)).astype(np.float32)
    samples = terms.Samples(
        np.insert(x, 0, 1, axis=1), np.array(jax.vmap(fields.lorenz96)(x)), np.arange(400) % 4 > 0
    )
    found = terms.structure(samples, layout)
    used = {
        tuple(sorted(k)): c for k, c in zip(found.factors[3], found.coefficients[3], strict=True)
    }
    expected = {(0, 0, 0): 8, (0, 0, 4): -1, (0, 3, 5): 1, (0, 2, 3): -1}
    assert {k: c for k, c in used.items() if abs(c) > 1e-3} == pytest.approx(expected, abs=1e-3)


def test_linear_equations_give_the_kalman_filter():
    """x' = -x / 10 and its closed forms."""
    factors, one = np.array([[[0.0, 0, 1]]]), np.ones(1)
    parts = factors, -0.1 * one[None], np.zeros((0, 2)), np.zeros((1, 0)), np.full(2, 9.0)
    equations = Equations._make(
        map(jax.numpy.array, (*parts, 0.3 * one, 0 * one, one, one, 2 * one, 4.0))
    )
    prior = equations.predict(equations.start(), jax.numpy.ones(()), jax.numpy.zeros(0))
    mean, variance = np.exp(-0.1), 2 * np.exp(-0.2) + 0.3
    assert (prior.mean[0], prior.cov[0, 0]) == pytest.approx((mean, variance), rel=1e-3)
    (after, cov), cost = equations.update(prior, jax.numpy.array([2.0]), equations.noise_var)
    gain = variance / (variance + 1)
    assert (after[0], cov[0, 0]) == pytest.approx((mean + gain * (2 - mean), gain), rel=1e-3)
    assert cost == pytest.approx((2 - mean) ** 2 * (1 - gain) / 2 - np.log(1 - gain) / 2, rel=1e-3)


def test_the_jacobian_is_the_fields(adapted):
    equations = Equations(**jax.device_put(adapted.params["correction"]["equations"]))
    inner, outer = np.random.default_rng(0).normal(0, 0.3, (2, 5, 5)).astype(np.float32)
    equations = equations._replace(inner=jax.device_put(inner), outer=jax.device_put(outer[:2]))
    for place in (0.4, 50.0):  # Inside its reach, and beyond.
        given = jax.numpy.array([place, -0.7]), jax.numpy.array([0.2, 0.5])
        expected = jax.jacfwd(equations.field)(*given)
        np.testing.assert_allclose(equations.jacobian(*given), expected, atol=1e-5)
