"""A share: what one rule of one node adds to the gradient of one operand."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from autonn.core.dispatch import IMPLEMENTATIONS
from autonn.core.node import Node
from autonn.core.values import (
    FLOAT_DTYPES,
    USUAL_TYPES,
    Array,
    as_array,
    ones,
    quickest,
    spread,
    unshared,
)

# From a node and its gradient to the arguments of its rules, as tensors that record what they do.
Lift = Callable[[Node, Any], Any]


class Sparse(NamedTuple):
    """A share that is zero, but for `values` at `index`. Many of them can fill one array."""

    values: Array
    index: Any


def add_up(pieces: list[Sparse], operand: Array, rest: Array | None = None) -> Array:
    """The sum of an operand's sparse shares, and of the `rest` of its gradient."""
    total = IMPLEMENTATIONS[Sparse](pieces, operand.shape)  # in ops/index.py
    return total if rest is None else rest + total


def share(node: Node, position: int, gradient: Array, lift: Lift | None = None) -> Array:
    """What the operand at `position` gets from `gradient`, in its own shape and dtype."""
    op: Any = node.op
    arguments = lift(node, gradient) if lift else (gradient, node.value, *node.inputs)
    operand = node.inputs[position]
    result = fit_to(op.vjps[position](*arguments, **node.params), operand, op.name)
    return add_up([result], operand) if type(result) is Sparse else result


def fit_to(result: Array, operand: Array, op_name: str) -> Array | Sparse:
    """Give what a rule returned the shape and dtype of its operand."""
    if type(result) not in USUAL_TYPES and not hasattr(result, "requires_grad"):
        if type(result) is Sparse:
            return result
        if result is None:
            raise TypeError(f"A rule of {op_name} returned None. It must return the gradient.")
        result = as_array(result)
    if result.shape != operand.shape:
        result = _unbroadcast(result, operand, op_name)
    elif result.base is not None:
        result = unshared(result)
    return result if result.dtype is operand.dtype else result.astype(operand.dtype, copy=False)


def _unbroadcast(result: Array, operand: Array, op_name: str) -> Array:
    """Broadcasting uses an element many times, so its gradient is the sum over those uses."""
    shape = operand.shape
    if result.ndim == 0:  # the same for every element
        return spread(quickest(result), shape)
    # NumPy adds rows one by one, so over many rows a float32 total would drift.
    dtype = np.float64 if result.size > 1000 * operand.size else None
    is_plain = type(result) is ndarray and result.dtype in FLOAT_DTYPES and dtype is None
    if is_plain and result.shape[-1:] == shape and shape[0]:
        rows = result if result.ndim == 2 else result.reshape(-1, shape[0])
        return ones(len(rows), rows.dtype).dot(rows)  # the commonest case: a bias
    added = result.ndim - operand.ndim
    if added >= 0 and all(n in (1, m) for n, m in zip(shape, result.shape[added:], strict=True)):
        stretched = (axis for axis, size in enumerate(shape, added) if size != result.shape[axis])
        total = np.add.reduce(result, (*range(added), *stretched), dtype)
        return total if total.shape == shape else total.reshape(shape)
    raise ValueError(
        f"A rule of {op_name} returned shape {result.shape} for an operand of shape {shape}. "
        "It must return the operand's shape, or one that the operand broadcasts to."
    )
