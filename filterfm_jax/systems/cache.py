"""Simulated arrays, kept on disk under a name that spells out everything they depend on."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from filterfm_jax.process.caches import cache_root
from filterfm_jax.store.atomic import staged

_VERSION = 2  # Raise it whenever a generator's output changes.


def cached(name: str, build: Callable[[], Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Memory-maps the arrays stored as `name`, after building them if they are not there."""

    def write(folder: Path) -> None:
        for key, array in build().items():
            np.save(folder / f"{key}.npy", array, allow_pickle=False)

    return written(name, write)


def written(name: str, write: Callable[[Path], None]) -> dict[str, np.ndarray]:
    """Like `cached`, for arrays too large to hold: `write` fills a folder with .npy files."""
    folder = cache_root() / f"corpus-v{_VERSION}" / name
    if not folder.is_dir():
        folder.parent.mkdir(parents=True, exist_ok=True)
        try:
            with staged(folder) as scratch:
                scratch.mkdir()
                write(scratch)
        except OSError:
            if not folder.is_dir():  # Otherwise another process finished the same work first.
                raise
    return {path.stem: np.load(path, mmap_mode="r") for path in folder.glob("*.npy")}
