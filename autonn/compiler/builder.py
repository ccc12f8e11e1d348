"""Writing LLVM IR as text. Every number is a vector, of whatever length is convenient.

LLVM splits long vectors into registers and pads odd ones. So the end of an array needs no mask,
only a shorter vector, and no load or store ever touches memory past it.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

FLOAT_BITS = {"float": 32, "double": 64}


class Target(NamedTuple):
    """What kernels need to know of the processor."""

    vector_bytes: int
    registers: int


def element_type(dtype: np.dtype[Any]) -> str:
    """How LLVM names `dtype` in memory. In registers, a boolean is i1."""
    return {"f": "float", "d": "double"}.get(dtype.char, f"i{8 * dtype.itemsize}")


def _arithmetic(float_op: str, integer_op: str) -> tuple[Callable[..., Vector], ...]:
    def forward(self: Vector, other: Vector | float) -> Vector:
        return self.binary(float_op if self.element in FLOAT_BITS else integer_op, other)

    return forward, lambda self, other: forward(self.like(other), self)


@dataclass(frozen=True)
class Vector:
    """A value in a kernel. Arithmetic on it writes the instructions."""

    code: Builder
    name: str
    element: str
    lanes: int

    @property
    def type(self) -> str:
        return f"<{self.lanes} x {self.element}>"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    __add__, __radd__ = _arithmetic("fadd", "add")
    __sub__, __rsub__ = _arithmetic("fsub", "sub")
    __mul__, __rmul__ = _arithmetic("fmul", "mul")
    __truediv__, __rtruediv__ = _arithmetic("fdiv", "sdiv")

    def like(self, other: Vector | float) -> Vector:
        if isinstance(other, Vector):
            return other
        return self.code.constant(other, self.element, self.lanes)

    def derive(self, instruction: str, element: str | None = None) -> Vector:
        return Vector(self.code, self.code.assign(instruction), element or self.element, self.lanes)

    def binary(self, instruction: str, other: Vector | float) -> Vector:
        return self.derive(f"{instruction} {self}, {self.like(other).name}")

    def compare(self, predicate: str, other: Vector | float) -> Vector:
        instruction = "fcmp" if self.element in FLOAT_BITS else "icmp"
        return self.derive(f"{instruction} {predicate} {self}, {self.like(other).name}", "i1")

    def cast(self, instruction: str, element: str) -> Vector:
        if element == self.element:
            return self
        return self.derive(f"{instruction} {self} to <{self.lanes} x {element}>", element)

    def where(self, condition: Vector, otherwise: Vector | float) -> Vector:
        return self.derive(f"select {condition}, {self}, {self.like(otherwise)}")

    def intrinsic(self, name: str, *others: Vector | float) -> Vector:
        function = f"{self.type} @llvm.{name}.v{self.lanes}f{FLOAT_BITS[self.element]}"
        types = ", ".join([self.type] * (1 + len(others)))
        self.code.declarations.add(f"declare {function}({types})")
        arguments = ", ".join(str(self.like(operand)) for operand in (self, *others))
        return self.derive(f"call {function}({arguments})")

    def shuffle(self, picks: Sequence[int | None], other: Vector | None = None) -> Vector:
        """The lanes numbered `picks`, counting on into `other`. None leaves a lane unused."""
        if list(picks) == list(range(self.lanes)):
            return self
        mask = ", ".join(f"i32 {'poison' if pick is None else pick}" for pick in picks)
        instruction = f"shufflevector {self}, {other or self}, <{len(picks)} x i32> <{mask}>"
        return Vector(self.code, self.code.assign(instruction), self.element, len(picks))


class Variable:
    """A vector that changes in a loop, starting from zero. LLVM will keep it in registers."""

    def __init__(self, code: Builder, element: str, lanes: int) -> None:
        self.code, self.element, self.lanes = code, element, lanes
        # Between blocks, LLVM breaks a vector into single numbers unless its length is 2**n.
        self._padded = 1 << (lanes - 1).bit_length()
        self._pointer = code.allocate(f"<{self._padded} x {element}>")
        self.set(code.constant(0.0, element, lanes))

    def get(self) -> Vector:
        return self.code.load(self._pointer, self.element, self._padded).shuffle(range(self.lanes))

    def set(self, vector: Vector) -> None:
        picks = [*range(self.lanes), *[None] * (self._padded - self.lanes)]
        self.code.store(vector.shuffle(picks), self._pointer)


class Builder:
    """The body of one function."""

    def __init__(self) -> None:
        self.declarations: set[str] = set()
        self._variables: list[str] = []
        self._lines: list[str] = []
        self._numbers = itertools.count()

    def body(self) -> str:
        return "\n".join(["{", *self._variables, *self._lines, "}"])

    def line(self, text: str) -> None:
        self._lines.append(text)

    def assign(self, instruction: str) -> str:
        name = f"%t{next(self._numbers)}"
        self.line(f"{name} = {instruction}")
        return name

    def label(self) -> str:
        return f"b{next(self._numbers)}"

    def constant(self, number: Any, element: str, lanes: int) -> Vector:
        if element in FLOAT_BITS:  # as the bits of a double, which is exact for any float
            rounded = np.float32(number) if element == "float" else number
            text = "0x" + struct.pack(">d", rounded).hex()
        else:
            text = str(int(number))
        return Vector(self, f"splat ({element} {text})", element, lanes)

    def allocate(self, type: str) -> str:
        name = f"%t{next(self._numbers)}"
        self._variables.append(f"{name} = alloca {type}")
        return name

    @contextmanager
    def loop(self, count: int, step: int = 1) -> Iterator[str]:
        """Repeat the enclosed code `count` times, at least once, for 0, step, 2 * step, ..."""
        if count == 1:
            yield "0"
            return
        counter, top, end = self.allocate("i64"), self.label(), self.label()
        self.line(f"store i64 0, ptr {counter}\nbr label %{top}\n{top}:")
        index = self.assign(f"load i64, ptr {counter}")
        yield index
        following = self.assign(f"add nuw nsw i64 {index}, {step}")
        self.line(f"store i64 {following}, ptr {counter}")
        is_done = self.assign(f"icmp eq i64 {following}, {count * step}")
        self.line(f"br i1 {is_done}, label %{end}, label %{top}\n{end}:")

    def tiles(self, size: int, tile: int) -> Iterator[tuple[str, int]]:
        """Cover range(size) with a loop over whole tiles, then the rest. Yields (start, length)."""
        if size >= tile:
            with self.loop(size // tile, tile) as start:
                yield start, tile
        if size % tile:
            yield str(size - size % tile), size % tile

    def address(self, pointer: str, element: str, terms: Iterable[tuple[str | int, int]]) -> str:
        """`pointer`, moved on by index * stride elements for each term."""
        for index, stride in terms:
            if stride and str(index) != "0":
                offset = self.assign(f"mul nsw i64 {index}, {stride}")
                pointer = self.assign(f"getelementptr {element}, ptr {pointer}, i64 {offset}")
        return pointer

    def load(self, pointer: str, element: str, lanes: int, offset: int = 0) -> Vector:
        pointer = self.address(pointer, element, [(offset, 1)])
        name = self.assign(f"load <{lanes} x {element}>, ptr {pointer}, align 1")
        return Vector(self, name, element, lanes)

    def store(self, vector: Vector, pointer: str) -> None:
        self.line(f"store {vector}, ptr {pointer}, align 1")

    def gather(self, pointer: str, element: str, offsets: list[int]) -> Vector:
        """The elements at `offsets`, by one load for each run of neighbours among them."""
        lanes, result = len(offsets), None
        distinct = enumerate(sorted(set(offsets)))
        for _, pairs in itertools.groupby(distinct, lambda pair: pair[1] - pair[0]):
            run = [offset for _, offset in pairs]
            loaded = self.load(pointer, element, len(run), run[0])
            spread = loaded.shuffle([at - run[0] if at in run else None for at in offsets])
            picks = [lane + lanes * (at in run) for lane, at in enumerate(offsets)]
            result = spread if result is None else result.shuffle(picks, spread)
        assert result
        return result
