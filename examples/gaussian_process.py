"""Fit a Gaussian process by its marginal likelihood, and compare with scikit-learn's."""

import numpy as np
from scipy import optimize
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import autonn as an

generator = np.random.default_rng(0)
X = generator.uniform(0, 10, 40)
Y = np.sin(X) + 0.2 * generator.normal(size=40)


def negative_log_likelihood(logarithms):
    variance, length, noise = np.exp(logarithms)
    covariance = variance * np.exp(-0.5 * (np.subtract.outer(X, X) / length) ** 2)
    root = np.linalg.cholesky(covariance + noise * np.eye(len(X)))
    whitened = np.linalg.solve(root, Y)
    return whitened @ whitened / 2 + np.log(np.diag(root)).sum() + len(X) / 2 * np.log(2 * np.pi)


def main():
    objective = an.value_and_grad(negative_log_likelihood)
    ours = np.exp(optimize.minimize(objective, np.zeros(3), jac=True).x)
    kernel = kernels.ConstantKernel() * kernels.RBF() + kernels.WhiteKernel()
    theirs = np.exp(GaussianProcessRegressor(kernel).fit(X[:, None], Y).kernel_.theta)
    print(f"variance, length, noise: {ours.round(4)}; by scikit-learn: {theirs.round(4)}")
    return ours, theirs


if __name__ == "__main__":
    main()
