"""Grouping instructions into steps, so that fewer results are stored and loaded again."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from autonn.compiler.kernels.graph import IN_PLACE, UNCOMPUTED, Value, users_of
from autonn.compiler.kernels.machine.scalar_math import CYCLES
from autonn.compiler.kernels.planning.reshapes import with_products_reshaped
from autonn.core.types import Shape

if TYPE_CHECKING:
    from autonn.compiler.kernels.planning.bodies import BodyPlan

LONGEST_LOOP = 48  # instructions; LLVM's time grows faster than the length of a loop's body
LONGEST_REPEATED = 4  # instructions that are computed again for each of their users
SMALLEST_REPEATED = 2048  # elements; fewer stay in the cache anyway
LONGEST_EPILOGUE = 4  # instructions, each written out for every register of a product's tile


@dataclass(eq=False)
class Step:
    """One kernel, or one call of Python.

    A "fused" step holds maps and reductions. A product may have maps after it, and a put before it.
    """

    kind: str
    shape: Shape
    values: list[Value] = field(default_factory=list)
    stores: list[Value] = field(default_factory=list)  # its values that are needed after it
    literals: list[Value] = field(default_factory=list)  # loads that are part of its code
    is_repeated: bool = False  # whether it is in the body of a loop
    body: "BodyPlan | None" = None  # for a scan that is not one kernel, but steps of its own

    @cached_property
    def loads(self) -> list[Value]:
        own = set(self.values)
        operands = dict.fromkeys(operand for value in self.values for operand in _inputs(value))
        return [operand for operand in operands if operand not in own]

    @property
    def arrays(self) -> list[Value]:
        """The values whose addresses its kernel gets."""
        if self.kind in ("check", "mend"):
            return self.loads[:1]  # the others are for Python
        return [array for array in self.loads if array not in self.literals] + self.stores

    @property
    def reduction(self) -> tuple[Shape, int] | None:
        """The axes and the blocks that all of its reductions share."""
        return next((value.detail[1:] for value in self.values if value.kind == "reduce"), None)

    def can_take(self, group: list[Value]) -> bool:
        """Whether `group` needs, of what this step computes, only the element at the same index."""
        last, length = group[-1], len(self.values) + len(group)
        if self.kind not in ("fused", "product") or self.shape != _loop_shape(last):
            return False
        operands = (operand for value in group for operand in value.operands)
        if any(x.kind in ("view", "reduce") and x.base in self.values for x in operands):
            return False
        if self.kind == "product":
            return _is_cheap(group) and length <= 1 + LONGEST_EPILOGUE
        axes_agree = last.kind == "map" or self.reduction in (None, last.detail[1:])
        return axes_agree and length <= LONGEST_LOOP


def _inputs(value: Value) -> tuple[Value, ...]:
    return value.operands[1:] if value.kind == "put" else value.operands


def _loop_shape(value: Value) -> Shape:
    if value.kind == "put":
        return value.operands[1].shape
    return value.operands[0].shape if value.kind in ("reduce", "mend") else value.shape


class _Fuser:
    """Takes values in order, and puts each into a step.

    A map with one user is held back until that user comes, and then both join the earliest step
    that can take them. A few cheap maps of one large array are held back for all their users, and
    computed again for each, which is faster than storing and loading the result.
    """

    def __init__(self, values: list[Value], outputs: Collection[Value]) -> None:
        self.steps: list[Step] = []
        self.made_in: dict[Value, int] = {}
        self.waiting: dict[Value, list[Value]] = {}  # a held-back map, and those that it needs
        self.users = users_of(values, outputs)

    def add(self, value: Value) -> None:
        if value.kind == "result":
            self.made_in[value] = self.made_in[value.operands[0]]
            self.steps[self.made_in[value]].stores.append(value)
        elif value.kind not in UNCOMPUTED:
            group = self._group(value)
            index = self._step_for(group) if value.kind in ("map", "reduce") else None
            is_epilogue = index is not None and self.steps[index].kind == "product"
            if not is_epilogue and self._can_wait(group):
                self.waiting[value] = group
            else:
                self._place(group, index)

    def _group(self, value: Value) -> list[Value]:
        group: dict[Value, None] = {}
        for operand in value.operands:
            waiting = self.waiting.get(operand, [])
            if len(group) + len(waiting) < LONGEST_LOOP:
                group |= dict.fromkeys(waiting)
            elif waiting:
                waiting = self._unplaced(self.waiting.pop(operand))
                self._place(waiting, self._step_for(waiting))
        return self._unplaced([*group, value])

    def _unplaced(self, group: list[Value]) -> list[Value]:
        return [value for value in group if value not in self.made_in]

    def _can_wait(self, group: list[Value]) -> bool:
        value, users = group[-1], self.users[group[-1]]
        if value.kind != "map" or not all(_can_compute(user, value) for user in users):
            return False
        if len(users) == 1 or value.size < SMALLEST_REPEATED:
            return len(users) == 1
        arrays = [x for x in _needs(group) if x.base.size >= value.size and not x.is_literal]
        return len(arrays) <= 1 and len(group) <= LONGEST_REPEATED and _is_cheap(group)

    def _step_for(self, group: list[Value]) -> int | None:
        ready = max(self.made_in.get(operand.base, 0) for operand in _needs(group))
        for index in (ready, len(self.steps) - 1) if self.steps else ():
            step = self.steps[index]
            # Maps follow a product only if it then has one result less to store.
            is_useful = step.kind != "product" or self.users[step.values[-1]].issubset(group)
            if is_useful and step.can_take(group):
                return index
        return None

    def _place(self, group: list[Value], index: int | None) -> None:
        last = group[-1]
        if index is None:
            index, kind = len(self.steps), "fused" if last.kind in ("map", "reduce") else last.kind
            self.steps.append(Step(kind, _loop_shape(last)))
        step = self.steps[index]
        step.values += [value for value in group if value not in step.values]
        self.made_in[last] = index


def _needs(group: list[Value]) -> set[Value]:
    return {operand for value in group for operand in value.operands}.difference(group)


def _is_cheap(group: list[Value]) -> bool:
    return all(value.kind == "map" and value.detail not in CYCLES for value in group)


def _can_compute(user: Value | None, operand: Value) -> bool:
    """Whether the kernel of `user` can compute `operand` as it goes."""
    if user and user.kind == "put":
        return user.operands[2:] == (operand,)
    return user is not None and user.kind in ("map", "reduce")


def fuse(values: list[Value], outputs: Collection[Value]) -> list[Step]:
    values = with_products_reshaped(values, outputs)
    fuser = _Fuser(values, outputs)
    for value in _with_early_scalars(values):
        fuser.add(value)
    kept = {load.base for step in fuser.steps for load in step.loads}.union(outputs)
    for index, step in enumerate(fuser.steps):
        own = (x for x in step.values if fuser.made_in.get(x) == index)
        step.stores += [value for value in own if value in kept and value.kind not in IN_PLACE]
    return fuser.steps


def _with_early_scalars(values: list[Value]) -> list[Value]:
    """Host calls go first, then single numbers such as a step's size, and then work on arrays.

    That way neither of the first two splits a kernel. But nothing moves past a step that can fail,
    so that a host call is never made where the plain function would not have reached it.
    """
    hosts, scalars, arrays = range(3)
    places: dict[Value, tuple[int, int]] = {}
    stretch = 0  # between two things that can fail
    for value in values:
        is_scalar = value.size == 1 and value.kind in ("input", "constant", "result", "map")
        own = (
            hosts
            if value.kind == "call" and value.detail.is_host
            else scalars
            if is_scalar
            else arrays
        )
        places[value] = max([(stretch, own), *(places.get(x.base, (0, 0)) for x in value.operands)])
        stretch += own != hosts and (value.kind == "call" or value.may_fail)
    return sorted(values, key=places.__getitem__)
