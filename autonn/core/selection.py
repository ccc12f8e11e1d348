"""Which elements the result never used, because `where`, a maximum or an index left them out.

Their gradient is zero, but an elementwise rule may divide that by zero, as sqrt's does at 0, and
turn it into NaN. Taking 0 / 0 for 0 everywhere would hide true infinities, so we find out.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from autonn.core.context import context
from autonn.core.node import Node
from autonn.core.shares import Sparse, add_up, fit_to
from autonn.core.values import USUAL_TYPES, Array, spread

_MASKED = ("elementwise", "reduces")  # the kinds of op whose rules multiply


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
        if kind in _MASKED or (kind and uses and not uses.keys().isdisjoint(node.sources)):
            uses[node] = []
    masks: dict[Node, Array] = {}
    for node in reversed(nodes) if uses else ():
        if node.op is None:
            continue
        kind, unused = node.op.kind, _never_used(node, uses.pop(node, []))
        if unused is not None and kind in _MASKED:
            if kind == "reduces":
                shape = node.inputs[0].shape
                kept = [1 if i in node.params["axis"] else size for i, size in enumerate(shape)]
                unused = spread(unused.reshape(kept), shape)
            masks[node] = unused
        for position, source in enumerate(node.sources):
            if source not in uses or node.op.vjps[position] is None:
                continue
            if kind == "selects" or (kind and unused is not None):
                uses[source].append((node, position, unused))
            else:
                del uses[source]  # all of it is used
    return masks


def masked(rule: Callable[..., Array], unused: Array) -> Callable[..., Array]:
    def masked_rule(*arguments: Array, **params: Any) -> Array:
        with np.errstate(all="ignore"):  # it may well divide by zero where that does not count
            return np.where(unused, 0, rule(*arguments, **params))

    return masked_rule


def _never_used(node: Node, uses: list[tuple[Node, int, Array | None]]) -> Array | None:
    """The elements of `node` that none of `uses` reaches, or None if there are none."""
    pieces, total = [], None
    for user, position, unused in uses:
        op: Any = user.op
        shape, dtype = user.value.shape, user.value.dtype
        ones = spread(dtype.type(1), shape) if unused is None else (~unused).astype(dtype)
        if op.kind not in _MASKED:
            rule = op.vjps[position]
            rule = context.tracer.through(op, rule) if context.tracer else rule
            ones = rule(ones, user.value, *user.inputs, **user.params)
        count = fit_to(ones, node.value, op.name)
        if isinstance(count, Sparse):
            pieces.append(count)
        else:
            total = count if total is None else total + count
    if pieces:
        total = add_up(pieces, node.value, total)
    if total is None or (type(total) in USUAL_TYPES and np.count_nonzero(total) == total.size):
        return None
    return total == 0
