"""How NumPy's functions, their arguments and ndarray's methods reach the ops."""

import numpy as np
import pandas as pd
import pytest

import autonn as an
from autonn import Parameter, Tensor

DATA = np.array([[1.5, -2.25, 0.5], [4.0, 3.0, -1.0]])
MASK = DATA > 0


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("where", lambda x: np.sum(x, where=MASK)),
        ("where", lambda x: np.max(x, 0, None, False, 0, MASK)),
        ("where", lambda x: np.nansum(x, 0, None, None, False, 0, MASK)),
        ("where", lambda x: x.var(where=MASK)),
        ("where", lambda x: np.add(x, 1, where=MASK, out=np.zeros((2, 3)))),
        ("out", lambda x: np.cumsum(x, 0, None, np.zeros((2, 3)))),
        ("out", lambda x: np.clip(x, 0, 1, np.zeros((2, 3)))),
        ("out", lambda x: np.einsum("ij->i", x, out=np.zeros(2))),
        ("out", lambda x: np.dot(x, x.T, np.zeros((2, 2)))),
        ("casting", lambda x: np.concatenate([x, x], casting="no")),
        ("casting", lambda x: np.exp(x, casting="unsafe")),
        ("subok", lambda x: np.broadcast_to(x, (1, 2, 3), True)),
        ("callable", lambda x: np.pad(x, 1, lambda *_: None)),
        ("raw", lambda x: np.linalg.qr(x, "raw")[0]),
    ],
)
def test_a_refusal_names_the_argument_and_spares_plain_data(name, call):
    with pytest.raises(TypeError, match=name):
        call(Parameter(DATA))
    np.testing.assert_allclose(call(Tensor(DATA)), call(DATA))


def test_out_none_is_no_argument():
    assert np.stack([Parameter(1.0)], out=None).requires_grad


METHODS = {
    "all": (), "any": (0,), "argmax": (1,), "argmin": (), "argpartition": (1,), "argsort": (),
    "astype": ("f4",), "clip": (0,), "compress": ([0, 1], 0), "conj": (), "copy": (),
    "cumprod": (1,), "cumsum": (), "diagonal": (1,), "dot": ([1, 2, 3],), "fill": (2,),
    "flatten": ("F",), "item": (4,), "max": (0,), "mean": (), "min": (), "nonzero": (),
    "partition": (1,), "prod": (1,), "put": ([0, 4], 7), "ravel": (), "repeat": (2, 0),
    "reshape": (3, 2), "round": (1,), "sort": (), "squeeze": (), "std": (0,), "sum": (-1,),
    "swapaxes": (0, 1), "take": ([5, 0],), "tolist": (), "trace": (), "transpose": ((1, 0),),
    "var": (),
}  # fmt: skip


@pytest.mark.parametrize("name", METHODS)
def test_methods_act_as_ndarrays(name):
    tensor, array = Parameter(DATA) * 1, DATA.copy()
    found, expected = (getattr(x, name)(*METHODS[name]) for x in (tensor, array))
    with an.no_grad():
        np.testing.assert_array_equal(found, expected, strict=True)
        np.testing.assert_array_equal(tensor, array)


@pytest.mark.parametrize(
    "function", [np.floor, np.round, np.sign, np.argsort, np.isnan, np.argwhere]
)
def test_with_no_gradient_to_lose_the_result_is_numpys(function):
    np.testing.assert_array_equal(function(Parameter(DATA)), function(DATA), strict=True)


@pytest.mark.parametrize("blank", [np.zeros_like, np.ones_like, np.empty_like])
def test_a_blank_array_can_be_filled_with_tensors(gradients, blank):
    def filled(x):
        result = blank(x)
        result[0], result[1:] = x[0] * x[1], [x[0] ** 2]
        return result

    assert gradients(filled, [2, 3]) == [[7, 2]]
    assert type(blank(Tensor([1.0]))) is np.ndarray


@pytest.mark.parametrize("order", "AK")
def test_orders_that_follow_the_memory(order):
    assert Tensor(DATA).T.ravel(order).tolist() == DATA.T.ravel(order).tolist()


class Metres(np.ndarray):
    """An array with rules of its own, as a quantity with a unit has."""

    def __array_ufunc__(self, *args, **kwargs):
        return NotImplemented


@pytest.mark.parametrize(
    "dressed", [pd.DataFrame, lambda x: x.view(np.matrix), lambda x: x.view(Metres)]
)
@pytest.mark.parametrize(
    "call",
    [
        np.dot, np.inner, np.outer, np.kron, np.vdot, np.append, np.tensordot, np.linalg.solve,
        np.cov, np.broadcast_arrays, np.meshgrid, np.linspace, np.add.outer, np.full_like,
        np.linalg.lstsq, np.trapezoid, np.polyval, lambda x, y: np.polyval(y, x),
        lambda x, y: np.concatenate([x, y]), lambda x, y: np.stack([x, y]),
        lambda x, y: np.block([x, y]), lambda x, y: np.einsum("ij,ij", x, y),
        lambda x, y: np.where(x > 0, x, y), lambda x, y: np.select([x > 0], [x], y),
        lambda x, y: np.clip(x, y, None), lambda x, y: np.clip(y, x, None),
        lambda x, y: np.average(x, weights=y), lambda x, y: np.average(y, weights=x),
        lambda x, y: np.add(x, y, dtype=float), lambda x, y: np.var(x, mean=y),
        lambda x, y: np.diff(x, prepend=y), lambda x, y: np.insert(x, [0, 1], y, 0),
        lambda x, y: np.linalg.multi_dot([x, y, x]), lambda x, y: np.nan_to_num(x, nan=y),
        lambda x, y: np.pad(x, 1, constant_values=y), lambda x, y: np.put(x * 1, [0, 1], y),
    ],
)  # fmt: skip
def test_an_array_with_rules_of_its_own_is_never_stripped_of_them(call, dressed):
    square = DATA[:, :2].copy()
    call(Parameter(square), square)
    with pytest.raises(TypeError):
        call(Parameter(square), dressed(square))


def test_many_operands_and_many_slices():
    def squares(x):
        return np.sum(np.stack([each * each for each in x]) * np.hstack(list(x)))

    x = np.linspace(1, 2, 700)
    np.testing.assert_allclose(an.grad(squares)(x), 3 * x**2)
    np.testing.assert_allclose(an.jvp(an.grad(squares), (x,), (x,))[1], 6 * x**2)


def test_slices_fill_one_array(monkeypatch):
    x = Parameter(np.ones(1000))
    total, made = sum(x), []
    monkeypatch.setattr(np, "zeros", lambda *args, zeros=np.zeros: made.append(1) or zeros(*args))
    total.backward()
    assert (len(made), x.grad.tolist()) == (1, [1] * 1000)
