"""Reading and writing elements by index."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from autonn.core.access import become, tracks
from autonn.core.assignment import require_castable
from autonn.core.context import context
from autonn.core.dispatch import implements
from autonn.core.gradients import Sparse
from autonn.core.node import Node
from autonn.core.op import Op
from autonn.core.tensor import Tensor, node_of
from autonn.core.types import Array, Operand, Params, Shape
from autonn.core.values import PYTHON_NUMBERS, USUAL_TYPES, Tracer, compact
from autonn.ops.compose import operand
from autonn.ops.elementwise import cast, zero_where
from autonn.ops.variadic import MOST_OPERANDS, batches, variadic

_BASIC = frozenset([slice, int, type(None), type(...)])


def is_basic(index: Any) -> bool:
    """Whether `index` is made of slices and integers alone, and so picks no element twice."""
    for part in index if isinstance(index, tuple) else (index,):
        if type(part) not in _BASIC and not _is_integer(part):
            return False
    return True


def _is_integer(part: object) -> bool:
    """Also one that `jit` is tracing. As an index, True is a mask and not a number."""
    return isinstance(part, int | np.integer) and not isinstance(part, bool)


class Overwritten:
    """The array that `put` made, without the room that it takes. `np.asarray` makes it again.

    Each `y[i] = v` copies y. If the graph kept every copy, filling the n rows of a matrix would
    take n³ numbers. The rules of indexing need only the shape, so their nodes keep this instead.
    """

    def __init__(self, before: "Array | Overwritten", index: Any, values: Array) -> None:
        self.before, self.index, self.values = before, index, values
        self.shape: Shape = before.shape
        self.dtype: np.dtype[Any] = before.dtype
        self.ndim, self.size = len(self.shape), math.prod(self.shape)
        # How many elements were written since the last array that is kept whole.
        self.written: int = getattr(before, "written", 0) + max(np.size(values), 1)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        writes = [self]
        while isinstance(writes[-1].before, Overwritten):
            writes.append(writes[-1].before)
        array = np.array(writes[-1].before)
        for write in reversed(writes):
            array[write.index] = write.values
        return np.asarray(array, dtype)


class _Indexing(Op):
    """An op whose node does not keep a large array that was only just written to."""

    def record(self, operands: Sequence[Operand], params: Params) -> Any:
        result = Op.record(self, operands, params)
        array = operands[0]
        if isinstance(array, Tensor) and node_of(array).op is _put and tracks(result):
            _drop_operand(node_of(result), node_of(array))
        return result


def _drop_operand(node: Node, write: Node) -> None:
    whole = node.inputs[0]
    if type(whole) is ndarray and whole.size > 1024 and write.inputs:
        lazy: Any = Overwritten(write.inputs[0], write.params["index"], write.inputs[1])
        if lazy.written < lazy.size:  # else the writes would take more room than the array
            node.inputs = [lazy, *node.inputs[1:]]
            if node.op is _put:
                write.value = lazy


_slice = _Indexing(
    "slice",
    lambda x, index: x[index],
    lambda g, out, x, index: Sparse(g, index),
    view=True,
    kind="selects",
    complex=True,
)
gather = _Indexing("gather", _slice.forward, *_slice.vjps, kind="selects", complex=True)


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
    if _is_simple(index):
        return _slice.apply((x,), {"index": index})
    return _picked(x, _plain(index))


def _is_simple(index: Any) -> bool:
    """Whether `index` has only Python's own integers and slices of them, as most do."""
    for part in index if type(index) is tuple else (index,):
        if type(part) is slice:
            if not (
                type(part.start) in _BASIC
                and type(part.stop) in _BASIC
                and type(part.step) in _BASIC
            ):
                return False
        elif type(part) not in _BASIC:
            return False
    return True


def overwrite(x: Array, values: Array, index: Any) -> Array:
    result = x[...].copy("K")  # the ellipsis turns a scalar into an array
    result[index] = values
    return result


def _put_target_rule(g: Array, out: Array, x: Array, values: Array, index: Any) -> Array:
    return _put(g, 0, index=index)


def _put_values_rule(g: Array, out: Array, x: Array, values: Array, index: Any) -> Array:
    picked = compact(_picked(g, index))
    if not is_basic(index):
        # Where an index repeats only the last write survives, so only that one has a gradient.
        writes = np.arange(math.prod(picked.shape)).reshape(picked.shape)
        survivors = _put(np.full(x.shape, -1), writes, index=index)
        picked = zero_where(picked, gather(survivors, index=index) != writes)
    # NumPy lets the values have extra leading axes of size 1.
    return picked.reshape((1,) * (np.ndim(values) - picked.ndim) + picked.shape)


_put = _Indexing("put", overwrite, _put_target_rule, _put_values_rule, kind="selects", complex=True)


def _plain(index: Any) -> Any:
    """`index` with nothing in it that its owner could change before the backward pass."""
    if type(index) is slice:
        bounds = index.start, index.stop, index.step
        return index if is_basic(bounds) else slice(*map(_plain_bound, bounds))
    if type(index) in _BASIC:
        return index
    if type(index) is ndarray:
        return index.copy()
    if isinstance(index, tuple):
        parts = tuple(map(_plain, index))
        # The same object where it can be, by which `t[i, j:] += v` knows its own view.
        return index if type(index) is tuple and all(map(operator.is_, parts, index)) else parts
    if isinstance(index, Tensor):
        return index.numpy()[()]  # a single integer indexes as an int does
    if type(index) is range:
        return list(index)
    if type(index) is list:
        return [item if type(item) in PYTHON_NUMBERS else _plain(item) for item in index]
    if isinstance(index, Tracer):
        return index.copy() if isinstance(index, ndarray) else index
    return index if isinstance(index, np.integer) else np.array(index)


def _plain_bound(bound: Any) -> Any:
    return bound if bound is None or _is_integer(bound) else operator.index(bound)


@implements(operator.setitem)
def setitem(x: Tensor, index: Any, values: Any) -> Tensor:
    values = operand(values)
    if tracks(values) or values.dtype.kind == "c":
        require_castable(values, x.dtype)
    return _put(x, cast(values, x.dtype), index=_plain(index))


@implements(np.flatiter)
class Flat(Tensor):
    """`t.flat`. As in NumPy, indexing it gives a copy, and assigning to it always reaches `t`."""

    __slots__ = ("whole",)

    def __init__(self, whole: Tensor) -> None:
        self.whole = whole
        become(self, whole.ravel())

    def __getitem__(self, index: Any) -> Tensor:
        return self.whole.ravel()[index].copy()

    def __setitem__(self, index: Any, values: Operand) -> None:
        elements, values = self.whole.flatten(), operand(values).ravel()
        # NumPy repeats the values until they fill the index.
        shape = np.broadcast_to(False, elements.shape)[_plain(index)].shape
        elements[index] = values[np.arange(math.prod(shape)).reshape(shape) % values.size]
        self.whole[...] = elements.reshape(self.whole.shape)
