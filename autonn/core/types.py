"""Names for the types that annotations use throughout the package."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias, Union

from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    from autonn.core.tensor import Tensor

# An ndarray. A NumPy scalar or a tracer may take its place, since they act alike.
Array: TypeAlias = NDArray[Any]

# What an op gives: a tensor if one of its operands is a tensor, and otherwise an array.
Value: TypeAlias = Union["Tensor", Array]

# What an op takes: also a number, or a nested list of numbers.
Operand: TypeAlias = Union["Tensor", ArrayLike]

Shape: TypeAlias = tuple[int, ...]

# The arguments of an op that are not operands, such as `axis`.
Params: TypeAlias = dict[str, Any]

# `rule(g, out, *operands, **params)`: from the gradient of the result to that of an operand.
Rule: TypeAlias = Callable[..., Any]
