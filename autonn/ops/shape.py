"""Views: the same elements in another shape or order. Each rule puts the gradient's back."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.lib.stride_tricks import sliding_window_view

from autonn.core.dispatch import IMPLEMENTATIONS, implements
from autonn.core.gradients import Sparse
from autonn.core.op import Op
from autonn.core.types import Array, Operand, Rule, Shape, Value
from autonn.ops.compose import Axes, Axis, axes_of, constant, moved, operand
from autonn.ops.elementwise import Forward
from autonn.ops.layout import axes_in, is_fortran


def _view(name: str, forward: Forward, rule: Rule) -> Op:
    return Op(name, forward, rule, view=True, kind="moves", complex=True)


def strided_view(name: str, forward: Forward) -> Op:
    """The op for any view. The same view of the coordinates tells where each element came from."""

    def rule(g: Value, out: Value, x: Value, **params: object) -> Sparse:
        grids = (np.broadcast_to(grid, x.shape) for grid in np.indices(x.shape, sparse=True))
        return Sparse(g, tuple(forward(grid, **params) for grid in grids))

    return Op(name, forward, rule, view=True, kind="selects", complex=True)


def _hollow(x: Value) -> Array:
    """An array of the same shape that takes no memory, for NumPy to work out shapes on."""
    return np.empty(x.shape, [])


# The order of the axes


def _untranspose(g: Value, out: Value, x: Value, axes: Axes | None = None) -> Value:
    return g.T if axes is None else g.transpose(tuple(map(axes.index, range(len(axes)))))


_transpose = _view("transpose", lambda x, axes=None: x.transpose(axes), _untranspose)


@implements(np.transpose)
def transpose(a: Operand, axes: Axis = None) -> Value:
    """Reverse the axes of `a`, or put them in the order `axes`.

    >>> an.transpose(an.Tensor([[1, 2, 3]])).shape
    (3, 1)
    """
    a = operand(a)
    return _transpose(a) if axes is None else _transpose(a, axes=axes_of(a, axes))


@implements(np.swapaxes)
def swapaxes(a: Value, axis1: int, axis2: int) -> Value:
    axes = list(range(a.ndim))
    first, second = normalize_axis_index(axis1, len(axes)), normalize_axis_index(axis2, len(axes))
    axes[first], axes[second] = second, first
    return _transpose(a, axes=tuple(axes))


@implements(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: Value, /) -> Value:
    return swapaxes(x, -1, -2)


def _reordered(function: Forward, a: Value, *args: Axis, **kwargs: Axis) -> Value:
    # In an empty array of shape (0, 1, 2, …), the sizes tell where NumPy puts each axis.
    return _transpose(a, axes=function(np.empty(range(a.ndim)), *args, **kwargs).shape)


IMPLEMENTATIONS[np.moveaxis] = functools.partial(_reordered, np.moveaxis)
IMPLEMENTATIONS[np.rollaxis] = functools.partial(_reordered, np.rollaxis)


# The direction of the axes


def _flipped(x: Array, axis: Axes) -> Array:
    return x[tuple(slice(None, None, -1 if index in axis else 1) for index in range(x.ndim))]


_flip = _view("flip", _flipped, lambda g, out, x, axis: _flipped(g, axis))


@implements(np.flip)
def flip(m: Value, axis: Axis = None) -> Value:
    return _flip(m, axis=axes_of(m, axis))


IMPLEMENTATIONS[np.flipud] = lambda m: flip(m, (0,))
IMPLEMENTATIONS[np.fliplr] = lambda m: flip(m, (1,))


@implements(np.rot90)
def rot90(m: Value, k: int = 1, axes: Sequence[int] = (0, 1)) -> Value:
    first, second = axes_of(m, tuple(axes))
    flipped = flip(m, [(), (second,), (first, second), (first,)][k % 4])
    return swapaxes(flipped, first, second) if k % 2 else flipped


# The shape. Where the layout rules out a view, NumPy copies, and `ravel` sooner than `reshape`.

_reshape = _view(
    "reshape", lambda x, shape: x.reshape(shape), lambda g, out, x, shape: g.reshape(x.shape)
)
_ravel = _view("reshape", lambda x, shape: x.ravel(), lambda g, out, x, shape: g.reshape(x.shape))


@implements(np.reshape)
def reshape(
    a: Value, /, shape: int | Shape, order: str | None = "C", *, copy: bool | None = None
) -> Value:
    order = (order or "C").upper()
    if order not in ("C", "F", "A"):
        raise ValueError(f"order is 'C', 'F' or 'A', not {order!r}.")
    if copy is False:  # NumPy raises if it would have to copy
        np.reshape(constant(a), shape, order, copy=False)  # type: ignore[call-overload]
    if order == "F" or (order == "A" and is_fortran(a)):
        return reshape(a.T, np.atleast_1d(shape)[::-1].tolist(), copy=copy).T
    return _reshape(a.copy() if copy else a, shape=shape)


@implements(np.ravel)
def ravel(a: Value, order: str | None = "C") -> Value:
    axes = axes_in(order or "C", a)
    return _ravel(a if axes == axes_in("C", a) else transpose(a, axes), shape=-1)


@implements(np.squeeze)
def squeeze(a: Value, axis: Axis = None) -> Value:
    return reshape(a, np.squeeze(_hollow(a), axis).shape)


@implements(np.expand_dims)
def expand_dims(a: Value, axis: int | Sequence[int]) -> Value:
    return reshape(a, np.expand_dims(_hollow(a), axis).shape)


def _at_least(function: Callable[[Array], Array], *arrays: Operand) -> Value | tuple[Value, ...]:
    def raised(a: Value) -> Value:
        shape = function(_hollow(a)).shape
        return a if shape == a.shape else reshape(a, shape)

    results = tuple(raised(operand(a)) for a in arrays)
    return results[0] if len(results) == 1 else results


IMPLEMENTATIONS[np.atleast_1d] = functools.partial(_at_least, np.atleast_1d)
IMPLEMENTATIONS[np.atleast_2d] = functools.partial(_at_least, np.atleast_2d)
IMPLEMENTATIONS[np.atleast_3d] = functools.partial(_at_least, np.atleast_3d)


# Views that NumPy makes read-only

_broadcast_to = _view("broadcast_to", np.broadcast_to, lambda g, out, x, shape: g)


@implements(np.broadcast_to)
def broadcast_to(array: Value, shape: int | Shape, subok: None = None) -> Value:
    return _broadcast_to(array, shape=shape)


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Operand) -> tuple[Value, ...]:
    arrays = [operand(a) for a in args]
    shape = np.broadcast_shapes(*(a.shape for a in arrays))
    return tuple(a if a.shape == shape else broadcast_to(a, shape) for a in arrays)


def diagonal_index(length: int, offset: int) -> tuple[Array, Array]:
    """The rows and the columns of a diagonal."""
    return np.arange(length) + max(-offset, 0), np.arange(length) + max(offset, 0)


_diagonal = Op(
    "diagonal",
    lambda x, offset: np.diagonal(x, offset, -2, -1),
    lambda g, out, x, offset: Sparse(g, (..., *diagonal_index(g.shape[-1], offset))),
    view=True,
    kind="selects",
    complex=True,
)


@implements(np.diagonal)
def diagonal(a: Value, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    if a.ndim < 2:
        raise ValueError(f"A diagonal needs two axes or more, not shape {a.shape}.")
    return _diagonal(moved(a, (axis1, axis2), (-2, -1)), offset=int(offset))


IMPLEMENTATIONS[np.linalg.diagonal] = lambda x, /, *, offset=0: diagonal(x, offset, -2, -1)

_windows = strided_view("sliding_window_view", sliding_window_view)


@implements(sliding_window_view)
def windows(
    x: Value, window_shape: int | Shape, axis: Axis = None, *, writeable: bool = False
) -> Value:
    if writeable:
        raise TypeError("Windows overlap, so a tensor's are read-only. Leave out writeable=True.")
    return _windows(x, window_shape=window_shape, axis=axis)
