"""A frozen language model of the LLaMA architecture, run on embeddings that follow a prompt."""

import dataclasses
import importlib
import json
from pathlib import Path
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
import safetensors
from jaxtyping import Array, Float

from filterfm_jax.interface.contract import Params

Embeddings = Float[Array, "tokens width"]
Cache = Float[Array, "layers 2 _ groups size"]

_FILES = ["config.json", "tokenizer.json", "*.safetensors"]
_UNSUPPORTED = ("rope_scaling", "attention_bias", "mlp_bias", "quantization_config")
_PARTS = {
    **{name: f"self_attn.{name}_proj" for name in "qkvo"},
    **{name: f"mlp.{name}_proj" for name in ("gate", "up", "down")},
    "before": "input_layernorm",
    "between": "post_attention_layernorm",
}


@dataclasses.dataclass(frozen=True)
class Llama:
    folder: Path
    width: int
    layers: int
    heads: int
    groups: int
    rope_theta: float
    epsilon: float

    @classmethod
    def find(cls, source: str) -> "Llama":
        """`source` is a folder, or a model's name on huggingface.co."""
        folder = Path(source)
        if not folder.is_dir():
            folder = Path(
                _extra("huggingface_hub").snapshot_download(source, allow_patterns=_FILES)
            )
        config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
        rope = config.get("rope_parameters") or config
        extras = [key for key in _UNSUPPORTED if config.get(key)]
        extras += [config["hidden_act"]] if config.get("hidden_act", "silu") != "silu" else []
        extras += [rope["rope_type"]] if rope.get("rope_type", "default") != "default" else []
        if config.get("model_type") != "llama" or extras:
            found = ", ".join(extras) or config.get("model_type")
            raise ValueError(f"{source} is not of the plain LLaMA architecture: it has {found}.")
        heads = config["num_attention_heads"]
        return cls(
            folder,
            width=config["hidden_size"],
            layers=config["num_hidden_layers"],
            heads=heads,
            groups=config.get("num_key_value_heads", heads),
            rope_theta=rope.get("rope_theta", 10_000.0),
            epsilon=config["rms_norm_eps"],
        )

    def _read(self, name: str) -> np.ndarray:
        for path in sorted(self.folder.glob("*.safetensors")):
            with safetensors.safe_open(path, "numpy") as file:
                if f"model.{name}.weight" in set(file.keys()):
                    stored = file.get_slice(f"model.{name}.weight").get_dtype()
                    if stored not in ("F16", "BF16", "F32", "F64"):
                        raise ValueError(f"{path} is quantised: model.{name} is {stored}.")
                    return file.get_tensor(f"model.{name}.weight").astype(np.float32)
        raise ValueError(f"No safetensors file in {self.folder} holds model.{name}.weight.")

    def weights(self) -> Params:
        layers = [
            {key: self._read(f"layers.{index}.{name}").T for key, name in _PARTS.items()}
            for index in range(self.layers)
        ]
        return {"layers": layers, "norm": self._read("norm")}

    def embed(self, text: str) -> Float[np.ndarray, "tokens width"]:
        tokenizer = _extra("tokenizers").Tokenizer.from_file(str(self.folder / "tokenizer.json"))
        return self._read("embed_tokens")[tokenizer.encode(text).ids]

    def hidden_states(
        self, weights: Params, x: Embeddings, prompt: Cache | None = None
    ) -> tuple[Embeddings, Cache]:
        """The last layer's normalised output, and the keys and values that make `x` a prompt."""
        first, kept = 0 if prompt is None else prompt.shape[2], []
        visible = jnp.tri(len(x), first + len(x), first, dtype=bool)
        for index, layer in enumerate(weights["layers"]):
            normed = self._norm(x, layer["before"])
            query = self._rotated((normed @ layer["q"]).reshape(len(x), self.heads, -1), first)
            key, value = ((normed @ layer[n]).reshape(len(x), self.groups, -1) for n in "kv")
            kept.append(jnp.stack([self._rotated(key, first), value]))
            key, value = kept[-1] if prompt is None else jnp.hstack([prompt[index], kept[-1]])
            mixed = jax.nn.dot_product_attention(query, key, value, mask=visible)
            x += mixed.reshape(len(x), -1) @ layer["o"]
            normed = self._norm(x, layer["between"])
            x += (jax.nn.silu(normed @ layer["gate"]) * (normed @ layer["up"])) @ layer["down"]
        return self._norm(x, weights["norm"]), jnp.stack(kept)

    def _norm(self, x: Embeddings, scale: Array) -> Embeddings:
        return x * jax.lax.rsqrt(jnp.mean(x**2, axis=-1, keepdims=True) + self.epsilon) * scale

    def _rotated(self, x: Float[Array, "tokens heads size"], first: int) -> Array:
        half = x.shape[-1] // 2
        angles = np.outer(first + np.arange(len(x)), self.rope_theta ** (-np.arange(half) / half))
        cos, sin = (f(angles)[:, None].astype(np.float32) for f in (np.cos, np.sin))
        low, high = x[..., :half], x[..., half:]
        return jnp.concatenate([low * cos - high * sin, high * cos + low * sin], axis=-1)


def _extra(module: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError("LLMFilter needs an extra: pip install 'filterfm-jax[llm]'.") from error
