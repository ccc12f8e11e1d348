"""Planning a sum of products: matmul, tensordot, einsum, and so convolution too.

The two operands come as views of one shape, and the strides tell what each axis is:

rows       only `a` moves along it
columns    only `b` does
batch      both do
summed     it is gone from the result

Any axis may have any stride, so transposes and sliding windows need no copy.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from autonn.compiler.kernels.graph import Graph, Value
from autonn.compiler.kernels.lowering.layout import (
    apply,
    around_ones,
    broadcast,
    compact,
    copy,
    permute,
    reduce,
    unpermute,
)
from autonn.compiler.kernels.machine import native, threads
from autonn.compiler.kernels.machine.tiling import SECOND_CACHE, WIDEST, best_tile
from autonn.core.types import Shape

LONGEST_SUM = 2048  # terms; a longer one is cut into blocks, for the cache and for accuracy
BLOCK = 128  # terms that stay in the first cache, with a tile of each operand
COPY_CYCLES = 0.25  # to transpose one element

Label = int | str  # names an axis, as in einsum
Labelled = tuple[Value, Sequence[Label]]


class Plan(NamedTuple):
    """An order of the axes, outermost first. Vectors lie along the last summed one or column."""

    a: Value
    b: Value
    batch: list[int]
    rows: list[int]
    columns: list[int]
    summed: list[int]
    is_dot: bool

    @property
    def kept(self) -> list[int]:
        return self.batch + self.rows + self.columns

    @property
    def needs_copy(self) -> bool:
        return self.b.strides[(self.summed if self.is_dot else self.columns)[-1]] != 1

    @property
    def packs(self) -> bool:
        """Whether the kernel should copy b piece by piece, for the rows to find it in the cache."""
        is_long = self.count(self.summed) > BLOCK
        reasons = is_long + self.is_large(self.columns) + self.needs_copy
        return not self.is_dot and self.count(self.rows) >= 32 and reasons >= 2

    @property
    def sums_over_samples(self) -> bool:
        """Whether the sum is long and outermost, and the result small, as for a weight's gradient.

        It is then best for threads to divide the sum, so that each reads only what it wrote itself.
        """
        rows, columns, depth = map(self.count, (self.rows, self.columns, self.summed))
        is_outermost = all(x.strides[self.summed[0]] == max(x.strides) for x in (self.a, self.b))
        is_large = depth >= 2 * BLOCK and rows * columns * depth >= 2**20
        return is_outermost and is_large and 2 * rows * columns < BLOCK * (rows + columns)

    def along(self, column: int) -> "Plan":
        """The plan with vectors along `column`, whose sum goes through a in order."""
        columns = [*(axis for axis in self.columns if axis != column), column]
        summed = sorted(self.summed, key=lambda axis: -abs(self.a.strides[axis]))
        return self._replace(rows=sorted(self.rows), columns=columns, summed=summed)

    def count(self, axes: list[int]) -> int:
        return math.prod([self.a.shape[axis] for axis in axes])

    def is_large(self, axes: list[int]) -> bool:
        """Whether the operand with these rows or columns is too large for the cache."""
        return self.count(axes + self.summed) * self.a.dtype.itemsize > SECOND_CACHE

    def run(self, axes: list[int], *arrays: Value) -> int:
        """The size of the last few of `axes`, as many as merge into one in all of `arrays`."""
        count = 1
        for axis in reversed(axes):
            if any(x.strides[axis] != x.strides[axes[-1]] * count for x in arrays):
                break
            count *= self.a.shape[axis]
        return count

    def cycles(self) -> float:
        """A rough guess at the time, good enough to compare plans."""
        rows, depth = self.run(self.rows, self.a), self.count(self.summed)
        columns = self.run(self.columns, *[self.b] * (not self.needs_copy))
        along = self.run(self.summed, self.a, self.b) if self.is_dot else None
        tile = best_tile(rows, columns, depth, along, self.a.dtype.itemsize, native.target())
        cycles = tile.cycles * self.count(self.kept) / (rows * columns)
        if self.is_dot and self.is_large(self.rows) and self.is_large(self.columns):
            cycles *= 1.5  # both are read in whole vectors, faster than memory can deliver
        copied = self.needs_copy * self.count(self.batch + self.columns) * depth
        copied *= 4 if self.is_large(self.columns) and not self.packs else 1
        # A result that is not in C order may well have to be copied, and its gradient too.
        copied += (self.kept != sorted(self.kept)) * self.count(self.kept) * 2
        return cycles + COPY_CYCLES * copied


def aligned(graph: Graph, operands: Sequence[Labelled], kept: Sequence[Label]) -> list[Value]:
    """Views of one shape, with an axis for each label. Those that are `kept` come first."""
    sizes = dict.fromkeys([*kept, *(label for _, labels in operands for label in labels)], 1)
    strides = [dict.fromkeys(sizes, 0) for _ in operands]
    for (array, labels), steps in zip(operands, strides, strict=True):
        for label, size, stride in zip(labels, array.shape, array.strides, strict=True):
            sizes[label], steps[label] = max(sizes[label], size), steps[label] + stride
    pairs = zip(operands, strides, strict=True)
    return [graph.view(array, [*sizes.values()], steps.values()) for (array, _), steps in pairs]


def labelled_product(
    graph: Graph,
    first: Labelled,
    second: Labelled,
    kept: Sequence[Label],
    along: Label | None = None,
) -> Value:
    """As in einsum, the sum of products over the labels that are not `kept`.

    The result is contiguous `along` that label, if one is given.
    """
    a, b = aligned(graph, [first, second], kept)
    return contract(graph, a, b, len(kept), None if along is None else kept.index(along))


def contract(graph: Graph, a: Value, b: Value, rank: int, along: int | None = None) -> Value:
    """The sum of a * b over all but the first `rank` axes."""
    plans = [*_plans(a, b, rank), *_plans(b, a, rank)]
    if not plans:
        return _in_a_loop(graph, a, b, a.shape[:rank])
    wanted = [plan.along(along) for plan in plans if along in plan.columns and not plan.is_dot]
    plan = min(wanted or plans, key=Plan.cycles)
    if plan.count(plan.summed) > LONGEST_SUM:
        return _in_blocks(graph, plan, rank, LONGEST_SUM // 2, along)
    if plan.sums_over_samples and not wanted:
        return _in_blocks(graph, plan, rank, BLOCK, along)
    return _product(graph, plan, rank)


def _product(graph: Graph, plan: Plan, rank: int) -> Value:
    order = around_ones(plan.kept, plan.a.shape[:rank])
    a, b = (_only(graph, x, order + plan.summed) for x in (plan.a, plan.b))
    depth = plan.count(plan.summed)
    if plan.needs_copy and not (plan.packs and 1 in b.strides[rank:]):
        b = _copy_in_order(graph, b, [] if plan.is_dot else [order.index(x) for x in plan.columns])
    # If a is a large transposed matrix, a tile would use only a little of each cache line.
    is_transposed = depth * a.strides[-1] * a.dtype.itemsize > SECOND_CACHE
    if is_transposed and plan.count(plan.columns) >= 256 and compact(graph, a).size <= a.base.size:
        a = _copy_in_order(graph, a, [])
    panels = threads.MOST * depth * WIDEST * native.target().vector_bytes // a.dtype.itemsize
    scratch = [graph.add_new("blank", (panels,), a.dtype, ())] if plan.packs else []
    result = graph.add("product", a.shape[:rank], a.dtype, [a, b, *scratch], plan.is_dot)
    return unpermute(graph, result, order)


def _plans(a: Value, b: Value, rank: int) -> list[Plan]:
    def outermost_first(array: Value, axes: Sequence[int]) -> list[int]:
        return sorted(axes, key=lambda axis: -abs(array.strides[axis]))

    kept = [axis for axis in range(rank) if a.shape[axis] > 1]
    rows = outermost_first(a, [axis for axis in kept if a.strides[axis] and not b.strides[axis]])
    columns = outermost_first(b, [axis for axis in kept if b.strides[axis] and not a.strides[axis]])
    summed = outermost_first(b, [axis for axis in range(rank, len(a.shape)) if a.shape[axis] > 1])
    if not (rows and columns and summed and a.strides[summed[-1]] and b.strides[summed[-1]]):
        return []
    batch = [axis for axis in kept if axis not in rows + columns]
    can_dot = a.strides[summed[-1]] == 1 and (b.strides[summed[-1]] == 1 or len(summed) == 1)
    return [Plan(a, b, batch, rows, columns, summed, is_dot) for is_dot in {False, can_dot}]


def _in_a_loop(graph: Graph, a: Value, b: Value, shape: Shape) -> Value:
    """Without rows, columns or a sum, a plain loop does as well, and fuses with its neighbours."""
    axes = [axis for axis, size in enumerate(a.shape) if size > 1]
    summed = [place for place, axis in enumerate(axes) if axis >= len(shape)]
    operands = (_only(graph, x, axes if summed else [*range(len(shape))]) for x in (a, b))
    terms = apply(graph, "multiply", *operands)
    if summed:
        return reduce(graph, "add", terms, summed, shape)
    return apply(graph, "add", terms, 0.0)  # a sum is never -0.0


def _only(graph: Graph, value: Value, axes: list[int]) -> Value:
    return graph.view(value, [value.shape[i] for i in axes], [value.strides[i] for i in axes])


def _copy_in_order(graph: Graph, value: Value, last: list[int]) -> Value:
    order = [axis for axis in range(len(value.shape)) if axis not in last] + last
    dense = copy(graph, permute(graph, compact(graph, value), order))
    return broadcast(graph, unpermute(graph, dense, order), value.shape)


def _in_blocks(graph: Graph, plan: Plan, rank: int, terms: int, along: int | None) -> Value:
    """A summed axis is cut into blocks, which make a batch and are then added up."""
    pairs = math.ceil(plan.count(plan.summed) / terms / 2)  # an odd block would idle a thread
    axis = max(plan.summed, key=lambda axis: min(plan.a.shape[axis], 2 * pairs))
    shape = plan.a.shape[:rank]
    length = max(1, plan.a.shape[axis] // (2 * pairs))
    blocks, rest = divmod(plan.a.shape[axis], length)

    def part(start: int, blocks: int, length: int) -> Value:
        views = []
        for x in (plan.a, plan.b):
            sizes = (blocks, *x.shape[:axis], length, *x.shape[axis + 1 :])
            strides = (length * x.strides[axis], *x.strides)
            views.append(graph.view(x, sizes, strides, start * x.strides[axis]))
        sums = contract(graph, views[0], views[1], rank + 1, None if along is None else along + 1)
        return reduce(graph, "add", sums, [0], shape)

    total = part(0, blocks, length)
    return apply(graph, "add", total, part(blocks * length, 1, rest)) if rest else total
