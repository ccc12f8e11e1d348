"""Lowering sliding windows, their adjoint and margins, for arrays of (batch, channels, *lengths).

Windows are often too small to fill a vector, so another axis goes last in memory. That is the
channels if there are many of them, and otherwise the batch.
"""

from collections.abc import Sequence

import numpy as np

from autonn.compiler.kernels.graph import Graph, Value
from autonn.compiler.kernels.lowering import indexing
from autonn.compiler.kernels.lowering.layout import (
    copy,
    permute,
    reshape,
    unpermute,
)
from autonn.compiler.kernels.lowering.registry import lowers
from autonn.compiler.program import Variable
from autonn.core.types import Shape
from autonn.ops.window import Margins, Sizes, fold_windows, sliding_windows, with_margins

MANY_CHANNELS = 24


def channels_last(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


def batch_last(rank: int) -> list[int]:
    return [*range(1, rank), 0]


def arranged(graph: Graph, x: Value, order: Sequence[int]) -> Value:
    """`x`, copied into `order` unless its last axis in that order is contiguous already."""
    if x.strides[order[-1]] in (0, 1):
        return x
    return unpermute(graph, copy(graph, permute(graph, x, order)), order)


def _has_channels_last(x: Value, lead: int) -> bool:
    """`lead` is the number of axes that come before the spatial ones."""
    if lead < 2 or x.shape[1] < MANY_CHANNELS:
        return False
    return x.strides[1] == 1 or (len(x.shape) > 2 and x.shape[0] < MANY_CHANNELS)


def _order_for(x: Value, lead: int, rank: int) -> list[int]:
    return channels_last(rank) if _has_channels_last(x, lead) else batch_last(rank)


def window_view(graph: Graph, x: Value, shape: Shape, steps: Sizes, skip: int = 0) -> Value:
    """A view of `shape`, whose last axes take `steps` along the spatial axes of `x`, twice over."""
    lead = len(shape) - len(steps)
    strides = [stride * step for stride, step in zip(x.strides[lead:] * 2, steps, strict=True)]
    return graph.view(x, shape, [*x.strides[:lead], *strides], skip)


@lowers(sliding_windows)
def _windows(
    graph: Graph, result: Variable, x: Value, size: Sizes, stride: Sizes, dilation: Sizes
) -> Value:
    if lead := len(x.shape) - len(size):
        x = arranged(graph, x, _order_for(x, lead, len(x.shape)))
    return window_view(graph, x, result.shape, stride + dilation)


@lowers(fold_windows)
def _fold(
    graph: Graph, result: Variable, windows: Value, shape: Shape, stride: Sizes, dilation: Sizes
) -> Value:
    order = _order_for(windows, len(shape) - len(stride), len(shape))
    return fold(graph, windows, shape, stride + dilation, order)


def fold(graph: Graph, items: Value, shape: Shape, steps: Sizes, order: list[int]) -> Value:
    """The adjoint of `window_view`, with this `order` in memory."""
    rank = len(steps) // 2
    lead, stored = len(shape) - rank, tuple(shape[i] for i in order)
    counts, size = items.shape[lead:-rank], items.shape[-rank:]
    if lead and steps == size + (1,) * rank and shape[lead:] == tuple(np.multiply(counts, size)):
        # The windows are tiles that cover everything, so there is nothing to add.
        pairs = [(axis,) if axis < lead else (axis, axis + rank) for axis in order]
        tiles = permute(graph, items, [axis for pair in pairs for axis in pair])
        return unpermute(graph, reshape(graph, tiles, stored), order)
    target = indexing.filled(graph, stored, 0, items.dtype)
    places = window_view(graph, unpermute(graph, target, order), items.shape, steps)
    total = indexing.put(graph, target, indexing.Selection(places), items, adds=True)
    return unpermute(graph, total, order)


@lowers(with_margins)
def _with_margins(
    graph: Graph, result: Variable, x: Value, margins: Margins, number: float = 0
) -> Value:
    return indexing.pad(graph, x, [(0, 0)] * (len(x.shape) - len(margins)) + [*margins], number)
