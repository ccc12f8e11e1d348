"""Reading and setting a tensor's private fields, which no package above `core` does itself."""

from collections.abc import Callable
from typing import Any

import numpy as np

from autonn.core.base import TensorBase
from autonn.core.types import Array
from autonn.core.values import make_read_only

_FIELDS = list(TensorBase.__annotations__)


def value_of(data: Any) -> Array:
    """The array that a tensor holds now. Anything else is returned as it is."""
    if not isinstance(data, TensorBase):
        return data
    return data._value if data._view is None else data._current()._value


def tracks(value: object) -> bool:
    return isinstance(value, TensorBase) and (value._current() if value._view else value)._tracks


def is_leaf(tensor: TensorBase) -> bool:
    return tensor._is_leaf()


def set_value(tensor: TensorBase, value: Array) -> None:
    """Make the tensor a leaf that holds `value`. Nobody may write to that array again."""
    make_read_only(value)
    tensor._value, tensor._node = value, None
    if tensor._view is not None:
        tensor._view = None


def unit_seed(tensor: TensorBase) -> Array:
    """The gradient of a single number for itself, from which a backward pass starts."""
    value = tensor._value
    if value.dtype.kind == "c":
        raise TypeError(
            "Only a real number has a gradient, and this one is complex. Differentiate its "
            "np.real or np.abs, or pass a seed."
        )
    if value.size != 1:
        raise ValueError(
            f"The gradient of shape {tensor.shape} needs a seed of that shape. "
            "Pass one, or reduce to a number first with .sum() or .mean()."
        )
    return np.ones(value.shape, value.dtype) if value.shape else value.dtype.type(1)


def become(tensor: TensorBase, other: TensorBase) -> None:
    """Give `tensor` all the fields of `other`."""
    for name in _FIELDS:
        setattr(tensor, name, getattr(other, name))


def saved(tensor: TensorBase) -> Callable[[], None]:
    """A function that puts the tensor back as it is now."""
    contents = {name: getattr(tensor, name) for name in _FIELDS}

    def restore() -> None:
        for name, content in contents.items():
            setattr(tensor, name, content)

    return restore
