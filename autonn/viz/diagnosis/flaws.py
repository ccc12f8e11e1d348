"""Finding where a NaN or inf began."""

import itertools
from typing import Literal, NamedTuple

import numpy as np

from autonn.core.node import Node
from autonn.core.rules import operand_gradient
from autonn.core.selection import unused_elements
from autonn.core.types import Array
from autonn.viz.graph.names import Names
from autonn.viz.graph.recorded import Graph, op_name
from autonn.viz.graph.summaries import is_finite

_MASKING = ("where", "maximum", "minimum", "clip")  # ops that are given an inf on purpose


class Flaw(NamedTuple):
    """`op` made `value`, was given it as `operand`, or sent it back to `operand`.

    With "sum", every rule gave a finite gradient, but their sum overflowed. `acquittal` says why
    this flaw is not the one to mend.
    """

    kind: Literal["made", "given", "rule", "sum"]
    op: Node
    value: Array
    operand: Node | None = None
    is_first: bool = True
    acquittal: str = ""

    @property
    def word(self) -> str:
        return "NaN" if np.isnan(self.value).any() else "inf"


def first_flaws(graph: Graph, backward: bool) -> list[Flaw]:
    """The first flaw of all, and then the one that does the harm, if that is another."""
    spoilt = [node for node in graph.ops if not is_finite(node.value)]
    first, used = _forward_flaw(graph, spoilt), _with_used_flaws(graph, spoilt)
    if is_finite(graph.root.value):
        cause = _backward_flaw(graph) if backward else None
    else:
        cause = _cause_of_result(graph, used)
        if not first or first.op is cause.op:
            return [cause]
        cause = cause._replace(is_first=False)
    if first and backward and not cause:
        words = "It reaches neither the result nor the gradient of any parameter."
        first = first._replace(acquittal=words)
    elif first and first.op not in used:
        first = first._replace(acquittal="It does not reach the result.")
    return [flaw for flaw in (first, cause) if flaw]


def culprit(flaws: list[Flaw]) -> Node | None:
    """The op to look at: the first whose flaw does harm, or else the first with one."""
    return min(flaws, key=lambda flaw: bool(flaw.acquittal)).op if flaws else None


def _with_used_flaws(graph: Graph, spoilt: list[Node]) -> list[Node]:
    """Those that have a NaN or inf in an element that no `where` or index leaves out."""
    with np.errstate(all="ignore"):
        unused = unused_elements(graph.nodes) if spoilt else {}

    def is_left_out(node: Node) -> bool:
        is_known = node in unused and node.op and node.op.kind == "elementwise"
        return bool(is_known and np.all(np.isfinite(node.value) | unused[node]))

    return [node for node in spoilt if not is_left_out(node)]


def _cause_of_result(graph: Graph, spoilt: list[Node]) -> Flaw:
    """The start of an unbroken trail of flaws that ends in the result."""
    if not graph.ops:
        return Flaw("given", graph.root, graph.root.value, graph.root)
    harmful = {graph.root}
    for node in reversed(spoilt):
        harmful.update(graph.operands[node] if node in harmful else ())
    trail = [node for node in spoilt if node in harmful]
    return _forward_flaw(graph, trail) or _flaw_at(graph, trail[0])


def _forward_flaw(graph: Graph, spoilt: list[Node]) -> Flaw | None:
    """At the first of these ops that does more than apply a mask of inf, or pass one on."""

    def is_mask(operand: Node, user: Node) -> bool:
        is_added = op_name(user) == "add" and np.all(operand.value < np.inf)
        is_margin = op_name(user) == "concatenate" and np.all(operand.value == -np.inf)  # np.pad
        is_meant = is_added or is_margin or op_name(user) in _MASKING
        return bool(operand.op or (is_meant and not operand.tracks))

    for node in spoilt:
        flawed = [x for x in graph.operands[node] if not is_finite(x.value)]
        is_padded = op_name(node) == "pad"  # max pooling asks for a margin of −inf
        is_masked = (flawed or is_padded) and all(is_mask(x, node) for x in flawed)
        if not is_masked or np.isnan(node.value).any():
            return _flaw_at(graph, node)
        if node.op and node.op.kind == "elementwise":
            passed_on = sum(np.isinf(x.value) for x in flawed)
            if np.any(np.isinf(node.value) & (passed_on == 0)):
                return Flaw("made", node, node.value)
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
    # A gradient can be sent long before its operand's turn comes, so go by the senders' order.
    for user in itertools.takewhile(lambda node: node not in spoilt, gradients):
        for position, operand in enumerate(graph.operands.get(user, ())):
            if operand in spoilt and user.op and user.op.rules[position]:
                with np.errstate(all="ignore"):
                    sent = operand_gradient(user, position, gradients[user])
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
        "given": f"{start} is in {operand_name}{f', before it enters {op}' * bool(op)}.",
        "rule": f"{start} in the backward pass is made by the rule of {op}.",
        "sum": f"{start} in the backward pass is a sum of gradients for {operand_name}.",
    }[flaw.kind]
