"""A program after lowering: a graph of values, each made by one simple instruction.

The table below lists the kinds of instruction. Unlike a program's variables, values have a layout
in memory, and a view of one is a value too.
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from autonn.compiler.program import Call, HostCall, Instruction
from autonn.core.types import Array, Shape

DType: TypeAlias = np.dtype[Any]

# kind       operands                          detail
# input      none
# constant   none                              the array
# blank      none; its memory holds anything
# view       the dense base                    (offset, strides), counted in elements
# map        of the same shape                 the name of an elementwise function
# transpose  a view whose last axis is strided
# reduce     one                               (a function's name, the axes, blocks of the first)
# product    two of one shape, and a blank     whether its vectors lie along the sum
# mix        one                               (an axis, a small matrix that multiplies along it)
# take       a view, and offsets from it
# put        see `indexing.put`                whether it adds
# check      a flag, what is valid, the data   the `Guard`, or what makes the error
# mend       a flag, an array, and more        a `Redo`, which rewrites the array if the flag is 0
# call       what it is passed                 a `PythonStep`
# matrix     stacks of matrices                a `Redo`, which names the algorithm
# scan       what a loop reads                 a `Scan`
# result     one of the last three             its position among that one's results
Kind = Literal[
    "input", "constant", "blank", "view", "map", "transpose", "reduce", "product", "mix", "take",
    "put", "check", "mend", "call", "matrix", "scan", "result",
]  # fmt: skip
Operands: TypeAlias = "Sequence[Value]"
IN_PLACE = ("put", "mend")  # the kinds that write into their second operand
UNCOMPUTED = ("input", "constant", "blank", "view", "result")  # the kinds that take no work


@dataclass(eq=False, slots=True, repr=False)
class Value:
    """An array that the program will hold. Every kind but a view is dense and in C order."""

    kind: Kind
    shape: Shape
    dtype: DType
    operands: tuple[Value, ...] = ()
    detail: Any = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_written(self) -> bool:
        """Whether kernels fill its memory, which a run must therefore provide."""
        if self.kind == "result":
            return self.operands[0].kind != "call"
        return self.kind not in ("input", "constant")

    @property
    def is_literal(self) -> bool:
        """Whether this is one known number, which a kernel can hold in its code."""
        return self.base.kind == "constant" and not self.base.shape

    @property
    def redo(self) -> Redo | None:
        """What Python does if the kernel of this instruction stops."""
        if self.kind == "scan":
            return self.detail.redo
        return self.detail if self.kind in ("matrix", "mend") else None

    @property
    def may_fail(self) -> bool:
        """Whether its kernel may stop the run."""
        return self.kind == "check" or self.redo is not None

    @property
    def acts(self) -> bool:
        """Whether it must run even if its results are unused, since it may raise or has effects."""
        if self.kind == "call":
            return not self.detail.is_pure
        return self.kind == "check" or bool(self.redo and self.redo.may_raise)

    @property
    def base(self) -> Value:
        """The value that this one is a view of, or else itself."""
        return self.operands[0] if self.kind == "view" else self

    @property
    def owner(self) -> Value:
        """The value whose memory holds this one."""
        base = self.base
        return base.operands[1].base if base.kind in IN_PLACE else base

    @property
    def offset(self) -> int:
        return self.detail[0] if self.kind == "view" else 0

    @property
    def strides(self) -> Shape:
        return self.detail[1] if self.kind == "view" else dense_strides(self.shape)

    def outline(self) -> Array:
        """An array with this shape and these strides, for NumPy to work out the strides of views.

        Its elements are bytes, and its memory must never be touched.
        """
        return np.lib.stride_tricks.as_strided(np.empty(1, np.int8), self.shape, self.strides)


class Redo(NamedTuple):
    """How NumPy computes an instruction whose kernel has stopped. That may raise an error."""

    name: str
    compute: Callable[[list[Array]], list[Array]]
    operands: tuple[Value, ...]
    may_raise: bool = True


class PythonStep(NamedTuple):
    """An instruction of the program that has no kernel."""

    instruction: Instruction

    @property
    def is_host(self) -> bool:
        return isinstance(self.instruction, HostCall)

    @property
    def is_pure(self) -> bool:
        """Whether it can be dropped if its results are unused, since it cannot even raise."""
        call = self.instruction
        return isinstance(call, Call) and type(call.function) is np.ufunc and not call.has_effects


def is_float(dtype: DType) -> bool:
    return dtype.char in "fd"


def is_storable(dtype: DType) -> bool:
    """Whether kernels can load and store this dtype."""
    return is_float(dtype) or dtype.kind in "iub"


@functools.lru_cache(maxsize=1024)
def dense_strides(shape: Shape) -> Shape:
    """C order's strides, with 0 for an axis of size 1, along which nothing ever moves."""
    return tuple(math.prod(shape[axis + 1 :]) * (size > 1) for axis, size in enumerate(shape))


