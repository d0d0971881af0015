"""Picks the task that a stored run of `v1`, `v2` or `v3` began with."""

from filterfm_jax.legacy.network.config import StreamingConfig
from filterfm_jax.research.training.config import TrainConfig
from filterfm_jax.research.training.legacy.first_task import FirstRevisionTask
from filterfm_jax.research.training.legacy.postfilter_task import PostfilterTask
from filterfm_jax.research.training.legacy.windows_task import WindowsTask
from filterfm_jax.research.training.task import Task
from filterfm_jax.systems.streams import PoolSize


def legacy_task(config: TrainConfig, network: StreamingConfig, pool: PoolSize) -> Task:
    if config.preset == "postfilter":
        return PostfilterTask(config, network, pool)
    return (FirstRevisionTask if network.revision == 1 else WindowsTask)(config, network, pool)
