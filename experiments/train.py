"""Trains a model: python -m experiments.train --config=configs/main.py [--config.KEY=VALUE]."""

import json
import os
from pathlib import Path

import jax
from absl import flags

from experiments import launch
from filterfm_jax.training import loop, plan
from filterfm_jax.training.config import TrainConfig

DRY_RUN = flags.DEFINE_bool("dry_run", False, "Print the run's size as JSON, and train nothing.")
DISTRIBUTED = flags.DEFINE_bool("distributed", False, "Join the processes of a Slurm or MPI job.")
COORDINATOR = flags.DEFINE_string("coordinator", None, "HOST:PORT of process 0, without Slurm.")
NUM_PROCESSES = flags.DEFINE_integer("num_processes", None, "With --coordinator: how many.")
PROCESS_ID = flags.DEFINE_integer("process_id", None, "With --coordinator: which this is.")


def start_devices(config: TrainConfig) -> None:
    """Must run before JAX does any work."""
    chosen = jax.config.jax_num_cpu_devices > 0 or "device_count" in os.environ.get("XLA_FLAGS", "")
    if COORDINATOR.value:
        if NUM_PROCESSES.value is None or PROCESS_ID.value is None:
            raise ValueError("--coordinator needs --num_processes and --process_id.")
        jax.distributed.initialize(
            COORDINATOR.value,
            NUM_PROCESSES.value,
            PROCESS_ID.value,
            coordinator_bind_address=COORDINATOR.value,  # JAX's default is every interface.
            cluster_detection_method="deactivate",
        )
    elif DISTRIBUTED.value:
        jax.distributed.initialize()
    elif not chosen:
        jax.config.update("jax_num_cpu_devices", config.cpu_devices)


def main() -> None:
    config = TrainConfig.from_dict(launch.CONFIG.value.to_dict())
    start_devices(config)
    config = plan.fit_to_devices(config, jax.default_backend(), jax.device_count())
    task = plan.make_task(config)
    if DRY_RUN.value:
        plan.starting_params(config)
        print(json.dumps(plan.describe(config, task), indent=2))
    else:
        loop.train(config, task, Path(launch.WORKDIR.value or launch.default_workdir()))


if __name__ == "__main__":
    launch.run(main)
