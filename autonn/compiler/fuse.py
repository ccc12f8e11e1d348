"""Grouping instructions into steps, and giving their results places in one workspace."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal

from autonn.compiler.calls import HostInput
from autonn.compiler.program import Shape, Value

LONGEST_LOOP = 48  # instructions; LLVM's time grows faster than the length of a loop's body
ALIGNMENT = 64  # a cache line, and the widest vector


@dataclass(eq=False)
class Step:
    """One kernel, or one call of Python. A loop visits each index of `shape` once."""

    kind: Literal["loop", "matmul", "call"]
    shape: Shape = ()
    values: list[Value] = field(default_factory=list)
    stores: list[Value] = field(default_factory=list)  # those of its values that outlive it

    @property
    def loads(self) -> list[Value]:
        operands = (operand for value in self.values for operand in value.operands)
        return [operand for operand in dict.fromkeys(operands) if operand not in self.values]

    @property
    def summed_axes(self) -> Shape | None:
        return next((value.detail for value in self.values if value.kind == "sum"), None)

    def can_take(self, value: Value) -> bool:
        """Whether `value` needs, of what this loop computes, only the element at the same index."""
        return (
            self.kind == "loop"
            and self.shape == value.operands[0].shape
            and len(self.values) < LONGEST_LOOP
            and (value.kind == "map" or self.summed_axes in (None, value.detail))
            and all(x.kind == "map" or x.base not in self.values for x in value.operands)
        )


def fuse(values: list[Value], outputs: Collection[Value]) -> list[Step]:
    """Put each elementwise value or sum into the earliest loop that can take it."""
    steps: list[Step] = []
    made_in: dict[Value, int] = {}
    for value in values:
        if value.kind == "result":
            made_in[value] = made_in[value.operands[0]]
            steps[made_in[value]].stores.append(value)
        elif value.kind in ("map", "sum"):
            ready = max(made_in.get(operand.base, 0) for operand in value.operands)
            places = (i for i in (ready, len(steps) - 1) if steps and steps[i].can_take(value))
            made_in[value] = next(places, len(steps))
            if made_in[value] == len(steps):
                steps.append(Step("loop", value.operands[0].shape))
            steps[made_in[value]].values.append(value)
        elif value.kind == "matmul" or value.kind == "call":
            made_in[value] = len(steps)
            steps.append(Step(value.kind, value.shape, [value]))
    kept = {load.base for step in steps for load in step.loads}.union(outputs)
    for step in steps:
        step.stores += [value for value in step.values if value in kept]
    return _with_early_host_inputs(steps)


def _with_early_host_inputs(steps: list[Step]) -> list[Step]:
    """Move each host input ahead of the kernels before it, so that it does not split them."""
    ordered: list[Step] = []
    kernels: list[Step] = []
    for step in steps:
        if step.kind != "call":
            kernels.append(step)
            continue
        if not isinstance(step.values[0].detail, HostInput):
            ordered += kernels
            kernels = []
        ordered.append(step)
    return ordered + kernels


def last_uses(steps: list[Step]) -> dict[Step, list[Value]]:
    """For each step, the values whose memory is free after it."""
    last = {value.base: step for step in steps for value in step.stores + step.loads}
    freed = defaultdict(list)
    for value, step in last.items():
        freed[step].append(value)
    return freed


def plan_workspace(steps: list[Step], outputs: Collection[Value]) -> tuple[dict[Value, int], int]:
    """The offset in bytes of each value that only the program itself needs, and the total size."""
    offsets: dict[Value, int] = {}
    free: dict[int, list[int]] = defaultdict(list)  # by size
    total, freed = 0, last_uses(steps)

    def size_of(value: Value) -> int:
        return -(-value.size * value.dtype.itemsize // ALIGNMENT) * ALIGNMENT

    for step in steps:
        for value in step.stores:
            if step.kind == "call" or value in outputs:
                continue
            if free[size_of(value)]:
                offsets[value] = free[size_of(value)].pop()
            else:
                offsets[value], total = total, total + size_of(value)
        for value in freed[step]:
            if value in offsets:
                free[size_of(value)].append(offsets[value])
    return offsets, total
