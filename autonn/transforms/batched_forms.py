"""The batched forms of NumPy's basic functions. Each makes one call on all rows together."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import DTypeLike

from autonn.core.trees import map_leaves
from autonn.core.types import Array, Shape
from autonn.core.values import as_array
from autonn.ops.checks import require
from autonn.ops.large_systems import lu_solve
from autonn.ops.matrices import cofactors
from autonn.transforms.batched import FORMS, Batch, Batched
from autonn.transforms.structure import Function, Tree

Axes = int | Sequence[int] | None


def form(function: object) -> Callable[[Function], Function]:
    """Make the decorated `f(batch, *args, **kwargs)` the batched form of `function`."""
    return lambda implementation: FORMS.setdefault(function, implementation)


def forms(*functions: Function) -> Callable[[Function], Function]:
    """The same for several functions, each of which `f` takes as one more argument in front."""

    def register(implementation: Function) -> Function:
        FORMS.update({each: functools.partial(implementation, each) for each in functions})
        return implementation

    return register


def _shifted(axes: Axes, rank: int) -> Shape:
    """A row's axes, as axes of the whole batch. None means all of them."""
    return tuple(a + 1 for a in (range(rank) if axes is None else normalize_axis_tuple(axes, rank)))


def _sizes(shape: int | Shape) -> Shape:
    return tuple(map(operator.index, shape if np.iterable(shape) else [shape]))


def _has_rows(batch: Batch, *options: object, **named: object) -> bool:
    """Whether an option differs by row, or is an array to write into."""
    return named.get("out") is not None or any(map(batch.owns, (*options, *named.values())))


@forms(np.shape, np.ndim, np.size, np.result_type, np.iscomplexobj, np.isrealobj, np.can_cast)
def _query(function: Function, batch: Batch, *args: Any, **kwargs: object) -> Tree:
    """These look at shapes and dtypes alone."""
    blanks = (np.broadcast_to(np.zeros((), x.dtype), x.shape) if batch.owns(x) else x for x in args)
    return function(*blanks, **kwargs)


# Element by element


@forms(np.where, np.clip, np.isclose, np.round, np.around, np.real, np.imag, np.angle, np.sinc)
def elementwise(function: Function, batch: Batch, *args: Any, **kwargs: object) -> Tree:
    is_nonzero = function is np.where and len(args) == 1
    if is_nonzero or (kwargs and _has_rows(batch, **kwargs)):
        return NotImplemented
    rank = max([x.ndim if hasattr(x, "ndim") else np.ndim(x) for x in args])
    result = function(*[batch.aligned(x, rank) for x in args], **kwargs)
    return map_leaves(batch.wrap, result)


@form(np.astype)
def _astype(batch: Batch, x: Batched, dtype: DTypeLike, copy: bool = True) -> Batched:
    return batch.wrap(x.rows.astype(dtype, copy=copy))


@form(np.searchsorted)
def _searchsorted(batch: Batch, a: Array, v: Batched, side: Literal["left"] = "left") -> Batched:
    return NotImplemented if batch.owns(a) else batch.wrap(np.searchsorted(a, v.rows, side))


