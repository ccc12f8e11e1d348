"""Arithmetic, powers, logarithms and the first activations: ops that work on each element alone."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from autonn.core.dispatch import IMPLEMENTATIONS
from autonn.core.op import Op
from autonn.core.tensor import Tensor
from autonn.core.types import Array, Operand, Rule, Value
from autonn.core.values import PYTHON_NUMBERS, as_array

Forward = Callable[..., Array]
Data = TypeVar("Data", bound=Value)  # for what gives a tensor for a tensor, and else an array


def elementwise(
    name: str,
    forward: Forward,
    *rules: Rule | None,
    ufunc: np.ufunc | None = None,
    doc: str = "",
    kind: Literal["elementwise", "moves", "selects"] = "elementwise",
    complex: bool | Literal["holomorphic"] = False,
) -> Op:
    """An op, which NumPy's function of the same name, or else `ufunc`, will dispatch to."""
    op = Op(name, forward, *rules, kind=kind, complex=complex)
    example = f">>> x = an.Parameter(0.5)\n>>> an.{name}(x{', 2.0' * (len(rules) - 1)}).backward()"
    op.__doc__ = f"{doc or f'`np.{name}` as an op.'}\n\n{example}"
    if len(rules) > 1:
        op.hint = (
            "these shapes do not broadcast. Counted from the last axis, sizes must be equal "
            "or 1. Reshape or transpose one operand."
        )
    if ufunc := ufunc or getattr(np, name, None):
        IMPLEMENTATIONS[ufunc] = op
    return op


def numpys(name: str, *rules: Rule | None, **options: Any) -> Op:
    """The op for NumPy's function of this name."""
    return elementwise(name, getattr(np, name), *rules, **options)


def holomorphic(name: str, *rules: Rule) -> Op:
    """The same, where the rules hold for complex numbers too."""
    return numpys(name, *rules, complex="holomorphic")


# Dtypes


def cast(data: Operand, dtype: DTypeLike) -> Any:
    """`data` as a tensor or an array of `dtype`, untouched if it is one already."""
    if not isinstance(data, Tensor):
        array = as_array(data)
        return array if array.dtype == dtype else array.astype(dtype)
    if data.dtype == dtype:
        return data
    result = data.astype(dtype)
    # No graph leads back to plain data, so its name would be missing from the picture.
    return result.named(data.name) if data.name and not data.requires_grad else result


def floating(x: Data) -> Data:
    """`x`, with integers and booleans as float64."""
    return x if x.dtype.kind in "fc" else cast(x, np.float64)


def in_double(x: Data) -> Data:
    """`x` as float64 or complex128, in which NumPy interpolates and does linear algebra."""
    return cast(x, np.result_type(x.dtype, np.float64))


def widened(x: Data) -> Data:
    """`x`, with float16 as float32. A sum in float16 stalls at 2,048 and overflows at 65,504."""
    return cast(x, np.float32) if x.dtype.char == "e" else x


def in_float32(forward: Forward) -> Forward:
    """`forward`, but a float16 operand is widened, and only the result is rounded again."""

    @functools.wraps(forward)
    def widely(x: Array, *args: Any, **kwargs: Any) -> Array:
        if x.dtype.char != "e":
            return forward(x, *args, **kwargs)
        return forward(widened(x), *args, **kwargs).astype(x.dtype)

    return widely


# What rules are written with


def _zeroed(x: Array, mask: Array) -> Array:
    if type(x) is type(mask) is np.ndarray and x.dtype.char in "fd":
        # The same as below. np.where branches on each element, which for relu's gradient is
        # twenty times as slow as clearing the bits.
        return (x.view(f"i{x.itemsize}") * ~mask).view(x.dtype)
    return np.where(mask, 0, x)


_zero_where: Op = Op(
    "zero_where",
    _zeroed,
    lambda g, out, x, mask: zero_where(g, mask),
    None,
    kind="selects",
    complex=True,
)


def zero_where(x: Data, mask: Array) -> Data:
    """`x`, with 0 under the boolean `mask`. A product would not do, since inf * 0 is NaN."""
    return _zero_where(x, mask)


def or_one(x: Value) -> Value:
    """`x` with 1 in place of 0, as a divisor for where the dividend is 0 too."""
    return x + (x == 0)


def bounded(x: Value, low: float | None = None, high: float | None = None) -> Array:
    """`np.clip`, as a maximum and a minimum."""
    if type(x) is np.ndarray and x.size > 2048 and x.dtype.kind == "f":
        # Against a single number, NumPy's clip is four times as fast as its maximum.
        return x.clip(-math.inf if low is None else low, math.inf if high is None else high)
    above: Any = x if low is None else np.maximum(x, low)
    return above if high is None else np.minimum(above, high)


# Arithmetic. The `operator` functions equal NumPy's on arrays and are much faster on scalars.


def _same(g: Value, *values: Value) -> Value:
    return g


