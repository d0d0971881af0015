import dataclasses
import json
import types

import jax
import numpy as np
import pytest

import filterfm_jax as ffm
from configs import main, pretrain
from experiments.timing.flops import matmul_flops
from filterfm_jax.core.observation import Observation
from filterfm_jax.research.training import loop, plan
from filterfm_jax.research.training.config import TrainConfig
from filterfm_jax.research.training.core_data import windows
from filterfm_jax.research.training.core_task import stacked
from filterfm_jax.research.training.step import Trainer, make_optimizer
from filterfm_jax.systems.everyday.streams import EverydaySize, Stream


@pytest.mark.parametrize(
    ("recipe", "variant"),
    [(main, name) for name in ("", "colab", "cpu", "smoke")]
    + [(pretrain, name) for name in ("", "micro", "gpu", "smoke")],
)
def test_every_recipe_survives_the_trip_through_flags(recipe, variant):
    config = TrainConfig.from_dict(recipe.get_config(variant).to_dict())
    assert plan.make_task(config).total_steps > 0


@pytest.mark.slow
def test_recipes_describe_the_paper_and_the_shipped_weights(model, micro):
    described = plan.describe(main.full(), plan.make_task(main.full()))
    assert described["parameters"] == pytest.approx(20_112_167, rel=0.03)
    assert described["steps"] == 20 * 15_120 // 2
    assert (pretrain.v4().model, pretrain.micro().model) == (model.config, micro.config)


@pytest.mark.parametrize(
    ("recipe", "change", "message"),
    [
        (main, {"batch_size": 0}, "batch_size must be at least 1"),
        (main, {"learning_rate": float("nan")}, "learning_rate must be positive"),
        (main, {"model.heads": 3}, "width must be a multiple of heads=3"),
        (main, {"model.patch_length": 7}, "patch_length must be a divisor of window=200"),
        (main, {"model.max_channels": 50}, "max_channels must be at least 100"),
        (main, {"data.systems": ("lorenz",)}, "no system 'lorenz'"),
        (pretrain, {"model.hidden": 0}, "hidden must be at least 1"),
    ],
)
def test_impossible_values_are_refused_by_name(recipe, change, message):
    settings = recipe.get_config()
    settings.update_from_flattened_dict(change)
    with pytest.raises(ValueError, match=message):
        plan.make_task(TrainConfig.from_dict(settings.to_dict()))


@pytest.mark.slow
def test_an_epoch_visits_each_trajectory_and_processes_split_the_same_batch():
    config = dataclasses.replace(main.smoke(), batch_size=1)
    task = plan.make_task(config)
    count = config.data.total("train")
    assert len({task.batch(step, range(1))["states"].tobytes() for step in range(count)}) == count
    task = plan.make_task(dataclasses.replace(config, batch_size=2))
    np.testing.assert_array_equal(
        task.batch(7, range(2))["states"][1], task.batch(7, range(1, 2))["states"][0]
    )


@pytest.mark.slow
def test_a_channel_sample_keeps_each_channel_with_its_state_and_number():
    config = dataclasses.replace(main.smoke(), channel_sample=3, batch_size=8)
    whole = plan.make_task(dataclasses.replace(config, channel_sample=0)).batch(0, range(8))
    sample = plan.make_task(config).batch(0, range(8))
    assert sample["numbers"].max() > 2
    for row in range(8):
        numbers, valid = sample["numbers"][row], sample["states_valid"][row]
        assert len(set(numbers[valid])) == min(whole["states_valid"][row].sum(), 3)
        for name in ("observations", "states"):
            expected = whole[name][row][:, numbers[valid]]
            np.testing.assert_array_equal(sample[name][row][:, valid], expected)


