"""What the decompositions share: triangles, and telling when their factors are arbitrary."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from autonn.core.op import Op
from autonn.core.types import Array, Value
from autonn.ops.complex_numbers import adjoint, is_complex
from autonn.ops.compose import constant
from autonn.ops.elementwise import zero_where


def as_hermitian(a: Value) -> Value:
    """The matrix that NumPy sees when it reads only the lower triangle."""
    whole = np.where(np.tri(a.shape[-1], dtype=bool), a, adjoint(a))
    return (whole + adjoint(whole)) / 2 if is_complex(a) else whole  # the diagonal is real


def lower_half(a: Value) -> Value:
    """The lower triangle, with half of the diagonal."""
    return np.tril(a) / (1 + np.eye(a.shape[-1], dtype=np.finfo(a.dtype).dtype))


def onto_triangle(g: Value) -> Value:
    """The gradient of `as_hermitian`."""
    return lower_half(g + adjoint(g))


def as_diagonal(values: Value) -> Value:
    return zero_where(values[..., None, :], ~np.eye(values.shape[-1], dtype=bool))


def gaps(values: Value) -> Value:
    """The matrix of values[j] − values[i]."""
    return values[..., None, :] - values[..., :, None]


def noise(a: Value, dtype: np.dtype[Any]) -> float:
    """How far off the spectrum of `a` may be, as a fraction of its largest value."""
    # NumPy decomposes in float64, whatever the dtype in which the result is then rounded.
    return 2 * (max(a.shape[-2:]) * sys.float_info.epsilon + float(np.finfo(dtype).eps))


def is_negligible(x: Value, values: Value, a: Value) -> Array:
    """Whether `x` is lost in the rounding of `values`, the spectrum of `a`."""
    largest = np.maximum.reduce(abs(constant(values)), -1, initial=0)
    limit = np.float64(noise(a, values.dtype)) * largest
    return abs(constant(x)) <= limit.reshape(limit.shape + (1,) * (x.ndim - limit.ndim))


def is_repeated(values: Value, a: Value) -> Array:
    """As a row. The vectors of a repeated value can turn freely, and have no derivative."""
    return is_negligible(gaps(constant(values)), values, a).sum(-2, keepdims=True) > 1


def over(dividend: Value, divisor: Value, values: Value, a: Value) -> Value:
    """The quotient, or 0 where the divisor is negligible. A dividend of NaN stays NaN."""
    is_zero = is_negligible(divisor, values, a)
    return dividend * ~is_zero / np.where(is_zero, 1, divisor)


def _require_no_turn(g: Array, turn: Array, message: str) -> Array:
    eps = np.finfo(g.dtype).eps  # if the result is constant, g itself is only rounding
    if (abs(turn) > eps**0.5 * abs(g).max(initial=0) + 16 * eps).any():
        raise TypeError(message)
    return g


# `g`, the gradient of some vectors that LAPACK was free to turn. `turn` is the slope of the result
# under such turning. If that is not 0, the result depends on an arbitrary choice, and this raises.
unless_turning = Op(
    "unless_turning", _require_no_turn, lambda g, out, x, turn, message: g, None, complex=True
)
