"""Fit a gamma distribution by maximum likelihood, with standard errors from the Hessian.

SciPy's own fit and the textbook's Fisher information give an independent answer.
"""

import numpy as np
import scipy.optimize
import scipy.special
import scipy.stats

import autonn as an
from autonn.scipy import stats

waits = np.random.default_rng(0).gamma(shape=2.5, scale=4.0, size=500)


def cost(parameters):
    shape, scale = parameters
    return -stats.gamma.logpdf(waits, shape, scale=scale).sum()


fit = scipy.optimize.minimize(
    an.value_and_grad(cost), [1.0, 1.0], jac=True, bounds=[(1e-3, None)] * 2, tol=1e-14
)
errors = np.sqrt(np.diag(np.linalg.inv(an.hessian(cost)(fit.x))))

shape, _, scale = scipy.stats.gamma.fit(waits, floc=0)
information = [[scipy.special.polygamma(1, shape), 1 / scale], [1 / scale, shape / scale**2]]
expected_errors = np.sqrt(np.diag(np.linalg.inv(information)) / len(waits))

print("           shape            scale")
for name, values, spreads in ("autonn", fit.x, errors), ("SciPy", (shape, scale), expected_errors):
    print(f"{name:8}", *(f"{v:.4f} +- {s:.4f}" for v, s in zip(values, spreads, strict=True)))
np.testing.assert_allclose([fit.x, errors], [(shape, scale), expected_errors], rtol=1e-5)
