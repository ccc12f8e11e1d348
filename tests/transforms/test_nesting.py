"""Every transform inside every other, against the same written without the transforms."""

import itertools
import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autonn as an

X = np.array([0.3, -0.7, 1.1])
V = np.array([0.5, 2.0, -1.0])
A = np.random.default_rng(0).normal(size=(3, 3)) / 2


def f(x):
    return np.tanh(A @ x) * np.where(x > 0, x, x[0] * x)


def slopes(f, x):
    """The Jacobian by differences of fourth order, which are accurate enough to nest."""
    near, far = ([f(x + h * e) - f(x - h * e) for e in np.eye(3)] for h in (2e-3, 4e-3))
    return (8 * np.stack(near, -1) - np.stack(far, -1)) / 24e-3


def rows(x):
    return x * np.array([[1.0], [0.5]])


def scanned(f, x):
    last, path = an.scan(lambda c, v: (f(c) * v + x, c * c), np.ones(3), V)
    return last + path.sum(0)


def by_hand(f, x):
    c, total = np.ones(3), 0
    for v in V:
        c, total = f(c) * v + x, total + c * c
    return c + total


# Each makes a function of three numbers to three numbers from another, in two ways.
TRANSFORMS = {
    "grad": (lambda f, x: an.grad(lambda x: f(x) @ V)(x), lambda f, x: V @ slopes(f, x)),
    "jvp": (lambda f, x: an.jvp(f, (x,), (x * V,))[1], lambda f, x: slopes(f, x) @ (x * V)),
    "jacobian": (lambda f, x: an.jacobian(f)(x) @ V, lambda f, x: slopes(f, x) @ V),
    "vmap": (lambda f, x: an.vmap(f)(rows(x)).sum(0), lambda f, x: sum(map(f, rows(x)))),
    "scan": (scanned, by_hand),
    "remat": (lambda f, x: an.remat(f)(x), lambda f, x: f(x)),
    "jit": (lambda f, x: an.jit(f, strict=True)(x), lambda f, x: f(x)),
}


def nested(names, way):
    function = f
    for name in reversed(names):
        function = (lambda apply, inner: lambda x: apply(inner, x))(TRANSFORMS[name][way], function)
    return function


@pytest.mark.parametrize("names", list(itertools.product(TRANSFORMS, repeat=2)), ids="-".join)
def test_every_nesting_of_two(names):
    assert_allclose(nested(names, 0)(X), nested(names, 1)(X), 1e-6, 1e-8)


# Under jit a scan is another mechanism, and remat does nothing until something differentiates it.
DEEPER = [
    "grad remat remat", "jacobian remat vmap", "grad vmap remat", "grad grad remat",
    "jit grad scan", "jit jvp scan", "jit jacobian scan", "jit vmap scan", "jit scan scan",
    "jit grad grad scan", "jit grad scan grad", "jit grad scan scan", "jit grad vmap scan",
    "jit vmap grad scan", "jit grad scan vmap", "jit grad scan remat", "jit grad remat scan",
    "jit scan jacobian", "grad jit scan",
]  # fmt: skip


@pytest.mark.parametrize("names", DEEPER)
def test_deeper_nestings(names):
    function = nested(names.removeprefix("jit ").split(), 0)
    function = an.jit(function, strict=True) if names.startswith("jit") else function
    for x in (X, X * 0.9):  # the second call runs the program
        assert_allclose(function(x), nested(names.split(), 1)(x), 1e-6, 1e-8)


def test_a_transform_may_decorate_a_method():
    class Curve:
        power = 3

        @an.remat
        def value(self, x):
            return x**self.power

    assert an.grad(Curve().value)(2.0) == 12


def test_a_compiled_transform_sees_what_its_function_holds_change():
    settings = {"power": 2}
    slopes = an.jit(an.vmap(an.grad(lambda x: x ** settings["power"])), strict=True)
    assert_allclose(slopes(X), 2 * X)
    settings["power"] = 3
    assert_allclose(slopes(X), 3 * X**2)


@pytest.mark.parametrize(
    "transform", [an.grad, an.value_and_grad, an.jacobian, an.hessian, an.vmap, an.remat]
)
def test_a_transform_pickles_if_its_function_does(transform):
    function = transform(np.linalg.norm)
    copy = pickle.loads(pickle.dumps(function))
    assert copy.__name__ == f"{transform.__name__}(norm)"
    np.testing.assert_equal(copy(X), function(X))


def test_a_scan_compiles_before_anything_has_used_the_generator():
    code = (
        "import numpy as np, autonn as an\n"
        "total = lambda xs: an.scan(lambda c, x: (c + x, None), 0.0, xs)[0]\n"
        "print(an.jit(total, strict=True)(np.ones(3)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "3.0\n"
