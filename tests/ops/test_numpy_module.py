"""`autonn.numpy`, used as people use `autograd.numpy`."""

import pickle

import numpy
import pytest
from numpy.testing import assert_allclose

import autonn as an
import autonn.numpy as np
import autonn.numpy.random as npr
from autonn.numpy.fft import rfft
from autonn.numpy.linalg import det
from autonn.testing import check_call

WITH_LISTS = [
    lambda np, a, b: np.array([[np.cos(a), 0], [0, b]]),
    lambda np, a, b: np.array((a, b, 1), dtype=float, ndmin=2),
    lambda np, a, b: np.array([numpy.ones(2), [a, b]], order="F"),
    lambda np, a, b: np.asarray([a, 1j * b]).imag,
    lambda np, a, b: np.ascontiguousarray(a) * np.asanyarray(b),
    lambda np, a, b: np.diag([a, b]),
    lambda np, a, b: np.sum([a, b]) * np.prod([[a], [b]], axis=0),
    lambda np, a, b: np.mean(a=[a * k + b for k in range(3)]),
    lambda np, a, b: np.max([a, b, 0]) + np.argmax([a, b]),
    lambda np, a, b: np.exp([a, b]) + np.maximum([a, 0], [0, b]),
    lambda np, a, b: np.add.reduce([a, b]) * np.multiply.outer([a, 1], [b, 2]),
    lambda np, a, b: np.dot([[a, 1], [2, b]], [a, b]),
    lambda np, a, b: np.concatenate([[a, 1], [b], numpy.ones(2)]),
    lambda np, a, b: np.hstack([a, [b, 1]]) * np.stack([[a, 1, 2], [b, a, 0]]),
    lambda np, a, b: np.block([[a, 0], [0, b]]),
    lambda np, a, b: np.where([True, False], [a, b], [b, a]),
    lambda np, a, b: np.select([numpy.array([True, False])], [[a, b]], [b, a]),
    lambda np, a, b: np.linalg.norm([a, b]) * np.linalg.solve([[a, 1], [0, b]], [1, a]),
    lambda np, a, b: np.linalg.multi_dot([[a, b], [[a, 0], [1, b]], [1, 2]]),
    lambda np, a, b: det([[a, 1], [2, b]]) * abs(rfft([a, b, 3])),
    lambda np, a, b: np.polyval([a, b, 1], numpy.arange(3.0)),
    lambda np, a, b: np.r_[a, 0, [b, 1], 1:3, 0:1:3j],
    lambda np, a, b: np.r_["0,2", [a, b], [1, a]] + np.c_[[a, b], [b, 0]],
    lambda np, a, b: np.full((2, 2), a) + np.full_like(numpy.ones(2), b) + np.full(2, [a, b]),
]


@pytest.mark.parametrize("function", WITH_LISTS)
def test_lists_of_tensors(function):
    value, _ = an.vjp(lambda a, b: function(np, a, b), 0.7, 1.3)
    assert_allclose(value, function(numpy, numpy.float64(0.7), numpy.float64(1.3)), strict=True)
    check_call(lambda a, b: function(np, a, b), 0.7, 1.3, laws=["value", "second order"])


@pytest.mark.parametrize("function", WITH_LISTS)
def test_lists_compile_and_batch(function):
    def total(x):
        return np.sum(np.sin(function(np, *x)))

    rows = numpy.array([[0.7, 1.3], [1.1, 0.4]])
    for each in (total, an.grad(total)):
        expected, compiled = [each(row) for row in rows], an.jit(each, strict=True)
        assert_allclose([compiled(row) for row in rows], expected)
        assert_allclose(an.vmap(each)(rows), expected)


@pytest.mark.parametrize(
    "blank",
    [
        lambda: np.zeros((2, 2)), lambda: np.ones((2, 2)), lambda: np.empty((2, 2)),
        lambda: np.eye(2), lambda: np.identity(2), lambda: np.full((2, 2), 7.0),
        lambda: np.zeros_like(numpy.eye(2)), lambda: np.full_like(numpy.eye(2), 7),
    ],
)  # fmt: skip
def test_a_blank_can_be_filled_while_a_transform_runs(blank):
    def filled(x):
        result = blank()
        result[0] = x, x * x
        result[1, :] = 0
        result[1][0] += x**3
        np.add.at(result, ([1, 1], [1, 1]), x)
        return result.sum()

    assert an.grad(filled)(2.0) == an.jit(an.grad(filled), strict=True)(2.0) == 1 + 4 + 12 + 2
    assert type(blank()) is numpy.ndarray


def test_integer_blanks_stay_arrays():
    assert an.grad(lambda x: x * isinstance(np.zeros(2, int), numpy.ndarray))(1.0) == 1


def test_array_copies_and_asarray_does_not():
    x = an.Parameter([1.0, 2.0]) * 1
    np.array(x)[0] = 5
    np.asarray(x)[1] = 6
    assert x.tolist() == [1, 6]


def test_plain_data_gives_what_numpy_gives():
    for module, ours in [(numpy, np), (numpy.linalg, np.linalg), (numpy.fft, np.fft)]:
        assert all(hasattr(ours, name) for name in module.__all__)
    assert np.array([[1, 2]]).dtype == int
    assert np.r_[1:3, 5].tolist() == [1, 2, 5]
    assert np.array(["a"]).dtype.kind == "U"
    assert npr.RandomState(0).rand() == numpy.random.RandomState(0).rand()
    assert (np.add.identity, np.pi, np.__version__) == (0, numpy.pi, numpy.__version__)


def test_the_functions_pickle():
    for function in (np.sin, np.sum, np.zeros, np.asarray, np.linalg.norm, np.array):
        assert_allclose(pickle.loads(pickle.dumps(function))([2]), function([2]))


def test_plain_numpy_names_this_module():
    with pytest.raises(TypeError, match=r"autonn\.numpy\.array"):
        an.grad(lambda a: numpy.array([a, a]).sum())(1.0)


def test_a_new_array_has_the_order_that_is_asked_for():
    x = an.Parameter([[1.0, 2.0], [3.0, 4.0]])
    for array in (np.array(list(x), order="F"), np.asfortranarray(x), np.array(x.T)):
        assert array.numpy().flags.f_contiguous
    assert np.ascontiguousarray(x.T).numpy().flags.c_contiguous


def test_filling_a_blank_compiles_with_no_transform():
    def filled(x):
        result = np.zeros(2)
        result[1] = x[0] * x[1]
        return result

    assert an.jit(filled, strict=True)(numpy.array([2.0, 3.0])).tolist() == [0, 6]
