"""Loops in machine code, in registers and as plans of steps, against Python's loops."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import autonn as an
from autonn.compiler.kernels.machine import native
from autonn.core.trees import leaves


def whole_numbers(*shape, seed=0):
    return np.random.default_rng(seed).integers(-9, 10, shape).astype(float)


def assert_as_plain(function, *arrays, numpy_steps="none"):
    """Returns the report. The first call is the trace, so it is the second that counts."""
    compiled = an.jit(function, strict=True)
    compiled(*arrays)
    for found, expected in zip(leaves(compiled(*arrays)), leaves(function(*arrays)), strict=True):
        np.testing.assert_allclose(found, expected, 1e-11, 1e-11, strict=True)
    assert f"NumPy: {numpy_steps}" in compiled.report()
    return compiled.report()


def twice(a, b, w):
    return an.scan(lambda c, _: (np.clip(c + b, -9, 9), None), a, length=2)[0]


# Each keeps its operands' square shape, and whole numbers whole.
MOVES = [
    lambda a, b, w: a,
    lambda a, b, w: w,
    lambda a, b, w: a.T,
    lambda a, b, w: a[::-1],
    lambda a, b, w: np.broadcast_to(a[0], a.shape),
    lambda a, b, w: np.minimum(abs(a - b), 9),
    lambda a, b, w: np.where(a > b, a, -b),
    lambda a, b, w: np.sign(a @ w.T) + np.sign(b),
    lambda a, b, w: np.sign(np.sum(a, 0)) * np.max(b, 1, keepdims=True),
    lambda a, b, w: np.floor(4 * np.tanh(a + 0.25)),
    lambda a, b, w: np.concatenate([a, b[:1]])[1:],
    lambda a, b, w: a[[-1] * len(a)] - np.diag(np.sign(b[0])),
    lambda a, b, w: w[(a[0] > 0).astype(int) - 1],
    twice,
]


@pytest.mark.usefixtures("machine")
@settings(max_examples=settings().max_examples // 10, phases=[Phase.generate])
@given(
    st.lists(st.tuples(st.sampled_from(MOVES), *[st.integers(1, 5)] * 2), min_size=3, max_size=9),
    st.sampled_from([1, 2, 3, 9, 40]),
    st.sampled_from([1, 2, 3, 4, 33]),
    st.booleans(),
    st.sets(st.integers(0, 4), min_size=1),
)
def test_random_bodies(moves, side, length, reverse, returned):
    def function(first, xs, w):
        def body(carry, rows):
            arrays = [*carry, *rows]
            for move, i, j in moves:
                arrays.append(move(arrays[-i], arrays[-j], w))
            return tuple(arrays[-3:]), (arrays[-1], arrays[-4])

        start = first, first.T, np.zeros((side, side))
        results = leaves(an.scan(body, start, (xs, xs.mT[::-1]), reverse=reverse))
        return [results[i] for i in returned]

    first, w = whole_numbers(side, side), whole_numbers(side, side, seed=1)
    assert_as_plain(function, first, whole_numbers(length, side, side, seed=2), w)


def filtered(noise, readings):
    def update(carry, reading):
        mean, covariance = carry
        spread = covariance + noise @ noise.T
        gain = np.linalg.solve(spread, covariance).T
        surprise = reading - mean
        cost = surprise @ np.linalg.solve(spread, surprise) + np.linalg.slogdet(spread)[1]
        return (mean + gain @ surprise, covariance - gain @ covariance + np.eye(len(mean))), cost

    return np.sum(an.scan(update, (np.zeros(len(noise)), np.eye(len(noise))), readings)[1])


@pytest.mark.parametrize(("side", "in_registers"), [(2, True), (12, False)])
def test_a_filter_and_its_gradient(side, in_registers):
    arrays = whole_numbers(side, side) / 9, whole_numbers(20, side)
    report = assert_as_plain(an.value_and_grad(filtered), *arrays)
    assert ("loop of 20 steps in registers" in report) == in_registers


@pytest.mark.parametrize("size", [2, 300])
def test_the_code_does_not_grow_with_the_length(size):
    def lines_of_code(length):
        def cost(x):
            return np.sum(an.scan(lambda c, _: (np.sin(np.roll(c, 1)), None), x, length=length)[0])

        with mock.patch.object(native, "load", wraps=native.load) as load:
            an.jit(an.grad(cost), strict=True)(np.ones(size))
        return sum(call.args[0].count("\n") for call in load.call_args_list)

    assert lines_of_code(5000) < 1.5 * lines_of_code(50)


@pytest.mark.parametrize("side", [2, 12])
def test_a_step_that_stops_inside_a_loop_raises_or_is_done_by_numpy(side):
    def function(matrices, rows):
        def body(total, x):
            return total + np.linalg.det(x[0]), np.linalg.inv(x[0] + np.eye(side))[x[1]]

        return an.scan(body, 0.0, (matrices, rows))

    matrices, rows = np.stack([np.eye(side)] * 4), np.zeros(4, int)
    compiled = an.jit(function, strict=True)
    compiled(matrices, rows)
    matrices[2] = 1  # its determinant is left to NumPy
    np.testing.assert_allclose(compiled(matrices, rows)[1], function(matrices, rows)[1])
    assert compiled(matrices, rows)[0] == 3
    with pytest.raises(IndexError, match="index 99"):
        compiled(matrices, np.array([0, 0, 0, 99]))
    matrices[3] = -np.eye(side)
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        compiled(matrices, rows)


def test_a_long_loop_leaves_to_whole_vectors_what_no_step_waits_for():
    def function(xs):
        def body(total, x):
            repeated = np.broadcast_to(np.exp(x)[:, None], (2, 2)).reshape(4)
            return total / 2 + repeated, np.log(total)[::-1] * x[0]

        return an.scan(body, np.ones(4), xs)

    report = assert_as_plain(function, whole_numbers(2000, 2))
    (loop,) = [line for line in report.splitlines() if "in registers" in line]
    assert "exp" not in loop
    assert "log" not in loop


def test_a_body_with_a_numpy_call_is_driven_from_python():
    def function(xs):
        return an.scan(lambda c, x: (np.sort(c + x), c * 2), xs[0], xs, reverse=True)

    assert_as_plain(function, whole_numbers(6, 4), numpy_steps="loop")
