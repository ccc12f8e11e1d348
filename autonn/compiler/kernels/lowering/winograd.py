"""Convolution with half the multiplications, by Winograd's method F(4, 3).

Four rows of a result need six rows of the input and three of the filter: 12 products of rows.
But a convolution is a product of polynomials, which is known from its values at six points. So:

1. mix each six rows of the input into six others, and the filter's three rows into six;
2. multiply the six pairs, which along the other axes is an ordinary convolution;
3. mix the six products into the four rows of the result.

Only the first spatial axis is treated so. The mixed arrays are then just half again as large as
the plain ones, and lose little accuracy. All arrays here have their channels last.

Mixing would spread a NaN to rows that never see it, and turn inf into NaN. So if there is one,
NumPy computes the result again in the plain way.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from autonn.compiler.kernels.graph import DType, Graph, Redo, Value
from autonn.compiler.kernels.lowering import indexing
from autonn.compiler.kernels.lowering.contract import Label, labelled_product
from autonn.compiler.kernels.lowering.layout import (
    all_of,
    apply,
    copy,
    elementwise,
    permute,
    rearranged,
    reshape,
    unpermute,
)
from autonn.compiler.kernels.lowering.windows import channels_last
from autonn.core.types import Array, Params, Shape
from autonn.ops.convolution import convolution, correlation
from autonn.ops.window import Margins, Sizes

POINTS, ROWS, TAPS = 6, 4, 3


def _evaluation(terms: int) -> Array:
    """From a polynomial's coefficients to its values at five points, and at ∞."""
    points = [0, 2 / 3, -2 / 3, 3 / 2, -3 / 2]  # these round less than ±1 and ±2 do
    return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])


# Each has a row for each point. Filtering is the transpose of multiplying polynomials, so it is the
# input that gets the inverse, which leads from values back to coefficients.
FILTER, RESULT = _evaluation(TAPS), _evaluation(ROWS)
INPUT = np.linalg.inv(_evaluation(POINTS)).T.round(12)

MOVE = 13  # multiply-adds that take as long as storing or loading one number
LEAST_WORK = 2**25  # multiply-adds; for fewer, the additional kernels are not worth compiling


def pays(y: Shape, filters: Shape, steps: Sizes, dtype: DType) -> bool:
    """Whether to use this method for a result and filters of these shapes, in one group."""
    if dtype != np.float32 or len(y) < 4 or filters[2] != TAPS or max(steps) > 1:
        return False
    pixels, weights = math.prod(y) // y[1], math.prod(filters)
    padded = pixels * _count(y[2]) * ROWS / y[2]
    moved = 3 * padded * (filters[0] + filters[1]) + 8 * weights
    direct = pixels * weights
    return direct >= LEAST_WORK and padded * weights / 2 + MOVE * moved < 0.9 * direct


def convolve(graph: Graph, x: Value, filters: Value, shape: Shape, margins: Margins) -> Value:
    """The result of `shape`, for an x of (batch, in, ...) and filters of (out, in, ...)."""
    patches, labels = _mixed_patches(graph, x, filters.shape, shape, margins), _Labels(len(shape))
    operands = (patches, labels.patches), (_mixed_filters(graph, filters), labels.filters)
    tiles = _mix(graph, labelled_product(graph, *operands, labels.y, "out"), RESULT.T, 2)

    def plainly(x: Array, filters: Array) -> Array:
        y = convolution(x, filters, **_params(margins))
        y = np.pad(y, [(0, 0), (0, 0), (0, -shape[2] % ROWS), *[(0, 0)] * (y.ndim - 3)])
        return np.moveaxis(y, 1, -1)

    # A NaN in x reaches every channel, and one in a filter every pixel.
    samples = [indexing.select(graph, tiles, part).view for part in np.s_[(..., 0), (0, 0, 0, 0)]]
    tiles = _mended(graph, tiles, samples, plainly, x, filters)
    y = reshape(graph, tiles, (shape[0], tiles.shape[1] * ROWS, *tiles.shape[3:]))
    y = indexing.select(graph, y, np.s_[:, : shape[2]]).view
    return unpermute(graph, y, channels_last(len(shape)))


