"""A copy of a graph in which every node holds one array, so that no other file meets anything else.

A compiled `scan` and a `remat` are one node each, and are recorded again op by op. Any other op
with several results gets a node for each result. A guard that did nothing is left out.
"""

import numpy as np

from autonn.core.context import Recording, context
from autonn.core.node import Node, history
from autonn.core.op import Op, result
from autonn.core.tensor import Tensor, node_of, wrap
from autonn.core.types import Array, Rule
from autonn.core.values import Tracer
from autonn.transforms.loop_op import scan_op
from autonn.transforms.recompute import remat_op


class OneResult(Op):
    """The result at `index` of the op that made the node `whole`."""

    def __init__(self, whole: Node, index: int) -> None:
        assert whole.op
        self.whole, self.base, self.index = whole, whole.op, index
        rules = (self._for_one(rule) if rule else None for rule in whole.op.vjps)
        backward = self._for_one(whole.op.backward) if whole.op.backward else None
        super().__init__(
            whole.op.name, self._forward, *rules, backward=backward, complex=whole.op.complex
        )

    def _forward(self, *operands: Array, **params: object) -> Array:
        return self.base.forward(*operands, **params)[self.index]

    def _for_one(self, rule: Rule) -> Rule:
        """A rule is linear in `g`, so each result can send its gradient back by itself."""

        def for_one(g: Array, out: Array, *operands: Array, **params: object) -> object:
            outs = (
                self.base.apply(operands, params) if isinstance(out, Tracer) else self.whole.value
            )
            gs = [np.broadcast_to(x.dtype.type(0), x.shape) for x in outs]
            gs[self.index], outs = g, (*outs[: self.index], out, *outs[self.index + 1 :])
            return rule(tuple(gs), outs, *operands, **params)

        return for_one


def behind(roots: list[Node]) -> list[Node]:
    """The roots and all that they came from, oldest first."""
    return history(Node(None, tracks=False, sources=roots))[:-1]


def count_ops(nodes: list[Node]) -> int:
    """How many there will be at least, once they are unpacked."""
    loops = [node.params["body"] for node in nodes if node.op is scan_op]
    return sum(bool(node.op) for node in nodes) + sum(x.length * len(x.tape.entries) for x in loops)


def is_packed(node: Node) -> bool:
    return not isinstance(node.value, np.ndarray | np.generic) or _is_idle_guard(node)


def _is_idle_guard(node: Node) -> bool:
    """A factorisation's results pass through this op, which does nothing unless a value repeats."""
    is_guard = node.op and node.op.name == "no_slope_where" and node.sources[0]
    return bool(is_guard and not np.any(node.inputs[1]))


def are_siblings(first: Node, second: Node) -> bool:
    """Whether they are two results of one call."""
    a, b = first.op, second.op
    return isinstance(a, OneResult) and isinstance(b, OneResult) and a.whole is b.whole


def unpacked(nodes: list[Node]) -> dict[Node, Node]:
    """For each node, its copy. A leaf is its own. What was inside a loop may still be packed."""
    copies: dict[Node, Node] = {}
    results: dict[Node, list[Node]] = {}  # of each scan and remat
    for node in nodes:
        if node.op in (scan_op, remat_op):
            results[node] = _recorded_again(node, copies)
        elif node.op is result:
            copies[node] = _result(node, copies, results)
        elif _is_idle_guard(node) and node.sources[0]:
            copies[node] = copies[node.sources[0]]
        elif not isinstance(node.value, tuple):
            copies[node] = _copy(node, node.op, node.value, copies) if node.op else node
        if node in copies and copies[node].op and node.name:
            copies[node].name, copies[node].owner = node.name, node.owner
    return copies


def _copy(node: Node, op: Op, value: Array, copies: dict[Node, Node]) -> Node:
    # After an assignment into a large array, its earlier values are only worked out when read.
    sources = [source and copies[source] for source in node.sources]
    inputs = [x.value if x else given for x, given in zip(sources, node.inputs, strict=True)]
    array = value if isinstance(value, np.generic) else np.asarray(value)
    return Node(array, True, op, sources, inputs, node.params, node.scope)


def _result(node: Node, copies: dict[Node, Node], results: dict[Node, list[Node]]) -> Node:
    [whole], index = node.sources, node.params["index"]
    assert whole
    if whole in results:
        return results[whole][index]
    return _copy(whole, OneResult(whole, index), node.value, copies)


def _recorded_again(node: Node, copies: dict[Node, Node]) -> list[Node]:
    assert node.op
    operands = [
        wrap(copies[source].value, copies[source]) if source and source.tracks else given
        for source, given in zip(node.sources, node.inputs, strict=True)
    ]
    outer, context.scope = context.scope, node.scope
    try:
        with Recording(True), np.errstate(all="ignore"):
            tensors = node.op.forward(*operands, **node.params)
    finally:
        context.scope = outer
    return [node_of(x if isinstance(x, Tensor) else Tensor(x)) for x in tensors]
