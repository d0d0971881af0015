"""An experiment's folder: results.json, which lets finished cells be skipped, and its report."""

import dataclasses
import hashlib
import json
import logging
import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from jaxtyping import PyTree

from filterfm_jax.store import formats
from filterfm_jax.store.atomic import staged

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT_VERSION = 1

Cell = dict[str, PyTree]
"""A result and its labels, as JSON holds them."""

_log = logging.getLogger("filterfm_jax.experiments")


def digest(settings: object) -> str:
    text = json.dumps(settings, sort_keys=True, default=dataclasses.asdict)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _strict(value: PyTree) -> PyTree:
    """JSON has no NaN or infinity; they become null."""
    if isinstance(value, dict):
        return {key: _strict(x) for key, x in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(x) for x in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def read_cells(path: Path) -> tuple[list[Cell], list[Cell]]:
    """The current cells of a results.json, and the superseded ones."""
    try:
        stored = json.loads(path.read_text(encoding="utf-8"))
        version, cells = stored["format_version"], (stored["cells"], stored["superseded"])
        sound = all("digest" in cell for cell in cells[0] + cells[1])
    except (KeyError, TypeError, ValueError):
        sound = False
    if not sound:
        raise ValueError(f"{path} is not an experiment's results.")
    return formats.upgraded(cells, version, (), path)


class Ledger:
    """Cells of earlier settings move to "superseded" when a run ends, so no result is lost."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._path = folder, folder / "results.json"
        self._known: dict[str, Cell] = {}
        self._used: dict[str, Cell] = {}
        if self._path.exists():
            current, superseded = read_cells(self._path)
            self._known = {cell["digest"]: cell for cell in current + superseded}
        folder.mkdir(parents=True, exist_ok=True)

    def cell(self, labels: Cell, settings: object, compute: Callable[[], Cell]) -> Cell:
        """`labels` holds "protocol" (oracle or causal) and "setting" (paper or tuned)."""
        key = digest([labels, settings])
        if key not in self._known:
            _log.info("Working on %s.", ", ".join(map(str, labels.values())))
            try:
                found = compute()
            except FloatingPointError as error:
                found = {"diverged": True, "reason": str(error)}
            self._known[key] = _strict({**labels, **found, "digest": key})
            self._save(list(self._known.values()), [])
        self._used[key] = self._known[key]
        return self._known[key]

    def _save(self, cells: list[Cell], superseded: list[Cell]) -> None:
        record = {"format_version": FORMAT_VERSION, "cells": cells, "superseded": superseded}
        with staged(self._path) as scratch:
            scratch.write_text(json.dumps(record) + "\n", encoding="utf-8")

    def figure(self, name: str, figure: "Figure") -> None:
        with staged(self.folder / f"{name}.png") as scratch:
            figure.savefig(scratch, dpi=110)

    def finish(self, *sections: str) -> None:
        """Writes results.md, and prints it."""
        older = [cell for key, cell in self._known.items() if key not in self._used]
        self._save(list(self._used.values()), older)
        with staged(self.folder / "results.md") as scratch:
            scratch.write_text("\n".join(sections), encoding="utf-8")
        print(*sections, sep="\n")


def shown(cell: Cell, key: str, spread: str = "") -> str:
    """A cell's number for a table, with the number under `spread` after a ± sign."""
    if cell.get("diverged"):
        return "diverged"
    if cell.get(key) is None:
        return "n/a"
    return f"{cell[key]:#.3g}".rstrip(".") + (f" ± {cell[spread]:.2g}" if spread in cell else "")


def average_and_wins(table: dict[str, dict[str, Cell]], method: str) -> tuple[str, int]:
    """Table 1's Average and 1st Count, from cells by method and then by system."""
    own = {system: cell["rmse"] for system, cell in table[method].items() if "rmse" in cell}
    best = {s: min(row[s].get("rmse", math.inf) for row in table.values()) for s in own}
    diverged = any(cell.get("diverged") for cell in table[method].values())
    mean = {"rmse": sum(own.values()) / len(own) if own else None, "diverged": diverged}
    return shown(mean, "rmse"), sum(own[system] == best[system] for system in own)
