"""The matrix product."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from autonn.core.dispatch import IMPLEMENTATIONS
from autonn.core.op import Op
from autonn.core.types import Params, Value
from autonn.ops.sparse import is_sparse, sparse_matmul


def _rows(x: Value) -> Value:
    """`x` as one matrix, so that a batch takes one product and not many and then their sum."""
    return x if x.ndim == 2 else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def _rows_times(x: Value, matrix: Value) -> Value:
    """`x @ matrix`, likewise."""
    if x.ndim > 2:
        return _rows_times(_rows(x), matrix).reshape(*x.shape[:-1], matrix.shape[1])
    # For a small layer dot is twice as quick. But by a single 0, it would turn NaN into 0.
    is_small = type(x) is type(matrix) is np.ndarray and 1 < x.size <= 4096 and matrix.size > 1
    return x.dot(matrix) if is_small else x @ matrix


def _left_rule(g: Value, out: Value, a: Value, b: Value) -> Value:
    if b.ndim == 1:
        return g[..., None] * b
    if a.ndim == 1:
        return (b @ g[..., None])[..., 0]
    return _rows_times(g, b.T) if b.ndim == 2 else g @ b.mT


def _right_rule(g: Value, out: Value, a: Value, b: Value) -> Value:
    if b.ndim == 1:
        return (g if g.ndim == 1 else g.reshape(g.size)) @ _rows(a)
    if b.ndim == 2:
        return _rows_times(_rows(a).T, _rows(g))
    return a[:, None] * g[..., None, :] if a.ndim == 1 else a.mT @ g


class _Matmul(Op):
    """Hands a product with a SciPy sparse matrix to the op for that."""

    def record(self, operands: Sequence[Any], params: Params) -> Any:
        if any(map(is_sparse, operands)):
            return sparse_matmul(*operands)
        return super().record(operands, params)

    def __call__(self, *operands: Any, **params: Any) -> Any:
        if any(map(is_sparse, operands)):
            return sparse_matmul(*operands, **params)
        return super().__call__(*operands, **params)


matmul = IMPLEMENTATIONS[np.matmul] = _Matmul(
    "matmul",
    np.matmul,
    _left_rule,
    _right_rule,
    hint="the first needs as many columns as the second has rows, and any leading axes must "
    "broadcast. Transpose or reshape one operand, or use * for an elementwise product.",
    complex="holomorphic",
)
matmul.__doc__ = """`matmul(a, b)` is `a @ b`, with NumPy's rules for vectors and batches.

Either one may be a constant SciPy sparse matrix.

>>> an.matmul(an.Tensor([1.0, 2.0]), [3.0, 4.0]).item()
11.0
"""
IMPLEMENTATIONS[np.linalg.matmul] = lambda x1, x2, /: matmul(x1, x2)

# x Wᵀ, for weights stored out × in. Its rules are two of the four equations of backpropagation.
matmul_transposed = Op(
    "matmul",
    lambda x, weight: _rows_times(x, weight.T),
    lambda g, out, x, weight: _rows_times(g, weight),
    lambda g, out, x, weight: _rows_times(_rows(g).T, _rows(x)),
    complex="holomorphic",
)
