"""Activations that NumPy lacks. None of them overflows, however large its input."""

from __future__ import annotations

import math
import operator

import numpy as np

from autonn.core.op import Op
from autonn.core.spellings import teaches_keywords
from autonn.core.types import Array, Operand, Rule, Value
from autonn.ops.compose import Axes, Axis, axes_of, real
from autonn.ops.elementwise import (
    Forward,
    bounded,
    elementwise,
    floating,
    in_float32,
    sigmoid,
    widened,
    zero_where,
)
from autonn.ops.error_function import normal_cdf, normal_density, polynomial
from autonn.ops.reduce import quick_total, with_axes

_softplus = elementwise(
    "softplus",
    lambda x: bounded(x, 0) + np.log1p(np.exp(-np.abs(x))),
    lambda g, out, x: g * sigmoid(x),
)


def softplus(x: Operand, beta: float = 1.0) -> Value:
    """log(1 + exp(beta x)) / beta, a smooth relu.

    >>> an.grad(an.softplus)(0.0)
    np.float64(0.5)
    """
    x = real(x)
    return _softplus(x) if beta == 1 else _softplus(x * beta) / beta


def _over_odds(x: Array, root: Array) -> Array:
    """x / (1 + root²), also where root² would overflow and the result is only tiny."""
    root = bounded(root, 2.0 ** -(np.finfo(x.dtype).nmant // 2 + 2))  # below that, it is x anyway
    return x / (1.0 / root + root) / root


def _quotient(x: Array, out: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.where(abs(x) < 2 * np.finfo(x.dtype).tiny, 0.5, out / x)


def _gated(name: str, product: Forward, slope: Rule, gate_slope: Rule, limit: float) -> Op:
    """x times a gate, with `slope(x, gate, out)` for the product and `gate_slope(x, gate)`.

    Past ±limit the gate is exactly 0 or 1, so x is cut off there, which keeps inf * 0 out.
    """
    # The gate is read off the result, which is several times as quick as computing it again.
    gate_of = Op(
        "gate", _quotient, lambda g, gate, x, out: g * gate_slope(x, gate), None, kind="elementwise"
    )

    @np.errstate(over="ignore", under="ignore")  # which only close or open the gate
    def forward(x: Array) -> Array:
        return in_float32(product)(bounded(floating(x), -limit))

    def rule(g: Value, out: Value, x: Value) -> Value:
        x, out = bounded(x, -limit, limit), bounded(out, high=limit)
        return slope(x, gate_of(x, out), out) * g

    return elementwise(name, forward, rule)


def _sigmoid_gated(name: str, inner: Rule, inner_slope: Rule, limit: float) -> Op:
    """x * sigmoid(u). `inner(x, factor)` gives factor * u, and `inner_slope(x)` gives u′."""
    return _gated(
        name,
        lambda x: _over_odds(x, np.exp(inner(x, -0.5))),
        lambda x, gate, out: (1.0 - gate) * out * inner_slope(x) + gate,
        lambda x, gate: (1.0 - gate) * gate * inner_slope(x),
        limit,
    )


# In the usual approximation the gate is (1 + tanh(u)) / 2, which is sigmoid(2u).
_LINEAR, _CUBIC = 2 * math.sqrt(2 / math.pi), 2 * math.sqrt(2 / math.pi) * 0.044715
_GELUS = {
    "none": _gated(
        "gelu",
        lambda x: normal_cdf(x) * x,
        lambda x, gate, out: x * normal_density(x) + gate,
        lambda x, gate: normal_density(x),
        40,
    ),
    "tanh": _sigmoid_gated(
        "gelu_tanh",
        lambda x, factor: polynomial(x * x, (factor * _LINEAR, factor * _CUBIC)) * x,
        lambda x: polynomial(x * x, (_LINEAR, 3 * _CUBIC)),
        40,
    ),
}
silu = _sigmoid_gated("silu", operator.mul, lambda x: 1.0, 800)
silu.__doc__ = "`silu(x)` is `x * sigmoid(x)`.\n\n>>> an.silu(an.Parameter(0.5)).backward()"


def gelu(x: Operand, approximate: str = "none") -> Value:
    """x times the normal distribution's CDF at x. "tanh" chooses the usual approximation.

    >>> f"{an.gelu(1.0):.4f}, {an.gelu(1.0, approximate='tanh'):.4f}"
    '0.8413, 0.8412'
    """
    if approximate not in _GELUS:
        raise ValueError(f"approximate is 'none' or 'tanh', not {approximate!r}.")
    return _GELUS[approximate](x)


def _one_or(x: Value, slope: float) -> Array:
    """1 where x is positive, and else `slope`."""
    is_positive = (x > 0).astype(x.dtype)
    return is_positive + slope * (1.0 - is_positive)


_elu = elementwise(
    "elu",
    lambda x, alpha: bounded(x, 0) + alpha * np.expm1(bounded(x, high=0)),
    lambda g, out, x, alpha: g * _one_or(x, alpha) * np.exp(zero_where(x, x > 0)),
)
_leaky_relu = elementwise(
    "leaky_relu",
    lambda x, slope: x * _one_or(x, slope),
    lambda g, out, x, slope: g * _one_or(x, slope),
)


def elu(x: Operand, alpha: float = 1.0) -> Value:
    """x where it is positive, and else alpha (exp(x) − 1).

    >>> an.elu([-np.inf, 2.0])
    array([-1.,  2.])
    """
    return _elu(real(x), alpha=float(alpha))


def leaky_relu(x: Operand, negative_slope: float = 0.01) -> Value:
    """x where it is positive, and else negative_slope times x.

    >>> an.leaky_relu([-1.0, 2.0])
    array([-0.01,  2.  ])
    """
    return _leaky_relu(real(x), slope=float(negative_slope))


# Softmax and its kin subtract the largest element first, which changes nothing but the range.


def _below_peak(x: Array, axis: Axes) -> tuple[Array, Array]:
    """x − peak, and the peak. Both are kept from inf − inf."""
    peak = (np.maximum if x.size else np.add).reduce(x, axis, keepdims=True)
    largest = np.finfo(x.dtype).max
    with np.errstate(over="ignore"):
        return bounded(x - bounded(peak, -largest, largest), high=0), peak


def _mass(weights: Array, axis: Axes) -> Array:
    return np.maximum(quick_total(weights, axis), 1.0)  # the peak weighs 1, unless it is −inf


@in_float32
def _softmax_forward(x: Array, axis: Axes) -> Array:
    weights = np.exp(_below_peak(x, axis)[0])
    weights /= _mass(weights, axis)
    return weights


@in_float32
def _log_softmax_forward(x: Array, axis: Axes) -> Array:
    shifted = _below_peak(x, axis)[0]
    return shifted - np.log(_mass(np.exp(shifted), axis))


@in_float32
def _logsumexp_forward(x: Array, axis: Axes, keepdims: bool) -> Array:
    shifted, peak = _below_peak(x, axis)
    result = (peak if x.size else peak - math.inf) + np.log(_mass(np.exp(shifted), axis))
    return result if keepdims else np.squeeze(result, axis)


_softmax = Op(
    "softmax", _softmax_forward, lambda g, out, x, axis: (g - quick_total(g * out, axis)) * out
)
_log_softmax = Op(
    "log_softmax",
    _log_softmax_forward,
    lambda g, out, x, axis: g - np.exp(widened(out)) * quick_total(widened(g), axis),
)
logsumexp_op = Op(
    "logsumexp",
    _logsumexp_forward,
    lambda g, out, x, axis, keepdims: with_axes(g, x, axis) * _softmax(x, axis=axis),
    kind="reduces",
)


@teaches_keywords
def softmax(x: Operand, axis: Axis = -1) -> Value:
    """exp(x), scaled to sum to 1 along `axis`.

    >>> an.softmax([1000.0, 1000.0, -np.inf])
    array([0.5, 0.5, 0. ])
    """
    x = real(x)
    return _softmax(x, axis=axes_of(x, axis))


@teaches_keywords
def log_softmax(x: Operand, axis: Axis = -1) -> Value:
    """The logarithm of `softmax`, exact also where that rounds to 0.

    >>> an.log_softmax([0.0, -1000.0])
    array([    0., -1000.])
    """
    x = real(x)
    return _log_softmax(x, axis=axes_of(x, axis))


@teaches_keywords
def logsumexp(x: Operand, axis: Axis = None, keepdims: bool = False) -> Value:
    """log(sum(exp(x))), over `axis` or over everything.

    >>> float(an.logsumexp([1000.0, -np.inf]))
    1000.0
    """
    x = real(x)
    return logsumexp_op(x, axis=axes_of(x, axis), keepdims=keepdims)
