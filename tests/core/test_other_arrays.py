"""Arrays with rules of their own never lose them silently."""

import operator

import numpy as np
import pandas as pd
import pytest

import autonn as an
from autonn import Parameter, Tensor, nn

COMBINE = [operator.mul, operator.sub, np.add, np.maximum, np.dot, operator.matmul, an.divide]


@pytest.mark.parametrize("combine", [*COMBINE, lambda a, b: np.where([True, False], a, b)])
@pytest.mark.parametrize(
    ("other", "remedy"),
    [
        (pd.Series([1.0, np.nan], index=[1, 0]), "to_numpy"),
        (pd.DataFrame(np.eye(2)), "to_numpy"),
        (np.eye(2).view(np.matrix), "np.asarray"),
    ],
)
def test_pandas_and_matrices_are_refused_beside_a_tensor(combine, other, remedy):
    t = Parameter([1.0, 2.0])
    for operands in ((t, other), (other, t)):
        with pytest.raises(TypeError, match=remedy.replace("to_numpy", r"\.(to_)?numpy\(\)")):
            combine(*operands)


def test_what_takes_data_still_takes_pandas():
    frame = pd.DataFrame({"a": [1.0, 2.0], "b": [True, False]})
    assert Tensor(frame).tolist() == Tensor(frame.values).tolist() == [[1, 1], [2, 0]]
    assert nn.mse_loss(nn.Linear(2, 2)(frame), frame).requires_grad
    assert an.grad(lambda x: np.sum(x * x))(frame["a"]).tolist() == [2, 4]


class Metres:
    def __init__(self, number):
        self.number = number

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self.number)

    def __rmul__(self, other):
        return Metres(other * self.number)


class OptsOut(Metres):
    __array_ufunc__ = None


class TakesOver(Metres):
    def __array_ufunc__(self, ufunc, method, first, second):
        return Metres(ufunc(first, second.number))

    def __array_function__(self, function, types, args, kwargs):
        return Metres(function(args[0], args[1].number))


@pytest.mark.parametrize("kind", [OptsOut, TakesOver])
def test_another_librarys_array_decides(kind):
    t = Parameter([2.0])
    (t * kind(3.0)).number.backward()
    assert t.grad.tolist() == [3]
    for refused in (lambda: an.multiply(t, kind(3.0)), lambda: (t * 1).__imul__(kind(3.0))):
        with pytest.raises(TypeError, match="arithmetic of its own"):
            refused()


@pytest.mark.parametrize("function", [np.multiply, np.dot])
def test_numpys_functions_go_to_the_other_array_too(function):
    assert function(Parameter(2.0), TakesOver(3.0)).number.item() == 6


def test_the_usual_assertions_work_or_say_how():
    w = Parameter(2.0)
    (w * w).backward()
    assert w.grad == pytest.approx(4.0)
    assert w * w == pytest.approx(4.0)
    assert w.grad != pytest.approx(5.0)
    assert Tensor([1.0, 2.0]) == pytest.approx([1.0, 2.0])
    with pytest.raises(TypeError, match=r"only need the value, use \.numpy\(\)"):
        np.testing.assert_allclose(2.0, w)
