"""Calling a function on batched rows, so that its result is on an ordinary graph.

While the function runs, its nodes hold `Batched` values, and a `grad` inside it sees one row.
Afterwards each of those nodes is replaced by one that holds the whole batch, and whose op is the
old op mapped over the rows.
"""

import functools
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn

import numpy as np

from autonn.core import trees
from autonn.core.context import Recording, context
from autonn.core.gradients import Sparse, add_up, fit_to
from autonn.core.node import Node, history, next_serial
from autonn.core.op import Op, result
from autonn.core.tensor import Tensor, node_of, tracks, value_of, wrap
from autonn.core.types import Params
from autonn.ops.index import is_basic
from autonn.transforms import batched_index  # noqa: F401 - it registers its forms
from autonn.transforms.batched import Batch, Batched
from autonn.transforms.batched_products import Summed
from autonn.transforms.graph import together
from autonn.transforms.running import protected
from autonn.transforms.structure import Function, Tree, leaves, rebuild


def _leaves_vmap(*args: object) -> NoReturn:
    raise RuntimeError(
        "backward() cannot run inside vmap. For each row's gradient, use an.vmap(an.grad(f)). For "
        "their sum, call backward() on the result of vmap."
    )


_row = Op("row", _leaves_vmap, _leaves_vmap, complex=True)


def on_rows(
    batch: Batch, function: Function, args: Sequence[Any], is_mapped: Sequence[bool]
) -> tuple[Tree, list[bool]]:
    """`function` of the rows of the mapped `args`, and which leaves of that have a row axis."""
    start = next_serial()
    rows = [_as_row(batch, x) if yes else x for x, yes in zip(args, is_mapped, strict=True)]
    with batch:
        tree = function(*rows)
        parts = leaves(tree)
        tracking = [part for part in parts if tracks(part)]
        nodes = history(together(tracking), start)[:-1] if tracking else []
        values = list(map(value_of, parts))  # a view is taken again on reading, so read it here
    whole = _whole_nodes(batch, nodes)
    were_batched = []
    for number, (part, value) in enumerate(zip(parts, values, strict=True)):
        node = whole.get(node_of(part)) if tracks(part) else None
        were_batched.append(node is not None or batch.owns(value))
        if node is not None:
            parts[number] = wrap(node.value, node)
        elif batch.owns(value) and not isinstance(value, Summed):
            parts[number] = wrap(value.data) if isinstance(part, Tensor) else value.data
    return rebuild(tree, parts), were_batched


def _as_row(batch: Batch, whole: Any) -> Any:
    if type(whole) is tuple:  # the results of one op
        return tuple(_as_row(batch, part) for part in whole)
    row = Batched(batch, protected(value_of(whole)))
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
    value = trees.map_leaves(batch.data, node.value)
    if node.op is None:
        return Node(value, node.tracks)
    sources, inputs, is_mapped = [], [], []
    for source, operand in zip(node.sources, node.inputs, strict=True):
        is_mapped.append(source in whole or batch.owns(operand))
        source = whole.get(source, source)
        if is_mapped[-1]:
            operand = source.value if source else operand.data
            if node.op.kind == "elementwise" and operand.ndim < value.ndim:
                source, operand = _aligned(source, operand, value.ndim)
        sources.append(source)
        inputs.append(operand)
    if node.op is result:
        return Node(value, True, result, sources, inputs, node.params, node.scope)
    settings = trees.leaves(node.params)
    op = MappedOp(node.op, batch.size, len(inputs), is_mapped + list(map(batch.owns, settings)))
    params = trees.rebuild(node.params, (x.data if batch.owns(x) else x for x in settings))
    return Node(value, True, op, sources, inputs, _shift_axes(op, params, 1), node.scope)


