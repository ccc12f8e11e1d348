"""`scipy.special` on tensors. SciPy's own ufuncs dispatch to these ops too."""

from __future__ import annotations

import math
from typing import Any, NoReturn

import numpy as np
import scipy.special

from autonn.core.dispatch import GRADIENT_FREE
from autonn.core.op import Op
from autonn.core.types import Array, Operand, Rule, Value
from autonn.ops import activations
from autonn.ops.checks import require
from autonn.ops.compose import Axis, constant, operand
from autonn.ops.elementwise import elementwise, floating, zero_where

_ERF_SLOPE = 2 / math.sqrt(math.pi)  # at 0
_ROOT_TWO_PI = math.sqrt(2 * math.pi)


def __getattr__(name: str) -> Any:
    return getattr(scipy.special, name)


def no_derivative(argument: str) -> Rule:
    """A rule that refuses. None in its place would give a gradient of zero."""

    def rule(*values: Value) -> NoReturn:
        raise TypeError(
            f"There is no derivative for {argument}. Pass it as a number, an array or a .detach()."
        )

    return rule


def _special(name: str, *rules: Rule | str) -> Op:
    """The op for SciPy's ufunc. A text in place of a rule names an argument that has none."""
    ufunc = getattr(scipy.special, name)
    vjps = [no_derivative(f"{rule} of {name}") if isinstance(rule, str) else rule for rule in rules]
    op = elementwise(name, ufunc, *vjps, ufunc=ufunc)
    op.__doc__ = f"`scipy.special.{name}` as an op."
    return op


def _negated(rule: Rule) -> Rule:
    return lambda g, *values: rule(-g, *values)


# The gamma and beta families


def _polygamma(n: Array, x: Array) -> Array:
    # SciPy's own function converts its arguments to arrays, and so could not be traced.
    order = np.maximum(n, 1)
    higher = (-1.0) ** (order + 1) * scipy.special.gamma(order + 1.0)
    return np.where(n == 0, scipy.special.psi(x), higher * scipy.special.zeta(order + 1, x))


polygamma: Op = elementwise(
    "polygamma",
    _polygamma,
    no_derivative("the order of polygamma"),
    lambda g, out, n, x: g * polygamma(n + 1, x),
)
polygamma.__doc__ = "`scipy.special.polygamma` as an op."
digamma = psi = _special("digamma", lambda g, out, x: g * polygamma(1, x))
gamma = _special("gamma", lambda g, out, x: g * out * digamma(x))
gammaln = _special("gammaln", lambda g, out, x: g * digamma(x))
loggamma = _special("loggamma", *gammaln.vjps)  # type: ignore[arg-type]
rgamma = _special("rgamma", lambda g, out, x: -g * out * digamma(x))
GRADIENT_FREE.add(scipy.special.gammasgn)
poch = _special(
    "poch",
    lambda g, out, z, m: g * out * (digamma(z + m) - digamma(z)),
    lambda g, out, z, m: g * out * digamma(z + m),
)
binom = _special(
    "binom",
    lambda g, out, n, k: g * out * (digamma(n + 1) - digamma(n - k + 1)),
    lambda g, out, n, k: g * out * (digamma(n - k + 1) - digamma(k + 1)),
)
betaln = _special(
    "betaln",
    lambda g, out, a, b: g * (digamma(a) - digamma(a + b)),
    lambda g, out, a, b: g * (digamma(b) - digamma(a + b)),
)
beta = _special(
    "beta",
    lambda g, out, a, b: g * out * (digamma(a) - digamma(a + b)),
    lambda g, out, a, b: g * out * (digamma(b) - digamma(a + b)),
)


def multigammaln(a: Operand, d: int) -> Value:
    """The logarithm of the multivariate gamma function of dimension `d`.

    >>> from autonn.scipy import special
    >>> float(an.grad(special.multigammaln)(2.0, 2).round(4))
    0.4593
    """
    a, lowest = floating(operand(a)), (d - 1) / 2
    values = constant(a)
    require(~(values <= lowest), values, _too_small_for_multigammaln)
    terms = gammaln(a[..., None] - np.arange(d, dtype=a.dtype) / 2)
    return terms.sum(-1) + d * (d - 1) / 4 * math.log(math.pi)


