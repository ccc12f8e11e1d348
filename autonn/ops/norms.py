"""Norms, and the variance and standard deviation, which are norms of deviations."""

from __future__ import annotations

import functools
import math

import numpy as np
from numpy.typing import DTypeLike

from autonn.core.dispatch import IMPLEMENTATIONS
from autonn.core.op import Op
from autonn.core.types import Array, Operand, Value
from autonn.ops.complex_numbers import is_complex, squared_size
from autonn.ops.compose import (
    Axes,
    Axis,
    axes_of,
    composes,
    constant,
    follows,
    moved,
    number_or_operand,
    operand,
)
from autonn.ops.elementwise import cast, floating, in_float32, or_one, widened
from autonn.ops.kinks import at_kink, no_slope_where
from autonn.ops.reduce import average, count, total, with_axes

NormOrder = float | str | None


def _scale(sizes: Array) -> Array:
    """A power of two to divide by, so that powers stay in range. That is exact, and cancels."""
    usable = np.where((sizes > 0) & (sizes < math.inf), sizes, 1).astype(np.float64)
    exponent = np.minimum(np.floor(np.log2(usable)), np.finfo(sizes.dtype).maxexp - 1)
    return np.exp2(exponent).astype(sizes.dtype)


def _length_rule(g: Value, out: Value, x: Value, axis: Axes, keepdims: bool) -> Value:
    """g * x / ‖x‖, which is 0 at 0, and right also where ‖x‖² has left the range."""
    if not x.size:
        return x
    x = widened(x)
    x = x / _scale(np.max(np.abs(constant(x)), axis, keepdims=True))
    squares = total(squared_size(x), axis, True)
    g, direction = with_axes(g, x, axis), x / np.sqrt(or_one(squares))
    return at_kink(g * direction, g, with_axes(out, x, axis), squares == 0)


@in_float32
def _length(x: Array, axis: Axes, keepdims: bool) -> Array:
    return np.sqrt(total(squared_size(x), axis, keepdims))


_euclidean = Op("norm", _length, _length_rule, kind="reduces", complex=True)


def _vector_norm(x: Value, order: NormOrder, axis: Axes, keepdims: bool) -> Value:
    if order is None or order == 2:
        return _euclidean(x, axis=axis, keepdims=bool(keepdims))
    if isinstance(order, str):
        raise ValueError(f"{order!r} is no order for the norm of a vector. Use a number.")
    if order == 0:  # a count, whose slope is 0
        return np.sum(np.where(True, x != 0, x.real), axis, keepdims=keepdims)
    if order == 1 or (order > 0 and not count(x, axis)):
        return np.sum(np.abs(x), axis, keepdims=keepdims)
    extreme = (np.max if order > 0 else np.min)(np.abs(x), axis, keepdims=keepdims)
    if math.isinf(order):
        return extreme
    scale = _scale(widened(constant(extreme)))
    x = x / with_axes(scale, x, axis)
    # Above the order 1, an element that is 0 makes no kink, which abs would take it for.
    sizes = np.where(x < 0, -x, x) if order > 1 and not is_complex(x) else np.abs(x)
    norms = or_one(total(sizes ** float(order), axis, keepdims)) ** (1 / float(order)) * scale
    return cast(np.where((extreme == 0) | np.isinf(extreme), extreme, norms), extreme.dtype)


def _matrix_norm(x: Value, order: NormOrder, axis: Axes, keepdims: bool) -> Value:
    if order in (None, "fro", "f"):
        return _vector_norm(x, None, axis, keepdims)
    matrices = moved(x, axis, (-2, -1))
    if order in (2, -2, "nuc"):
        sizes = np.linalg.svdvals(matrices)
    elif order in (1, -1, math.inf, -math.inf):
        sizes = np.sum(np.abs(matrices), -2 if order in (1, -1) else -1)
    else:
        raise ValueError(f"A matrix norm has order 'fro', 'nuc', ±1, ±2 or ±inf, not {order!r}.")
    over_sizes = 1 if isinstance(order, str) else order * math.inf
    result = _vector_norm(sizes, over_sizes, (sizes.ndim - 1,), False)
    return np.expand_dims(result, axis) if keepdims else result


