"""Injects faults into real logs, and counts what `health=True` catches and what it invents.

`--pvanalytics` is the folder `pvanalytics/data` of that package's wheel, whose logs are NREL's.
"""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import filterfm_jax as ffm
from filterfm_jax.research.report import markdown_table

ROWS, PLACES = 48, 10
FAULTS: dict[str, Callable[[np.ndarray, float], np.ndarray]] = {
    "stuck": lambda x, size: 0 * x + x[0],
    "spike": lambda x, size: x + 2 * size * (np.arange(ROWS) == ROWS // 2),
    "offset": lambda x, size: x + 0.7 * size,
    "drift": lambda x, size: x + size * np.linspace(0, 1, ROWS),
    "noisy": lambda x, size: x + 0.3 * size * np.random.default_rng(0).normal(size=ROWS),
    "none": lambda x, size: x,
}
_MODULES = "module_temp_1__781", "module_temp_2__782", "module_temp_3__783"
_UNTOUCHED = (
    "serf_west_15min",
    "nrel_RSF_II",
    "snow_data",
    "rmis_weather_data",
    "irradiance_RMIS_NREL",
)
_LABELLED = {
    "ac_power_inv_2173_stale_data": "stale_data_mask",
    "ac_power_inv_7539_outliers": "outlier",
}


def injected(model: ffm.Model, logs: dict[str, np.ndarray]) -> Iterator[tuple]:
    """Column 0 gets each fault in turn, with either sign, from a quarter of the way in."""
    for name, fault in FAULTS.items():
        counts = []
        for y in logs.values():
            found = []
            for n, first in enumerate(np.linspace(len(y) // 4, len(y) - ROWS, PLACES).astype(int)):
                faulty, part = y[: first + ROWS].copy(), slice(first, None)
                faulty[part, 0] = fault(faulty[part, 0], np.nanstd(y[:, 0]) * (-1) ** n)
                estimate = model.filter(faulty, health=True)
                flagged = np.isin(estimate.health[part], (3, 4))
                named, others = (estimate.fault[part, 0] == name).any(), flagged[:, 1:].any()
                found.append([flagged[:, 0].any(), named, flagged[-1, 0], others])
            counts.append(np.sum(found, axis=0))
        yield name, *(int(x[0]) for x in counts), *map(int, np.sum(counts, axis=0)[1:])


def _flags(model: ffm.Model, y: np.ndarray) -> np.ndarray:
    return np.isin(model.filter(y, health=True).health, (3, 4))


def untouched(model: ffm.Model, folder: Path) -> Iterator[tuple]:
    for name in _UNTOUCHED:
        log = pd.read_csv(folder / f"{name}.csv", index_col=0, parse_dates=True)
        flags = _flags(model, log.select_dtypes("number").to_numpy(float))
        days = (log.index[-1] - log.index[0]) / pd.Timedelta(days=1)
        alarms = (flags[1:] & ~flags[:-1]).sum()
        yield name, flags.shape[1], alarms / flags.shape[1] / days, flags.mean()


def labelled(model: ffm.Model, folder: Path) -> Iterator[tuple]:
    for name, column in _LABELLED.items():
        log = pd.read_csv(folder / f"{name}.csv")
        flags, marks = _flags(model, log["value_normalized"].to_numpy()), log[column].to_numpy(bool)
        yield name, *(int(x.sum()) for x in (marks, marks & flags, flags & ~marks))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weather", type=Path, required=True, help="weather_station.csv")
    parser.add_argument("--pvanalytics", type=Path, required=True, help="a folder of its logs")
    options, model = parser.parse_args(), ffm.load()
    weather = pd.read_csv(options.weather)[
        ["x_air_temp", "x_radiation", "x_soil_temp", "x_humidity"]
    ]
    plant = pd.read_csv(options.pvanalytics / "serf_west_15min.csv")
    logs = {
        "air": weather.to_numpy(),
        "module": plant[[*_MODULES, "ambient_temp__780", "poa_irradiance__771"]].to_numpy(),
    }
    header = (
        "fault",
        *(f"caught in {x}, of {PLACES}" for x in logs),
        "named right",
        "flagged at its end",
        "another channel flagged",
    )
    print(markdown_table(header, injected(model, logs)))
    print(
        markdown_table(
            ("log", "tags", "alarms per tag and day", "share of rows flagged"),
            untouched(model, options.pvanalytics),
        )
    )
    print(
        markdown_table(
            ("log", "labelled rows", "of those flagged", "others flagged"),
            labelled(model, options.pvanalytics),
        )
    )


if __name__ == "__main__":
    main()
