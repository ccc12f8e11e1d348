"""The kernels that visit each element once: fused loops, indexing, and copies."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from autonn.compiler import scalar_math, threads
from autonn.compiler.builder import Builder, Target, Variable, Vector, Word, element_type, joined
from autonn.compiler.fuse import Step
from autonn.compiler.instructions import BLOCK_BYTES
from autonn.compiler.kernel import Axis, Kernel, Tile, merged_axes, share
from autonn.compiler.program import Value, dense_strides

LONGEST_FLOAT32_SUM = 128  # terms in one lane; longer sums are kept in float64


def _lanes(step: Step, target: Target) -> int:
    widest = max(value.dtype.itemsize for value in step.values + step.loads)
    return target.vector_bytes // max(widest, 4)


def _parts(step: Step, target: Target) -> int:
    cycles = sum(scalar_math.CYCLES.get(x.detail, 0.5) for x in step.values if x.kind == "map")
    cycles += 2 * sum(not array.is_literal for array in step.loads + step.stores)
    return threads.parts_for(cycles * math.prod(step.shape) / _lanes(step, target))


def _axes(step: Step, tile: Tile) -> list[Axis]:
    """The first axis is split in two: the blocks of a reduction, and the places in a block."""
    (reduced, blocks), (first, *others) = step.reduction or ((), 1), step.shape or (1,)
    shape, strides = (blocks, first // blocks, *others), {}
    for array in tile.pointers:
        if array.kind == "reduce" and array in step.values:
            strides[array] = dense_strides(tuple(1 if i - 1 in reduced else n for i, n in enumerate(shape)))
        else:
            strides[array] = (*(stride * shape[1] for stride in array.strides[:1]), *array.strides)
    return merged_axes(shape, strides)


def write_loop(code: Builder, step: Step, whole: Tile, part: Word, target: Target) -> int:
    """Elementwise work and reductions. Like all writers, it returns the number of its parts."""
    axes, lanes = _axes(step, whole), _lanes(step, target)
    # A tile is a few vectors, which the processor can work on side by side. It is a part of the
    # last axis or, where that is short, several whole rows.
    if axes and axes[-1].size > 6 * lanes:
        axes[-1].tile = 4 * lanes
    elif axes:
        axes[-1].tile = width = axes[-1].size
        if len(axes) > 1:
            fitting = range(1, min(axes[-2].size, 6 * lanes // width) + 1)
            axes[-2].tile = max([rows for rows in fitting if rows * width % lanes == 0] or fitting)
    reductions = [value for value in step.values if value.kind == "reduce"]
    # The reduced axes go innermost, so that a running total can stay in registers.
    kept = [axis for axis in axes if all(axis.strides[value] for value in reductions)]
    kernel, parts = Kernel(code, step, axes, part), share(kept, _parts(step, target))
    for tile in kernel.visit(kept, whole):
        _write_reductions(kernel, reductions, [axis for axis in axes if axis not in kept], tile)
    return parts


def _write_reductions(kernel: Kernel, values: list[Value], axes: list[Axis], outer: Tile) -> None:
    """Visit the tiles along `axes`, keeping a total in every lane for each of `values`."""
    widest = Tile(outer.pointers, outer.lengths | {axis: axis.tile for axis in axes})
    indices, totals = kernel.indices(widest), {}
    is_long = math.prod(axis.tiles for axis in axes) > LONGEST_FLOAT32_SUM
    for value in values:
        is_wide = is_long and value.detail[0] == "add" and value.dtype.kind == "f"
        element = "double" if is_wide else element_type(value.dtype)
        totals[value] = Variable(kernel.code.constant(_identity(value), element, len(indices)))
    for tile in kernel.visit(axes, outer):
        vectors = kernel.write_maps(tile, {})
        # The last tile may be short. It adds nothing in the lanes that it lacks.
        lanes = {index: lane for lane, index in enumerate(kernel.indices(tile))}
        picks = [lanes.get(index, len(lanes)) for index in indices]
        for value, total in totals.items():
            terms = vectors[value.operands[0]].cast("fpext", total.element)
            terms = terms.shuffle(picks, terms.like(_identity(value)))
            total.set(_combiner(value)(total.get(), terms))
    for value, total in totals.items():
        slots = kernel.offsets(value, widest)
        result = fold_lanes(total.get(), slots, _combiner(value), _identity(value))
        kernel.store(result.cast("fptrunc", element_type(value.dtype)), value, outer)


def _combiner(value: Value) -> Callable[[Vector, Vector], Vector]:
    return scalar_math.functions_for(value.dtype)[value.detail[0]]


def _identity(value: Value) -> float:
    if value.dtype.kind == "f":
        least, most = -math.inf, math.inf
    else:
        least, most = np.iinfo(value.dtype).min, np.iinfo(value.dtype).max
    return {"add": 0, "maximum": least, "minimum": most}[value.detail[0]]


def fold_lanes(
    vector: Vector, slots: Sequence[int], combine: Callable[..., Vector], identity: float
) -> Vector:
    """One lane for each result, where `slots` says which result each lane belongs to."""
    while len(slots) > len(set(slots)):
        groups = defaultdict(list)
        for lane, slot in enumerate(slots):
            groups[slot].append(lane)
        pairs: list[tuple[int, int]] = []  # each group's first half meets its second
        for lanes in groups.values():
            half = -(-len(lanes) // 2)
            pairs += zip(lanes[:half], [*lanes[half:], len(slots)], strict=False)
        first, second = zip(*sorted(pairs), strict=True)
        vector = combine(vector.shuffle(first), vector.shuffle(second, vector.like(identity)))
        slots = [slots[lane] for lane in first]
    return vector


def write_take(code: Builder, step: Step, whole: Tile, part: Word, target: Target) -> int:
    (source, offsets), result = step.values[0].operands, step.values[0]
    kernel = Kernel(code, step, _axes(step, whole), part)
    _tile_by_index(kernel.axes, offsets, _lanes(step, target))
    parts = share(kernel.axes, _parts(step, target))
    for tile in kernel.visit(kernel.axes, whole):
        kernel.store(kernel.load(source, _indexed(code, tile, source, offsets)), result, tile)
    return parts


def write_put(code: Builder, step: Step, whole: Tile, part: Word, target: Target) -> int:
    """Elements are visited in C order, so where an index repeats, the last write stays."""
    put = step.values[-1]
    place, items, offsets, *_ = (*put.operands[1:], None)
    assert place and items
    kernel = Kernel(code, step, axes := _axes(step, whole), part)
    if axes and axes[-1].strides[place] == 1:
        _tile_by_index(axes, offsets, _lanes(step, target))
    # Threads may share the first axis only if each of its positions has memory of its own.
    reach = sum((axis.size - 1) * abs(axis.strides[place]) for axis in axes[1:])
    is_disjoint = axes and not offsets and abs(axes[0].strides[place]) > reach
    parts = share(axes[:1] if is_disjoint else [], _parts(step, target))
    for tile in kernel.visit(axes, whole):
        vector = kernel.write_maps(tile, {}).get(items) or kernel.load(items, tile)
        tile = _indexed(code, tile, place, offsets) if offsets else tile
        kernel.store(kernel.load(place, tile) + vector if put.detail else vector, place, tile)
    return parts


def _tile_by_index(axes: list[Axis], offsets: Value | None, lanes: int) -> None:
    """A tile is a part of a row that one index chose, or else a single element."""
    if axes and not (offsets and axes[-1].strides.get(offsets)):
        axes[-1].tile = min(axes[-1].size, 4 * lanes)


def _indexed(code: Builder, tile: Tile, array: Value, offsets: Value) -> Tile:
    if offsets.is_literal:
        offset = offsets.base.detail.item()
    else:
        offset = code.word(f"load i64, ptr {tile.pointers[offsets]}")
    pointer = code.address(tile.pointers[array], element_type(array.dtype), offset)
    return Tile(tile.pointers | {array: pointer}, tile.lengths)


def write_transpose(code: Builder, step: Step, whole: Tile, part: Word, target: Target) -> int:
    kernel, result = Kernel(code, step, _axes(step, whole), part), step.values[0]
    return write_copy(kernel, result.operands[0], result, whole, target, _parts(step, target))


def write_copy(
    kernel: Kernel, source: Value, result: Value, whole: Tile, target: Target, parts: int = 1
) -> int:
    """Copy to a `result` that is contiguous along the last axis. Tiles may overlap."""
    *outer, last = kernel.axes
    size, element = source.dtype.itemsize, element_type(source.dtype)
    side, lanes = BLOCK_BYTES // size, target.vector_bytes // size
    grain = next((x for x in outer if x.strides[source] == 1 and x.size >= side), None)
    last.tile, last.overlaps = min(last.size, 4 * lanes), True
    if last.strides[source] == 1 or not grain or last.size < side:
        parts = share(kernel.axes, parts)
        for tile in kernel.visit(kernel.axes, whole):
            kernel.store(kernel.load(source, tile), result, tile)
        return parts
    last.tile = min(last.size // side * side, 2 * lanes)
    grain.tile, grain.overlaps = side, True
    parts = share(kernel.axes, parts)
    for tile in kernel.visit([*(x for x in kernel.axes if x is not grain), grain], whole):
        pieces = [
            kernel.code.load(tile.pointers[source], element, side, index * last.strides[source])
            for index in range(last.tile)
        ]
        for index, row in enumerate(_transposed([joined(pieces[i::side]) for i in range(side)])):
            kernel.code.store(row, tile.pointers[result], index * grain.strides[result])
    return parts


def _transposed(rows: list[Vector]) -> list[Vector]:
    """Transpose each of the squares that lie side by side in `rows`, by perfect shuffles."""
    side, lanes = len(rows), rows[0].lanes
    low = [i // side * side + i % side // 2 + i % 2 * lanes for i in range(lanes)]
    high = [pick + side // 2 for pick in low]
    for _ in range(side.bit_length() - 1):
        pairs = zip(rows[: side // 2], rows[side // 2 :], strict=True)
        rows = [first.shuffle(picks, second) for first, second in pairs for picks in (low, high)]
    return rows


def write_check(code: Builder, step: Step, whole: Tile, part: Word, target: Target) -> int:
    flag = code.word(f"load i32, ptr {whole.pointers[step.values[0].operands[0]]}")
    code.return_if(code.assign(f"icmp eq i32 {flag}, 0"), 1)
    return 1
