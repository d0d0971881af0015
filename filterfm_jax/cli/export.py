"""`filterfm export --c FOLDER`."""

from argparse import Namespace

from filterfm_jax.cli import flags
from filterfm_jax.cli.destination import check_new_folder
from filterfm_jax.core.native import export
from filterfm_jax.core.native.filter import IS_BUILT
from filterfm_jax.model.model import load
from filterfm_jax.store.atomic import staged


def run(options: Namespace) -> None:
    check_new_folder(options.c)
    model = load(options.model)
    parameters = model.description.preset == "streaming" and model.core.parameters
    if not parameters or (IS_BUILT and model.backend != "native"):
        raise ValueError('Only pretrained weights such as "v4" and "micro" can be exported as C.')
    numbers = {name: x.tolist() for name, x in parameters.items()}
    with staged(options.c) as scratch:
        export.write_source(scratch, numbers, model.fingerprint)
    flags.say(f"written; build it with: cmake -S {options.c} -B build && cmake --build build")
