"""Which elements the result never used, because `where`, a maximum or an index left them out.

Their gradient is zero, but an elementwise rule may divide that by zero, as sqrt's does at 0, and
turn it into NaN. Taking 0 / 0 for 0 everywhere would hide true infinities, so we find out.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from autonn.core.context import context
from autonn.core.gradients import Sparse, add_up, fit_to
from autonn.core.node import Node
from autonn.core.types import Array
from autonn.core.values import USUAL_TYPES, spread

if TYPE_CHECKING:
    from autonn.core.op import Op

MULTIPLYING = ("elementwise", "reduces")  # the kinds of op whose rules can turn 0 into NaN
SELECTING = ("selects", "mixes")  # and those that can leave an element out


class Masks:
    """Gives the unused elements of one backward pass a gradient of exactly zero."""

    def __init__(self, nodes: list[Node], is_plain: bool) -> None:
        self.nodes = nodes
        self.is_plain = is_plain  # whether the rules run on arrays, whose values can be looked at
        self.at_risk: set[Node | None] = set()  # the nodes that may have unused elements

    def is_needed(self, node: Node, op: Op) -> bool:
        """Whether the node's rules might spoil an unused element. Ask for younger nodes first."""
        is_at_risk = node in self.at_risk
        if op.kind in SELECTING or (is_at_risk and op.kind):
            self.at_risk.update(node.sources)
        return is_at_risk and op.kind in MULTIPLYING

    @cached_property
    def unused(self) -> dict[Node, Array]:
        return unused_elements(self.nodes)

    def apply(self, node: Node, rule: Callable[..., Array], /, *args: Array, **params: Any) -> Any:
        if self.is_plain:  # most often nothing goes wrong, and then no mask is needed
            gradient = _quietly(rule, args, params)
            is_finite = np.isfinite(gradient) if type(gradient) in USUAL_TYPES else np.False_
            if np.count_nonzero(is_finite) == is_finite.size:
                return gradient
        if node not in self.unused:
            return rule(*args, **params)
        return np.where(self.unused[node], 0, _quietly(rule, args, params))


@np.errstate(all="ignore")  # a rule may well divide by zero where that does not count
def _quietly(rule: Callable[..., Array], args: Any, params: dict[str, Any]) -> Array:
    return rule(*args, **params)


def unused_elements(nodes: list[Node]) -> dict[Node, Array]:
    """A mask for each node of those kinds that has unused elements. `nodes` are oldest first.

    It is a backward pass of its own, which sends 1 for a used element and 0 for an unused one.
    In where(x > 0, sqrt(x), 0), the rule of `where` turns ones into zeros wherever x <= 0, and
    those zeros become the mask of the sqrt node.
    """
    # For each node that may yet have unused elements: the nodes that use it, with their masks.
    uses: dict[Node | None, list[tuple[Node, int, Array | None]]] = {}
    for node in nodes:  # only those matter whose elements lead straight to such a node
        kind = node.op and node.op.kind
        if kind in MULTIPLYING or (kind and uses and not uses.keys().isdisjoint(node.sources)):
            uses[node] = []
    masks: dict[Node, Array] = {}
    for node in reversed(nodes) if uses else ():
        if node.op is None:
            continue
        kind, unused = node.op.kind, _never_used(node, uses.pop(node, []))
        if unused is not None and kind in MULTIPLYING:
            if kind == "reduces":
                shape = node.inputs[0].shape
                kept = [1 if i in node.params["axis"] else size for i, size in enumerate(shape)]
                unused = spread(unused.reshape(kept), shape)
            masks[node] = unused
        for position, source in enumerate(node.sources):
            if source not in uses or node.op.rules[position] is None:
                continue
            if kind in SELECTING or (kind and unused is not None):
                uses[source].append((node, position, unused))
            else:
                del uses[source]  # all of it is used
    return masks


def _never_used(node: Node, uses: list[tuple[Node, int, Array | None]]) -> Array | None:
    """The elements of `node` that none of `uses` reaches, or None if there are none."""
    pieces, total = [], None
    for user, position, unused in uses:
        op: Any = user.op
        used = user.value.dtype.type(np.nan if op.kind == "mixes" else 1)  # NaN cannot cancel
        marks = spread(used, user.value.shape) if unused is None else np.where(unused, 0, used)
        if op.kind not in MULTIPLYING:
            rule = op.rules[position]
            rule = context.trace.through(op, rule) if context.trace else rule
            marks = rule(marks, user.value, *user.inputs, **user.params)
        marks = fit_to(marks, node.value, op.name)
        if isinstance(marks, Sparse):
            pieces.append(marks)
        else:
            total = marks if total is None else total + marks
    if pieces:
        total = add_up(pieces, node.value, total)
    if total is None or (type(total) in USUAL_TYPES and np.count_nonzero(total) == total.size):
        return None
    return total == 0
