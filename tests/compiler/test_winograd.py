"""Large 3×3 convolutions in float32 are compiled by Winograd's method."""

from unittest import mock

import numpy as np
import pytest

import autonn as an
from autonn.compiler.kernels.lowering import winograd
from autonn.nn import functional

pytestmark = pytest.mark.usefixtures("machine")


@pytest.fixture(autouse=True)
def at_any_size(monkeypatch):
    monkeypatch.setattr(winograd, "LEAST_WORK", 0)
    monkeypatch.setattr(winograd, "MOVE", 0)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def with_gradients(padding):
    def function(x, filters, g):
        convolve = getattr(functional, f"conv{x.ndim - 2}d")
        y, pull_back = an.vjp(lambda x, w: convolve(x * 2, w, padding=padding), x, filters)
        return y, *pull_back(g * np.ones_like(y))

    return function


def compiled_results(function, *arrays):
    with mock.patch.object(winograd, "_mended", wraps=winograd._mended) as used:
        results = an.jit(function, strict=True)(*arrays)
    assert used.call_count == 3
    return results


@pytest.mark.parametrize(
    ("x", "filters", "padding"),
    [
        ((2, 32, 8, 8), (32, 32, 3, 3), 1),
        ((1, 25, 13, 5), (41, 25, 3, 3), 0),
        ((3, 3, 10, 1), (30, 3, 3, 1), (2, 0)),
        ((2, 24, 7, 4, 5), (5, 24, 3, 2, 3), 1),
    ],
)
def test_results_and_gradients_are_within_the_documented_error(x, filters, padding):
    function, arrays = with_gradients(padding), [normal(*x), normal(*filters), np.float32(1)]
    arrays[2] = normal(*function(*arrays)[0].shape)
    exact = function(*(array.astype(float) for array in arrays))
    for found, expected in zip(compiled_results(function, *arrays), exact, strict=True):
        np.testing.assert_allclose(found, expected, 0, 3e-6 * np.abs(expected).max())


@pytest.mark.parametrize("number", [np.nan, np.inf])
@pytest.mark.parametrize("spoilt", range(3))
def test_nan_and_inf_reach_only_the_elements_that_depend_on_them(spoilt, number):
    arrays = [normal(2, 24, 11, 6), normal(26, 24, 3, 3), normal(2, 26, 11, 6)]
    arrays[spoilt][1, 7, 1, 1] = number
    with np.errstate(invalid="ignore"):
        expected = with_gradients(1)(*arrays)
        found = compiled_results(with_gradients(1), *arrays)
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, 0, 1e-3)


def test_in_a_loop():
    def function(x, filters):
        def step(x, _):
            return np.tanh(functional.conv2d(x, filters, padding=1)), None

        return an.scan(step, x, length=3)[0]

    x, filters = normal(2, 24, 12, 9), normal(24, 24, 3, 3) / 20
    compiled = an.jit(function, strict=True)
    np.testing.assert_allclose(compiled(x, filters), function(x, filters), 0, 1e-5)
    x[0, 3, 0, 0] = np.nan
    np.testing.assert_allclose(compiled(x, filters), function(x, filters), 0, 1e-5)
    assert ": mend" in compiled.report()
