"""The kernel of a fused loop: elementwise work and sums, one tile of elements at a time."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from autonn.compiler import scalar_math
from autonn.compiler.builder import Builder, Target, Variable, Vector, element_type
from autonn.compiler.fuse import Step
from autonn.compiler.program import Shape, Value, dense_strides

LONGEST_FLOAT32_SUM = 128  # terms in one lane; longer sums are kept in float64


class Axis(NamedTuple):
    size: int
    strides: tuple[int, ...]  # one for each array that the loop touches
    is_summed: bool
    tile: int = 1


Position = list[tuple[Axis, str, int]]  # along each axis so far: where a tile starts, its length


def is_literal(value: Value) -> bool:
    return value.base.kind == "constant" and value.base.size == 1


def _strides(step: Step, array: Value) -> Shape:
    if array.kind != "sum" or array not in step.values:
        return array.strides
    return dense_strides(tuple(1 if i in array.detail else n for i, n in enumerate(step.shape)))


def _axes(step: Step, arrays: list[Value]) -> list[Axis]:
    """The loop's axes, with neighbours merged wherever every array allows it."""
    axes: list[Axis] = []
    all_strides = [_strides(step, array) for array in arrays]
    for index, size in enumerate(step.shape):
        if size == 1:
            continue
        strides = tuple(strides[index] for strides in all_strides)
        axis = Axis(size, strides, index in (step.summed_axes or ()))
        if axes and axes[-1].strides == tuple(stride * size for stride in strides):
            axis = axis._replace(size=size * axes.pop().size)
        axes.append(axis)
    return axes


def _tiled(axes: list[Axis], lanes: int) -> list[Axis]:
    """Choose a tile of several vectors, which the processor can work on side by side.

    It is a part of the last axis or, where that is short, several whole rows.
    """
    if not axes:
        return axes
    *outer, last = axes
    if last.size > 6 * lanes:
        return [*outer, last._replace(tile=4 * lanes)]
    if outer:
        fitting = range(1, 6 * lanes // last.size + 1)
        full = [rows for rows in fitting if rows * last.size % lanes == 0]
        outer[-1] = outer[-1]._replace(tile=max(full or fitting))
    return [*outer, last._replace(tile=last.size)]


class Loop:
    """Writes the kernel for `step`, in which `pointers` lead to the arrays' first elements."""

    def __init__(self, code: Builder, step: Step, pointers: dict[Value, str], target: Target):
        self.code, self.step, self.pointers = code, step, pointers
        self.columns = {array: column for column, array in enumerate(pointers)}
        widest = max(value.dtype.itemsize for value in step.values + step.loads)
        self.axes = _tiled(_axes(step, list(pointers)), target.vector_bytes // max(widest, 4))

    def write(self) -> None:
        # The summed axes go innermost, so that a running total can stay in registers.
        kept = [axis for axis in self.axes if not axis.is_summed]
        for position in self._positions(kept, []):
            self._write_sums(position, [axis for axis in self.axes if axis.is_summed])

    def _write_sums(self, outer: Position, summed: list[Axis]) -> None:
        """Visit the tiles along `summed`, keeping a total in every lane for each of the sums."""
        whole = outer + [(axis, "0", axis.tile) for axis in summed]
        indices = self._indices(whole)
        is_long = math.prod(axis.size // axis.tile for axis in summed) > LONGEST_FLOAT32_SUM
        totals = {
            value: Variable(
                self.code, "double" if is_long else element_type(value.dtype), len(indices)
            )
            for value in self.step.values
            if value.kind == "sum"
        }
        for position in self._positions(summed, outer):
            vectors = self._write_tile(position)
            # The last tile may be short. It adds zeros in the lanes that it lacks.
            lanes = {index: lane for lane, index in enumerate(self._indices(position))}
            picks = [lanes.get(index, len(lanes)) for index in indices]
            for value, total in totals.items():
                terms = vectors[value.operands[0]].cast("fpext", total.element)
                total.set(total.get() + terms.shuffle(picks, terms.like(0.0)))
        for value, total in totals.items():
            result = _add_up_lanes(total.get(), self._offsets(value, whole))
            self.code.store(
                result.cast("fptrunc", element_type(value.dtype)), self._address(value, outer)
            )

    def _positions(self, axes: list[Axis], position: Position) -> Iterator[Position]:
        if not axes:
            yield position
            return
        for start, length in self.code.tiles(axes[0].size, axes[0].tile):
            yield from self._positions(axes[1:], [*position, (axes[0], start, length)])

    def _write_tile(self, position: Position) -> dict[Value, Vector]:
        vectors = {load: self._load(load, position) for load in self.step.loads}
        for value in self.step.values:
            if value.kind == "sum":
                continue
            operands = [vectors[operand] for operand in value.operands]
            if value.detail == "convert":
                vector = scalar_math.convert(operands[0], value.operands[0].dtype, value.dtype)
            else:
                vector = scalar_math.FUNCTIONS[value.detail](*operands)
            vectors[value] = vector
            if value in self.step.stores:  # a tile of a dense array is contiguous
                stored = vector.cast("zext", element_type(value.dtype))
                self.code.store(stored, self._address(value, position))
        return vectors

    def _load(self, array: Value, position: Position) -> Vector:
        element = element_type(array.dtype)
        if is_literal(array):
            lanes = math.prod(length for _, _, length in position)
            vector = self.code.constant(array.base.detail.item(), element, lanes)
        else:
            offsets = self._offsets(array, position)
            vector = self.code.gather(self._address(array, position), element, offsets)
        return vector.compare("ne", 0) if array.dtype.kind == "b" else vector

    def _address(self, array: Value, position: Position) -> str:
        terms = [(start, axis.strides[self.columns[array]]) for axis, start, _ in position]
        return self.code.address(self.pointers[array], element_type(array.dtype), terms)

    def _indices(self, position: Position) -> list[tuple[int, ...]]:
        """For each lane of a tile, its index along every axis, counted from the tile's start."""
        lengths = {id(axis): length for axis, _, length in position}
        return list(itertools.product(*(range(lengths[id(axis)]) for axis in self.axes)))

    def _offsets(self, array: Value, position: Position) -> list[int]:
        strides = [axis.strides[self.columns[array]] for axis in self.axes]
        return [sum(map(int.__mul__, index, strides)) for index in self._indices(position)]


def _add_up_lanes(vector: Vector, slots: list[int]) -> Vector:
    """One sum for each result, where `slots` says which result each lane belongs to."""
    width = len(set(slots))
    # Lay the lanes out in rows with one lane for each result, then halve the number of rows.
    vector = vector.shuffle(sorted(range(len(slots)), key=lambda i: slots[:i].count(slots[i])))
    while vector.lanes > width:
        half = -(-vector.lanes // (2 * width)) * width
        upper = [min(lane, vector.lanes) for lane in range(half, 2 * half)]
        vector = vector.shuffle(range(half)) + vector.shuffle(upper, vector.like(0.0))
    return vector
