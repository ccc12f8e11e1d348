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

LEAST_LINES = 400  # of IR, for one more module to repay the cost of starting it
FUNCTION_LINES = 30  # a function takes LLVM as long as so many more lines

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
        target = native.target()
        definitions: dict[str, str] = {}
        shares = threads.parts_for([_cycles(group[0], target) for group in alike.values()])
        self._kernels: dict[Step, tuple[str, int]] = {}
        for group, parts in zip(alike.values(), shares, strict=True):
            _choose_literals(group)
            name = f"kernel{len(definitions)}"
            kernel = _WRITERS[group[0].kind](group[0], target, parts)
            kernel.write()
            definitions[name] = kernel.code.definition(name)
            self._kernels |= dict.fromkeys(group, (name, kernel.parts))
        self.code = _compiled(definitions)

    def plan(self, steps: Sequence[Step], locate: Callable[[Value], tuple[int, int]]) -> Any:
        """The rows for `steps`. `locate` gives the argument and the offset of a value's memory."""
        rows = []
        for step in steps:
            name, parts = self._kernels[step]
            kernel = self.code[name].address(name)
            function = kernel if parts == 1 else threads.dispatcher(parts)
            rows.append([function, kernel, parts, len(step.arrays)])
            for array in step.arrays:
                argument, offset = locate(array.owner)
                rows[-1] += [argument, offset + array.offset * array.dtype.itemsize]
        return rows


def _compiled(definitions: dict[str, str]) -> dict[str, native.Code]:
    """The code of each function. They are dealt out to modules, which LLVM compiles at once."""
    lines = {name: text.count("\n") for name, text in definitions.items()}
    count = min(threads.limit(), len(lines), 1 + sum(lines.values()) // LEAST_LINES)
    modules: list[list[str]] = [[] for _ in range(count)]
    for name in sorted(lines, key=lambda name: -lines[name]):
        min(modules, key=lambda names: sum(lines[x] + FUNCTION_LINES for x in names)).append(name)
    code: dict[str, native.Code] = {}
    for names in modules:
        text = "".join(definitions[name] for name in names)
        code |= dict.fromkeys(names, native.load(text, native.processor()))
    return code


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
