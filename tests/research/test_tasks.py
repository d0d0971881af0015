import dataclasses
import json
import types

import jax
import numpy as np
import optax
import pytest

import filterfm_jax as ffm
from configs import main, pretrain
from experiments.timing.flops import matmul_flops
from filterfm_jax.research.training import loop, plan
from filterfm_jax.research.training.config import TrainConfig
from filterfm_jax.research.training.step import Trainer, make_optimizer
from filterfm_jax.settings import settings_of


@pytest.mark.parametrize(
    ("recipe", "variant"),
    [(main, name) for name in ("", "colab", "cpu", "smoke")]
    + [(pretrain, name) for name in ("", "v3", "gpu", "smoke")],
)
def test_every_recipe_survives_the_trip_through_flags(recipe, variant):
    config = TrainConfig.from_dict(recipe.get_config(variant).to_dict())
    assert plan.make_task(config).total_steps > 0


def test_recipes_describe_the_paper_and_the_shipped_weights(model):
    described = plan.describe(main.full(), plan.make_task(main.full()))
    assert described["parameters"] == pytest.approx(20_112_167, rel=0.03)
    assert described["steps"] == 20 * 15_120 // 2
    assert settings_of(pretrain.first_network().model) == settings_of(ffm.load("v2").config)
    assert settings_of(pretrain.postfilter().model) == settings_of(model.config)


@pytest.mark.parametrize(
    ("recipe", "change", "message"),
    [
        (main, {"batch_size": 0}, "batch_size must be at least 1"),
        (main, {"learning_rate": float("nan")}, "learning_rate must be positive"),
        (main, {"model.heads": 3}, "width must be a multiple of heads=3"),
        (main, {"model.patch_length": 7}, "patch_length must be a divisor of window=200"),
        (main, {"model.max_channels": 50}, "max_channels must be at least 100"),
        (main, {"data.systems": ("lorenz",)}, "no system 'lorenz'"),
        (pretrain, {"buckets": ((3, 200, 1, 1.0, 0),) * 2}, "with whole patches"),
    ],
)
def test_impossible_values_are_refused_by_name(recipe, change, message):
    settings = recipe.get_config()
    settings.update_from_flattened_dict(change)
    with pytest.raises(ValueError, match=message):
        plan.make_task(TrainConfig.from_dict(settings.to_dict()))


def test_an_epoch_visits_each_trajectory_and_processes_split_the_same_batch():
    config = dataclasses.replace(main.smoke(), batch_size=1)
    task = plan.make_task(config)
    count = config.data.total("train")
    assert len({task.batch(step, range(1))["states"].tobytes() for step in range(count)}) == count
    task = plan.make_task(dataclasses.replace(config, batch_size=2))
    np.testing.assert_array_equal(
        task.batch(7, range(2))["states"][1], task.batch(7, range(1, 2))["states"][0]
    )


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


def test_the_post_filter_learns_above_a_frozen_network(tmp_path):
    config = dataclasses.replace(
        pretrain.postfilter(),
        data=pretrain.smoke().data,
        buckets=((1, 480, 300, 1),),
        steps=400,
        validate_every=400,
        log_every=80,
        warmup_steps=5,
        batch_size=48,
        validation_batches=6,
    )
    progress, frozen = loop.train(config, plan.make_task(config), tmp_path), ffm.load("v2")
    log = [json.loads(x) for x in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert log[4]["level"] < -0.03 and progress.best_score < 0.05
    trained = ffm.load(tmp_path / "model")
    assert trained.config == config.model and trained.backend == frozen.backend
    jax.tree.map(np.testing.assert_array_equal, trained.unrefined.params, frozen.params)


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
    assert "xbf16>" in text
    assert recipe is pretrain or "__cudnn$fmhaSoftmaxBackward" in text


def test_flops_are_counted_through_loops():
    def repeated(x, w):
        return jax.lax.scan(lambda x, _: (x @ w, None), x, length=7)[0]

    assert matmul_flops(repeated, np.ones((5, 3)), np.ones((3, 3))) == 7 * 2 * 5 * 3 * 3


@pytest.fixture(scope="module")
def windows():
    return dataclasses.replace(pretrain.smoke(), steps=40, warmup_steps=5)


def test_revision_2_learns_from_windows_and_streams_as_it_filters(windows, tmp_path):
    task = plan.make_task(windows)
    np.testing.assert_array_equal(
        task.batch(7, range(4))["states"][3], task.batch(7, range(3, 4))["states"][0]
    )
    optimizer, params = make_optimizer(windows), task.init_params(jax.random.key(0))

    @jax.jit
    def update(params, state, batch):
        loss, slopes = jax.value_and_grad(lambda x: task.loss(x, batch)["loss"])(params)
        change, state = optimizer.update(slopes, state, params)
        return optax.tree.add_scale(params, 0.01, change), state, loss

    state, unseen = optimizer.init(params), task.batch(1000, range(2))
    before = update(params, state, unseen)[2]
    for step in range(windows.steps):
        params, state, _ = update(params, state, task.batch(step, range(2)))
    assert update(params, state, unseen)[2] < before - 0.05

    ffm.Model(params, windows.model, "").save(tmp_path)
    model, y = ffm.load(tmp_path), np.random.default_rng(0).normal(size=(100, 2)).cumsum(0)
    stream = model.init(2)
    for row in y:
        stream, now = model.step(stream, row)
    np.testing.assert_allclose(now.value, model.filter(y).value[-1], atol=0.01)


def test_only_ampere_and_later_cards_get_bfloat16():
    cards = [types.SimpleNamespace(compute_capability=x) for x in ("7.5", "8.0", "12.0", "gfx90a")]
    found = [plan.has_bfloat16(device) for device in (*cards, jax.devices("cpu")[0])]
    assert found == [False, True, True, False, False]
    fitted = plan.fit_to_devices(main.smoke(), 1, False).model
    assert (fitted.precision, fitted.fused_attention) == ("float32", False)
