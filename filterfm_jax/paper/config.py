"""The sizes and switches of the paper's model. The defaults are Table 13's."""

import dataclasses

from filterfm_jax.interface.requirements import require, require_at_least, require_one_of
from filterfm_jax.store.settings import added

PRECISIONS = ("float32", "bfloat16", "bfloat16_products")
STATISTICS = ("oracle", "fixed", "running")
"""The kinds of mean and deviation that can normalise a trajectory; see `normalisation.py`."""
KEPT_STATISTICS = ("reading_mean", "reading_std", "state_mean", "state_std")


@dataclasses.dataclass(frozen=True, kw_only=True)
class PaperConfig:
    """Setting a switch to False gives the ablation of that name (C.3).

    Attributes:
        gate_hidden: Whether gates have a hidden layer, as in the paper, or are linear.
        precision: The type that activations are computed in; weights are always float32.
            "bfloat16_products" rounds only the factors of the projections, which suits CPUs.
        fused_attention: Use cuDNN's kernel for causal attention. Needs a GPU and bfloat16.
        remat: Recompute each block's activations in the backward pass instead of keeping them.
        normalisation: The statistics that the weights are trained on: one of `STATISTICS`, or
            "mixed" for all three, with a learned vector that tells the network which it has.
        own_channel: The log odds with which every Retrieve starts by reading the channel of its
            query's own number. The paper has 0, and learns that match, which short runs cannot.
        neighbours: Start the Retrieves of the later reconstruction blocks on the channels around
            the state's own, with the same odds; see `retrieve.py`.
        wrap_states: Start state n on channel n modulo M, so that a hidden state has one too.
        max_crest: The most running deviations that a reading may lie from the running mean, or 0
            for any. The heads follow a LayerNorm, so they cannot reach a jump of many deviations.
        sinusoids: Start the embeddings of positions, channels and states as sinusoids, in which
            a neighbour is one linear map away.
        state_mean: With the next three, the fixed statistics of the one system that the weights
            were fine-tuned on. Empty otherwise.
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
    window: int = 200
    max_channels: int = 100
    max_states: int = 100
    summary_layers: int = 2
    intra_blocks: int = 2
    reconstruction_blocks: int = 1
    intra_embeddings: bool = True
    intra_interaction: bool = True
    prior_to_posterior: bool = True
    normalisation: str = "oracle"
    own_channel: float = 0.0
    neighbours: bool = added(False)
    wrap_states: bool = added(False)
    max_crest: float = added(0.0)
    sinusoids: bool = added(False)
    state_mean: tuple[float, ...] = added(())
    state_std: tuple[float, ...] = added(())
    reading_mean: tuple[float, ...] = added(())
    reading_std: tuple[float, ...] = added(())

    def __post_init__(self) -> None:
        require_at_least(self, 1, "width", "ffn_width", "heads", "slots", "patch_length")
        require_at_least(self, 1, "window", "max_channels", "max_states", "intra_blocks")
        require_at_least(self, 1, "patch_blocks", "reconstruction_blocks", "summary_layers")
        require_at_least(self, 0, "own_channel", "max_crest")
        rule = f"a multiple of heads={self.heads}"
        require(self.width % self.heads == 0, "width", rule, self.width)
        rule = f"a divisor of window={self.window}"
        require(self.window % self.patch_length == 0, "patch_length", rule, self.patch_length)
        require(0 <= self.dropout < 1, "dropout", "at least 0 and below 1", self.dropout)
        require_one_of(self, "activation", ("gelu", "relu"))
        require_one_of(self, "precision", PRECISIONS)
        require_one_of(self, "normalisation", (*STATISTICS, "mixed"))

    @property
    def dtype(self) -> str:
        """That of the activations."""
        return "bfloat16" if self.precision == "bfloat16" else "float32"
