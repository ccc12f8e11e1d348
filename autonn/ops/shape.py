"""Ops that rearrange elements. Each rule puts the gradient's elements back where they were."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from autonn.core.dispatch import implements
from autonn.core.op import Op
from autonn.core.values import Array


def _untranspose(g: Array, out: Array, x: Array, axes: tuple[int, ...] | None = None) -> Array:
    return g.T if axes is None else g.transpose([axes.index(axis) for axis in range(x.ndim)])


_transpose = Op("transpose", lambda x, axes=None: x.transpose(axes), _untranspose, view=True)
_reshape = Op(
    "reshape",
    lambda x, shape: x.reshape(shape),
    lambda g, out, x, shape: g.reshape(x.shape),
    view=True,
)
_broadcast_to = Op("broadcast_to", np.broadcast_to, lambda g, out, x, shape: g, view=True)


@implements(np.transpose)
def transpose(a: Any, axes: Any = None) -> Any:
    """Reverse the axes of `a`, or put them in the order `axes`.

    >>> an.transpose(an.Tensor([[1, 2, 3]])).shape
    (3, 1)
    """
    if axes is None:
        return _transpose(a)
    return _transpose(a, axes=normalize_axis_tuple(axes, np.ndim(a)))


@implements(np.swapaxes)
def swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    axes = list(range(a.ndim))
    first, second = normalize_axis_index(axis1, a.ndim), normalize_axis_index(axis2, a.ndim)
    axes[first], axes[second] = second, first
    return transpose(a, axes)


@implements(np.matrix_transpose)
def matrix_transpose(x: Any, /) -> Any:
    return swapaxes(x, -1, -2)


@implements(np.reshape)
def reshape(a: Any, /, shape: Any, order: str = "C") -> Any:
    if order == "F":
        return reshape(a.T, np.atleast_1d(shape)[::-1].tolist()).T
    if order != "C":
        raise ValueError(f"A tensor has no order in memory, so order is 'C' or 'F', not {order!r}.")
    return _reshape(a, shape=shape)


@implements(np.ravel)
def ravel(a: Any, order: str = "C") -> Any:
    return reshape(a, -1, order)


@implements(np.squeeze)
def squeeze(a: Any, axis: Any = None) -> Any:
    return reshape(a, np.squeeze(a.numpy(), axis).shape)


@implements(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Any:
    return reshape(a, np.expand_dims(a.numpy(), axis).shape)


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any) -> Any:
    return _broadcast_to(array, shape=shape)
