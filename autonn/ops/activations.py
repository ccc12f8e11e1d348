"""Activations that NumPy lacks. None of them overflows, however large its input."""

import math
from typing import Any

import numpy as np

from autonn.core.op import Op
from autonn.core.values import Array
from autonn.ops.compose import Axes, axes_of, real
from autonn.ops.elementwise import bounded, elementwise, floating, sigmoid, zero_where
from autonn.ops.error_function import normal_cdf, normal_density, polynomial
from autonn.ops.reduce import quick_peak, quick_total, total, with_axes
from autonn.ops.shortcuts import is_ordinary

_softplus = elementwise(
    "softplus",
    lambda x: bounded(x, 0) + np.log1p(np.exp(-np.abs(x))),
    lambda g, out, x: g * sigmoid(x),
)


def softplus(x: Any, beta: float = 1.0) -> Any:
    """log(1 + exp(beta x)) / beta, a smooth relu.

    >>> an.grad(an.softplus)(0.0)
    array(0.5)
    """
    x = real(x)
    return _softplus(x) if beta == 1 else _softplus(x * beta) / beta


def _gated(name: str, product: Any, gate: Any, gate_slope: Any, limit: float) -> Op:
    """`product` is x * gate(x). Past ±limit the gate is exactly 0 or 1, so inf * 0 is kept out."""

    def rule(g: Array, out: Array, x: Array) -> Array:
        if is_ordinary(x):
            opening = out / x
        else:
            x = bounded(x, -limit, limit)
            opening = gate(x)
        return (gate_slope(x, opening) * x + opening) * g

    @np.errstate(over="ignore", under="ignore")  # which only close or open the gate
    def forward(x: Array) -> Array:
        return product(bounded(floating(x), -limit))

    return elementwise(name, forward, rule)


def _sigmoid_gated(name: str, against: Any, steepness: Any, limit: float) -> Op:
    """The gate is sigmoid(u), where `against` gives −u and `steepness` gives the slope of u."""

    def gate(x: Array) -> Array:
        return sigmoid(-against(x))

    def product(x: Array) -> Array:
        if x.itemsize == 2:  # in float16, the odds overflow before the product vanishes
            return x * gate(x)
        odds = np.exp(against(x))
        odds += 1.0
        return x / odds

    def gate_slope(x: Array, opening: Array) -> Array:
        return (1.0 - opening) * opening * steepness(x)

    return _gated(name, product, gate, gate_slope, limit)


# In the usual approximation the gate is (1 + tanh(u)) / 2, which is sigmoid(2u).
_LINEAR, _CUBIC = 2 * math.sqrt(2 / math.pi), 2 * math.sqrt(2 / math.pi) * 0.044715
_GELUS = {
    "none": _gated(
        "gelu", lambda x: normal_cdf(x) * x, normal_cdf, lambda x, gate: normal_density(x), 40
    ),
    "tanh": _sigmoid_gated(
        "gelu",
        lambda x: polynomial(x * x, (-_LINEAR, -_CUBIC)) * x,
        lambda x: polynomial(x * x, (_LINEAR, 3 * _CUBIC)),
        40,
    ),
}
silu = _sigmoid_gated("silu", np.negative, lambda x: 1.0, 750)
silu.__doc__ = "`silu(x)` is `x * sigmoid(x)`.\n\n>>> an.silu(an.Parameter(0.5)).backward()"


def gelu(x: Any, approximate: str = "none") -> Any:
    """x times the normal distribution's CDF at x. "tanh" chooses the usual approximation.

    >>> f"{an.gelu(1.0):.4f}, {an.gelu(1.0, approximate='tanh'):.4f}"
    '0.8413, 0.8412'
    """
    if approximate not in _GELUS:
        raise ValueError(f"approximate is 'none' or 'tanh', not {approximate!r}.")
    return _GELUS[approximate](x)


def _one_or(x: Array, slope: float) -> Array:
    if type(x) is not np.ndarray:
        return np.where(x > 0, x.dtype.type(1), slope)
    is_positive = (x > 0).astype(x.dtype)  # NumPy's where branches on each element, and is slow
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


def elu(x: Any, alpha: float = 1.0) -> Any:
    """x where it is positive, and else alpha (exp(x) − 1).

    >>> an.elu([-np.inf, 2.0])
    array([-1.,  2.])
    """
    return _elu(real(x), alpha=float(alpha))


def leaky_relu(x: Any, negative_slope: float = 0.01) -> Any:
    """x where it is positive, and else negative_slope times x.

    >>> an.leaky_relu([-1.0, 2.0])
    array([-0.01,  2.  ])
    """
    return _leaky_relu(real(x), slope=float(negative_slope))


# Softmax and its kin subtract the largest element first, which changes nothing but the range.


def _below_peak(x: Array, axis: Axes) -> tuple[Array, Array]:
    """x − peak, and the peak. Both are kept from inf − inf."""
    peak = quick_peak(x, axis) if x.size else total(x, axis, True)
    if is_ordinary(peak):
        return x - peak, peak
    largest = np.finfo(x.dtype).max
    with np.errstate(over="ignore"):
        return bounded(x - bounded(peak, -largest, largest), high=0), peak


def _mass(weights: Array, axis: Axes) -> Array:
    return np.maximum(quick_total(weights, axis), 1.0)  # the peak weighs 1, unless it is −inf


def _softmax_forward(x: Array, axis: Axes) -> Array:
    weights = np.exp(_below_peak(x, axis)[0])
    weights /= _mass(weights, axis)
    return weights


def _log_softmax_forward(x: Array, axis: Axes) -> Array:
    shifted = _below_peak(x, axis)[0]
    return shifted - np.log(_mass(np.exp(shifted), axis))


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
    lambda g, out, x, axis: g - np.exp(out) * quick_total(g, axis),
)
_logsumexp = Op(
    "logsumexp",
    _logsumexp_forward,
    lambda g, out, x, axis, keepdims: with_axes(g, x, axis) * _softmax(x, axis=axis),
    kind="reduces",
)


def softmax(x: Any, axis: Any = -1) -> Any:
    """exp(x), scaled to sum to 1 along `axis`.

    >>> an.softmax([1000.0, 1000.0, -np.inf])
    array([0.5, 0.5, 0. ])
    """
    x = real(x)
    return _softmax(x, axis=axes_of(x, axis))


def log_softmax(x: Any, axis: Any = -1) -> Any:
    """The logarithm of `softmax`, exact also where that rounds to 0.

    >>> an.log_softmax([0.0, -1000.0])
    array([    0., -1000.])
    """
    x = real(x)
    return _log_softmax(x, axis=axes_of(x, axis))


def logsumexp(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """log(sum(exp(x))), over `axis` or over everything.

    >>> float(an.logsumexp([1000.0, -np.inf]))
    1000.0
    """
    x = real(x)
    return _logsumexp(x, axis=axes_of(x, axis), keepdims=keepdims)
