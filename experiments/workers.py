"""Runs this command as several processes on one machine, each pinned to its own cores.

On CPUs this trains faster than several devices in one process, which share one pool of threads
and wait for each other at every small kernel.
"""

import os
import signal
import socket
import subprocess
import sys
import threading
import time

_MARK = "FILTERFM_WORKER"


def available(wanted: int) -> int:
    """How many workers this machine can pin."""
    return min(wanted, len(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else 1


def launch(module: str, count: int) -> int:
    """Starts `count` workers on loopback, waits for them, and returns an exit status."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [sys.executable, "-m", module, *sys.argv[1:], f"--coordinator={address}"]
    cores = sorted(os.sched_getaffinity(0))
    workers = []
    for index in range(count):
        share = cores[index * len(cores) // count : (index + 1) * len(cores) // count]
        os.sched_setaffinity(0, share)  # The worker inherits it from its very first thread.
        workers.append(
            subprocess.Popen(
                [*command, f"--num_processes={count}", f"--process_id={index}"],
                env={**os.environ, _MARK: "1"},
                stdin=subprocess.PIPE,
            )
        )
    os.sched_setaffinity(0, cores)

    def pass_on(number: int, frame: object) -> None:
        for worker in workers:
            worker.terminate()

    signal.signal(signal.SIGTERM, pass_on)
    signal.signal(signal.SIGINT, pass_on)
    while True:
        codes = [worker.poll() for worker in workers]
        if any(codes) or None not in codes:
            return int(any(codes))
        time.sleep(0.2)


def follow_launcher() -> None:
    """In a worker, exits as soon as the launcher has gone, even by `kill -9`."""

    def watch() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(1)

    if _MARK in os.environ:
        threading.Thread(target=watch, daemon=True).start()
