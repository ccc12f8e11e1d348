"""The matrix product."""

import math

import numpy as np

from autonn.core.dispatch import implements
from autonn.core.op import Op
from autonn.core.values import Array


def _left_rule(g: Array, out: Array, a: Array, b: Array) -> Array:
    if b.ndim == 1:
        return g[..., None] * b
    if a.ndim == 1:
        return (b @ g[..., None])[..., 0]
    return g @ b.mT


def _right_rule(g: Array, out: Array, a: Array, b: Array) -> Array:
    if a.ndim == 1:
        return a * g if b.ndim == 1 else a[:, None] * g[..., None, :]
    if a.ndim > 2 and b.ndim <= 2:
        # One product over all the rows, in place of a product per batch and then their sum.
        rows = math.prod(a.shape[:-1])
        a, g = a.reshape(rows, a.shape[-1]), g.reshape(rows, *b.shape[1:])
    return a.mT @ g


matmul = implements(np.matmul)(
    Op(
        "matmul",
        np.matmul,
        _left_rule,
        _right_rule,
        hint="the first needs as many columns as the second has rows, and any leading axes must "
        "broadcast. Transpose or reshape one operand, or use * for an elementwise product.",
    )
)
matmul.__doc__ = "`matmul(a, b)` is `a @ b`, with NumPy's rules for vectors and batches."
