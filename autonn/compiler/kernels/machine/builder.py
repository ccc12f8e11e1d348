"""Writing LLVM IR as text. Every number is a vector, of whatever length is convenient.

LLVM splits long vectors into registers and pads odd ones. So the end of an array needs no mask,
only a shorter vector, and no load or store ever touches memory past it.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from autonn.compiler.kernels.graph import DType

FLOAT_BITS = {"float": 32, "double": 64}


class Target(NamedTuple):
    """What kernels need to know of the processor."""

    vector_bytes: int
    registers: int


def element_type(dtype: DType) -> str:
    """How LLVM names `dtype` in memory. In registers, a boolean is i1."""
    return {"f": "float", "d": "double"}.get(dtype.char, f"i{8 * dtype.itemsize}")


def _arithmetic(float_op: str, integer_op: str) -> tuple[Callable[..., Vector], ...]:
    def forward(self: Vector, other: Vector | float) -> Vector:
        return self.binary(float_op if self.element in FLOAT_BITS else integer_op, other)

    return forward, lambda self, other: forward(self.like(other), self)


@dataclass(slots=True)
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
        function = f"{self.type} @llvm.{name}"
        arguments = ", ".join(str(self.like(operand)) for operand in (self, *others))
        return self.derive(f"call {function}({arguments})")

    def shuffle(self, picks: Sequence[int | None], other: Vector | None = None) -> Vector:
        """The lanes numbered `picks`, counting on into `other`. None leaves a lane unused."""
        if list(picks) == list(range(self.lanes)):
            return self
        mask = ", ".join(f"i32 {'poison' if pick is None else pick}" for pick in picks)
        instruction = f"shufflevector {self}, {other or self}, <{len(picks)} x i32> <{mask}>"
        return Vector(self.code, self.code.assign(instruction), self.element, len(picks))

    def any(self) -> str:
        """For a vector of booleans: the condition that some lane is true."""
        return self.code.assign(f"call i1 @llvm.vector.reduce.or({self})")

    def padded(self, lanes: int) -> Vector:
        return self.shuffle([*range(self.lanes), *[None] * (lanes - self.lanes)])


def joined(vectors: Sequence[Vector]) -> Vector:
    """The lanes of all of `vectors`, end to end."""
    if len(vectors) == 1:
        return vectors[0]
    half = (len(vectors) + 1) // 2
    first, second = joined(vectors[:half]), joined(vectors[half:])
    lanes = max(first.lanes, second.lanes)
    picks = [*range(first.lanes), *range(lanes, lanes + second.lanes)]
    return first.padded(lanes).shuffle(picks, second.padded(lanes))


class Variable:
    """A vector that changes in a loop. LLVM will keep it in registers."""

    def __init__(self, start: Vector) -> None:
        self.code, self.element, self.lanes = start.code, start.element, start.lanes
        # Between blocks, LLVM breaks a vector into single numbers unless its length is 2**n.
        self._padded = 1 << (start.lanes - 1).bit_length()
        self._pointer = self.code.allocate(f"<{self._padded} x {self.element}>")
        self.set(start)

    def get(self) -> Vector:
        return self.code.load(self._pointer, self.element, self._padded).shuffle(range(self.lanes))

    def set(self, vector: Vector) -> None:
        self.code.store(vector.padded(self._padded), self._pointer)


def _word_operator(instruction: str) -> Callable[[Word, Word | int], Word]:
    return lambda self, other: self.code.word(f"{instruction} i64 {self}, {other}")


@dataclass(slots=True)
class Word:
    """An integer of 64 bits: a count, an index or an address. `word[n]` is a word in memory."""

    code: Builder
    name: str

    def __str__(self) -> str:
        return self.name

    __add__ = __radd__ = _word_operator("add")
    __mul__ = __rmul__ = _word_operator("mul")
    __floordiv__ = _word_operator("udiv")
    __and__ = _word_operator("and")

    def compare(self, predicate: str, other: Word | int) -> str:
        return self.code.assign(f"icmp {predicate} i64 {self}, {other}")

    def pointer(self) -> str:
        return self.code.assign(f"inttoptr i64 {self} to ptr")

    def field(self, offset: Word | int, type: str = "i64") -> Word:
        """The integer at `offset` bytes past this address."""
        word = self.code.word(f"load {type}, ptr {(self + offset if offset else self).pointer()}")
        return word if type == "i64" else self.code.word(f"zext {type} {word} to i64")

    def __getitem__(self, index: Word | int) -> Word:
        return self.field(8 * index)

    def __setitem__(self, index: Word | int, content: Word | int) -> None:
        self.code.line(f"store i64 {content}, ptr {(self + 8 * index).pointer()}")


class Builder:
    """One function. It takes words and returns a word, which is 0 unless it says otherwise."""

    def __init__(self, count: int) -> None:
        self.parameters = [Word(self, f"%p{position}") for position in range(count)]
        self._variables: list[str] = []
        self._lines: list[str] = []
        self._numbers = itertools.count()

    def definition(self, name: str) -> str:
        parameters = ", ".join(f"i64 {parameter}" for parameter in self.parameters)
        header = f"define i64 @{name}({parameters}) nounwind {{"
        return "\n".join([header, *self._variables, *self._lines, "ret i64 0\n}\n"])

    def line(self, text: str) -> None:
        self._lines.append(text)

    def assign(self, instruction: str) -> str:
        name = f"%t{next(self._numbers)}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def word(self, instruction: str) -> Word:
        return Word(self, self.assign(instruction))

    def label(self) -> str:
        return f"b{next(self._numbers)}"

    def call(self, function: Word | str, *arguments: Word | int) -> Word:
        """Call the function at an address, or of a name."""
        callee = function.pointer() if isinstance(function, Word) else f"@{function}"
        return self.word(f"call i64 {callee}({', '.join(f'i64 {word}' for word in arguments)})")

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

    def place(self, label: str) -> None:
        self.line(f"br label %{label}\n{label}:")

    def jump_if(self, condition: str, label: str) -> None:
        otherwise = self.label()
        self.line(f"br i1 {condition}, label %{label}, label %{otherwise}\n{otherwise}:")

    @contextmanager
    def when(self, condition: str) -> Iterator[None]:
        inside, after = self.label(), self.label()
        self.line(f"br i1 {condition}, label %{inside}, label %{after}\n{inside}:")
        yield
        self.place(after)

    def jump(self, label: str) -> None:
        self.line(f"br label %{label}\n{self.label()}:")

    def give(self, result: Word | int) -> None:
        """Return `result`."""
        self.line(f"ret i64 {result}\n{self.label()}:")

    def give_if(self, condition: str, result: Word | int) -> None:
        with self.when(condition):
            self.give(result)

    @contextmanager
    def loop(self, stop: Word | int, start: Word | int = 0) -> Iterator[Word | int]:
        """Repeat the enclosed code for each index in range(start, stop), which is not empty."""
        if (start, stop) == (0, 1):
            yield 0
            return
        counter, top = self.allocate("i64"), self.label()
        self.line(f"store i64 {start}, ptr {counter}")
        self.place(top)
        index = self.word(f"load i64, ptr {counter}")
        yield index
        following = self.word(f"add nuw nsw i64 {index}, 1")
        self.line(f"store i64 {following}, ptr {counter}")
        self.jump_if(following.compare("ne", stop), top)

    def address(self, pointer: str, element: str, offset: Word | int) -> str:
        if not offset:
            return pointer
        return self.assign(f"getelementptr {element}, ptr {pointer}, i64 {offset}")

    def load(self, pointer: str, element: str, lanes: int, offset: int = 0) -> Vector:
        pointer = self.address(pointer, element, offset)
        name = self.assign(f"load <{lanes} x {element}>, ptr {pointer}, align 1")
        return Vector(self, name, element, lanes)

    def store(self, vector: Vector, pointer: str, offset: int = 0) -> None:
        self.line(f"store {vector}, ptr {self.address(pointer, vector.element, offset)}, align 1")

    def prefetch(self, pointer: str) -> None:
        """Start fetching a line into the second cache. A bad address does no harm."""
        self.line(f"call void @llvm.prefetch(ptr {pointer}, i32 0, i32 2, i32 1)")

    def gather(self, pointer: str, element: str, offsets: list[int]) -> Vector:
        """The elements at `offsets`, by one load for each run of neighbours among them."""
        distinct, loads = sorted(set(offsets)), []
        for _, pairs in itertools.groupby(enumerate(distinct), lambda pair: pair[1] - pair[0]):
            run = [offset for _, offset in pairs]
            loads.append(self.load(pointer, element, len(run), run[0]))
        lanes = {offset: lane for lane, offset in enumerate(distinct)}
        return joined(loads).shuffle([lanes[offset] for offset in offsets])
