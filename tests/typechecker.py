"""Checks the package's annotations, shapes included, on each function's first calls in each test.

Checking every call would double the time of the tests.
"""

import collections
import functools
import types

import jaxtyping
from beartype import BeartypeConf, beartype

_CHECKED_CALLS = 3
_jaxtyped, _checked = jaxtyping.jaxtyped, beartype(conf=BeartypeConf(is_pep484_tower=True))
calls = collections.Counter()


def _sampled(function):
    """Spares classes, whose constructors JAX calls with placeholders for leaves."""
    if not isinstance(function, types.FunctionType):
        return function
    checked = functools.cache(lambda: _jaxtyped(function, typechecker=_checked))

    @functools.wraps(function)
    def sampled(*arguments, **named):
        calls[function.__code__] += 1
        chosen = checked() if calls[function.__code__] <= _CHECKED_CALLS else function
        return chosen(*arguments, **named)

    return sampled


def install():
    jaxtyping.jaxtyped = lambda typechecker: _sampled
    jaxtyping.install_import_hook("filterfm_jax", None)
