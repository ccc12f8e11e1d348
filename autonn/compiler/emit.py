"""From steps to machine code: a module of kernels, and plans that say how to call them.

A plan is a table with a row for each step, so a long program needs no more code than its distinct
kernels. A row holds the function to call, the kernel, its numbers of parts and of arrays, and then
for each array the number of an argument of the native call and an offset in bytes.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from autonn.compiler import loops, native, threads
from autonn.compiler.builder import Target
from autonn.compiler.fuse import Step
from autonn.compiler.kernel import Kernel, lanes_for
from autonn.compiler.products import Product
from autonn.compiler.program import Value
from autonn.compiler.scalar_math import CYCLES

_WRITERS: dict[str, type[Kernel]] = {
    "loop": loops.Loop,
    "transpose": loops.Transpose,
    "take": loops.Take,
    "put": loops.Put,
    "check": loops.Check,
    "product": Product,
}


class Kernels:
    """The machine code for `steps`. It is freed with this object."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self._definitions: list[str] = []
        self._kernels: dict[Step, tuple[str, int]] = {}
        target, known = native.target(), {}
        for step, parts in zip(
            steps, threads.parts_for([_cycles(x, target) for x in steps]), strict=True
        ):
            signature = _signature(step)
            if signature not in known:
                known[signature] = self._write(step, target, parts)
            self._kernels[step] = known[signature]
        self.code = native.load("".join(self._definitions), native.processor())

    def _write(self, step: Step, target: Target, parts: int) -> tuple[str, int]:
        kernel = _WRITERS[step.kind](step, target, parts)
        kernel.write()
        name = f"kernel{len(self._definitions)}"
        self._definitions.append(kernel.code.definition(name))
        return name, kernel.parts

    def plan(self, steps: Sequence[Step], locate: Callable[[Value], tuple[int, int]]) -> Any:
        """The rows for `steps`. `locate` gives the argument and the offset of a value's memory."""
        rows = []
        for step in steps:
            name, parts = self._kernels[step]
            kernel = self.code.address(name)
            function = kernel if parts == 1 else threads.dispatcher(parts)
            rows.append([function, kernel, parts, len(step.arrays)])
            for array in step.arrays:
                argument, offset = locate(array.owner)
                rows[-1] += [argument, offset + array.offset * array.dtype.itemsize]
        return rows


def _cycles(step: Step, target: Target) -> float:
    """A rough guess at the time that `step` takes."""
    lanes = lanes_for(step, target)
    if step.kind == "product":
        return step.values[0].operands[0].size / lanes / 2
    arithmetic = sum(CYCLES.get(x.detail, 0.5) for x in step.values if x.kind == "map")
    return (arithmetic + 2 * len(step.arrays)) * math.prod(step.shape) / lanes


def _signature(step: Step) -> Any:
    """All that a kernel's code depends on, so that the repeated steps of a loop share one."""
    if step.kind == "check":
        return "check"
    places = {value: place for place, value in enumerate(step.loads + step.values)}
    return (
        *(
            (x.shape, x.strides, x.dtype, x.is_literal and x.base.detail.tobytes())
            for x in step.loads
        ),
        *(
            (x.kind, x.detail, x.dtype, x in step.stores, *map(places.get, x.operands))
            for x in step.values
        ),
    )
