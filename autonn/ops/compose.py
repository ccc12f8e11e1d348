"""Helpers for reading NumPy's arguments, and for functions that are composed of other ops."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import DTypeLike

from autonn.core.access import tracks
from autonn.core.context import context
from autonn.core.dispatch import IMPLEMENTATIONS, Function
from autonn.core.tensor import Tensor
from autonn.core.trees import leaves, map_leaves, rebuild
from autonn.core.types import Array, Operand, Shape, Value
from autonn.core.values import PYTHON_NUMBERS, Tracer, as_array, require_plain
from autonn.ops.elementwise import cast, floating
from autonn.ops.layout import Order, as_tensor, new_array, order_of

Axes = tuple[int, ...]  # none of them negative
Axis = int | Sequence[int] | None  # NumPy's argument of that name
Composition = Callable[..., Any]


# Arguments


def holds_tensors(data: object) -> bool:
    """Whether `data` is a list or tuple with a tensor or a tracer somewhere inside."""
    if not isinstance(data, list | tuple):
        return False
    kinds = set(map(type, data))  # which is quick for a long list of numbers
    if any(issubclass(kind, Tensor | Tracer) for kind in kinds):
        return True
    return not kinds.issubset(PYTHON_NUMBERS) and any(map(holds_tensors, data))


def operand(data: Any) -> Value:
    """An argument of a NumPy function, as a tensor or an array. A list of tensors is stacked."""
    if isinstance(data, Tensor):
        return data
    if holds_tensors(data):
        return np.stack([operand(item) for item in data])
    require_plain(data)
    return as_array(data)


def number_or_operand(data: Any) -> Any:
    """The same, but a Python number stays one, so that it can adapt to float32."""
    return data if type(data) in PYTHON_NUMBERS else operand(data)


def operands_of(arrays: Iterable[Operand], dtype: DTypeLike | None = None) -> list[Value]:
    parts = list(map(operand, arrays))
    return parts if dtype is None else [cast(part, dtype) for part in parts]


def real(data: Operand) -> Any:
    """The input of a layer or a loss, as floats. Unlike an operand, it may be a pandas object."""
    is_ours = isinstance(data, Tensor) or holds_tensors(data)
    return floating(operand(data) if is_ours else as_array(data))


def constant(data: Any) -> Any:
    """The value of `data`, off the graph. For what only chooses, or cancels from the result."""
    return data.numpy() if isinstance(data, Tensor) else data


def plain(data: Operand) -> Array:
    """The values of `data` as an array, for what has no gradient, such as labels."""
    return as_array(constant(operand(data) if holds_tensors(data) else data))


# Axes


def axes_of(x: Value, axis: Axis) -> Axes:
    """NumPy's argument `axis`, as a tuple of axes that are not negative."""
    rank = x.ndim
    if axis is None or (rank == 0 and np.ndim(axis) == 0 and axis in (0, -1)):
        return tuple(range(rank))
    if type(axis) is int:
        return (normalize_axis_index(axis, rank),)
    return normalize_axis_tuple(axis, rank)


def other_axes(x: Value, axis: Axes) -> Axes:
    return tuple(index for index in range(x.ndim) if index not in axis)


def along(axis: int, index: object) -> tuple[Any, ...]:
    """What applies `index` to one axis, which is not negative."""
    return (slice(None),) * axis + (index,)


def moved(x: Value, source: int | Sequence[int], destination: int | Sequence[int]) -> Value:
    """`np.moveaxis`, but with no op where the axes are in their places already."""
    is_in_place = normalize_axis_tuple(source, x.ndim) == normalize_axis_tuple(destination, x.ndim)
    return x if is_in_place else np.moveaxis(x, source, destination)  # type: ignore[type-var]


def rearranged(x: Value, order: Axes, shape: Shape) -> Value:
    """`x.transpose(order).reshape(shape)`, likewise."""
    x = x if order == tuple(range(len(order))) else x.transpose(order)
    return x if x.shape == shape else x.reshape(shape)


# Registering


def traceable(function: Function) -> Function:
    """Make a function of plain arrays one step of a trace, as NumPy's own functions are."""

    @functools.wraps(function)
    def dispatch(*args: Any, **kwargs: Any) -> Any:
        for arg in args:
            if isinstance(arg, Tracer):
                return arg.__array_function__(dispatch, (), args, kwargs)  # type: ignore[attr-defined]
        return function(*args, **kwargs)

    return dispatch  # type: ignore[return-value]


def composes(*functions: object, order: Order = "K") -> Callable[[Function], Function]:
    """Like `implements`, where NumPy returns new arrays, whatever op the composition ends with."""

    def own(result: Any) -> Any:
        return new_array(result, order) if isinstance(result, Tensor) else result

    def register(composition: Function) -> Function:
        @functools.wraps(composition)
        def call(*args: Any, **kwargs: Any) -> Any:
            return map_leaves(own, composition(*args, **kwargs))

        IMPLEMENTATIONS.update(dict.fromkeys(functions, call))
        return composition

    return register


def follows(function: Composition) -> Callable[[Function], Function]:
    """Like `composes`, with the composition `checked_by` NumPy's own function."""

    def register(composition: Function) -> Function:
        IMPLEMENTATIONS[function] = checked_by(function, composition)
        return composition

    return register


def checked_by(function: Composition, composition: Composition) -> Composition:
    """Let NumPy go first: it checks the arguments, and sets the shapes, dtypes and layouts."""

    @functools.wraps(composition)
    def call(*args: Any, **kwargs: Any) -> Any:
        for leaf in leaves((args, kwargs)):
            require_plain(leaf)
        expected = function(*map_leaves(constant, args), **map_leaves(constant, kwargs))
        if not (context.recording and any(map(tracks, leaves((args, kwargs))))):
            return map_leaves(lambda array: _fitted(None, array), expected)
        with np.errstate(all="ignore"):  # NumPy has warned already
            results = leaves(composition(*args, **kwargs))
        return rebuild(expected, map(_fitted, results, leaves(expected)))

    return call


def _fitted(result: Any, expected: Any) -> Any:
    if not isinstance(expected, np.ndarray | np.generic | Tracer):
        return expected
    like: Any = expected
    if result is None or like.dtype.kind not in "fc":
        result = as_tensor(like)
    if result.size != like.size:  # NumPy left it empty
        result = result.ravel()[:0]
    result = cast(result, like.dtype)
    result = result if result.shape == like.shape else result.reshape(like.shape)
    return new_array(result, order_of(like))
