"""Circular and hyperbolic functions."""

from __future__ import annotations

import math

import numpy as np

from autonn.core.dispatch import IMPLEMENTATIONS
from autonn.core.op import Op
from autonn.core.types import Array, Value
from autonn.ops.complex_numbers import is_complex
from autonn.ops.elementwise import cast, holomorphic, numpys, or_one, zero_where
from autonn.ops.error_function import polynomial
from autonn.ops.kinks import at_kink, no_slope_where

sin = holomorphic("sin", lambda g, out, x: g * np.cos(x))
cos = holomorphic("cos", lambda g, out, x: -g * np.sin(x))
tan = holomorphic("tan", lambda g, out, x: g * (1.0 + out * out))
sinh = holomorphic("sinh", lambda g, out, x: g * np.cosh(x))
cosh = holomorphic("cosh", lambda g, out, x: g * np.sinh(x))

hypot = numpys(
    "hypot",
    lambda g, out, a, b: at_kink(g * (a / or_one(out)), g, out, out == 0),
    lambda g, out, a, b: at_kink(g * (b / or_one(out)), g, out, out == 0),
)


def _secant(x: Value) -> Value:
    """√(1 + x²). The square of a real x would overflow long before the slopes below vanish."""
    return np.sqrt(1.0 + x * x) if is_complex(x) else hypot(x, 1)


def _arctan_rule(g: Value, out: Value, x: Value) -> Value:
    secant = _secant(x)
    return g / secant / secant


# Factored, because 1 - x² cancels near ±1.
arcsin = holomorphic("arcsin", lambda g, out, x: g / np.sqrt((1.0 - x) * (1.0 + x)))
arccos = holomorphic("arccos", lambda g, out, x: -g / np.sqrt((1.0 - x) * (1.0 + x)))
arctanh = holomorphic("arctanh", lambda g, out, x: g / ((1.0 - x) * (1.0 + x)))
arccosh = holomorphic("arccosh", lambda g, out, x: g / np.sqrt(x - 1) / np.sqrt(x + 1))
arcsinh = holomorphic("arcsinh", lambda g, out, x: g / _secant(x))
arctan = holomorphic("arctan", _arctan_rule)


def _turning(g: Value, lever: Value, other: Value) -> Value:
    """g * lever / (lever² + other²), which is 0 at the origin."""
    length = hypot(cast(lever, g.dtype), cast(other, g.dtype))
    return no_slope_where(g * (lever / or_one(length) / or_one(length)), length == 0)


arctan2 = numpys(
    "arctan2", lambda g, out, y, x: _turning(g, x, y), lambda g, out, y, x: _turning(-g, y, x)
)

deg2rad = numpys("deg2rad", lambda g, out, x: g * (math.pi / 180))
rad2deg = numpys("rad2deg", lambda g, out, x: g * (180 / math.pi))
radians = numpys("radians", *deg2rad.vjps)
degrees = numpys("degrees", *rad2deg.vjps)


def _sinc_derivative(x: Array, order: int) -> Array:
    """Of sin(y) / y at y = πx: by Leibniz's rule or, where that cancels, by its series."""
    y = math.pi * x
    is_small = np.abs(y) < order
    near, far = zero_where(y, ~is_small), zero_where(y, is_small) + is_small
    sines = np.sin(far), np.cos(far)
    closed = sines[0] / far
    for k in range(1, order + 1):
        closed = ((-1) ** (k // 2) * sines[k % 2] - k * closed) / far
    powers = range(order % 2, 16 + 4 * order, 2)
    terms = [(-1) ** ((n + order) // 2) / ((n + order + 1) * math.factorial(n)) for n in powers]
    series = polynomial(near * near, terms)
    return math.pi**order * np.where(is_small, series * near if order % 2 else series, closed)


_sinc_slope: Op = Op(
    "sinc_derivative",
    _sinc_derivative,
    lambda g, out, x, order: g * _sinc_slope(x, order=order + 1),
    kind="elementwise",
    complex="holomorphic",
)
sinc = holomorphic("sinc", lambda g, out, x: g * _sinc_slope(x, order=1))
IMPLEMENTATIONS[np.sinc] = lambda x: sinc(x)  # no ufunc, so x may come by keyword
