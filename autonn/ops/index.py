"""Reading and writing elements by index."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from autonn.core.context import context
from autonn.core.dispatch import implements
from autonn.core.gradients import Sparse
from autonn.core.op import Op
from autonn.core.tensor import Tensor, tracks
from autonn.core.values import PYTHON_NUMBERS, USUAL_TYPES, Array, Tracer
from autonn.ops.compose import operand
from autonn.ops.elementwise import cast, zero_where
from autonn.ops.variadic import MOST_OPERANDS, batches, variadic

_BASIC = frozenset([slice, int, type(None), type(...)])


def is_basic(index: Any) -> bool:
    """Whether `index` is made of slices and integers alone, and so picks no element twice."""
    for part in index if isinstance(index, tuple) else (index,):
        if type(part) not in _BASIC and not isinstance(part, np.integer):
            return False
    return True


_slice = Op(
    "slice",
    lambda x, index: x[index],
    lambda g, out, x, index: Sparse(g, index),
    view=True,
    kind="selects",
)
gather = Op("gather", _slice.forward, *_slice.vjps, kind="selects")


def _add_at(total: Array, index: Any, piece: Array) -> None:
    """`total[index] += piece` would count a repeated index once."""
    if type(index) is type(piece) is ndarray and index.dtype.kind == "i" and piece.size > 512:
        # np.add.at is several times quicker on single elements than on rows.
        width = piece.size // index.size
        index = (index.reshape(-1, 1).astype(int) * width + np.arange(width)).ravel()
        total, piece = total.reshape(-1), piece.ravel()
    np.add.at(total, index, piece)


def add_into_zeros(*pieces: Array, indices: Sequence[Any], shape: tuple[int, ...]) -> Array:
    total = np.zeros(shape, pieces[0].dtype)
    for number, index in enumerate(indices):
        piece = pieces[number]
        is_mask = type(index) is type(piece) is ndarray and index.dtype.kind == "b"
        if not (is_mask or is_basic(index)):
            _add_at(total, index, piece)
        elif number:
            total[index] += piece
        else:
            total[index] = piece
    return total


_scatter_add = variadic(
    "scatter_add", add_into_zeros, lambda g, position, indices, shape: _picked(g, indices[position])
)


@implements(Sparse)
def scatter_add(pieces: Sequence[Sparse], shape: tuple[int, ...]) -> Array:
    """Zeros of `shape`, with each piece added at its index."""
    values, indices = zip(*pieces)  # noqa: B905 - any keyword doubles the cost of a zip
    if not context.trace and USUAL_TYPES.issuperset(map(type, values)):
        return add_into_zeros(*values, indices=indices, shape=shape)
    if len(pieces) > MOST_OPERANDS:
        parts = (scatter_add(pieces[part], shape) for part in batches(len(pieces)))
        return functools.reduce(np.add, parts)
    return _scatter_add(len(pieces)).apply(values, {"indices": indices, "shape": shape})


def _picked(x: Any, index: Any) -> Any:
    return (_slice if is_basic(index) else gather).apply((x,), {"index": index})


@implements(operator.getitem)
def pick(x: Any, index: Any) -> Any:
    """`x[index]`, also for a plain array and an index that `jit` is tracing."""
    return _picked(x, _plain(index))


def _overwrite(x: Array, values: Array, index: Any) -> Array:
    result = x[...].copy()  # the ellipsis turns a scalar into an array
    result[index] = values
    return result


def _put_target_rule(g: Array, out: Array, x: Array, values: Array, index: Any) -> Array:
    return _put(g, 0, index=index)


def _put_values_rule(g: Array, out: Array, x: Array, values: Array, index: Any) -> Array:
    picked = _picked(g, index)
    if not is_basic(index):
        # Where an index repeats only the last write survives, so only that one has a gradient.
        writes = np.arange(math.prod(picked.shape)).reshape(picked.shape)
        survivors = _put(np.full(x.shape, -1), writes, index=index)
        picked = zero_where(picked, gather(survivors, index=index) != writes)
    # NumPy lets the values have extra leading axes of size 1.
    return picked.reshape((1,) * (np.ndim(values) - picked.ndim) + picked.shape)


_put = Op("put", _overwrite, _put_target_rule, _put_values_rule, kind="selects")


def _plain(index: Any) -> Any:
    """`index` with nothing in it that its owner could change before the backward pass."""
    if type(index) is slice:
        if type(index.start) in _BASIC and type(index.stop) in _BASIC and index.step is None:
            return index
        bounds = index.start, index.stop, index.step
        return slice(*[None if bound is None else operator.index(bound) for bound in bounds])
    if type(index) in _BASIC:
        return index
    if type(index) is ndarray:
        return index.copy()
    if isinstance(index, tuple):
        return tuple(map(_plain, index))
    if isinstance(index, Tensor):
        return index.numpy()[()]  # a single integer indexes as an int does
    if type(index) is range:
        return list(index)
    if type(index) is list:
        return [item if type(item) in PYTHON_NUMBERS else _plain(item) for item in index]
    if isinstance(index, Tracer):
        return index.copy() if isinstance(index, ndarray) else index
    return index if isinstance(index, np.integer) else np.array(index)


@implements(operator.setitem)
def setitem(x: Tensor, index: Any, values: Any) -> Tensor:
    values = operand(values)
    if tracks(values):
        x._require_castable(values)
    return _put(x, cast(values, x.dtype), index=_plain(index))
