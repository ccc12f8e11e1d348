"""The simplest layers, as plain functions of their weights."""

from typing import Any

import numpy as np

from autonn.nn.base import floats, fraction, shape_error
from autonn.ops.elementwise import add, cast, hadamard
from autonn.ops.linalg import matmul, matmul_transposed
from autonn.ops.random import uniform


def linear(input: Any, weight: Any, bias: Any = None) -> Any:
    """`input @ weight.T + bias`, in the dtype of `weight`, which is out × in.

    >>> nn.linear([[1, 2]], an.Tensor([[10.0, 1.0]]), 0.5).tolist()
    [[12.5]]
    """
    weight = floats(weight)
    input, shape = cast(input, weight.dtype), weight.shape
    if len(shape) not in (1, 2):
        raise shape_error("linear", "(out, in)", shape, "a weight")
    if input.shape[-1:] != shape[-1:]:
        raise shape_error("linear", f"(..., {shape[-1]})", f"{input.shape} for a weight of {shape}")
    product = (matmul_transposed if len(shape) == 2 else matmul)(input, weight)
    return product if bias is None else add(product, bias)


def dropout(input: Any, p: float = 0.5, training: bool = True) -> Any:
    """Zero each element with probability `p`, and scale the rest so that the mean stays.

    >>> nn.dropout(an.Tensor([1.0, 1.0, 1.0, 1.0]), 0.5).tolist()
    [2.0, 2.0, 2.0, 0.0]
    """
    p = fraction("p", p)
    if not training or p == 0:
        return input
    input = floats(input)
    # Always float32, so that a seed gives the same mask in any dtype.
    is_kept = uniform(input.shape, np.float32) >= p
    return hadamard(input, is_kept * input.dtype.type(1 / (1 - p) if p < 1 else 0))
