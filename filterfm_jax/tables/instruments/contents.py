"""What the readers share: their libraries, and the shape of what they give."""

import importlib
from collections.abc import Callable, Iterable, Mapping
from types import ModuleType
from typing import NamedTuple

import numpy as np
import pandas as pd

from filterfm_jax.tables.omissions import Omissions
from filterfm_jax.tables.preamble import TIME


class Contents(NamedTuple):
    """A loaded table may have more omissions of its own."""

    tables: Mapping[str, Callable[[], pd.DataFrame]]
    left_out: Omissions


def library(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"This format needs {name.partition('.')[0]}: pip install 'filterfm-jax[formats]'."
        ) from error


def named(name: str, unit: str) -> str:
    return f"{name.strip()} [{unit.strip()}]" if unit.strip() else name.strip()


def framed(
    columns: Iterable[tuple[str, np.ndarray]], seconds: np.ndarray | None = None
) -> pd.DataFrame:
    """A name that comes again gets its column's number."""
    table = {} if seconds is None else {TIME: seconds}
    for number, (name, values) in enumerate(columns, 1):
        if values.dtype.kind in "iuf":
            values = values.astype(values.dtype.newbyteorder("="), copy=False)
        table[f"{name or 'column'}_{number}" if name in table or not name else name] = values
    return pd.DataFrame(table)
