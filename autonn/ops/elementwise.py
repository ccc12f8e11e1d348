"""Ops that work on each element alone, with NumPy's broadcasting."""

import math
import operator
from typing import Any

import numpy as np
from numpy import ndarray

from autonn.core.dispatch import IMPLEMENTATIONS, implements
from autonn.core.op import Op
from autonn.core.tensor import Tensor
from autonn.core.values import PYTHON_NUMBERS, SCALAR_TYPES, Array, as_array
from autonn.ops.shortcuts import shortcut


def elementwise(
    name: str, forward: Any, *vjps: Any, ufunc: Any = None, doc: str = "", kind: Any = "elementwise"
) -> Op:
    """An op, which NumPy's function of the same name, or else `ufunc`, will dispatch to."""
    op = Op(name, forward, *vjps, kind=kind)
    example = f">>> x = an.Parameter(0.5)\n>>> an.{name}(x{', 2.0' * (len(vjps) - 1)}).backward()"
    op.__doc__ = f"{doc or f'`np.{name}` as an op.'}\n\n{example}"
    if len(vjps) > 1:
        op.hint = (
            "these shapes do not broadcast. Counted from the last axis, sizes must be equal "
            "or 1. Reshape or transpose one operand."
        )
    if ufunc := ufunc or getattr(np, name, None):
        IMPLEMENTATIONS[ufunc] = op
    return op


def numpys(name: str, *vjps: Any, kind: Any = "elementwise") -> Op:
    """The same, with NumPy's function as its forward pass."""
    return elementwise(name, getattr(np, name), *vjps, kind=kind)


def _same(g: Array, *values: Array) -> Array:
    return g


# Arithmetic. The `operator` functions equal NumPy's on arrays and are much faster on scalars.

add = elementwise("add", operator.add, _same, _same, kind="moves")
sub = elementwise(
    "sub",
    operator.sub,
    _same,
    lambda g, out, a, b: -g,
    ufunc=np.subtract,
    doc="`sub(a, b)` is `a - b`.",
)
hadamard = elementwise(
    "hadamard",
    operator.mul,
    lambda g, out, a, b: g * b,
    lambda g, out, a, b: g * a,
    ufunc=np.multiply,
    doc="`hadamard(a, b)` is `a * b`, the elementwise product.",
)
divide = elementwise(
    "divide",
    operator.truediv,
    lambda g, out, a, b: g / b,
    lambda g, out, a, b: -(g / b) * out,  # not a / b**2, whose square overflows long before
)
positive = numpys("positive", _same, kind="moves")
negative = elementwise("negative", operator.neg, lambda g, out, x: -g)
reciprocal = numpys("reciprocal", lambda g, out, x: -g * out * out)


def _scale(x: Array, factor: Array) -> Array:
    if np.ndim(factor) != 0:
        raise ValueError("the factor must be a single number. For an array, use hadamard.")
    return x * factor


scale = Op("scale", _scale, *hadamard.vjps, kind="elementwise")
scale.__doc__ = "`scale(x, factor)` is `x * factor`, for a single number."


# Powers and logarithms


def _power_base_rule(g: Array, out: Array, base: Array, exponent: Array) -> Array:
    # x**0 is constant, but its textbook slope at 0 is 0 * 0**-1 = NaN. There, use 0 * 0**0.
    if type(exponent) in PYTHON_NUMBERS:
        lower = base if exponent == 2 else base ** (exponent - 1 if exponent else 0)
        return g * exponent * lower
    exponent = cast(exponent, out.dtype)
    return g * exponent * base ** (exponent - 1 + ((exponent == 0) & (base == 0)))


def _power_exponent_rule(g: Array, out: Array, base: Array, exponent: Array) -> Array:
    # 0**b is constant for b > 0, but its textbook slope is 0 * log(0) = NaN. There, use log(1).
    return g * out * np.log(or_one(cast(base, out.dtype)))


power = elementwise("power", operator.pow, _power_base_rule, _power_exponent_rule)
power.hint = None  # it also fails for negative powers of integers, which NumPy explains well
float_power = numpys(
    "float_power",
    lambda g, out, base, exponent: _power_base_rule(g, out, cast(base, out.dtype), exponent),
    _power_exponent_rule,
)
square = numpys("square", lambda g, out, x: (g + g) * x)
sqrt = numpys("sqrt", lambda g, out, x: g / (out + out))
cbrt = numpys("cbrt", lambda g, out, x: g / (3 * out * out))
exp = numpys("exp", lambda g, out, x: g * out)
exp2 = numpys("exp2", lambda g, out, x: g * math.log(2) * out)
expm1 = numpys("expm1", lambda g, out, x: g * np.exp(x))  # out + 1 would cancel
log = numpys("log", lambda g, out, x: g / x)
log2 = numpys("log2", lambda g, out, x: g / math.log(2) / x)
log10 = numpys("log10", lambda g, out, x: g / math.log(10) / x)
log1p = numpys("log1p", lambda g, out, x: g / (1.0 + x))


