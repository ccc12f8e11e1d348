"""The primitives that only move elements: views, indexing, joining, padding and windows."""

import functools
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from autonn.compiler.kernels import indexing
from autonn.compiler.kernels.instructions import (
    broadcast,
    convert,
    elementwise,
    is_float,
    permute,
    rearranged,
    reshape,
)
from autonn.compiler.kernels.program import Program, Shape, Value
from autonn.compiler.kernels.registry import PRIMITIVES, Nested, Operand, lowers
from autonn.compiler.program import with_items as with_items
from autonn.ops.index import add_into_zeros
from autonn.ops.window import fold_windows, sliding_windows

# Views


@lowers(np.transpose)
def _transpose(program: Program, result: Any, a: Value, axes: Any = None) -> Value:
    rank = len(a.shape)
    return permute(
        program, a, range(rank)[::-1] if axes is None else normalize_axis_tuple(axes, rank)
    )


def _view(function: Any, program: Program, result: Any, a: Value, *args: Any) -> Value:
    return rearranged(program, a, lambda array: function(array, *args)[...])


for _function in (np.matrix_transpose, np.swapaxes, np.moveaxis):
    PRIMITIVES[_function] = functools.partial(_view, _function)


@lowers(np.reshape)
def _reshape(program: Program, result: Any, a: Value, shape: Any = None) -> Value:
    return reshape(program, a, result.shape)


@lowers(np.squeeze, np.expand_dims)
def _drop_or_add_axes(program: Program, result: Any, a: Value, axis: Any = None) -> Value:
    return reshape(program, a, result.shape)


@lowers(np.ravel, np.copy)
def _same_elements(program: Program, result: Any, a: Value, order: Any = "C") -> Value | None:
    if order != "C" and a.shape != result.shape:
        return None
    return a if a.shape == result.shape else reshape(program, a, result.shape)


@lowers(np.broadcast_to)
def _broadcast_to(program: Program, result: Any, array: Value, shape: Any) -> Value:
    return broadcast(program, array, result.shape)


@lowers(np.flip)
def _flip(program: Program, result: Any, m: Value, axis: Any = None) -> Value:
    return rearranged(program, m, lambda array: np.flip(array, axis)) if m.shape else m


@lowers(np.diagonal)
def _diagonal(
    program: Program, result: Any, a: Value, offset: int = 0, axis1: int = 0, axis2: int = 1
) -> Value:
    return rearranged(program, a, lambda array: np.diagonal(array, offset, axis1, axis2))


@lowers(np.real, np.conjugate)
def _same(program: Program, result: Any, x: Value) -> Value | None:
    return x if x.dtype == result.dtype else None


# Indexing


@lowers(operator.getitem)
def _getitem(program: Program, result: Any, x: Operand, index: Nested) -> Value | None:
    if not indexing.can_select(index):
        return None
    x = convert(program, x, result.dtype)
    return indexing.take(program, indexing.select(program, x, index))


@lowers(np.take_along_axis)
def _take_along_axis(
    program: Program, result: Any, arr: Value, indices: Operand, axis: Any = -1
) -> Any:
    if axis is None:
        return None
    index: list[Any] = list(np.indices(arr.shape, sparse=True))
    index[axis] = indices
    return _getitem(program, result, arr, tuple(index))


@lowers(with_items)
def _with_items(program: Program, result: Any, array: Value, index: Nested, items: Operand) -> Any:
    is_cast = isinstance(items, Value) and not np.can_cast(items.dtype, array.dtype, "same_kind")
    if is_cast or not indexing.can_select(index):
        return None
    target = indexing.writable(program, array)
    return indexing.put(program, target, indexing.select(program, target, index), items)


@lowers(add_into_zeros)
def _add_into_zeros(
    program: Program, result: Any, *pieces: Operand, indices: Nested, shape: Any
) -> Value | None:
    if not (is_float(result.dtype) and all(map(indexing.can_select, indices))):
        return None
    total = zeros = indexing.filled(program, result.shape, 0, result.dtype)
    for piece, index in zip(pieces, indices, strict=True):
        total = indexing.put(program, total, indexing.select(program, zeros, index), piece, True)
    return total


def _join(is_stack: bool, program: Program, result: Any, arrays: Nested, axis: Any = 0) -> Any:
    flat = type(arrays) in (list, tuple) and all(isinstance(x, Value | np.ndarray) for x in arrays)
    if axis is None or not flat:
        return None
    axis = normalize_axis_index(axis, result.ndim)
    pieces = [convert(program, array, result.dtype) for array in arrays]
    if is_stack:
        shape = (*result.shape[:axis], 1, *result.shape[axis + 1 :])
        pieces = [reshape(program, piece, shape) for piece in pieces]
    return indexing.concatenate(program, pieces, axis, result.shape)


PRIMITIVES[np.concatenate] = functools.partial(_join, False)
PRIMITIVES[np.stack] = functools.partial(_join, True)


@lowers(np.roll)
def _roll(program: Program, result: Any, a: Value, shift: Any, axis: Any = None) -> Value:
    if axis is None:
        a, axis = reshape(program, a, (a.size,)), 0
    for count, along in np.broadcast(shift, axis):
        along = normalize_axis_index(along, len(a.shape))
        if cut := -int(count) % a.shape[along]:
            parts = [(*[slice(None)] * along, x) for x in (slice(cut, None), slice(cut))]
            pieces = [indexing.select(program, a, part).view for part in parts]
            a = indexing.concatenate(program, pieces, along, a.shape)
    return reshape(program, a, result.shape)


@lowers(np.diag)
def _diag(program: Program, result: Any, v: Value, k: int = 0) -> Value:
    if len(v.shape) == 2:
        return _diagonal(program, result, v, k)
    zeros = indexing.filled(program, result.shape, 0, result.dtype)
    return indexing.put(program, zeros, indexing.Selection(_diagonal(program, v, zeros, k)), v)


def _triangle(is_lower: bool, program: Program, result: Any, m: Value, k: int = 0) -> Value:
    is_kept = (
        np.tri(*result.shape[-2:], k, bool)
        if is_lower
        else ~np.tri(*result.shape[-2:], k - 1, bool)
    )
    zero = program.constant(0, m.dtype)
    return elementwise(program, "where", m.dtype, program.constant(is_kept), m, zero)


PRIMITIVES[np.tril] = functools.partial(_triangle, True)
PRIMITIVES[np.triu] = functools.partial(_triangle, False)


@lowers(np.pad)
def _pad(
    program: Program,
    result: Any,
    array: Value,
    pad_width: Any,
    mode: Any = "constant",
    *,
    constant_values: Any = 0,
) -> Value | None:
    if np.ndim(constant_values) or isinstance(pad_width, dict):
        return None
    widths = np.broadcast_to(pad_width, (result.ndim, 2)).tolist()
    if mode == "constant":
        return indexing.pad(program, array, [x for x, _ in widths], constant_values, result.shape)
    if mode not in ("edge", "wrap", "reflect", "symmetric") or not widths:
        return None
    sources = (
        np.pad(np.arange(n), pair, mode) for n, pair in zip(array.shape, widths, strict=True)
    )
    return _getitem(program, result, array, np.ix_(*sources))


@lowers(sliding_windows)
def _windows(
    program: Program, result: Any, x: Value, size: Shape, stride: Shape, dilation: Shape
) -> Value:
    return indexing.windows(program, x, result.shape, stride + dilation)


@lowers(fold_windows)
def _fold(
    program: Program, result: Any, windows: Value, shape: Shape, stride: Shape, dilation: Shape
) -> Value:
    return indexing.fold(program, windows, result.shape, stride + dilation)
