import dataclasses
import json

import jax
import numpy as np
import pytest
import safetensors.numpy
import tokenizers

from configs import studies
from experiments.studies.learned import training_config
from filterfm_jax.baselines.base import LearnedFilter
from filterfm_jax.baselines.config import TABLE_2
from filterfm_jax.baselines.llama import Llama
from filterfm_jax.evaluation.metrics import rmse
from filterfm_jax.systems import corpus
from filterfm_jax.training import loop, plan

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


@pytest.mark.parametrize("name", TABLE_2)
def test_learns_through_the_one_loop_and_filters_causally(name, backbone, tmp_path):
    learning = dataclasses.replace(
        studies.smoke().learning, steps=120, batch_size=4, backbone=backbone, width_share=0.06
    )
    config = training_config(name, ("selkov",), learning)
    config = dataclasses.replace(config, batch_size=4, learning_rate=3e-3, validate_every=1000)
    task = plan.make_task(config)
    loop.train(config, task, tmp_path)
    trained, run = task.load(tmp_path / "model"), corpus.benchmark_runs("selkov", "test", 4)
    y, x = np.array(run["observations"]), run["states"]
    value = trained.filter(y).value

    blank = LearnedFilter(task.module, {**trained.params, **task.init_params(jax.random.key(0))})
    assert rmse(value, x) < rmse(trained._filter(blank.params, y).value, x)
    y[:, 100:] += 1
    np.testing.assert_array_equal(trained.filter(y).value[:, :100], value[:, :100])
    state = trained.init(2)
    for row in range(10):
        state, estimate = trained.step(state, y[0, row])
    np.testing.assert_allclose(estimate.value, value[0, 9], atol=1e-4)


def test_a_cached_prompt_equals_one_pass_and_other_architectures_are_refused(backbone, tmp_path):
    llama, x = Llama.find(backbone), np.random.default_rng(1).normal(size=(7, 16))
    run, weights = jax.jit(llama.hidden_states), llama.weights()
    after_prompt = run(weights, x[5:], run(weights, x[:5])[1])[0]
    np.testing.assert_allclose(after_prompt, run(weights, x)[0][5:], atol=1e-5)
    (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    with pytest.raises(ValueError, match="not of the plain LLaMA architecture: it has gpt2"):
        Llama.find(str(tmp_path))
