"""Adding views, elementwise work, reductions and checks to a graph.

As in NumPy, a result keeps the order in memory of its operands. It is made in that order, and the
caller gets a view with the axes put back. So a transpose costs nothing until two orders meet.
"""

import math
from collections.abc import Callable, Collection, Sequence

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from autonn.compiler.kernels.graph import Graph, Value, dense_strides, is_float
from autonn.core.types import Array, Shape

BLOCKS = 8  # that a large reduction is cut into
LEAST_IN_BLOCKS = 6000  # elements
LEAST_IN_RUNS, SHORTEST_RUN = 100_000, 24  # elements; rows
NARROW = 16  # elements; a shorter last axis leaves much of a vector empty
BLOCK_BYTES = 16  # every processor can transpose squares of this width in registers


def rearranged(graph: Graph, value: Value, rearrange: Callable[[Array], Array]) -> Value:
    """`rearrange(value)`, for a function that returns a view of its argument."""
    before = value.outline()
    after = rearrange(before)
    end, start = (array.__array_interface__["data"][0] for array in (after, before))
    return graph.view(value, after.shape, after.strides, end - start)


def permute(graph: Graph, value: Value, order: Sequence[int]) -> Value:
    if list(order) == sorted(order):
        return value
    shape, strides = value.shape, value.strides
    return graph.view(value, [shape[axis] for axis in order], [strides[axis] for axis in order])


def unpermute(graph: Graph, value: Value, order: Sequence[int]) -> Value:
    return permute(graph, value, sorted(range(len(order)), key=order.__getitem__))


def broadcast(graph: Graph, value: Value, shape: Shape) -> Value:
    if value.shape == shape:
        return value
    return graph.view(value, shape, ((0,) * len(shape) + value.strides)[len(value.shape) :])


def reshape(graph: Graph, value: Value, shape: Shape) -> Value:
    if value.strides == dense_strides(value.shape):
        return graph.view(value, shape, dense_strides(shape))
    try:
        return rearranged(graph, value, lambda array: np.reshape(array, shape, copy=False))
    except ValueError:  # no strides describe the result
        return reshape(graph, copy(graph, value), shape)


def copy(graph: Graph, value: Value) -> Value:
    """`value` in C order, in memory of its own."""
    if _needs_transposing(value):
        return graph.add("transpose", value.shape, value.dtype, [value])
    return graph.add("map", value.shape, value.dtype, [value], "convert")


def _needs_transposing(value: Value) -> bool:
    """Whether the contiguous axis is not the last, and both are long enough to copy by squares."""
    axes: list[tuple[int, int]] = []  # with neighbours merged where they can be
    for size, stride in zip(value.shape, value.strides, strict=True):
        if size > 1:
            outer = axes.pop()[0] if axes and axes[-1][1] == size * stride else 1
            axes.append((outer * size, stride))
    if len(axes) < 2 or axes[-1][1] in (0, 1) or not is_float(value.dtype):
        return False
    side = BLOCK_BYTES // value.dtype.itemsize
    return axes[-1][0] >= side and any(size >= side and stride == 1 for size, stride in axes)


def compact(graph: Graph, value: Value) -> Value:
    """`value` without the repeats that broadcasting made."""
    shape = [size if stride else 1 for size, stride in zip(value.shape, value.strides, strict=True)]
    return graph.view(value, shape, value.strides)


def memory_order(*values: Value) -> list[int]:
    """The axes from outermost to innermost, in the largest of `values`. In a tie, C order wins."""
    shape, best = values[0].shape, (0, False, [0])
    for value in values:
        strides = [abs(stride) for stride in value.strides]
        moving = [stride for stride in strides if stride]
        count = math.prod([size for size, stride in zip(shape, strides, strict=True) if stride])
        best = max(best, (count, moving == sorted(moving, reverse=True), strides))
    _, is_c_order, strides = best
    axes = list(range(len(shape)))
    if is_c_order:
        return axes
    return around_ones(sorted(axes, key=lambda axis: -(strides[axis] or math.inf)), shape)


def around_ones(order: list[int], shape: Shape) -> list[int]:
    """`order`, but with axes of size 1 left where they are, so that equal layouts are equal."""
    moved = (axis for axis in order if shape[axis] > 1)
    return [axis if size == 1 else next(moved) for axis, size in enumerate(shape)]