def correlate(graph: Graph, x: Value, y: Value, shape: Shape, margins: Margins) -> Value:
    """The gradient for filters of `shape`, which takes the same steps backwards."""
    patches, labels = _mixed_patches(graph, x, shape, y.shape, margins), _Labels(len(shape))
    rank = len(margins)
    rows = _mix(graph, _tiles(graph, y, ROWS, y.shape[2], [(0, 0)] * rank), RESULT, 2)
    operands = (patches, labels.patches), (rows, labels.y)
    products = labelled_product(graph, *operands, labels.filters, "out")
    filters = _mix(graph, permute(graph, products, [rank, *range(rank), rank + 1]), FILTER.T, 1)

    def plainly(x: Array, y: Array) -> Array:
        return np.moveaxis(correlation(x, y, shape, **_params(margins)), 0, -1)

    filters = _mended(graph, filters, [filters], plainly, x, y)
    return copy(graph, permute(graph, filters, [rank + 1, *range(rank + 1)]))


def _params(margins: Margins) -> Params:
    ones = (1,) * len(margins)
    return {"groups": 1, "margins": margins, "stride": ones, "dilation": ones}


def _mended(
    graph: Graph, result: Value, samples: list[Value], plainly: Callable[..., Array], *given: Value
) -> Value:
    """`result`, or else `plainly(*given)` if any of `samples` is not finite."""
    flags = (all_of(graph, elementwise(graph, "isfinite", bool, x)) for x in samples)
    flag = functools.reduce(functools.partial(apply, graph, "minimum"), flags)
    given = tuple(graph.twins.get(x, x) for x in given)
    redo = Redo("convolution", lambda arrays: [plainly(*arrays)], given, may_raise=False)
    return graph.add_new("mend", result.shape, result.dtype, [flag, result, *given], redo)


class _Labels:
    def __init__(self, ndim: int) -> None:
        positions, size = range(ndim - 3), range(ndim, 2 * ndim - 3)
        self.patches: list[Label] = ["batch", "tile", "point", *positions, *size, "in"]
        self.filters: list[Label] = ["point", *size, "in", "out"]
        self.y: list[Label] = ["batch", "tile", "point", *positions, "out"]


def _count(rows: int) -> int:
    return math.ceil(rows / ROWS)


def _tiles(graph: Graph, x: Value, height: int, rows: int, margins: Margins) -> Value:
    """(batch, tiles, `height`, ..., channels): the rows of `x` for each four of `rows` results."""
    (before, after), *others = margins
    x = indexing.pad(graph, x, [(0, 0), (0, 0), (before, after + -rows % ROWS), *others], 0)
    x = permute(graph, x, channels_last(len(x.shape)))
    shape = (x.shape[0], _count(rows), height, *x.shape[2:])
    return graph.view(x, shape, (x.strides[0], ROWS * x.strides[1], *x.strides[1:]))


def _mixed_patches(graph: Graph, x: Value, filters: Shape, y: Shape, margins: Margins) -> Value:
    """(batch, tiles, points, *positions, *size, in), with windows along the other axes."""
    mixed = _mix(graph, _tiles(graph, x, POINTS, y[2], margins), INPUT, 2)
    shape = (*mixed.shape[:3], *y[3:], *filters[3:], filters[1])
    return graph.view(mixed, shape, (*mixed.strides[:-1], *mixed.strides[3:]))


def _mixed_filters(graph: Graph, filters: Value) -> Value:
    """(points, *size, in, out). The copy moves only `out`, and so is one plain transposition."""
    axes = range(1, len(filters.shape))
    order = [*sorted(axes, key=lambda axis: -abs(filters.strides[axis])), 0]
    flip = functools.partial(np.flip, axis=[axis for axis in axes if filters.strides[axis] < 0])
    stored = copy(graph, permute(graph, rearranged(graph, filters, flip), order))
    filters = rearranged(graph, unpermute(graph, stored, order), flip)
    return _mix(graph, permute(graph, filters, [*axes[1:], 1, 0]), FILTER, 0)


def _mix(graph: Graph, x: Value, matrix: Array, axis: int) -> Value:
    """`matrix` times `x`, along `axis`."""
    shape = (*x.shape[:axis], len(matrix), *x.shape[axis + 1 :])
    return graph.add("mix", shape, x.dtype, [x], (axis, tuple(map(tuple, matrix.tolist()))))
