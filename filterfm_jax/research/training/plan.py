"""Fits a config to the devices at hand, and builds its task."""

import dataclasses
import logging

import jax

from filterfm_jax.core.config import CoreConfig
from filterfm_jax.interface.contract import Params
from filterfm_jax.legacy.network.config import StreamingConfig
from filterfm_jax.model.storage import read_model
from filterfm_jax.paper.config import KEPT_STATISTICS, PaperConfig
from filterfm_jax.paper.network import converted, deepened
from filterfm_jax.research.baselines.config import BaselineConfig
from filterfm_jax.research.training.baseline_task import BaselineTask
from filterfm_jax.research.training.config import TrainConfig
from filterfm_jax.research.training.core_task import CoreTask
from filterfm_jax.research.training.legacy.choice import legacy_task
from filterfm_jax.research.training.mixture_task import MixtureTask
from filterfm_jax.research.training.paper_task import PaperTask
from filterfm_jax.research.training.task import Task
from filterfm_jax.store.settings import settings_of
from filterfm_jax.systems.corpus import CorpusSize
from filterfm_jax.systems.everyday.streams import EverydaySize
from filterfm_jax.systems.long_flows import LongSize
from filterfm_jax.systems.mixture import Mixture
from filterfm_jax.systems.streams import PoolSize

_log = logging.getLogger(__name__)


def has_bfloat16(device: object) -> bool:
    """NVIDIA's cards have it, and cuDNN's fused attention, from compute capability 8."""
    major = str(getattr(device, "compute_capability", "")).partition(".")[0]
    return major.isdigit() and int(major) >= 8


def fit_to_devices(config: TrainConfig, devices: int, bfloat16: bool) -> TrainConfig:
    """Rounds the batch up to what the devices can share, and picks the number format."""
    multiple = devices * config.accumulation
    batch_size = -(-config.batch_size // multiple) * multiple
    if batch_size != config.batch_size:
        _log.warning(
            "batch_size rounded up from %d to %d, a multiple of %d devices x %d accumulations.",
            *(config.batch_size, batch_size, devices, config.accumulation),
        )
    if isinstance(config.model, BaselineConfig | CoreConfig):
        return dataclasses.replace(config, batch_size=batch_size)
    half = bfloat16 and config.gpu_bfloat16
    rounded = config.cpu_bfloat16 and jax.default_backend() == "cpu"
    head_size = config.model.width // config.model.heads
    model = dataclasses.replace(
        config.model,
        precision="bfloat16" if half else "bfloat16_products" if rounded else "float32",
        # cuDNN's kernel takes 16-bit heads whose size is a multiple of 8, up to 128.
        fused_attention=half and config.fused_attention and head_size % 8 == 0 and head_size <= 128,
        remat=config.remat,
    )
    return dataclasses.replace(config, batch_size=batch_size, model=model)


def make_task(config: TrainConfig) -> Task:
    match config.model, config.data:
        case PaperConfig() as network, CorpusSize() | LongSize() as size:
            return PaperTask(config, network, size)
        case PaperConfig() as network, Mixture() as mixture:
            return MixtureTask(config, network, mixture)
        case CoreConfig() as model, EverydaySize() as everyday:
            return CoreTask(config, model, everyday, starting_params(config))
        case BaselineConfig() as baseline, CorpusSize() as size:
            return BaselineTask(config, baseline, size)
        case StreamingConfig() as network, PoolSize() as pool:
            return legacy_task(config, network, pool)
    raise ValueError("model and data belong to different presets.")


def starting_params(config: TrainConfig) -> Params | None:
    """The weights that `init_from` names, if it names any."""
    if not config.init_from:
        return None
    stored = read_model(config.init_from)
    if isinstance(config.model, BaselineConfig):
        raise ValueError("init_from takes a model, and so is not for a baseline.")
    theirs, ours = (settings_of(x, whole=True) for x in (stored.config, config.model))
    free = {"dropout", "postfilter", "normalisation", "sinusoids", *KEPT_STATISTICS}
    free |= {"max_crest", "wrap_states"}
    if shallow := theirs.get("reconstruction_blocks") == 1 and theirs["prior_to_posterior"]:
        free |= {"reconstruction_blocks", "neighbours"}
    changes = [f"model.{key}" for key in ours if key not in free and theirs.get(key) != ours[key]]
    if changes:
        raise ValueError(f"init_from={config.init_from} differs in {', '.join(changes)}.")
    if isinstance(config.model, PaperConfig):
        blocks = config.model.reconstruction_blocks
        params = deepened(stored.params, blocks) if shallow else stored.params
        return converted(params, config.model.normalisation)
    if config.preset != "postfilter":
        return {name: x for name, x in stored.params.items() if name != "postfilter"}
    same = theirs.get("postfilter") == ours.get("postfilter")
    return {"postfilter": stored.params["postfilter"]} if same else None


def describe(config: TrainConfig, task: Task) -> dict[str, object]:
    shapes = jax.eval_shape(task.init_params, jax.random.key(0))
    return {
        "preset": config.preset,
        "parameters": sum(leaf.size for leaf in jax.tree.leaves(shapes)),
        "steps": task.total_steps,
        "batch_size": config.batch_size,
        "precision": getattr(config.model, "precision", "float32"),
        "compiled_shapes": len(config.buckets) or 1,
        **task.describe(),
    }
