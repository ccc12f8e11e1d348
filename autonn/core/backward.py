"""Backpropagation: the chain rule, applied once to every node. It names no particular op.

docs/architecture.md has its bare form, without sparse shares, masks or the compiler's hook.
"""

from collections.abc import Iterator
from functools import partial

from numpy import ndarray

from autonn.core.context import context
from autonn.core.gradients import Lift, Sparse, add_up, fit_to
from autonn.core.node import Node, history
from autonn.core.selection import MULTIPLYING, SELECTING, Masks
from autonn.core.values import SCALAR_TYPES, Array, claimed

MOST_OVERLAP = 4  # sparse shares wait until they take this many times the room of their sum


def backpropagate(
    root: Node, seed: Array, nodes: list[Node] | None = None, lift: Lift | None = None
) -> Iterator[tuple[Node, Array]]:
    """Yield each node that a gradient reaches from `root`, with that gradient.

    `nodes` narrows the pass to a part of the history. With `lift`, the pass is itself recorded.
    """
    wanted = nodes and set(nodes)
    nodes = nodes or history(root)
    tracer = None if lift else context.trace
    pending = {root: seed}  # for each node, the sum of the shares that it has been sent
    pieces: dict[Node, list[Sparse]] = {}  # and its sparse shares, which are not added up yet
    suspects: set[Node | None] = set()  # the nodes of which some elements may be unused
    masks = None
    for node in reversed(nodes):
        # Every use of this node is younger, and has already sent its share.
        gradient = pending.pop(node, None)
        if pieces and node in pieces:
            gradient = add_up(pieces.pop(node), node.value, gradient)
        if gradient is None:
            continue
        if type(gradient) is ndarray or (tracer and isinstance(gradient, ndarray)):
            gradient.setflags(False)  # type: ignore[call-arg]  # no rule may edit what is shared
        yield node, gradient
        op = node.op
        if op is None:
            continue
        if op.kind in SELECTING or (suspects and op.kind and node in suspects):
            suspects.update(node.sources)
        arguments, position = (gradient, node.value, *node.inputs), -1
        for source in node.sources:
            position += 1  # by hand, since enumerate is slow beside a scalar op
            if source is None or not source.tracks or (wanted and source not in wanted):
                continue
            rule = op.vjps[position]
            if rule is None:
                continue
            if tracer:
                rule = tracer.through(op, rule)
            if suspects and node in suspects and op.kind in MULTIPLYING:
                masks = masks or Masks(nodes, is_plain=not (lift or tracer))
                rule = partial(masks.apply, node, rule)
            if lift:
                arguments = lift(node, gradient)
            # The chain rule: this line, and the sum at the end.
            share = rule(*arguments, **node.params) if node.params else rule(*arguments)
            # A scalar of its operand's own type fits already.
            if type(share) not in SCALAR_TYPES or type(share) is not type(source.value):
                share = claimed(share)
                share = fit_to(share, source.value, op.name)
                if type(share) is Sparse:
                    waiting = pieces.setdefault(source, [])
                    waiting.append(share)
                    if len(waiting) * share.values.size <= MOST_OVERLAP * source.value.size:
                        continue
                    share = add_up(pieces.pop(source), source.value)
            pending[source] = pending[source] + share if source in pending else share
