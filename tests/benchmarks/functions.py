"""The functions that are differentiated, written once. `np` is NumPy, or autograd's copy of it."""

import numpy


def chain(x, ops=300):
    y = x
    for _ in range(ops // 2):
        y = y * x + 0.01
    return y


def network_cost(tanh, x, y):
    """For gradcheck. Each library's raises if it fails, so a race compares only this cost."""

    def cost(w1, b1, w2, b2):
        return ((tanh(x @ w1.T + b1) @ w2.T + b2 - y) ** 2).mean()

    return cost


def rosenbrock(np, size):
    return lambda x: 100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2


def logistic(np, size):
    data = numpy.random.default_rng(0).normal(size=(2 * size, size)) / size
    return lambda weights: np.log(1 + np.exp(-(data @ weights)))


def derivative(library, np, transform, problem, size):
    """A call of `transform`: on the problem's terms for a Jacobian, and otherwise on their sum."""
    terms, x = problem(np, size), numpy.linspace(-1, 1, size)
    function = terms if transform == "jacobian" else lambda x: np.sum(terms(x))
    transformed = getattr(library, transform)(function)
    return lambda: transformed(x)
