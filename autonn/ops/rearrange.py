"""Functions that copy elements to new places. Nearly all are indexing by another name."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from autonn.core.access import tracks
from autonn.core.dispatch import IMPLEMENTATIONS, implements
from autonn.core.gradients import Sparse
from autonn.core.op import Op
from autonn.core.types import Array, Operand, Shape, Value
from autonn.ops.compose import Axis, along, composes, constant, operand, plain
from autonn.ops.elementwise import cast, zero_where
from autonn.ops.index import pick, scatter_add
from autonn.ops.layout import is_fortran, new_array, order_of
from autonn.ops.reduce import total
from autonn.ops.shape import diagonal, diagonal_index


def _with_axis(data: Operand, axis: int | None) -> tuple[Value, int]:
    """With no axis, these functions work on the flattened array."""
    a = operand(data)
    if axis is None or not a.ndim:
        a = a if a.ndim == 1 else a.ravel()
    return a, normalize_axis_index(axis or 0, a.ndim)


def by_positions(function: Callable[..., Array], *arrays: Value) -> Value:
    """A NumPy function that only copies elements. Run on their positions, it says which to pick."""
    starts = itertools.accumulate([array.size for array in arrays], initial=0)
    numbered = [
        np.arange(start, start + array.size)
        .reshape(array.shape)
        .copy("F" if is_fortran(array) else "C")
        for start, array in zip(starts, arrays, strict=False)
    ]
    positions = function(*numbered)
    elements = np.concatenate(arrays, None) if len(arrays) > 1 else arrays[0].ravel()
    return new_array(pick(elements, positions), order_of(positions))


# Picking


@composes(np.take, order="C")
def take(
    a: Operand, indices: Operand, axis: int | None = None, out: None = None, mode: str = "raise"
) -> Value:
    (a, axis), indices = _with_axis(a, axis), plain(indices)
    if indices.dtype == bool or not indices.size:
        indices = indices.astype(int)
    if mode == "wrap":
        indices = indices % a.shape[axis]
    elif mode == "clip":
        indices = np.clip(indices, 0, a.shape[axis] - 1)
    elif mode != "raise":
        raise ValueError(f"mode is 'raise', 'wrap' or 'clip', not {mode!r}.")
    return pick(a, along(axis, indices[...]))  # even a single index is an array, and so copies


def index_along(arr: Value, indices: Array, axis: int) -> tuple[Array, ...]:
    """The index that applies each row of `indices` to its own row of `arr`."""
    if indices.dtype.kind not in "iu":
        raise IndexError(f"Indices along an axis must be integers, not {indices.dtype}.")
    if indices.ndim != arr.ndim:
        raise ValueError(f"The indices need {arr.ndim} axes, as the array has, not {indices.ndim}.")
    grid = np.indices([1 if i == axis else size for i, size in enumerate(arr.shape)], sparse=True)
    return (*grid[:axis], indices, *grid[axis + 1 :])


@implements(np.take_along_axis)
def take_along_axis(arr: Operand, indices: Operand, axis: int | None = -1) -> Value:
    arr, axis = _with_axis(arr, axis)
    return pick(arr, index_along(arr, plain(indices), axis))


@composes(np.compress, order="C")
def compress(condition: Operand, a: Operand, axis: int | None = None, out: None = None) -> Value:
    condition = plain(condition)
    return take(a, np.compress(condition, np.arange(len(condition))), axis)


IMPLEMENTATIONS[np.extract] = lambda condition, arr: compress(plain(condition).ravel(), arr)


@implements(np.choose)
def choose(a: Operand, choices: Sequence[Operand], out: None = None, mode: Any = "raise") -> Value:
    numbers = np.choose(plain(a), np.arange(len(choices)), mode=mode)
    return np.select([numbers == number for number in range(len(choices))], list(choices))


@implements(np.delete)
def delete(arr: Operand, obj: Any, axis: int | None = None) -> Value:
    return by_positions(lambda old: np.delete(old, constant(obj), axis), operand(arr))


@implements(np.insert)
def insert(arr: Operand, obj: Any, values: Operand, axis: int | None = None) -> Value:
    arr = operand(arr)
    values = assignable(operand(values), arr.dtype)
    return by_positions(lambda old, new: np.insert(old, constant(obj), new, axis), arr, values)


def assignable(values: Value, dtype: np.dtype[Any]) -> Value:
    """`values` in the `dtype` of the array that takes them, unless that would lose a gradient."""
    if tracks(values) and not np.can_cast(values.dtype, dtype, "same_kind"):
        raise TypeError(
            f"An array of {dtype} cannot take {values.dtype} that tracks gradients. "
            f"Convert it first, with .astype({values.dtype.name!r})."
        )
    return cast(values, dtype)


# Repeating


@implements(np.resize)
def resize(a: Value, new_shape: int | Shape) -> Value:
    return by_positions(lambda old: np.resize(old, new_shape), a if a.size else np.append(a, 0))


def _repeat_rule(g: Value, out: Value, x: Value, repeats: int, axis: int) -> Value:
    return total(g.reshape((*x.shape[: axis + 1], repeats, *x.shape[axis + 1 :])), axis + 1, False)


_repeat = Op("repeat", np.repeat, _repeat_rule, kind="moves", complex=True)


@composes(np.repeat, order="C")
def repeat(a: Operand, repeats: Operand, axis: int | None = None) -> Value:
    a, axis = _with_axis(a, axis)
    if type(repeats) is int:
        return _repeat(a, repeats=repeats, axis=axis)
    return take(a, np.repeat(np.arange(a.shape[axis]), constant(repeats)), axis)


def _tile_rule(g: Value, out: Value, x: Value, reps: Shape) -> Value:
    counts, sizes = ((1,) * (out.ndim - len(each)) + each for each in (reps, x.shape))
    copies = g.reshape([size for pair in zip(counts, sizes, strict=True) for size in pair])
    return total(copies, tuple(range(0, copies.ndim, 2)), False).reshape(x.shape)


_tile = Op("tile", np.tile, _tile_rule, kind="moves", complex=True)
IMPLEMENTATIONS[np.tile] = lambda A, reps: _tile(operand(A), reps=tuple(np.ravel(reps).tolist()))


# Reordering


def _rolled(x: Array, shift: int, axis: int) -> Array:
    cut = -shift % (x.shape[axis] or 1)
    return np.concatenate([x[along(axis, slice(cut, None))], x[along(axis, slice(cut))]], axis)


_roll: Op = Op(
    "roll",
    _rolled,
    lambda g, out, x, shift, axis: _roll(g, shift=-shift, axis=axis),
    kind="moves",
    complex=True,
)


@implements(np.roll)
def roll(a: Value, shift: int | Sequence[int], axis: Axis = None) -> Value:
    if axis is None and a.ndim != 1:
        return new_array(roll(a.ravel(), shift).reshape(a.shape))
    result = a
    for steps, each in np.broadcast(shift, 0 if axis is None else axis):
        result = _roll(result, shift=int(steps), axis=normalize_axis_index(each, a.ndim))
    return new_array(result, order_of(a))


# Diagonals and triangles


@implements(np.diag)
def diag(v: Value, k: int = 0) -> Value:
    if v.ndim == 2:
        return diagonal(v, k)
    if v.ndim != 1:
        raise ValueError(f"diag takes a vector or a matrix, not shape {v.shape}. See np.diagonal.")
    return scatter_add([Sparse(v, diagonal_index(len(v), k))], (len(v) + abs(k),) * 2)


IMPLEMENTATIONS[np.diagflat] = lambda v, k=0: diag(v.ravel(), k)


@implements(np.trace)
def trace(
    a: Value,
    offset: int = 0,
    axis1: int = 0,
    axis2: int = 1,
    dtype: DTypeLike | None = None,
    out: None = None,
) -> Value:
    return np.sum(diagonal(a, offset, axis1, axis2), -1, dtype)


IMPLEMENTATIONS[np.linalg.trace] = lambda x, /, *, offset=0, dtype=None: trace(
    x, offset, -2, -1, dtype
)


@implements(np.tril)
def tril(m: Value, k: int = 0) -> Value:
    return zero_where(m, ~np.tri(m.shape[-2:][0], m.shape[-1], k, bool))


@implements(np.triu)
def triu(m: Value, k: int = 0) -> Value:
    return zero_where(m, np.tri(m.shape[-2:][0], m.shape[-1], k - 1, bool))
