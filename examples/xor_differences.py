"""XOR with a 2-2-1 network, twice: by forward differences alone, and by `backward()`.

Differences need one more forward pass for each of the nine weights; backward() needs one in all.
"""

import time

import numpy as np

import autonn as an

TABLE = np.array([[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]], dtype=float)
X, Y = TABLE[:, :2], TABLE[:, 2:]
RATE, EPS, STEPS = 0.5, 0.1, 10_000


def cost(w1, b1, w2, b2):
    """Works on arrays and on tensors alike."""
    output = an.sigmoid(an.sigmoid(X @ w1 + b1) @ w2 + b2)
    return np.mean((output - Y) ** 2)


def by_differences(weights):
    return an.testing.finite_difference(cost, *weights, method="forward", eps=EPS)


def by_backward(weights):
    parameters = [an.Parameter(weight) for weight in weights]
    cost(*parameters).backward()
    return [parameter.grad.numpy() for parameter in parameters]


def train(gradients_of, seed):
    an.seed(seed)
    weights = [an.rand(*shape).numpy() for shape in [(2, 2), (2,), (2, 1), (1,)]]
    for _ in range(STEPS):
        weights = [w - RATE * g for w, g in zip(weights, gradients_of(weights), strict=True)]
    return cost(*weights)


def main(seed=1):  # some starts end in a local minimum, so the seed is fixed
    errors = []
    for method in (by_differences, by_backward):
        start = time.perf_counter()
        errors.append(train(method, seed))
        print(f"{method.__name__:15} MSE {errors[-1]:.5f} in {time.perf_counter() - start:.2f} s")
    return errors


if __name__ == "__main__":
    main()
