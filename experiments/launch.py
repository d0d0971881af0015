"""What the config-driven entry points share: flags, and errors as one sentence."""

import logging
import sys
from collections.abc import Callable
from pathlib import Path

from absl import flags
from ml_collections import config_flags

from filterfm_jax.process.allocator import keep_freed_memory
from filterfm_jax.process.caches import use_compilation_cache

CONFIG = config_flags.DEFINE_config_file(
    "config", None, "A recipe, such as configs/main.py or configs/main.py:smoke."
)
WORKDIR = flags.DEFINE_string("workdir", None, "Where results go; runs/NAME by default.")


def workdir() -> Path:
    """By default runs/main for configs/main.py, and runs/main-smoke for its smoke variant."""
    recipe = config_flags.get_config_filename(flags.FLAGS["config"])
    name = recipe.replace("\\", "/").rsplit("/")[-1].replace(".py", "").replace(":", "-")
    return Path(WORKDIR.value or f"runs/{name}")


def run(main: Callable[[], None], config: str = "") -> None:
    """Parses the flags and calls `main`. `config` is the recipe to use if none is given."""
    log = logging.getLogger("filterfm_jax")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    if {"-h", "--help"} & set(sys.argv):
        print(sys.modules["__main__"].__doc__, flags.FLAGS.main_module_help(), sep="\n")
        return
    if config and not any(x.split("=")[0] == "--config" for x in sys.argv):
        sys.argv.insert(1, f"--config={config}")
    try:
        _, *extra = flags.FLAGS(sys.argv)
        if extra or CONFIG.value is None:
            raise ValueError(f"Unexpected argument {extra[0]!r}." if extra else "Give a --config.")
        _ = CONFIG.value.to_dict()  # A recipe that failed to load raises on first use.
    except (flags.Error, AttributeError, KeyError, OSError, TypeError, ValueError) as error:
        sys.exit(f"error: {' '.join(str(error).split())}")
    try:
        keep_freed_memory()
        use_compilation_cache()
        main()
    except (FloatingPointError, ImportError, OSError, ValueError) as error:
        sys.exit(f"error: {error}")
