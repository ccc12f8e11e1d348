"""From steps to machine code: a module of kernels, and plans that say how to call them.

A plan is a table with a row for each step, so a long program needs no more code than its distinct
kernels. A row holds the function to call, the kernel, its numbers of parts and of arrays, and then
for each array the number of an argument of the native call and an offset in bytes.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from autonn.compiler import loops, native, threads
from autonn.compiler.builder import Target
from autonn.compiler.fuse import Step
from autonn.compiler.kernel import Kernel, lanes_for
from autonn.compiler.products import Product
from autonn.compiler.program import Value
from autonn.compiler.scalar_math import CYCLES

# Unoptimised, a kernel takes half as long to compile and four times as long to run. That is best
# for one that takes less than so many cycles, or this share of the program's.
MINOR_CYCLES, MINOR_SHARE = 60, 0.001
KERNELS_IN_A_MODULE = 4  # fewer would not repay the cost of starting it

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
        alike = defaultdict(list)
        for step in steps:
            alike[_signature(step)].append(step)
        self._groups = {group[0]: group for group in alike.values()}
        self._target = native.target()
        cycles = {step: _cycles(step, self._target) for step in self._groups}
        self._parts = dict(zip(cycles, threads.parts_for([*cycles.values()]), strict=True))
        self._kernels: dict[Step, tuple[native.Code, str, int]] = {}
        totals = {step: cycles[step] * len(self._groups[step]) for step in cycles}
        least = max(
            MINOR_CYCLES * 32 / self._target.vector_bytes, MINOR_SHARE * sum(totals.values())
        )
        major = [step for step in totals if totals[step] >= least]
        minor = [step for step in totals if totals[step] < least]
        # LLVM compiles each module on a thread of its own, while the next one is written.
        count = min(threads.limit(), math.ceil(len(major) / KERNELS_IN_A_MODULE))
        self.code = [self._module(major[start::count], True) for start in range(count)]
        self.code += [self._module(minor, False)] if minor else []

    def _module(self, steps: list[Step], is_optimised: bool) -> native.Code:
        kernels = {}
        for number, step in enumerate(steps, len(self._kernels)):
            _choose_literals(self._groups[step])
            kernel = _WRITERS[step.kind](step, self._target, self._parts[step])
            kernel.write()
            kernels[f"kernel{number}"] = kernel
        text = "".join(kernel.code.definition(name) for name, kernel in kernels.items())
        code = native.load(text, native.processor(), is_optimised)
        for name, kernel in kernels.items():
            self._kernels |= dict.fromkeys(self._groups[kernel.step], (code, name, kernel.parts))
        return code

    def plan(self, steps: Sequence[Step], locate: Callable[[Value], tuple[int, int]]) -> Any:
        """The rows for `steps`. `locate` gives the argument and the offset of a value's memory."""
        rows = []
        for step in steps:
            code, name, parts = self._kernels[step]
            kernel = code.address(name)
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
    arrays = sum(not array.is_literal for array in step.arrays)
    return (arithmetic + 2 * arrays) * math.prod(step.shape) / lanes


def _signature(step: Step) -> Any:
    """All that a kernel's code depends on, so that the repeated steps of a loop share one."""
    if step.kind == "check":
        return "check"
    places = {value: place for place, value in enumerate(step.loads + step.values)}
    return (
        *((x.shape, x.strides, x.dtype, x.is_literal) for x in step.loads),
        *(
            (x.kind, x.detail, x.shape, x.dtype, x in step.stores, *map(places.get, x.operands))
            for x in step.values
        ),
    )


def _choose_literals(steps: list[Step]) -> None:
    """A number goes into the code if all of `steps` agree on it. Else each one loads its own."""
    for loads in zip(*(step.loads for step in steps), strict=False):
        if loads[0].is_literal and len({load.base for load in loads}) == 1:
            for step, load in zip(steps, loads, strict=True):
                step.literals.append(load)
