"""Convolution, as a matrix product of the filters with the sliding windows of the input.

The input x, the filters and the result y are such that any two determine the gradient for the
third. So there are three ops here, and the rules of each are the other two.

x is (batch, in, *lengths), the filters are (out, in / groups, *size), and y is (batch, out,
*positions). `margins` are the zeros around x, before and after each spatial axis.
"""

import math

import numpy as np

from autonn.core.op import Op
from autonn.core.types import Array, Shape
from autonn.ops.window import (
    Margins,
    Sizes,
    add_margins,
    arranged,
    batch_place,
    fold,
    inside,
    move_axis,
    to_end,
    widened_shape,
    windows,
)


def _rows(y: Array, groups: int, place: int) -> Array:
    """A matrix for each group, with a row for each channel."""
    pixels = len(y) * math.prod(y.shape[2:])
    return move_axis(y, 0, place).reshape(groups, y.shape[1] // groups, pixels)


def _patches(
    x: Array, size: Sizes, groups: int, place: int, margins: Margins, **steps: Sizes
) -> Array:
    """What the filters see of `x`: (in, *size, *positions), with the batch at `place`."""
    x = arranged(x, place)
    x = add_margins(x, margins=margins) if np.any(margins) else x
    return move_axis(to_end(windows(x, size=size, **steps), len(size), start=2), 0, place)


def _columns(patches: Array, filter_shape: Shape, groups: int) -> Array:
    """A matrix for each group, with a column for each patch."""
    count = math.prod(patches.shape[len(filter_shape) :])
    return patches.reshape(groups, math.prod(filter_shape), count)


def _filter_rows(filters: Array, groups: int) -> Array:
    return filters.reshape(groups, len(filters) // groups, -1)


def convolution(x: Array, filters: Array, groups: int, margins: Margins, **steps: Sizes) -> Array:
    """y: each element is a filter's dot product with a patch of x."""
    place = batch_place(x, x.ndim - 2)
    patches = _patches(x, filters.shape[2:], groups, place, margins, **steps)
    y = _filter_rows(filters, groups) @ _columns(patches, filters.shape[1:], groups)
    return move_axis(y.reshape(len(filters), *patches.shape[x.ndim - 1 :]), place, 0)


def transposed_convolution(
    y: Array, filters: Array, shape: Shape, groups: int, margins: Margins, **steps: Sizes
) -> Array:
    """An x of `shape`: each element of y adds its multiple of a filter to its patch."""
    place = batch_place(y, y.ndim - 2, shape)
    patches = _filter_rows(filters, groups).mT @ _rows(y, groups, place)
    patches = patches.reshape(shape[1], *filters.shape[2:], *move_axis(y, 0, place).shape[1:])
    patches = to_end(move_axis(patches, place, 0), y.ndim - 2, start=2)
    return inside(fold(patches, shape=widened_shape(shape, margins), **steps), margins)


def correlation(
    x: Array, y: Array, shape: Shape, groups: int, margins: Margins, **steps: Sizes
) -> Array:
    """Filters of `shape`: the sum of the patches of x, each weighted by its element of y."""
    place = batch_place(x, x.ndim - 2)
    patches = _patches(x, shape[2:], groups, place, margins, **steps)
    return (_columns(patches, shape[1:], groups) @ _rows(y, groups, place).mT).mT.reshape(shape)


convolve: Op = Op(
    "conv",
    convolution,
    lambda g, out, x, filters, **params: convolve_transposed(g, filters, shape=x.shape, **params),
    lambda g, out, x, filters, **params: correlate(x, g, shape=filters.shape, **params),
)
convolve_transposed: Op = Op(
    "conv_transpose",
    transposed_convolution,
    lambda g, out, y, filters, shape, **params: convolve(g, filters, **params),
    lambda g, out, y, filters, shape, **params: correlate(g, y, shape=filters.shape, **params),
)
correlate: Op = Op(
    "conv_filters",
    correlation,
    lambda g, out, x, y, shape, **params: convolve_transposed(y, g, shape=x.shape, **params),
    lambda g, out, x, y, shape, **params: convolve(x, g, **params),
)
