"""Sums, products and extremes along axes."""

from __future__ import annotations

import functools
import math

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from autonn.core.dispatch import IMPLEMENTATIONS
from autonn.core.op import Op
from autonn.core.types import Array, Operand, Value
from autonn.core.values import ones, spread
from autonn.ops.compose import Axes, Axis, along, axes_of, constant, operand, other_axes, rearranged
from autonn.ops.elementwise import Forward, cast, in_float32, or_one, widened, zero_where
from autonn.ops.kinks import at_kink
from autonn.ops.layout import copy, new_array, order_of


def count(x: Value, axis: Axes) -> int:
    """How many elements of `x` go into each element of a reduction."""
    return math.prod([x.shape[index] for index in axis])


def with_axes(reduced: Value, x: Value, axis: Axes) -> Value:
    """A result of reducing `x`, or its gradient, in a shape that broadcasts against `x`."""
    if reduced.ndim in (0, x.ndim):
        return reduced
    return reduced.reshape([1 if index in axis else size for index, size in enumerate(x.shape)])


def merged_last(x: Value, axis: Axes) -> Value:
    """`x` with these axes as one, at the end."""
    kept = other_axes(x, axis)
    return rearranged(x, kept + axis, (*(x.shape[index] for index in kept), count(x, axis)))


# Sums


@in_float32
def total(x: Array, axis: int | Axes | None, keepdims: bool) -> Array:
    return np.add.reduce(x, axis, keepdims=keepdims)  # type: ignore[call-overload]


def quick_total(x: Array, axis: Axes) -> Array:
    """The sum with the axes kept, for softmax and layer norm."""
    if type(x) is np.ndarray and axis == (x.ndim - 1,) and x.shape[-1] <= 128:
        # NumPy's sum starts afresh on each short row, and is ten times as slow as this product.
        return (x @ ones(x.shape[-1], x.dtype))[..., None]
    return total(x, axis, True)


@in_float32
def average(x: Array, axis: Axes | None = None, keepdims: bool = False) -> Array:
    if x.dtype.kind not in "fc":
        return np.mean(x, axis, keepdims=keepdims)
    # np.mean does just this, but takes five times as long to start.
    return total(x, axis, keepdims) / (x.size if axis is None else count(x, axis))


@in_float32
def _running_total(x: Array, axis: int) -> Array:
    return np.cumsum(x, axis)


def _sum_rule(g: Value, out: Value, x: Value, axis: Axes, keepdims: bool) -> Value:
    """Every term of a sum gets the gradient of the sum."""
    return spread(with_axes(g, x, axis), x.shape)


def _mean_rule(g: Value, out: Value, x: Value, axis: Axes, keepdims: bool) -> Value:
    return _sum_rule(widened(g) * (1 / (count(x, axis) or 1)), out, x, axis, keepdims)


def _cumsum_rule(g: Value, out: Value, x: Value, axis: int) -> Value:
    backwards = along(axis, slice(None, None, -1))
    return _cumsum(g[backwards], axis=axis)[backwards]


_sum = Op("sum", total, _sum_rule, kind="moves", complex=True)
_mean = Op("mean", average, _mean_rule, kind="moves", complex=True)
_cumsum: Op = Op("cumsum", _running_total, _cumsum_rule, kind="selects", complex=True)


# Extremes


def _shared(g: Value, out: Value, x: Value, axis: Axes, skips_nan: bool = False) -> Value:
    """The elements that tie for the result share its gradient."""
    g, loses = widened(with_axes(g, x, axis)), x != with_axes(out, x, axis)
    if not skips_nan:
        loses = loses & (x == x)
    return zero_where(g / or_one(np.add.reduce(~loses, axis, g.dtype, keepdims=True)), loses)


def _extreme(name: str, forward: Forward, skips_nan: bool = False) -> Op:
    def rule(g: Value, out: Value, x: Value, axis: Axes, keepdims: bool) -> Value:
        return _shared(g, out, x, axis, skips_nan)

    return Op(name, forward, rule, kind="selects", complex=True)


_max, _min = _extreme("max", np.maximum.reduce), _extreme("min", np.minimum.reduce)
_nanmax, _nanmin = _extreme("nanmax", np.nanmax, True), _extreme("nanmin", np.nanmin, True)
_fmax, _fmin = _extreme("nanmax", np.fmax.reduce, True), _extreme("nanmin", np.fmin.reduce, True)


def _range_rule(g: Value, out: Value, x: Value, axis: Axes, keepdims: bool) -> Value:
    high, low = (
        _shared(g, end(constant(x), axis, keepdims=True), x, axis) for end in (np.max, np.min)
    )
    g, out = with_axes(g, x, axis), with_axes(out, x, axis)
    return at_kink(high - low, g, out, (out == 0) & (count(x, axis) > 1))


_ptp = Op(
    "ptp",
    lambda x, **params: np.max(x, **params) - np.min(x, **params),
    _range_rule,
    kind="mixes",
    complex=True,
)


# Products. Their rules do not divide, so a factor may be 0.


def _shifted(x: Value, axis: int, steps: int, filler: float) -> Value:
    """`x` moved along `axis`, towards its end if `steps` is positive."""
    rest = x[along(axis, slice(-steps) if steps > 0 else slice(-steps, None))]
    gap = np.full(x[along(axis, slice(abs(steps)))].shape, filler, x.dtype)
    return np.concatenate([gap, rest] if steps > 0 else [rest, gap], axis)


