"""A two-layer network by hand, with a wrong backward pass: from the failure to the fix."""

import numpy as np

from autonn.testing import GradientMismatch, check_backprop, from_pair, gradcheck


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def forward(W1, b1, W2, b2, *, x, y):
    """Half the summed squared error. Samples are columns."""
    a1 = sigmoid(W1 @ x + b1)
    a2 = sigmoid(W2 @ a1 + b2)
    return np.sum((a2 - y) ** 2) / 2, (x, y, a1, a2, W2)


def first_try(cache):
    _, y, _, a2, W2 = cache
    delta2 = (a2 - y) * a2 * (1 - a2)
    delta1 = W2.T @ delta2  # something is missing here
    return delta1, delta2


def second_try(cache):
    _, y, a1, a2, W2 = cache
    delta2 = (a2 - y) * a2 * (1 - a2)
    delta1 = (W2.T @ delta2) * a1 * (1 - a1)
    return delta1, delta2


def as_op(deltas):
    """The network as an op, whose backward pass gets its δ from `deltas`."""

    def backward(g, cache):
        (x, _, a1, _, _), (delta1, delta2) = cache, deltas(cache)
        dW1, db1 = delta1 @ x.T, delta1.sum(axis=1, keepdims=True)
        dW2, db2 = delta2 @ a1.T, delta2.sum(axis=1, keepdims=True)
        return g * dW1, g * db1, g * dW2, g * db2

    return from_pair(forward, backward)


def main():
    generator = np.random.default_rng(0)
    W1, b1, W2, b2 = (generator.normal(size=shape) for shape in [(3, 2), (3, 1), (1, 3), (1, 1)])
    x, y = np.array([[0.0, 0, 1, 1], [0, 1, 0, 1]]), np.array([[0.0, 1, 1, 0]])
    _, cache = forward(W1, b1, W2, b2, x=x, y=y)
    failures = []

    for deltas in (first_try, second_try):
        network = as_op(deltas)
        print(f"\n{deltas.__name__}. Is the gradient right?")
        try:
            print(gradcheck(lambda *weights, op=network: op(*weights, x=x, y=y), W1, b1, W2, b2))
        except GradientMismatch as error:
            print(error, "\n\nNo. Which equation is wrong?", sep="")
        try:
            layers = [W1, W2], [b1, b2], ["sigmoid", "sigmoid"]
            print(
                check_backprop(*layers, x, y, deltas=deltas(cache), loss="half_sse", columns=True)
            )
        except GradientMismatch as error:
            print(error)
            failures.append(str(error))
    return failures


if __name__ == "__main__":
    main()
