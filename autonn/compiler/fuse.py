"""Grouping instructions into steps, so that fewer results make a trip through memory."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property

from autonn.compiler.calls import HostInput
from autonn.compiler.program import Shape, Value
from autonn.compiler.scalar_math import CYCLES

LONGEST_LOOP = 48  # instructions; LLVM's time grows faster than the length of a loop's body
LONGEST_EPILOGUE = 4  # instructions, each written out for every register of a product's tile


@dataclass(eq=False)
class Step:
    """One kernel, or one call of Python.

    A "loop" holds maps and reductions. A product may have maps after it, and a put before it.
    """

    kind: str
    shape: Shape
    values: list[Value] = field(default_factory=list)
    stores: list[Value] = field(default_factory=list)  # those of its values that outlive it

    @cached_property
    def loads(self) -> list[Value]:
        own = set(self.values)
        operands = dict.fromkeys(operand for value in self.values for operand in _inputs(value))
        return [operand for operand in operands if operand not in own]

    @property
    def reduced_axes(self) -> Shape | None:
        return next((value.detail[1] for value in self.values if value.kind == "reduce"), None)

    def can_take(self, group: list[Value]) -> bool:
        """Whether `group` needs, of what this step computes, only the element at the same index."""
        last, length = group[-1], len(self.values) + len(group)
        if self.kind not in ("loop", "product") or self.shape != _loop_shape(last):
            return False
        operands = (operand for value in group for operand in value.operands)
        if any(x.kind in ("view", "reduce") and x.base in self.values for x in operands):
            return False
        if self.kind == "product":
            is_cheap = all(x.kind == "map" and x.detail not in CYCLES for x in group)
            return is_cheap and length <= 1 + LONGEST_EPILOGUE
        axes_agree = last.kind == "map" or self.reduced_axes in (None, last.detail[1])
        return axes_agree and length <= LONGEST_LOOP


def _inputs(value: Value) -> tuple[Value, ...]:
    return value.operands[1:] if value.kind == "put" else value.operands


def _loop_shape(value: Value) -> Shape:
    if value.kind == "put":
        return value.operands[1].shape
    return value.operands[0].shape if value.kind == "reduce" else value.shape


class _Fuser:
    """A map with one user waits for that user. Together they join the earliest step that can."""

    def __init__(self, values: list[Value], outputs: Collection[Value]) -> None:
        self.steps: list[Step] = []
        self.made_in: dict[Value, int] = {}
        self.waiting: dict[Value, list[Value]] = {}  # each with the maps that wait for it
        users = defaultdict(set)
        for value in values:
            for operand in value.operands:
                users[operand].add(value)
        self.only_user = {x: y.pop() for x, y in users.items() if len(y) == 1 and x not in outputs}

    def add(self, value: Value) -> None:
        if value.kind == "result":
            self.made_in[value] = self.made_in[value.operands[0]]
            self.steps[self.made_in[value]].stores.append(value)
        elif value.kind not in ("input", "constant", "blank", "view"):
            self._add_group(self._group(value))

    def _group(self, value: Value) -> list[Value]:
        group: list[Value] = []
        for operand in value.operands:
            waiting = self.waiting.pop(operand, [])
            if len(group) + len(waiting) < LONGEST_LOOP:
                group += waiting
            elif waiting:
                self._place(waiting, self._step_for(waiting))
        return [*group, value]

    def _add_group(self, group: list[Value]) -> None:
        value = group[-1]
        index = self._step_for(group) if value.kind in ("map", "reduce") else None
        is_epilogue = index is not None and self.steps[index].kind == "product"
        if value.kind == "map" and self._can_wait(value) and not is_epilogue:
            self.waiting[value] = group
        else:
            self._place(group, index)

    def _can_wait(self, value: Value) -> bool:
        user = self.only_user.get(value)
        if user and user.kind == "put":
            return value is user.operands[2] and len(user.operands) == 3
        return user is not None and user.kind in ("map", "reduce")

    def _step_for(self, group: list[Value]) -> int | None:
        operands = [operand for value in group for operand in value.operands]
        ready = max(self.made_in.get(operand.base, 0) for operand in operands)
        for index in (ready, len(self.steps) - 1) if self.steps else ():
            step = self.steps[index]
            # An epilogue is worth its code only if it saves the product a store.
            saves = step.kind != "product" or self.only_user.get(step.values[-1]) in group
            if saves and step.can_take(group):
                return index
        return None

    def _place(self, group: list[Value], index: int | None) -> None:
        if index is None:
            last, index = group[-1], len(self.steps)
            kind = "loop" if last.kind in ("map", "reduce") else last.kind
            self.steps.append(Step(kind, _loop_shape(last)))
        self.steps[index].values += group
        self.made_in.update(dict.fromkeys(group, index))


def fuse(values: list[Value], outputs: Collection[Value]) -> list[Step]:
    fuser = _Fuser(values, outputs)
    for value in values:
        fuser.add(value)
    kept = {load.base for step in fuser.steps for load in step.loads}.union(outputs)
    for step in fuser.steps:
        step.stores += [value for value in step.values if value in kept and value.kind != "put"]
    return _with_early_host_inputs(fuser.steps)


def _with_early_host_inputs(steps: list[Step]) -> list[Step]:
    """Move each host input ahead of the kernels before it, so that it does not split them.

    It passes no step that can fail: a call that fails must not have counted an optimiser's step.
    """
    ordered: list[Step] = []
    kernels: list[Step] = []
    for step in steps:
        if isinstance(step.values[0].detail, HostInput):
            ordered.append(step)
            continue
        kernels.append(step)
        if step.kind in ("call", "check"):
            ordered += kernels
            kernels = []
    return ordered + kernels
