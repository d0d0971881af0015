"""What a fleet costs: the command on Parquet, Dask and Spark, against `filter` on arrays.

Each series is one channel. The rows are in time order, with the series interleaved, as logs are.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import filterfm_jax as ffm
from filterfm_jax.research.report import markdown_table

_ROWS_PER_FILE = 100


def _written(folder: Path, series: int, rows: int) -> np.ndarray:
    """Also gives the readings, as [series, rows, 1]."""
    rng, y = np.random.default_rng(0), np.empty((series, rows, 1))
    paces = rng.uniform(0.01, 0.2, series)
    folder.mkdir()
    for first in range(0, rows, _ROWS_PER_FILE):
        t = np.arange(first, min(first + _ROWS_PER_FILE, rows))
        part = np.sin(t[:, None] * paces) + 0.2 * rng.standard_normal((len(t), series))
        y[:, t, 0], names = part.T, np.tile(np.arange(series), len(t))
        table = pd.DataFrame({"t": t.repeat(series), "id": names, "y": part.ravel()})
        table.to_parquet(folder / f"part.{first // _ROWS_PER_FILE}.parquet")
    return y


def _command(source: Path, output: Path, *flags: str) -> tuple[float, float, float]:
    """Its CPU seconds, its seconds on two threads, and its peak memory in MB."""
    command = [sys.executable, "-m", "filterfm_jax.cli", "filter", str(source), "-o", str(output)]
    began, env = time.monotonic(), os.environ | {"OMP_NUM_THREADS": "2"}
    process = subprocess.Popen([*command, "--group", "id", *flags], env=env)
    _, status, used = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError("The command failed.")
    return used.ru_utime + used.ru_stime, time.monotonic() - began, used.ru_maxrss / 1024


def _dask(model: ffm.Model, source: Path, output: Path) -> float:
    import dask.dataframe as dd
    from distributed import Client, LocalCluster

    local = LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None)
    with local as cluster, Client(cluster):
        began = time.monotonic()
        model.filter_frame(dd.read_parquet(source), "t", "id").to_parquet(output)
        return time.monotonic() - began


def _spark(model: ffm.Model, source: Path, output: Path) -> float:
    from pyspark.sql import SparkSession

    os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    builder = SparkSession.builder.master("local[2]").config("spark.ui.enabled", False)
    with builder.getOrCreate() as spark:
        began = time.monotonic()
        model.filter_frame(spark.read.parquet(str(source)), "t", "id").write.parquet(str(output))
        return time.monotonic() - began


def _difference(output: Path, expected: pd.DataFrame) -> float:
    found = pd.read_parquet(output, filters=[("id", "<=", expected["id"].max())])
    ours, theirs = (x.sort_values(["id", "t"])[expected.columns] for x in (found, expected))
    return float(np.abs(ours.to_numpy() - theirs.to_numpy()).max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=10_000)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--longer", type=int, default=10, help="a factor on the rows; 0 skips it")
    options, model = parser.parse_args(), ffm.load()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        source, output = folder / "in", folder / "out.parquet"
        y, began = _written(source, options.series, options.rows), time.process_time()
        model.filter(y)
        bare, millions = time.process_time() - began, y.size / 1e6
        cpu, seconds, memory = _command(source, output)
        expected = model.filter_frame(
            pd.read_parquet(source, filters=[("id", "<", 200)]), "t", "id"
        )
        model.save_state(model.init(1), folder / "state")
        rows = [
            ("filter on arrays: CPU seconds per million values", bare / millions),
            ("the command: CPU seconds per million values", cpu / millions),
            ("the command: CPU time / that of filter", cpu / bare),
            ("the command: seconds on two threads", seconds),
            ("the command: peak memory, MB", memory),
            (
                "the command: largest difference from pandas, 200 series",
                _difference(output, expected),
            ),
            ("one channel's state, kB", (folder / "state").stat().st_size / 1e3),
        ]
        for label, run in (("Dask", _dask), ("Spark", _spark)):
            rows += [
                (f"{label}: time / the command's", run(model, source, folder / label) / seconds),
                (f"{label}: largest difference from pandas", _difference(folder / label, expected)),
            ]
        if options.longer:
            del y
            _written(folder / "longer", options.series, options.longer * options.rows)
            later = _command(folder / "longer", output)[2]
            rows += [(f"peak memory at {options.longer} times the rows / before", later / memory)]
    print(markdown_table(("measure", "value"), rows))


if __name__ == "__main__":
    main()
