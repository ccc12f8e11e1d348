"""Copies, and how an array lies in memory.

The layout changes no value, but it decides whether a later `reshape` is a view or a copy. So
results have the order in memory that NumPy would give them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from autonn.core.access import value_of
from autonn.core.dispatch import implements
from autonn.core.op import Op
from autonn.core.tensor import Tensor, handle, wrap
from autonn.core.types import Array, Value
from autonn.core.values import memory_order, snapshot
from autonn.core.views import layout_of

# "C", "F", "A" or "K" as in NumPy, or else the axes from the outermost to the innermost.
Order = str | Sequence[int]


def order_of(x: Value) -> list[int]:
    """The axes of `x` as they lie in memory, outermost first."""
    return memory_order(value_of(x))


def axes_in(order: Order, x: Value) -> tuple[int, ...]:
    """The axes of `x`, outermost first, as they would lie in a copy of this `order`."""
    if not isinstance(order, str):
        return tuple(order)
    rows_first = tuple(range(x.ndim))
    match order.upper():
        case "C":
            return rows_first
        case "F":
            return rows_first[::-1]
        case "A":
            return rows_first[:: -1 if is_fortran(x) else 1]
        case "K":
            return tuple(order_of(x))
    raise ValueError(f"order is 'C', 'F', 'A' or 'K', not {order!r}.")


def is_dense(x: Value, order: Order) -> bool:
    """Whether `x` fills one block of memory in this order, with no gap and no repeat."""
    strides, step = value_of(x).strides, x.dtype.itemsize
    for axis in reversed(axes_in(order, x)):
        if x.shape[axis] > 1 and strides[axis] != step:
            return False
        step *= x.shape[axis]
    return True


def is_fortran(x: Value) -> bool:
    x = layout_of(x) if isinstance(x, Tensor) else x  # a view's own value may be a compact copy
    return is_dense(x, "F") and not is_dense(x, "C")


def _copied(x: Array, axes: tuple[int, ...] | None = None) -> Array:
    return x.copy() if axes is None else x.transpose(axes).copy().transpose(np.argsort(axes))


_copy = Op("copy", _copied, lambda g, out, x, axes=None: g, kind="moves", complex=True)


@implements(np.copy)
def copy(a: Value, order: Order | None = "K", subok: None = None) -> Value:
    axes = axes_in("K" if order is None else order, a)
    return _copy(a) if axes == axes_in("C", a) else _copy(a, axes=axes)


# The engine casts every gradient to the dtype of its operand, so the rule only passes it on.
_astype = Op(
    "astype",
    lambda x, dtype: x.astype(dtype),
    lambda g, out, x, dtype: g,
    kind="moves",
    complex=True,
)


@implements(np.astype)
def astype(
    x: Value, dtype: DTypeLike, /, *, copy: bool = True, device: None = None, order: Any = "K"
) -> Value:
    """`order` is for the method of this name."""
    result = _astype(x, dtype=np.dtype(dtype)) if copy or x.dtype != dtype else x
    return result if order == "K" or is_dense(result, order) else result.copy(order)


def new_array(x: Value, order: Order = "K") -> Value:
    """`x` as an array of its own in this order: no view of anything, and copied only if need be."""
    return handle(x) if is_dense(x, order) else copy(x, order)


def as_tensor(array: Array) -> Tensor:
    """`Tensor(array)`, but in the array's own order."""
    return wrap(snapshot(array, order="K"))
