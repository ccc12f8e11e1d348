"""Finding where a NaN or inf began."""

import itertools
from typing import Literal, NamedTuple

import numpy as np

from autonn.core.node import Node
from autonn.core.shares import share
from autonn.core.values import Array
from autonn.viz.names import Names
from autonn.viz.recorded import Graph, op_name
from autonn.viz.summaries import is_finite, is_mask

HARMLESS = "It reaches neither the result nor the gradient of any parameter."


class Flaw(NamedTuple):
    """`op` made `value`, was given it as `operand`, or sent it back to `operand`.

    With "sum", every rule gave a finite share, but their sum overflowed.
    """

    kind: Literal["made", "given", "rule", "sum"]
    op: Node
    value: Array
    operand: Node | None = None
    is_first: bool = True

    @property
    def word(self) -> str:
        return "NaN" if np.isnan(self.value).any() else "inf"


def first_flaws(graph: Graph, backward: bool) -> list[Flaw]:
    """The first flaw of all, and then the one that does the harm, if that is another."""
    spoilt = [node for node in graph.ops if not is_finite(node.value)]
    first = _forward_flaw(graph, spoilt)
    if is_finite(graph.root.value):
        later = _backward_flaw(graph) if backward else None
        return [flaw for flaw in (first, later) if flaw]
    harmful = {graph.root}
    for node in reversed(spoilt):
        harmful.update(graph.operands[node] if node in harmful else ())
    trail = [node for node in spoilt if node in harmful]
    cause = _forward_flaw(graph, trail) or (_flaw_at(graph, trail[0]) if trail else None)
    if first and cause and first.op is not cause.op:
        return [first, cause._replace(is_first=False)]
    return [cause] if cause else []


def is_harmless(graph: Graph) -> bool:
    ends = [graph.root.value, *(graph.gradients.get(leaf, 0.0) for leaf in graph.leaves)]
    return all(map(is_finite, ends))


def _forward_flaw(graph: Graph, spoilt: list[Node]) -> Flaw | None:
    """At the first of these ops that does more than pass on a mask of −inf."""
    for node in spoilt:
        flawed = [x for x in graph.operands[node] if not is_finite(x.value)]
        if not (flawed and all(is_mask(x.value) for x in (node, *flawed))):
            return _flaw_at(graph, node)
    return None


def _flaw_at(graph: Graph, node: Node) -> Flaw:
    given = [x for x in graph.operands[node] if not x.op and not is_finite(x.value)]
    return (
        Flaw("given", node, given[0].value, given[0]) if given else Flaw("made", node, node.value)
    )


def _backward_flaw(graph: Graph) -> Flaw | None:
    """The first rule whose NaN or inf goes on to reach a leaf."""
    gradients = graph.gradients
    spoilt: dict[Node, None] = {}  # oldest first
    for node in reversed(gradients):
        leads_on = not node.op or any(x in spoilt for x in graph.operands[node])
        if leads_on and not is_finite(gradients[node]):
            spoilt[node] = None
    if not spoilt:
        return None
    # A share can be sent long before its operand's turn comes, so go by the order of the senders.
    for user in itertools.takewhile(lambda node: node not in spoilt, gradients):
        for position, operand in enumerate(graph.operands.get(user, ())):
            if operand in spoilt and user.op and user.op.vjps[position]:
                with np.errstate(all="ignore"):
                    sent = share(user, position, gradients[user])
                # The engine drops what a rule makes of elements that the result never used.
                if (~np.isfinite(sent) & ~np.isfinite(gradients[operand])).any():
                    return Flaw("rule", user, sent, operand)
    node = next(reversed(spoilt))
    return Flaw("sum", graph.first_user(node), gradients[node], node)


def headline(flaw: Flaw, names: Names) -> str:
    graph, op, operand = names.graph, op_name(flaw.op), flaw.operand or flaw.op
    if flaw.op.scope:
        op += f" in {graph.module_title(flaw.op.scope)}"
    operand_name = graph.parameter_path(operand) or str(names[operand]) or "a constant"
    start = (
        f"The first {flaw.word}" if flaw.is_first else f"The {flaw.word} that reaches the result"
    )
    return {
        "made": f"{start} is made by {op}, in the forward pass.",
        "given": f"{start} is in {operand_name}, before it enters {op}.",
        "rule": f"{start} in the backward pass is made by the rule of {op}.",
        "sum": f"{start} in the backward pass is a sum of gradients for {operand_name}.",
    }[flaw.kind]
