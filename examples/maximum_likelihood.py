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


def main():
    fit = scipy.optimize.minimize(
        an.value_and_grad(cost), [1.0, 1.0], jac=True, bounds=[(1e-3, None)] * 2, tol=1e-14
    )
    ours = fit.x, np.sqrt(np.diag(np.linalg.inv(an.hessian(cost)(fit.x))))

    shape, _, scale = scipy.stats.gamma.fit(waits, floc=0)
    information = [[scipy.special.polygamma(1, shape), 1 / scale], [1 / scale, shape / scale**2]]
    theirs = [shape, scale], np.sqrt(np.diag(np.linalg.inv(information)) / len(waits))

    print("         shape            scale")
    for name, (values, errors) in ("autonn", ours), ("SciPy", theirs):
        print(f"{name:8}", *(f"{v:.4f} +- {e:.4f}" for v, e in zip(values, errors, strict=True)))
    return ours, theirs


if __name__ == "__main__":
    main()
