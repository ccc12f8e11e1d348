"""The matrix product."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from autonn.core.dispatch import implements
from autonn.core.op import Op
from autonn.core.types import Params
from autonn.core.values import Array
from autonn.ops.sparse import is_sparse, sparse_matmul


def _rows(x: Array) -> Array:
    """`x` as one matrix, so that a batch takes one product and not many and then their sum."""
    return x if x.ndim == 2 else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def _rows_times(x: Array, matrix: Array) -> Array:
    """`x @ matrix`, by the quickest way that plain arrays have."""
    if type(x) is not ndarray or type(matrix) is not ndarray:
        return x @ matrix
    if x.ndim > 2:
        return _rows_times(_rows(x), matrix).reshape(x.shape[:-1] + matrix.shape[1:])
    if x.size == 1 or matrix.size == 1:  # by a single 0, dot would turn NaN into 0
        return x @ matrix
    # dot starts sooner, but clears its result first.
    return x.dot(matrix) if x.size <= 4096 or x.shape[-1] == 1 else x @ matrix


def _product(a: Array, b: Array) -> Array:
    is_by_matrix = type(a) is type(b) is ndarray and a.ndim and 0 < b.ndim <= 2
    return _rows_times(a, b) if is_by_matrix else np.matmul(a, b)


def _left_rule(g: Array, out: Array, a: Array, b: Array) -> Array:
    if b.ndim == 1:
        return g[..., None] * b
    if a.ndim == 1:
        return (b @ g[..., None])[..., 0]
    return _rows_times(g, b.T) if b.ndim == 2 else g @ b.mT


def _right_rule(g: Array, out: Array, a: Array, b: Array) -> Array:
    if b.ndim == 1:
        return _rows_times(g if g.ndim == 1 else g.reshape(g.size), _rows(a))
    if b.ndim == 2:
        return _rows_times(_rows(a).T, _rows(g))
    return a[:, None] * g[..., None, :] if a.ndim == 1 else a.mT @ g


class _Matmul(Op):
    def record(self, operands: Sequence[Any], params: Params) -> Any:
        if is_sparse(operands[0]) or is_sparse(operands[1]):
            return sparse_matmul(*operands)
        return super().record(operands, params)

    def __call__(self, *operands: Any, **params: Any) -> Any:
        if any(map(is_sparse, operands)):
            return sparse_matmul(*operands, **params)
        return super().__call__(*operands, **params)


matmul = implements(np.matmul)(
    _Matmul(
        "matmul",
        _product,
        _left_rule,
        _right_rule,
        hint="the first needs as many columns as the second has rows, and any leading axes must "
        "broadcast. Transpose or reshape one operand, or use * for an elementwise product.",
    )
)
matmul.__doc__ = "`matmul(a, b)` is `a @ b`, with NumPy's rules for vectors and batches."

# x Wᵀ, for weights stored out × in. Its rules are two of the four equations of backpropagation.
matmul_transposed = Op(
    "matmul",
    lambda x, weight: _rows_times(x, weight.T),
    lambda g, out, x, weight: _rows_times(g, weight),
    lambda g, out, x, weight: _rows_times(_rows(g).T, _rows(x)),
)
