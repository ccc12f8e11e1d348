"""Backpropagation: the chain rule, applied once to every node. It names no particular op."""

from collections.abc import Iterator

import numpy as np

from autonn.core.node import Node, history
from autonn.core.selection import unused_elements
from autonn.core.shares import Lift, Sparse, add_up, run_rule
from autonn.core.values import Array


def backpropagate(
    root: Node, seed: Array, nodes: list[Node] | None = None, lift: Lift | None = None
) -> Iterator[tuple[Node, Array]]:
    """Yield each node that a gradient reaches from `root`, with that gradient.

    `nodes` narrows the pass to a part of the history. With `lift`, the pass is itself recorded.
    """
    nodes = nodes or history(root)
    wanted = {node for node in nodes if node.tracks}
    pending = {root: seed}
    pieces: dict[Node, list[Sparse]] = {}
    masks = None
    for node in reversed(nodes):
        # Every use of this node is younger, and has already sent its share.
        gradient = pending.pop(node, None)
        if node in pieces:
            gradient = add_up(pieces.pop(node), node.value, gradient)
        if gradient is None:
            continue
        if isinstance(gradient, np.ndarray):
            gradient.setflags(write=False)  # several nodes may hold it, so no rule may edit it
        yield node, gradient
        op = node.op
        if op is None:
            continue
        if masks is None and op.kind == "selects":
            masks = unused_elements(nodes)
        for position, source in enumerate(node.sources):
            if source in wanted and op.vjps[position]:
                share = run_rule(node, position, gradient, lift, masks.get(node) if masks else None)
                if type(share) is Sparse:
                    pieces.setdefault(source, []).append(share)
                else:
                    pending[source] = pending[source] + share if source in pending else share
