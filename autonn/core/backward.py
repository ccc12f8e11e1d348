"""Backpropagation: the chain rule, applied once to every node. It names no particular op."""

from collections.abc import Iterator

import numpy as np

from autonn.core.context import context
from autonn.core.node import Node, history
from autonn.core.values import USUAL_TYPES, Array, as_array, unshared


def backpropagate(root: Node, seed: Array) -> Iterator[tuple[Node, Array]]:
    """Yield each node that a gradient reaches from `root`, with that gradient."""
    tracer = context.tracer
    pending = {root: seed}
    for node in reversed(history(root)):
        # Every use of this node is younger, and has already sent its share.
        gradient = pending.pop(node, None)
        if gradient is None:
            continue
        gradient.setflags(False)  # several nodes may hold it, so no rule may edit it
        yield node, gradient
        if node.op is None:
            continue
        for rule, source in zip(node.op.vjps, node.sources):  # noqa: B905 (strict is slow)
            if rule is None or source is None or not source.tracks:
                continue
            if tracer:
                rule = tracer.through(node.op, rule)
            share = rule(gradient, node.value, *node.inputs, **node.params)
            share = _fit(share, source.value, node.op.name)
            pending[source] = pending[source] + share if source in pending else share


def _fit(share: Array, operand: Array, op_name: str) -> Array:
    """Give what a rule returned the shape and dtype of its operand."""
    if type(share) not in USUAL_TYPES:
        if share is None:
            raise TypeError(f"A rule of {op_name} returned None. It must return the gradient.")
        share = as_array(share)
    if share.shape != operand.shape:
        share = _unbroadcast(share, operand, op_name)
    elif share.base is not None:
        share = unshared(share)
    return share if share.dtype is operand.dtype else share.astype(operand.dtype, copy=False)


def _unbroadcast(share: Array, operand: Array, op_name: str) -> Array:
    """Broadcasting uses an element many times, so its gradient is the sum over those uses."""
    shape, added = operand.shape, share.ndim - operand.ndim
    # NumPy adds rows one by one, so over many rows a float32 total would drift.
    dtype = np.float64 if share.size > 1000 * operand.size else None
    if share.shape[1:] == shape:  # the commonest case: a bias, added to every row
        return np.add.reduce(share, 0, dtype)
    if added >= 0 and all(n in (1, m) for n, m in zip(shape, share.shape[added:], strict=True)):
        stretched = (added + axis for axis, size in enumerate(shape) if size == 1)
        return np.add.reduce(share, (*range(added), *stretched), dtype).reshape(shape)
    if share.ndim == 0:  # the same for every element
        return share * np.ones(shape, share.dtype)
    raise ValueError(
        f"A rule of {op_name} returned shape {share.shape} for an operand of shape {shape}. "
        "It must return the operand's shape, or one that the operand broadcasts to."
    )
