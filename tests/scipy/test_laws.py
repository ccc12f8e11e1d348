"""Each function of autonn.scipy gives SciPy's values, and keeps the op laws."""

import itertools

import numpy as np
import pytest
import scipy

import autonn as an
import autonn.scipy
from autonn.core.trees import leaves
from autonn.testing import LAWS, check_call
from tests.op_cases import Call, X, above_one, fraction, positive, regular, within_one

pytestmark = pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")

ANY, POSITIVE, FRACTION = X((2, 2)), X((2,), positive), X((2,), fraction)
COUNTS, SQUARE, STACK = np.array([[0, 3], [2, 5]]), X((3, 3), regular), X((2, 3, 3), regular)
RECORDS = []


def record(names, *args, **kwargs):
    module, names = names.split(":")
    for name in names.split():
        RECORDS.append(pytest.param(f"{module}.{name}", args, kwargs, id=f"{module}.{name}"))


record("special: erf erfc erfi erfcx dawsn ndtr log_ndtr expit log_expit expm1", ANY)
record("special: j0 j1 i0 i1 i0e i1e softmax log_softmax logsumexp", ANY)
record("special: gamma gammaln loggamma rgamma digamma entr log1p exp1 expi", POSITIVE)
record("special: y0 y1 k0 k1 k0e k1e", POSITIVE)
record("special: gamma gammaln digamma", X((2,), lambda *args: -fraction(*args)))
record("special: erfinv", X((2,), within_one))
record("special: erfcinv ndtri logit", FRACTION)
record("special: beta betaln poch xlogy xlog1py rel_entr", X((2, 1), positive), POSITIVE)
record("special: binom", X((2,), above_one), FRACTION)
record("special: jv yv iv kv ive kve gammainc gammaincc stdtr", 1.5, POSITIVE)
record("special: jn yn kn polygamma", np.array([0, 2]), POSITIVE)
record("special: ive", 2, ANY)
record("special: betainc betaincc", 1.5, 2.5, FRACTION)
record("special: multigammaln", X((2,), above_one), 3)
record("special: softmax logsumexp", ANY, axis=0)
record("special: logsumexp", ANY, 1, POSITIVE, keepdims=True)
record("special: logsumexp", ANY, b=X((2, 2)), return_sign=True)

for method in ("pdf", "logpdf", "cdf", "logcdf", "sf", "logsf"):
    # A tail has no derivative for a shape parameter.
    shape = POSITIVE if "pdf" in method else [1.5, 3.0]
    record(f"stats: norm.{method}", ANY, X(()), POSITIVE)
    record(f"stats: t.{method}", ANY, shape, loc=X(()), scale=POSITIVE)
    record(f"stats: gamma.{method} chi2.{method}", X((2, 1), positive), shape, scale=POSITIVE)
    record(f"stats: expon.{method}", X((2,), above_one), FRACTION, POSITIVE)
    record(f"stats: beta.{method}", FRACTION, shape, b=shape)
    method = method.replace("pdf", "pmf")
    record(f"stats: poisson.{method}", COUNTS, POSITIVE)
    record(f"stats: binom.{method}", COUNTS, 7, FRACTION)
    record(f"stats: nbinom.{method}", COUNTS + 1, shape, p=FRACTION, loc=1)
record("stats: multivariate_normal.logpdf multivariate_normal.pdf", X((3,)), X((3,)), SQUARE)
record("stats: multivariate_normal.logpdf", X((2, 1, 3)), X((3,)), cov=X((3,), positive))
record("stats: multivariate_normal.logpdf", X((4,)), X(()), X((), positive))
record("stats: multivariate_normal.logpdf", X((2, 3)), X((3,)), SQUARE, allow_singular=True)
record("stats: multivariate_normal.entropy", cov=SQUARE)
record("stats: dirichlet.logpdf dirichlet.pdf", X((1, 3), fraction), POSITIVE)
record("stats: dirichlet.logpdf", [0.25, 0.75], POSITIVE)

