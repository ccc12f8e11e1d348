"""Elementwise functions with kinks or jumps."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from autonn.core.access import tracks
from autonn.core.dispatch import implements
from autonn.core.op import Op
from autonn.core.types import Array, Operand, Rule, Value
from autonn.ops.complex_numbers import from_parts, is_complex
from autonn.ops.compose import composes, constant, number_or_operand, operand, plain
from autonn.ops.elementwise import bounded, cast, numpys, zero_where
from autonn.ops.kinks import at_kink


def _flat(g: Value, *values: Value) -> Array:
    return np.zeros(g.shape, g.dtype)


copysign = numpys(
    "copysign",
    lambda g, out, a, b: at_kink(g * np.sign(a) * np.sign(out), g, out, out == 0),
    _flat,
)
numpys("heaviside", _flat, lambda g, out, x, at_zero: zero_where(g, x != 0), kind="selects")
remainder = numpys(
    "remainder", lambda g, out, a, b: g, lambda g, out, a, b: -g * np.floor_divide(a, b)
)
fmod = numpys("fmod", lambda g, out, a, b: g, lambda g, out, a, b: -g * np.rint((a - out) / b))
implements(np.divmod)(lambda a, b: (np.floor_divide(a, b), remainder(a, b)))
implements(np.modf)(lambda x: (fmod(x, 1.0), np.trunc(x)))


def _contest(name: str, loses: Rule) -> Op:
    """The winner takes the gradient, and a tie splits it."""

    def rule(g: Value, out: Value, mine: Value, other: Value) -> Value:
        ties = mine == other
        gradient = zero_where(g, loses(out, mine, other)) / (1 + ties.astype(g.dtype))
        # maximum(x, -x) is |x|. Against a constant it is a relu, and keeps relu's conventions.
        return at_kink(gradient, g, out, ties & (g == 0)) if tracks(other) else gradient

    return numpys(name, rule, lambda g, out, a, b: rule(g, out, b, a), kind="selects", complex=True)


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
    complex=True,
)


@implements(np.where)
def where(condition: Operand, /, *choices: Operand) -> Any:
    """`np.where`. What it does not select gets a gradient of exactly zero, never NaN.

    >>> an.grad(lambda x: an.where(x > 0, np.sqrt(x), 0.0))(0.0)
    np.float64(0.0)
    """
    if not choices:
        return np.nonzero(constant(condition))
    return where_op(cast(plain(condition), bool), *map(number_or_operand, choices))


@composes(np.select, order="C")
def select(
    condlist: Sequence[Operand], choicelist: Sequence[Operand], default: Operand = 0
) -> Value:
    """`np.select`: for each element, the first choice whose condition holds.

    >>> x = an.Tensor([-2.0, 0.5, 2.0])
    >>> an.select([x < -1, x < 1], [-x, x * x], default=9).tolist()
    [2.0, 0.25, 9.0]
    """
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError("select needs as many choices as conditions, and at least one.")
    if any(plain(condition).dtype != bool for condition in condlist):
        raise TypeError("The conditions of select must be boolean, such as x > 0.")
    choices = [number_or_operand(choice) for choice in (*choicelist, default)]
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
    complex=True,
)


@implements(np.clip)
def clip(
    a: Operand,
    a_min: Operand | None = None,
    a_max: Operand | None = None,
    out: None = None,
    *,
    min: Operand | None = None,
    max: Operand | None = None,
    dtype: DTypeLike | None = None,
) -> Value:
    """`np.clip`. A bound may be None. At a bound, the gradient goes to `a`.

    >>> an.clip(an.Tensor([-2.0, 0.5, 2.0]), 0, 1).tolist()
    [0.0, 0.5, 1.0]
    """
    if (min is not None or max is not None) and (a_min is not None or a_max is not None):
        raise ValueError("Give the bounds of clip as a_min and a_max, or as min and max.")
    a, low, high = operand(a), a_min if min is None else min, a_max if max is None else max
    low = _limits(a.dtype)[0] if low is None else low
    high = _limits(a.dtype)[1] if high is None else high
    result = _clip(a, number_or_operand(low), number_or_operand(high))
    return result if dtype is None else cast(result, dtype)


def _limits(dtype: np.dtype[Any]) -> tuple[float, float]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype.kind == "b" else (-math.inf, math.inf)


@implements(np.nan_to_num)
def nan_to_num(
    x: Operand,
    copy: bool = True,
    nan: Operand = 0.0,
    posinf: Operand | None = None,
    neginf: Operand | None = None,
) -> Value:
    """`np.nan_to_num`. No gradient reaches an element that it replaces.

    >>> an.nan_to_num(an.Tensor([np.nan, 2.0])).tolist()
    [0.0, 2.0]
    """
    x = operand(x)
    if is_complex(x):
        real, imag = (nan_to_num(part, True, nan, posinf, neginf) for part in (x.real, x.imag))
        result = from_parts(real, imag)
    elif x.dtype.kind == "f":
        largest = np.finfo(x.dtype).max
        high = cast(operand(largest if posinf is None else posinf), x.dtype)
        low = cast(operand(-largest if neginf is None else neginf), x.dtype)
        replacements = where(np.isnan(x), cast(operand(nan), x.dtype), where(x > 0, high, low))
        result = where(np.isfinite(x), x, replacements)
    else:
        result = np.copy(x)
    if copy:
        return result
    x[...] = result
    return x
