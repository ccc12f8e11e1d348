"""The common distributions of `scipy.stats`, on tensors.

>>> from autonn.scipy import stats
>>> float(an.grad(lambda rate: stats.poisson.logpmf([1, 5], rate).sum())(2.0))
1.0
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy.stats

from autonn.core.types import Array, Operand, Value
from autonn.ops.checks import require
from autonn.ops.compose import constant, operand
from autonn.ops.elementwise import floating
from autonn.scipy import special
from autonn.scipy.distributions import Continuous, Discrete, Distribution, whole
from autonn.scipy.linalg import cholesky, solve_triangular
from autonn.scipy.special import betainc, betaincc, gammainc, gammaincc, gammaln, xlog1py, xlogy

_LOG_TWO_PI = math.log(2 * math.pi)


def __getattr__(name: str) -> Any:
    return getattr(scipy.stats, name)


def _everywhere(*shapes: Value) -> tuple[float, float]:
    return -np.inf, np.inf


norm = Continuous(
    "norm",
    (),
    lambda x: -(x * x + _LOG_TWO_PI) / 2,
    special.ndtr,
    lambda x: special.ndtr(-x),
    special.log_ndtr,
    lambda x: special.log_ndtr(-x),
    support=_everywhere,
)
t = Continuous(
    "t",
    ("df",),
    lambda x, df: np.where(np.isinf(df), norm.log_density(x), special.log_t_density(x, df)),
    lambda x, df: special.stdtr(df, x),
    lambda x, df: special.stdtr(df, -x),
    support=_everywhere,
)
gamma = Continuous(
    "gamma",
    ("a",),
    special.log_gamma_density,
    lambda x, a: gammainc(a, x),
    lambda x, a: gammaincc(a, x),
)
chi2 = Continuous(
    "chi2",
    ("df",),
    lambda x, df: special.log_gamma_density(x / 2, df / 2) - math.log(2),
    lambda x, df: gammainc(df / 2, x / 2),
    lambda x, df: gammaincc(df / 2, x / 2),
)
expon = Continuous(
    "expon", (), lambda x: -x, lambda x: -np.expm1(-x), lambda x: np.exp(-x), log_above=lambda x: -x
)
beta = Continuous(
    "beta",
    ("a", "b"),
    special.log_beta_density,
    lambda x, a, b: betainc(a, b, x),
    lambda x, a, b: betaincc(a, b, x),
    support=lambda a, b: (0, 1),
)
poisson = Discrete(
    "poisson",
    ("mu",),
    lambda k, mu: xlogy(k, mu) - gammaln(k + 1) - mu,
    lambda k, mu: gammaincc(k + 1, mu),
    lambda k, mu: gammainc(k + 1, mu),
    is_valid=lambda mu: mu >= 0,
)


def _log_binomial(k: Value, n: Value, p: Value) -> Value:
    n = whole(n)
    ways = gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
    return ways + xlogy(k, p) + xlog1py(n - k, -p)


binom = Discrete(
    "binom",
    ("n", "p"),
    _log_binomial,
    lambda k, n, p: betaincc(k + 1, n - k, p),
    lambda k, n, p: betainc(k + 1, n - k, p),
    support=lambda n, p: (0, n),
    is_valid=lambda n, p: (n >= 0) & (n == np.floor(n)) & (p >= 0) & (p <= 1),
)
nbinom = Discrete(
    "nbinom",
    ("n", "p"),
    lambda k, n, p: gammaln(n + k) - gammaln(k + 1) - gammaln(n) + n * np.log(p) + xlog1py(k, -p),
    lambda k, n, p: betainc(n, k + 1, p),
    lambda k, n, p: betaincc(n, k + 1, p),
    is_valid=lambda n, p: (n > 0) & (p > 0) & (p <= 1),
)


class _MultivariateNormal(Distribution):
    """The last axis of x holds the components. Only the lower triangle of `cov` is read."""

    name = "multivariate_normal"

    def logpdf(
        self,
        x: Operand,
        mean: Operand | None = None,
        cov: Operand = 1,
        allow_singular: bool = False,
    ) -> Value:
        (mean, cov), points = _mean_and_covariance(mean, cov), floating(operand(x))
        size = len(mean)
        points = points[..., None] if size == 1 and points.ndim < 2 else points
        deviations = points - mean
        rows = deviations.reshape(-1, size)
        result = (_singular_normal if allow_singular else _regular_normal)(rows, cov)
        return result.reshape(deviations.shape[:-1]).squeeze()[()]

    def pdf(self, x: Operand, *args: Any, **kwargs: Any) -> Value:
        return np.exp(self.logpdf(x, *args, **kwargs))

    def entropy(self, mean: Operand | None = None, cov: Operand = 1) -> Value:
        lower = cholesky(_mean_and_covariance(mean, cov)[1], lower=True)
        return np.log(lower.diagonal()).sum() + len(lower) * (_LOG_TWO_PI + 1) / 2


def _mean_and_covariance(mean: Operand | None, cov: Operand) -> tuple[Value, Value]:
    """A vector and a matrix. A number or a vector as `cov` is the diagonal of that."""
    cov = floating(operand(cov))
    zeros = np.zeros(cov.shape[:1] or 1, cov.dtype)
    mean = zeros if mean is None else np.atleast_1d(operand(mean))
    if mean.ndim != 1 or cov.ndim > 2 or set(cov.shape) - {len(mean)}:
        raise ValueError(
            f"A mean of shape {mean.shape} and a covariance of shape {cov.shape} do not fit. "
            "They must be a vector of n numbers and an n × n matrix."
        )
    return mean, cov if cov.ndim == 2 else np.eye(len(mean), dtype=cov.dtype) * cov


def _regular_normal(rows: Value, cov: Value) -> Value:
    lower = cholesky(cov, lower=True)
    whitened = solve_triangular(lower, rows.T, lower=True, check_finite=False)
    distances = np.sum(whitened * whitened, 0)
    return -(distances + len(cov) * _LOG_TWO_PI) / 2 - np.log(lower.diagonal()).sum()


def _singular_normal(rows: Value, cov: Value) -> Value:
    """The density within the subspace that `cov` spans, with SciPy's thresholds for that."""
    variances, share = np.linalg.eigvalsh(cov), 1e6 * np.finfo(float).eps
    cutoff = share * abs(constant(variances)).max()
    require(~(variances < -cutoff), constant(variances), _negative_variance)
    is_kept, inverse = variances > cutoff, np.linalg.pinv(cov, share, hermitian=True)
    log_volume = np.where(is_kept, np.log(np.where(is_kept, variances, 1)) + _LOG_TWO_PI, 0).sum()
    scaled = rows @ inverse
    symmetric = np.tril(constant(cov)) + np.tril(constant(cov), -1).T
    gaps = np.linalg.norm(constant(rows) - constant(scaled) @ symmetric, axis=1)
    is_outside = ~is_kept.all() & (gaps >= 1e3 * cutoff)
    return np.where(is_outside, -np.inf, -(np.sum(scaled * rows, 1) + log_volume) / 2)


