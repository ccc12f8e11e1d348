"""Sums, products and extremes along axes."""

import functools
import math
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.lib.array_utils import normalize_axis_index

from autonn.core.dispatch import IMPLEMENTATIONS, implements
from autonn.core.op import Op
from autonn.core.values import Array, ones, spread
from autonn.ops.compose import Axes, along, axes_of, other_axes, rearranged
from autonn.ops.elementwise import cast, or_one, zero_where
from autonn.ops.shortcuts import has_count, is_ordinary


def count(x: Array, axis: Axes) -> int:
    return x.shape[axis[0]] if len(axis) == 1 else math.prod([x.shape[index] for index in axis])


def with_axes(reduced: Array, x: Array, axis: Axes) -> Array:
    """A result of reducing `x`, or its gradient, in a shape that broadcasts against `x`."""
    if reduced.ndim in (0, x.ndim):
        return reduced
    shape = list(x.shape)
    for index in axis:
        shape[index] = 1
    return reduced.reshape(shape)


def merged_last(x: Array, axis: Axes) -> Array:
    """`x` with these axes as one, at the end."""
    kept = other_axes(x, axis)
    return rearranged(x, kept + axis, (*(x.shape[index] for index in kept), count(x, axis)))


# The ops


def _spread(g: Array, out: Array, x: Array, axis: Axes, keepdims: bool) -> Array:
    """Every term of a sum gets the gradient of the sum."""
    if g.ndim == 0:
        return g  # the engine spreads a single number itself
    return spread(with_axes(g, x, axis), x.shape)


def total(x: Array, axis: Any, keepdims: Any) -> Array:
    return np.add.reduce(x, axis, keepdims=keepdims)


def _short_rows(x: Array, axis: Axes) -> Array | None:
    """`x` as a matrix, if it has many short rows to reduce. NumPy starts afresh on each of them."""
    if type(x) is ndarray and axis == (x.ndim - 1,) and 0 < 32 * x.shape[-1] <= min(x.size, 4096):
        return x if x.ndim == 2 else x.reshape(-1, x.shape[-1])
    return None


def quick_total(x: Array, axis: Axes) -> Array:
    """The sum, with the axes kept."""
    if (rows := _short_rows(x, axis)) is None:
        return total(x, axis, True)
    return rows.dot(ones(x.shape[-1], x.dtype)).reshape(*x.shape[:-1], 1)


def quick_peak(x: Array, axis: Axes) -> Array:
    """The maximum, with the axes kept."""
    if x.size < 2048 or (rows := _short_rows(x, axis)) is None:
        return np.maximum.reduce(x, axis, keepdims=True)
    return rows[np.arange(len(rows)), rows.argmax(1)].reshape(*x.shape[:-1], 1)


def average(x: Array, axis: Axes | None = None, keepdims: bool = False) -> Array:
    if x.dtype.char in "fd":  # np.mean does just this, with five times the overhead
        return total(x, axis, keepdims) / (x.size if axis is None else count(x, axis))
    return np.mean(x, axis, keepdims=keepdims)


_sum = Op("sum", total, _spread, kind="moves")
_mean = Op(
    "mean",
    average,
    lambda g, out, x, axis, keepdims: _spread(g * (1 / (count(x, axis) or 1)), out, x, axis, True),
    kind="moves",
)


def _extreme(name: str, forward: Any, skips_nan: bool = False) -> Op:
    def rule(g: Array, out: Array, x: Array, axis: Axes, keepdims: bool) -> Array:
        """The elements that tie for the result share its gradient."""
        g, loses = with_axes(g, x, axis), x != with_axes(out, x, axis)
        if has_count(loses, x.size - out.size) and has_count(out != out, 0):
            return zero_where(g, loses)  # there is no tie
        if not skips_nan:
            loses = loses & (x == x)
        return zero_where(g / or_one(np.add.reduce(~loses, axis, g.dtype, keepdims=True)), loses)

    return Op(name, forward, rule, kind="selects")


_max, _min = _extreme("max", np.maximum.reduce), _extreme("min", np.minimum.reduce)
_nanmax, _nanmin = _extreme("nanmax", np.nanmax, True), _extreme("nanmin", np.nanmin, True)


def _shifted(x: Array, axis: int, steps: int, filler: float) -> Array:
    """`x` moved along `axis`, towards its end if `steps` is positive."""
    rest = x[along(axis, slice(-steps) if steps > 0 else slice(-steps, None))]
    gap = np.full(x[along(axis, slice(abs(steps)))].shape, filler, x.dtype)
    return np.concatenate([gap, rest] if steps > 0 else [rest, gap], axis)


def _products_before(x: Array, axis: int) -> Array:
    return np.cumprod(_shifted(x, axis, 1, 1), axis)