def _too_small_for_multigammaln(a: Array) -> ValueError:
    return ValueError(f"multigammaln needs a > (d - 1) / 2, but a is {a}.")


def log_gamma_density(x: Value, a: Value) -> Value:
    return xlogy(a - 1, x) - x - gammaln(a)


def log_beta_density(x: Value, a: Value, b: Value) -> Value:
    return xlogy(a - 1, x) + xlog1py(b - 1, -x) - betaln(a, b)


def log_t_density(x: Value, df: Value) -> Value:
    return -betaln(df / 2, 0.5) - np.log(df) / 2 - (df + 1) / 2 * np.log1p(x * x / df)


def _gammainc_rule(g: Value, out: Value, a: Value, x: Value) -> Value:
    return g * np.exp(log_gamma_density(x, a))


def _betainc_rule(g: Value, out: Value, a: Value, b: Value, x: Value) -> Value:
    return g * np.exp(log_beta_density(x, a, b))


gammainc = _special("gammainc", "the shape a", _gammainc_rule)
gammaincc = _special("gammaincc", "the shape a", _negated(_gammainc_rule))
betainc = _special("betainc", "the shape a", "the shape b", _betainc_rule)
betaincc = _special("betaincc", "the shape a", "the shape b", _negated(_betainc_rule))
stdtr = _special(
    "stdtr", "the degrees of freedom", lambda g, out, df, x: g * np.exp(log_t_density(x, df))
)

# The error function and the normal distribution

erf = _special("erf", lambda g, out, x: g * _ERF_SLOPE * np.exp(-x * x))
erfc = _special("erfc", lambda g, out, x: -g * _ERF_SLOPE * np.exp(-x * x))
erfi = _special("erfi", lambda g, out, x: g * _ERF_SLOPE * np.exp(x * x))
erfcx = _special("erfcx", lambda g, out, x: g * (2 * x * out - _ERF_SLOPE))
dawsn = _special("dawsn", lambda g, out, x: g * (1 - 2 * x * out))
erfinv = _special("erfinv", lambda g, out, x: g / _ERF_SLOPE * np.exp(out * out))
erfcinv = _special("erfcinv", lambda g, out, x: -g / _ERF_SLOPE * np.exp(out * out))
ndtr = _special("ndtr", lambda g, out, x: g / _ROOT_TWO_PI * np.exp(-x * x / 2))
ndtri = _special("ndtri", lambda g, out, p: g * _ROOT_TWO_PI * np.exp(out * out / 2))

# The normal density divided by its integral. In the lower tail both underflow, but this does not.
_inverse_mills = elementwise(
    "inverse_mills",
    lambda x: 2 / _ROOT_TWO_PI / scipy.special.erfcx(-x * math.sqrt(0.5)),
    lambda g, out, x: -g * out * (x + out),
)
log_ndtr = _special("log_ndtr", lambda g, out, x: g * _inverse_mills(x))

# Bessel functions. The slope of each comes from the orders on either side of its own.

_ORDER = "the order"
jv: Op = _special("jv", _ORDER, lambda g, out, v, x: g * (jv(v - 1, x) - jv(v + 1, x)) / 2)
yv: Op = _special("yv", _ORDER, lambda g, out, v, x: g * (yv(v - 1, x) - yv(v + 1, x)) / 2)
yn: Op = _special("yn", _ORDER, lambda g, out, n, x: g * (yn(n - 1, x) - yn(n + 1, x)) / 2)
iv: Op = _special("iv", _ORDER, lambda g, out, v, x: g * (iv(v - 1, x) + iv(v + 1, x)) / 2)
kv: Op = _special("kv", _ORDER, lambda g, out, v, x: -g * (kv(v - 1, x) + kv(v + 1, x)) / 2)
kn: Op = _special("kn", _ORDER, lambda g, out, n, x: -g * (kn(n - 1, x) + kn(n + 1, x)) / 2)
ive: Op = _special(
    "ive",
    _ORDER,
    lambda g, out, v, x: g * ((ive(v - 1, x) + ive(v + 1, x)) / 2 - np.sign(x) * out),
)
kve: Op = _special(
    "kve", _ORDER, lambda g, out, v, x: g * (out - (kve(v - 1, x) + kve(v + 1, x)) / 2)
)
jn = jv
j0: Op = _special("j0", lambda g, out, x: -g * j1(x))
j1: Op = _special("j1", lambda g, out, x: g * (j0(x) - jv(2, x)) / 2)
y0: Op = _special("y0", lambda g, out, x: -g * y1(x))
y1: Op = _special("y1", lambda g, out, x: g * (y0(x) - out / x))
i0: Op = _special("i0", lambda g, out, x: g * i1(x))
i1: Op = _special("i1", lambda g, out, x: g * (i0(x) + iv(2, x)) / 2)
k0: Op = _special("k0", lambda g, out, x: -g * k1(x))
k1: Op = _special("k1", lambda g, out, x: -g * (k0(x) + out / x))
i0e: Op = _special("i0e", lambda g, out, x: g * (i1e(x) - np.sign(x) * out))
i1e: Op = _special("i1e", lambda g, out, x: g * ((i0e(x) + ive(2, x)) / 2 - np.sign(x) * out))
k0e: Op = _special("k0e", lambda g, out, x: g * (out - k1e(x)))
k1e: Op = _special("k1e", lambda g, out, x: g * (out - k0e(x) - out / x))

