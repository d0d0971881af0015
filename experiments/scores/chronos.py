"""A pretrained forecaster as a peer: Chronos-Bolt's one-step forecast, corrected by the reading."""

import numpy as np
from jaxtyping import Float

NAME = "amazon/chronos-bolt-tiny"
_CONTEXT = 512
_BATCH = 256

Table = Float[np.ndarray, "steps channels"]


def chronos_bolt(y: Table, noise_std: Float[np.ndarray, "channels"]) -> Table:
    """Told the true noise level, it moves each reading by the share of its miss that is noise."""
    try:
        import torch
        from chronos import BaseChronosPipeline
    except ImportError as error:
        raise ImportError("Chronos needs an extra: pip install 'filterfm-jax[peers]'.") from error
    pipeline, z = BaseChronosPipeline.from_pretrained(NAME), (y - y[0]) / noise_std
    padded = np.pad(z, ((_CONTEXT, 0), (0, 0)), constant_values=np.nan)
    pasts = np.lib.stride_tricks.sliding_window_view(padded, _CONTEXT, axis=0)[1:-1]
    forecast = np.zeros_like(z)
    for channel, first in np.ndindex(z.shape[1], -(-len(pasts) // _BATCH)):
        rows = slice(first * _BATCH, (first + 1) * _BATCH)
        context = torch.tensor(pasts[rows, channel], dtype=torch.float32)
        median, _ = pipeline.predict_quantiles(context, prediction_length=1, quantile_levels=[0.5])
        forecast[1:][rows, channel] = median[:, 0, 0].numpy()
    variance, estimate = np.full(z.shape[1], 2.0), np.empty_like(z)
    for step, miss in enumerate(z - forecast):
        estimate[step] = z[step] - miss / np.maximum(variance, 1)
        variance += (miss**2 - variance) / min(step + 5, 300)
    return estimate * noise_std + y[0]
