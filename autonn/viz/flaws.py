"""Finding where a NaN or inf began."""

from typing import Literal, NamedTuple

import numpy as np

from autonn.core.node import Node
from autonn.core.shares import share
from autonn.core.values import Array
from autonn.viz.names import Names
from autonn.viz.recorded import Graph, op_name
from autonn.viz.summaries import is_finite, is_mask


class Flaw(NamedTuple):
    """`op` made `value`, was given it as `operand`, or sent it back to `operand`.

    With "sum", every rule gave a finite share, but their sum overflowed.
    """

    kind: Literal["made", "given", "rule", "sum"]
    op: Node
    value: Array
    operand: Node | None = None

    @property
    def word(self) -> str:
        return "NaN" if np.isnan(self.value).any() else "inf"


def forward_flaw(graph: Graph) -> Flaw | None:
    """The first op with a NaN or inf in its result. A mask of −inf counts only as a last resort."""
    masked = None
    for node in graph.ops:
        if is_finite(node.value):
            continue
        flawed = [x for x in graph.operands[node] if not is_finite(x.value)]
        given = [x for x in flawed if not x.op]
        flaw = Flaw("given", node, given[0].value, given[0]) if given else None
        if not (flawed and is_mask(node.value) and all(is_mask(x.value) for x in flawed)):
            return flaw or Flaw("made", node, node.value)
        masked = masked or flaw
    return None if is_finite(graph.root.value) else masked


def backward_flaw(graph: Graph) -> Flaw | None:
    """The first rule to spoil a gradient. The gradients that came before it are all finite."""
    gradients = graph.gradients
    spoilt = [node for node, gradient in gradients.items() if not is_finite(gradient)]
    # A share can be sent long before its operand's turn comes, so order by the sender.
    senders = {user for node in spoilt for user, _ in graph.uses[node]}
    for user in filter(senders.__contains__, gradients):
        if not is_finite(gradients[user]):
            break
        for position, operand in enumerate(graph.operands[user]):
            if operand in gradients and user.op and user.op.vjps[position]:
                with np.errstate(all="ignore"):
                    sent = share(user, position, gradients[user])
                # The engine drops what a rule makes of elements that the result never used.
                if (~np.isfinite(sent) & ~np.isfinite(gradients[operand])).any():
                    return Flaw("rule", user, sent, operand)
    if not spoilt:
        return None
    return Flaw("sum", graph.uses[spoilt[0]][0][0], gradients[spoilt[0]], spoilt[0])


def first_flaws(graph: Graph, backward: bool) -> list[Flaw]:
    """The forward flaw, and the backward one unless the forward one plainly caused it."""
    forward = forward_flaw(graph)
    wants_backward = backward and (not forward or is_finite(graph.root.value))
    return [flaw for flaw in (forward, wants_backward and backward_flaw(graph)) if flaw]


def headline(flaw: Flaw, names: Names) -> str:
    graph, op, operand = names.graph, op_name(flaw.op), flaw.operand or flaw.op
    if flaw.op.scope:
        op += f" in {graph.module_title(flaw.op.scope)}"
    operand_name = graph.parameter_path(operand) or str(names[operand]) or "a constant"
    return {
        "made": f"The first {flaw.word} is made by {op}, in the forward pass.",
        "given": f"The first {flaw.word} is in {operand_name}, before it enters {op}.",
        "rule": f"The first {flaw.word} in the backward pass is made by the rule of {op}.",
        "sum": f"The first {flaw.word} in the backward pass is a sum of gradients for "
        f"{operand_name}, which {op} uses.",
    }[flaw.kind]
