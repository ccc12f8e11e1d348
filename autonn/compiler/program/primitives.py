"""The functions, other than NumPy's own, that a program calls.

Each is recorded as one call. Traced line by line, they would write into arrays or branch on values,
or fix a layout in memory that is best left to the kernels.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from autonn.core.types import Array
from autonn.ops.checks import require
from autonn.ops.convolution import convolution, correlation, transposed_convolution
from autonn.ops.index import add_into_zeros
from autonn.ops.window import fold_windows, sliding_windows, with_margins


def astype(array: Array | float, dtype: DTypeLike) -> Array:
    """`array.astype(dtype)`, which also takes a Python number."""
    return (array if isinstance(array, np.ndarray | np.generic) else np.array(array)).astype(dtype)


def with_items(array: Array, index: Any, items: ArrayLike) -> Array:
    """A copy of `array` after `array[index] = items`."""
    result = array.copy()
    result[index] = items
    return result


PRIMITIVES = frozenset([
    astype, with_items, require, add_into_zeros, sliding_windows, fold_windows, with_margins,
    convolution, transposed_convolution, correlation,
])  # fmt: skip
