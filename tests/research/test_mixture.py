"""Training on a mixture, and fine-tuning on one system."""

import dataclasses

import jax
import numpy as np
import pytest
import tiny

import filterfm_jax as ffm
from configs import finetune, main, shipped
from experiments.timing import forecast
from filterfm_jax.model.storage import write_model
from filterfm_jax.paper.config import STATISTICS
from filterfm_jax.research.training import loop, plan
from filterfm_jax.research.training.config import TrainConfig
from filterfm_jax.systems import sources
from filterfm_jax.systems.mixture import Mixture

pytestmark = pytest.mark.slow

TINY = dataclasses.replace(
    shipped.NETWORK, width=16, ffn_width=16, window=20, patch_length=10, **tiny.FEW_BLOCKS
)
LATE_STAGES = (
    *("", "crest", "wide", "everyday", "wide_again", "cycles", "wide_cycles"),
    *("rough", "final", "oracle"),
)


@pytest.mark.parametrize(
    ("recipe", "variant", "changes"),
    [(shipped, name, {}) for name in LATE_STAGES]
    + [(shipped, "neighbours", {"max_crest": 0.0}), (finetune, "scratch", {"wrap_states": True})],
)
def test_every_recipe_survives_the_trip_through_flags(recipe, variant, changes):
    model = TrainConfig.from_dict(recipe.get_config(variant).to_dict()).model
    assert model == dataclasses.replace(shipped.NETWORK, **changes)


@pytest.mark.parametrize("variant", ["samples", "whole", "longer"])
def test_the_early_stages_have_one_reconstruction_block(variant):
    model = TrainConfig.from_dict(shipped.get_config(variant).to_dict()).model
    early = {"reconstruction_blocks": 1, "neighbours": False, "max_crest": 0.0}
    assert model == dataclasses.replace(shipped.NETWORK, **early)


@pytest.mark.parametrize("prior", [True, False])
def test_training_can_start_from_weights_of_one_block(prior, tmp_path):
    shallow = dataclasses.replace(
        TINY, reconstruction_blocks=1, neighbours=False, prior_to_posterior=prior
    )
    write_model(tmp_path, shallow, tiny.random_params(shallow))
    model = TINY if prior else shallow
    config = dataclasses.replace(finetune.scratch(), model=model, init_from=str(tmp_path))
    sizes = jax.tree.map(np.shape, (plan.starting_params(config), tiny.shapes(model)))
    assert sizes[0] == sizes[1]


def test_training_refuses_to_drop_a_bias_that_its_starting_weights_rely_on():
    config = shipped.onward()
    model = dataclasses.replace(config.model, neighbours=False)
    with pytest.raises(ValueError, match=r"differs in model\.neighbours"):
        plan.starting_params(dataclasses.replace(config, model=model))


def test_a_lone_system_is_not_padded():
    data = Mixture(systems=("configs.finetune:two_masses",), trajectories=1, held_out=1)
    drawn = plan.make_task(dataclasses.replace(finetune.scratch(), data=data)).batch(0, range(1))
    assert (drawn["examples"].readings.shape[-1], drawn["examples"].states.shape[-1]) == (1, 4)


def test_everyday_signals_run_from_nearly_clean_to_buried():
    pair = sources.everyday(300, np.random.default_rng(0))
    noise = (pair.observations - pair.states).std(0)
    assert 0 < noise.min() < 0.005 and noise.max() > 1


def test_most_cycles_are_fast_and_all_are_noisy():
    pair = sources.cycles(300, np.random.default_rng(0))
    strongest = np.abs(np.fft.rfft(pair.states, axis=0)).argmax(0)
    assert 8 < np.median(len(pair.states) / strongest) < 25
    noise = (pair.observations - pair.states).std(0) / pair.states.std(0)
    assert 0.04 < noise.min() < 0.1 and 1 < noise.max() < 1.6


def test_rough_cycles_come_nearly_clean_and_have_detail_that_smooth_ones_lack():
    def fine_detail(pair):
        power = np.abs(np.fft.rfft(pair.states * np.hanning(200)[:, None], axis=0)) ** 2
        return np.median(np.median(power[50:], 0) / power.mean(0))

    rough = sources.rough_cycles(300, np.random.default_rng(0))
    noise = (rough.observations - rough.states).std(0) / rough.states.std(0)
    assert noise.min() < 0.015 and 0.4 < noise.max() < 0.8
    assert fine_detail(rough) > 10 * fine_detail(sources.cycles(300, np.random.default_rng(0)))


def test_a_sample_scores_only_the_states_whose_neighbours_it_holds():
    data = Mixture(systems=("lorenz_uv40",), trajectories=1, held_out=1, widths=(16,))
    task = plan.make_task(dataclasses.replace(finetune.scratch(), data=data))
    drawn = task.batch(0, range(4))["examples"]
    for numbers, scored in zip(
        *(x.reshape(-1, 16) for x in (drawn.numbers, drawn.states_valid)), strict=True
    ):
        whole = [all((n + offset) % 40 in numbers for offset in (1, -1, -2, 20)) for n in numbers]
        assert scored.tolist() == whole and sum(whole) == 10


