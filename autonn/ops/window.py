"""Convolution and pooling, built from sliding windows and the adjoint that folds them back.

`size`, `stride` and `dilation` have one entry for each spatial axis, and those axes come last.
"""

import functools
import math

import numpy as np

from autonn.core.op import Op
from autonn.core.types import Array, Shape
from autonn.ops.elementwise import zero_where

Sizes = tuple[int, ...]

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


def fold_windows(windows: Array, shape: Sizes, stride: Sizes, dilation: Sizes) -> Array:
    """Zeros of `shape`, with each window added where `sliding_windows` would take it from."""
    rank = len(stride)
    counts, size = windows.shape[-2 * rank : -rank], windows.shape[-rank:]
    firsts = windows[(..., *(0,) * rank)]  # type: ignore[arg-type]
    total = np.zeros_like(firsts, shape=shape)  # in the same order in memory
    places = sliding_windows(total, size, stride, dilation)
    are_apart = all(s > d * (k - 1) for k, s, d in zip(size, stride, dilation, strict=True))
    if are_apart and not _is_small(windows, size):
        places[...] = windows
    elif math.prod(size) <= math.prod(counts):
        for offset in np.ndindex(size):
            places[(..., *offset)] += windows[(..., *offset)]
    else:
        for position in np.ndindex(counts):
            index = (..., *position, *[slice(None)] * rank)
            places[index] += windows[index]
    return total


_windows: Op = Op(
    "windows",
    sliding_windows,
    lambda g, out, x, size, **steps: _fold(g, shape=x.shape, **steps),
    kind="moves",
)
_fold: Op = Op(
    "fold",
    fold_windows,
    lambda g, out, w, shape, **steps: _windows(g, size=w.shape[len(shape) :], **steps),
    kind="moves",
)


def _batch_place(x: Array, rank: int, shape: Shape | None = None) -> int:
    """Where the batch axis of `x`, or of a result of `shape`, is best kept in memory.

    NumPy is quick only along the last axis, so that should be a long one. The batch goes there,
    unless it is small; then it goes before the `rank` spatial axes.
    """
    shape = shape or x.shape
    is_few = type(x) is np.ndarray and shape[0] < min(FEW_SAMPLES, shape[-1])
    return -1 - rank * is_few


def _arranged(x: Array, place: int) -> Array:
    """`x` with its batch at `place` in memory. Elementwise ops keep that, so few layers copy."""
    if type(x) is not np.ndarray or x.strides[0 if place == -1 else -1] == x.itemsize:
        return x
    return _move(_move(x, 0, place).copy(), place, 0)


def _move(x: Array, axis: int, place: int) -> Array:
    """`np.moveaxis`, which is slow to start."""
    order = list(range(x.ndim))
    order.insert(place % x.ndim, order.pop(axis))
    return x.transpose(order)


def _roll(x: Array, count: int, start: int = 1) -> Array:
    """Move `count` axes, from `start` on, to the end."""
    return x.transpose(*range(start), *range(start + count, x.ndim), *range(start, start + count))


# Convolution


def grouped_tensordot(a: Array, b: Array, depth: int) -> Array:
    """`np.tensordot(a[i], b[i], depth)` for each i: (G, *M, *K) with (G, *K, *N) is (G, *M, *N)."""
    groups, rows, columns = len(a), a.shape[1 : a.ndim - depth], b.shape[1 + depth :]
    m, k, n = math.prod(rows), math.prod(b.shape[1 : 1 + depth]), math.prod(columns)
    product = a.reshape(groups, m, k) @ b.reshape(groups, k, n)
    return product.reshape(groups, *rows, *columns)


def _left_rule(g: Array, out: Array, a: Array, b: Array, depth: int) -> Array:
    return _tensordot(g, _roll(b, depth), depth=b.ndim - 1 - depth)


def _right_rule(g: Array, out: Array, a: Array, b: Array, depth: int) -> Array:
    rows = a.ndim - 1 - depth
    return _tensordot(_roll(a, rows), g, depth=rows)


_tensordot: Op = Op("tensordot", grouped_tensordot, _left_rule, _right_rule)


def _grouped(x: Array, groups: int, axis: int) -> Array:
    """Split the channels on `axis` into (groups, channels of a group)."""
    return x.reshape(*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :])


def _patches(x: Array, size: Sizes, groups: int, place: int, **steps: Sizes) -> Array:
    """What the filters see of `x`: (groups, channels, *size, *positions), the batch at `place`."""
    windows = _windows(_grouped(_arranged(x, place), groups, 1), size=size, **steps)
    return _move(_roll(windows, len(size), start=3), 0, place)


