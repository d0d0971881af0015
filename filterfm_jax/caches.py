"""Where the commands keep simulated data and compiled code between runs."""

import os
from pathlib import Path

import jax


def cache_root() -> Path:
    """`$FILTERFM_CACHE`, or `~/.cache/filterfm`."""
    return Path(os.environ.get("FILTERFM_CACHE") or Path.home() / ".cache" / "filterfm")


def use_compilation_cache() -> None:
    """Turns on JAX's persistent cache, unless the user has. Only entry points call this."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_root() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
