"""Reading and writing by index: slices, index arrays, joining and padding.

A `Selection` says which elements are meant. `take` reads them, and `put` writes them.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from autonn.compiler.kernels.graph import Graph, Value
from autonn.compiler.kernels.lowering.layout import (
    apply,
    broadcast,
    check,
    convert,
    elementwise,
    memory_order,
    permute,
    rearranged,
    reshape,
    unpermute,
)
from autonn.compiler.kernels.lowering.registry import Nested, Operand
from autonn.core.types import Shape
from autonn.ops.index import is_basic


class Selection(NamedTuple):
    """The elements of `view`, each moved on in memory by its entry of `offsets`, if any."""

    view: Value
    offsets: Value | None = None


class OutOfBounds(NamedTuple):
    """Makes NumPy's error. Equal ones compare equal, so that an index is checked only once."""

    axis: int
    size: int

    def __call__(self, index: int) -> Exception:
        return IndexError(
            f"index {index} is out of bounds for axis {self.axis} with size {self.size}"
        )


def _parts(index: Nested) -> tuple[Nested, ...]:
    """One for each axis. A list of integers becomes an array."""
    return tuple(
        np.array(x) if type(x) is list and set(map(type, x)) == {int} else x
        for x in (index if isinstance(index, tuple) else (index,))
    )


def can_select(index: Nested) -> bool:
    """Whether `index` is made of slices, integers and integer arrays. Masks are left to NumPy."""
    return all(
        is_basic((part,)) or (isinstance(part, Value | np.ndarray) and part.dtype.kind in "iu")
        for part in _parts(index)
    )


def select(graph: Graph, x: Value, index: Nested) -> Selection:
    """`x[index]`, by NumPy's rules."""
    parts = _parts(index)
    if not any(part is ... for part in parts):
        parts = (*parts, ...)  # with an ellipsis, NumPy gives a view even of a single element
    if is_basic(parts):
        return Selection(rearranged(graph, x, lambda array: array[parts]))
    # Beside an index array, an integer counts as one too. Their axes are first kept whole.
    arrays = [i for i, part in enumerate(parts) if _is_array(part)]
    if len(arrays) == 1 and (evenly := _as_slice(parts[arrays[0]])):
        return select(graph, x, tuple(evenly if i in arrays else p for i, p in enumerate(parts)))
    slices = tuple(slice(None) if i in arrays else part for i, part in enumerate(parts))
    view = rearranged(graph, x, lambda array: array[slices])
    axes, terms = [], []
    for i in arrays:
        axis = _axis_of(i, parts, len(view.shape))
        in_x = axis - sum(part is None for part in parts[:i])
        positions = _checked(graph, parts[i], in_x, view.shape[axis])
        terms.append(apply(graph, "multiply", positions, view.strides[axis]))
        axes.append(axis)
    offsets = functools.reduce(functools.partial(apply, graph, "add"), terms)
    # The index arrays' axes stand where they stood if they were side by side, and else in front.
    before = axes[0] if arrays[-1] - arrays[0] < len(arrays) else 0
    sizes, strides = (
        [item for axis, item in enumerate(items) if axis not in axes]
        for items in (view.shape, view.strides)
    )
    shape = (*sizes[:before], *offsets.shape, *sizes[before:])
    strides[before:before] = [0] * len(offsets.shape)
    offsets = reshape(graph, offsets, offsets.shape + (1,) * (len(sizes) - before))
    return Selection(graph.view(view, shape, strides), broadcast(graph, offsets, shape))


def _as_slice(part: object) -> slice | None:
    """A slice that picks what `part` picks, if that is a constant such as `np.arange` gives."""
    if not (isinstance(part, np.ndarray) and part.ndim == 1 and len(part) > 1):
        return None
    first, second, last = (int(part[i]) for i in (0, 1, -1))
    is_even = 0 <= first < second and part.tolist() == list(range(first, last + 1, second - first))
    return slice(first, last + 1, second - first) if is_even else None


def _is_array(part: object) -> bool:
    return not (part is None or part is ... or type(part) is slice)


def _axis_of(position: int, parts: Sequence[object], rank: int) -> int:
    is_after_ellipsis = any(part is ... for part in parts[:position])
    return position + rank - len(parts) if is_after_ellipsis else position


