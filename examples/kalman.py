"""Fit a Kalman filter's noise levels by maximum likelihood.

The filter is a scan, and `jit` compiles it with its gradient. As a check, the same likelihood is
written as one large normal distribution, and maximised with no gradient at all.
"""

import numpy as np
from scipy import optimize, stats

import autonn as an

STEPS = 150
MOVE = np.array([[1.0, 1.0], [0.0, 0.9]])  # a position, and a velocity that fades
SEE = np.array([[1.0, 0.0]])  # only the position is measured
TRUE_LEVELS = np.array([0.3, 2.0])  # the sizes of the kicks to the velocity, and of the noise


def simulate(seed=0):
    generator, state, readings = np.random.default_rng(seed), np.zeros(2), []
    for kick, noise in generator.normal(size=(STEPS, 2)) * TRUE_LEVELS:
        state = MOVE @ state + [0, kick]
        readings.append(SEE @ state + noise)
    return np.array(readings)


def negative_log_likelihood(logarithms, readings):
    kick, noise = np.exp(2 * logarithms)  # as variances

    def step(belief, reading):
        mean, covariance = belief
        mean, covariance = MOVE @ mean, MOVE @ covariance @ MOVE.T + kick * np.diag([0.0, 1.0])
        error, spread = reading - SEE @ mean, SEE @ covariance @ SEE.T + noise
        gain = np.linalg.solve(spread, SEE @ covariance).T
        cost = error @ np.linalg.solve(spread, error) + np.linalg.slogdet(2 * np.pi * spread)[1]
        return (mean + gain @ error, covariance - gain @ SEE @ covariance), cost / 2

    _, costs = an.scan(step, (np.zeros(2), np.zeros((2, 2))), readings)
    return costs.sum()


def without_a_filter(logarithms, readings):
    kick, noise = np.exp(2 * logarithms)
    response = np.array([np.linalg.matrix_power(MOVE, lag)[0, 1] for lag in range(STEPS)])
    effects = np.tril(response[np.subtract.outer(np.arange(STEPS), np.arange(STEPS))])
    covariance = kick * effects @ effects.T + noise * np.eye(STEPS)
    return -stats.multivariate_normal.logpdf(readings[:, 0], cov=covariance)


def main():
    readings = simulate()
    objective = an.jit(an.value_and_grad(negative_log_likelihood), strict=True)
    ours = np.exp(optimize.minimize(objective, np.zeros(2), (readings,), jac=True).x)
    check = np.exp(optimize.minimize(without_a_filter, np.zeros(2), (readings,), "Nelder-Mead").x)
    print(f"kick and noise: {ours.round(3)}; without a filter: {check.round(3)}")
    print(f"the readings were simulated with {TRUE_LEVELS}")
    return ours, check


if __name__ == "__main__":
    main()
