"""Finding the arrays among a function's inputs, which may be nested, and naming them."""

import inspect
from collections.abc import Callable, Collection, Sequence
from numbers import Number
from typing import Any

import numpy as np

from autonn.core.op import Op
from autonn.core.tensor import Tensor
from autonn.core.trees import builder_of, leaves
from autonn.ops.compose import plain

PYTHON_NUMBERS = (bool, int, float, complex)


def map_arrays(function: Callable[[Any, str], object], inputs: Sequence[object]) -> list[Any]:
    """`inputs`, with `function(data, name)` in place of each number, array and tensor.

    A name reads like "input 0['weights'][1]". A list of numbers counts as one array.
    """

    def mapped(data: Any, name: str) -> object:
        if is_array(data):
            is_pytorchs = hasattr(data, "detach") and not isinstance(data, Tensor)
            return function(data.numpy(force=True) if is_pytorchs else data, name)
        build = builder_of(data)
        if build is dict:
            return {key: mapped(part, f"{name}[{key!r}]") for key, part in data.items()}
        if build:
            return build([mapped(part, f"{name}[{i}]") for i, part in enumerate(data)])
        return data

    return [mapped(data, f"input {i}") for i, data in enumerate(inputs)]


def as_arrays(inputs: Sequence[object]) -> list[object]:
    """`inputs` with copies of their arrays, tensors and lists, as arrays. Python numbers stay."""
    return map_arrays(lambda x, _: x if type(x) in PYTHON_NUMBERS else np.array(plain(x)), inputs)


def count_operands(function: Callable[..., object], keywords: Collection[str] = ()) -> int:
    """How many arguments `function` needs by position, beside these keywords and PyTorch's ctx."""
    if isinstance(function, Op) and function.vjps:
        return len(function.vjps)
    if isinstance(function, np.ufunc):
        return function.nin
    # A foreign op has its signature in `__wrapped__`, and any other op or a module in `forward`.
    function = getattr(function, "__wrapped__", function)
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
    except ValueError:  # a function written in C
        return 1
    needed = [p for p in parameters if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD]
    return sum(p.name not in (*keywords, "ctx") for p in needed) or 1


def is_array(data: object) -> bool:
    if isinstance(data, list):
        return bool(data) and all(isinstance(leaf, Number) for leaf in leaves(data))
    return isinstance(data, Number) or hasattr(type(data), "__array__")
