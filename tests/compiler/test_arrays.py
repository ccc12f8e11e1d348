"""A function of plain arrays sees tracers, on which methods and NumPy's functions work alike."""

import copy
import numbers
from collections.abc import Hashable, Iterable, Sized

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autonn.compiler.program import Interpreter
from tests.compiler.twins import same_with_jit, tell

EXPRESSIONS = {
    "methods": lambda x: (
        x.argsort(), x.cumprod(1), x.diagonal(), x.trace(), x.repeat(2), x.take([1]), x.std(ddof=1),
        x.round(1), x.clip(0), x.flatten("F"), x.T.ravel(), x.view(np.int64) != 0,
        x.astype("f", casting="same_kind"), x.nbytes, x.real, x.imag, copy.deepcopy(x),
    ),
    "constructors": lambda x: (
        np.asarray(x) is x, np.array(x, np.float32), np.array([x[0], x[1] * 2]), np.array(x[0, 0]),
        np.ascontiguousarray(x.T), np.array(x, ndmin=3), np.full(2, x.sum()),
        np.full_like(x, x[0, 0]),
    ),
    "python results": lambda x: (np.allclose(x, 1), np.array_equal(x, x), np.count_nonzero(x > 0)),
    "several results": lambda x: (divmod(x, 0.3), np.linalg.slogdet(x)[1], np.meshgrid(*x[:2])),
    "operators": lambda x: (x // 0.3, x % 0.3, (x > 0) ^ (x < 1), ~(x > 0), +x, 2**x, x @ x[0]),
}  # fmt: skip


def through_views(x):
    y = x * 2
    row, column = y[0], y.T[1]
    y[1:] += x[:-1]
    row *= 3
    y -= column.sum()
    row[::2][1] = 7
    return y, row + 0, column + 0


def with_numpy(x):
    y = x.copy()
    np.clip(y, 0, 1, out=y)
    np.fill_diagonal(y, x[0])
    np.add.at(y, ([0, 0], [1, 1]), x[1, :2])
    np.divide(y, x, out=y, where=x > 0)
    np.copyto(y[2], x[1], where=x[0] > 0)
    y.put([1], x[2, 2])
    y[0].sort()
    z = np.zeros_like(x, "f")
    z[x > 0] = np.inf
    z += y
    np.nan_to_num(z, copy=False, posinf=1)
    return y, z


@pytest.mark.parametrize(
    "function",
    [*EXPRESSIONS.values(), through_views, with_numpy],
    ids=[*EXPRESSIONS, "views", "writers"],
)
def test_tracers_act_as_arrays(function):
    def story(jit):
        return map(jit(function), np.random.default_rng(0).normal(size=(3, 3, 3)))

    tell(story, traces=1)


def through_reshapes(x):
    y = x * 2
    flat, (top, rest), copied = y.reshape(-1), np.split(y, [1]), y.T.reshape(-1)
    flat[::2] += 1
    y.T[0] = x[2]
    rest *= top
    for row in y:
        row /= 4
    return y, flat + 0, top + 0, copied


def among_constants(x):
    table = np.linspace(0, 1, 9).reshape(3, 3)
    before, row = table * x, table[1]
    table[0] = 5
    row += x[0]
    return before, table, int(np.arange(3).sum()), table[x.argmax(1)]


@pytest.mark.parametrize("function", [through_reshapes, among_constants])
def test_a_write_shows_in_every_view(function):
    tell(lambda jit: map(jit(function), np.random.default_rng(0).normal(size=(3, 3, 3))), traces=1)


@same_with_jit()
def test_the_layout_of_an_argument_decides_between_view_and_copy(jit):
    @jit
    def function(x):
        y = x * 2
        y.reshape(-1)[0] = 7
        return y

    x = np.arange(6.0).reshape(2, 3)
    return map(function, (x, np.asfortranarray(x), x))


@same_with_jit(traces=1)
def test_tracers_pass_for_their_data(jit):
    kinds = np.ndarray, np.generic, float, Iterable, Sized, Hashable, numbers.Real

    @jit
    def function(x):
        return [isinstance(y, kind) for y in (x, x.sum(), x.sum().item()) for kind in kinds]

    yield function(np.ones(2))


TAKING = [
    "a[::-1]", "a[1:]", "a[..., :1]", "a[0]", "a[k]", "a[k : k + 1]", "a.T", "a.reshape(-1)",
    "a[None]", "a.ravel()", "np.flip(a)", "np.split(a, [1])[1]", "a.swapaxes(0, -1)", "a * 2",
    "a.copy()", "np.asarray(a)", "np.zeros(a.shape)", "np.array(a, order='F')", "a[[0, 0]]",
]  # fmt: skip
WRITING = [
    "a += x[0, 1]", "a *= a", "a[0] = x[1, 0]", "a[...] = b.sum()", "a[k] -= 1", "a[a > 0] = -1",
    "a[::-1] += a", "np.negative(a, out=a)", "np.copyto(a, 3, where=a < 0)", "a.fill(k)",
    "b = b + a.sum()", "a, b = b, a", "a, c = c, a", "a[:1] = a[-1:]",
]  # fmt: skip
STATEMENTS = [f"{name} = {view}" for view in TAKING for name in "bc"] + WRITING * 3


@settings(max_examples=settings().max_examples * 2)
@given(st.sampled_from(["x * 1", "np.ones((3, 4))"]), st.lists(st.sampled_from(STATEMENTS)))
def test_random_views_and_writes(start, statements):
    namespace, inputs = {"np": np}, np.random.default_rng(0).normal(size=(4, 3, 4))
    lines = [f"a = b = c = {start}", *statements[:10], "return a, b, c"]
    exec("\n    ".join(["def function(x, k):", *lines]), namespace)

    def story(jit):
        function = jit(namespace["function"])
        if function is not namespace["function"]:
            function.programs.compile = lambda program, memory: Interpreter(program)
        for x, k in zip(inputs, (0, 1, 0, 1), strict=True):
            try:
                results = function(x, k)
            except (IndexError, TypeError, ValueError, AttributeError):
                yield "an error"
                continue
            yield results, [np.shares_memory(a, b) for a in results for b in results]

    assert not tell(story, strict=False)
