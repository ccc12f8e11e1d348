"""When a new shape has earned a program of its own.

A shape may never come again, and compiling takes as long as many calls. So it runs plain until its
calls have taken ten times as long as compiling will. Even if it then never returns, `jit` has lost
only a tenth. The times are estimated from a program's size, and not read from a clock, so that two
runs of a script compile at the same calls, and therefore round alike.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from autonn.compiler.program import Call, Loop, Program
from autonn.core.tensor import Tensor
from autonn.core.types import Shape

PATIENCE = 10
MOST_WAITING = 4096  # shapes whose calls are counted
DEEPEST = 4  # nests of arguments, which may even hold themselves

# In microseconds. A plain call is taken to be quicker than it is, and compiling slower.
PLAIN_CALL, PLAIN_BYTE = 1, 2e-5  # for each NumPy call, and each byte that a ufunc goes through
COMPILING, COMPILING_CALL, COMPILING_KERNEL = 5000, 150, 3500

Shapes = tuple[Shape, ...]


def shapes_in(things: Iterable[Any], depth: int = DEEPEST) -> Shapes:
    """Those of the arrays and tensors among `things`, and the lengths of the nests."""
    found: list[Shape] = []
    for thing in things:
        kind = type(thing)
        if issubclass(kind, (Tensor, np.ndarray)):
            found.append(thing.shape)
        elif kind in (tuple, list, dict) and depth:
            items = list(thing.values() if kind is dict else thing)
            found += (len(items),), *shapes_in(items, depth - 1)
    return tuple(found)


class Times(NamedTuple):
    """Estimates for a function, from its program for one set of shapes."""

    compiling: float
    fixed: float  # of a plain call: the overhead of NumPy's calls, and the work on weights
    per_element: float  # the rest, for each element of the arguments

    @classmethod
    def of(cls, program: Program, kernels: int, shapes: Shapes) -> Times:
        weights = {variable.shape for variable in program.inputs}.difference(shapes)
        fixed = growing = calls = 0.0
        for call, repeats in _calls(program):
            calls, fixed = calls + 1, fixed + repeats * PLAIN_CALL
            # Any other function may only take a view, which costs nothing at any size.
            is_ufunc = isinstance(getattr(call.function, "__self__", call.function), np.ufunc)
            for array in (*call.operands, *call.results) if is_ufunc else ():
                time = repeats * PLAIN_BYTE * array.size * array.dtype.itemsize
                fixed += time * (array.shape in weights)
                growing += time * (array.shape not in weights)
        compiling = COMPILING + COMPILING_CALL * calls + COMPILING_KERNEL * kernels
        return cls(compiling, fixed, growing / _elements(shapes))

    def calls_to_wait(self, shapes: Shapes) -> float:
        plain = max(PLAIN_CALL, self.fixed + self.per_element * _elements(shapes))
        return PATIENCE * (self.compiling + 2 * plain) / plain  # a trace also computes, and slowly


def _calls(program: Program, repeats: int = 1) -> Iterator[tuple[Call, int]]:
    for instruction in program.instructions:
        if isinstance(instruction, Call):
            yield instruction, repeats
        elif isinstance(instruction, Loop):
            yield from _calls(instruction.body, repeats * instruction.length)


def _elements(shapes: Shapes) -> int:
    return sum(map(math.prod, shapes)) or 1


class Waiting:
    """The shapes that run plain for now."""

    def __init__(self) -> None:
        self.times: Times | None = None  # from the function's latest program
        self._calls_left: dict[Hashable, float] = {}

    def has_earned(self, shapes: Shapes, detail: str) -> bool:
        """Count a call. `detail` tells apart the calls whose arguments have the same shapes."""
        if self.times is None:
            return True
        if len(self._calls_left) >= MOST_WAITING:
            self._calls_left.clear()
        left = self._calls_left.pop((shapes, detail), None) or self.times.calls_to_wait(shapes)
        if left > 1:
            self._calls_left[shapes, detail] = left - 1
        return left <= 1