def _products_before(rows: Value) -> Value:
    return np.cumprod(_shifted(rows, rows.ndim - 1, 1, 1), -1)


def _prod_rule(g: Value, out: Value, x: Value, axis: Axes, keepdims: bool) -> Value:
    """Each factor's slope is the product of those before it and of those after it."""
    rows, order = merged_last(x, axis), other_axes(x, axis) + axis
    others = _products_before(rows) * _products_before(rows[..., ::-1])[..., ::-1]
    others = others.reshape([x.shape[index] for index in order]).transpose(np.argsort(order))
    return with_axes(g, x, axis) * others


def _cumprod_rule(g: Value, out: Value, x: Value, axis: int) -> Value:
    """g[i] + x[i+1] (g[i+1] + x[i+2] (…)), in steps that each double the reach of the sum."""
    factors, reach = _shifted(x, axis, -1, 0), 1
    while reach < x.shape[axis]:
        g = g + factors * _shifted(g, axis, -reach, 0)
        factors, reach = factors * _shifted(factors, axis, -reach, 0), 2 * reach
    return g * _shifted(out, axis, 1, 1)


_prod = Op("prod", np.multiply.reduce, _prod_rule, kind="reduces", complex="holomorphic")
_cumprod = Op("cumprod", np.cumprod, _cumprod_rule, complex="holomorphic")


# NumPy's functions


def reduce(
    op: Op,
    a: Value,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    initial: Operand | None = None,
    where: None = None,
) -> Value:
    """`np.sum` and its kin, for an op whose params are `axis` and `keepdims`."""
    if dtype is not None:
        return cast(reduce(op, cast(a, dtype), axis, None, None, keepdims, initial), dtype)
    axes = axes_of(a, axis)
    if initial is None:
        return op(a, axis=axes, keepdims=bool(keepdims))
    rows = merged_last(a, axes)  # the initial value is one more element in each row
    wide = op.forward(np.ones(1, a.dtype), axis=(0,), keepdims=False).dtype  # as a sum of int8 is
    first = np.broadcast_to(cast(operand(initial), wide), (*rows.shape[:-1], 1))
    result = reduce(op, np.concatenate([first, rows], -1), -1)
    return in_reduced_order(np.expand_dims(result, axes) if keepdims else result, a, axes)


def in_reduced_order(result: Value, a: Value, axis: Axes) -> Value:
    """As in NumPy, the axes that are left lie in memory as they do in `a`."""
    kept = range(a.ndim) if result.ndim == a.ndim else other_axes(a, axis)
    return new_array(result, [kept.index(each) for each in order_of(a) if each in kept])


def _reduce_to_element(
    op: Op,
    a: Value,
    axis: Axis = None,
    out: None = None,
    keepdims: bool = False,
    initial: Operand | None = None,
    where: None = None,
) -> Value:
    return reduce(op, a, axis, None, None, keepdims, initial)


def _accumulate(
    op: Op, a: Value, axis: int | None = None, dtype: DTypeLike | None = None, out: None = None
) -> Value:
    if dtype is not None:
        return cast(_accumulate(op, cast(a, dtype), axis), dtype)
    if a.ndim != 1 and (axis is None or a.ndim == 0):
        a = a.ravel()
    return op(a, axis=normalize_axis_index(axis or 0, a.ndim))


def _cumulative(
    op: Op,
    x: Value,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Value:
    if axis is None and x.ndim > 1:
        raise ValueError(f"Shape {x.shape} has several axes. Choose one with axis=.")
    result = _accumulate(op, x, axis, dtype)
    if not include_initial:
        return result
    axis = normalize_axis_index(axis or 0, result.ndim)
    edge = (*result.shape[:axis], 1, *result.shape[axis + 1 :])
    first = copy(np.full(edge, op is _cumprod, result.dtype), order_of(result))
    return np.concatenate([first, result], axis)


IMPLEMENTATIONS.update(
    {
        np.sum: functools.partial(reduce, _sum),
        np.mean: functools.partial(reduce, _mean),
        np.prod: functools.partial(reduce, _prod),
        np.max: functools.partial(_reduce_to_element, _max),
        np.amax: functools.partial(_reduce_to_element, _max),
        np.min: functools.partial(_reduce_to_element, _min),
        np.amin: functools.partial(_reduce_to_element, _min),
        np.nanmax: functools.partial(_reduce_to_element, _nanmax),
        np.nanmin: functools.partial(_reduce_to_element, _nanmin),
        np.ptp: functools.partial(_reduce_to_element, _ptp),
        np.cumsum: functools.partial(_accumulate, _cumsum),
        np.cumprod: functools.partial(_accumulate, _cumprod),
        np.cumulative_sum: functools.partial(_cumulative, _cumsum),
        np.cumulative_prod: functools.partial(_cumulative, _cumprod),
        # The methods of ufuncs differ only in their default axis.
        np.add.reduce: functools.partial(reduce, _sum, axis=0),
        np.multiply.reduce: functools.partial(reduce, _prod, axis=0),
        np.maximum.reduce: functools.partial(reduce, _max, axis=0),
        np.minimum.reduce: functools.partial(reduce, _min, axis=0),
        np.fmax.reduce: functools.partial(reduce, _fmax, axis=0),
        np.fmin.reduce: functools.partial(reduce, _fmin, axis=0),
        np.add.accumulate: functools.partial(_accumulate, _cumsum, axis=0),
        np.multiply.accumulate: functools.partial(_accumulate, _cumprod, axis=0),
    }
)