def _prod_rule(g: Array, out: Array, x: Array, axis: Axes, keepdims: bool) -> Array:
    """Each factor's slope is the product of the others. Only dividing for it is quicker."""
    if is_ordinary(out):
        return with_axes(out, x, axis) / x * with_axes(g, x, axis)
    rows, last = merged_last(x, axis), x.ndim - len(axis)
    others = _products_before(rows, last) * _products_before(rows[..., ::-1], last)[..., ::-1]
    order = other_axes(x, axis) + axis
    others = others.reshape([x.shape[index] for index in order]).transpose(np.argsort(order))
    return with_axes(g, x, axis) * others


def _cumprod_rule(g: Array, out: Array, x: Array, axis: int) -> Array:
    """With no division, so zeros are safe: g[i] + x[i+1] (g[i+1] + x[i+2] (…)), by doubling."""
    factors, reach = _shifted(x, axis, -1, 0), 1
    while reach < x.shape[axis]:
        g = g + factors * _shifted(g, axis, -reach, 0)
        factors, reach = factors * _shifted(factors, axis, -reach, 0), 2 * reach
    return g * _shifted(out, axis, 1, 1)


def _cumsum_rule(g: Array, out: Array, x: Array, axis: int) -> Array:
    backwards = along(axis, slice(None, None, -1))
    return g[backwards].cumsum(axis)[backwards]


_prod = Op("prod", np.multiply.reduce, _prod_rule, kind="reduces")
_cumsum = Op("cumsum", lambda x, axis: x.cumsum(axis), _cumsum_rule, kind="selects")
_cumprod = Op("cumprod", np.cumprod, _cumprod_rule)


# NumPy's functions


def _reduce(
    op: Op,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: None = None,
) -> Any:
    if dtype is not None:
        return cast(_reduce(op, cast(a, dtype), axis, None, None, keepdims, initial), dtype)
    axes = axes_of(a, axis)
    if initial is None:
        return op.record((a,), {"axis": axes, "keepdims": bool(keepdims)})
    rows = merged_last(a, axes)  # the initial value is one more element in each row
    wide = op.forward(np.ones(1, a.dtype), axis=(0,), keepdims=False).dtype  # as a sum of int8 is
    first = np.broadcast_to(cast(initial, wide), (*rows.shape[:-1], 1))
    result = _reduce(op, np.concatenate([first, rows], -1), -1)
    return np.expand_dims(result, axes).copy() if keepdims else result


def _reduce_to_element(
    op: Op,
    a: Any,
    axis: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: None = None,
) -> Any:
    return _reduce(op, a, axis, None, None, keepdims, initial)


def _accumulate(op: Op, a: Any, axis: Any = None, dtype: Any = None, out: None = None) -> Any:
    if dtype is not None:
        return cast(_accumulate(op, cast(a, dtype), axis), dtype)
    if a.ndim != 1 and (axis is None or a.ndim == 0):
        a = a.ravel()
    return op.record((a,), {"axis": normalize_axis_index(axis or 0, a.ndim)})


_function: Any
_adapter: Any
for _function, _adapter, _op in (
    (np.sum, _reduce, _sum),
    (np.mean, _reduce, _mean),
    (np.prod, _reduce, _prod),
    (np.max, _reduce_to_element, _max),
    (np.amax, _reduce_to_element, _max),
    (np.min, _reduce_to_element, _min),
    (np.amin, _reduce_to_element, _min),
    (np.nanmax, _reduce_to_element, _nanmax),
    (np.nanmin, _reduce_to_element, _nanmin),
    (np.cumsum, _accumulate, _cumsum),
    (np.cumprod, _accumulate, _cumprod),
):
    IMPLEMENTATIONS[_function] = functools.partial(_adapter, _op)

# The methods of ufuncs differ only in their default axis.
for _function, _adapter, _op in (
    (np.add.reduce, _reduce, _sum),
    (np.multiply.reduce, _reduce, _prod),
    (np.maximum.reduce, _reduce, _max),
    (np.minimum.reduce, _reduce, _min),
    (np.add.accumulate, _accumulate, _cumsum),
    (np.multiply.accumulate, _accumulate, _cumprod),
):
    IMPLEMENTATIONS[_function] = functools.partial(_adapter, _op, axis=0)


@implements(np.ptp)
def ptp(a: Any, axis: Any = None, out: None = None, keepdims: bool = False) -> Any:
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)


@implements(np.nansum)
def nansum(
    a: Any, axis: Any = None, dtype: Any = None, out: None = None, *args: Any, **kwargs: Any
) -> Any:
    return np.sum(zero_where(a, np.isnan(a)), axis, dtype, None, *args, **kwargs)


@implements(np.nanmean)
def nanmean(
    a: Any, axis: Any = None, dtype: Any = None, out: None = None, keepdims: bool = False
) -> Any:
    terms = nansum(a, axis, dtype, keepdims=keepdims)
    return terms / np.sum(~np.isnan(a), axis, terms.dtype, keepdims=keepdims)
