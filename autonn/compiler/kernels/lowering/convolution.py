"""Lowering the three ops of `ops.convolution`. Each is a product over windows, which are views.

With many channels, a product's vectors lie along the channels of its result. The other operand is
then read number by number, so its layout hardly matters. With few, they lie along the batch.
"""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from autonn.compiler.kernels.graph import Graph, Value, is_float
from autonn.compiler.kernels.lowering import indexing, winograd
from autonn.compiler.kernels.lowering.contract import Label, labelled_product
from autonn.compiler.kernels.lowering.layout import (
    convert,
    copy,
    permute,
    rearranged,
    reshape,
    unpermute,
)
from autonn.compiler.kernels.lowering.registry import Operand, lowers
from autonn.compiler.kernels.lowering.windows import (
    MANY_CHANNELS,
    arranged,
    batch_last,
    channels_last,
    fold,
    window_view,
)
from autonn.compiler.program import Variable
from autonn.core.types import Shape
from autonn.ops.convolution import convolution, correlation, transposed_convolution
from autonn.ops.window import Margins, Sizes, inside, widened_shape


class Labels(NamedTuple):
    """Names for the axes of the three arrays, once their channels are split into groups."""

    patches: list[Label]
    filters: list[Label]
    y: list[Label]

    @staticmethod
    def of(rank: int) -> "Labels":
        positions, size = range(rank), range(rank, 2 * rank)
        return Labels(
            patches=["batch", "group", "in", *positions, *size],
            filters=["group", "out", "in", *size],
            y=["batch", "group", "out", *positions],
        )


def _grouped(graph: Graph, x: Value, groups: int, axis: int = 1) -> Value:
    shape = (*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :])
    return reshape(graph, x, shape)


def _ungrouped(graph: Graph, x: Value, shape: Shape, has_many: bool) -> Value:
    """(batch, groups, channels, ...) as `shape`. If that takes a copy, it gets a good order."""
    if x.shape[1] == 1:
        return reshape(graph, x, shape)
    order = (channels_last if has_many else batch_last)(len(shape))
    split = [part for axis in order for part in ((1, 2) if axis == 1 else (axis + (axis > 1),))]
    stored = reshape(graph, permute(graph, x, split), tuple(shape[axis] for axis in order))
    return unpermute(graph, stored, order)


def _prepared(graph: Graph, x: Value, groups: int, other_has_many: bool) -> Value:
    """`x` in the order that suits its product with an array that has many channels, or few."""
    if x.shape[1] // groups >= MANY_CHANNELS:
        return arranged(graph, x, channels_last(len(x.shape)))
    return x if other_has_many else arranged(graph, x, batch_last(len(x.shape)))


