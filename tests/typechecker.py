"""What checks the package's annotations, shapes included, on every call that the tests make."""

from beartype import BeartypeConf, beartype

_checked = beartype(conf=BeartypeConf(is_pep484_tower=True))


def check(function):
    """Spares dataclasses' constructors, which JAX calls with placeholders for leaves."""
    return function if function.__name__ == "__init__" else _checked(function)
