"""Order statistics, weighted averages and covariances."""

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autonn.core.dispatch import implements
from autonn.core.tensor import Tensor
from autonn.core.types import Operand, Value
from autonn.ops.compose import along, axes_of, constant, follows, operand, real
from autonn.ops.elementwise import cast, zero_where
from autonn.ops.index import pick
from autonn.ops.rearrange import take_along_axis
from autonn.ops.reduce import merged_last


@implements(np.sort)
def sort(a: Any, axis: Any = -1, kind: Any = None, order: Any = None, **options: Any) -> Any:
    if kind is None and options.get("stable") is None:
        kind = "stable"  # so that equal elements get the same gradients on every machine
    return take_along_axis(a, np.argsort(constant(a), axis, kind, order, **options), axis)


@implements(np.partition)
def partition(
    a: Any, kth: Any, axis: Any = -1, kind: Any = "introselect", order: Any = None
) -> Any:
    return take_along_axis(a, np.argpartition(constant(a), kth, axis, kind, order), axis)


class TopK(NamedTuple):
    values: Value
    indices: Value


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


def _nan_where_any(rows: Any, result: Any) -> Any:
    return np.where(np.isnan(rows).any(-1), np.nan, result)


@follows(np.median)
def median(
    a: Any,
    axis: Any = None,
    out: None = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> Any:
    rows = merged_last(a, axes_of(a, axis))
    size = rows.shape[-1]
    return _nan_where_any(rows, np.sort(rows)[..., (size - 1) // 2 : size // 2 + 1].mean(-1))


# For the methods that interpolate: among n sorted values, q moves at n + this.
_EXTRA_SPEED = {
    "linear": -1, "interpolated_inverted_cdf": 0, "hazen": 0, "weibull": 1,
    "median_unbiased": 1 / 3, "normal_unbiased": 1 / 4,
}  # fmt: skip


@follows(np.quantile)
def quantile(
    a: Any,
    q: Any,
    axis: Any = None,
    out: None = None,
    overwrite_input: bool = False,
    method: Any = "linear",
    keepdims: bool = False,
    *,
    weights: Any = None,
) -> Any:
    a, q = real(a), operand(q)
    rows = merged_last(a, axes_of(a, axis))
    ordered, size = np.sort(rows), rows.shape[-1]
    # Whatever the method, the same quantile of the ranks says where to look.
    ranks = np.argsort(np.argsort(rows, kind="stable")).astype(float)
    if weights is not None:
        weights = merged_last(_aligned(constant(operand(weights)), a, axis), axes_of(a, axis))
        weights = np.broadcast_to(weights, rows.shape)
    place = np.quantile(ranks, constant(q), -1, method=method, weights=weights)

    def at(index: Any) -> Any:
        return pick(ordered, (*np.indices(rows.shape[:-1], sparse=True), index.astype(int)))

    below, above = np.floor(place), np.ceil(place)
    result = at(below) + zero_where(at(above) - at(below), below == above) * (place - below)
    if isinstance(q, Tensor) and method in _EXTRA_SPEED:
        start = np.clip(below, 0, max(size - 2, 0))
        slope = (at(start + (size > 1)) - at(start)) * (size + _EXTRA_SPEED[method])
        is_clipped = ((place == 0) | (place == size - 1)) & (method != "linear")
        step = (q - constant(q)).reshape(q.shape + (1,) * (rows.ndim - 1))  # 0, with slope 1
        result = result + zero_where(slope, is_clipped) * step
    return _nan_where_any(rows, result)


@follows(np.percentile)
def percentile(
    a: Any, q: Any, axis: Any = None, out: None = None, *args: Any, **kwargs: Any
) -> Any:
    return quantile(a, operand(q) / 100, axis, out, *args, **kwargs)


def _aligned(weights: Any, a: Any, axis: Any) -> Any:
    """Weights for the axes `axis` alone, shaped to broadcast against `a`."""
    if weights.shape == a.shape:
        return weights
    axes = axes_of(a, axis)
    shape = [size if index in axes else 1 for index, size in enumerate(a.shape)]
    return weights.transpose(np.argsort(axes)).reshape(shape)


@follows(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    a = operand(a)
    if weights is None:
        return a.mean(axis), None
    weights = np.broadcast_to(_aligned(real(weights), a, axis), a.shape)
    mass = weights.sum(axis)
    return (a * weights).sum(axis) / mass, mass


def _variables(data: Any, rowvar: bool) -> Any:
    data = operand(data)
    return data.T if data.ndim == 2 and not rowvar else np.atleast_2d(data)


@follows(np.cov)
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    rows = cast(_variables(m, rowvar), dtype or np.float64)
    if y is not None:  # NumPy takes a single row of y for a variable, whatever rowvar says
        others = _variables(y, rowvar or len(np.atleast_2d(operand(y))) == 1)
        rows = np.concatenate([rows, cast(others, rows.dtype)])
    importance = 1 if aweights is None else real(aweights)
    weights = (np.ones(rows.shape[1]) if fweights is None else real(fweights)) * importance
    mass, ddof = weights.sum(), (not bias) if ddof is None else ddof
    centred = rows - (rows @ weights / mass)[:, None]
    divisor = mass - ddof * (weights * importance).sum() / mass
    return (centred * weights) @ centred.T / np.where(divisor > 0, divisor, 0)


@follows(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    covariances = cov(x, y, rowvar, dtype=dtype)
    deviations = np.sqrt(np.diagonal(covariances))
    result = covariances / deviations[:, None] / deviations
    return result - (constant(result) - np.clip(constant(result), -1, 1))  # only rounding is cut