# Logarithms and the logistic function


def _ratio(x: Value, y: Value) -> Value:
    """x / y, but 0 for 0 / 0. That is the slope in y of x log y, which is 0 wherever x is."""
    return x / (y + ((x == 0) & (y == 0)))


expit: Op = _special("expit", lambda g, out, x: g * out * expit(-x))
log_expit = _special("log_expit", lambda g, out, x: g * expit(-x))
logit = _special("logit", lambda g, out, p: g / (p * (1 - p)))
xlogy = _special("xlogy", lambda g, out, x, y: g * np.log(y), lambda g, out, x, y: g * _ratio(x, y))
xlog1py = _special(
    "xlog1py", lambda g, out, x, y: g * np.log1p(y), lambda g, out, x, y: g * _ratio(x, 1 + y)
)
entr = _special("entr", lambda g, out, x: -g * (np.log(x) + 1))
rel_entr = _special(
    "rel_entr",
    lambda g, out, x, y: g * (np.log(x / y) + 1),
    lambda g, out, x, y: -g * _ratio(x, y),
)
expm1 = _special("expm1", lambda g, out, x: g * np.exp(x))
log1p = _special("log1p", lambda g, out, x: g / (1 + x))
exp1 = _special("exp1", lambda g, out, x: -g * np.exp(-x) / x)
expi = _special("expi", lambda g, out, x: g * np.exp(x) / x)


def softmax(x: Operand, axis: Axis = None) -> Value:
    """`an.softmax`, but by default over all axes, as in SciPy."""
    return activations.softmax(x, axis)


def log_softmax(x: Operand, axis: Axis = None) -> Value:
    """`an.log_softmax`, but by default over all axes, as in SciPy."""
    return activations.log_softmax(x, axis)


def logsumexp(
    a: Operand,
    axis: Axis = None,
    b: Operand | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
) -> Value | tuple[Value, Array]:
    """log(sum(b * exp(a))), computed without overflow.

    >>> from autonn.scipy import special
    >>> an.grad(special.logsumexp)(np.array([900.0, 900.0]), b=[1, 3])
    array([0.25, 0.75])
    """
    a = floating(operand(a))
    if b is None and not return_sign:
        return activations.logsumexp(a, axis, keepdims)
    a, weights = np.broadcast_arrays(a, np.ones((), a.dtype) if b is None else operand(b))
    peak = np.max(np.where(weights == 0, -np.inf, np.real(constant(a))), axis, keepdims=True)
    peak = zero_where(peak, ~np.isfinite(peak))
    # An element of weight 0 may lie far above the peak, and must not overflow.
    is_far = (weights == 0) & (np.real(a) - peak > math.log(np.finfo(a.dtype).max) - 1)
    total = np.sum(weights * np.exp(zero_where(a - peak, is_far)), axis, keepdims=keepdims)
    with np.errstate(divide="ignore", invalid="ignore"):
        result = np.log(abs(total) if return_sign else total) + peak.reshape(total.shape)
    return (result, np.sign(total)) if return_sign else result