def _log_of_sum(name: str, exponential: np.ufunc, scale: float) -> Op:
    # Not exp(mine - out): for large operands, `out` has rounded their difference away.
    @shortcut(lambda g, out, mine, other: g / (1.0 + exponential(other - mine)))
    def rule(g: Array, out: Array, mine: Array, other: Array) -> Array:
        with np.errstate(invalid="ignore", over="ignore"):
            lead = mine - other if scale == 1 else scale * (mine - other)
        lead = zero_where(lead, (mine == other) & np.isinf(out))
        return zero_where(g * sigmoid(lead), out == -math.inf)

    return numpys(name, rule, lambda g, out, a, b: rule(g, out, b, a))


logaddexp = _log_of_sum("logaddexp", np.exp, 1)
logaddexp2 = _log_of_sum("logaddexp2", np.exp2, math.log(2))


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
tanh = numpys("tanh", lambda g, out, x: g * (1.0 - np.square(out)))
relu = elementwise(
    "relu",
    lambda x: bounded(x, 0),
    lambda g, out, x: zero_where(g, out <= 0),
    doc="`relu(x)` is max(x, 0). Its slope at 0 is 0.",
    kind="selects",
)


# What rules and layers need


def _zeroed(x: Array, mask: Array) -> Array:
    if type(x) is type(mask) is ndarray and x.dtype in _BITS:
        if x.size > 512:  # np.where branches on each element, and masking its bits does not
            return (x.view(_BITS[x.dtype]) * ~mask).view(x.dtype)
        if x.shape == mask.shape:
            x = x.copy()
            x[mask] = 0.0
            return x
    elif type(mask) is np.bool and type(x) in SCALAR_TYPES:
        return type(x)(0) if mask else x
    return np.where(mask, 0, x)


_BITS = {np.dtype(np.float32): np.int32, np.dtype(np.float64): np.int64}
_zero_where = Op(
    "zero_where", _zeroed, lambda g, out, x, mask: zero_where(g, mask), None, kind="selects"
)


def zero_where(x: Array, mask: Array) -> Array:
    """Multiplying by the boolean `mask`'s opposite would do, but for inf * 0 = NaN."""
    return _zeroed(x, mask) if type(x) is type(mask) is ndarray else _zero_where(x, mask)


def or_one(x: Array) -> Array:
    """`x` with 1 in place of 0, as a divisor for where the dividend is 0 too."""
    return x + (x == 0)


# The engine casts every gradient to the dtype of its operand, so these rules only pass it on.
_astype = Op("astype", lambda x, dtype: x.astype(dtype), lambda g, out, x, dtype: g, kind="moves")
_copy = Op("copy", lambda x, order="C": x.copy(order), lambda g, *_, **order: g, kind="moves")


@implements(np.astype)
def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Any:
    return _astype(x, dtype=np.dtype(dtype)) if copy or x.dtype != dtype else x


@implements(np.copy)
def copy(a: Any, order: str = "K", subok: None = None) -> Any:
    return _copy(a) if order == "C" or a.ndim < 2 else _copy(a, order=order)


IMPLEMENTATIONS[np.conjugate] = _copy
IMPLEMENTATIONS[np.real] = lambda val: val


def cast(data: Any, dtype: Any) -> Any:
    """`data` as a tensor or an array of `dtype`, untouched if it is one already."""
    if not isinstance(data, Tensor):
        data = as_array(data)
        return data if data.dtype == dtype else data.astype(dtype)
    if data._value.dtype == dtype:
        return data
    result = data.astype(dtype)
    # No graph leads back to plain data, so its name would be missing from the picture.
    return result.named(data.name) if data.name and not data.requires_grad else result


def floating(x: Array) -> Array:
    return x if x.dtype.kind == "f" else x.astype(np.float64)


def bounded(x: Array, low: Any = None, high: Any = None) -> Array:
    if type(x) is ndarray and x.size > 2048 and x.dtype.kind == "f":
        # Slow to start, but against numbers the only one that is vectorised, if it has both.
        return x.clip(-math.inf if low is None else low, math.inf if high is None else high)
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)