@form(np.ufunc)
def _ufunc(batch: Batch, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Tree:
    function = ufunc if method == "__call__" else getattr(ufunc, method)
    if "out" in kwargs:
        return _into(batch, function, args, **kwargs)
    if method == "at":
        batch.give_up(f"{ufunc.__name__}.at writes into an array.")
    if method == "reduce":
        return _reduce(function, batch, *args, **(kwargs if args[1:] else {"axis": 0, **kwargs}))
    if method == "accumulate":
        return _along_one_axis(0, function, batch, *args, **kwargs)
    if method == "outer":
        first = np.reshape(args[0], np.shape(args[0]) + (1,) * np.ndim(args[1]))
        return ufunc(first, args[1], **kwargs)
    broadcasts = ufunc.signature in (None, np.vecdot.signature) and kwargs.keys() <= {"dtype"}
    if method == "__call__" and broadcasts and ufunc not in FORMS:
        return elementwise(ufunc, batch, *args, **kwargs)
    return batch.apply(function, args, kwargs)


def _into(batch: Batch, function: Function, args: Tree, out: Tree, **kwargs: object) -> Batched:
    """`out=`, which is also how `a += b` arrives."""
    target, *others = out
    if others or "where" in kwargs or not batch.owns(target):
        batch.give_up("A batched value goes into an array that is not batched.")
    result = function(*args, **kwargs)
    if not target.ndim:  # a number, which NumPy replaces and never changes
        return result
    if not np.can_cast(result.dtype, target.dtype, "same_kind"):
        batch.give_up(f"An array of {target.dtype} cannot hold {result.dtype}.")
    target[...] = result
    return target


@form(require)
def _require(batch: Batch, is_valid: Array, values: Array, error: Function) -> Batched:
    return batch.wrap(require(batch.rows_of(is_valid), batch.rows_of(values), error))


# Along axes


@forms(
    np.sum, np.prod, np.mean, np.std, np.var, np.max, np.min, np.amax, np.amin, np.any, np.all,
    np.nansum, np.nanmean, np.nanmax, np.nanmin, np.count_nonzero, np.median, np.flip,
)  # fmt: skip
def _reduce(
    function: Function, batch: Batch, a: Batched, axis: Axes = None, *args: object, **kwargs: object
) -> Batched:
    if _has_rows(batch, *args, **kwargs):
        return NotImplemented
    axes = _shifted(axis if a.ndim else None, a.ndim)
    return batch.wrap(function(a.rows, axes, *args, **kwargs))


def _along_one_axis(
    default: int | None, function: Function, batch: Batch, a: Batched, *args: Any, **kwargs: Any
) -> Batched:
    """For a function whose second argument is one axis, or None for the flattened array."""
    axis = args[0] if args else kwargs.pop("axis", default)
    if _has_rows(batch, **kwargs) or (axis is None and kwargs.get("keepdims")):
        return NotImplemented
    if axis is None or not a.ndim:
        a, axis = a.reshape(-1), 0
    return batch.wrap(function(a.rows, *_shifted(axis, a.ndim), *args[1:], **kwargs))


forms(np.cumsum, np.cumprod, np.argmax, np.argmin)(functools.partial(_along_one_axis, None))
forms(np.sort, np.argsort)(functools.partial(_along_one_axis, -1))


@form(np.repeat)
def _repeat(batch: Batch, a: Batched, repeats: int | Array, axis: int | None = None) -> Batched:
    if batch.owns(repeats):
        return NotImplemented
    a, axis = (a.reshape(-1), 0) if axis is None else (a, axis)
    return batch.wrap(np.repeat(a.rows, repeats, *_shifted(axis, a.ndim)))


@form(np.tile)
def _tile(batch: Batch, a: Batched, reps: int | Shape) -> Batched:
    return batch.wrap(np.tile(batch.aligned(a, len(_sizes(reps))), reps))


@forms(np.concatenate, np.stack)
def _join(function: Function, batch: Batch, arrays: Tree, axis: int = 0, **kwargs: object) -> Tree:
    if axis is None or _has_rows(batch, **kwargs):
        return NotImplemented
    parts = [batch.rows_of(as_array(x)) for x in arrays]
    rank = parts[0].ndim - (function is np.concatenate)
    return batch.wrap(function(parts, *_shifted(axis, rank), **kwargs))


@form(np.asarray)
def _asarray(batch: Batch, a: Tree, dtype: DTypeLike | None = None) -> Tree:
    """A nested list that has batched values in it."""
    if type(a) in (list, tuple):
        a = np.stack([_asarray(batch, item) for item in a])
    return a if dtype is None else a.astype(dtype)


@form(np.pad)
def _pad(batch: Batch, a: Batched, pad_width: Array, *args: Any, **kwargs: Any) -> Batched:
    is_simple = all(type(x) in (str, int, float) for x in (*args, *kwargs.values()))
    if not (is_simple and batch.owns(a)) or isinstance(pad_width, dict):
        return NotImplemented
    widths = [[0, 0], *np.broadcast_to(pad_width, (a.ndim, 2)).tolist()]
    return batch.wrap(np.pad(a.rows, widths, *args, **kwargs))


@forms(np.fft.fftn, np.fft.ifftn, np.fft.rfftn, np.fft.irfftn)
def _fourier(
    function: Function, batch: Batch, a: Batched, s: Shape, axes: Shape, norm: str | None = None
) -> Batched:
    shifted = [normalize_axis_index(axis, a.ndim) + 1 for axis in axes]  # they may repeat
    return batch.wrap(function(a.rows, s, shifted, norm))


# Changes of shape. Each gives a view of the batch wherever NumPy gives one of a row.


@form(np.reshape)
def _reshape(batch: Batch, a: Batched, shape: int | Shape, order: str = "C") -> Batched:
    sizes = _sizes(shape)
    if order == "F":
        return a.T.reshape(sizes[::-1]).T
    if order != "C":
        return NotImplemented
    if -1 in sizes or math.prod(sizes) != a.size:  # NumPy works out the size, or the error
        sizes = np.empty(a.shape, []).reshape(sizes).shape
    return a.moved(lambda rows, lead: rows.reshape((*lead, *sizes)))


@form(np.transpose)
def _transpose(batch: Batch, a: Batched, axes: Axes = None) -> Batched:
    order = normalize_axis_tuple(range(a.ndim)[::-1] if axes is None else axes, a.ndim)

    def move(rows: Array, lead: Shape) -> Array:
        return rows.transpose((*range(len(lead)), *(axis + len(lead) for axis in order)))

    return a.moved(move)


@forms(np.swapaxes, np.moveaxis, np.matrix_transpose, np.rollaxis)
def _reorder(function: Function, batch: Batch, a: Batched, *args: Axes, **kwargs: Axes) -> Batched:
    # In an empty array of shape (0, 1, 2, …), the sizes tell where NumPy puts each axis.
    return a.transpose(function(np.empty(range(a.ndim)), *args, **kwargs).shape)


@forms(np.squeeze, np.expand_dims)
def _drop_or_add_axes(function: Function, batch: Batch, a: Batched, axis: Axes = None) -> Batched:
    return a.reshape(function(np.empty(a.shape, []), axis).shape)


@form(np.ravel)
def _ravel(batch: Batch, a: Batched, order: str = "C") -> Batched:
    if order != "C":
        return NotImplemented
    flat = a.reshape(-1)
    return flat if flat.strides == (a.itemsize,) else flat.copy()


@form(np.copy)
def _copy(batch: Batch, a: Batched, order: Literal["C", "F", "A", "K"] = "K") -> Batched:
    if order == "F":
        return a.T.copy().T
    return NotImplemented if order == "A" else batch.wrap(a.rows.copy(order))


@form(np.broadcast_to)
def _broadcast_to(batch: Batch, array: Batched, shape: int | Shape) -> Batched:
    sizes = _sizes(shape)
    return batch.wrap(np.broadcast_to(batch.aligned(array, len(sizes)), (batch.size, *sizes)))


@forms(np.diagonal, np.trace)
def _diagonal(
    function: Function, batch: Batch, a: Batched, offset: int = 0, axis1: int = 0, axis2: int = 1
) -> Batched:
    return batch.wrap(function(a.rows, offset, *_shifted((axis1, axis2), a.ndim)))


@forms(np.zeros_like, np.ones_like, np.empty_like)
def _blank(
    function: Function,
    batch: Batch,
    a: Batched,
    dtype: DTypeLike | None = None,
    *,
    shape: Any = None,
) -> Batched:
    """The result is batched, so that it can be filled with batched values."""
    options = {} if shape is None else {"shape": (batch.size, *_sizes(shape))}
    return batch.wrap(function(a.rows, dtype, **options))


# Linear algebra, which takes stacks of matrices already


@forms(
    np.linalg.cholesky, np.linalg.det, np.linalg.eigh, np.linalg.eigvalsh, np.linalg.inv,
    np.linalg.pinv, np.linalg.qr, np.linalg.slogdet, np.linalg.svd, np.linalg.svdvals, np.tril,
    np.triu, cofactors,
)  # fmt: skip
def _of_matrices(function: Function, batch: Batch, a: Batched, *args: Tree, **kwargs: Tree) -> Tree:
    if a.ndim < 2 or _has_rows(batch, *args, **kwargs):
        return NotImplemented
    return map_leaves(batch.wrap, function(a.rows, *args, **kwargs))


@form(np.linalg.solve)
def _solve(batch: Batch, a: Tree, b: Tree) -> Tree:
    a, b = as_array(a), as_array(b)
    if a.ndim < 2 or not b.ndim:
        return NotImplemented
    if b.ndim == 1:
        return np.linalg.solve(a, b[:, None])[..., 0]
    rank = max(a.ndim, b.ndim)
    if batch.owns(a) or rank > 2:
        return batch.wrap(np.linalg.solve(batch.aligned(a, rank), batch.aligned(b, rank)))
    return _as_more_columns(b, lambda columns: np.linalg.solve(a, columns))


@form(lu_solve)
def _lu_solve(batch: Batch, factors: Tree, pivots: Tree, b: Tree, is_transposed: bool) -> Tree:
    if batch.owns(factors):
        return NotImplemented
    return _as_more_columns(b, lambda columns: lu_solve(factors, pivots, columns, is_transposed))


def _as_more_columns(b: Batched, solve: Function) -> Batched:
    """All rows have the same matrix, so one factorisation serves them all."""
    columns = b.rows.transpose(1, 0, 2)
    solved = solve(columns.reshape(len(columns), b.batch.size * b.shape[1]))
    return b.batch.wrap(solved.reshape(columns.shape).transpose(1, 0, 2))