def _checked(graph: Graph, index: Nested, axis: int, size: int) -> Value:
    """Positions from 0 to size - 1. A bad index gives 0, so that no order of steps is unsafe."""
    if not isinstance(index, Value):
        return graph.constant(np.asarray(index).astype(np.int64) % size)
    index = convert(graph, index, np.int64)

    def compare(name: str, bound: int) -> Value:
        return elementwise(graph, name, bool, index, graph.constant(bound, np.int64))

    def where(condition: Value, chosen: Value, other: Operand) -> Value:
        other = convert(graph, other, np.int64)
        return elementwise(graph, "where", np.int64, condition, chosen, other)

    is_valid = apply(graph, "bitwise_and", compare("less", size), compare("greater", -size - 1))
    check(graph, is_valid, index, OutOfBounds(axis, size))
    return where(is_valid, where(compare("less", 0), apply(graph, "add", index, size), index), 0)


def take(graph: Graph, selection: Selection) -> Value:
    view, offsets = selection
    if offsets is None or view.is_literal:
        return view
    return graph.add("take", view.shape, view.dtype, [view, offsets])


def writable(graph: Graph, value: Value) -> Value:
    """A copy for `put` to write to. It costs nothing if the original is not needed again."""
    return graph.add_new("map", value.shape, value.dtype, [value], "convert")


def filled(graph: Graph, shape: Sequence[int], number: ArrayLike, dtype: DTypeLike) -> Value:
    return writable(graph, broadcast(graph, graph.constant(number, dtype), tuple(shape)))


def put(graph: Graph, target: Value, where: Selection, items: Operand, adds: bool = False) -> Value:
    """`target` after `items` were written or added to it, in place.

    `target` is a blank, a writable copy or an earlier put, and `where` selects from its owner.
    """
    items, (view, offsets) = convert(graph, items, target.dtype), where
    if not view.size:  # the loops of a kernel run at least once
        return target
    if len(items.shape) > len(view.shape):  # NumPy allows extra leading axes of size 1
        items = reshape(graph, items, items.shape[len(items.shape) - len(view.shape) :])
    operands = [target, view, broadcast(graph, items, view.shape)]
    if offsets:
        operands.append(offsets)
    else:  # then the order of the visits is free
        orders = [memory_order(operands[2]), memory_order(view)]
        order = next((x for x in orders if x and view.strides[x[-1]] == 1), orders[1])
        operands[1:] = [permute(graph, operand, order) for operand in operands[1:]]
    return graph.add_new("put", target.shape, target.dtype, operands, adds)


def concatenate(graph: Graph, pieces: Sequence[Value], axis: int, shape: Shape) -> Value:
    order, start = memory_order(pieces[0]), 0
    result = graph.add_new("blank", tuple(shape[i] for i in order), pieces[0].dtype, ())
    whole = unpermute(graph, result, order)
    for piece in pieces:
        place = graph.view(whole, piece.shape, whole.strides, start * whole.strides[axis])
        result = put(graph, result, Selection(place), piece)
        start += piece.shape[axis]
    return unpermute(graph, result, order)


def pad(graph: Graph, x: Value, widths: Sequence[Sequence[int]], number: ArrayLike) -> Value:
    """`x` with so many of `number` before and after each axis, in the same order in memory."""
    if not np.any(widths):
        return x
    key = ("pad", repr(widths), repr(number))
    if known := graph.recall(key, x):
        return known
    order, shape = memory_order(x), [n + sum(pair) for n, pair in zip(x.shape, widths, strict=True)]
    result = graph.add_new("blank", tuple(shape[axis] for axis in order), x.dtype, ())
    whole, filler = unpermute(graph, result, order), graph.constant(number, x.dtype)
    for axis, (before, after) in enumerate(widths):
        for margin in _margins(graph, whole, axis, before, after):
            result = put(graph, result, Selection(margin), filler)
    skip = sum(before * stride for (before, _), stride in zip(widths, whole.strides, strict=True))
    result = put(graph, result, Selection(graph.view(whole, x.shape, whole.strides, skip)), x)
    padded = unpermute(graph, result, order)
    graph.remember(key, x, padded, twin=graph.view(padded, x.shape, padded.strides, skip))
    return padded


def _margins(graph: Graph, x: Value, axis: int, before: int, after: int) -> list[Value]:
    """The two ends of `x` along `axis`. Equal ones make one view, and so need only one kernel."""
    head, tail = x.shape[:axis], x.shape[axis + 1 :]
    far = (x.shape[axis] - after) * x.strides[axis]
    if before == after:
        return [graph.view(x, (2, *head, before, *tail), (far, *x.strides))]
    ends = (before, 0), (after, far)
    return [graph.view(x, (*head, width, *tail), x.strides, skip) for width, skip in ends]
