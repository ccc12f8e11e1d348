"""Helpers for the NumPy functions that are compositions of ops, and so need no rule."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from autonn.core.context import context
from autonn.core.dispatch import IMPLEMENTATIONS, Function
from autonn.core.tensor import Tensor, handle, tracks
from autonn.core.trees import leaves, map_leaves, rebuild
from autonn.core.values import Array, Tracer, as_array
from autonn.ops.elementwise import cast, floating

Axes = tuple[int, ...]

_ALL = (slice(None),)


def operand(data: Any) -> Any:
    """`data` as a tensor or an array. A list that holds tensors is stacked."""
    if isinstance(data, Tensor):
        return data
    if isinstance(data, (list, tuple)) and any(isinstance(leaf, Tensor) for leaf in leaves(data)):
        return np.stack([operand(item) for item in data])
    return as_array(data)


def operands_of(arrays: Any, dtype: Any = None) -> list[Any]:
    parts = list(map(operand, arrays))
    return parts if dtype is None else [cast(part, dtype) for part in parts]


def real(data: Any) -> Any:
    """`data` as a tensor or an array of a floating dtype."""
    return floating(operand(data))


def constant(data: Any) -> Any:
    """The value of `data`, off the graph. For what only chooses, or cancels from the result."""
    return data.numpy() if isinstance(data, Tensor) else data


def plain(data: Any) -> Array:
    """The values of `data`, for what has no gradient, such as labels."""
    return data.numpy() if isinstance(data, Tensor) else as_array(data)


def axes_of(x: Array, axis: Any) -> Axes:
    """NumPy's argument `axis`, as a tuple of axes that are not negative."""
    rank = x.ndim
    if axis is None or (rank == 0 and np.ndim(axis) == 0 and axis in (0, -1)):
        return tuple(range(rank))
    if type(axis) is int:
        return (normalize_axis_index(axis, rank),)
    return normalize_axis_tuple(axis, rank)


def moved(x: Any, source: int, destination: int) -> Any:
    """`np.moveaxis`, but with no op where the axis is in its place already."""
    is_in_place = normalize_axis_index(source, x.ndim) == normalize_axis_index(destination, x.ndim)
    return x if is_in_place else np.moveaxis(x, source, destination)


def rearranged(x: Any, order: Axes, shape: tuple[int, ...]) -> Any:
    """`x.transpose(order).reshape(shape)`, likewise."""
    x = x if order == tuple(range(len(order))) else x.transpose(order)
    return x if x.shape == shape else x.reshape(shape)


def other_axes(x: Array, axis: Axes) -> Axes:
    return tuple([index for index in range(x.ndim) if index not in axis])


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """What applies `index` to one axis, which is not negative."""
    return _ALL * axis + (index,)


def traceable(function: Function) -> Function:
    """Make a function of plain arrays one step of a trace, as NumPy's own functions are."""

    @functools.wraps(function)
    def dispatch(*args: Any, **kwargs: Any) -> Any:
        for arg in args:
            if isinstance(arg, Tracer):
                return arg.__array_function__(dispatch, (), args, kwargs)  # type: ignore[attr-defined]
        return function(*args, **kwargs)

    return dispatch  # type: ignore[return-value]


def composes(*functions: Any) -> Callable[[Function], Function]:
    """Like `implements`, where NumPy returns new arrays, whatever op the composition ends with."""

    def register(composition: Function) -> Function:
        @functools.wraps(composition)
        def call(*args: Any, **kwargs: Any) -> Any:
            result = composition(*args, **kwargs)
            return handle(result) if type(result) is Tensor else map_leaves(handle, result)

        IMPLEMENTATIONS.update(dict.fromkeys(functions, call))
        return composition

    return register


def follows(function: Any) -> Callable[[Function], Function]:
    """Like `composes`, with the composition `checked_by` NumPy's own function."""

    def register(composition: Function) -> Function:
        composes(function)(checked_by(function, composition))
        return composition

    return register


def checked_by(function: Any, composition: Callable[..., Any]) -> Callable[..., Any]:
    """Let NumPy go first: it checks the arguments, and sets the shapes and dtypes."""

    @functools.wraps(composition)
    def call(*args: Any, **kwargs: Any) -> Any:
        expected = function(*map_leaves(constant, args), **map_leaves(constant, kwargs))
        if not (context.recording and any(map(tracks, leaves((args, kwargs))))):
            return map_leaves(lambda array: _fitted(None, array), expected)
        with np.errstate(all="ignore"):  # NumPy has warned already
            results = leaves(composition(*args, **kwargs))
        return rebuild(expected, map(_fitted, results, leaves(expected)))

    return call


def _fitted(result: Any, expected: Any) -> Any:
    if not isinstance(expected, np.ndarray | np.generic):
        return expected
    if result is None or expected.dtype.kind != "f":
        return Tensor(expected)
    if result.size != expected.size:  # NumPy left it empty
        result = result.ravel()[:0]
    result = cast(result, expected.dtype)
    return result if result.shape == expected.shape else result.reshape(expected.shape)
