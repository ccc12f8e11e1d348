"""Fit two peaks on a baseline with SciPy's least squares, and give it the exact Jacobian.

As a check, SciPy's `curve_fit` does the same by finite differences.
"""

import numpy as np
from scipy import optimize

import autonn as an

TRUE = np.array([3.0, 4.0, 0.8, 1.5, 6.0, 0.5, 0.2])
GUESS = np.array([2.0, 3.5, 1.0, 1.0, 6.5, 1.0, 0.0])
X = np.linspace(0, 10, 500)


def peaks(x, height1, centre1, width1, height2, centre2, width2, baseline):
    first = height1 * np.exp(-0.5 * ((x - centre1) / width1) ** 2)
    second = height2 / (1 + ((x - centre2) / width2) ** 2)
    return first + second + baseline


def residuals(parameters, y):
    return peaks(X, *parameters) - y


def main():
    y = peaks(X, *TRUE) + 0.1 * np.random.default_rng(0).normal(size=len(X))
    jacobian = an.jit(an.jacobian(residuals), strict=True)
    fit = optimize.least_squares(residuals, GUESS, jacobian, args=(y,))
    variance = 2 * fit.cost / (len(X) - len(GUESS))
    errors = np.sqrt(variance * np.diag(np.linalg.inv(fit.jac.T @ fit.jac)))

    values, covariance = optimize.curve_fit(peaks, X, y, GUESS)
    ours, check = np.stack([fit.x, errors]), np.stack([values, np.sqrt(np.diag(covariance))])
    for true, (value, error), (other, other_error) in zip(TRUE, ours.T, check.T, strict=True):
        print(f"{true}: {value:.4f} ± {error:.4f}; by curve_fit: {other:.4f} ± {other_error:.4f}")
    return ours, check


if __name__ == "__main__":
    main()
