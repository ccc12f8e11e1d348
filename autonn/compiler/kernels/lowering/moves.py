"""Lowering what only moves elements: views, indexing, joining and padding."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import ArrayLike

from autonn.compiler.kernels.graph import Graph, Value, is_float
from autonn.compiler.kernels.lowering import indexing
from autonn.compiler.kernels.lowering.layout import (
    broadcast,
    convert,
    elementwise,
    permute,
    rearranged,
    reshape,
)
from autonn.compiler.kernels.lowering.registry import LOWERINGS, Axes, Nested, Operand, lowers
from autonn.compiler.program import Variable, with_items
from autonn.core.types import Array, Shape
from autonn.ops.index import add_into_zeros

# Views


@lowers(np.transpose)
def _transpose(graph: Graph, result: Variable, a: Value, axes: Axes = None) -> Value:
    rank = len(a.shape)
    return permute(
        graph, a, range(rank)[::-1] if axes is None else normalize_axis_tuple(axes, rank)
    )


def _view(
    function: Callable[..., Array], graph: Graph, result: Variable, a: Value, *args: Axes
) -> Value:
    return rearranged(graph, a, lambda array: function(array, *args)[...])


for _function in (np.matrix_transpose, np.swapaxes, np.moveaxis):
    LOWERINGS[_function] = functools.partial(_view, _function)


@lowers(np.reshape)
def _reshape(graph: Graph, result: Variable, a: Value, shape: Axes = None) -> Value:
    return reshape(graph, a, result.shape)


@lowers(np.squeeze, np.expand_dims)
def _drop_or_add_axes(graph: Graph, result: Variable, a: Value, axis: Axes = None) -> Value:
    return reshape(graph, a, result.shape)


@lowers(np.ravel, np.copy)
def _same_elements(graph: Graph, result: Variable, a: Value, order: str = "C") -> Value | None:
    if order != "C" and a.shape != result.shape:
        return None
    return a if a.shape == result.shape else reshape(graph, a, result.shape)


@lowers(np.broadcast_to)
def _broadcast_to(graph: Graph, result: Variable, array: Value, shape: Shape) -> Value:
    return broadcast(graph, array, result.shape)


@lowers(np.flip)
def _flip(graph: Graph, result: Variable, m: Value, axis: Axes = None) -> Value:
    return rearranged(graph, m, lambda array: np.flip(array, axis)) if m.shape else m


@lowers(np.diagonal)
def _diagonal(
    graph: Graph, result: Variable, a: Value, offset: int = 0, axis1: int = 0, axis2: int = 1
) -> Value:
    return rearranged(graph, a, lambda array: np.diagonal(array, offset, axis1, axis2))


@lowers(np.real, np.conjugate)
def _same(graph: Graph, result: Variable, x: Value) -> Value | None:
    return x if x.dtype == result.dtype else None


# Indexing


@lowers(operator.getitem)
def _getitem(graph: Graph, result: Variable, x: Operand, index: Nested) -> Value | None:
    if not indexing.can_select(index):
        return None
    x = convert(graph, x, result.dtype)
    return indexing.take(graph, indexing.select(graph, x, index))


@lowers(np.take_along_axis)
def _take_along_axis(
    graph: Graph, result: Variable, arr: Operand, indices: Operand, axis: int | None = -1
) -> Value | None:
    if axis is None:
        return None
    index: list[Operand] = list(np.indices(convert(graph, arr, result.dtype).shape, sparse=True))
    index[axis] = indices
    return _getitem(graph, result, arr, tuple(index))


@lowers(with_items)
def _with_items(
    graph: Graph, result: Variable, array: Operand, index: Nested, items: Operand
) -> Value | None:
    is_cast = isinstance(items, Value) and not np.can_cast(items.dtype, result.dtype, "same_kind")
    if is_cast or not indexing.can_select(index):
        return None
    target = indexing.writable(graph, convert(graph, array, result.dtype))
    return indexing.put(graph, target, indexing.select(graph, target, index), items)


@lowers(add_into_zeros)
def _add_into_zeros(
    graph: Graph, result: Variable, *pieces: Operand, indices: Nested, shape: Shape
) -> Value | None:
    if not (is_float(result.dtype) and all(map(indexing.can_select, indices))):
        return None
    total = zeros = indexing.filled(graph, result.shape, 0, result.dtype)
    for piece, index in zip(pieces, indices, strict=True):
        total = indexing.put(graph, total, indexing.select(graph, zeros, index), piece, True)
    return total


def _join(
    is_stack: bool, graph: Graph, result: Variable, arrays: Nested, axis: int | None = 0
) -> Value | None:
    flat = isinstance(arrays, list | tuple) and all(
        isinstance(x, Value | np.ndarray) for x in arrays
    )
    if axis is None or not flat:
        return None
    axis = normalize_axis_index(axis, result.ndim)
    pieces = [convert(graph, array, result.dtype) for array in arrays]
    if is_stack:
        shape = (*result.shape[:axis], 1, *result.shape[axis + 1 :])
        pieces = [reshape(graph, piece, shape) for piece in pieces]
    return indexing.concatenate(graph, pieces, axis, result.shape)


LOWERINGS[np.concatenate] = functools.partial(_join, False)
LOWERINGS[np.stack] = functools.partial(_join, True)


@lowers(np.roll)
def _roll(
    graph: Graph, result: Variable, a: Value, shift: int | Sequence[int], axis: Axes = None
) -> Value:
    if axis is None:
        a, axis = reshape(graph, a, (a.size,)), 0
    for count, along in np.broadcast(shift, axis):
        along = normalize_axis_index(along, len(a.shape))
        if cut := -int(count) % a.shape[along]:
            parts = [(*[slice(None)] * along, x) for x in (slice(cut, None), slice(cut))]
            pieces = [indexing.select(graph, a, part).view for part in parts]
            a = indexing.concatenate(graph, pieces, along, a.shape)
    return reshape(graph, a, result.shape)


@lowers(np.repeat)
def _repeat(
    graph: Graph, result: Variable, a: Value, repeats: ArrayLike, axis: int | None = None
) -> Value | None:
    if np.ndim(repeats):
        return None
    if axis is None or not a.shape:
        a, axis = reshape(graph, a, (a.size,)), 0
    after = axis % len(a.shape) + 1
    shape = (*a.shape[:after], result.size // a.size, *a.shape[after:])
    repeated = graph.view(a, shape, (*a.strides[:after], 0, *a.strides[after:]))
    return reshape(graph, repeated, result.shape)


@lowers(np.tile)
def _tile(graph: Graph, result: Variable, a: Value, reps: ArrayLike) -> Value:
    a = reshape(graph, a, (1,) * (result.ndim - len(a.shape)) + a.shape)
    shape, strides = [], []
    for total, size, stride in zip(result.shape, a.shape, a.strides, strict=True):
        shape += [total // size, size]
        strides += [0, stride]
    return reshape(graph, graph.view(a, shape, strides), result.shape)


@lowers(np.diag)
def _diag(graph: Graph, result: Variable, v: Value, k: int = 0) -> Value:
    if len(v.shape) == 2:
        return _diagonal(graph, result, v, k)
    zeros = indexing.filled(graph, result.shape, 0, result.dtype)
    return indexing.put(graph, zeros, indexing.Selection(_diagonal(graph, result, zeros, k)), v)


def _triangle(is_lower: bool, graph: Graph, result: Variable, m: Value, k: int = 0) -> Value:
    rows, columns = np.indices(result.shape[-2:], sparse=True)
    is_kept = columns - rows <= k if is_lower else columns - rows >= k
    zero = graph.constant(0, m.dtype)
    return elementwise(graph, "where", m.dtype, graph.constant(is_kept), m, zero)


LOWERINGS[np.tril] = functools.partial(_triangle, True)
LOWERINGS[np.triu] = functools.partial(_triangle, False)


@lowers(np.pad)
def _pad(
    graph: Graph,
    result: Variable,
    array: Value,
    pad_width: ArrayLike,
    mode: Literal["constant", "edge", "wrap", "reflect", "symmetric"] = "constant",
    *,
    constant_values: float = 0,
) -> Value | None:
    if np.ndim(constant_values) or isinstance(pad_width, dict):
        return None
    widths = np.broadcast_to(pad_width, (result.ndim, 2)).tolist()
    if mode == "constant":
        return indexing.pad(graph, array, widths, constant_values)
    if mode not in ("edge", "wrap", "reflect", "symmetric") or not widths:
        return None
    sources = (
        np.pad(np.arange(n), pair, mode) for n, pair in zip(array.shape, widths, strict=True)
    )
    return _getitem(graph, result, array, np.ix_(*sources))
