"""What all kernels share: nested loops over tiles, and elementwise work on one tile."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

from autonn.compiler.kernels.graph import Value
from autonn.compiler.kernels.machine import scalar_math
from autonn.compiler.kernels.machine.builder import Builder, Target, Vector, Word, element_type
from autonn.compiler.kernels.planning.fuse import Step
from autonn.core.types import Shape


@dataclass(eq=False)
class Axis:
    size: int
    strides: dict[Value, int]  # for each array that the kernel touches
    tile: int = 1
    parts: int = 1  # the number of threads, or passes, that its tiles are divided among
    part: Any = 0  # the word that says which of those this is
    overlaps: bool = False  # whether the last tile moves back, so as to be a whole one too
    index: Any = 0  # the word that says which tile its loop has reached

    @property
    def tiles(self) -> int:
        return -(-self.size // self.tile) if self.overlaps else self.size // self.tile


class Tile(NamedTuple):
    pointers: dict[Value, str]  # to each array's element in the tile's corner
    lengths: dict[Axis, int]  # 1 along any other axis


def merged(axes: Iterable[Axis]) -> list[Axis]:
    """The axes of a loop, with neighbours merged wherever every array allows it."""
    kept: list[Axis] = []
    for axis in axes:
        if axis.size == 1:
            continue
        if kept and kept[-1].strides == {x: step * axis.size for x, step in axis.strides.items()}:
            axis.size *= kept.pop().size
        kept.append(axis)
    return kept


def lanes_for(step: Step, target: Target) -> int:
    widest = max(value.dtype.itemsize for value in step.values + step.loads)
    return target.vector_bytes // max(widest, 4)


class Kernel:
    """Writes the code of `step`, for up to `parts` threads. Each runs it with its own number."""

    def __init__(self, step: Step, target: Target, parts: int) -> None:
        self.step, self.target, self.most_parts, self.parts = step, target, parts, 1
        self.code, self.lanes = Builder(2), lanes_for(step, target)
        addresses, self.part = self.code.parameters
        first = addresses.pointer()
        pointers = {
            array: self.code.assign(f"load ptr, ptr {self.code.address(first, 'ptr', position)}")
            for position, array in enumerate(step.arrays)
        }
        self.whole = Tile(pointers, {})
        shape, strides = self._strides()
        self.axes = merged(
            Axis(size, {array: strides[array][index] for array in strides})
            for index, size in enumerate(shape)
        )

    def _strides(self) -> tuple[Shape, dict[Value, Shape]]:
        """The shape of the loops, and how each array moves in them."""
        return self.step.shape, {array: array.strides for array in self.step.arrays}

    def write(self) -> None:
        raise NotImplementedError

    def divide(self, axes: list[Axis]) -> None:
        """Divide the tiles of one of `axes` among the threads."""
        most = self.most_parts
        even = (x for x in axes if x.tiles % most == 0 or x.tiles >= 4 * most)
        chosen = next(even, None) or max(axes, key=lambda axis: axis.tiles, default=Axis(1, {}))
        self.parts = chosen.parts = min(most, chosen.tiles)
        chosen.part = self.part

    def visit(self, axes: Sequence[Axis], tile: Tile) -> Iterator[Tile]:
        """Open a loop for each of `axes`. What the caller writes for each tile lands inside."""
        if not axes:
            yield tile
            return
        for start, length in self._spans(axes[0]):
            yield from self.visit(axes[1:], self.moved(tile, axes[0], start, length))

    def _spans(self, axis: Axis) -> Iterator[tuple[Word | int, int]]:
        """The start and the length of a tile in a loop over whole ones, and then of the rest."""
        code, rest = self.code, axis.size % axis.tile
        first, stop = (0, axis.tiles) if axis.parts == 1 else self._own_tiles(axis)
        with code.loop(stop, first) as axis.index:
            start = axis.index * axis.tile
            if rest and axis.overlaps:
                start = code.call("llvm.umin", start, axis.size - axis.tile)
            yield start, axis.tile
        if rest and not axis.overlaps:
            is_shared = axis.parts > 1  # then the rest goes to the last part
            with code.when(axis.part.compare("eq", axis.parts - 1)) if is_shared else nullcontext():
                yield axis.size - rest, rest

    def _own_tiles(self, axis: Axis) -> tuple[Word, Word]:
        return axis.part * axis.tiles // axis.parts, (axis.part + 1) * axis.tiles // axis.parts

    def moved(self, tile: Tile, axis: Axis, start: Word | int, length: int = 1) -> Tile:
        pointers = dict(tile.pointers)
        for array, stride in axis.strides.items():
            if stride and array in pointers:
                element = element_type(array.dtype)
                pointers[array] = self.code.address(pointers[array], element, start * stride)
        return Tile(pointers, tile.lengths | {axis: length})

    def indices(self, tile: Tile) -> list[tuple[int, ...]]:
        """For each lane of a tile, its index along every axis, counted from the tile's corner."""
        return list(itertools.product(*(range(tile.lengths.get(axis, 1)) for axis in self.axes)))

    def offsets(self, array: Value, tile: Tile) -> list[int]:
        offsets = [0]
        for axis in self.axes:
            steps = [index * axis.strides[array] for index in range(tile.lengths.get(axis, 1))]
            offsets = [offset + step for offset in offsets for step in steps]
        return offsets

    def load(self, array: Value, tile: Tile) -> Vector:
        element = element_type(array.dtype)
        if array in self.step.literals:
            lanes = math.prod(tile.lengths.values())
            vector = self.code.constant(array.base.detail.item(), element, lanes)
        else:
            vector = self.code.gather(tile.pointers[array], element, self.offsets(array, tile))
        return vector.compare("ne", 0) if array.dtype.kind == "b" else vector

    def store(self, vector: Vector, array: Value, tile: Tile) -> None:
        """The tile is contiguous in `array`."""
        self.code.store(vector.cast("zext", element_type(array.dtype)), tile.pointers[array])

    def write_maps(self, tile: Tile, vectors: dict[Value, Vector]) -> dict[Value, Vector]:
        """Add the step's maps and their operands to `vectors`, and then store what outlives it."""
        for value in self.step.values:
            for operand in value.operands if value.kind in ("map", "reduce") else ():
                if operand not in vectors:
                    vectors[operand] = self.load(operand, tile)
            if value.kind == "map":
                vectors[value] = scalar_math.evaluate(value, [vectors[x] for x in value.operands])
        for value in self.step.stores:
            if value.kind != "reduce":
                self.store(vectors[value], value, tile)
        return vectors
