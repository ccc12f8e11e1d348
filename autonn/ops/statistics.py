"""Sorting, order statistics, weighted sums and covariances."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from autonn.core.dispatch import implements
from autonn.core.op import Op
from autonn.core.spellings import teaches_keywords
from autonn.core.tensor import Tensor
from autonn.core.types import Array, Operand, Value
from autonn.ops.complex_numbers import adjoint
from autonn.ops.compose import Axis, along, axes_of, constant, follows, operand, plain
from autonn.ops.elementwise import floating, in_double, widened, zero_where
from autonn.ops.index import pick
from autonn.ops.layout import new_array, order_of
from autonn.ops.rearrange import take_along_axis
from autonn.ops.reduce import merged_last

# Sorting


def _in_order(a: Value, indices: Array, axis: int | None) -> Value:
    return new_array(take_along_axis(a, indices, axis), "C" if axis is None else order_of(a))


@implements(np.sort)
def sort(
    a: Value, axis: int | None = -1, kind: Any = None, order: None = None, **options: Any
) -> Value:
    if kind is None and options.get("stable") is None:
        kind = "stable"  # so that equal elements get the same gradients on every machine
    return _in_order(a, np.argsort(constant(a), axis, kind, order, **options), axis)


@implements(np.partition)
def partition(
    a: Value, kth: Any, axis: int | None = -1, kind: Any = "introselect", order: None = None
) -> Value:
    return _in_order(a, np.argpartition(constant(a), kth, axis, kind, order), axis)


class TopK(NamedTuple):
    values: Value
    indices: Value


@teaches_keywords
def topk(x: Operand, k: int, axis: int = -1, largest: bool = True, sorted: bool = True) -> TopK:
    """The `k` largest elements along `axis`, largest first, and their indices.

    Among equal elements the earlier comes first, and NaN counts as the largest. The result is
    always sorted; `sorted` is PyTorch's argument.

    >>> values, indices = an.topk(an.Tensor([1.0, 5.0, 3.0]), 2)
    >>> values.tolist(), indices.tolist()
    ([5.0, 3.0], [1, 2])
    """
    x = operand(x)
    axis = normalize_axis_index(axis, x.ndim)
    if not 0 <= k <= x.shape[axis]:
        raise ValueError(f"topk cannot take {k} of the {x.shape[axis]} elements along axis {axis}.")
    if largest:
        backwards = np.argsort(np.flip(constant(x), axis), axis, kind="stable")
        order = x.shape[axis] - 1 - np.flip(backwards, axis)
    else:
        order = np.argsort(constant(x), axis, kind="stable")
    indices = order[along(axis, slice(k))].copy()
    values = take_along_axis(x, indices, axis)
    return TopK(values, Tensor(indices) if isinstance(x, Tensor) else indices)


# Medians and quantiles


def _nan_where_any(rows: Value, result: Value) -> Value:
    return np.where(np.isnan(rows).any(-1), np.nan, result)


@follows(np.median)
def median(
    a: Value,
    axis: Axis = None,
    out: None = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> Value:
    rows = merged_last(a, axes_of(a, axis))
    size = rows.shape[-1]
    return _nan_where_any(rows, np.sort(rows)[..., (size - 1) // 2 : size // 2 + 1].mean(-1))


# For the methods that interpolate: among n sorted values, q moves at n + this.
_EXTRA_SPEED = {
    "linear": -1, "interpolated_inverted_cdf": 0, "hazen": 0, "weibull": 1,
    "median_unbiased": 1 / 3, "normal_unbiased": 1 / 4,
}  # fmt: skip


def _quantile(
    skips_nan: bool,
    whole: int,
    a: Operand,
    q: Operand,
    axis: Axis = None,
    out: None = None,
    overwrite_input: bool = False,
    method: Any = "linear",
    keepdims: bool = False,
    *,
    weights: Any = None,
) -> Value:
    """`q` is a fraction of `whole`, which is 1 for quantiles and 100 for percentiles."""
    a, q = floating(operand(a)), operand(q) / whole
    rows = merged_last(a, axes_of(a, axis))
    ordered, is_gap = np.sort(rows), np.isnan(rows) & skips_nan
    is_gap = is_gap & ~is_gap.all(-1, keepdims=True)  # a row of NaN alone gives NaN by itself
    size = np.sum(~is_gap, -1)
    # Whatever the method, the same quantile of the ranks says where to look.
    ranks = np.where(is_gap, np.nan, np.argsort(np.argsort(rows, kind="stable")))
    if weights is not None:
        weights = merged_last(_aligned(plain(weights), a, axis), axes_of(a, axis))
        weights = np.broadcast_to(weights, rows.shape)
    locate = np.nanquantile if skips_nan else np.quantile
    place = locate(ranks, constant(q), -1, method=method, weights=weights)

    def at(index: Array) -> Value:
        return pick(ordered, (*np.indices(rows.shape[:-1], sparse=True), index.astype(int)))

    below, above = np.floor(place), np.ceil(place)
    result = at(below) + zero_where(at(above) - at(below), below == above) * (place - below)
    if isinstance(q, Tensor) and method in _EXTRA_SPEED:
        start = np.clip(below, 0, np.maximum(size - 2, 0))
        slope = (at(start + (size > 1)) - at(start)) * (size + _EXTRA_SPEED[method])
        is_clipped = ((place == 0) | (place == size - 1)) & (method != "linear")
        step = (q - constant(q)).reshape(q.shape + (1,) * (rows.ndim - 1))  # 0, with slope 1
        result = result + zero_where(slope, is_clipped) * step
    return np.where((np.isnan(rows) & ~is_gap).any(-1), np.nan, result)


for _function, _skips_nan, _whole in (
    (np.quantile, False, 1),
    (np.percentile, False, 100),
    (np.nanquantile, True, 1),
    (np.nanpercentile, True, 100),
):
    follows(_function)(functools.partial(_quantile, _skips_nan, _whole))


@follows(np.nanmedian)
def nanmedian(a: Value, axis: Axis = None, out: None = None, *args: bool, **kwargs: bool) -> Value:
    return _quantile(True, 1, a, 0.5, axis)


# Weighted sums


def _aligned(weights: Value, a: Value, axis: Axis) -> Value:
    """Weights for the axes `axis` alone, shaped to broadcast against `a`."""
    if weights.shape == a.shape:
        return weights
    axes = axes_of(a, axis)
    shape = [size if index in axes else 1 for index, size in enumerate(a.shape)]
    return weights.transpose(np.argsort(axes)).reshape(shape)


@follows(np.average)
def average(
    a: Operand,
    axis: Axis = None,
    weights: Operand | None = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> tuple[Value, Value | None]:
    a = widened(operand(a))
    if weights is None:
        return a.mean(axis), None
    weights = np.broadcast_to(_aligned(widened(floating(operand(weights))), a, axis), a.shape)
    mass = np.sum(weights, axis)
    return np.sum(a * weights, axis) / mass, mass


_bincount = Op(
    "bincount", np.bincount, None, lambda g, out, x, weights, minlength: pick(g, x), kind="moves"
)


@implements(np.bincount)
def bincount(x: Operand, /, weights: Operand | None = None, minlength: int = 0) -> Value:
    if weights is None:
        return np.bincount(plain(x), minlength=minlength)
    return _bincount(plain(x), operand(weights), minlength=minlength)


# Covariances


def _variables(data: Operand, rowvar: bool) -> Value:
    x = in_double(operand(data))
    return x.T if x.ndim == 2 and not rowvar else np.atleast_2d(x)


@follows(np.cov)
def cov(
    m: Operand,
    y: Operand | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Operand | None = None,
    aweights: Operand | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Value:
    rows = _variables(m, rowvar)
    if y is not None:  # NumPy takes a single row of y for a variable, whatever rowvar says
        others = _variables(y, rowvar or len(np.atleast_2d(operand(y))) == 1)
        rows = np.concatenate([rows, others])
    importance = 1 if aweights is None else in_double(operand(aweights))
    weights = (
        np.ones(rows.shape[1]) if fweights is None else in_double(operand(fweights))
    ) * importance
    mass, ddof = weights.sum(), (not bias) if ddof is None else ddof
    centred = rows - (rows @ weights / mass)[:, None]
    divisor = mass - ddof * (weights * importance).sum() / mass
    return (centred * weights) @ adjoint(centred) / np.where(divisor > 0, divisor, 0)


@follows(np.corrcoef)
def corrcoef(
    x: Operand, y: Operand | None = None, rowvar: bool = True, *, dtype: DTypeLike | None = None
) -> Value:
    covariances = cov(x, y, rowvar)
    deviations = np.sqrt(np.diagonal(covariances).real)
    result = covariances / deviations[:, None] / deviations
    real = constant(result).real
    return result - (real - np.clip(real, -1, 1))  # only rounding is cut