REAL_ONLY = len(RECORDS)

record("linalg: expm sqrtm inv det norm", SQUARE)
record("linalg: expm sqrtm", STACK)
record("linalg: solve solve_triangular", STACK, X((3, 2)))
for structure in ("gen", "sym", "her", "pos", "diagonal", "tridiagonal", "lower triangular"):
    record("linalg: solve", SQUARE, X((3,)), assume_a=structure, lower=structure == "her")
for trans, lower in itertools.product("NTC", (True, False)):
    record("linalg: solve_triangular", SQUARE, X((3,)), trans, lower, unit_diagonal=trans == "T")
for lower in (True, False):
    record("linalg: cholesky", SQUARE, lower)
    record("linalg: cho_solve", (SQUARE, lower), X((3, 2)))
record("linalg: solve_sylvester", SQUARE, X((2, 2), regular), X((3, 2)))
record("linalg: solve_continuous_lyapunov", SQUARE, X((3, 3)))
for below, above in ((1, 1), (2, 0), (1, 2)):
    diagonal = 9 * (np.arange(below + above + 1) == above)[:, None]
    bands = X((below + above + 1, 4), lambda *args, diagonal=diagonal: positive(*args) + diagonal)
    record("linalg: solve_banded", (below, above), bands, X((4,) + (2,) * (below - 1)))
record("linalg: block_diag", ANY, X((3,)), 5.0, X(()))
for mode in ("full", "same", "valid"):
    record("signal: convolve correlate", X((5,)), X((2,)), mode)
    record("signal: convolve correlate convolve2d correlate2d", X((2, 3)), X((3, 4)), mode)
    record("signal: convolve2d correlate2d", X((3, 4)), X((2, 3)), mode, fillvalue=X(()))
record("signal: convolve", X((2, 3, 2)), X((1, 2, 2)), method="fft")
for boundary in ("wrap", "symm"):
    record("signal: convolve2d correlate2d", X((3, 4)), X((2, 3)), "same", boundary)


def calls(name, args, kwargs):
    """Our call and SciPy's."""
    for target in (autonn.scipy, scipy):
        for part in name.split("."):
            target = getattr(target, part)
        yield Call(target, (args, kwargs))


def assert_values_agree(ours, theirs, arrays, tolerance):
    expected = leaves(theirs.function(*arrays))
    for given in (arrays, map(an.Parameter, arrays)):
        for found, wanted in zip(leaves(ours.function(*given)), expected, strict=True):
            assert np.shape(found) == np.shape(wanted)
            found = found.numpy() if isinstance(found, an.Tensor) else found
            np.testing.assert_allclose(found, wanted, tolerance, tolerance)


@pytest.mark.parametrize(("name", "args", "kwargs"), RECORDS)
def test_real_numbers(name, args, kwargs):
    ours, theirs = calls(name, args, kwargs)
    assert_values_agree(ours, theirs, ours.arrays(0), 1e-12)
    assert_values_agree(ours, theirs, ours.arrays(1, np.float32), 1e-4)
    check_call(ours.function, *ours.arrays(2), laws=set(LAWS) - {"broadcasting", "dtype", "scan"})


@pytest.mark.parametrize(("name", "args", "kwargs"), RECORDS[REAL_ONLY:])
def test_complex_numbers(name, args, kwargs):
    ours, theirs = calls(name, args, kwargs)
    arrays = ours.arrays(0, complex)
    assert_values_agree(ours, theirs, arrays, 1e-12)
    check_call(ours.function, *arrays, laws=["gradient", "second order"])


def test_every_special_function_has_a_record():
    ops = {x for x in vars(autonn.scipy.special).values() if isinstance(x, an.Op)}
    recorded = {next(calls(*each.values)).target for each in RECORDS}
    assert {op.name for op in ops - recorded} == {"inverse_mills"}  # the slope of log_ndtr
