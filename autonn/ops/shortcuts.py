"""Ways for a rule to skip its care for extreme values, where it can see that there are none.

Only plain arrays can be looked at, which include what comparing tensors gives. On anything else,
a rule takes the long way.
"""

import functools
from collections.abc import Callable

import numpy as np
from numpy import ndarray

from autonn.core.values import PYTHON_NUMBERS, USUAL_TYPES, Array

Formula = Callable[..., Array]
_PLAIN = USUAL_TYPES | set(PYTHON_NUMBERS)
_MASKS = (ndarray, np.bool)


def shortcut(textbook: Formula) -> Callable[[Formula], Formula]:
    """Try `textbook` first. The decorated formula takes over if any step leaves the range."""
    attempt = np.errstate(all="raise")(textbook)

    def decorate(careful: Formula) -> Formula:
        @functools.wraps(careful)
        def formula(*args: Array) -> Array:
            try:
                if _PLAIN.issuperset(map(type, args)):
                    return attempt(*args)
            except (FloatingPointError, OverflowError):
                pass
            return careful(*args)

        return formula

    return decorate


def is_ordinary(values: Array) -> bool:
    """Whether all of these are far from 0 and from overflow."""
    if type(values) not in USUAL_TYPES or values.dtype.char not in "fd":
        return False
    sizes, limit = abs(values), 1e15 if values.itemsize == 4 else 1e120
    if type(sizes) is not ndarray:
        return 1 / limit < sizes < limit
    # These find NaN too, and start five times as quickly as min and max.
    return not sizes.size or (
        sizes.item(sizes.argmin()) > 1 / limit and sizes.item(sizes.argmax()) < limit
    )


def has_count(mask: Array, count: int) -> bool:
    """Whether `mask` is true in just so many places."""
    return type(mask) in _MASKS and np.count_nonzero(mask) == count
