"""Views of tensors act as NumPy's, inside a compiled function and across its border."""

import numpy as np
import pytest

import autonn as an
from autonn import Parameter, Tensor
from tests.compiler.twins import same_when_plain, same_with_jit, tell

M = np.arange(6.0).reshape(2, 3) + 1


def rows(x):
    y = x * 1
    for row in y:
        row /= 4
    return y.sum()


def unpacked(x):
    state = x * 1
    a, b = state
    b -= a * b
    return (state**2).sum()


def stale_head(x):
    y = x * 1
    head, flat, copied = y[:1], y.reshape(-1), y.T.reshape(-1)
    y *= x
    flat[::2] += 1
    y[0][1] = 5
    return head.sum() * copied[1] + (y * y).sum()


@pytest.mark.parametrize("function", [rows, unpacked, stale_head])
def test_views_inside(function):
    def story(jit):
        compiled = jit(an.value_and_grad(function))
        return map(compiled, (M, M + 1, np.asfortranarray(M), M))

    tell(story, traces=2)


@same_with_jit(traces=1)
def test_results_that_are_views(jit):
    captured = Tensor(M)

    @jit
    def function(x):
        y = x * 2
        return y, y[0], y.T[1:], x[:, 1], captured.reshape(-1)[1:], (x + 1).T

    for i in range(3):
        x = Tensor(M + i)
        results = function(x)
        for number, result in enumerate(results):
            result += number
        results[-1].reshape(-1)[0] = 9  # a copy, as the array lies transposed in memory
        yield results, x, captured


@same_with_jit(traces=1)
def test_older_views_follow_a_write_and_not_a_step(jit):
    state, w = Tensor(M), Parameter(M)
    row, column = state[0], w.T[0]

    @jit
    def function(x):
        state[0, 1:] += x
        state.__imul__(2)
        w.assign(w + 1)

    return ((function(M[0, :2] + i), state, row, w, column) for i in range(3))


@same_with_jit(traces=2)
def test_an_argument_that_is_a_view_is_up_to_date(jit):
    base, function = Tensor(M), jit(lambda x: x * 2)
    row = base[1]
    for x in (Tensor(M[0]), row, row, Tensor(M[0])):
        base += 1
        yield function(x)


@same_when_plain
def test_writes_and_views_that_cross_the_border(jit):
    def through_a_part(view, base):
        view[:1][0] = 7
        return base + 0

    def into_the_base(view, base):
        before = view * 1
        base[1] *= 2
        return before, view * 1

    for function in map(jit, (through_a_part, into_the_base)):
        for _ in range(3):
            base = Tensor(M)
            yield function(view := base[1], base), view, base


@same_when_plain
def test_changing_a_result_that_was_made_outside(jit):
    w = Parameter(M)

    @jit
    def function(y):
        y[0] *= w[1]

    for _ in range(3):
        y = (w * 2).named("y")
        column = y[:, 0]
        function(y)
        (column**2).sum().backward()
        yield y, column, w.grad, y.grad
