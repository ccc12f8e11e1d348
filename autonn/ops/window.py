"""Sliding windows, the adjoint that folds them back, margins, and pooling.

`size`, `stride` and `dilation` have one entry for each spatial axis, and those axes come last.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np

from autonn.core.op import Op
from autonn.core.types import Array, Shape
from autonn.ops.elementwise import zero_where

Sizes = tuple[int, ...]
Margins = Sequence[tuple[int, int]]  # before and after each spatial axis

FEW_SAMPLES = 12  # too few for a row of them to fill a vector loop


def positions(length: int, size: int, stride: int, dilation: int) -> int:
    """How many windows fit along one axis."""
    return (length - dilation * (size - 1) - 1) // stride + 1


def sliding_windows(x: Array, size: Sizes, stride: Sizes, dilation: Sizes) -> Array:
    """A view of (..., *lengths) as (..., *positions, *size)."""
    lead = x.ndim - len(size)
    counts = map(positions, x.shape[lead:], size, stride, dilation)
    steps = [a * b for a, b in zip(x.strides[lead:] * 2, stride + dilation, strict=True)]
    shape, strides = (*x.shape[:lead], *counts, *size), (*x.strides[:lead], *steps)
    return np.lib.stride_tricks.as_strided(x, shape, strides)


def fold_windows(patches: Array, shape: Sizes, stride: Sizes, dilation: Sizes) -> Array:
    """Zeros of `shape`, with each window added where `sliding_windows` would take it from."""
    rank = len(stride)
    counts, size = patches.shape[-2 * rank : -rank], patches.shape[-rank:]
    firsts = patches[(..., *(0,) * rank)]  # type: ignore[arg-type]
    total = np.zeros_like(firsts, shape=shape)  # in the same order in memory
    places = sliding_windows(total, size, stride, dilation)
    are_apart = all(s > d * (k - 1) for k, s, d in zip(size, stride, dilation, strict=True))
    if are_apart and not _is_small(patches, size):
        places[...] = patches
    elif math.prod(size) <= math.prod(counts):
        for offset in np.ndindex(size):
            places[(..., *offset)] += patches[(..., *offset)]
    else:
        for position in np.ndindex(counts):
            index = (..., *position, *[slice(None)] * rank)
            places[index] += patches[index]
    return total


windows: Op = Op(
    "windows",
    sliding_windows,
    lambda g, out, x, size, **steps: fold(g, shape=x.shape, **steps),
    kind="moves",
)
fold: Op = Op(
    "fold",
    fold_windows,
    lambda g, out, w, shape, **steps: windows(g, size=w.shape[len(shape) :], **steps),
    kind="moves",
)


def widened_shape(shape: Shape, margins: Margins) -> Shape:
    lead = len(shape) - len(margins)
    return (*shape[:lead], *(n + sum(both) for n, both in zip(shape[lead:], margins, strict=True)))


def inside(x: Array, margins: Margins) -> Array:
    """A view of `x` without its margins."""
    return x[(..., *(slice(before, -after or None) for before, after in margins))]


def with_margins(x: Array, margins: Margins, number: float = 0) -> Array:
    """Unlike `np.pad`, this keeps the order of `x` in memory."""
    result = np.full_like(x, number, shape=widened_shape(x.shape, margins))
    inside(result, margins)[...] = x
    return result


add_margins = Op(
    "pad",
    with_margins,
    lambda g, out, x, margins, number=0: inside(g, margins),
    kind="selects",
    complex=True,
)


def batch_place(x: Array, rank: int, shape: Shape | None = None) -> int:
    """Where the batch axis of `x`, or of a result of `shape`, is best kept in memory.

    NumPy is quick only along the last axis, so that should be a long one. The batch goes there,
    unless it is small; then it goes before the `rank` spatial axes.
    """
    shape = shape or x.shape
    is_few = type(x) is np.ndarray and shape[0] < min(FEW_SAMPLES, shape[-1])
    return -1 - rank * is_few


def arranged(x: Array, place: int) -> Array:
    """`x` with its batch at `place` in memory. Elementwise ops keep that, so few layers copy."""
    if type(x) is not np.ndarray or x.strides[0 if place == -1 else -1] == x.itemsize:
        return x
    return move_axis(move_axis(x, 0, place).copy(), place, 0)


def move_axis(x: Array, axis: int, place: int) -> Array:
    """`np.moveaxis`, which is slow to start."""
    order = list(range(x.ndim))
    order.insert(place % x.ndim, order.pop(axis))
    return x.transpose(order)


def to_end(x: Array, count: int, start: int) -> Array:
    """Move `count` axes, from `start` on, to the end."""
    return x.transpose(*range(start), *range(start + count, x.ndim), *range(start, start + count))


# Pooling


def _for_pooling(x: Array, size: Sizes) -> Array:
    return arranged(x, batch_place(x, len(size)))


def _is_small(patches: Array, size: Sizes) -> bool:
    """Whether NumPy is slow to loop within each window, and had better loop across them."""
    return type(patches) is np.ndarray and 1 < math.prod(size) < 10


def _pooled(ufunc: np.ufunc, patches: Array, size: Sizes) -> Array:
    if _is_small(patches, size):
        return functools.reduce(ufunc, (patches[(..., *at)] for at in np.ndindex(size)))
    return ufunc.reduce(patches, tuple(range(-len(size), 0)))


def _max_pool(x: Array, size: Sizes, **steps: Sizes) -> Array:
    return _pooled(np.maximum, windows(_for_pooling(x, size), size=size, **steps), size)


def _max_pool_rule(g: Array, out: Array, x: Array, size: Sizes, **steps: Sizes) -> Array:
    # Of the elements that equal the maximum, the first has the highest rank, and takes all.
    spread = (..., *[None] * len(size))
    ranks = np.arange(math.prod(size), 0, -1, dtype=np.float32).reshape(size)
    patches = windows(_for_pooling(x, size), size=size, **steps)
    if batch_place(x, len(size)) != -1 and _is_small(patches, size):
        patches = to_end(to_end(patches, x.ndim, start=0).copy(), len(size), start=0)  # size first
    scores = ~(patches < out[spread]) * ranks
    has_lost = scores < _pooled(np.maximum, scores, size)[spread]
    return fold(zero_where(_for_pooling(g, size)[spread], has_lost), shape=x.shape, **steps)


def _sum_pool(x: Array, size: Sizes, **steps: Sizes) -> Array:
    return _pooled(np.add, windows(_for_pooling(x, size), size=size, **steps), size)


def _sum_pool_rule(g: Array, out: Array, x: Array, size: Sizes, **steps: Sizes) -> Array:
    patches = np.broadcast_to(_for_pooling(g, size)[(..., *[None] * len(size))], g.shape + size)
    return fold(patches, shape=x.shape, **steps)


max_pool = Op("max_pool", _max_pool, _max_pool_rule)
sum_pool = Op("sum_pool", _sum_pool, _sum_pool_rule)
