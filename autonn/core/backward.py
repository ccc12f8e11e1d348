"""Backpropagation: the chain rule, applied once to every node. It names no particular op."""

from collections.abc import Iterator

from autonn.core.gradients import Gradients
from autonn.core.node import Node, history
from autonn.core.rules import Lift, Rules
from autonn.core.types import Array


def backpropagate(
    root: Node, seed: Array, nodes: list[Node] | None = None, lift: Lift | None = None
) -> Iterator[tuple[Node, Array]]:
    """Yield each node that a gradient reaches from `root`, with that gradient.

    `nodes` narrows the pass to a part of the history. With `lift`, the pass is itself recorded.
    """
    nodes = nodes or history(root)
    gradients, rules = Gradients(root, seed), Rules(nodes, seed, lift)
    for node in reversed(nodes):
        # Every use of this node is younger than it, so its gradient is complete by now.
        gradient = gradients.pop(node)
        if gradient is None:
            continue
        yield node, gradient
        for source, contribution in rules.apply(node, gradient):
            gradients.add(source, contribution)
