"""Trains a model: python -m experiments.train --config=configs/main.py [--config.KEY=VALUE]."""

import json
import logging
import signal
import sys

import jax
from absl import flags

from experiments import launch, workers
from experiments.timing.forecast import forecast
from filterfm_jax.research.training import loop, plan
from filterfm_jax.research.training.config import TrainConfig
from filterfm_jax.research.training.workdir import check_settings

DRY_RUN = flags.DEFINE_bool("dry_run", False, "Print the run's size as JSON, and train nothing.")
DISTRIBUTED = flags.DEFINE_bool("distributed", False, "Join the processes of a Slurm or MPI job.")
COORDINATOR = flags.DEFINE_string("coordinator", None, "HOST:PORT of process 0, without Slurm.")
NUM_PROCESSES = flags.DEFINE_integer("num_processes", None, "With --coordinator: how many.")
PROCESS_ID = flags.DEFINE_integer("process_id", None, "With --coordinator: which this is.")


def join_processes() -> None:
    """Must run before JAX does any work."""
    if COORDINATOR.value:
        if NUM_PROCESSES.value is None or PROCESS_ID.value is None:
            raise ValueError("--coordinator needs --num_processes and --process_id.")
        workers.follow_launcher()
        jax.distributed.initialize(
            COORDINATOR.value,
            NUM_PROCESSES.value,
            PROCESS_ID.value,
            coordinator_bind_address=COORDINATOR.value,  # JAX's default is every interface.
            cluster_detection_method="deactivate",
        )
    elif DISTRIBUTED.value:
        jax.distributed.initialize()
    # That installs a catcher which only takes note, so a stop before the first step would be lost.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def main() -> None:
    config = TrainConfig.from_dict(launch.CONFIG.value.to_dict())
    folder = launch.workdir()
    join_processes()
    if jax.process_index() > 0:
        logging.getLogger("filterfm_jax").setLevel(logging.ERROR)
    platform = jax.default_backend()
    alone_on_cpu = platform == "cpu" and jax.device_count() == 1 and not COORDINATOR.value
    processes = workers.available(config.cpu_workers) if alone_on_cpu else 1
    devices = processes * jax.device_count()
    config = plan.fit_to_devices(config, devices, plan.has_bfloat16(jax.local_devices()[0]))
    task = plan.make_task(config)
    plan.starting_params(config)  # Refuses a wrong init_from before any work.
    if DRY_RUN.value:
        print(json.dumps({**plan.describe(config, task), "devices": devices}, indent=2))
        return
    if not COORDINATOR.value and jax.process_index() == 0:  # Not again in every worker.
        logging.getLogger("filterfm_jax").info(forecast(config, task))
    if processes > 1:
        check_settings(folder, config)
        task.prepare()  # Once, on every core, and not in each worker.
        del task
        sys.exit(workers.launch("experiments.train", processes))
    else:
        loop.train(config, task, folder)


if __name__ == "__main__":
    launch.run(main)
