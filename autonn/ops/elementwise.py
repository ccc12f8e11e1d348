"""Ops that work on each element alone, with NumPy's broadcasting."""

import operator
from typing import Any

import numpy as np

from autonn.core.dispatch import IMPLEMENTATIONS, implements
from autonn.core.op import Op
from autonn.core.tensor import Tensor
from autonn.core.values import PYTHON_NUMBERS, Array, as_array


def _elementwise(name: str, ufunc: np.ufunc | None, forward: Any, *vjps: Any, doc: str) -> Op:
    op = Op(name, forward, *vjps)
    op.__doc__ = doc
    if len(vjps) > 1:
        op.hint = (
            "these shapes do not broadcast. Counted from the last axis, sizes must be equal "
            "or 1. Reshape or transpose one operand."
        )
    if ufunc:
        IMPLEMENTATIONS[ufunc] = op
    return op


# Arithmetic. The `operator` functions equal NumPy's on arrays and are much faster on scalars.

add = _elementwise(
    "add",
    np.add,
    operator.add,
    lambda g, out, a, b: g,
    lambda g, out, a, b: g,
    doc="`add(a, b)` is `a + b`.",
)
sub = _elementwise(
    "sub",
    np.subtract,
    operator.sub,
    lambda g, out, a, b: g,
    lambda g, out, a, b: -g,
    doc="`sub(a, b)` is `a - b`.",
)
hadamard = _elementwise(
    "hadamard",
    np.multiply,
    operator.mul,
    lambda g, out, a, b: g * b,
    lambda g, out, a, b: g * a,
    doc="`hadamard(a, b)` is `a * b`, the elementwise product.",
)
divide = _elementwise(
    "divide",
    np.divide,
    operator.truediv,
    lambda g, out, a, b: g / b,
    lambda g, out, a, b: -(g / b) * out,  # not a / b**2, whose square overflows long before
    doc="`divide(a, b)` is `a / b`.",
)


def _scale(x: Array, factor: Array) -> Array:
    if np.ndim(factor) != 0:
        raise ValueError("the factor must be a single number. For an array, use hadamard.")
    return x * factor


scale = Op("scale", _scale, *hadamard.vjps)
scale.__doc__ = "`scale(x, factor)` is `x * factor`, for a single number."


def _power_base_rule(g: Array, out: Array, base: Array, exponent: Array) -> Array:
    # x**0 is constant, but its textbook slope at 0 is 0 * 0**-1 = NaN. There, use 0 * 0**0.
    if type(exponent) in PYTHON_NUMBERS:
        return g * exponent * base ** (exponent - 1 if exponent else 0)
    exponent = cast(exponent, out.dtype)
    return g * exponent * base ** (exponent - 1 + ((exponent == 0) & (base == 0)))


def _power_exponent_rule(g: Array, out: Array, base: Array, exponent: Array) -> Array:
    # 0**b is constant for b > 0, but its textbook slope is 0 * log(0) = NaN. There, use log(1).
    base = cast(base, out.dtype)
    return g * out * np.log(base + (base == 0))


power = _elementwise(
    "power",
    np.power,
    operator.pow,
    _power_base_rule,
    _power_exponent_rule,
    doc="`power(a, b)` is `a ** b`.",
)
power.hint = None  # it also fails for negative powers of integers, which NumPy explains well

negative = _elementwise(
    "negative", np.negative, operator.neg, lambda g, out, x: -g, doc="`negative(x)` is `-x`."
)
absolute = _elementwise(
    "absolute",
    np.absolute,
    np.absolute,
    lambda g, out, x: g * np.sign(x),
    doc="`absolute(x)` is `abs(x)`. Its slope at 0 is 0.",
)
square = _elementwise(
    "square", np.square, np.square, lambda g, out, x: (g + g) * x, doc="`square(x)` is `x * x`."
)
sqrt = _elementwise(
    "sqrt", np.sqrt, np.sqrt, lambda g, out, x: g / (2 * out), doc="`sqrt(x)` is `np.sqrt(x)`."
)
exp = _elementwise("exp", np.exp, np.exp, lambda g, out, x: g * out, doc="`exp(x)` is `np.exp(x)`.")
log = _elementwise("log", np.log, np.log, lambda g, out, x: g / x, doc="`log(x)` is `np.log(x)`.")


# Activations


def _sigmoid(x: Array) -> Array:
    # Past the cap the answer rounds to 1 anyway, and exp would overflow.
    if x.dtype.kind != "f":
        x = x.astype(np.float64)
    odds = np.exp(np.minimum(x, 11.0 if x.itemsize == 2 else 45.0))
    return odds / (1.0 + odds)


sigmoid = _elementwise(
    "sigmoid",
    None,
    _sigmoid,
    lambda g, out, x: g * out * (1.0 - out),
    doc="`sigmoid(x)` is 1 / (1 + exp(-x)), computed without overflow.",
)
tanh = _elementwise(
    "tanh",
    np.tanh,
    np.tanh,
    lambda g, out, x: g * (1.0 - out * out),
    doc="`tanh(x)` is `np.tanh(x)`.",
)
relu = _elementwise(
    "relu",
    None,
    lambda x: np.maximum(x, 0),
    lambda g, out, x: zero_where(g, x <= 0),
    doc="`relu(x)` is max(x, 0). Its slope at 0 is 0.",
)


# What rules and layers need

# Multiplying by a mask would do, but for inf * 0 = NaN.
zero_where: Op = Op(
    "zero_where",
    lambda x, mask: np.where(mask, 0, x),
    lambda g, out, x, mask: zero_where(g, mask),
    None,
)

# The engine casts every gradient to the dtype of its operand, so these rules only pass it on.
_astype = Op("astype", lambda x, dtype: x.astype(dtype), lambda g, out, x, dtype: g)
_copy = Op("copy", lambda x: x.copy(), lambda g, out, x: g)


@implements(np.astype)
def astype(x: Any, dtype: Any, /, *, copy: bool = True) -> Any:
    return _astype(x, dtype=np.dtype(dtype)) if copy or x.dtype != dtype else x


@implements(np.copy)
def copy(a: Any, order: str = "K") -> Any:
    return _copy(a)  # the order in memory is invisible in a tensor


def cast(data: Any, dtype: np.dtype[Any]) -> Any:
    """`data` as a tensor or an array of `dtype`, untouched if it is one already."""
    if not isinstance(data, Tensor):
        data = as_array(data)
        return data if data.dtype == dtype else data.astype(dtype)
    if data.dtype == dtype:
        return data
    result = data.astype(dtype)
    # No graph leads back to plain data, so its name would be missing from the picture.
    return result.named(data.name) if data.name and not data.requires_grad else result
