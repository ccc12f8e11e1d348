"""Functions that pick, repeat or reorder elements. Nearly all are indexing by another name."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autonn.core.dispatch import IMPLEMENTATIONS, implements
from autonn.core.gradients import Sparse
from autonn.core.op import Op
from autonn.core.values import Array
from autonn.ops.compose import Axes, along, axes_of, composes, constant, operand
from autonn.ops.elementwise import zero_where
from autonn.ops.index import gather, pick, scatter_add
from autonn.ops.reduce import total


def _with_axis(a: Any, axis: int | None) -> tuple[Any, int]:
    """With no axis, these functions work on the flattened array."""
    a = operand(a)
    if axis is None or not a.ndim:
        a = a if a.ndim == 1 else a.ravel()
    return a, normalize_axis_index(axis or 0, a.ndim)


def _in_range(indices: Any, size: int, mode: str) -> Any:
    indices = constant(operand(indices))
    if indices.dtype == bool or not indices.size:
        indices = indices.astype(int)
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode is 'raise', 'wrap' or 'clip', not {mode!r}.")
    if mode == "raise":
        return indices
    return indices % size if mode == "wrap" else np.clip(indices, 0, size - 1)


@implements(np.take)
def take(a: Any, indices: Any, axis: Any = None, out: None = None, mode: str = "raise") -> Any:
    a, axis = _with_axis(a, axis)
    return pick(a, along(axis, _in_range(indices, a.shape[axis], mode)[...]))


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    (arr, axis), indices = _with_axis(arr, axis), constant(operand(indices))
    if indices.dtype.kind not in "iu":
        raise IndexError(f"take_along_axis needs integer indices, not {indices.dtype}.")
    if indices.ndim != arr.ndim:
        raise ValueError(f"The indices need {arr.ndim} axes, as the array has, not {indices.ndim}.")
    if arr.ndim == 1:
        return pick(arr, indices)
    grid = np.indices([1 if i == axis else size for i, size in enumerate(arr.shape)], sparse=True)
    return pick(arr, (*grid[:axis], indices, *grid[axis + 1 :]))


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    arr, axis = _with_axis(arr, axis)
    return take(arr, np.delete(np.arange(arr.shape[axis]), constant(obj)), axis)


@implements(np.compress)
def compress(condition: Any, a: Any, axis: Any = None, out: None = None) -> Any:
    return take(a, np.compress(constant(condition), np.arange(len(condition))), axis)


@implements(np.choose)
def choose(a: Any, choices: Any, out: None = None, mode: str = "raise") -> Any:
    numbers = np.choose(constant(a), np.arange(len(choices)), mode=mode)  # type: ignore[call-overload]
    return np.select([numbers == number for number in range(len(choices))], list(choices))


def _repeat_rule(g: Array, out: Array, x: Array, repeats: int, axis: int) -> Array:
    return total(g.reshape((*x.shape[: axis + 1], repeats, *x.shape[axis + 1 :])), axis + 1, False)


_repeat = Op("repeat", lambda x, repeats, axis: x.repeat(repeats, axis), _repeat_rule, kind="moves")


@implements(np.repeat)
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    a, axis = _with_axis(a, axis)
    if type(repeats) is int:
        return _repeat(a, repeats=repeats, axis=axis)
    return take(a, np.repeat(np.arange(a.shape[axis]), constant(repeats)), axis)


def _tile_rule(g: Array, out: Array, x: Array, reps: tuple[int, ...]) -> Array:
    pairs = zip(
        (1,) * (out.ndim - len(reps)) + reps, (1,) * (out.ndim - x.ndim) + x.shape, strict=True
    )
    copies = g.reshape([size for pair in pairs for size in pair])
    return total(copies, tuple(range(0, copies.ndim, 2)), False).reshape(x.shape)


_tile = Op("tile", lambda x, reps: np.tile(x, reps), _tile_rule, kind="moves")
IMPLEMENTATIONS[np.tile] = lambda A, reps: _tile(A, reps=tuple(np.ravel(reps).tolist()))


def _roll_forward(x: Array, shift: int, axis: int | None) -> Array:
    if axis is None:
        return _roll_forward(x.reshape(x.size), shift, 0).reshape(x.shape)
    cut = -shift % (x.shape[axis] or 1)
    return np.concatenate([x[along(axis, slice(cut, None))], x[along(axis, slice(cut))]], axis)


_roll: Op = Op(
    "roll",
    _roll_forward,
    lambda g, out, x, shift, axis: _roll.apply((g,), {"shift": -shift, "axis": axis}),
    kind="moves",
)


@composes(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    for steps, each in np.broadcast(shift, 0 if axis is None else axis):
        each = None if axis is None else normalize_axis_index(each, a.ndim)
        a = _roll.apply((a,), {"shift": int(steps), "axis": each})
    return a


def _flipped(x: Array, axis: Axes) -> Array:
    return x[tuple([slice(None, None, -1 if index in axis else 1) for index in range(x.ndim)])]


_flip = Op("flip", _flipped, lambda g, out, x, axis: _flipped(g, axis), view=True, kind="moves")


@implements(np.flip)
def flip(m: Any, axis: Any = None) -> Any:
    return _flip.apply((m,), {"axis": axes_of(m, axis)})


IMPLEMENTATIONS[np.flipud] = lambda m: flip(m, (0,))
IMPLEMENTATIONS[np.fliplr] = lambda m: flip(m, (1,))


@implements(np.rot90)
def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    first, second = axes_of(m, tuple(axes))
    flipped = flip(m, [(), (second,), (first, second), (first,)][k % 4])
    return np.swapaxes(flipped, first, second) if k % 2 else flipped


def _diagonal_index(length: int, offset: int) -> tuple[Any, Any]:
    steps = np.arange(length)  # even adding 0 to these would cost a NumPy call
    return (steps - offset if offset < 0 else steps), (steps + offset if offset > 0 else steps)


# A view in NumPy, so assigning into it must not pass for changing the matrix.
_diagonal = Op("diagonal", gather.forward, *gather.vjps, view=True, kind="selects")


@implements(np.diagonal)
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    if (a.ndim, axis1, axis2) != (2, 0, 1):
        a = np.moveaxis(a, (axis1, axis2), (-2, -1))
    length = min(a.shape[-2] + min(offset, 0), a.shape[-1] - max(offset, 0))
    return _diagonal.apply((a,), {"index": (..., *_diagonal_index(length, offset))})


@implements(np.diag)
def diag(v: Any, k: int = 0) -> Any:
    if v.ndim == 2:
        return diagonal(v, k)
    if v.ndim != 1:
        raise ValueError(f"diag takes a vector or a matrix, not shape {v.shape}. See np.diagonal.")
    return scatter_add([Sparse(v, _diagonal_index(len(v), k))], (len(v) + abs(k),) * 2)


@implements(np.trace)
def trace(
    a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: None = None
) -> Any:
    return diagonal(a, offset, axis1, axis2).sum(-1, dtype)


def _lower(shape: tuple[int, ...], k: int) -> Any:
    """`np.tri`, which is slow to start."""
    return np.arange(k, k + shape[-2:][0])[:, None] >= np.arange(shape[-1])


@implements(np.tril)
def tril(m: Any, k: int = 0) -> Any:
    return zero_where(m, ~_lower(m.shape, k))


@implements(np.triu)
def triu(m: Any, k: int = 0) -> Any:
    return zero_where(m, _lower(m.shape, k - 1))


# These two change the tensor, as item assignment does.


@implements(np.put)
def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    places, values = np.arange(a.size).take(constant(ind), mode=mode).ravel(), operand(v).ravel()  # type: ignore[call-overload]
    if values.size:
        a[np.unravel_index(places, a.shape)] = take(values, np.arange(len(places)), mode="wrap")


@implements(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    is_filled = np.zeros(a.shape, bool)
    np.fill_diagonal(is_filled, True, wrap)
    put(a, np.flatnonzero(is_filled), val)
