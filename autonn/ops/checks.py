"""Checks on data. A trace records one as a single step, where an `if` would be a branch."""

from collections.abc import Callable

import numpy as np

from autonn.core.types import Array
from autonn.ops.compose import traceable


@traceable
def require(is_valid: Array, values: Array, error: Callable[[Array], Exception]) -> Array:
    """`values`, if `is_valid` holds for each one. Otherwise, raise `error(the first bad one)`."""
    if np.count_nonzero(is_valid) != is_valid.size:
        raise error(np.asarray(values)[~is_valid][0])
    return values
