"""From steps to machine code: a module of kernels, and plans that say how to call them.

A plan is a table with a row for each step, so a long program needs no more code than its distinct
kernels. A row holds the function to call, the kernel, its number of parts, and then for each of
its arrays the number of an argument of the native call and an offset in bytes.
"""

from collections.abc import Callable, Sequence
from typing import Any

from autonn.compiler import loops, native, threads
from autonn.compiler.builder import Builder
from autonn.compiler.fuse import Step
from autonn.compiler.kernel import Tile
from autonn.compiler.products import write_product
from autonn.compiler.program import Value

_HEADER = 3  # words in a row before its arrays

_WRITERS = {
    "loop": loops.write_loop,
    "transpose": loops.write_transpose,
    "take": loops.write_take,
    "put": loops.write_put,
    "check": loops.write_check,
    "product": write_product,
}


class Kernels:
    """The machine code for `steps`. It is freed with this object."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self._definitions: list[str] = []
        known: dict[Any, tuple[str, int]] = {}
        self._kernels = {}
        for step in steps:
            signature = _signature(step)
            known[signature] = self._kernels[step] = known.get(signature) or self._write(step)
        self.code = native.load("".join(self._definitions), native.processor())

    def _write(self, step: Step) -> tuple[str, int]:
        code, pointers = Builder(3), {}
        addresses, row, part = code.parameters
        for position, array in enumerate(_arrays(step)):
            argument, offset = row[_HEADER + 2 * position], row[_HEADER + 2 * position + 1]
            pointers[array] = (addresses[argument] + offset).pointer()
        parts = _WRITERS[step.kind](code, step, Tile(pointers, {}), part, native.target())
        name = f"kernel{len(self._definitions)}"
        self._definitions.append(code.definition(name))
        return name, parts

    def plan(self, steps: Sequence[Step], locate: Callable[[Value], tuple[int, int]]) -> Any:
        """The rows for `steps`. `locate` gives the argument and the offset of a value's memory."""
        rows = []
        for step in steps:
            name, parts = self._kernels[step]
            kernel = self.code.address(name)
            rows.append([kernel if parts == 1 else threads.dispatcher(parts), kernel, parts])
            for array in _arrays(step):
                argument, offset = locate(array.owner)
                rows[-1] += [argument, offset + array.offset * array.dtype.itemsize]
        return rows


def _arrays(step: Step) -> list[Value]:
    if step.kind == "check":
        return step.loads[:1]  # the others are for the error's message
    return [array for array in step.loads if not array.is_literal] + step.stores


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
