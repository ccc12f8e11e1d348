"""Planning loops. One over small arrays is a single kernel, and any other has steps of its own.

Such a body is a plan like a whole program's, with its own slots. Between two passes, the driver
moves the slots on: those of stacks by a row, and those of a carry from the new array to the old.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from autonn.compiler.kernels.graph import UNCOMPUTED, Value
from autonn.compiler.kernels.lowering.scans import Scan
from autonn.compiler.kernels.planning import workspace
from autonn.compiler.kernels.planning.fuse import Step, fuse

MOST_OPERATIONS = 3000  # in a body; LLVM's time grows faster than their number
MOST_ON_AVERAGE = 24  # for an instruction; past that, a kernel's vectors make up for its call


def schedule(values: list[Value], outputs: Sequence[Value]) -> list[Step]:
    """The steps for `values`. A loop among them that needs it gets a `BodyPlan`."""
    plans = {}
    for value in values:
        if value.kind == "scan" and not _fits_in_registers(value.detail):
            plans[value] = plan = BodyPlan(value.detail)
            value.operands += (plan.scratch,)
    steps = fuse(values, outputs)
    for step in steps:
        step.body = plans.get(step.values[0])
    return steps


def _fits_in_registers(scan: Scan) -> bool:
    counts = [_operations(x) for x in scan.values if x.kind not in UNCOMPUTED]
    return sum(counts) <= min(MOST_OPERATIONS, MOST_ON_AVERAGE * (len(counts) + 1))


def _operations(value: Value) -> float:
    """About how many machine instructions `value` needs, or inf if it must be in memory."""
    match value.kind:
        case "scan":
            return math.inf
        case "take":
            return value.size if _has_known_offsets(value) else math.inf
        case "put":
            return value.operands[1].size if _has_known_offsets(value) else math.inf
        case "matrix":
            return value.operands[0].size * sum(x.shape[-1] for x in value.operands)
        case "reduce" | "product":
            return value.operands[0].size
    return value.size


def _has_known_offsets(value: Value) -> bool:
    offsets = value.operands[1 if value.kind == "take" else 3 :]
    return all(x.base.kind == "constant" for x in offsets)


def with_bodies(steps: Sequence[Step], times: int = 1) -> Iterator[tuple[Step, int]]:
    """All steps, also those inside loops, each with the number of times that it runs."""
    for step in steps:
        if step.body:
            yield from with_bodies(step.body.steps, times * step.body.scan.length)
        else:
            yield step, times


def work_of(steps: Sequence[Step]) -> int:
    """About how many elements the kernels among `steps` read."""
    total = 0
    for step, times in with_bodies(steps):
        if step.kind == "scan":
            scan = step.values[0].detail
            total += times * scan.length * sum(x.size for x in scan.values)
        elif step.kind != "call":
            total += times * sum(x.size for x in step.loads)
    return total


class Slot(NamedTuple):
    """One address of a body. Offsets and strides are in bytes."""

    array: Value  # outside the loop; in the first pass, the address is in this
    offset: int
    source: int  # after each pass, slot by slot, the address becomes that slot's plus the stride
    stride: int


class BodyPlan:
    """The `steps` of a loop's body, and the `slots` through which they find their arrays."""

    def __init__(self, scan: Scan) -> None:
        self.scan, captured = scan, scan.captured  # before inner loops get their scratch arrays
        placed = {x.owner for x in (*scan.outputs, *captured)}
        steps = schedule(scan.values, scan.outputs)
        for step in steps:
            step.is_repeated = True
        self._offsets, size = workspace.plan_workspace(steps, placed)
        self.steps = workspace.without_idle(steps, self._offsets)
        in_place = workspace.replaceable(self.steps, {x.old: x.new for x in scan.carries})
        spares = {}  # a carry that cannot be overwritten needs a second array
        for carry in scan.carries:
            if carry.old not in in_place:
                spares[carry], size = size, size + workspace.size_of(carry.new)
        self.scratch = Value("blank", (max(size, 1),), np.dtype(np.uint8))
        self.slots: list[Slot] = []
        self._numbers: dict[Value, int] = {}
        self._add(self.scratch, self.scratch)
        for value in captured:
            self._add(value.owner, value)
        for stack, row in scan.reads + scan.writes:
            stride = stack.strides[0] * stack.dtype.itemsize
            start, stride = (stride * (scan.length - 1), -stride) if scan.reverse else (0, stride)
            self._add(row.owner, stack, start, stride=stride)
        for carry in scan.carries:
            self._add(carry.old, carry.first, source=+1)
            if carry not in spares:
                self._add(carry.new.owner, carry.last)
                continue
            # Two arrays take turns, and a third slot holds the one that is written next. They
            # start in such an order that the last pass writes to the result.
            arrays = [(carry.last, 0), (self.scratch, spares[carry])]
            if scan.length % 2 == 0:
                arrays.reverse()
            self._add(carry.new.owner, *arrays[0], source=+1)
            self._add(None, *arrays[1], source=-2)

    def _add(
        self, inner: Value | None, array: Value, offset: int = 0, source: int = 0, stride: int = 0
    ) -> None:
        """A slot for `inner`, whose `source` is counted from itself."""
        if inner:
            self._numbers[inner] = len(self.slots)
        self.slots.append(Slot(array, offset, len(self.slots) + source, stride))

    def locate(self, value: Value) -> tuple[int, int]:
        """The slot of `value`, and how many bytes past that address its first element is."""
        offset = value.offset * value.dtype.itemsize
        if value.owner in self._offsets:
            return self._numbers[self.scratch], self._offsets[value.owner] + offset
        return self._numbers[value.owner], offset
