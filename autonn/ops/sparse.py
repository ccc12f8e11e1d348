"""Products with a constant SciPy sparse matrix, which is never made dense.

The op takes the matrix as its three arrays in compressed sparse row form, so the graph holds a
copy of them, as it does of any plain operand.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from autonn.core.op import Op
from autonn.core.types import Array, Operand, Shape, Value
from autonn.ops.compose import moved, operand, traceable
from autonn.ops.layout import new_array

SparseMatrix = Any  # SciPy is optional, and has no type stubs


def is_sparse(data: object) -> bool:
    return hasattr(data, "tocsr")  # which needs no import of SciPy


@traceable
def csr_product(
    x: Array, data: Array, indices: Array, indptr: Array, *, shape: Shape, transposed: bool
) -> Array:
    """The sparse matrix of this `shape`, or its transpose, times the matrix or vector `x`."""
    from scipy.sparse import csr_array

    dtype = np.result_type(x, data)
    wide = np.float32 if dtype == np.float16 else dtype  # SciPy has no sparse float16
    matrix = csr_array((data.astype(wide, copy=False), indices, indptr), shape)
    product = (matrix.T if transposed else matrix) @ x.astype(wide, copy=False)
    return product.astype(dtype, copy=False)


def _rule(g: Value, out: Value, x: Value, *parts: Array, shape: Shape, transposed: bool) -> Value:
    return _sparse_matmul(g, *parts, shape=shape, transposed=not transposed)


_sparse_matmul: Op = Op(
    "sparse_matmul", csr_product, _rule, None, None, None, complex="holomorphic"
)


def sparse_matmul(a: SparseMatrix | Operand, b: SparseMatrix | Operand) -> Value:
    """`a @ b`, where one of them is sparse. The other may be a vector, a matrix or a batch."""
    if is_sparse(a) and is_sparse(b):
        raise TypeError("Two sparse matrices have no gradient to carry. Multiply them with @.")
    is_on_right = is_sparse(b)
    matrix: SparseMatrix = b if is_on_right else a
    x = operand(a if is_on_right else b)
    axis = -1 if is_on_right or x.ndim == 1 else -2  # the one that is summed over
    if matrix.ndim != 2 or not x.ndim or x.shape[axis] != matrix.shape[0 if is_on_right else 1]:
        raise ValueError(
            f"matmul failed on {np.shape(a)} and {np.shape(b)}: the sparse one must have two axes, "
            "and the first needs as many columns as the second has rows."
        )
    columns = moved(x, axis, 0)
    batch, rows = columns.shape[1:], matrix.tocsr()
    if len(batch) > 1:
        columns = columns.reshape(len(columns), math.prod(batch))
    parts = rows.data, rows.indices, rows.indptr
    product = _sparse_matmul(columns, *parts, shape=rows.shape, transposed=is_on_right)
    if len(batch) > 1:
        product = product.reshape(len(product), *batch)
    return new_array(moved(product, 0, axis), "C")
