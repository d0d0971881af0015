"""What the readers share: their libraries, and the shape of their tables."""

import importlib
from collections.abc import Callable, Mapping
from types import ModuleType

import numpy as np
import pandas as pd

Tables = Mapping[str, Callable[[], pd.DataFrame]]
TIME = "time [s]"


def library(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"This format needs {name.partition('.')[0]}: pip install 'filterfm-jax[formats]'."
        ) from error


def named(name: str, unit: object) -> str:
    text = unit.decode(errors="replace") if isinstance(unit, bytes) else str(unit or "")
    return f"{name.strip()} [{text.strip()}]" if text.strip() else name.strip()


def sampled(
    columns: list[tuple[str, np.ndarray]], rate: float | None, start: float = 0.0
) -> pd.DataFrame:
    """A name that comes again gets its column's number."""
    table: dict[str, np.ndarray] = {}
    if columns and rate and 0 < rate < np.inf:
        table[TIME] = start + np.arange(len(columns[0][1])) / rate
    for number, (name, values) in enumerate(columns, 1):
        plain = values.astype(values.dtype.newbyteorder("="), copy=False)
        table[f"{name or 'column'}_{number}" if name in table or not name else name] = plain
    return pd.DataFrame(table)
