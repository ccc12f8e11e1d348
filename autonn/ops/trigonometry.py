"""Circular and hyperbolic functions."""

import math

import numpy as np

from autonn.core.dispatch import IMPLEMENTATIONS
from autonn.core.op import Op
from autonn.core.values import Array
from autonn.ops.elementwise import cast, numpys, or_one, zero_where
from autonn.ops.error_function import polynomial
from autonn.ops.shortcuts import has_count, shortcut

sin = numpys("sin", lambda g, out, x: g * np.cos(x))
cos = numpys("cos", lambda g, out, x: -g * np.sin(x))
tan = numpys("tan", lambda g, out, x: g * (1.0 + out * out))
sinh = numpys("sinh", lambda g, out, x: g * np.cosh(x))
cosh = numpys("cosh", lambda g, out, x: g * np.sinh(x))

# Factored, because 1 - x² cancels near ±1, and x² overflows long before these slopes vanish.
arcsin = numpys("arcsin", lambda g, out, x: g / np.sqrt((1.0 - x) * (1.0 + x)))
arccos = numpys("arccos", lambda g, out, x: -g / np.sqrt((1.0 - x) * (1.0 + x)))
arctanh = numpys("arctanh", lambda g, out, x: g / ((1.0 - x) * (1.0 + x)))
arccosh = numpys("arccosh", lambda g, out, x: g / np.sqrt(x - 1) / np.sqrt(x + 1))
arcsinh = numpys(
    "arcsinh",
    shortcut(lambda g, out, x: g / np.sqrt(x * x + 1.0))(lambda g, out, x: g / hypot(x, 1)),
)
hypot: Op = numpys(
    "hypot",
    lambda g, out, a, b: g * (a / or_one(out)),
    lambda g, out, a, b: g * (b / or_one(out)),
)

deg2rad, radians = (
    numpys(n, lambda g, out, x: g * (math.pi / 180)) for n in ("deg2rad", "radians")
)
rad2deg, degrees = (
    numpys(n, lambda g, out, x: g * (180 / math.pi)) for n in ("rad2deg", "degrees")
)


@shortcut(lambda dividend, a, b: dividend / (a * a + b * b))
def _over_squares(dividend: Array, a: Array, b: Array) -> Array:
    length = or_one(hypot(a, b))
    return dividend / length / length


arctan = numpys("arctan", lambda g, out, x: _over_squares(g, x, 1.0))
arctan2 = numpys(
    "arctan2",
    lambda g, out, y, x: g * _over_squares(x, cast(x, g.dtype), cast(y, g.dtype)),
    lambda g, out, y, x: -g * _over_squares(y, cast(x, g.dtype), cast(y, g.dtype)),
)


def _sinc_derivative(x: Array, order: int) -> Array:
    """Of sin(y) / y at y = πx: by Leibniz's rule or, where that cancels, by its series."""
    y = math.pi * x
    is_small = np.abs(y) < order
    far = zero_where(y, is_small) + is_small
    sines = np.sin(far), np.cos(far)
    closed = sines[0] / far
    for k in range(1, order + 1):
        closed = ((-1) ** (k // 2) * sines[k % 2] - k * closed) / far
    if has_count(is_small, 0):
        return math.pi**order * closed
    near = zero_where(y, ~is_small)
    powers = range(order % 2, 16 + 4 * order, 2)
    terms = [(-1) ** ((n + order) // 2) / ((n + order + 1) * math.factorial(n)) for n in powers]
    series = polynomial(near * near, terms)
    return math.pi**order * np.where(is_small, series * near if order % 2 else series, closed)


_sinc_slope: Op = Op(
    "sinc_derivative",
    _sinc_derivative,
    lambda g, out, x, order: g * _sinc_slope(x, order=order + 1),
    kind="elementwise",
)
sinc = numpys("sinc", lambda g, out, x: g * _sinc_slope(x, order=1))
IMPLEMENTATIONS[np.sinc] = lambda x: sinc(x)  # no ufunc, so x may come by keyword