def _aligned(source: Node | None, operand: Any, rank: int) -> tuple[Node | None, Any]:
    """An elementwise op stays one only if its operands broadcast with their rows in place."""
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

    def __init__(self, base: Op, size: int, count: int, is_mapped: list[bool]) -> None:
        self.base, self.size, self.is_mapped = base, size, is_mapped
        options: Params = {"kind": base.kind, "complex": base.complex}
        if base.backward and not base.kind:
            super().__init__(base.name, self._forward, backward=self._joint_rule, **options)
        else:
            rules = (base.rules[i] and functools.partial(self._rule, i) for i in range(count))
            super().__init__(base.name, self._forward, *rules, **options)

    def _on_rows(
        self, batch: Batch, function: Function, results: Any, operands: Any, params: Params
    ) -> Tree:
        """`function(*results, *operands, **params)` for each row, with a row axis on each leaf."""
        params = _shift_axes(self, params, -1)
        count = len(results) + len(operands)
        args = [*results, *operands, *trees.leaves(params)]
        is_mapped = [True] * len(results) + self.is_mapped

        def call(*row: Any) -> Tree:
            return function(*row[:count], **trees.rebuild(params, row[count:]))

        try:
            tree, were_batched = on_rows(batch, call, args, is_mapped)
        except Exception:
            if not batch.needs_rows:
                raise
        if batch.needs_rows:  # a rule that was given tensors, and branched on them
            pairs = list(zip(args, is_mapped, strict=True))
            rows = [
                call(*(trees.map_leaves(lambda x: x[row], x) if yes else x for x, yes in pairs))  # noqa: B023
                for row in range(self.size)
            ]
            return rebuild(rows[0], map(np.stack, zip(*map(leaves, rows), strict=True)))
        parts = zip(leaves(tree), were_batched, strict=True)
        return rebuild(
            tree, (x if yes else np.broadcast_to(x, (self.size, *np.shape(x))) for x, yes in parts)
        )

    def _forward(self, *operands: Any, **params: Any) -> Tree:
        def row(*operands: Any, **params: Any) -> Tree:
            return self.base.apply(operands, params)

        return self._on_rows(Batch(self.size), row, (), operands, params)

    def _call(self, rule: Function, *args: Any, **params: Any) -> Tree:
        """A rule of the base op, called as the engine would call it."""
        has_tensors = any(isinstance(x, Tensor) for x in trees.leaves(args))
        if context.trace and not has_tensors:
            rule = context.trace.through(self.base, rule)
        return rule(*args, **params)

    def _fitted(self, gradient: Any, operand: Any) -> Any:
        gradient = fit_to(gradient, value_of(operand), self.name)
        return add_up([gradient], value_of(operand)) if type(gradient) is Sparse else gradient

    def _joint_rule(self, g: Any, out: Any, *operands: Any, **params: Any) -> list[Any]:
        def row(g: Any, out: Any, *operands: Any, **params: Any) -> list[Any]:
            gradients = self._call(self.base.backward, g, out, *operands, **params)
            return [
                self._fitted(gradient, operand) if _takes(gradient, operand) else None
                for gradient, operand in zip(gradients, operands, strict=True)
            ]

        rows = self._on_rows(Batch(self.size), row, (g, out), operands, params)
        pairs = zip(rows, self.is_mapped, strict=False)
        return [x if yes or x is None else x.sum(0) for x, yes in pairs]

    def _rule(self, position: int, g: Any, out: Any, *operands: Any, **params: Any) -> Any:
        is_mapped, places = self.is_mapped[position], []

        def row(g: Any, out: Any, *operands: Any, **params: Any) -> Any:
            operand = operands[position]
            gradient = self._call(self.base.rules[position], g, out, *operands, **params)
            if type(gradient) is Sparse and is_mapped and _is_shared_slice(gradient.index):
                index = gradient.index if type(gradient.index) is tuple else (gradient.index,)
                places.append((slice(None), *index))
            elif type(gradient) is Sparse and not is_mapped and _is_lookup(gradient.index):
                places.append(gradient.index.data)
            elif self.kind == "elementwise" and np.ndim(gradient):  # the engine may mask it first
                return np.expand_dims(gradient, tuple(range(out.ndim - gradient.ndim)))
            else:
                return self._fitted(gradient, operand)
            return gradient.values

        if not (is_mapped or self.kind or isinstance(g, Tensor)):
            with suppress(LookupError):  # the rule needs the rows of a product after all
                rows = self._on_rows(
                    Batch(self.size, sums_products=True), row, (g, out), operands, params
                )
                return rows.total if isinstance(rows, Summed) else rows.sum(0)
        rows = self._on_rows(Batch(self.size), row, (g, out), operands, params)
        if places:
            return Sparse(rows, places[0])
        if self.kind == "elementwise":
            return (
                rows
                if is_mapped
                else np.expand_dims(rows, tuple(range(1, 1 + out.ndim - rows.ndim)))
            )
        return rows if is_mapped else rows.sum(0)


def _takes(gradient: Any, operand: Any) -> bool:
    return gradient is not None and hasattr(operand, "dtype") and operand.dtype.kind in "fc"


def _is_shared_slice(index: Any) -> bool:
    return is_basic(index) and not any(map(context.trace.owns, trees.leaves(index)))


def _is_lookup(index: Any) -> bool:
    """Whether each row has integers of its own as its index, as in an embedding."""
    return context.trace.owns(index) and index.dtype != bool
