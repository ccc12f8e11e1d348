"""A program's loop as one instruction, a scan, whose body is a graph of its own.

The body's kernels are written once, however many times they run. Only what the next pass has to
wait for needs to be in the body, so four kinds of work are moved out of it:

- what is the same in every pass is done once, before the loop;
- arithmetic on single rows is done before the loop for all rows, where it fills whole vectors;
- arithmetic that only ends up in a stacked result is likewise done after the loop;
- a product that is only added up, as for the gradient of a weight, becomes one large product.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import DTypeLike

from autonn.compiler.kernels.graph import (
    Graph,
    Kind,
    Operands,
    Redo,
    Value,
    dense_strides,
    users_of,
)
from autonn.compiler.kernels.lowering import indexing
from autonn.compiler.kernels.lowering.contract import contract
from autonn.compiler.kernels.lowering.layout import (
    apply,
    broadcast,
    compact,
    copy,
    elementwise,
    permute,
)
from autonn.core.types import Shape

_PURE = {"constant", "view", "map", "transpose", "reduce", "product", "mix"}
LARGEST_STACKED = 4  # elements; a larger row fills vectors anyway, and its stack would take memory
FEWEST_STACKED = 32  # passes; fewer are not worth another kernel


class Body(Graph):
    """The graph of a loop's body. Its values may have those of `outer` as operands."""

    def __init__(self, outer: Graph, length: int) -> None:
        super().__init__()
        self.outer, self.length = outer, length
        self.stacks: dict[Value, Value] = {}  # for each input that is a row, the array outside
        self._rows: dict[Value, Value] = {}  # the other way round

    def row_of(self, stack: Value) -> Value:
        """The row of `stack` that a pass is at. Repeats that broadcasting made are not stored."""
        shape = stack.shape[1:]
        if not stack.strides[0]:
            return self.outer.view(stack, shape, stack.strides[1:])
        stack = compact(self.outer, stack)
        if stack.strides[1:] != dense_strides(stack.shape[1:]):
            stack = copy(self.outer, stack)
        if stack not in self._rows:
            self._rows[stack] = self.add_new("input", stack.shape[1:], stack.dtype, ())
            self.stacks[self._rows[stack]] = stack
        return broadcast(self, self._rows[stack], shape)

    def stacked(self, value: Value, stacks: dict[Value, Value]) -> Value:
        """`value` in all passes. It is the same in each, or else its base is among `stacks`."""
        shape = (self.length, *value.shape)
        if value not in self.values:
            return broadcast(self.outer, value, shape)
        stack = stacks[value.base]
        if value.kind != "view":
            return stack
        if stack.strides[1:] != value.base.strides:
            stack = copy(self.outer, stack)
        return self.outer.view(stack, shape, (stack.strides[0], *value.strides), value.offset)

    def is_better_stacked(self, kind: Kind, shape: Shape) -> bool:
        is_small = math.prod(shape) <= LARGEST_STACKED
        return kind == "map" and is_small and self.length >= FEWEST_STACKED

    def add(
        self, kind: Kind, shape: Shape, dtype: DTypeLike, operands: Operands, detail: Any = None
    ) -> Value:
        if kind in _PURE and self.values.keys().isdisjoint(operands):
            return self.outer.add(kind, shape, dtype, operands, detail)
        is_of_rows = all(x.base in self.stacks or x not in self.values for x in operands)
        is_copy = kind == "map" and detail == "convert" and operands[0].dtype == dtype
        if is_of_rows and not is_copy and self.is_better_stacked(kind, shape):
            stacks = [self.stacked(x, self.stacks) for x in operands]
            return self.row_of(elementwise(self.outer, detail, dtype, *stacks))
        return super().add(kind, shape, dtype, operands, detail)


class Carry(NamedTuple):
    """What one pass hands to the next. `old` and `new` are in the body, the others outside."""

    first: Value
    old: Value
    new: Value
    last: Value


class Rows(NamedTuple):
    """An array outside the loop, and the value in the body that is one of its rows."""

    stack: Value
    row: Value


@dataclass(eq=False)
class Scan:
    """The detail of a scan instruction."""

    body: Body
    length: int
    reverse: bool
    carries: list[Carry] = field(default_factory=list)
    reads: list[Rows] = field(default_factory=list)
    writes: list[Rows] = field(default_factory=list)
    redo: Redo | None = None  # if a step of the body fails, Python does the whole loop
    values: list[Value] = field(default_factory=list)  # those of the body that are needed

    @property
    def outputs(self) -> list[Value]:
        return [x.new for x in self.carries] + [x.row for x in self.writes]

    @property
    def results(self) -> list[Value]:
        return [x.last for x in self.carries] + [x.stack for x in self.writes]

    @property
    def captured(self) -> list[Value]:
        """The values from outside that the body reads."""
        operands = (operand for value in self.values for operand in value.operands)
        return list(dict.fromkeys(x.base for x in operands if x not in self.body.values))

    @property
    def operands(self) -> tuple[Value, ...]:
        arrays = [*(x.first for x in self.carries), *(x.stack for x in self.reads), *self.captured]
        return tuple(dict.fromkeys([*arrays, *(self.redo.operands if self.redo else ())]))

    def prune(self, needed: Collection[Value]) -> None:
        """Drop all that the `needed` results do not depend on, through any number of passes."""
        self.writes = [x for x in self.writes if x.stack in needed]
        live = [x for x in self.carries if x.last in needed]
        while True:
            outputs = [x.new for x in live] + [x.row for x in self.writes]
            used = self.body.dependencies(outputs)
            found = [x for x in self.carries if x.old in used and x not in live]
            if not found:
                break
            live += found
        self.carries, self.values = live, self.body.needed_for(outputs)
        self.reads = [x for x in self.reads if x.row in used]


