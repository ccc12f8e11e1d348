"""The kernel of a loop over small arrays, which keeps them all in registers.

A step of a simulation or a filter is a few dozen operations on single numbers. As kernels of their
own, each would spend its time on loading and storing. So here the whole body is one piece of code,
with an instruction for each element. A view then only renames registers, and costs nothing.
"""

import functools
from collections.abc import Sequence

import numpy as np

from autonn.compiler.kernels.codegen import matrices
from autonn.compiler.kernels.codegen.kernel import Kernel
from autonn.compiler.kernels.graph import Value
from autonn.compiler.kernels.lowering.scans import Scan
from autonn.compiler.kernels.machine import scalar_math
from autonn.compiler.kernels.machine.builder import Variable, Vector, element_type, joined
from autonn.core.types import Shape


def _positions(value: Value) -> list[int]:
    """Where in its owner each element of `value` is, in C order."""
    positions = [value.offset]
    for size, stride in zip(value.shape, value.strides, strict=True):
        positions = [start + index * stride for start in positions for index in range(size)]
    return positions


def _known(value: Value) -> list[int]:
    """The elements of a constant, or of a view of one."""
    return value.base.detail.ravel()[_positions(value)].tolist()


class RegisterLoop(Kernel):
    """Each element is a vector of one lane. What is outside the loop is loaded when it is used."""

    def _strides(self) -> tuple[Shape, dict[Value, Shape]]:
        return (), {}

    def write(self) -> None:
        scan: Scan = self.step.values[0].detail
        self._pointers = dict(self.whole.pointers)
        self._elements: dict[Value, dict[int, Vector]] = {}  # by owner and position
        carries = [[Variable(x) for x in self._read(carry.first)] for carry in scan.carries]
        with self.code.loop(scan.length) as count:
            index = count * -1 + (scan.length - 1) if scan.reverse else count
            for stack, row in scan.reads + scan.writes:
                start, skip = self.whole.pointers[stack], index * stack.strides[0]
                self._pointers[row] = self.code.address(start, element_type(row.dtype), skip)
            for carry, variables in zip(scan.carries, carries, strict=True):
                self._define(carry.old, [variable.get() for variable in variables])
            for value in scan.values:
                self._write_value(value)
            for _, row in scan.writes:
                self._store(self._read(row), row)
            for carry, variables in zip(scan.carries, carries, strict=True):
                for variable, element in zip(variables, self._read(carry.new), strict=True):
                    variable.set(element)
        for carry, variables in zip(scan.carries, carries, strict=True):
            self._store([variable.get() for variable in variables], carry.last)

    # Elements

    def _define(self, value: Value, elements: Sequence[Vector]) -> None:
        self._elements[value] = dict(enumerate(elements))

    def _read(self, value: Value, positions: Sequence[int] | None = None) -> list[Vector]:
        """The elements of `value` in C order, or those of its owner at `positions`."""
        known = self._elements.setdefault(value.owner, {})
        positions = _positions(value) if positions is None else positions
        for position in positions:
            if position not in known:
                known[position] = self._load(value.base, position)
        return [known[position] for position in positions]

    def _load(self, array: Value, position: int) -> Vector:
        element = element_type(array.dtype)
        if array.kind == "constant":
            vector = self.code.constant(array.detail.flat[position].item(), element, 1)
        else:
            vector = self.code.load(self._pointers[array], element, 1, position)
        return vector.compare("ne", 0) if array.dtype.kind == "b" else vector

    def _store(self, elements: Sequence[Vector], array: Value) -> None:
        for position, vector in enumerate(elements):
            stored = vector.cast("zext", element_type(array.dtype))
            self.code.store(stored, self._pointers[array], position)

    # Instructions

    def _write_value(self, value: Value) -> None:
        match value.kind:
            case "map":
                self._define(value, self._map(value))
            case "transpose":
                self._define(value, self._read(value.operands[0]))
            case "reduce":
                self._define(value, self._reduce(value))
            case "product":
                self._define(value, self._product(value))
            case "take":
                self._define(value, self._take(value))
            case "put":
                self._put(value)
            case "matrix":
                self._matrix(value)
            case "result":
                self._define(value, self._results[value.detail])
            case "check":
                self.code.give_if(self._read(value.operands[0])[0].compare("eq", 0).any(), 1)

    def _map(self, value: Value) -> list[Vector]:
        """A long function, such as exp, takes whole vectors so that its code is written once."""
        operands, results = [self._read(x) for x in value.operands], []
        lanes = self.lanes if scalar_math.CYCLES.get(value.detail, 0) > 5 else 1
        for start in range(0, value.size, lanes):
            vector = scalar_math.evaluate(
                value, [joined(x[start : start + lanes]) for x in operands]
            )
            results += [vector.shuffle([lane]) for lane in range(vector.lanes)]
        return results

    def _reduce(self, value: Value) -> list[Vector]:
        (source,), (name, axes, _) = value.operands, value.detail
        combine, elements = scalar_math.functions_for(value.dtype)[name], self._read(source)
        numbers = np.arange(source.size).reshape(source.shape)
        groups = np.moveaxis(numbers, axes, range(-len(axes), 0)).reshape(value.size, -1)
        totals = [functools.reduce(combine, [elements[i] for i in group]) for group in groups]
        return [x + 0 for x in totals] if name == "add" else totals  # a sum is never -0.0

    def _product(self, value: Value) -> list[Vector]:
        a, b = map(self._read, value.operands[:2])
        depth, totals = len(a) // value.size, []
        for start in range(0, len(a), depth):
            total = a[0].like(0.0)
            for i in range(start, start + depth):
                total = a[i].intrinsic("fmuladd", b[i], total)
            totals.append(total)
        return totals

    def _take(self, value: Value) -> list[Vector]:
        source, offsets = value.operands
        pairs = zip(_positions(source), _known(offsets), strict=True)
        return self._read(source, [position + offset for position, offset in pairs])

    def _put(self, value: Value) -> None:
        _, place, items, *offsets = value.operands
        known, positions = self._elements.setdefault(value.owner, {}), _positions(place)
        if offsets:
            positions = np.add(positions, _known(offsets[0])).tolist()
        for position, item in zip(positions, self._read(items), strict=True):
            known[position] = known[position] + item if value.detail else item

    def _matrix(self, value: Value) -> None:
        """One problem of the batch after another."""
        operands = [(self._read(x), x.shape[-2], x.shape[-1]) for x in value.operands]
        self._results: dict[int, list[Vector]] = {}
        for number in range(value.size):
            given = []
            for elements, rows, columns in operands:
                given.append(matrix := matrices.Matrix(self.code, rows, columns, lanes=1))
                for position in range(rows * columns):
                    matrix[divmod(position, columns)] = elements[number * rows * columns + position]
            for position, matrix in enumerate(matrices.ALGORITHMS[value.detail.name](*given)):
                indices = np.ndindex(matrix.rows, matrix.columns)
                self._results.setdefault(position, []).extend(matrix[i] for i in indices)