def users_of(values: Iterable[Value], outputs: Iterable[Value]) -> dict[Value, set[Value | None]]:
    """For each value, those that have it as an operand. None stands for the caller."""
    users: dict[Value, set[Value | None]] = defaultdict(set, {x: {None} for x in outputs})
    for value in values:
        for operand in value.operands:
            users[operand].add(value)
    return users


class Graph:
    """Values in the order in which they were added. Adding an equal one gives the earlier one."""

    def __init__(self) -> None:
        self.values: dict[Value, None] = {}  # a set that keeps its order
        self.twins: dict[Value, Value] = {}  # equal values that later instructions had better read
        self._known: dict[object, Value] = {}

    def add(
        self, kind: Kind, shape: Shape, dtype: DTypeLike, operands: Operands, detail: Any = None
    ) -> Value:
        identity = detail.tobytes() if kind == "constant" else detail
        key = (kind, tuple(shape), np.dtype(dtype), tuple(operands))
        known = self._known.get((key, identity))
        return known or self._known.setdefault((key, identity), self.add_new(*key, detail))

    def add_new(
        self, kind: Kind, shape: Shape, dtype: DTypeLike, operands: Operands, detail: Any = None
    ) -> Value:
        """A value that is never handed out again, so that its memory may be written to."""
        value = Value(kind, shape, np.dtype(dtype), tuple(operands), detail)
        self.values[value] = None
        return value

    def remember(self, key: object, operand: Value, result: Value, twin: Value) -> None:
        """Note a `result` that took several instructions, and holds a `twin` of its `operand`.

        If all later readers take the twin, the operand itself need never be stored.
        """
        self._known[key, operand] = self._known[key, twin] = result
        if operand.base.kind == "map":
            self.twins[operand] = twin

    def recall(self, key: object, operand: Value) -> Value | None:
        return self._known.get((key, operand))

    def constant(self, data: ArrayLike, dtype: DTypeLike | None = None) -> Value:
        with np.errstate(all="ignore"):  # NumPy has already warned, when it ran on the same data
            array = np.asarray(data)
            array = array.astype(dtype or array.dtype.newbyteorder("="), order="C")
        if array.ndim and array.size and array.tobytes() == array.flat[:1].tobytes() * array.size:
            number = self.constant(array.flat[:1].reshape(()))  # one number, repeated
            return self.view(number, array.shape, (0,) * array.ndim)
        array.setflags(write=False)
        return self.add("constant", array.shape, array.dtype, (), array)

    def view(
        self, value: Value, shape: Sequence[int], strides: Iterable[int], skip: int = 0
    ) -> Value:
        """Elements of the memory behind `value`, from `skip` elements past its first one."""
        shape, base, offset = tuple(shape), value.base, value.offset + skip
        strides = tuple([stride * (size > 1) for stride, size in zip(strides, shape, strict=True)])
        if (shape, offset, strides) == (base.shape, 0, base.strides):
            return base
        return self.add("view", shape, value.dtype, [base], (offset, strides))

    def dependencies(self, outputs: Iterable[Value]) -> set[Value]:
        """The values that `outputs` depend on, and those that may raise or have effects."""
        return self._needed(outputs, prunes=False)

    def needed_for(self, outputs: Iterable[Value]) -> list[Value]:
        """The same, in order. This also removes from loops the results that are not needed."""
        needed = self._needed(outputs, prunes=True)
        return [value for value in self.values if value in needed]

    def _needed(self, outputs: Iterable[Value], prunes: bool) -> set[Value]:
        needed = set(outputs)
        for value in reversed(self.values):
            if not (value in needed or value.acts):
                continue
            if prunes and value.kind == "scan":
                value.detail.prune(needed)
                value.operands = value.detail.operands
                needed.update(value.detail.results)  # a carry needs memory even if it is not read
            needed.add(value)
            needed.update(value.operands)
        return needed