@composes(np.linalg.norm)
def norm(x: Value, ord: NormOrder = None, axis: Axis = None, keepdims: bool = False) -> Value:
    x, axes = floating(x), axes_of(x, axis)
    if len(axes) == 1 or (axis is None and ord is None):
        return _vector_norm(x, ord, axes, keepdims)
    if len(axes) != 2:
        raise ValueError(f"A norm of order {ord} is over one axis or two, not {len(axes)}.")
    return _matrix_norm(x, ord, axes, keepdims)


@follows(np.linalg.vector_norm)
def vector_norm(x: Value, /, *, axis: Axis = None, keepdims: bool = False, ord: float = 2) -> Value:
    return _vector_norm(x, ord, axes_of(x, axis), keepdims)


@composes(np.linalg.matrix_norm)
def matrix_norm(x: Value, /, *, keepdims: bool = False, ord: NormOrder = "fro") -> Value:
    return norm(x, ord, (-2, -1), keepdims)


# Spreads


def _centred(x: Value, axis: Axes) -> Value:
    return x - average(x, axis, True)


@in_float32
def _variance(x: Array, axis: Axes, keepdims: bool, divisor: float) -> Array:
    return total(squared_size(_centred(x, axis)), axis, keepdims) / divisor


@in_float32
def _deviation(x: Array, axis: Axes, keepdims: bool, divisor: float) -> Array:
    return np.sqrt(_variance(x, axis, keepdims, divisor))


def _variance_rule(
    g: Value, out: Value, x: Value, axis: Axes, keepdims: bool, divisor: float
) -> Value:
    if not x.size:
        return x
    return with_axes(2 * widened(g) / divisor, x, axis) * _centred(widened(x), axis)


def _deviation_rule(
    g: Value, out: Value, x: Value, axis: Axes, keepdims: bool, divisor: float
) -> Value:
    if not x.size or count(x, axis) == 1:  # a single number has no spread, and so no kink
        return _variance_rule(g, out, x, axis, keepdims, divisor)
    # The mean of equal numbers may round. Centring twice takes that error out again.
    deviations = _centred(_centred(widened(x), axis), axis)
    return _length_rule(widened(g) / math.sqrt(divisor), out, deviations, axis, keepdims)


# np.sqrt, with the conventions of a norm at 0.
root_of_variance = Op(
    "sqrt",
    np.sqrt,
    lambda g, out, x: g * no_slope_where((out != 0) / (2 * or_one(out)), out == 0),
    kind="elementwise",
)
_var = Op("var", _variance, _variance_rule, kind="reduces", complex=True)
_std = Op("std", _deviation, _deviation_rule, kind="reduces", complex=True)


def _spread(
    op: Op,
    a: Operand,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    mean: Operand | None = None,
    correction: float | None = None,
) -> Value:
    if ddof and correction is not None:
        raise ValueError("ddof and correction are two names for one argument. Give one.")
    a = floating(operand(a))
    axes = axes_of(a, axis)
    divisor = max(count(a, axes) - float(correction or ddof), 0)
    if mean is None:
        result = op(cast(a, dtype or a.dtype), axis=axes, keepdims=keepdims, divisor=divisor)
        return cast(result, dtype or result.dtype)
    deviations = a - number_or_operand(mean)
    squares = squared_size(widened(deviations))
    variance = np.sum(squares, axes, dtype, keepdims=keepdims).real / divisor
    result = variance if op is _var else root_of_variance(variance)
    return cast(result, dtype or deviations.real.dtype)


IMPLEMENTATIONS[np.var] = functools.partial(_spread, _var)
IMPLEMENTATIONS[np.std] = functools.partial(_spread, _std)
