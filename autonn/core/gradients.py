"""Adding up gradients. A value that is used several times gets a contribution from each use."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from autonn.core.dispatch import IMPLEMENTATIONS
from autonn.core.node import Node
from autonn.core.types import Array, Shape
from autonn.core.values import Tracer, as_array, as_scalar, copy_if_shared, spread

MOST_OVERLAP = 4  # sparse contributions wait until they take this many times the room of their sum


class Sparse(NamedTuple):
    """A gradient that is zero, but for `values` at `index`. The rule of an index returns one."""

    values: Array
    index: Any


class Gradients:
    """For each node, the sum of the contributions that it has received in one backward pass."""

    def __init__(self, root: Node, seed: Array) -> None:
        self._dense = {root: seed}
        # These go into one array of zeros together, so that n slices cost O(n) and not O(n²).
        self._sparse: dict[Node, list[Sparse]] = {}

    def add(self, node: Node, contribution: Array | Sparse) -> None:
        if type(contribution) is Sparse:
            waiting = self._sparse.setdefault(node, [])
            waiting.append(contribution)
            room = len(waiting) * contribution.values.size
            if type(node.value) is tuple or room <= MOST_OVERLAP * node.value.size:
                return
            contribution = add_up(self._sparse.pop(node), node.value)
        dense = self._dense
        dense[node] = dense[node] + contribution if node in dense else contribution  # type: ignore[assignment]

    def pop(self, node: Node) -> Array | None:
        """The node's whole gradient, or None if it has received nothing."""
        gradient = self._dense.pop(node, None)
        if node in self._sparse:
            gradient = add_up(self._sparse.pop(node), node.value, gradient)
        if isinstance(gradient, ndarray):
            gradient.setflags(False)  # several rules get it, so none of them may edit it
        return gradient


def add_up(pieces: list[Sparse], operand: Any, rest: Array | None = None) -> Any:
    """The sum of an operand's sparse contributions, and of the `rest` of its gradient."""
    if type(operand) is tuple:
        return _for_each_result(pieces, operand)
    total = IMPLEMENTATIONS[Sparse](pieces, operand.shape)  # in ops/index.py
    return total if rest is None else rest + total


def _for_each_result(pieces: list[Sparse], results: tuple[Array, ...]) -> tuple[Array, ...]:
    """The gradient of an op with several results is a tuple, with zeros for those never used."""
    used: dict[int, Array] = {}
    for values, index in pieces:
        used[index] = used[index] + values if index in used else values
    return tuple(
        used[index] if index in used else np.broadcast_to(result.dtype.type(0), result.shape)
        for index, result in enumerate(results)
    )


def fit_to(gradient: Any, operand: Array, op_name: str) -> Any:
    """Give what a rule returned the shape and dtype of its operand."""
    if type(gradient) is Sparse:
        return gradient
    if not (isinstance(gradient, np.generic | Tracer) or hasattr(gradient, "requires_grad")):
        gradient = as_array(gradient)
    if gradient.shape != operand.shape:
        gradient = _unbroadcast(gradient, operand.shape, op_name)
    elif gradient.base is not None:
        gradient = copy_if_shared(gradient)
    if gradient.dtype is operand.dtype:
        return gradient
    if gradient.dtype.kind == "c" and operand.dtype.kind != "c":
        gradient = np.real(gradient)  # a real operand can only move along the real axis
    return gradient.astype(operand.dtype, copy=False)


def _unbroadcast(gradient: Array, shape: Shape, op_name: str) -> Array:
    """Broadcasting uses an element many times, so its gradient is the sum over those uses."""
    if gradient.ndim == 0:  # the same for every element, as for the operand of a sum
        return spread(as_scalar(gradient), shape)
    added = gradient.ndim - len(shape)
    sizes = zip(shape, gradient.shape[added:], strict=True)
    if added < 0 or not all(size in (1, stretched) for size, stretched in sizes):
        raise ValueError(
            f"A rule of {op_name} returned shape {gradient.shape} for an operand of shape {shape}. "
            "It must return the operand's shape, or one that the operand broadcasts to."
        )
    axes = [axis for axis, size in enumerate(shape, added) if size != gradient.shape[axis]]
    return _summed(gradient, (*range(added), *axes), shape)


def _summed(gradient: Array, axes: tuple[int, ...], shape: Shape) -> Array:
    # NumPy adds rows one by one, so a total in low precision would drift over many rows.
    is_long = gradient.size > 1000 * math.prod(shape) or gradient.dtype == np.float16
    dtype = np.promote_types(gradient.dtype, np.float64) if is_long else None
    total = np.add.reduce(gradient, axes, dtype)
    return total if total.shape == shape else total.reshape(shape)