def _negative_variance(variance: Array) -> ValueError:
    return ValueError(f"A covariance cannot have the negative eigenvalue {variance}.")


class _Dirichlet(Distribution):
    """The first axis of x holds the components, of which the last may be left out."""

    name = "dirichlet"

    def logpdf(self, x: Operand, alpha: Operand) -> Value:
        x, alpha = floating(operand(x)), floating(operand(alpha))
        if alpha.ndim != 1 or x.ndim not in (1, 2) or len(alpha) - len(x) not in (0, 1):
            raise ValueError(
                f"dirichlet got x of shape {x.shape} and alpha of shape {alpha.shape}. alpha is a "
                "vector, and the first axis of x is as long, or one shorter."
            )
        if len(x) < len(alpha):
            x = np.concatenate([x, 1 - x.sum(0, keepdims=True)])
        totals, rounding = constant(x).sum(0), max(1e-9, 4 * len(x) * np.finfo(x.dtype).eps)
        require(alpha > 0, constant(alpha), _outside_the_simplex)
        require(x >= 0, constant(x), _outside_the_simplex)
        require(abs(totals - 1) <= rounding, totals, _outside_the_simplex)
        return xlogy(alpha - 1, x.T).sum(-1) + gammaln(alpha.sum()) - gammaln(alpha).sum()

    def pdf(self, x: Operand, alpha: Operand) -> Value:
        return np.exp(self.logpdf(x, alpha))


def _outside_the_simplex(number: Array) -> ValueError:
    return ValueError(
        f"dirichlet needs alpha > 0, and x ≥ 0 with a sum of 1 along its first axis. Got {number}."
    )


multivariate_normal, dirichlet = _MultivariateNormal(), _Dirichlet()
