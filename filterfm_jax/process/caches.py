"""Where the commands keep simulated data and compiled code between runs."""

import glob
import os
import re
import warnings
from pathlib import Path

import jax
from jaxtyping import PyTree

_UNREADABLE = "Error reading persistent compilation cache entry for '(.+?)'"


def cache_root() -> Path:
    """`$FILTERFM_CACHE`, or `~/.cache/filterfm`."""
    return Path(os.environ.get("FILTERFM_CACHE") or Path.home() / ".cache" / "filterfm")


def _replace_torn_entries(folder: Path) -> None:
    """JAX writes an entry in place and never again, so a kill would spoil it for good.

    It does warn when it cannot read one, just before it compiles and finds the name free.
    """
    show = warnings.showwarning

    def heed(message: Warning | str, *where: PyTree, **more: PyTree) -> None:
        if not (torn := re.match(_UNREADABLE, str(message))):
            return show(message, *where, **more)
        for entry in folder.glob(f"{glob.escape(torn[1])}-*"):
            entry.unlink(missing_ok=True)

    warnings.filterwarnings("always", _UNREADABLE)
    warnings.showwarning = heed


def use_compilation_cache() -> None:
    """Turns on JAX's persistent cache, unless the user has. Only entry points call this."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        _replace_torn_entries(cache_root() / "compiled")
        jax.config.update("jax_compilation_cache_dir", str(cache_root() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