def _padded(graph: Graph, x: Value, filters: Shape, margins: Margins) -> Value:
    groups = x.shape[1] // filters[1]
    x = _prepared(graph, x, groups, filters[0] // groups >= MANY_CHANNELS)
    return indexing.pad(graph, x, [(0, 0), (0, 0), *margins], 0)


def _patches(graph: Graph, padded: Value, filters: Shape, positions: Sizes, steps: Sizes) -> Value:
    """(batch, groups, in, *positions, *size), for filters of this shape."""
    x = _grouped(graph, padded, padded.shape[1] // filters[1])
    return window_view(graph, x, (*x.shape[:3], *positions, *filters[2:]), steps)


def _filtered(graph: Graph, patches: Value, filters: Value, shape: Shape) -> Value:
    """The y of `shape` that these patches give with these grouped filters."""
    labels, has_many = Labels.of(len(shape) - 2), filters.shape[1] >= MANY_CHANNELS
    operands = (patches, labels.patches), (filters, labels.filters)
    y = labelled_product(graph, *operands, labels.y, "out" if has_many else None)
    return _ungrouped(graph, y, shape, has_many)


@lowers(convolution)
def _convolution(
    graph: Graph, result: Variable, x: Operand, filters: Operand,
    groups: int, margins: Margins, stride: Sizes, dilation: Sizes,
) -> Value | None:  # fmt: skip
    if not is_float(result.dtype):
        return None
    x, filters = (convert(graph, operand, result.dtype) for operand in (x, filters))
    if groups == 1 and winograd.pays(result.shape, filters.shape, stride + dilation, x.dtype):
        x = _prepared(graph, x, 1, True)
        return winograd.convolve(graph, x, filters, result.shape, margins)
    x = _padded(graph, x, filters.shape, margins)
    patches = _patches(graph, x, filters.shape, result.shape[2:], stride + dilation)
    return _filtered(graph, patches, _grouped(graph, filters, groups, 0), result.shape)


@lowers(correlation)
def _correlation(
    graph: Graph, result: Variable, x: Operand, y: Operand, shape: Shape,
    groups: int, margins: Margins, stride: Sizes, dilation: Sizes,
) -> Value | None:  # fmt: skip
    if not is_float(result.dtype):
        return None
    x, y = (convert(graph, operand, result.dtype) for operand in (x, y))
    if groups == 1 and winograd.pays(y.shape, shape, stride + dilation, x.dtype):
        x, y = (_prepared(graph, operand, 1, True) for operand in (x, y))
        return winograd.correlate(graph, x, y, shape, margins)
    x = _padded(graph, x, shape, margins)
    y = _grouped(graph, _prepared(graph, y, groups, shape[1] >= MANY_CHANNELS), groups)
    along = "out" if y.shape[2] >= MANY_CHANNELS else "in" if shape[1] >= MANY_CHANNELS else None
    if along == "out":  # a tile reads all pixels of a few channels, so these should be neighbours
        x = arranged(graph, x, range(len(shape)))
    patches = _patches(graph, x, shape, y.shape[3:], stride + dilation)
    labels = Labels.of(len(stride))
    operands = (patches, labels.patches), (y, labels.y)
    filters = reshape(graph, labelled_product(graph, *operands, labels.filters, along), shape)
    return copy(graph, filters) if along else filters  # into the order of the weights


@lowers(transposed_convolution)
def _transposed_convolution(
    graph: Graph, result: Variable, y: Operand, filters: Operand, shape: Shape,
    groups: int, margins: Margins, stride: Sizes, dilation: Sizes,
) -> Value | None:  # fmt: skip
    if not is_float(result.dtype):
        return None
    y, filters = (convert(graph, operand, result.dtype) for operand in (y, filters))
    # With a stride of 1, this is a convolution with the filters turned round, and other margins.
    turned = rearranged(graph, filters, lambda w: np.flip(w.swapaxes(0, 1), (*range(2, w.ndim),)))
    rest = np.array(filters.shape[2:])[:, None] - 1 - margins
    is_plain = groups == 1 and rest.min() >= 0
    if is_plain and winograd.pays(shape, turned.shape, stride + dilation, y.dtype):
        y = _prepared(graph, y, 1, True)
        return winograd.convolve(graph, y, turned, shape, [*map(tuple, rest.tolist())])
    filters = _grouped(graph, filters, groups, 0)
    if filters.shape[2] >= MANY_CHANNELS:
        axes = zip(shape[2:], filters.shape[3:], stride, dilation, margins, strict=True)
        phases = [_phases(*axis) for axis in axes]
        return _gathered(graph, _prepared(graph, y, groups, True), filters, shape, phases)
    return _scattered(graph, y, filters, shape, margins, stride + dilation)


def _scattered(
    graph: Graph, y: Value, filters: Value, shape: Shape, margins: Margins, steps: Sizes
) -> Value:
    """A transposed convolution as the op itself makes it: all the patches, and then their sum."""
    y, labels = arranged(graph, y, batch_last(len(shape))), Labels.of(len(margins))
    operands = (_grouped(graph, y, filters.shape[0]), labels.y), (filters, labels.filters)
    patches = labelled_product(graph, *operands, labels.patches)
    widened = widened_shape((*patches.shape[:3], *shape[2:]), margins)
    x = fold(graph, patches, widened, steps, batch_last(len(widened)))
    return reshape(graph, rearranged(graph, x, lambda array: inside(array, margins)), shape)


# With many channels, the patches of a transposed convolution would take much memory. Each element
# of x instead gathers what it gets, which is a convolution of y. With a stride of 2, say, the even
# elements of x meet other taps of the filter than the odd ones do. Each such set is a phase.


class Phase(NamedTuple):
    """Along one axis: the n-th of `elements` gets `taps[k]` times y at `n + sources[k]`."""

    elements: range
    taps: range
    sources: range


def _phases(length: int, size: int, stride: int, dilation: int, margin: Sizes) -> list[Phase]:
    phases, common = [], math.gcd(stride, dilation)
    for start in range(min(stride, length)):
        met = (tap for tap in range(size) if (start + margin[0] - tap * dilation) % stride == 0)
        taps = range(next(met, size), size, stride // common)
        first, step = (start + margin[0] - taps.start * dilation) // stride, -dilation // common
        sources = range(first, first + len(taps) * step, step)
        phases.append(Phase(range(start, length, stride), taps, sources))
    return phases


def _gathered(
    graph: Graph, y: Value, filters: Value, shape: Shape, phases: Sequence[list[Phase]]
) -> Value:
    reached = [[phase for phase in axis if phase.taps] for axis in phases]
    margins = [_reach(axis, length) for axis, length in zip(reached, y.shape[2:], strict=True)]
    y = _grouped(graph, indexing.pad(graph, y, [(0, 0), (0, 0), *margins], 0), filters.shape[0])
    filters = rearranged(graph, filters, lambda array: array.swapaxes(1, 2))
    order = channels_last(len(shape))
    stored = tuple(shape[axis] for axis in order)
    if reached == list(phases):
        total = graph.add_new("blank", stored, y.dtype, ())
    else:
        total = indexing.filled(graph, stored, 0, y.dtype)
    whole = unpermute(graph, total, order)
    for phase in itertools.product(*reached):
        part = _one_phase(graph, y, filters, phase, margins)
        if part.shape == shape:
            return part
        place = _picked(graph, whole, [axis.elements for axis in phase])
        total = indexing.put(graph, total, indexing.Selection(place), part)
    return unpermute(graph, total, order)


def _reach(phases: list[Phase], length: int) -> tuple[int, int]:
    """How far these phases read before the start of y, and past its end."""
    starts = (phase.sources[-1] for phase in phases)
    ends = (phase.sources[0] + len(phase.elements) for phase in phases)
    return -min([0, *starts]), max([length, *ends]) - length


def _one_phase(
    graph: Graph, y: Value, filters: Value, phase: Sequence[Phase], margins: Margins
) -> Value:
    counts, size = ([len(axis[field]) for axis in phase] for field in (0, 1))
    starts = [axis.sources[0] + before for axis, (before, _) in zip(phase, margins, strict=True)]
    skip = sum(map(operator.mul, starts, y.strides[3:]))
    steps = (*[1] * len(phase), *(axis.sources.step for axis in phase))
    patches = window_view(graph, y, (*y.shape[:3], *counts, *size), steps, skip)
    filters = _picked(graph, filters, [axis.taps for axis in phase])
    return _filtered(graph, patches, filters, (y.shape[0], math.prod(filters.shape[:2]), *counts))


def _picked(graph: Graph, x: Value, ranges: Sequence[range]) -> Value:
    """The view that has these `ranges` of the last axes of `x`."""
    slices = (slice(part.start, part.stop, part.step) for part in ranges)
    return indexing.select(graph, x, (..., *slices)).view
