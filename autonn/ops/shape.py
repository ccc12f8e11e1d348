"""Ops that rearrange elements. Each rule puts the gradient's elements back where they were."""

import functools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autonn.core.dispatch import IMPLEMENTATIONS, implements
from autonn.core.op import Op
from autonn.core.values import Array
from autonn.ops.compose import axes_of, operand


def _untranspose(g: Array, out: Array, x: Array, axes: tuple[int, ...] | None = None) -> Array:
    return g.T if axes is None else g.transpose(list(map(axes.index, range(len(axes)))))


_transpose = Op(
    "transpose", lambda x, axes=None: x.transpose(axes), _untranspose, view=True, kind="moves"
)
_reshape = Op(
    "reshape",
    lambda x, shape: x.reshape(shape),
    lambda g, out, x, shape: g.reshape(x.shape),
    view=True,
    kind="moves",
)
_broadcast_to = Op(
    "broadcast_to", np.broadcast_to, lambda g, out, x, shape: g, view=True, kind="moves"
)


@implements(np.transpose)
def transpose(a: Any, axes: Any = None) -> Any:
    """Reverse the axes of `a`, or put them in the order `axes`.

    >>> an.transpose(an.Tensor([[1, 2, 3]])).shape
    (3, 1)
    """
    if axes is None:
        return _transpose(a)
    return _transpose.apply((a,), {"axes": axes_of(operand(a), axes)})


@implements(np.swapaxes)
def swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    axes = list(range(a.ndim))
    first, second = normalize_axis_index(axis1, len(axes)), normalize_axis_index(axis2, len(axes))
    axes[first], axes[second] = second, first
    return _transpose.apply((a,), {"axes": tuple(axes)})


@implements(np.matrix_transpose)
def matrix_transpose(x: Any, /) -> Any:
    return swapaxes(x, -1, -2)


@implements(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    # In an empty array of shape (0, 1, 2, …), the sizes tell where NumPy puts each axis.
    axes = np.moveaxis(np.empty(range(a.ndim)), source, destination).shape
    return _transpose.apply((a,), {"axes": axes})


@implements(np.reshape)
def reshape(a: Any, /, shape: Any, order: str | None = "C", *, copy: bool | None = None) -> Any:
    order = order.upper() if isinstance(order, str) else order
    if order == "F" or (order == "A" and a.numpy().flags.fnc):
        result = reshape(a.T, np.atleast_1d(shape)[::-1].tolist()).T
    elif order in ("C", "A", None):
        result = _reshape(a, shape=shape)
    else:
        raise ValueError(f"order is 'C', 'F' or 'A', not {order!r}.")
    return result.copy() if copy else result


def memory_order(x: Array) -> list[int]:
    """The axes of `x` as they lie in memory, outermost first."""
    return np.argsort(-np.abs(x.strides), kind="stable").tolist()


@implements(np.ravel)
def ravel(a: Any, order: str = "C") -> Any:
    if order in ("K", "k"):
        return ravel(transpose(a, memory_order(a.numpy())))
    return reshape(a, -1, order)


@implements(np.squeeze)
def squeeze(a: Any, axis: Any = None) -> Any:
    return reshape(a, np.squeeze(a.numpy(), axis).shape)


@implements(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Any:
    return reshape(a, np.expand_dims(a.numpy(), axis).shape)


def _at_least(function: Any, *arrays: Any) -> Any:
    def raised(a: Any) -> Any:
        shape = function(np.empty(a.shape, [])).shape  # of a dtype that takes no memory
        return a if shape == a.shape else reshape(a, shape)

    results = tuple(raised(operand(a)) for a in arrays)
    return results[0] if len(results) == 1 else results


for _function in (np.atleast_1d, np.atleast_2d, np.atleast_3d):
    IMPLEMENTATIONS[_function] = functools.partial(_at_least, _function)


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any, subok: None = None) -> Any:
    return _broadcast_to(array, shape=shape)


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any) -> tuple[Any, ...]:
    arrays = [operand(a) for a in args]
    shape = np.broadcast_shapes(*(a.shape for a in arrays))
    return tuple(a if a.shape == shape else broadcast_to(a, shape) for a in arrays)
