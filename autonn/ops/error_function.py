"""The error function and the normal distribution, which NumPy lacks.

They are polynomials in plain arithmetic, so that they compile.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np

from autonn.core.types import Array, Value
from autonn.ops.elementwise import bounded, elementwise, floating

_FARTHEST = 26.5  # past it, erfc is lost below the smallest float64
_STRETCH = 2 * (_FARTHEST + 3) / _FARTHEST


def _squeezed(x: Array) -> Array:
    """From 0 … _FARTHEST to −1 … 1, in a way that makes erfc's slow factor nearly a polynomial."""
    return x / (x + 3) * _STRETCH - 1


@functools.cache
def _tail_coefficients(degree: int) -> tuple[float, ...]:
    """A fit to (x + 1) exp(x²) erfc(x), at points short enough for their squares to be exact."""
    fraction = (np.cos(np.linspace(0, math.pi, 400)) + 1) / _STRETCH
    points = (3 * fraction / (1 - fraction)).astype(np.float32).astype(float)
    values = [(x + 1) * math.exp(x * x) * math.erfc(x) for x in points]
    fit = np.polynomial.chebyshev.chebfit(_squeezed(points), values, degree)
    return tuple(np.polynomial.chebyshev.cheb2poly(fit).tolist())


def polynomial(x: Array, coefficients: Sequence[float]) -> Array:
    """By Horner's rule. The coefficients start with the constant."""
    total = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total += coefficient
        total *= x
    total += coefficients[0]
    return total


def _erfc(size: Array) -> Array:
    """1 − erf, with a small relative error, for numbers that are not negative."""
    x = bounded(size, high=_FARTHEST)
    factor = polynomial(_squeezed(x), _tail_coefficients(22 if x.itemsize > 4 else 10))
    return factor / (size + 1) * _bell(size)


def _bell(x: Value) -> Array:
    """exp(−x²), with no overflow in the square."""
    return np.exp(-np.square(bounded(x, -30, 30)))


def _erf(x: Array) -> Array:
    x = floating(x)
    near = bounded(x, -0.5, 0.5)  # where 1 − erfc would cancel, Taylor's series takes over
    terms = range(13 if x.itemsize > 4 else 6)
    series = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in terms]
    small = near * polynomial(near * near, series)
    return np.where(near == x, small, np.sign(x) * (1 - _erfc(np.abs(x))))


erf = elementwise(
    "erf",
    _erf,
    lambda g, out, x: g * (2 / math.sqrt(math.pi)) * _bell(x),
    doc="`erf(x)` is the error function, as `math.erf` is for one number.",
)


def normal_cdf(x: Array) -> Array:
    tail = 0.5 * _erfc(np.abs(x) * math.sqrt(0.5))
    return np.abs((x >= 0).astype(x.dtype) - tail)  # the tail, or 1 less it, with no branch


def normal_density(x: Value) -> Array:
    return _bell(x * math.sqrt(0.5)) / math.sqrt(2 * math.pi)
