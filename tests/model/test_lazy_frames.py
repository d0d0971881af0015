"""Polars, Dask and Spark give pandas' numbers. The clusters are real, and on this machine."""

import os
import shutil
import signal
import sys
import time

import dask.dataframe as dd
import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from distributed import Client, LocalCluster
from fleet_logs import assert_same, log, with_long_ids

from filterfm_jax.model import lazy_frames

pytestmark = pytest.mark.slow

LOG = log(12).assign(note="text")
SHUFFLED = LOG.sample(frac=1, random_state=0).reset_index(drop=True)
OPTIONS = {"time": "t", "group": "id", "rate": True, "health": True}


@pytest.fixture(scope="module")
def expected(model):
    return model.filter_frame(LOG, **OPTIONS)


def test_a_lazy_frame_is_filtered_in_batches(model, expected, monkeypatch):
    monkeypatch.setattr(lazy_frames, "_BATCH_ROWS", 40)
    found = model.filter_frame(pl.from_pandas(LOG).lazy(), **OPTIONS)
    assert isinstance(found, pl.LazyFrame)
    assert found.collect_schema() == found.collect().schema
    assert_same(found.collect().to_pandas(), expected, 1e-4)
    late = found.filter(pl.col("a") > 0).select("b_est").head(9).collect()
    assert list(late["b_est"]) == pytest.approx(list(expected["b_est"][LOG["a"] > 0][:9]), abs=1e-4)
    smooth = model.filter_frame(pl.from_pandas(LOG).lazy(), group="id", smooth=True).collect()
    assert_same(smooth.to_pandas(), model.filter_frame(LOG, group="id", smooth=True))
    with pytest.raises(Exception, match="Time goes backwards in the series"):
        model.filter_frame(pl.from_pandas(SHUFFLED).lazy(), **OPTIONS).collect()


def test_long_ids_stay_apart_beside_a_missing_one(model, expected):
    frame = pl.from_pandas(given := with_long_ids(LOG))
    for found in (
        model.filter_frame(frame, **OPTIONS),
        model.filter_frame(frame.lazy(), **OPTIONS).collect(),
        model.advance_frame(None, frame, **OPTIONS)[1],
        model.filter_frame(dd.from_pandas(given, 2), **OPTIONS).compute().sort_index(),
    ):
        np.testing.assert_allclose(found["a_est"], expected["a_est"], atol=1e-4)


def test_an_error_upstream_is_raised_and_a_polars_that_hides_it_is_refused(model, monkeypatch):
    frame = pl.from_pandas(LOG).lazy().with_columns(pl.col("note").cast(pl.Float64))
    with pytest.raises(Exception, match="conversion from `str` to `f64` failed"):
        model.filter_frame(frame, **OPTIONS).collect()
    monkeypatch.setattr(pl, "__version__", "1.37.0")
    with pytest.raises(ImportError, match=r"needs Polars 1\.37\.1 or later"):
        model.filter_frame(frame, **OPTIONS)


def test_mistakes_are_named_before_any_row_is_read(model):
    def unread(partition):
        raise AssertionError

    frame = dd.from_pandas(LOG, 2).map_partitions(unread, meta=LOG[:0])
    assert "a_est" in model.filter_frame(frame, group="id").columns
    for options, message in (
        ({"time": "when"}, "no column 'when'"),
        ({"max_rate": -1}, "max_rate must be"),
        ({"every": "1s"}, "need a table in memory"),
    ):
        with pytest.raises(ValueError, match=message):
            model.filter_frame(frame, **options)
    with pytest.raises(ValueError, match="Dask keeps no order of rows"):
        model.filter_frame(frame.drop(columns="t"))


def test_dask_outlives_a_killed_worker_and_loads_no_jax(model, expected, tmp_path):
    def dying(partition, partition_info=None):
        if partition_info and partition_info["number"] == 3 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            time.sleep(0.2)
            os.kill(os.getpid(), signal.SIGKILL)
        return partition

    jax.jit(model.filter)(LOG[["a"]].to_numpy())  # What this caches must stay behind.
    assert model.config.predictors
    local = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        Client(cluster) as client,
    ):
        found = model.filter_frame(dd.from_pandas(SHUFFLED, 6), **OPTIONS)
        computed = found.map_partitions(dying, meta=found).compute()
        assert (tmp_path / "died").exists()
        assert list(computed.dtypes) == list(found.dtypes)
        assert_same(computed, expected)
        client.wait_for_workers(2, 60)
        loaded = client.run(lambda: {"jax", "filterfm_jax.core.native._core"} & set(sys.modules))
        assert set.union(*loaded.values()) == {"filterfm_jax.core.native._core"}


@pytest.mark.skipif(not shutil.which("java"), reason="Spark needs Java, which is not installed.")
def test_spark_in_local_mode(model, expected, tmp_path, monkeypatch):
    from pyspark.sql import SparkSession

    monkeypatch.setenv("PYSPARK_PYTHON", sys.executable)
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    # Java's optimising compiler would take longer than the job does.
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)  # Spark would keep Ctrl-C for good.
    names = {"t": "read.at", "id": "tag `id`", "a": "imu.a"}
    frame = with_long_ids(SHUFFLED).assign(t=SHUFFLED["t"].dt.tz_localize("UTC"), day=SHUFFLED["t"])
    frame.assign(row=LOG.sample(frac=1, random_state=0).index).rename(columns=names).to_parquet(
        "log.parquet", coerce_timestamps="us"
    )
    with (
        SparkSession.builder.master("local[2]")
        .config("spark.ui.enabled", False)
        .config("spark.sql.shuffle.partitions", 3)
        .config("spark.sql.session.timeZone", "Europe/Paris")
        .getOrCreate() as spark
    ):
        given = spark.read.parquet("log.parquet").repartition(3)
        assert [dict(given.dtypes)[x] for x in ("read.at", "day")] == ["timestamp", "timestamp_ntz"]
        options = OPTIONS | {"time": "read.at", "group": names["id"], "columns": ["imu.a", "b"]}
        found = model.filter_frame(given, **options)
        assert found.schema["imu.a_fault"].dataType.typeName() == "string"
        found.write.parquet("out")
    found = pd.read_parquet("out", dtype_backend="numpy_nullable").sort_values("row")
    assert list(found["day"]) == list(LOG["t"])
    assert list(pd.to_datetime(found["read.at"], utc=True)) == list(LOG["t"].dt.tz_localize("UTC"))
    assert found[names["id"]].array.equals(with_long_ids(LOG)["id"].array)
    for name in ("a_est", "a_rate", "a_health"):
        np.testing.assert_allclose(found[f"imu.{name}"].astype(float), expected[name], atol=1e-4)


def test_sparks_batches_are_cut_only_between_series(monkeypatch):
    import pyarrow as pa

    monkeypatch.setattr(lazy_frames, "_BATCH_ROWS", 50)
    batches = pa.Table.from_pandas(LOG.sort_values("id")).to_batches(70)
    tables = [x.to_pandas() for x in lazy_frames._whole_series(batches, ["id"])]
    assert len(tables) > 5
    assert list(pd.concat([x["id"].value_counts() for x in tables])) == [120] * 12