@pytest.mark.slow
@pytest.mark.parametrize("recipe", [main, pretrain])
def test_the_gpu_step_lowers_for_cuda(recipe, monkeypatch):
    # Only the questions that JAX puts to the driver are answered for it.
    cudnn = "jax._src.cudnn.fused_attention_stablehlo"
    monkeypatch.setattr(f"{cudnn}.check_cudnn_version", lambda: 91000)
    monkeypatch.setattr(f"{cudnn}.check_compute_capability", lambda *_: True)
    monkeypatch.setattr(f"{cudnn}.is_cuda_compute_capability_equal", lambda *_: False)
    config = plan.fit_to_devices(dataclasses.replace(recipe.smoke(), remat=True), 1, True)
    task = plan.make_task(config)
    trainer = Trainer(task, make_optimizer(config))
    state = jax.eval_shape(lambda key: trainer.init(task.init_params(key)), jax.random.key(0))
    traced = jax.jit(trainer.update).trace(
        state, {}, task.batch(0, range(2)), np.float32(0), np.zeros(1, bool)
    )
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert "dot_general" in text
    assert recipe is pretrain or ("xbf16>" in text and "__cudnn$fmhaSoftmaxBackward" in text)


def test_flops_are_counted_through_loops():
    def repeated(x, w):
        return jax.lax.scan(lambda x, _: (x @ w, None), x, length=7)[0]

    assert matmul_flops(repeated, np.ones((5, 3)), np.ones((3, 3))) == 7 * 2 * 5 * 3 * 3


def test_batches_of_windows_depend_only_on_the_step_and_the_row():
    config = dataclasses.replace(pretrain.smoke(), data=EverydaySize(systems=()))
    task, other = plan.make_task(config), plan.make_task(config)
    first, whole = task.batch(0, range(4)), task.batch(27, range(4))
    for name, x in other.batch(27, range(3, 4)).items():
        np.testing.assert_array_equal(whole[name][3:], x)
        assert np.isnan(whole[name]).all() if name == "start" else np.isfinite(whole[name]).all()
    assert all((whole[name] != first[name]).any() for name in ("observations", "targets"))


@pytest.mark.slow
def test_a_window_starts_from_the_level_that_the_filter_has_there():
    config = dataclasses.replace(pretrain.micro_onward(), batch_size=4)
    task, rows = plan.make_task(config), np.arange(600.0)
    x = np.sin(rows / 40)[:, None]
    y, counted = x + 0.2 * np.random.default_rng(0).standard_normal(x.shape), np.isfinite(x)
    given = y, np.ones(600), np.nan * y, y[:, :0], 0, False
    stream = Stream(*given, rows, x, y, 0 * x + 0.2, counted, counted, ~counted)
    twice = stacked(2 * list(windows(stream, task._observed, task.model.estimates, 200)))
    start = task.rehearsed(task.starting, twice)[0]["start"]
    np.testing.assert_array_equal(np.isnan(start).any(1), [1, 0, 0, 1, 0, 0])
    seen = Observation.unpacked(twice["observations"][1:3, 0], task.model.estimates)
    level = seen.origin + seen.unit * start[1:3, 0]
    np.testing.assert_allclose(level, ffm.load("micro").filter(y).value[[199, 399], 0], atol=1e-4)


@pytest.mark.slow
def test_the_core_learns_and_its_model_runs_in_c(tmp_path):
    short = {"steps": 80, "warmup_steps": 5, "validate_every": 5, "checkpoint_every": 80}
    short |= {"batch_size": 8, "validation_batches": 24}
    config = dataclasses.replace(pretrain.smoke(), data=EverydaySize(systems=()), **short)
    progress = loop.train(config, plan.make_task(config), tmp_path)
    log = map(json.loads, (tmp_path / "metrics.jsonl").read_text().splitlines())
    assert progress.best_score < next(x["validation"] for x in log if "validation" in x) - 0.5
    model, x = ffm.load(tmp_path / "model"), np.sin(np.arange(1000) / 30)
    assert (model.backend, model.config) == ("native", config.model)
    y = x + 0.2 * np.random.default_rng(0).standard_normal(1000)
    assert (model.filter(y).value - x).std() < 0.8 * 0.2


def test_only_ampere_and_later_cards_get_bfloat16():
    cards = [types.SimpleNamespace(compute_capability=x) for x in ("7.5", "8.0", "12.0", "gfx90a")]
    found = [plan.has_bfloat16(device) for device in (*cards, jax.devices("cpu")[0])]
    assert found == [False, True, True, False, False]
    fitted = plan.fit_to_devices(main.smoke(), 1, False).model
    assert (fitted.precision, fitted.fused_attention) == ("float32", False)
