"""Layers as plain functions of their weights."""

from typing import Any

import numpy as np

from autonn.core.tensor import Tensor
from autonn.core.values import as_array
from autonn.ops.elementwise import add, cast
from autonn.ops.linalg import matmul, matmul_transposed


def linear(input: Any, weight: Any, bias: Any = None) -> Any:
    """`input @ weight.T + bias`, in the dtype of `weight`, which is out × in.

    >>> nn.linear([[1, 2]], an.Tensor([[10.0, 1.0]]), 0.5).tolist()
    [[12.5]]
    """
    if not isinstance(weight, Tensor):
        weight = as_array(weight)
    shape, dtype = weight.shape, weight.dtype
    input = cast(input, dtype if dtype.kind == "f" else np.dtype(float))
    if input.shape[-1:] != shape[-1:] or len(shape) > 2:
        raise ValueError(
            f"linear got an input of shape {input.shape} and a weight of shape {shape}. "
            "The weight is out × in, and the input has one row of `in` features for each sample."
        )
    product = (matmul_transposed if len(shape) == 2 else matmul)(input, weight)
    return product if bias is None else add(product, bias)
