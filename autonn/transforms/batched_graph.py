"""Calling a function on batched rows, so that its result is on an ordinary graph.

While the function runs, its nodes hold `Batched` values, and a `grad` inside it sees one row.
Afterwards each of those nodes is replaced by one that holds the whole batch, and whose op is the
old op mapped over the rows.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NoReturn

import numpy as np

from autonn.core import trees
from autonn.core.access import tracks, value_of
from autonn.core.context import Recording, context
from autonn.core.gradients import Sparse, add_up
from autonn.core.node import Node, history
from autonn.core.op import Op, result
from autonn.core.rules import Rules
from autonn.core.tensor import Tensor, node_of, wrap
from autonn.core.types import Array, Params, Value
from autonn.ops.elementwise import hadamard, scale
from autonn.ops.index import is_basic
from autonn.transforms import batched_index  # noqa: F401 - it registers its forms
from autonn.transforms.batched import Batch
from autonn.transforms.batched_products import Summed
from autonn.transforms.graph import together
from autonn.transforms.running import protected
from autonn.transforms.structure import Function, Tree, leaves, leaves_like, rebuild, shape_of


def _leaves_vmap(*args: object) -> NoReturn:
    raise RuntimeError(
        "backward() cannot run inside vmap. For each row's gradient, use an.vmap(an.grad(f)). For "
        "their sum, call backward() on the result of vmap."
    )


_row = Op("row", _leaves_vmap, _leaves_vmap, complex=True)


def on_rows(
    batch: Batch,
    function: Function,
    args: Sequence[Tree],
    is_mapped: Sequence[bool],
    check: Callable[[Exception], None] = lambda error: None,
) -> tuple[Tree, list[bool]]:
    """`function` of the rows of the mapped `args`, and which leaves of that have a row axis.

    If it needs real rows it runs again in a loop, unless `check` raises for its error.
    """
    try:
        outcome = _all_at_once(batch, function, args, is_mapped)
    except Exception as error:
        check(error)
        if not (batch.needs_rows and batch.size):
            raise
    return _in_a_loop(batch.size, function, args, is_mapped) if batch.needs_rows else outcome


def _in_a_loop(
    size: int, function: Function, args: Sequence[Tree], is_mapped: Sequence[bool]
) -> tuple[Tree, list[bool]]:
    results = []
    for take in map(operator.itemgetter, range(size)):
        pairs = zip(args, is_mapped, strict=True)
        results.append(function(*(trees.map_leaves(take, x) if yes else x for x, yes in pairs)))
    rows = [leaves_like(results[0], result) or [] for result in results]
    if len({tuple(map(shape_of, row)) for row in rows}) > 1:
        raise ValueError(
            "The result of vmap's function has another shape for each row, so the rows cannot be "
            "stacked. In place of x[mask], use np.where(mask, x, 0)."
        )
    parts, differ = [], []
    for column in zip(*rows, strict=True):
        differ.append(any(part is not column[0] for part in column))
        parts.append(np.stack(column) if differ[-1] else column[0])
    return rebuild(results[0], parts), differ


def _all_at_once(
    batch: Batch, function: Function, args: Sequence[Tree], is_mapped: Sequence[bool]
) -> tuple[Tree, list[bool]]:
    rows = [_as_row(batch, x) if yes else x for x, yes in zip(args, is_mapped, strict=True)]
    with batch:
        tree = function(*rows)
        parts = leaves(tree)
        tracking = [part for part in parts if tracks(part)]
        nodes = history(together(tracking), batch.serial)[:-1] if tracking else []
        values = list(map(value_of, parts))  # a view is taken again on reading, so read it here
    whole = _whole_nodes(batch, nodes)
    were_batched = []
    for number, (part, value) in enumerate(zip(parts, values, strict=True)):
        node = whole.get(node_of(part)) if tracks(part) else None
        were_batched.append(node is not None or batch.owns(value))
        if node is not None:
            parts[number] = wrap(node.value, node)
        elif batch.owns(value) and not isinstance(part, Summed):
            data = batch.rows_of(value)
            parts[number] = wrap(data) if isinstance(part, Tensor) else data
    return rebuild(tree, parts), were_batched


def _as_row(batch: Batch, whole: Tree) -> Tree:
    if type(whole) is tuple:  # the results of one op
        return tuple(_as_row(batch, part) for part in whole)
    row: Any = batch.wrap(protected(value_of(whole)))
    if tracks(whole) and context.recording:
        return wrap(row, Node(row, True, _row, [node_of(whole)], [value_of(whole)], {}))
    return wrap(row) if isinstance(whole, Tensor) else row


def _whole_nodes(batch: Batch, nodes: list[Node]) -> dict[Node | None, Node]:
    """For each of `nodes` that differs from row to row, one that holds all rows."""
    whole: dict[Node | None, Node] = {}
    for node in nodes:
        if node.op is _row and batch.owns(node.value):
            whole[node] = node.sources[0]  # type: ignore[assignment]
        elif not whole.keys().isdisjoint(node.sources) or _holds(batch, node):
            whole[node] = _whole_node(batch, node, whole)
            whole[node].name = node.name
    return whole


def _holds(batch: Batch, node: Node) -> bool:
    return any(map(batch.owns, trees.leaves((node.value, node.inputs if node.op else ()))))


def _whole_node(batch: Batch, node: Node, whole: dict[Node | None, Node]) -> Node:
    value = trees.map_leaves(batch.rows_of, node.value)
    if node.op is None:
        return Node(value, node.tracks)
    settings = trees.leaves(node.params)
    has_rows = list(map(batch.owns, settings))
    # An elementwise op takes all rows as it is, unless it has shown that it needs single ones.
    needs_rows = node.op in batch.looped_ops or any(has_rows)
    broadcasts = node.op.kind == "elementwise" and not needs_rows
    sources, inputs, is_mapped = [], [], []
    for source, operand in zip(node.sources, node.inputs, strict=True):
        is_mapped.append(source in whole or batch.owns(operand))
        source = whole.get(source, source)
        if is_mapped[-1]:
            operand = source.value if source else batch.rows_of(operand)
            if broadcasts and operand.ndim < value.ndim:
                source, operand = _aligned(source, operand, value.ndim)
        sources.append(source)
        inputs.append(operand)
    if broadcasts or node.op is result:
        op = hadamard if node.op is scale else node.op  # its factor is no longer one number
        return Node(value, True, op, sources, inputs, node.params, node.scope)
    op = MappedOp(node.op, batch.size, sources, is_mapped + has_rows)
    params = trees.rebuild(node.params, (x.rows if batch.owns(x) else x for x in settings))
    return Node(value, True, op, sources, inputs, _shift_axes(op, params, 1), node.scope)


def _aligned(source: Node | None, operand: Array, rank: int) -> tuple[Node | None, Array]:
    """`operand` with new axes after its first, so that its rows meet those of the others."""
    shape = (len(operand), *[1] * (rank - operand.ndim), *operand.shape[1:])
    if not (source and source.tracks):
        return None, operand.reshape(shape)
    with Recording(True):
        reshaped = wrap(operand, source).reshape(shape)
    return node_of(reshaped), value_of(reshaped)


def _shift_axes(op: Op, params: Params, by: int) -> Params:
    """The engine reads the `axis` of an op that reduces, so that must count the row axis."""
    if op.kind != "reduces":
        return params
    return {**params, "axis": tuple(axis + by for axis in params["axis"])}


class MappedOp(Op):
    """`base` on each of `size` rows. `is_mapped` tells which operands and params have rows."""

    def __init__(
        self, base: Op, size: int, sources: list[Node | None], is_mapped: list[bool]
    ) -> None:
        self.base, self.size, self.is_mapped = base, size, is_mapped
        self.tracking = [i for i, source in enumerate(sources) if source and source.tracks]
        kind = None if base.kind == "elementwise" else base.kind
        options: Params = {"kind": kind, "complex": bool(base.complex)}
        if base.backward and not kind:
            super().__init__(base.name, self._forward, backward=self._joint_rule, **options)
        else:
            rules = (
                base.rules[i] and functools.partial(self._rule, i) for i in range(len(sources))
            )
            super().__init__(base.name, self._forward, *rules, **options)

    def _on_rows(
        self, batch: Batch, function: Function, args: Sequence[Tree], params: Params
    ) -> Tree:
        """`function(row of args, row of params)`, stacked. `args` may start with `g` and `out`."""
        params = _shift_axes(self, params, -1)
        whole = [*args, *trees.leaves(params)]
        is_mapped = [True] * (len(whole) - len(self.is_mapped)) + self.is_mapped

        def call(*row: Tree) -> Tree:
            return function(row[: len(args)], trees.rebuild(params, row[len(args) :]))

        tree, were_batched = on_rows(batch, call, whole, is_mapped)
        parts = zip(leaves(tree), were_batched, strict=True)
        return rebuild(tree, (x if yes else repeated(x, self.size) for x, yes in parts))

    def _forward(self, *operands: Value, **params: Tree) -> Tree:
        return self._on_rows(Batch(self.size), self.base.apply, operands, params)

    def _gradients(self, wanted: list[int], args: Sequence[Tree], params: Params) -> list[Tree]:
        """What one row sends to the `wanted` operands. The engine calls and checks the rules."""
        g, out, *operands = args
        sources = [Node(value_of(x), i in wanted) for i, x in enumerate(operands)]
        value = trees.map_leaves(value_of, out)
        node = Node(value, True, self.base, sources, [x.value for x in sources], params)
        is_recorded = any(isinstance(x, Tensor) for x in trees.leaves(tuple(args)))
        lift = (lambda node, g: (g, out, *operands)) if is_recorded else None
        found = dict(Rules(sources, g, lift).apply(node, g))
        return [found.get(source) for source in sources]

    def _joint_rule(self, *args: Tree, **params: Tree) -> tuple[Value | None, ...]:
        def row(args: Sequence[Tree], params: Params) -> list[Value | None]:
            return list(map(_dense, self._gradients(self.tracking, args, params), args[2:]))

        pairs = zip(
            self._on_rows(Batch(self.size), row, args, params), self.is_mapped, strict=False
        )
        return tuple(rows if yes or rows is None else rows.sum(0) for rows, yes in pairs)

    def _rule(self, position: int, /, *args: Tree, **params: Tree) -> Value | Sparse:
        batch, is_mapped, places = Batch(self.size), self.is_mapped[position], []

        def row(args: Sequence[Tree], params: Params) -> Value:
            gradient = self._gradients([position], args, params)[position]
            if type(gradient) is Sparse and (place := _whole_index(batch, gradient, is_mapped)):
                places.append(place)
                return gradient.values
            return _dense(gradient, args[2 + position])

        if not (is_mapped or self.kind or isinstance(args[0], Tensor)):
            with suppress(LookupError):  # the rule needs the rows of a product after all
                rows = self._on_rows(Batch(self.size, sums_products=True), row, args, params)
                return rows.total if type(rows) is Summed else rows.sum(0)
        rows = self._on_rows(batch, row, args, params)
        if places:
            return Sparse(rows, places[0])
        return rows if is_mapped else rows.sum(0)


def repeated(same: Value, size: int) -> Value:
    """The rows of a result that is the same in each."""
    return np.broadcast_to(same, (size, *np.shape(same)))


def _dense(gradient: Tree, operand: Value) -> Value:
    return add_up([gradient], value_of(operand)) if type(gradient) is Sparse else gradient


def _whole_index(batch: Batch, gradient: Sparse, is_mapped: bool) -> tuple[Tree, ...] | None:
    """Where the rows' sparse gradients lie in the whole operand, in the two common cases."""
    index: Tree = gradient.index
    parts = index if type(index) is tuple else (index,)
    if not batch.is_active:  # in a loop, each row may have an index of its own
        return None
    if is_mapped and is_basic(index) and not any(map(batch.owns, parts)):
        return (slice(None), *parts)
    is_lookup = not is_mapped and batch.owns(index) and index.dtype != bool  # as in an embedding
    return (index.rows,) if is_lookup else None
