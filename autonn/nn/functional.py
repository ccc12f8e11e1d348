"""The simplest layers, as plain functions of their weights."""

import functools
from typing import Any

import numpy as np

from autonn.core.op import Op
from autonn.core.tensor import Parameter, Tensor
from autonn.nn.base import fraction, is_integer, shape_error
from autonn.ops.checks import require
from autonn.ops.compose import plain, real
from autonn.ops.elementwise import add, cast, hadamard
from autonn.ops.linalg import matmul, matmul_transposed
from autonn.ops.piecewise import where_op
from autonn.ops.random import uniform


def linear(input: Any, weight: Any, bias: Any = None) -> Any:
    """`input @ weight.T + bias`, in the dtype of `weight`, which is out × in.

    >>> nn.linear([[1, 2]], an.Tensor([[10.0, 1.0]]), 0.5).tolist()
    [[12.5]]
    """
    if type(weight) is not Parameter:
        weight = real(weight)
    input, shape = cast(input, weight.dtype), weight.shape
    if len(shape) not in (1, 2):
        raise shape_error("linear", "(out, in)", shape, "a weight")
    if input.shape[-1:] != shape[-1:]:
        raise shape_error("linear", f"(..., {shape[-1]})", f"{input.shape} for a weight of {shape}")
    product = (matmul_transposed if len(shape) == 2 else matmul).apply((input, weight), {})
    return product if bias is None else add.apply((product, bias), {})


# A `where` of its own, by which `gradcheck` knows that these rows are frozen on purpose.
hold_padding = Op("where", where_op.forward, *where_op.vjps, kind="selects")


def embedding(input: Any, weight: Any, padding_idx: int | None = None) -> Any:
    """The rows of `weight` that `input` names. Row `padding_idx` gets no gradient.

    >>> nn.embedding([1, 1, 0], an.Tensor([[0.0], [7.0]])).tolist()
    [[7.0], [7.0], [0.0]]
    """
    weight, indices = weight if isinstance(weight, Tensor) else Tensor(weight), plain(input)
    if weight.ndim != 2:
        raise shape_error("embedding", "(rows, features)", weight.shape, "a weight")
    is_valid = (indices >= 0) & (indices < len(weight))
    if indices.dtype.kind == "f":
        is_valid = is_valid & (indices == np.floor(indices))
    indices = require(is_valid, indices, functools.partial(_bad_index, len(weight)))
    rows = weight[indices if indices.dtype.kind in "iu" else indices.astype(np.intp)]
    if padding_idx is None:
        return rows
    is_padding = indices[..., None] == row_number(padding_idx, len(weight))
    return hold_padding(is_padding, rows.detach(), rows)


def _bad_index(rows: int, index: Any) -> Exception:
    return IndexError(
        f"An Embedding of {rows} rows got the index {index}, but takes whole numbers from 0 to "
        f"{rows - 1}. Renumber the tokens, or raise num_embeddings."
    )


def row_number(padding_idx: int, rows: int) -> int:
    if not (is_integer(padding_idx, least=-rows) and padding_idx < rows):
        raise ValueError(f"padding_idx must be one of the {rows} rows, not {padding_idx!r}.")
    return int(padding_idx) % rows


# A name of its own lets a picture tell the mask from data.
_dropout = Op("dropout", np.multiply, hadamard.vjps[0], None, kind="elementwise")


def dropout(input: Any, p: float = 0.5, training: bool = True) -> Any:
    """Zero each element with probability `p`, and scale the rest so that the mean stays.

    >>> nn.dropout(an.Tensor([1.0, 1.0, 1.0, 1.0]), 0.5).tolist()
    [2.0, 2.0, 2.0, 0.0]
    """
    p = fraction("p", p)
    if not training or p == 0:
        return input
    input = real(input)
    # Always float32, so that a seed gives the same mask in any dtype.
    is_kept = uniform(input.shape, np.float32) >= p
    return _dropout(input, is_kept * input.dtype.type(1 / (1 - p) if p < 1 else 0))
