"""Reading and writing elements by index."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from autonn.core.context import context
from autonn.core.dispatch import implements
from autonn.core.op import Op
from autonn.core.shares import Sparse
from autonn.core.tensor import Tensor, tracks
from autonn.core.values import USUAL_TYPES, Array, StandIn, map_leaves
from autonn.ops.compose import constant, operand
from autonn.ops.elementwise import cast, zero_where
from autonn.ops.variadic import batches, variadic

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
_gather = Op("gather", _slice.forward, *_slice.vjps, kind="selects")


def _add_at(total: Array, index: Any, piece: Array) -> None:
    """`total[index] += piece` would count a repeated index once."""
    if type(index) is type(piece) is np.ndarray and index.dtype.kind == "i" and piece.size > 512:
        # np.add.at is several times quicker on single elements than on rows.
        width = piece.size // index.size
        index = (index.reshape(-1, 1).astype(int) * width + np.arange(width)).ravel()
        total, piece = total.reshape(-1), piece.ravel()
    np.add.at(total, index, piece)


def add_into_zeros(*pieces: Array, indices: Sequence[Any], shape: tuple[int, ...]) -> Array:
    total = np.zeros(shape, pieces[0].dtype)
    for number, (piece, index) in enumerate(zip(pieces, indices, strict=True)):
        if not is_basic(index):
            _add_at(total, index, piece)
        elif number:
            total[index] += piece
        else:
            total[index] = piece
    return total


_scatter_add = variadic(
    "scatter_add", add_into_zeros, lambda g, position, indices, shape: pick(g, indices[position])
)


@implements(Sparse)
def scatter_add(pieces: Sequence[Sparse], shape: tuple[int, ...]) -> Array:
    """Zeros of `shape`, with each piece added at its index."""
    values, indices = zip(*pieces, strict=True)
    if not context.tracer and USUAL_TYPES.issuperset(map(type, values)):
        return add_into_zeros(*values, indices=indices, shape=shape)
    parts = (
        _scatter_add(len(values[part]))(*values[part], indices=indices[part], shape=shape)
        for part in batches(len(pieces))
    )
    return functools.reduce(np.add, parts)


def pick(x: Any, index: Any) -> Any:
    """`x[index]`, also for a plain array and an index that `jit` is tracing."""
    return (_slice if is_basic(index) else _gather)(x, index=index)


def _overwrite(x: Array, values: Array, index: Any) -> Array:
    result = x[...].copy()  # the ellipsis turns a scalar into an array
    result[index] = values
    return result


def _put_target_rule(g: Array, out: Array, x: Array, values: Array, index: Any) -> Array:
    return _put(g, 0, index=index)


def _put_values_rule(g: Array, out: Array, x: Array, values: Array, index: Any) -> Array:
    picked = pick(g, index)
    if not is_basic(index):
        # Where an index repeats only the last write survives, so only that one has a gradient.
        writes = np.arange(math.prod(picked.shape)).reshape(picked.shape)
        survivors = _put(np.full(x.shape, -1), writes, index=index)
        picked = zero_where(picked, _gather(survivors, index=index) != writes)
    # NumPy lets the values have extra leading axes of size 1.
    return picked.reshape((1,) * (np.ndim(values) - picked.ndim) + picked.shape)


_put = Op("put", _overwrite, _put_target_rule, _put_values_rule, kind="selects")


def _plain(index: Any) -> Any:
    """`index` with nothing in it that its owner could change before the backward pass."""
    if type(index) is slice:
        bounds = (index.start, index.stop, index.step)
        if _BASIC.issuperset(map(type, bounds)):
            return index
        return slice(*(None if bound is None else operator.index(bound) for bound in bounds))
    if type(index) in _BASIC:
        return index
    if isinstance(index, tuple):
        return tuple(map(_plain, index))
    if isinstance(index, Tensor):
        return index.numpy()[()]  # a single integer indexes as an int does
    if type(index) is range:
        return list(index)
    if type(index) is list:
        return map_leaves(constant, index)
    return index if isinstance(index, np.integer | StandIn) else np.array(index)


@implements(operator.getitem)
def getitem(x: Tensor, index: Any) -> Tensor:
    return pick(x, _plain(index))


@implements(operator.setitem)
def setitem(x: Tensor, index: Any, values: Any) -> Tensor:
    values = operand(values)
    if tracks(values):
        x._require_castable(values)
    return _put(x, cast(values, x.dtype), index=_plain(index))