def _convolve(x: Array, weight: Array, groups: int, **steps: Sizes) -> Array:
    place = _batch_place(x, x.ndim - 2)
    patches = _patches(x, weight.shape[2:], groups, place, **steps)
    out = _tensordot(_grouped(weight, groups, 0), patches, depth=weight.ndim - 1)
    return _move(out.reshape(len(weight), *out.shape[2:]), place, 0)


def _scatter(y: Array, weight: Array, shape: Shape, groups: int, **steps: Sizes) -> Array:
    """The adjoint of `_convolve`: each element of `y` adds its multiple of a filter to `shape`."""
    place = _batch_place(y, y.ndim - 2, shape)
    rows = _grouped(_move(y, 0, place), groups, 0)
    patches = _tensordot(_roll(_grouped(weight, groups, 0), 1), rows, depth=1)
    patches = patches.reshape(shape[1], *patches.shape[2:])
    return _fold(_roll(_move(patches, place, 0), y.ndim - 2, start=2), shape=shape, **steps)


def _correlate(x: Array, y: Array, shape: Shape, groups: int, **steps: Sizes) -> Array:
    """Filters of `shape`: the sum of the patches of `x`, each weighted by its element of `y`."""
    place = _batch_place(x, x.ndim - 2)
    columns = _roll(_grouped(_move(y, 0, place), groups, 0), 1)
    total = _tensordot(_patches(x, shape[2:], groups, place, **steps), columns, depth=x.ndim - 1)
    return _roll(total, len(shape) - 1).reshape(shape)


# (batch, in, *lengths) with (out, in / groups, *size) gives (batch, out, *positions).
convolve = Op(
    "conv",
    _convolve,
    lambda g, out, x, weight, **params: _scatter(g, weight, x.shape, **params),
    lambda g, out, x, weight, **params: _correlate(x, g, weight.shape, **params),
)

# The adjoint, from (batch, out, *positions) back to `shape`, which is (batch, in, *lengths).
convolve_transposed = Op(
    "conv_transpose",
    _scatter,
    lambda g, out, y, weight, shape, **params: _convolve(g, weight, **params),
    lambda g, out, y, weight, shape, **params: _correlate(g, y, weight.shape, **params),
)


# Pooling


def _for_pooling(x: Array, size: Sizes) -> Array:
    return _arranged(x, _batch_place(x, len(size)))


def _is_small(windows: Array, size: Sizes) -> bool:
    """Whether NumPy is slow to loop within each window, and had better loop across them."""
    return type(windows) is np.ndarray and 1 < math.prod(size) < 10


def _pooled(ufunc: np.ufunc, windows: Array, size: Sizes) -> Array:
    if _is_small(windows, size):
        return functools.reduce(ufunc, (windows[(..., *at)] for at in np.ndindex(size)))
    return ufunc.reduce(windows, tuple(range(-len(size), 0)))


def _max_pool(x: Array, size: Sizes, **steps: Sizes) -> Array:
    return _pooled(np.maximum, _windows(_for_pooling(x, size), size=size, **steps), size)


def _max_pool_rule(g: Array, out: Array, x: Array, size: Sizes, **steps: Sizes) -> Array:
    # Of the elements that equal the maximum, the first has the highest rank, and takes all.
    spread = (..., *[None] * len(size))
    ranks = np.arange(math.prod(size), 0, -1, dtype=np.float32).reshape(size)
    windows = _windows(_for_pooling(x, size), size=size, **steps)
    if _batch_place(x, len(size)) != -1 and _is_small(windows, size):
        windows = _roll(_roll(windows, x.ndim, start=0).copy(), len(size), start=0)  # size first
    scores = ~(windows < out[spread]) * ranks
    has_lost = scores < _pooled(np.maximum, scores, size)[spread]
    return _fold(zero_where(_for_pooling(g, size)[spread], has_lost), shape=x.shape, **steps)


def _sum_pool(x: Array, size: Sizes, **steps: Sizes) -> Array:
    return _pooled(np.add, _windows(_for_pooling(x, size), size=size, **steps), size)


def _sum_pool_rule(g: Array, out: Array, x: Array, size: Sizes, **steps: Sizes) -> Array:
    windows = np.broadcast_to(_for_pooling(g, size)[(..., *[None] * len(size))], g.shape + size)
    return _fold(windows, shape=x.shape, **steps)


max_pool = Op("max_pool", _max_pool, _max_pool_rule)
sum_pool = Op("sum_pool", _sum_pool, _sum_pool_rule)
