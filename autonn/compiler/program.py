"""What a trace records: a list of values, each made by one simple instruction."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

Shape = tuple[int, ...]

# kind       operands              detail
# input      none                  a Python expression for the array
# constant   none                  the array
# view       the dense base        (offset, strides), counted in elements
# map        of the same shape     the name of an elementwise function
# sum        one                   the axes
# matmul     with the same batch
# call       what it is passed     a `Call`, which runs in Python
# result     the call              its position among the call's results
Kind = Literal["input", "constant", "view", "map", "sum", "matmul", "call", "result"]


@dataclass(eq=False, slots=True, repr=False)
class Value:
    """An array that the program will hold. Every kind but a view is dense and in C order."""

    kind: Kind
    shape: Shape
    dtype: np.dtype[Any]
    operands: tuple[Value, ...] = ()
    detail: Any = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_argument(self) -> bool:
        """Whether this is an array that the caller holds, unlike the value of a tensor."""
        return self.kind == "input" and not self.detail.endswith("._value")

    @property
    def base(self) -> Value:
        """The value whose memory holds this one."""
        return self.operands[0] if self.kind == "view" else self

    @property
    def offset(self) -> int:
        return self.detail[0] if self.kind == "view" else 0

    @property
    def strides(self) -> Shape:
        return self.detail[1] if self.kind == "view" else dense_strides(self.shape)


def dense_strides(shape: Shape) -> Shape:
    """C order's strides, with 0 for an axis of size 1, along which nothing ever moves."""
    return tuple(math.prod(shape[axis + 1 :]) * (size > 1) for axis, size in enumerate(shape))


class Program:
    """Values in the order of their making. Asking for the same one twice gives the first again."""

    def __init__(self) -> None:
        self.values: list[Value] = []
        self._known: dict[Any, Value] = {}

    def add(
        self, kind: Kind, shape: Shape, dtype: Any, operands: Iterable[Value], detail: Any = None
    ) -> Value:
        value = Value(kind, tuple(shape), np.dtype(dtype), tuple(operands), detail)
        identity = detail.tobytes() if kind == "constant" else detail
        key = (kind, value.shape, value.dtype, value.operands, identity)
        if key not in self._known:
            self._known[key] = value
            self.values.append(value)
        return self._known[key]

    def constant(self, data: Any, dtype: Any = None) -> Value:
        with np.errstate(all="ignore"):  # NumPy has already warned, when it ran on the same data
            array = np.asarray(data)
            array = array.astype(dtype or array.dtype.newbyteorder("="), order="C")
        array.setflags(write=False)
        return self.add("constant", array.shape, array.dtype, (), array)

    def view(self, value: Value, rearrange: Callable[[Any], Any]) -> Value:
        """What `rearrange` makes of `value`, if it only changes where the elements are found."""
        # NumPy works out the strides, on an array of bytes whose memory is never touched.
        before = np.lib.stride_tricks.as_strided(np.empty(1, np.int8), value.shape, value.strides)
        after = rearrange(before)
        offset = value.offset + after.ctypes.data - before.ctypes.data
        strides = tuple(s * (n > 1) for s, n in zip(after.strides, after.shape, strict=True))
        base = value.base
        if (after.shape, offset, strides) == (base.shape, 0, base.strides):
            return base
        return self.add("view", after.shape, value.dtype, [base], (offset, strides))

    def needed_for(self, outputs: Iterable[Value]) -> list[Value]:
        """The values that `outputs` depend on, and the calls that may raise or have effects."""
        needed = set(outputs)
        for value in reversed(self.values):
            if value in needed or (value.kind == "call" and not value.detail.is_pure):
                needed.add(value)
                needed.update(value.operands)
        return [value for value in self.values if value in needed]


class Spec(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"