def test_shuffling_keeps_each_channel_with_its_state(tmp_path):
    x = np.random.default_rng(0).normal(size=(1, 220, 6))
    np.savez(tmp_path / "runs.npz", readings=x, states=x)
    data = Mixture(arrays=str(tmp_path / "runs.npz"), gap_share=0.0)
    plain, shuffled = (
        plan.make_task(dataclasses.replace(finetune.scratch(), data=x)).batch(0, range(1))[
            "examples"
        ]
        for x in (data, dataclasses.replace(data, shuffled_share=1.0))
    )
    assert not np.array_equal(shuffled.states, plain.states)
    np.testing.assert_array_equal(np.sort(shuffled.states), np.sort(plain.states))
    np.testing.assert_array_equal(shuffled.readings, shuffled.states)


def test_the_fine_tuning_recipe_fits_the_shipped_weights():
    config = TrainConfig.from_dict(finetune.get_config().to_dict())
    sizes = jax.tree.map(np.shape, (plan.starting_params(config), tiny.shapes(config.model)))
    assert sizes[0] == sizes[1]


def test_running_statistics_are_refused_where_a_state_has_no_channel():
    config, systems = main.smoke(), ("configs.finetune:two_masses",)
    config = dataclasses.replace(
        config,
        model=dataclasses.replace(config.model, normalisation="running"),
        data=dataclasses.replace(config.data, systems=systems),
    )
    with pytest.raises(ValueError, match="4 states and 1 channels"):
        plan.make_task(config)
    data = Mixture(systems=systems, trajectories=1, running_share=1.0)
    with pytest.raises(ValueError, match="not all read directly"):
        plan.make_task(dataclasses.replace(finetune.scratch(), data=data)).prepare()


def test_only_a_direct_sensor_counts_as_one():
    x, noise = np.random.default_rng(0).normal(size=(2, 5, 200, 2))
    assert sources.reads_directly(x + 3 * noise, x)
    for y in (x**3, 2 * x, x + 1, x[..., ::-1]):
        assert not sources.reads_directly(y + 0.3 * noise, x)


def test_a_batch_depends_only_on_its_step_and_row_and_has_every_kind():
    data = dataclasses.replace(
        Mixture(walk_weight=1.0, widths=(3,), channels_per_row=300),
        oracle_share=0.3,
        running_share=0.3,
        hidden_share=0.5,
    )
    task = plan.make_task(dataclasses.replace(finetune.scratch(), data=data))
    second = jax.tree.map(lambda x: x[1], task.batch(7, range(2))["examples"])
    alone = jax.tree.map(lambda x: x[0], task.batch(7, range(1, 2))["examples"])
    jax.tree.map(np.testing.assert_array_equal, second, alone)
    kinds = np.array(STATISTICS)[second.kind]
    assert set(kinds) == set(STATISTICS)
    assert set(kinds[(second.states_valid & ~second.readings_valid).any(1)]) == {"fixed"}
    assert set(kinds[np.isnan(second.readings).any((1, 2))]) == {"fixed", "running"}
    np.testing.assert_allclose(second.states[kinds == "oracle"].mean(1), 0, atol=1e-4)


def test_arrays_teach_a_hidden_state_and_the_model_keeps_their_statistics(tmp_path):
    seen = np.random.default_rng(0).normal(size=(60, 20, 1))
    y, x = 1e3 * seen + 1e6, np.concatenate([seen, 50 - 3 * seen], -1)
    np.savez(tmp_path / "runs.npz", readings=y[:50], states=x[:50])
    config = dataclasses.replace(
        finetune.scratch(),
        model=TINY,
        data=Mixture(arrays=str(tmp_path / "runs.npz"), gap_share=0.0),
        steps=150,
        learning_rate=2e-2,
    )
    loop.train(config, plan.make_task(config), tmp_path / "run")
    model = ffm.load(tmp_path / "run/model")
    error = (model.filter(y[50:]).value - x[50:]) / x.std((0, 1))
    assert np.sqrt(np.mean(error**2, (0, 1))).max() < 0.25
    with pytest.raises(ValueError, match="fine-tuned on 1 channels and 2 states"):
        model.filter(x[0])
    again = dataclasses.replace(config, init_from=str(tmp_path / "run/model"))
    assert set(plan.starting_params(again)) == {*model.params, "statistics"}


def test_the_forecast_warns_of_the_full_recipe_on_a_cpu(monkeypatch):
    monkeypatch.setattr(forecast, "peak_flops", lambda _: 3e11)
    said = forecast.forecast(main.full(), plan.make_task(main.full()))
    days = int(said.split("about ")[1].split(" days")[0])
    assert 8 < days < 32 and "configs/main.py:cpu" in said
