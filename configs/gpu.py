"""The paper at full size on one GPU. See docs/gpu.md.

    python -m experiments.gpu --config=configs/gpu.py --workdir=DIR

`:smoke` runs every part at a tiny size on a CPU. Neither needs ml-collections.
"""

import dataclasses
from pathlib import Path

from configs import main
from configs.recipe import variant_of
from experiments.gpu.settings import GpuStudy
from filterfm_jax.paper.config import PaperConfig


def full() -> GpuStudy:
    # A checkpoint is 240 MB, and the time limit saves one anyway.
    train = dataclasses.replace(main.full(), checkpoint_every=15_120, log_every=500, cpu_workers=1)
    return GpuStudy(train=train, flows="flows.npz")


def smoke() -> GpuStudy:
    model = PaperConfig(width=8, ffn_width=8, heads=2, cross_scale=False, intra_blocks=1)
    model = dataclasses.replace(model, variable_interaction=False)
    train = dataclasses.replace(main.smoke(), model=model, steps=60, checkpoint_every=10)
    return GpuStudy(
        train=dataclasses.replace(train, validate_every=20),
        flows=str(Path(__file__).with_name("gpu-smoke-flows.npz")),
        checked_system="tracking",
        timed_systems=("tracking",),
        members=50,
        trajectories=2,
        large_batch=2,
        timed_steps=2,
        normalisations=("oracle",),
    )


def get_config(variant: str = "") -> GpuStudy:
    return variant_of({"": full, "smoke": smoke}, variant)
