"""`filterfm export --c FOLDER`."""

from argparse import Namespace

from filterfm_jax.cli import flags
from filterfm_jax.cli.destination import check_new_folder
from filterfm_jax.model.model import load
from filterfm_jax.native import core, export


def run(options: Namespace) -> None:
    check_new_folder(options.c)
    model = load(options.model)
    parameters = model.description.preset == "streaming" and model.network.parameters
    if not parameters or (core.IS_BUILT and model.backend != "native"):
        raise ValueError('The native core cannot run this model alone, as it does "v2" and "v3".')
    export.write_source(options.c, parameters, model.fingerprint)
    flags.say(f"written; build it with: cmake -S {options.c} -B build && cmake --build build")
