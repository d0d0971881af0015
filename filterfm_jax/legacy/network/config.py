"""The sizes and switches of `v1` to `v3`."""

import dataclasses
import json

from filterfm_jax.interface.requirements import require, require_at_least, require_one_of
from filterfm_jax.legacy import v1
from filterfm_jax.legacy.network.streaming.finishing import Finishing
from filterfm_jax.legacy.postfilter.network import Postfilter
from filterfm_jax.legacy.predictors.config import FrontEndConfig
from filterfm_jax.store.description import Description
from filterfm_jax.store.settings import added, from_dict

ACTIVATIONS = ("gelu", "relu")
PRECISIONS = ("float32", "bfloat16")
NEWEST_REVISION = 2


@dataclasses.dataclass(frozen=True, kw_only=True)
class LayerConfig:
    """What the layers need. `dropout` and `fused_attention` are only here since files name them.

    Attributes:
        gate_hidden: Whether gates have a hidden layer, as in the paper, or are linear.
        precision: The type that activations are computed in; weights are always float32.
        remat: Recompute each block's activations in the backward pass instead of keeping them.
    """

    width: int = 256
    ffn_width: int = 1024
    heads: int = 4
    slots: int = 8
    patch_length: int = 20
    patch_blocks: int = 3
    negative_weight: float = 0.5
    gate_bias: float = -2.0
    gate_hidden: bool = True
    dropout: float = 0.1
    activation: str = "gelu"
    cross_scale: bool = True
    variable_interaction: bool = True
    precision: str = "float32"
    fused_attention: bool = False
    remat: bool = False

    def __post_init__(self) -> None:
        require_at_least(self, 1, "width", "ffn_width", "heads", "slots", "patch_length")
        require_at_least(self, 1, "patch_blocks")
        require(
            self.width % self.heads == 0, "width", f"a multiple of heads={self.heads}", self.width
        )
        require(0 <= self.dropout < 1, "dropout", "at least 0 and below 1", self.dropout)
        require_one_of(self, "activation", ACTIVATIONS)
        require_one_of(self, "precision", PRECISIONS)


@dataclasses.dataclass(frozen=True, kw_only=True)
class StreamingConfig(LayerConfig):
    """The streaming preset.

    Attributes:
        revision: Which tokens, modules and heads the weights were trained with. Any change to
            those that alters an answer takes a new number, and leaves the old ones in place.
        front_end: The conditioning and the predictors.
        finishing: What follows the network, from revision 2.
        postfilter: What follows that and the guard. With it come `bandwidth` and `tones`.
        patch_window: How many earlier patches a patch attends to.
        mixer: What carries a channel through time within a patch: "recurrent", or the paper's
            "attention" over the last `patch_length` steps.
        pool_width: Size of the summary that channels share at every step.
        signed_weights: Whether the heads may also go beyond the predictors' convex hull.
        muted_experts: The names of predictors that are hidden from the network, for ablations.
    """

    width: int = 64
    ffn_width: int = 96
    heads: int = 2
    slots: int = 4
    patch_length: int = 16
    patch_blocks: int = 1
    gate_hidden: bool = False
    dropout: float = 0.0
    activation: str = "relu"
    patch_window: int = 16
    mixer: str = "recurrent"
    pool_width: int = 16
    signed_weights: bool = True
    muted_experts: tuple[str, ...] = ()
    revision: int = 1
    front_end: FrontEndConfig = FrontEndConfig()
    finishing: Finishing | None = added(None)
    postfilter: Postfilter | None = added(None)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(self, 1, "patch_window", "pool_width")
        require(self.patch_length <= 256, "patch_length", "at most 256", self.patch_length)
        require(self.dropout == 0, "dropout", "0 in the streaming preset", self.dropout)
        require_one_of(self, "mixer", ("recurrent", "attention"))
        rule = f"from 1 to {NEWEST_REVISION} (a later one needs a newer filterfm_jax)"
        require(1 <= self.revision <= NEWEST_REVISION, "revision", rule, self.revision)
        if self.revision > 1:
            require(not self.cross_scale, "cross_scale", "off from revision 2", True)
            require(self.front_end.jumps is not None, "front_end.jumps", "set in revision 2", None)
        else:
            require(not self.finishing, "finishing", "unset in revision 1", self.finishing)
        require(
            bool(self.finishing or not self.postfilter), "finishing", "set with a postfilter", None
        )
        phases = {phase for x in self.front_end.predictors for phase in x.scheduled}
        allowed = range(self.patch_length if self.revision > 1 else 1)
        require(phases <= set(allowed), "a predictor's phase", f"below {len(allowed)}", phases)
        names = [predictor.name for predictor in self.front_end.predictors]
        rule = f"drawn from {', '.join(names)}"
        require(set(self.muted) <= set(names), "muted_experts", rule, self.muted_experts)

    @property
    def muted(self) -> tuple[str, ...]:
        return tuple(v1.FAMILIES.get(name, name) for name in self.muted_experts)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TunedConfig(StreamingConfig):
    """A fine-tuned model: the streaming preset, and an adapter from its channels to states.

    Attributes:
        channel_names: Empty if the training data had no names; likewise `state_names`.
        period: The usual time between the training data's rows, or 0 if it had no times.
        drift_span: The rows over which its departure from the sensors is averaged, to be kept
            within what it was taught; 0 leaves it free.
    """

    num_channels: int
    num_states: int
    channel_names: tuple[str, ...] = ()
    state_names: tuple[str, ...] = ()
    period: float = 0.0
    adapter_width: int = 48
    num_inputs: int = added(0)
    input_names: tuple[str, ...] = added(())
    drift_span: float = added(0.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(self, 1, "num_channels", "num_states", "adapter_width")
        require_at_least(self, 0, "period", "drift_span")
        for kind in ("channel", "state"):
            names = getattr(self, f"{kind}_names")
            distinct = not names or len(set(names)) == len(names) == getattr(self, f"num_{kind}s")
            require(distinct, f"{kind}_names", f"one distinct name per {kind}", names)


@dataclasses.dataclass(frozen=True, kw_only=True)
class AdaptedConfig(StreamingConfig):
    """The streaming preset, adapted to one system's readings. The rest is as in `TunedConfig`."""

    num_channels: int
    num_inputs: int = 0
    channel_names: tuple[str, ...] = ()
    input_names: tuple[str, ...] = ()
    period: float = 0.0


def config_of(described: Description) -> StreamingConfig:
    kinds = {"streaming": StreamingConfig, "tuned": TunedConfig, "adapted": AdaptedConfig}
    return from_dict(kinds[described.preset], json.loads(described.text))
