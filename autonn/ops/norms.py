"""Norms, and the spreads that are norms of deviations."""

import math
from typing import Any

import numpy as np

from autonn.core.dispatch import implements
from autonn.core.op import Op
from autonn.core.tensor import handle
from autonn.core.values import Array
from autonn.ops.compose import Axes, axes_of, constant, real
from autonn.ops.elementwise import cast, floating, or_one, zero_where
from autonn.ops.reduce import average, count, total, with_axes
from autonn.ops.shortcuts import is_ordinary


def _squares(x: Array, axis: Axes, keepdims: bool) -> Array:
    if type(x) is np.ndarray and len(axis) == x.ndim and not keepdims and x.dtype.char == "d":
        return (flat := x.ravel()).dot(flat)  # in float32, BLAS's total would drift
    return total(x * x, axis, keepdims)


def _scale(x: Array, axis: Axes, extreme: Any = np.max) -> Array:
    """A power of two to divide by before taking powers. It is exact, and needs no gradient."""
    size = extreme(np.abs(constant(x)), axis, keepdims=True) if x.size else 1.0
    usable = np.where((size > 0) & (size < math.inf), size, 1).astype(np.float64)
    exponent = np.minimum(np.floor(np.log2(usable)), np.finfo(x.dtype).maxexp - 1)
    return np.exp2(exponent).astype(x.dtype)


def _along_direction(g: Array, length: Array, x: Array, axis: Axes) -> Array:
    """g * x / ‖x‖, which is 0 at 0, and right also where the `length` ‖x‖ has left the range."""
    if is_ordinary(length):
        return with_axes(g / length, x, axis) * x
    x = x / _scale(x, axis)
    squares = _squares(x, axis, True)
    return zero_where(with_axes(g, x, axis) / np.sqrt(or_one(squares)), squares == 0) * x


_euclidean = Op(
    "norm",
    lambda x, axis, keepdims: np.sqrt(_squares(x, axis, keepdims)),
    lambda g, out, x, axis, keepdims: _along_direction(g, out, x, axis),
    kind="reduces",
)


def _vector_norm(x: Any, order: Any, axis: Axes, keepdims: bool) -> Any:
    if order is None or order == 2:
        return _euclidean.apply((x,), {"axis": axis, "keepdims": bool(keepdims)})
    if isinstance(order, str):
        raise ValueError(f"{order!r} is no order for the norm of a vector. Use a number.")
    if order == 0:  # a count, whose slope is 0
        return np.sum(np.where(True, x != 0, x), axis, keepdims=keepdims)
    if order == math.inf:
        return (np.max if count(x, axis) else np.sum)(abs(x), axis, keepdims=keepdims)
    if order in (1, -math.inf):
        return (np.sum if order == 1 else np.min)(abs(x), axis, keepdims=keepdims)
    order = float(order)
    if order > 1:  # below that, the slopes of the powers can leave the range when they do not
        with np.errstate(all="ignore"):
            powers = total(abs(x) ** order, axis, keepdims)
        if is_ordinary(constant(powers)):
            return powers ** (1 / order)
    scale = _scale(x, axis, np.max if order > 0 else np.min)
    powers = total(abs(x / scale) ** order, axis, True)
    norms = (
        zero_where(or_one(powers) ** (1 / order), powers == (0 if order > 0 else math.inf)) * scale
    )
    return norms if keepdims else handle(np.squeeze(norms, axis))


def _matrix_norm(x: Any, order: Any, axis: Axes) -> Any:
    matrices = np.moveaxis(x, axis, (-2, -1))
    if order in (2, -2, "nuc"):
        sizes = np.linalg.svdvals(matrices)
    elif order in (1, -1, math.inf, -math.inf):
        sizes = np.sum(abs(matrices), -2 if order in (1, -1) else -1)
    else:
        raise ValueError(f"A matrix norm has order 'fro', 'nuc', ±1, ±2 or ±inf, not {order!r}.")
    return _vector_norm(sizes, 1 if order == "nuc" else order * math.inf, (sizes.ndim - 1,), False)


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x, axes = floating(x), axes_of(x, axis)
    if len(axes) == 1 or (axis is None and ord is None):
        return _vector_norm(x, ord, axes, keepdims)
    if len(axes) != 2:
        raise ValueError(f"A norm of order {ord} is over one axis or two, not {len(axes)}.")
    if ord in (None, "fro", "f"):
        return _vector_norm(x, None, axes, keepdims)
    result = _matrix_norm(x, ord, axes)
    return handle(np.expand_dims(result, axes)) if keepdims else result


def _centred(x: Array, axis: Axes) -> Array:
    return x - average(x, axis, True)


def _variance(x: Array, axis: Axes, keepdims: bool, divisor: float) -> Array:
    return _squares(_centred(x, axis), axis, keepdims) / divisor


def _variance_rule(
    g: Array, out: Array, x: Array, axis: Axes, keepdims: bool, divisor: float
) -> Array:
    return with_axes(2 * g / divisor, x, axis) * _centred(x, axis) if x.size else x


def _deviation_rule(
    g: Array, out: Array, x: Array, axis: Axes, keepdims: bool, divisor: float
) -> Array:
    if not x.size:
        return x
    # The mean of equal numbers may round. Centring twice takes that error out again.
    deviations, root = _centred(_centred(x, axis), axis), math.sqrt(divisor)
    return _along_direction(g / root, out * root, deviations, axis)


_var = Op("var", _variance, _variance_rule, kind="reduces")
_std = Op(
    "std", lambda x, **params: np.sqrt(_variance(x, **params)), _deviation_rule, kind="reduces"
)


def _spread_of(op: Op) -> Any:
    def spread(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: None = None,
        ddof: float = 0,
        keepdims: bool = False,
        *,
        mean: Any = None,
        correction: float | None = None,
    ) -> Any:
        if ddof and correction is not None:
            raise ValueError("ddof and correction are two names for one argument. Give one.")
        a, axes = real(a), axes_of(a, axis)
        divisor = max(count(a, axes) - float(correction or ddof), 0)
        if mean is None:
            return op(cast(a, dtype or a.dtype), axis=axes, keepdims=keepdims, divisor=divisor)
        variance = np.sum(np.square(a - mean), axes, dtype, keepdims=keepdims) / divisor
        return variance if op is _var else zero_where(np.sqrt(variance), variance == 0)

    return spread


implements(np.var)(_spread_of(_var))
implements(np.std)(_spread_of(_std))
