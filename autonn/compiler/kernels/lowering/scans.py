"""A program's loop as one instruction, a scan, whose body is a graph of its own.

The body's kernels are written once, however many times they run.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import DTypeLike

from autonn.compiler.kernels.graph import Graph, Kind, Redo, Value, dense_strides
from autonn.compiler.kernels.lowering import indexing
from autonn.compiler.kernels.lowering.layout import broadcast, compact, copy
from autonn.core.types import Shape

# These only compute. If their operands are the same in every pass, they are done before the loop.
_HOISTED = {"constant", "view", "map", "transpose", "reduce", "product"}


class Body(Graph):
    """The graph of a loop's body. Its values may have those of `outer` as operands."""

    def __init__(self, outer: Graph) -> None:
        super().__init__()
        self.outer = outer
        self.own: set[Value] = set()

    def add(
        self,
        kind: Kind,
        shape: Shape,
        dtype: DTypeLike,
        operands: Iterable[Value],
        detail: Any = None,
    ) -> Value:
        operands = tuple(operands)
        if kind in _HOISTED and self.own.isdisjoint(operands):
            return self.outer.add(kind, shape, dtype, operands, detail)
        return super().add(kind, shape, dtype, operands, detail)

    def add_new(
        self,
        kind: Kind,
        shape: Shape,
        dtype: DTypeLike,
        operands: Iterable[Value],
        detail: Any = None,
    ) -> Value:
        value = super().add_new(kind, shape, dtype, operands, detail)
        self.own.add(value)
        return value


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
    carries: list[Carry]
    reads: list[Rows]
    writes: list[Rows]
    length: int
    reverse: bool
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
        return list(dict.fromkeys(x.base for x in operands if x not in self.body.own))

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
    body, reads = Body(graph), list[Rows]()
    old = [body.add_new("input", x.shape, x.dtype, ()) for x in carry]
    rows = [_row_of(body, x, reads) for x in xs]
    outputs: list[Value] = []
    for output in write_body(body, old, rows):  # each needs memory of its own to be written to
        output = copy(body, output) if output.kind == "view" and output in body.own else output
        is_own = output in body.own and output.is_written
        outputs.append(
            output if is_own and output not in outputs else indexing.writable(body, output)
        )
    if any(value.kind == "call" for value in body.dependencies(outputs)):
        return []
    firsts = [copy(graph, x) if x.kind == "view" else x for x in carry]
    may_fail = any(value.may_fail for value in body.values)
    detail = Scan(body, [], reads, [], length, reverse, redo if may_fail else None)
    loop = graph.add_new("scan", (), bool, (), detail)
    for position, output in enumerate(outputs):
        is_carried = position < len(carry)
        shape = output.shape if is_carried else (length, *output.shape)
        result = graph.add_new("result", shape, output.dtype, [loop], position)
        if is_carried:
            detail.carries.append(Carry(firsts[position], old[position], output, result))
        else:
            detail.writes.append(Rows(result, output))
    detail.values = body.values
    loop.operands = detail.operands
    return detail.results


def _row_of(body: Body, stack: Value, reads: list[Rows]) -> Value:
    """A row of `stack` in the body. The repeats that broadcasting made are not stored."""
    graph, shape = body.outer, stack.shape[1:]
    if not stack.strides[0]:
        return graph.view(stack, shape, stack.strides[1:])
    stack = compact(graph, stack)
    if stack.strides[1:] != dense_strides(stack.shape[1:]):
        stack = copy(graph, stack)
    if not (row := next((x.row for x in reads if x.stack is stack), None)):
        reads.append(Rows(stack, row := body.add_new("input", stack.shape[1:], stack.dtype, ())))
    return broadcast(body, row, shape)
