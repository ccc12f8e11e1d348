"""The kernels that visit each element once: fused loops, indexing, and copies."""

import functools
import math
import operator
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from autonn.compiler.kernels.codegen.kernel import Axis, Kernel, Tile
from autonn.compiler.kernels.graph import Value, dense_strides
from autonn.compiler.kernels.lowering.layout import BLOCK_BYTES
from autonn.compiler.kernels.machine import scalar_math
from autonn.compiler.kernels.machine.builder import Variable, Vector, element_type, joined
from autonn.core.types import Shape

LONGEST_FLOAT32_SUM = 128  # terms in one lane; longer sums are kept in float64


class Fused(Kernel):
    """Elementwise work and reductions."""

    def _strides(self) -> tuple[Shape, dict[Value, Shape]]:
        """A new first axis counts the blocks of a reduction, which each have their own totals."""
        shape, (reduced, blocks) = self.step.shape, self.step.reduction or ((), 1)
        totals = dense_strides((blocks, *(1 if i in reduced else n for i, n in enumerate(shape))))
        strides = {array: (0, *array.strides) for array in self.step.arrays}
        return (blocks, *shape), strides | {
            x: totals for x in self.step.stores if x.kind == "reduce"
        }

    def write(self) -> None:
        if self.axes:
            self._choose_tile()
        reductions = [value for value in self.step.values if value.kind == "reduce"]
        # The reduced axes go innermost, so that a running total can stay in registers.
        kept = [axis for axis in self.axes if all(axis.strides[value] for value in reductions)]
        self.divide(kept)
        for tile in self.visit(kept, self.whole):
            if reductions and (blocks := reductions[0].detail[2]) > 1:  # each has its own rows
                self.axes[1].parts, self.axes[1].part = blocks, self.axes[0].index
            self._write_reductions(reductions, [x for x in self.axes if x not in kept], tile)

    def _choose_tile(self) -> None:
        """A part of the last axis or, where that is short, several whole rows.

        The processor can work on several vectors at once, but each adds to the time to compile.
        """
        *outer, last = self.axes
        is_small = math.prod(self.step.shape) < 256 or self.target.registers < 16
        vectors = 1 if is_small else 4 if len(self.step.values) < 12 else 2
        if last.size >= (vectors + 1) * self.lanes:
            tiles = [count * self.lanes for count in range(vectors, vectors // 2, -1)]
            last.tile = next((tile for tile in tiles if last.size % tile == 0), tiles[0])
            return
        last.tile = last.size
        if outer:
            fitting = range(1, min(outer[-1].size, (vectors + 1) * self.lanes // last.size) + 1)
            outer[-1].tile = max([n for n in fitting if n * last.size % self.lanes == 0] or fitting)

    def _write_reductions(self, values: list[Value], axes: list[Axis], outer: Tile) -> None:
        """Visit the tiles along `axes`, keeping a total in every lane for each of `values`."""
        widest = Tile(outer.pointers, outer.lengths | {axis: axis.tile for axis in axes})
        indices, totals = self.indices(widest), {}
        is_long = math.prod(axis.tiles / axis.parts for axis in axes) > LONGEST_FLOAT32_SUM
        for value in values:
            is_wide = is_long and value.detail[0] == "add" and value.dtype.kind == "f"
            element = "double" if is_wide else element_type(value.dtype)
            totals[value] = Variable(self.code.constant(_identity(value), element, len(indices)))
        for tile in self.visit(axes, outer):
            vectors = self.write_maps(tile, {})
            # The last tile may be short. It adds nothing in the lanes that it lacks.
            lanes = {index: lane for lane, index in enumerate(self.indices(tile))}
            picks = [lanes.get(index, len(lanes)) for index in indices]
            for value, total in totals.items():
                terms = vectors[value.operands[0]].cast("fpext", total.element)
                terms = terms.shuffle(picks, terms.like(_identity(value)))
                total.set(_combiner(value)(total.get(), terms))
        for value, total in totals.items():
            slots = self.offsets(value, widest)
            result = fold_lanes(total.get(), slots, _combiner(value), _identity(value))
            self.store(result.cast("fptrunc", element_type(value.dtype)), value, outer)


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


class Mix(Kernel):
    """Each slice of the result along one axis is a weighted sum of the operand's slices."""

    def _strides(self) -> tuple[Shape, dict[Value, Shape]]:
        (shape, strides), axis = super()._strides(), self.step.values[0].detail[0]
        return (*shape[:axis], 1, *shape[axis + 1 :]), strides

    def write(self) -> None:
        (result,) = self.step.values
        (source,), (axis, matrix) = result.operands, result.detail
        across = Axis(len(matrix), {array: array.strides[axis] for array in self.step.arrays})
        last = self.axes[-1]
        last.tile, last.overlaps = min(last.size, self.lanes), True
        self.divide(self.axes)
        for tile in self.visit(self.axes, self.whole):
            slices = [self.load(source, self.moved(tile, across, i)) for i in range(len(matrix[0]))]
            for i, weights in enumerate(matrix):
                terms = (x * weight for x, weight in zip(slices, weights, strict=True) if weight)
                self.store(
                    functools.reduce(operator.add, terms), result, self.moved(tile, across, i)
                )


class _Indexed(Kernel):
    """A tile is a part of a row that one index chose, or else a single element."""

    def choose_tile(self, offsets: Value | None) -> None:
        if self.axes and not (offsets and self.axes[-1].strides.get(offsets)):
            self.axes[-1].tile = min(self.axes[-1].size, 4 * self.lanes)

    def indexed(self, tile: Tile, array: Value, offsets: Value) -> Tile:
        if offsets in self.step.literals:
            offset = offsets.base.detail.item()
        else:
            offset = self.code.word(f"load i64, ptr {tile.pointers[offsets]}")
        pointer = self.code.address(tile.pointers[array], element_type(array.dtype), offset)
        return Tile(tile.pointers | {array: pointer}, tile.lengths)


class Take(_Indexed):
    def write(self) -> None:
        (result,) = self.step.values
        source, offsets = result.operands
        self.choose_tile(offsets)
        self.divide(self.axes)
        for tile in self.visit(self.axes, self.whole):
            self.store(self.load(source, self.indexed(tile, source, offsets)), result, tile)


class Put(_Indexed):
    """Elements are visited in C order, so where an index repeats, the last write stays."""

    def write(self) -> None:
        put, axes = self.step.values[-1], self.axes
        place, items = put.operands[1:3]
        offsets = put.operands[3] if len(put.operands) > 3 else None
        if axes and axes[-1].strides[place] == 1:
            self.choose_tile(offsets)
        # Threads may share the first axis only if each of its positions has memory of its own.
        reach = sum((axis.size - 1) * abs(axis.strides[place]) for axis in axes[1:])
        self.divide([x for x in axes[:1] if not offsets and abs(x.strides[place]) > reach])
        for tile in self.visit(axes, self.whole):
            vector = self.write_maps(tile, {}).get(items) or self.load(items, tile)
            tile = self.indexed(tile, place, offsets) if offsets else tile
            self.store(self.load(place, tile) + vector if put.detail else vector, place, tile)


class Check(Kernel):
    """Returns 1 if the flag is 0, which stops the program."""

    def write(self) -> None:
        flag = self.code.assign(f"load i32, ptr {self.whole.pointers[self.step.arrays[0]]}")
        self.code.give_if(self.code.assign(f"icmp eq i32 {flag}, 0"), 1)


class Transpose(Kernel):
    def write(self) -> None:
        (result,) = self.step.values
        write_copy(self, self.axes, result.operands[0], result, self.whole, is_shared=True)


def write_copy(
    kernel: Kernel,
    axes: list[Axis],
    source: Value,
    result: Value,
    whole: Tile,
    is_shared: bool = False,
) -> None:
    """Copy to a `result` that is contiguous along the last axis. Tiles may overlap."""
    *outer, last = axes
    code, element = kernel.code, element_type(source.dtype)
    side, stride = BLOCK_BYTES // source.dtype.itemsize, last.strides[source]
    unit_axis = next((x for x in outer if x.strides[source] == 1 and x.size >= side), None)
    last.tile, last.overlaps = min(last.size, 4 * kernel.lanes), True
    if stride == 1 or not unit_axis or last.size < side:
        for tile in kernel.visit(axes, whole):
            offsets = [index * stride for index in range(last.tile)]
            code.store(code.gather(tile.pointers[source], element, offsets), tile.pointers[result])
        return
    last.tile = min(last.size // side * side, 2 * kernel.lanes)
    unit_axis.tile, unit_axis.overlaps = side, True
    if is_shared:
        kernel.divide(axes)
    for tile in kernel.visit([*(axis for axis in axes if axis is not unit_axis), unit_axis], whole):
        pieces = [
            code.load(tile.pointers[source], element, side, i * stride) for i in range(last.tile)
        ]
        for index, row in enumerate(_transposed([joined(pieces[i::side]) for i in range(side)])):
            code.store(row, tile.pointers[result], index * unit_axis.strides[result])


def _transposed(rows: list[Vector]) -> list[Vector]:
    """Transpose each of the squares that lie side by side in `rows`, by perfect shuffles."""
    side, lanes = len(rows), rows[0].lanes
    low = [i // side * side + i % side // 2 + i % 2 * lanes for i in range(lanes)]
    high = [pick + side // 2 for pick in low]
    for _ in range(side.bit_length() - 1):
        pairs = zip(rows[: side // 2], rows[side // 2 :], strict=True)
        rows = [first.shuffle(picks, second) for first, second in pairs for picks in (low, high)]
    return rows
