"""The batched forms of NumPy's basic functions. Each makes one call on all rows together."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from autonn.core.types import Array, Shape
from autonn.core.values import as_array
from autonn.ops.checks import require
from autonn.transforms.batched import FORMS, Batch, Batched
from autonn.transforms.structure import Function, Tree, map_leaves


def form(*functions: Any) -> Callable[[Function], Function]:
    """Register the decorated `form(function, batch, *args, **kwargs)` for each of `functions`."""

    def register(implementation: Function) -> Function:
        for function in functions:
            FORMS[function] = functools.partial(implementation, function)
        return implementation

    return register


def rank_of(operand: Any) -> int:
    return 0 if type(operand) in (float, int, bool) else np.ndim(operand)


def _as_rows(batch: Batch, result: Tree) -> Tree:
    return map_leaves(lambda data: Batched(batch, data), result)


def _shifted(axes: Any, rank: int) -> Shape:
    """A row's axes, as axes of the whole batch. None means all of them."""
    return tuple(a + 1 for a in (range(rank) if axes is None else normalize_axis_tuple(axes, rank)))


def _sizes(shape: Any) -> Shape:
    return tuple(map(operator.index, shape if np.iterable(shape) else [shape]))


@form(np.shape, np.ndim, np.size, np.result_type, np.iscomplexobj, np.isrealobj, np.can_cast)
def _query(function: Function, batch: Batch, *args: Any, **kwargs: Any) -> Any:
    """These look at shapes and dtypes alone."""
    blanks = (np.broadcast_to(np.zeros((), x.dtype), x.shape) if batch.owns(x) else x for x in args)
    return function(*blanks, **kwargs)


# Element by element


@form(np.where, np.clip, np.isclose, np.round, np.around, np.real, np.imag, np.angle)
def elementwise(function: Function, batch: Batch, *args: Any, **kwargs: Any) -> Tree:
    is_nonzero = function is np.where and len(args) == 1
    if is_nonzero or kwargs.get("out") is not None or any(map(batch.owns, kwargs.values())):
        return NotImplemented
    rank = max(map(rank_of, args))
    result = function(*[batch.aligned(x, rank) for x in args], **kwargs)
    return _as_rows(batch, result) if type(result) is tuple else Batched(batch, result)


@form(np.astype)
def _astype(function: Function, batch: Batch, x: Any, dtype: Any, copy: bool = True) -> Batched:
    return Batched(batch, x.rows.astype(dtype, copy=copy))


@form(np.searchsorted)
def _searchsorted(
    function: Function, batch: Batch, a: Any, v: Any, *args: Any, **kwargs: Any
) -> Any:
    return NotImplemented if batch.owns(a) else Batched(batch, function(a, v.rows, *args, **kwargs))


@form(np.ufunc)
def _ufunc(
    _: object, batch: Batch, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any
) -> Tree:
    function = ufunc if method == "__call__" else getattr(ufunc, method)
    if "out" in kwargs:
        return _into(batch, function, args, **kwargs)
    if method == "at":
        batch.give_up(f"{ufunc.__name__}.at writes into an array.")
    if method == "reduce":
        return _reduce(function, batch, *args, **{"axis": 0, **kwargs})
    if method == "outer":
        first = np.reshape(args[0], np.shape(args[0]) + (1,) * np.ndim(args[1]))
        return ufunc(first, args[1], **kwargs)
    if method == "accumulate":
        return _along_one_axis(0, function, batch, *args, **kwargs)
    is_elementwise = (
        method == "__call__"
        and ufunc.signature in (None, np.vecdot.signature)
        and ufunc not in FORMS
    )
    if is_elementwise and kwargs.keys() <= {"dtype"}:
        return elementwise(ufunc, batch, *args, **kwargs)
    return batch.apply(function, args, kwargs)


def _into(batch: Batch, function: Function, args: Sequence[Any], out: Any, **kwargs: Any) -> Tree:
    """`out=`, which is also how `a += b` arrives."""
    target, *others = out
    if others or "where" in kwargs or not batch.owns(target):
        batch.give_up("A batched value goes into an array that is not batched.")
    result = function(*args, **kwargs)
    if not target.ndim:  # a number, which NumPy replaces and never changes
        return result
    if not np.can_cast(result.dtype, target.dtype, "same_kind"):
        raise TypeError(f"Cannot write {result.dtype} into an array of {target.dtype}.")
    target[...] = result
    return target


