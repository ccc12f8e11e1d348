"""Elementwise functions with kinks or jumps."""

import functools
import math
from typing import Any

import numpy as np

from autonn.core.dispatch import implements
from autonn.core.op import Op
from autonn.core.tensor import Tensor, tracks
from autonn.core.values import PYTHON_NUMBERS, Array
from autonn.ops.compose import constant, operand
from autonn.ops.elementwise import bounded, cast, numpys, zero_where
from autonn.ops.shortcuts import has_count

absolute = numpys("absolute", lambda g, out, x: g * np.sign(x))
fabs = numpys("fabs", *absolute.vjps)
copysign = numpys(
    "copysign",
    lambda g, out, a, b: g * np.sign(a) * np.sign(out),
    lambda g, out, a, b: np.zeros(g.shape, g.dtype),
)
remainder = numpys(
    "remainder", lambda g, out, a, b: g, lambda g, out, a, b: -g * np.floor_divide(a, b)
)
fmod = numpys("fmod", lambda g, out, a, b: g, lambda g, out, a, b: -g * np.rint((a - out) / b))


def _contest(name: str, loses: Any) -> Op:
    """The winner takes the gradient, and a tie splits it."""

    def rule(g: Array, out: Array, mine: Array, other: Array) -> Array:
        share, ties = zero_where(g, loses(out, mine, other)), mine == other
        return share if has_count(ties, 0) else share / (1 + ties.astype(g.dtype))

    return numpys(name, rule, lambda g, out, a, b: rule(g, out, b, a), kind="selects")


maximum = _contest("maximum", lambda out, mine, other: mine < other)
minimum = _contest("minimum", lambda out, mine, other: mine > other)
fmax = _contest("fmax", lambda out, mine, other: mine != out)
fmin = _contest("fmin", lambda out, mine, other: mine != out)

where_op = Op(
    "where",
    np.where,
    None,
    lambda g, out, condition, x, y: zero_where(g, ~condition),
    lambda g, out, condition, x, y: zero_where(g, condition),
    hint=maximum.hint,
    kind="selects",
)

_BOOL = np.dtype(bool)


def _number_or_operand(data: Any) -> Any:
    # Numbers stay as they are, to adapt to float32.
    return data if isinstance(data, Tensor) or type(data) in PYTHON_NUMBERS else operand(data)


@implements(np.where)
def where(condition: Any, /, *choices: Any) -> Any:
    """`np.where`. What it does not select gets a gradient of exactly zero, never NaN.

    >>> an.grad(lambda x: an.where(x > 0, np.sqrt(x), 0.0))(0.0)
    array(0.)
    """
    if not choices:
        return np.nonzero(constant(condition))
    return where_op(cast(constant(condition), _BOOL), *map(_number_or_operand, choices))


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    """`np.select`: for each element, the first choice whose condition holds.

    >>> x = an.Tensor([-2.0, 0.5, 2.0])
    >>> an.select([x < -1, x < 1], [-x, x * x], default=9).tolist()
    [2.0, 0.25, 9.0]
    """
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError("select needs as many choices as conditions, and at least one.")
    if any(operand(condition).dtype != bool for condition in condlist):
        raise TypeError("The conditions of select must be boolean, such as x > 0.")
    choices = [_number_or_operand(choice) for choice in (*choicelist, default)]
    dtype = np.result_type(*(getattr(choice, "dtype", choice) for choice in choices))
    result = cast(choices.pop(), dtype)
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        result = where(condition, choice, result)
    return result


_clip = Op(
    "clip",
    lambda x, low, high: bounded(x, low, high) if x.dtype.kind == "f" else np.clip(x, low, high),
    lambda g, out, x, low, high: zero_where(g, (out != x) & (out == out)),
    lambda g, out, x, low, high: zero_where(g, (out == x) | (out != low)),
    lambda g, out, x, low, high: zero_where(g, (out == x) | (out == low) | (out != high)),
    hint=maximum.hint,
    kind="selects",
)


@implements(np.clip)
def clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: None = None,
    *,
    min: Any = None,
    max: Any = None,
    dtype: Any = None,
) -> Any:
    """`np.clip`. A bound may be None. At a bound, the gradient goes to `a`.

    >>> an.clip(an.Tensor([-2.0, 0.5, 2.0]), 0, 1).tolist()
    [0.0, 0.5, 1.0]
    """
    if (min is not None or max is not None) and (a_min is not None or a_max is not None):
        raise ValueError("Give the bounds of clip as a_min and a_max, or as min and max.")
    a, low, high = operand(a), a_min if min is None else min, a_max if max is None else max
    low = _limits(a.dtype)[0] if low is None else low
    high = _limits(a.dtype)[1] if high is None else high
    result = _clip.apply((a, low, high), {})
    return result if dtype is None else cast(result, dtype)


@functools.cache
def _limits(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (-math.inf, math.inf) if dtype.kind == "f" else (False, True)


@implements(np.nan_to_num)
def nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    """`np.nan_to_num`. No gradient reaches an element that it replaces.

    >>> an.nan_to_num(an.Tensor([np.nan, 2.0])).tolist()
    [0.0, 2.0]
    """
    x = operand(x)
    if x.dtype.kind != "f":
        return x.copy()
    largest = np.finfo(x.dtype).max
    high = cast(largest if posinf is None else posinf, x.dtype)
    low = cast(-largest if neginf is None else neginf, x.dtype)
    values = constant(x)
    is_finite = np.isfinite(values)
    if has_count(is_finite, x.size) and not any(map(tracks, (nan, high, low))):
        result = x.copy()
    else:
        infinities = where(values > 0, high, low)
        result = where(is_finite, x, where(np.isnan(values), cast(nan, x.dtype), infinities))
    if copy:
        return result
    x[...] = result
    return x
