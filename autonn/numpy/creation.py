"""The functions that make arrays. NumPy hands none of them over to a tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from autonn.core.access import value_of
from autonn.core.tensor import Tensor
from autonn.core.types import Operand, Shape, Value
from autonn.core.values import PYTHON_NUMBERS, Tracer
from autonn.numpy.lists import named_after, taking_lists
from autonn.ops.compose import holds_tensors, operand
from autonn.ops.elementwise import cast
from autonn.ops.layout import as_tensor, is_dense
from autonn.ops.queries import filled
from autonn.ops.rearrange import by_positions
from autonn.transforms import is_transforming

__all__ = [
    "array", "asanyarray", "asarray", "ascontiguousarray", "asfortranarray", "c_", "empty",
    "empty_like", "eye", "full", "full_like", "identity", "isscalar", "ones", "ones_like", "r_",
    "zeros", "zeros_like",
]  # fmt: skip


def _is_plain(data: object) -> bool:
    return not (isinstance(data, Tensor | Tracer) or holds_tensors(data))


# From existing data


def array(
    object: Any,
    dtype: DTypeLike | None = None,
    *,
    copy: bool | None = True,
    order: Any = "K",
    ndmin: int = 0,
    **options: Any,
) -> Value:
    """`np.array`, which also takes a tensor or a nested list with tensors, and then gives one.

    >>> a = an.Parameter(2.0)
    >>> array([[a, 0], [1, a * a]]).tolist()
    [[2.0, 0.0], [1.0, 4.0]]
    """
    if _is_plain(object):
        return np.array(object, dtype, copy=copy, order=order, ndmin=ndmin, **options)
    x = operand(object)
    x = x if dtype is None else cast(x, dtype)
    is_new = x is not object
    if (copy and not is_new) or (order in ("C", "F") and not is_dense(x, order)):
        x = np.copy(x, order)
    return x if x.ndim >= ndmin else x.reshape((1,) * (ndmin - x.ndim) + x.shape)


def _converting(function: Callable[..., Value], usual_order: str, ndmin: int = 0) -> Any:
    def convert(a: Any, dtype: DTypeLike | None = None, *args: Any, **options: Any) -> Value:
        if _is_plain(a):
            return function(a, dtype, *args, **options)
        order = args[0] if args else options.get("order")
        return array(a, dtype, copy=options.get("copy"), order=order or usual_order, ndmin=ndmin)

    return named_after(function, __name__, convert)


asarray = _converting(np.asarray, "K")
asanyarray = _converting(np.asanyarray, "K")
ascontiguousarray = _converting(np.ascontiguousarray, "C", ndmin=1)
asfortranarray = _converting(np.asfortranarray, "F", ndmin=1)


def isscalar(element: object) -> bool:
    """`np.isscalar`, which is also true of a tensor that holds a NumPy scalar."""
    return np.isscalar(value_of(element))


class _Joiner:
    """`np.r_` or `np.c_`."""

    def __init__(self, joiner: Any) -> None:
        self.joiner = joiner

    def __getitem__(self, key: Any) -> Value:
        if _is_plain(key):
            return self.joiner[key]
        items = list(key) if isinstance(key, tuple) else [key]
        directive = [items.pop(0)] if isinstance(items[0], str) else []
        parts = [operand(np.r_[item] if isinstance(item, slice) else item) for item in items]
        # A Python number adapts to the other parts.
        pairs = zip(items, parts, strict=True)
        dtype = np.result_type(*(x if type(x) in PYTHON_NUMBERS else y.dtype for x, y in pairs))
        parts = [cast(part, dtype) for part in parts]
        return by_positions(lambda *positions: self.joiner[(*directive, *positions)], *parts)


r_, c_ = _Joiner(np.r_), _Joiner(np.c_)


# Blanks


def _fillable(blank: Value) -> Value:
    """While a transform runs, floats come as a tensor, since only that can take tensors in."""
    is_wanted = is_transforming() and blank.dtype.kind in "fc"
    return as_tensor(blank) if is_wanted and not isinstance(blank, Tensor) else blank


def _blank(function: Callable[..., Value]) -> Callable[..., Value]:
    make = taking_lists(function)

    def blank(*args: Any, **kwargs: Any) -> Value:
        return _fillable(make(*args, **kwargs))

    return named_after(function, __name__, blank)


zeros, ones, empty = _blank(np.zeros), _blank(np.ones), _blank(np.empty)
zeros_like, ones_like = _blank(np.zeros_like), _blank(np.ones_like)
empty_like, eye, identity = _blank(np.empty_like), _blank(np.eye), _blank(np.identity)


def full(
    shape: int | Shape,
    fill_value: Operand,
    dtype: DTypeLike | None = None,
    *args: Any,
    **kwargs: Any,
) -> Value:
    """`np.full`, where `fill_value` may be a tensor.

    >>> full(2, an.Parameter(3.0)).requires_grad
    True
    """
    if _is_plain(fill_value):
        return _fillable(np.full(shape, fill_value, dtype, *args, **kwargs))
    values = operand(fill_value)
    return filled(zeros(shape, dtype or values.dtype, *args, **kwargs), values)


def full_like(a: Operand, fill_value: Operand, *args: Any, **kwargs: Any) -> Value:
    """`np.full_like`, where `fill_value` may be a tensor."""
    if _is_plain(a) and _is_plain(fill_value):
        return _fillable(np.full_like(a, fill_value, *args, **kwargs))
    return filled(zeros_like(a, *args, **kwargs), fill_value)