@form(require)
def _require(function: Function, batch: Batch, is_valid: Any, values: Any, error: Function) -> Any:
    return Batched(batch, require(batch.rows_of(is_valid), batch.rows_of(values), error))


# Along axes


@form(
    np.sum, np.prod, np.mean, np.std, np.var, np.max, np.min, np.amax, np.amin, np.any, np.all,
    np.nansum, np.nanmean, np.nanmax, np.nanmin, np.count_nonzero, np.median, np.flip,
)  # fmt: skip
def _reduce(
    function: Function, batch: Batch, a: Any, axis: Any = None, *args: Any, **kwargs: Any
) -> Batched:
    if kwargs.get("out") is not None or any(map(batch.owns, (*args, *kwargs.values()))):
        return NotImplemented
    return Batched(
        batch, function(a.rows, _shifted(axis if a.ndim else None, a.ndim), *args, **kwargs)
    )


def _along_one_axis(
    default: int | None, function: Function, batch: Batch, a: Any, *args: Any, **kwargs: Any
) -> Batched:
    """For a function whose second argument is one axis, or None for the flattened array."""
    axis = args[0] if args else kwargs.pop("axis", default)
    if kwargs.get("out") is not None or (axis is None and kwargs.get("keepdims")):
        return NotImplemented
    if axis is None or not a.ndim:
        a, axis = a.reshape(-1), 0
    axis = normalize_axis_index(axis, a.ndim) + 1
    return Batched(batch, function(a.rows, axis, *args[1:], **kwargs))


form(np.cumsum, np.cumprod, np.argmax, np.argmin)(functools.partial(_along_one_axis, None))
form(np.sort, np.argsort)(functools.partial(_along_one_axis, -1))


@form(np.repeat)
def _repeat(function: Function, batch: Batch, a: Any, repeats: Any, axis: Any = None) -> Batched:
    if batch.owns(repeats):
        return NotImplemented
    a, axis = (a.reshape(-1), 0) if axis is None else (a, axis)
    return Batched(batch, np.repeat(a.rows, repeats, normalize_axis_index(axis, a.ndim) + 1))


@form(np.tile)
def _tile(function: Function, batch: Batch, A: Any, reps: Any) -> Batched:
    reps = _sizes(reps)
    return Batched(batch, np.tile(batch.aligned(A, len(reps)), reps))


@form(np.concatenate, np.stack)
def _join(function: Function, batch: Batch, arrays: Any, axis: Any = 0, **kwargs: Any) -> Batched:
    if axis is None or kwargs.get("out") is not None:
        return NotImplemented
    parts = [batch.rows_of(as_array(x)) for x in arrays]
    axis = normalize_axis_index(axis, parts[0].ndim - (function is np.concatenate)) + 1
    return Batched(batch, function(parts, axis, **kwargs))


@form(np.asarray)
def _asarray(function: Function, batch: Batch, a: Any, dtype: Any = None) -> Batched:
    """A nested list that has batched values in it."""
    if type(a) in (list, tuple):
        a = np.stack([_asarray(function, batch, item) for item in a])
    return a if dtype is None else np.astype(a, dtype)


@form(np.pad)
def _pad(
    function: Function, batch: Batch, a: Any, pad_width: Any, *args: Any, **kwargs: Any
) -> Any:
    is_simple = all(type(x) in (str, int, float) for x in (*args, *kwargs.values()))
    if not (is_simple and batch.owns(a)) or isinstance(pad_width, dict):
        return NotImplemented
    widths = [[0, 0], *np.broadcast_to(pad_width, (a.ndim, 2)).tolist()]
    return Batched(batch, np.pad(a.rows, widths, *args, **kwargs))


@form(np.fft.fftn, np.fft.ifftn, np.fft.rfftn, np.fft.irfftn)
def _fourier(
    function: Function, batch: Batch, a: Any, s: Any = None, axes: Any = None, norm: Any = None
) -> Batched:
    if axes is None and s is not None:
        return NotImplemented
    axes = range(a.ndim) if axes is None else axes  # which may repeat
    return Batched(
        batch, function(a.rows, s, [normalize_axis_index(i, a.ndim) + 1 for i in axes], norm)
    )


# Changes of shape. Each gives a view of the batch wherever NumPy gives one of a row.


@form(np.reshape)
def _reshape(
    function: Function, batch: Batch, a: Any, shape: Any, order: str = "C", **kwargs: Any
) -> Any:
    if order != "C" or kwargs:
        batch.give_up("reshape has options.")
    sizes = _sizes(shape)
    if -1 in sizes or math.prod(sizes) != a.size:  # NumPy works out the size, or the error
        sizes = np.empty(a.shape, []).reshape(sizes).shape
    return a.moved(lambda data, lead: data.reshape((*lead, *sizes)))


