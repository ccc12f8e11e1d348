"""Translations of the functions that only move elements: reshaping, joining and indexing."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from autonn.compiler.program import with_items
from autonn.core.types import Array
from autonn.exporting.graph import PerSample, Size, Untranslatable, Value, translates
from autonn.ops.checks import require
from autonn.ops.index import add_into_zeros
from autonn.ops.window import Margins, with_margins

_FAR = 2**62  # past either end of any axis


@translates(require, np.copy, np.real, np.ascontiguousarray)
def _same(out: Value, x: Any, order: object = None) -> Value:
    return out.graph.value(x)


@translates(np.reshape)
def _reshape(out: Value, x: Value, shape: object, order: str = "C") -> Value:
    if order != "C":
        raise Untranslatable("ONNX only reshapes in C order")
    return out.graph.reshape(x, out.shape)


@translates(np.ravel)
def _ravel(out: Value, x: Value, order: str = "C") -> Value:
    return _reshape(out, x, -1, order)


@translates(np.broadcast_to)
def _broadcast_to(out: Value, x: Any, shape: object) -> Value:
    return out.graph.expand(x, out.shape)


@translates(np.transpose)
def _transpose(out: Value, x: Value, axes: Sequence[int] | None = None) -> Value:
    order = list(range(x.ndim)[::-1] if axes is None else normalize_axis_tuple(axes, x.ndim))
    shape = [x.shape[axis] for axis in order]
    return out.graph.node("Transpose", x, perm=order).with_shape(shape) if x.ndim > 1 else x


@translates(np.concatenate)
def _concatenate(out: Value, arrays: Sequence[Any], axis: int | None = 0) -> Value:
    parts = [out.graph.value(x, out.dtype) for x in arrays]
    parts = [out.graph.node("Reshape", x, [-1]) for x in parts] if axis is None else parts
    return out.graph.node("Concat", *parts, axis=axis or 0)


@translates(np.stack)
def _stack(out: Value, arrays: Sequence[Any], axis: int = 0) -> Value:
    return _concatenate(out, [out.graph.node("Unsqueeze", x, [axis]) for x in arrays], axis)


@translates(np.pad)
def _pad(
    out: Value, x: Value, pad_width: Any, mode: str = "constant", constant_values: Any = 0
) -> Value:
    graph, widths = out.graph, np.broadcast_to(np.array(pad_width, object), (x.ndim, 2))
    if mode == "constant" and not np.ndim(constant_values):
        x, filling = (graph.computable(part, out.dtype) for part in (x, constant_values))
        return graph.node("Pad", x, graph.sizes(widths.T.ravel().tolist()), filling)
    if mode not in ("edge", "reflect", "symmetric", "wrap"):
        raise Untranslatable("ONNX has no such padding")
    for axis, (size, pair) in enumerate(zip(x.shape, widths.tolist(), strict=True)):
        if any(pair):
            x = graph.node("Gather", x, np.pad(_positions(size), pair, mode), axis=axis)  # type: ignore[call-overload]
    return x


@translates(with_margins)
def _with_margins(out: Value, x: Value, margins: Margins, number: float = 0) -> Value:
    return _pad(out, x, [(0, 0)] * (x.ndim - len(margins)) + [*margins], constant_values=number)


def _positions(size: Size) -> Array:
    if isinstance(size, PerSample):
        raise Untranslatable("it moves elements along the batch axis")
    return np.arange(size)


@translates(np.tile)
def _tile(out: Value, x: Value, reps: Any) -> Value:
    counts = [1] * out.ndim + list(reps if np.iterable(reps) else [reps])
    x = out.graph.reshape(x, [1] * (out.ndim - x.ndim) + list(x.shape))
    return out.graph.node("Tile", x, out.graph.sizes(counts[len(counts) - out.ndim :]))


@translates(np.repeat)
def _repeat(out: Value, x: Value, repeats: Any, axis: int | None = None) -> Value:
    graph = out.graph
    if not isinstance(repeats, int | np.integer | PerSample):
        if axis is None or isinstance(repeats, Value):
            raise Untranslatable("its counts depend on the input, or it has no axis")
        return graph.node("Gather", x, np.repeat(_positions(x.shape[axis]), repeats), axis=axis)
    after = x.ndim if axis is None else axis % x.ndim + 1
    copies: list[Any] = [*x.shape[:after], repeats, *x.shape[after:]]
    return graph.reshape(graph.expand(graph.node("Unsqueeze", x, [after]), copies), out.shape)


@translates(np.diagonal)
def _diagonal(out: Value, x: Value, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    along = out.graph.arange(out.shape[-1]).with_shape(out.shape[-1:])
    index = [(along + max(start, 0)).with_shape(along.shape) for start in (-offset, offset)]
    last = normalize_axis_tuple((axis1, axis2), x.ndim)
    order = [*(axis for axis in range(x.ndim) if axis not in last), *last]
    return _picked(_transpose(out, x, order), (..., *index))


def flipped(x: Value) -> Value:
    return _sliced(x, {0: slice(None, None, -1)})


# Indexing


def _sliced(x: Value, slices: dict[int, slice]) -> Value:
    """ONNX clamps bounds that lie outside an axis, as NumPy does."""
    slices = {axis: part for axis, part in slices.items() if part != slice(None)}
    if not slices:
        return x
    rows = []
    for axis, part in slices.items():
        step = part.step or 1
        start, stop = (0, _FAR) if step > 0 else (-1, -_FAR)
        start = start if part.start is None else part.start
        rows.append([start, stop if part.stop is None else part.stop, axis, step])
    columns = zip(*rows, strict=True)
    return x.graph.node("Slice", x, *map(x.graph.sizes, columns))


def _with_all_axes(x: Value, index: Any) -> tuple[Value, list[Any], bool]:
    """`x` with the axes that None adds, and a slice or an array of positions for each of its axes.

    The flag says if the arrays stand together in `index`. If not, NumPy moves their axes in front.
    """
    given: list[Any] = []
    for part in index if isinstance(index, tuple) else (index,):
        is_mask = isinstance(part, list | np.ndarray | bool) and np.asarray(part).dtype == bool
        if (is_mask and not np.ndim(part)) or (isinstance(part, Value) and part.dtype == bool):
            raise Untranslatable("its mask depends on the input or on the batch size")
        given += np.nonzero(part) if is_mask else [part]
    places = [i for i, p in enumerate(given) if not (p is None or p is ... or type(p) is slice)]
    rest = [slice(None)] * (x.ndim - sum(part is not None and part is not ... for part in given))
    given += [] if any(part is ... for part in given) else [...]
    parts = [part for item in given for part in (rest if item is ... else [item])]
    if any(part is None for part in parts):
        sizes = iter(x.shape)
        x = x.graph.reshape(x, [1 if part is None else next(sizes) for part in parts])
    are_together = not places or places[-1] - places[0] == len(places) - 1
    return x, [slice(None) if part is None else part for part in parts], are_together


def _picked(x: Value, index: Any) -> Value:
    graph, (x, parts, are_together) = x.graph, _with_all_axes(x, index)
    slices = {axis: part for axis, part in enumerate(parts) if type(part) is slice}
    arrays = {a: graph.value(p, np.int64) for a, p in enumerate(parts) if a not in slices}
    for axis, part in slices.items():
        _require_any_batch_size(x.shape[axis], part)
    result, rank = _sliced(x, slices), max([array.ndim for array in arrays.values()], default=0)
    if rank == 0 or len(arrays) == 1:
        for axis in reversed(arrays):
            result = graph.node("Gather", result, arrays[axis], axis=axis)
        return result
    # GatherND takes its axes from the front, and their positions side by side in a last axis.
    zeros = sum(array * 0 for array in arrays.values())
    columns = [graph.node("Unsqueeze", array + zeros, [-1]) for array in arrays.values()]
    result = graph.node("Transpose", result, perm=[*arrays, *slices])
    result = graph.node("GatherND", result, graph.node("Concat", *columns, axis=-1))
    order, end = list(range(rank + len(slices))), rank + (min(arrays) if are_together else 0)
    return graph.node("Transpose", result, perm=[*order[rank:end], *order[:rank], *order[end:]])


def _require_any_batch_size(size: Size, part: slice) -> None:
    """`x[:32]` looks like all of a small batch, as in a loop that goes through it in pieces."""
    bounds = [n for n in (part.start, part.stop) if not isinstance(n, PerSample | None)]
    if isinstance(size, PerSample) and any(abs(n) > 1 for n in bounds):
        raise Untranslatable("it cuts the batch at a fixed row, which only suits some batch sizes")


@translates(operator.getitem)
def _getitem(out: Value, x: Any, index: Any) -> Value:
    return _picked(out.graph.value(x), index)


def _scattered(x: Value, index: Any, items: Any, reduction: str) -> Value:
    """Number the elements of `x`, index those numbers, and write to the ones that come out."""
    graph = x.graph
    numbers = graph.reshape(graph.arange(graph.node("Size", x, dtype=np.int64)), x.shape)
    places, wide = _picked(numbers, index), graph.computable(x)
    items = graph.node("Expand", graph.computable(items, x.dtype), graph.node("Shape", places))
    flat = [graph.node("Reshape", array, [-1]) for array in (wide, places, items)]
    return graph.reshape(graph.node("ScatterElements", *flat, reduction=reduction), x.shape)


@translates(with_items)
def _with_items(out: Value, x: Any, index: Any, items: Any) -> Value:
    return _scattered(out.graph.value(x), index, items, "none")


@translates(add_into_zeros)
def _add_into_zeros(out: Value, *pieces: Any, indices: Sequence[Any], shape: object) -> Value:
    total = out.graph.expand(out.graph.computable(0, out.dtype), out.shape)
    for piece, index in zip(pieces, indices, strict=True):
        total = _scattered(total, index, piece, "add")
    return total
