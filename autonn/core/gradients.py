"""Adding up gradients. A value that is used several times gets a contribution from each use."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from autonn.core.dispatch import IMPLEMENTATIONS
from autonn.core.node import Node
from autonn.core.types import Array, Shape
from autonn.core.values import (
    USUAL_TYPES,
    as_array,
    as_scalar,
    copy_if_shared,
    freeze,
    make_read_only,
    ones,
    spread,
)

MOST_OVERLAP = 4  # sparse contributions wait until they take this many times the room of their sum


class Sparse(NamedTuple):
    """A gradient that is zero, but for `values` at `index`. The rule of an index returns one."""

    values: Any  # an array, or a tensor if the backward pass is being recorded
    index: Any


class Gradients:
    """For each node, the sum of the contributions that it has received in one backward pass."""

    def __init__(self, root: Node, seed: Array) -> None:
        self._dense = {root: freeze(seed)}  # several rules get each one, so none may edit it
        # These go into one array of zeros together, so that n slices cost O(n) and not O(n²).
        self._sparse: dict[Node, list[Sparse]] = {}

    def add(self, node: Node, contribution: Any) -> None:
        if type(contribution) is Sparse:
            self._add_sparse(node, contribution)
        elif node in self._dense:
            self._dense[node] = freeze(self._dense[node] + contribution)
        else:
            self._dense[node] = contribution

    def pop(self, node: Node) -> Array | None:
        """The node's whole gradient, or None if it has received nothing."""
        if node in self._sparse:
            return freeze(add_up(self._sparse.pop(node), node.value, self._dense.pop(node, None)))
        return self._dense.pop(node, None)

    def _add_sparse(self, node: Node, contribution: Sparse) -> None:
        waiting = self._sparse.setdefault(node, [])
        waiting.append(contribution)
        room = len(waiting) * contribution.values.size
        if type(node.value) is not tuple and room > MOST_OVERLAP * node.value.size:
            self.add(node, freeze(add_up(self._sparse.pop(node), node.value)))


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
    if type(gradient) not in USUAL_TYPES and not hasattr(gradient, "requires_grad"):
        if type(gradient) is Sparse:
            return gradient
        gradient = as_array(gradient)
    if gradient.shape != operand.shape:
        gradient = _unbroadcast(gradient, operand.shape, op_name)
    elif gradient.base is not None:
        gradient = copy_if_shared(gradient)
    if gradient.dtype is not operand.dtype:
        is_narrowed = gradient.dtype.kind == "c" and operand.dtype.kind != "c"
        gradient = np.real(gradient) if is_narrowed else gradient  # a real moves along one axis
        gradient = gradient.astype(operand.dtype, copy=False)
    if isinstance(gradient, ndarray):
        make_read_only(gradient)
    return gradient


def _unbroadcast(gradient: Array, shape: Shape, op_name: str) -> Array:
    """Broadcasting uses an element many times, so its gradient is the sum over those uses."""
    if gradient.ndim == 0:  # the same for every element, as for the operand of a sum
        return spread(as_scalar(gradient), shape)
    # NumPy adds rows one by one, so a total in low precision would drift over many rows.
    is_long = gradient.size > 1000 * math.prod(shape) or gradient.dtype.itemsize < 4
    dtype = np.promote_types(gradient.dtype, np.float64) if is_long else None
    added = gradient.ndim - len(shape)
    if added > 0 and gradient.shape[added:] == shape:  # as for a bias, which every row uses
        return _sum_of_rows(gradient, added, dtype)
    sizes = list(zip(range(added, gradient.ndim), shape, gradient.shape[added:], strict=False))
    if added < 0 or any(size not in (1, stretched) for _, size, stretched in sizes):
        raise ValueError(
            f"A rule of {op_name} returned shape {gradient.shape} for an operand of shape {shape}. "
            "It must return the operand's shape, or one that the operand broadcasts to."
        )
    axes = [axis for axis, size, stretched in sizes if size != stretched]
    return np.add.reduce(gradient, (*range(added), *axes), dtype).reshape(shape)


def _sum_of_rows(gradient: Array, axes: int, dtype: np.dtype[Any] | None) -> Array:
    if type(gradient) is ndarray and gradient.ndim == 2 and axes == 1 and dtype is None:
        return ones(len(gradient), gradient.dtype).dot(gradient)  # several times as fast as sum
    return np.add.reduce(gradient, tuple(range(axes)), dtype)