@form(np.transpose)
def _transpose(function: Function, batch: Batch, a: Any, axes: Any = None) -> Batched:
    order = normalize_axis_tuple(range(a.ndim)[::-1] if axes is None else axes, a.ndim)
    return a.moved(
        lambda data, lead: data.transpose((*range(len(lead)), *(i + len(lead) for i in order)))
    )


@form(np.swapaxes, np.moveaxis, np.matrix_transpose, np.rollaxis)
def _reorder(function: Function, batch: Batch, a: Any, *args: Any, **kwargs: Any) -> Batched:
    # In an empty array of shape (0, 1, 2, …), the sizes tell where NumPy puts each axis.
    return a.transpose(function(np.empty(range(a.ndim)), *args, **kwargs).shape)


@form(np.squeeze, np.expand_dims)
def _drop_or_add_axes(function: Function, batch: Batch, a: Any, *args: Any, **kwargs: Any) -> Any:
    return a.reshape(function(np.empty(a.shape, []), *args, **kwargs).shape)


@form(np.ravel)
def _ravel(function: Function, batch: Batch, a: Any, order: str = "C") -> Batched:
    if order != "C":
        batch.give_up("ravel has an order.")
    flat = a.reshape(-1)
    return flat if flat.strides == (a.itemsize,) else flat.copy()


@form(np.copy)
def _copy(function: Function, batch: Batch, a: Any, order: str = "K") -> Batched:
    if order == "F":
        return a.T.copy().T
    return Batched(batch, a.rows.copy(order)) if order in ("C", "K") else NotImplemented


@form(np.broadcast_to)
def _broadcast_to(function: Function, batch: Batch, array: Any, shape: Any) -> Batched:
    sizes = _sizes(shape)
    return Batched(batch, np.broadcast_to(batch.aligned(array, len(sizes)), (batch.size, *sizes)))


@form(np.diagonal, np.trace)
def _diagonal(
    function: Function,
    batch: Batch,
    a: Any,
    offset: int = 0,
    axis1: int = 0,
    axis2: int = 1,
    **kwargs: Any,
) -> Batched:
    return Batched(batch, function(a.rows, offset, *_shifted((axis1, axis2), a.ndim), **kwargs))


@form(np.zeros_like, np.ones_like, np.empty_like)
def _blank(function: Function, batch: Batch, a: Any, dtype: Any = None, **kwargs: Any) -> Batched:
    """The result is batched, so that it can be filled with batched values."""
    shape = kwargs.pop("shape", None)
    if kwargs:
        return NotImplemented
    options = {} if shape is None else {"shape": (batch.size, *_sizes(shape))}
    return Batched(batch, function(a.rows, dtype, **options))


# Linear algebra, which takes stacks of matrices already


@form(
    np.linalg.cholesky, np.linalg.det, np.linalg.eigh, np.linalg.eigvalsh, np.linalg.inv,
    np.linalg.qr, np.linalg.slogdet, np.linalg.svd, np.linalg.svdvals, np.linalg.pinv, np.tril, np.triu,
)  # fmt: skip
def _of_matrices(function: Function, batch: Batch, a: Any, *args: Any, **kwargs: Any) -> Tree:
    if np.ndim(a) < 2 or any(map(batch.owns, (*args, *kwargs.values()))):
        return NotImplemented
    return _as_rows(batch, function(a.rows, *args, **kwargs))


@form(np.linalg.solve)
def _solve(function: Function, batch: Batch, a: Any, b: Any) -> Batched:
    if np.ndim(a) < 2 or not np.ndim(b):
        return NotImplemented
    if np.ndim(b) == 1:
        return np.linalg.solve(a, np.expand_dims(b, -1))[..., 0]
    if batch.owns(a) or np.ndim(a) > 2 or b.ndim > 2:
        rank = max(np.ndim(a), np.ndim(b))
        return Batched(batch, np.linalg.solve(batch.aligned(a, rank), batch.aligned(b, rank)))
    # All rows have the same matrix, so one factorisation serves them all.
    columns: Array = b.rows.transpose(1, 0, 2)
    solved = np.linalg.solve(a, columns.reshape(len(columns), batch.size * b.shape[1]))
    return Batched(batch, solved.reshape(columns.shape).transpose(1, 0, 2))
