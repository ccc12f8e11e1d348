"""The kernel of a product, which keeps a tile of the result in registers. See `contract`.

Usually each row of the tile gains a[row, k] times a few vectors from row k of b, for every k.
Where both operands are contiguous along k, vectors may lie that way and be added up at the end.
"""

import functools
import math
import operator
from collections.abc import Iterator
from itertools import chain

from autonn.compiler.kernels.codegen.elementwise import fold_lanes, write_copy
from autonn.compiler.kernels.codegen.kernel import Axis, Kernel, Tile, merged
from autonn.compiler.kernels.graph import Value
from autonn.compiler.kernels.machine.builder import Target, Variable, Vector, element_type, joined
from autonn.compiler.kernels.machine.tiling import FIRST_CACHE, SECOND_CACHE, Tiling, best_tile
from autonn.compiler.kernels.planning.fuse import Step
from autonn.core.types import Shape

LONGEST_UNROLLED = 4  # a shorter sum costs less written out than as a loop
ADDITIONS_IN_FLIGHT = 8  # two units, each four cycles deep
CACHE_LINE = 64  # bytes


class Product(Kernel):
    """The tile lies along `row` and `column`. `inner` is the last summed axis."""

    def __init__(self, step: Step, target: Target, parts: int) -> None:
        self.result = step.values[0]
        self.a, self.b, *self.scratch = self.result.operands
        super().__init__(step, target, parts)
        kept = [axis for axis in self.axes if axis.strides[step.stores[0]]]
        self.summed = self.axes[len(kept) :]
        self.rows = [axis for axis in kept if axis.strides[self.a] and not axis.strides[self.b]]
        self.panels = [axis for axis in kept if axis not in self.rows]
        self.column, self.inner = self.panels[-1], self.summed[-1]
        self.is_dot, self.element = self.result.detail, element_type(self.result.dtype)
        self.lanes = target.vector_bytes // self.result.dtype.itemsize
        self.depth = math.prod(axis.size for axis in self.summed)
        # A later axis is nearer in memory, so an earlier one has to be clearly better.
        cycles = {axis: self._tiling(axis).cycles / axis.size for axis in self.rows}
        self.row = [axis for axis in self.rows if cycles[axis] <= 1.1 * min(cycles.values())][-1]

    def _tiling(self, row: Axis) -> Tiling:
        along, size = self.inner.size if self.is_dot else None, self.result.dtype.itemsize
        return best_tile(row.size, self.column.size, self.depth, along, size, self.target)

    def _strides(self) -> tuple[Shape, dict[Value, Shape]]:
        """Arrays of the result's shape do not move along the summed axes."""
        shape, arrays = self.a.shape, [x for x in self.step.arrays if x not in self.scratch]
        return shape, {array: array.strides + (0,) * len(shape) for array in arrays}

    def write(self) -> None:
        row, column, depth, size = self.row, self.column, self.depth, self.result.dtype.itemsize
        _, row.tile, column.tile = self._tiling(row)
        row.overlaps = column.overlaps = True  # so that one piece of code serves for all tiles
        # If threads divide the rows, each reads all of b. If they divide the columns, each reads
        # all of a, and the next kernel, which goes by rows, finds half its data in another cache.
        height = math.prod(x.size for x in self.rows)
        by_rows = depth * column.size <= height * (depth + column.size)
        by_rows |= self.step.is_repeated and not _is_beyond_cache(self.b)  # b stays in each cache
        outermost = sorted(self.panels[:-1] + self.rows, key=lambda x: -abs(x.strides[self.a]))
        self.divide([*outermost, column] if by_rows else [*self.panels, *self.rows])
        if by_rows and not self.scratch:
            self._write_along_rows(depth * size * column.tile)
        else:  # all rows pass by one panel of b, and then by the next
            for panel in self.visit(self.panels, self.whole):
                self._write_tiles(self.rows, self._pack(panel, depth) if self.scratch else panel)

    def _write_along_rows(self, panel_bytes: int) -> None:
        """Storing is fastest along rows. Each pass takes as many panels of b as fit a cache."""
        column = self.column
        fitting = [cache // panel_bytes for cache in (FIRST_CACHE, SECOND_CACHE)]
        passes = math.ceil(column.tiles / next((n for n in fitting if n >= 4), column.tiles))
        with self.code.loop(passes if column.parts == 1 else 1) as number:
            if column.parts == 1:
                column.parts, column.part = passes, number
            self._write_tiles(self.axes[: -len(self.summed)], self.whole)

    def _write_tiles(self, axes: list[Axis], start: Tile) -> None:
        for tile in self.visit(axes, start):
            corner = Tile(tile.pointers, {})
            self._prefetch_results(corner)
            totals = self._dots(corner) if self.is_dot else self._outer_products(corner)
            self._finish(corner, totals)

    def _prefetch_results(self, corner: Tile) -> None:
        """Start fetching the tile's part of each large array, to arrive while the sums are made."""
        width = self.column.tile
        for array in self.step.arrays:
            if array.shape == self.result.shape and _is_beyond_cache(array):
                for i in range(self.row.tile):
                    for j in {*range(0, width, CACHE_LINE // array.dtype.itemsize), width - 1}:
                        self.code.prefetch(self._at(array, corner, (self.row, i), (self.column, j)))

    def _terms(self, corner: Tile) -> Iterator[Tile]:
        """Visit the summed axes, and fetch the next tile's rows meanwhile if they are one run."""
        a, row, inner, ahead = self.a, self.row, self.inner, Value("blank", (), self.a.dtype)
        pointers = {array: corner.pointers[array] for array in (a, self.b)}
        if (
            _is_beyond_cache(a)
            and not self.is_dot
            and (row.strides[a], inner.strides[a]) == (inner.size, 1)
        ):
            pointers[ahead], inner.strides[ahead] = self._at(a, corner, (row, row.tile)), row.tile
        for tile in self.visit(self.summed, Tile(pointers, {})):
            if ahead in pointers:
                self.code.prefetch(tile.pointers[ahead])
            yield tile

    def _pack(self, panel: Tile, depth: int) -> Tile:
        """Copy b's panel to this thread's scratch memory, and from now on find b there."""
        b, scratch, width = self.b, self.scratch[0], self.column.tile
        start = self.code.address(panel.pointers[scratch], self.element, self.part * depth * width)
        axes, stride = [Axis(width, {b: self.column.strides[b], scratch: 1})], width
        self.column.strides[b] = 1
        for axis in sorted(self.summed, key=lambda axis: abs(axis.strides[b])):  # in b's own order
            axes.insert(0, Axis(axis.size, {b: axis.strides[b], scratch: stride}))
            axis.strides[b], stride = stride, stride * axis.size
        write_copy(
            self,
            [*merged(axes[:-1]), axes[-1]],
            b,
            scratch,
            Tile({b: panel.pointers[b], scratch: start}, {}),
        )
        return Tile(panel.pointers | {b: start}, panel.lengths)

    def _pieces(self) -> tuple[list[int], int]:
        """Where the vectors in a row of the tile start, and their length. The last may overlap."""
        width = self.column.tile
        lanes = width if self.is_dot else min(width, self.lanes)
        return [min(start, width - lanes) for start in range(0, width, lanes)], lanes

    def _zeros(self, count: int, lanes: int) -> list[list[Variable]]:
        zero = self.code.constant(0.0, self.element, lanes)
        return [[Variable(zero) for _ in range(count)] for _ in range(self.row.tile)]

    def _at(self, array: Value, tile: Tile, *steps: tuple[Axis, int]) -> str:
        """A pointer into `array`, so many steps along each axis from the tile's corner."""
        offset = sum(axis.strides[array] * index for axis, index in steps)
        return self.code.address(tile.pointers[array], element_type(array.dtype), offset)

    def _load(self, array: Value, tile: Tile, lanes: int, *steps: tuple[Axis, int]) -> Vector:
        return self.code.load(self._at(array, tile, *steps), self.element, lanes)

    def _outer_products(self, corner: Tile) -> list[list[Vector]]:
        """The rows of the tile, each as the vectors that `_pieces` describes."""
        (starts, lanes), inner = self._pieces(), self.inner
        # An addition must wait for the one before it, so a small tile has totals that take turns.
        wanted = min(ADDITIONS_IN_FLIGHT, self.target.registers // 2)
        turns = min(inner.size, math.ceil(wanted / (self.row.tile * len(starts))))
        totals = [self._zeros(len(starts), lanes) for _ in range(turns)]
        inner.tile = inner.size if inner.size <= LONGEST_UNROLLED else turns
        for tile in self._terms(corner):
            for k in range(tile.lengths[inner]):
                pieces = [
                    self._load(self.b, tile, lanes, (inner, k), (self.column, j)) for j in starts
                ]
                for i, row in enumerate(totals[k % turns]):
                    factor = self._load(self.a, tile, 1, (inner, k), (self.row, i))
                    factor = factor.shuffle([0] * lanes)
                    for total, piece in zip(row, pieces, strict=True):
                        total.set(factor.intrinsic("fmuladd", piece, total.get()))
        for turn in totals[1:]:
            for total, other in zip(chain(*totals[0]), chain(*turn), strict=True):
                total.set(total.get() + other.get())
        return [[total.get() for total in row] for row in totals[0]]

    def _dots(self, corner: Tile) -> list[list[Vector]]:
        """The same, from a vector of partial sums for each element of the tile."""
        height, width = self.row.tile, self.column.tile
        self.inner.tile = lanes = min(self.lanes, 1 << self.inner.size.bit_length() - 1)
        totals = self._zeros(width, lanes)
        pairs = [(i, j) for i in range(height) for j in range(width)]
        if height < width:  # keep the shorter side in registers, and load the other piece by piece
            pairs.sort(key=lambda pair: pair[1])
        for tile in self._terms(corner):

            @functools.cache
            def piece(array: Value, axis: Axis, index: int, tile: Tile = tile) -> Vector:
                vector = self._load(array, tile, tile.lengths[self.inner], (axis, index))
                return vector.shuffle([min(k, vector.lanes) for k in range(lanes)], vector.like(0))

            for i, j in pairs:
                x, y = piece(self.a, self.row, i), piece(self.b, self.column, j)
                totals[i][j].set(x.intrinsic("fmuladd", y, totals[i][j].get()))
        slots = [lane // lanes for lane in range(width * lanes)]
        return [
            [fold_lanes(joined([x.get() for x in row]), slots, operator.add, 0)] for row in totals
        ]

    def _finish(self, corner: Tile, totals: list[list[Vector]]) -> None:
        """Apply the maps that follow the product, while it is still in registers."""
        starts, lanes = self._pieces()
        rest = {x: pointer for x, pointer in corner.pointers.items() if x not in (self.a, self.b)}
        for i, vectors in enumerate(totals):
            row = self.moved(Tile(rest, {}), self.row, i)
            for start, vector in zip(starts, vectors, strict=True):
                self.write_maps(self.moved(row, self.column, start, lanes), {self.result: vector})


def _is_beyond_cache(array: Value) -> bool:
    """Whether `array` is so large that most of it must come from beyond the second cache."""
    return array.base.size * array.dtype.itemsize > 2 * SECOND_CACHE
