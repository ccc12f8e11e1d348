"""Tails, supports, refusals, and reaching autonn.scipy from plain SciPy."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.linalg
import scipy.signal
import scipy.special
import scipy.stats

import autonn as an
from autonn.scipy import linalg, signal, special, stats

POINTS = np.array([-np.inf, -40, -1, 0, 0.5, 1, 2.5, 7, 40, np.nan])


def run(program):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)


def test_scipys_ufuncs_need_no_import_of_ours_and_autonn_loads_no_scipy():
    result = run(
        "import sys, autonn as an; assert 'scipy' not in sys.modules\n"
        "from scipy.special import gammaln\n"
        "print(an.jit(an.grad(lambda x: gammaln(x)), strict=True)(1.0).round(4))"
    )
    assert result.stdout.strip() == "-0.5772", result.stderr


def test_a_missing_scipy_names_the_extra():
    assert (
        "extra `scipy`"
        in run("import sys; sys.modules['scipy'] = None; import autonn.scipy").stderr
    )


@pytest.mark.parametrize(
    "call",
    [
        scipy.stats.norm.logpdf,
        lambda a: scipy.stats.multivariate_normal.logpdf([0, 0], cov=a),
        lambda a: scipy.stats.gamma.cdf(1, 2, scale=a),
        scipy.linalg.expm,
        scipy.linalg.cholesky,
        scipy.linalg.block_diag,
        lambda a: scipy.linalg.solve(a, np.ones(2)),
        lambda a: scipy.signal.convolve(a, a),
        scipy.special.logsumexp,
        stats.laplace.logpdf,
    ],
)
def test_plain_scipy_names_our_module(call):
    with pytest.raises(TypeError, match=r"autonn\.scipy"):
        call(an.Parameter(np.eye(2)))


@pytest.mark.parametrize(
    ("function", "argument"),
    [
        (lambda v: scipy.special.jv(v, 1.0), "the order of jv"),
        (lambda n: special.polygamma(n, 1.0), "the order of polygamma"),
        (lambda a: stats.gamma.cdf(1.0, a), "the shape a"),
        (lambda k: stats.poisson.logpmf(k, 1.0), "a count"),
        (lambda n: stats.binom.pmf(1, n, 0.5), "a count"),
    ],
)
def test_an_argument_with_no_derivative_says_so(function, argument):
    with pytest.raises(TypeError, match=f"no derivative for {argument}"):
        an.grad(function)(2.0)


@pytest.mark.parametrize("method", ["pdf", "logpdf", "cdf", "logcdf", "sf", "logsf"])
@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("norm", (0.5, [[2], [-1]])),
        ("t", ([[3], [1e9], [np.inf], [-1]],)),
        ("gamma", ([[0.5], [1], [3], [0]],)),
        ("chi2", ([[2], [5]],)),
        ("expon", (0.5, 2)),
        ("beta", ([[1], [2], [-1]], 3)),
        ("poisson", ([[0], [2.5], [-1]],)),
        ("binom", ([[7], [2.5], [7], [7]], [[0.3], [0.3], [0], [1]])),
        ("nbinom", (2.5, [[0.3], [1], [0]])),
    ],
)
def test_supports_tails_and_invalid_parameters_are_scipys(name, parameters, method):
    ours, theirs = getattr(stats, name), getattr(scipy.stats, name)
    method = method if hasattr(theirs, method) else method.replace("pdf", "pmf")
    with np.errstate(all="ignore"):
        expected = getattr(theirs, method)(POINTS, *parameters)
        if method == "logcdf" and hasattr(theirs, "pmf"):  # SciPy's rounds to 0 in the upper tail
            below, above = theirs.cdf(POINTS, *parameters), theirs.sf(POINTS, *parameters)
            expected = np.where(below < 0.5, np.log(below), np.log1p(-above))
    np.testing.assert_allclose(getattr(ours(*parameters), method)(POINTS), expected, 1e-9)


def test_gradients_outside_the_support_and_far_in_a_tail():
    assert an.grad(lambda a: stats.gamma.pdf([-1.0, -2.0], a).sum())(2.0) == 0
    assert an.grad(lambda a: stats.beta.pdf([0.0, 1.0], a, a).sum())(3.0) == 0
    assert an.grad(lambda p: stats.binom.cdf([-1, 9], 7, p).sum())(0.5) == 0
    assert an.grad(lambda rate: stats.poisson.logpmf(0, rate))(0.0) == -1
    assert np.isnan(an.grad(lambda scale: stats.norm.logpdf(1.0, 0, scale))(-1.0))
    assert an.grad(stats.norm.logcdf)(-1e9) == pytest.approx(1e9)
    assert an.grad(an.grad(special.log_ndtr))(50.0) == 0
    assert an.grad(special.expit)(50.0) == pytest.approx(np.exp(-50), rel=1e-12, abs=0)


def test_a_singular_covariance():
    cov, points = np.ones((2, 2)), [[1.0, 1.0], [1.0, 0.0]]
    expected = scipy.stats.multivariate_normal.logpdf(points, cov=cov, allow_singular=True)
    found = stats.multivariate_normal.logpdf(points, cov=cov, allow_singular=True)
    np.testing.assert_allclose(found, expected)
    with pytest.raises(np.linalg.LinAlgError):
        stats.multivariate_normal.logpdf(points, cov=cov)


def test_a_weight_of_zero_hides_a_huge_term():
    assert special.logsumexp([1e4, 1.0], b=[0, 2]) == pytest.approx(1 + np.log(2))


def test_what_has_no_rule_is_scipys_own():
    assert stats.norm(1, 2).ppf(0.5) == stats.norm.ppf(0.5, 1, 2) == 1
    assert pickle.loads(pickle.dumps(stats.norm(1, 2))).cdf(1) == 0.5
    assert (linalg.hilbert, signal.butter) == (scipy.linalg.hilbert, scipy.signal.butter)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: linalg.solve([[np.nan]], [1.0]), "check_finite"),
        (lambda: linalg.solve([[1.0]], [1.0], assume_a="round"), "assume_a"),
        (lambda: signal.convolve(np.ones(2), np.ones((2, 2))), "as many axes"),
        (lambda: signal.convolve(np.ones((1, 3)), np.ones((2, 2)), "valid"), "valid"),
        (lambda: stats.dirichlet.logpdf([0.5, 0.6], [1, 1]), "sum of 1"),
        (lambda: stats.multivariate_normal.logpdf([0, 0], [0, 0], np.eye(3)), "do not fit"),
        (lambda: special.multigammaln(0.5, 3), r"a > \(d - 1\) / 2"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_the_gradient_of_expm_is_linear_at_any_size(size):
    a = np.array([[0.0, 3.0], [-2.0, -1.0]])
    gradient = an.grad(lambda a, size: size * linalg.expm(a)[0, 1])
    np.testing.assert_allclose(gradient(a, size) / size, gradient(a, 1.0), 1e-12)
