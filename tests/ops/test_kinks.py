"""At a kink of a size, a second derivative is the true one or NaN. It is never a wrong number."""

import numpy as np
import pytest
from numpy.linalg import norm, svd, svdvals

import autonn as an

pytestmark = pytest.mark.filterwarnings("ignore:(invalid value|divide by zero) encountered")

ZEROS = np.zeros(2)


def squares(x):
    return x @ x


def softplus(x):
    return np.sum(an.relu(x) - x / 2 + np.log1p(np.exp(-abs(x))))


def stable_logsumexp(x):
    return x.max() + np.log(np.sum(np.exp(x - x.max())))


# Each function, a smooth one that equals it, and a point at which the first passes through a kink.
TWINS = [
    (lambda x: norm(x) ** 2, squares, ZEROS),
    (lambda x: np.sum(abs(x) ** 2), squares, [0.0, 1.0]),
    (lambda x: np.sum(np.fabs(x) * np.copysign(x, 1)), squares, ZEROS),
    (lambda x: np.hypot(*x) ** 2, squares, ZEROS),
    (lambda x: np.sum(np.maximum(x, -x) ** 2), squares, ZEROS),
    (lambda x: abs(x[0] + 1j * x[1]) ** 2, squares, ZEROS),
    (lambda x: norm(np.diag(x)) ** 2, squares, ZEROS),
    (lambda x: norm(x[None], 2) ** 2, squares, ZEROS),
    (lambda x: norm(x[None], "nuc") ** 2, squares, ZEROS),
    (lambda x: np.sum(svdvals(np.diag(x)) ** 2), squares, [0.0, 1.0]),
    (lambda x: np.sum(svd(np.diag(x)).S ** 2), squares, [0.0, 1.0]),
    (lambda x: np.std(x, mean=0) ** 2 * 2, squares, ZEROS),
    *[
        (lambda x, p=order: np.sum(norm(x[:, None], p, 1) ** 2), squares, ZEROS)
        for order in (1, 1.5, 3, 0.5, -1, np.inf, -np.inf)
    ],
    (lambda x: np.std(x) ** 2, np.var, [0.1] * 3),
    (lambda x: np.nanstd(x) ** 2, np.var, [0.1] * 3),
    (lambda x: np.ptp(x) ** 2 / 4, np.var, [3.0, 3.0]),
    (lambda x: np.sum(np.cos(abs(x))), lambda x: np.sum(np.cos(x)), ZEROS),
    (lambda x: abs(squares(x)), squares, ZEROS),
    (lambda x: np.hypot(*x) ** 2 * np.sin(2 * np.arctan2(*x)), lambda x: 2 * np.prod(x), ZEROS),
    (softplus, lambda x: np.sum(an.softplus(x)), ZEROS),
]


def by_tangents(function):
    return lambda x: np.stack([an.jvp(an.grad(function), (x,), (v,))[1] for v in np.eye(len(x))])


@pytest.mark.parametrize(
    "hessian", [an.hessian, by_tangents, lambda f: an.jit(an.hessian(f), strict=True)]
)
@pytest.mark.parametrize(("function", "smooth", "x"), TWINS)
def test_a_hessian_is_true_or_nan(function, smooth, x, hessian):
    found, true = hessian(function)(np.array(x)), an.hessian(smooth)(np.array(x))
    assert np.all(np.isnan(found) | np.isclose(found, true))


def test_nan_stays_with_the_element_at_the_kink():
    found = an.hessian(lambda x: np.sum(abs(x) ** 2))(np.array([0.0, 1.0]))
    np.testing.assert_array_equal(found, [[np.nan, 0], [0, 2]])


@pytest.mark.parametrize(
    ("function", "smooth"),
    [
        (lambda x: np.sum(np.where(abs(x) < 3, x**2, abs(x))), squares),
        (lambda x: norm(x, 4) ** 4, lambda x: np.sum(x**4)),
        (lambda x: norm(x, np.inf) ** 2, lambda x: x[1] ** 2),
        (lambda x: np.sum(an.relu(x) ** 2), lambda x: x[1] ** 2),
        (
            lambda x: np.sum(np.minimum.outer(x + 1, x + 1) ** 2),
            lambda x: squares(x) + 2 * x[0] ** 2,
        ),
        (lambda x: stable_logsumexp(x - [0, 1]), lambda x: an.logsumexp(x - [0, 1])),
        (  # the distance from a point to itself is always 0
            lambda x: np.sum(np.exp(-(norm((x - x[:, None])[..., None], axis=-1) ** 2))),
            lambda x: np.sum(np.exp(-((x - x[:, None]) ** 2))),
        ),
    ],
)
def test_a_kink_that_plays_no_part_gives_no_nan(function, smooth):
    x = np.array([0.0, 1.0])
    np.testing.assert_allclose(an.hessian(function)(x), an.hessian(smooth)(x), 0, 1e-12, False)


def test_outer_beside_an_unused_infinite_slope():
    def function(x):
        return np.outer(np.sqrt(x), np.sqrt(x))[1, 1] ** 2

    assert an.hessian(function)(np.array([0.0, 4.0])).tolist() == [[0, 0], [0, 2]]
