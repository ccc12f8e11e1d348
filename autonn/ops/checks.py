"""Checks on data, written so that `jit` can make them in machine code."""

from collections.abc import Callable

import numpy as np

from autonn.core.values import Array, Tracer


def require(is_valid: Array, values: Array, error: Callable[[Array], Exception]) -> Array:
    """`values`, if `is_valid` holds for each one. Otherwise, raise `error(the first bad one)`."""
    if isinstance(is_valid, Tracer):  # `if` cannot be traced, so the compiler takes the whole call
        return is_valid.__array_function__(require, (), (is_valid, values, error), {})  # type: ignore[attr-defined]
    if np.count_nonzero(is_valid) != is_valid.size:
        raise error(np.asarray(values)[~is_valid][0])
    return values