add = elementwise("add", operator.add, _same, _same, kind="moves", complex=True)
sub = elementwise(
    "sub",
    operator.sub,
    _same,
    lambda g, out, a, b: -g,
    ufunc=np.subtract,
    doc="`sub(a, b)` is `a - b`.",
    complex=True,
)
hadamard = elementwise(
    "hadamard",
    operator.mul,
    lambda g, out, a, b: g * b,
    lambda g, out, a, b: g * a,
    ufunc=np.multiply,
    doc="`hadamard(a, b)` is `a * b`, the elementwise product.",
    complex="holomorphic",
)
divide = elementwise(
    "divide",
    operator.truediv,
    lambda g, out, a, b: g / b,
    lambda g, out, a, b: -(g / b) * out,  # not a / b**2, whose square overflows long before
    complex="holomorphic",
)
positive = numpys("positive", _same, kind="moves", complex=True)
negative = elementwise("negative", operator.neg, lambda g, out, x: -g, complex=True)
reciprocal = holomorphic("reciprocal", lambda g, out, x: -g * out * out)


def _scale(x: Array, factor: Array) -> Array:
    if np.ndim(factor) != 0:
        raise ValueError("the factor must be a single number. For an array, use hadamard.")
    return x * factor


scale = Op("scale", _scale, *hadamard.vjps, kind="elementwise", complex="holomorphic")
scale.__doc__ = "`scale(x, factor)` is `x * factor`, for a single number."


# Powers and logarithms


def _power_base_rule(g: Value, out: Value, base: Value, exponent: Any) -> Value:
    # x**0 is constant, but its textbook slope at 0 is 0 * 0**-1 = NaN. There, use 0 * 0**0.
    if type(exponent) in PYTHON_NUMBERS:
        lower = base if exponent == 2 else base ** (exponent - 1 if exponent else 0)
        return g * exponent * lower
    exponent = cast(exponent, out.dtype)
    return g * exponent * base ** (exponent - 1 + ((exponent == 0) & (base == 0)))


def _power_exponent_rule(g: Value, out: Value, base: Value, exponent: Value) -> Value:
    # 0**b is constant for b > 0, but its textbook slope is 0 * log(0) = NaN. There, use log(1).
    return g * out * np.log(or_one(cast(base, out.dtype)))


power = elementwise(
    "power", operator.pow, _power_base_rule, _power_exponent_rule, complex="holomorphic"
)
power.hint = None  # it also fails for negative powers of integers, which NumPy explains well
float_power = holomorphic(
    "float_power",
    lambda g, out, base, exponent: _power_base_rule(g, out, cast(base, out.dtype), exponent),
    _power_exponent_rule,
)
square = holomorphic("square", lambda g, out, x: (g + g) * x)
sqrt = holomorphic("sqrt", lambda g, out, x: g / (out + out))
cbrt = numpys("cbrt", lambda g, out, x: g / (3 * out * out))
exp = holomorphic("exp", lambda g, out, x: g * out)
exp2 = holomorphic("exp2", lambda g, out, x: g * math.log(2) * out)
expm1 = holomorphic("expm1", lambda g, out, x: g * np.exp(x))  # out + 1 would cancel
log = holomorphic("log", lambda g, out, x: g / x)
log2 = holomorphic("log2", lambda g, out, x: g / math.log(2) / x)
log10 = holomorphic("log10", lambda g, out, x: g / math.log(10) / x)
log1p = holomorphic("log1p", lambda g, out, x: g / (1.0 + x))
numpys("ldexp", lambda g, out, x, exponent: np.ldexp(g, exponent), None)


def _log_of_sum(name: str, log_of_base: float) -> Op:
    def rule(g: Value, out: Value, mine: Value, other: Value) -> Value:
        # Not exp(mine - out): for large operands, `out` has rounded their difference away.
        with np.errstate(invalid="ignore", over="ignore"):
            lead = log_of_base * (mine - other)
        lead = zero_where(lead, (mine == other) & np.isinf(out))
        return zero_where(g * sigmoid(lead), out == -math.inf)

    return numpys(name, rule, lambda g, out, a, b: rule(g, out, b, a))


logaddexp = _log_of_sum("logaddexp", 1)
logaddexp2 = _log_of_sum("logaddexp2", math.log(2))


# The founding activations


def _sigmoid(x: Array) -> Array:
    # Past the cap the answer rounds to 1 anyway, and exp would overflow.
    x = floating(x)
    odds = np.exp(bounded(x, high=11.0 if x.itemsize == 2 else 45.0))
    return odds / (1.0 + odds)


sigmoid = elementwise(
    "sigmoid",
    _sigmoid,
    lambda g, out, x: g * out * (1.0 - out),
    doc="`sigmoid(x)` is 1 / (1 + exp(-x)), computed without overflow.",
)
tanh = holomorphic("tanh", lambda g, out, x: g * (1.0 - np.square(out)))
relu = elementwise(
    "relu",
    lambda x: bounded(x, 0),
    lambda g, out, x: zero_where(g, out <= 0),
    doc="`relu(x)` is max(x, 0). Its slope at 0 is 0.",
    kind="selects",
)