def elementwise(graph: Graph, name: str, dtype: DTypeLike, *operands: Value) -> Value:
    shapes = {operand.shape for operand in operands if operand.shape}
    shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    spread = [broadcast(graph, operand, shape) for operand in operands]
    is_narrow = next((n for n in reversed(shape) if n > 1), 1) < NARROW
    if is_narrow and all(x.size < math.prod(shape) for x in operands):
        # Broadcasting alone made this shape, so any order will do. A long axis fills the vectors.
        order = around_ones(sorted(range(len(shape)), key=shape.__getitem__), shape)
    elif all(operand.kind != "view" or not operand.base.shape for operand in spread):
        return graph.add("map", shape, dtype, spread, name)  # the usual case, found quickly
    else:
        order = memory_order(*spread)
    spread = [_transposed_if_needed(graph, permute(graph, x, order)) for x in spread]
    return unpermute(graph, graph.add("map", spread[0].shape, dtype, spread, name), order)


def _transposed_if_needed(graph: Graph, value: Value) -> Value:
    if not _needs_transposing(value):
        return value
    return broadcast(graph, copy(graph, compact(graph, value)), value.shape)


def convert(graph: Graph, operand: Value | ArrayLike, dtype: DTypeLike) -> Value:
    if not isinstance(operand, Value):
        return graph.constant(operand, dtype)
    return operand if operand.dtype == dtype else elementwise(graph, "convert", dtype, operand)


def apply(graph: Graph, name: str, first: Value, *others: Value | ArrayLike) -> Value:
    """An elementwise function whose operands and result all have the dtype of `first`."""
    converted = (convert(graph, other, first.dtype) for other in others)
    return elementwise(graph, name, first.dtype, first, *converted)


def reduce(graph: Graph, name: str, value: Value, axes: Collection[int], shape: Shape) -> Value:
    """Combine the elements along `axes` with add, maximum or minimum, to a result of `shape`."""
    if value.dtype.kind == "b":  # a running total of booleans would not stay in vector registers
        counts = reduce(graph, name, convert(graph, value, np.int32), axes, shape)
        return convert(graph, counts, bool)
    order = memory_order(value)
    value = permute(graph, value, order)
    reduced = tuple(place for place, axis in enumerate(order) if axis in axes)
    kept = tuple(1 if place in reduced else size for place, size in enumerate(value.shape))
    if outer := _summed_later(value, reduced):
        inner = tuple(place for place in reduced if place not in outer)
        sizes = tuple(1 if place in inner else size for place, size in enumerate(value.shape))
        value, reduced = graph.add("reduce", sizes, value.dtype, [value], (name, inner, 1)), outer
    first = _first_axis(value.shape)
    if first in reduced and (blocks := _blocks(value, math.prod(kept))) > 1:
        totals = (*kept[:first], blocks, *kept[first + 1 :])
        value = graph.add("reduce", totals, value.dtype, [value], (name, reduced, blocks))
        reduced = (first,)
    if order == sorted(order):
        return graph.add("reduce", shape, value.dtype, [value], (name, reduced, 1))
    result = graph.add("reduce", kept, value.dtype, [value], (name, reduced, 1))
    return reshape(graph, unpermute(graph, result, order), shape)


def _summed_later(value: Value, reduced: Shape) -> Shape:
    """The outer axes of a large reduction whose last axis is kept, as batch norm's is.

    A kernel goes down a few columns at a time. Over all rows at once, it would never read memory
    in order, and so it first makes totals of runs of rows that fit in the cache.
    """
    last = max((axis for axis, size in enumerate(value.shape) if size > 1), default=0)
    if last in reduced or value.size < LEAST_IN_RUNS:
        return ()
    rows = 1
    for count, axis in reversed([*enumerate(reduced)]):
        if (rows := rows * value.shape[axis]) >= SHORTEST_RUN:
            return reduced[:count]
    return ()


def _first_axis(shape: Shape) -> int:
    return next((axis for axis, size in enumerate(shape) if size > 1), 0)


def _blocks(value: Value, results: int) -> int:
    """Into how many blocks to cut a reduced first axis, each with totals of its own.

    Each thread can then sum the rows that are already in its cache.
    """
    rows = value.shape[_first_axis(value.shape)]
    if value.size < max(LEAST_IN_BLOCKS, 4 * BLOCKS * results):
        return 1
    return min(rows, max(BLOCKS, 1 << (rows // 64).bit_length()) if results >= 512 else BLOCKS)


def all_of(graph: Graph, is_true: Value) -> Value:
    """A flag for a kernel to test: 1 if all of `is_true` is true, and else 0."""
    everything = range(len(is_true.shape))
    return reduce(graph, "minimum", convert(graph, is_true, np.int32), everything, ())


def check(graph: Graph, is_valid: Value, values: Value, error: object) -> None:
    """`ops.checks.require`. The program stops here unless all of `is_valid` is true."""
    graph.add("check", (), bool, [all_of(graph, is_valid), is_valid, values], error)
