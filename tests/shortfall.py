"""Marks a right outcome that the shipped weights do not reach. `pytest -rx` lists them all."""

import pytest


def shortfall(what):
    """The test keeps its bound. Remove the mark once better weights pass it."""
    return pytest.mark.xfail(reason=what, raises=AssertionError)


def short(*values, by):
    return pytest.param(*values, marks=shortfall(by))