# Takes the body's graph, the carry and the rows. Gives the new carry, and then the rows to stack.
BodyWriter = Callable[[Body, list[Value], list[Value]], list[Value]]


def scan(
    graph: Graph,
    write_body: BodyWriter,
    carry: Sequence[Value],
    xs: Sequence[Value],
    length: int,
    reverse: bool = False,
    redo: Redo | None = None,
) -> list[Value]:
    """The last carry and the stacked rows of a loop, or none if its body needs Python."""
    body = Body(graph, length)
    old = [body.add_new("input", x.shape, x.dtype, ()) for x in carry]
    outputs = write_body(body, old, [body.row_of(x) for x in xs])
    if any(value.kind == "call" for value in body.dependencies(outputs)):
        return []
    new, ys = outputs[: len(carry)], outputs[len(carry) :]
    sums = _sums_of_products(body, old, new, ys)
    new = [old[position] if position in sums else x for position, x in enumerate(new)]
    factors = [factor.base for product in sums.values() for factor in product.operands[:2]]
    later, stored = _split_work(body, new, ys + factors)
    written = _in_own_memory(body, [*new, *stored])
    firsts = [copy(graph, x) if x.kind == "view" else x for x in carry]

    detail = Scan(body, length, reverse, values=list(body.values))
    detail.redo = redo if any(value.may_fail for value in body.values) else None
    detail.reads = [Rows(stack, row) for row, stack in body.stacks.items()]
    loop = graph.add_new("scan", (), bool, (), detail)
    for position, output in enumerate(written):
        shape = output.shape if position < len(carry) else (length, *output.shape)
        result = graph.add_new("result", shape, output.dtype, [loop], position)
        if position < len(carry):
            detail.carries.append(Carry(firsts[position], old[position], output, result))
        else:
            detail.writes.append(Rows(result, output))
    loop.operands = detail.operands

    stacks = body.stacks | {x: rows.stack for x, rows in zip(stored, detail.writes, strict=True)}
    for value in later:
        operands = [body.stacked(x, stacks) for x in value.operands]
        stacks[value] = elementwise(graph, value.detail, value.dtype, *operands)
    results = [stacks.get(y) or body.stacked(y, stacks) for y in ys]
    lasts = [x.last for x in detail.carries]
    for position, product in sums.items():
        lasts[position] = apply(
            graph, "add", carry[position], _in_all_passes(body, product, stacks)
        )
    return lasts + results


def _sums_of_products(
    body: Body, old: list[Value], new: list[Value], ys: list[Value]
) -> dict[int, Value]:
    """By position, the carries that only add up a product which is larger than its factors."""
    if any(value.may_fail for value in body.values):
        return {}
    users, found = users_of(body.values, [*new, *ys]), {}
    for position, (before, after) in enumerate(zip(old, new, strict=True)):
        is_total = after.kind == "map" and after.detail == "add" and users[before] == {after}
        if not is_total or users[after] != {None} or [*new, *ys].count(after) > 1:
            continue
        for term in after.operands:
            factors = [factor.base for factor in term.operands[:2]]
            is_own = term.kind == "product" and all(x in body.values for x in factors)
            if is_own and sum(x.size for x in factors) < term.size:
                found[position] = term
    return found


def _in_all_passes(body: Body, product: Value, stacks: dict[Value, Value]) -> Value:
    """The sum of `product` over the passes, as one product of its stacked factors."""
    rank, graph = len(product.shape), body.outer
    a, b = (body.stacked(factor, stacks) for factor in product.operands[:2])
    order = [*range(1, rank + 1), 0, *range(rank + 1, len(a.shape))]
    return contract(graph, permute(graph, a, order), permute(graph, b, order), rank)


def _split_work(body: Body, new: list[Value], ys: list[Value]) -> tuple[list[Value], list[Value]]:
    """The maps that can wait until after the loop, and the values that the loop must stack."""
    if any(value.may_fail for value in body.values):
        return [], ys  # if Python has to do the loop, it gives just these
    carried, later = body.dependencies(new), []
    wanted = {y if y.size < y.base.size else y.base for y in ys}  # of a slice, only that part
    for value in reversed(body.values):
        shapes = [x.base.shape for x in (value, *value.operands) if x in body.values]
        is_small = all(body.is_better_stacked(value.kind, shape) for shape in shapes)
        if value in wanted and value not in carried and is_small:
            later.append(value)
            wanted.remove(value)
            wanted.update(x.base for x in value.operands)
    return later[::-1], [x for x in body.values if x in wanted and x not in body.stacks]


def _in_own_memory(body: Body, outputs: list[Value]) -> list[Value]:
    """Each output as a dense array that a step of the body writes, and that no other shares."""
    distinct: list[Value] = []
    for output in outputs:
        if output.kind == "view" and output in body.values:
            output = copy(body, output)
        is_own = output in body.values and output.is_written and output not in distinct
        distinct.append(output if is_own else indexing.writable(body, output))
    return distinct
