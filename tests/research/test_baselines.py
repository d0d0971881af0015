import dataclasses
import json
import shutil
import sys
import types
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy
import tokenizers

import filterfm_jax as ffm
from configs import studies
from experiments.studies.learned import training_config
from filterfm_jax.evaluation.metrics import rmse
from filterfm_jax.research.baselines.base import LearnedFilter
from filterfm_jax.research.baselines.config import TABLE_2
from filterfm_jax.research.baselines.llama import Llama
from filterfm_jax.research.training import loop, plan
from filterfm_jax.systems import corpus

pytestmark = pytest.mark.slow

SHAPES = {
    "self_attn.q_proj": (16, 16),
    "self_attn.k_proj": (8, 16),
    "self_attn.v_proj": (8, 16),
    "self_attn.o_proj": (16, 16),
    "mlp.gate_proj": (24, 16),
    "mlp.up_proj": (24, 16),
    "mlp.down_proj": (16, 24),
    "input_layernorm": (16,),
    "post_attention_layernorm": (16,),
}


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    """A random one-layer model, in the files that a published one comes in."""
    folder, rng = tmp_path_factory.mktemp("llama"), np.random.default_rng(0)
    shapes = {f"layers.0.{k}": x for k, x in SHAPES.items()} | {
        "norm": (16,),
        "embed_tokens": (2, 16),
    }
    weights = {
        f"model.{name}.weight": np.float32(rng.normal(len(shape) == 1, 0.2, shape))
        for name, shape in shapes.items()
    }
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "rms_norm_eps": 1e-5}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    (folder / "config.json").write_text(json.dumps({"model_type": "llama", **sizes, **heads}))
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "the": 1}, "?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    return str(folder)


def decay():
    """Easy: a smooth state that returns to zero, under noise about as large as its range."""
    return ffm.System(
        name="decay",
        field=lambda x: -x,
        dt=0.02,
        process_var=0.01,
        noise_var=0.5,
        initial_mean=np.zeros(2),
        initial_std=0.5,
    )


@pytest.mark.parametrize("name", TABLE_2)
def test_learns_to_beat_the_sensor_and_filters_causally(name, backbone, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "easy", types.SimpleNamespace(decay=decay))
    learning = dataclasses.replace(
        studies.smoke().learning, steps=80, batch_size=4, backbone=backbone, width_share=0.06
    )
    config = training_config(name, ("easy:decay",), learning)
    config = dataclasses.replace(config, learning_rate=1e-2, validate_every=1000)
    task = plan.make_task(config)
    loop.train(config, task, tmp_path)
    trained, run = task.load(tmp_path / "model"), corpus.benchmark_runs("easy:decay", "test", 4)
    y, x = np.array(run["observations"]), run["states"]
    value = trained.filter(y).value

    blank = LearnedFilter(task.module, {**trained.params, **task.init_params(jax.random.key(0))})
    assert rmse(value, x) < rmse(trained._filter(blank.params, y).value, x)
    assert rmse(value, x) < 0.8 * rmse(y, x)
    y[:, 100:] += 1
    np.testing.assert_array_equal(trained.filter(y).value[:, :100], value[:, :100])
    state = trained.init(2)
    for row in range(10):
        state, estimate = trained.step(state, y[0, row])
    np.testing.assert_allclose(estimate.value, value[0, 9], atol=1e-4)


def test_a_cached_prompt_equals_one_pass(backbone):
    llama, x = Llama.find(backbone), np.random.default_rng(1).normal(size=(7, 16))
    run, weights = jax.jit(llama.hidden_states), llama.weights()
    after_prompt = run(weights, x[5:], run(weights, x[:5])[1])[0]
    np.testing.assert_allclose(after_prompt, run(weights, x)[0][5:], atol=1e-5)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"model_type": "gpt2"}, "gpt2"),
        ({"hidden_act": "gelu"}, "gelu"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
    ],
)
def test_other_architectures_are_refused(backbone, tmp_path, change, named):
    config = json.loads((Path(backbone) / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | change))
    with pytest.raises(ValueError, match=f"not of the plain LLaMA architecture: it has {named}"):
        Llama.find(str(tmp_path))


def test_integer_weights_are_refused_even_if_the_config_is_silent(backbone, tmp_path):
    shutil.copy(Path(backbone) / "config.json", tmp_path)
    weights = safetensors.numpy.load_file(Path(backbone) / "model.safetensors")
    rounded = {name: x.astype(np.int8) for name, x in weights.items()}
    safetensors.numpy.save_file(rounded, tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match="is quantised"):
        Llama.find(str(tmp_path)).weights()
