"""A function of plain arrays sees stand-ins, on which methods and NumPy's functions work alike."""

import copy

import numpy as np
import pytest

from tests.compiler.twins import tell

EXPRESSIONS = {
    "methods": lambda x: (
        x.argsort(), x.cumprod(1), x.diagonal(), x.trace(), x.repeat(2), x.take([1]), x.std(ddof=1),
        x.round(1), x.clip(0), x.flatten("F"), x.flat[4], x.T.ravel(), x.view(np.int64) != 0,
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
def test_stand_ins_act_as_arrays(function):
    def story(jit):
        return map(jit(function), np.random.default_rng(0).normal(size=(3, 3, 3)))

    tell(story, traces=1)
