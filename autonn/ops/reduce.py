"""Sums and means."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from autonn.core.dispatch import implements
from autonn.core.op import Op
from autonn.core.values import Array
from autonn.ops.elementwise import cast

Axes = tuple[int, ...]


def _spread(g: Array, out: Array, x: Array, axis: Axes, keepdims: bool) -> Array:
    """Every term of a sum gets the gradient of the sum."""
    if g.ndim == 0:
        return g  # the engine spreads a single number itself
    kept = [1 if index in axis else size for index, size in enumerate(x.shape)]
    return np.broadcast_to(g.reshape(kept), x.shape)


def _count(x: Array, axis: Axes) -> int:
    return math.prod([x.shape[index] for index in axis])


def _total(x: Array, axis: Any, keepdims: Any) -> Array:
    return np.add.reduce(x, axis=axis, keepdims=keepdims)


def average(x: Array, axis: Axes | None = None, keepdims: bool = False) -> Array:
    if x.dtype.char in "fd":  # np.mean does just this, with five times the overhead
        count = x.size if axis is None else _count(x, axis)
        return _total(x, axis, keepdims) / count
    return np.mean(x, axis, keepdims=keepdims)


_sum = Op("sum", _total, _spread)
_mean = Op(
    "mean",
    average,
    lambda g, out, x, axis, keepdims: _spread(g * (1 / (_count(x, axis) or 1)), out, x, axis, True),
)


def _reduce(op: Op, a: Any, axis: Any, dtype: Any, out: None, keepdims: bool) -> Any:
    if out is not None:
        raise TypeError(f"{op.name} of a tensor does not take out=. Use its result.")
    axes = tuple(range(a.ndim)) if axis is None else normalize_axis_tuple(axis, a.ndim)
    if dtype is None:
        return op(a, axis=axes, keepdims=keepdims)
    return cast(op(cast(a, dtype), axis=axes, keepdims=keepdims), dtype)


@implements(np.sum)
def sum(
    a: Any, axis: Any = None, dtype: Any = None, out: None = None, keepdims: bool = False
) -> Any:
    return _reduce(_sum, a, axis, dtype, out, keepdims)


@implements(np.add.reduce)
def _add_reduce(array: Any, axis: Any = 0, dtype: Any = None, keepdims: bool = False) -> Any:
    return sum(array, axis, dtype, keepdims=keepdims)


@implements(np.mean)
def mean(
    a: Any, axis: Any = None, dtype: Any = None, out: None = None, keepdims: bool = False
) -> Any:
    return _reduce(_mean, a, axis, dtype, out, keepdims)
