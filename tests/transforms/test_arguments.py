"""What a transform takes and gives, and that a function computes under it what it does alone."""

import dataclasses
import itertools
from collections import OrderedDict
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autonn as an
from autonn import nn

X = np.array([0.5, -1.0, 2.0])


class Line(NamedTuple):
    slope: float
    offset: np.ndarray


@dataclasses.dataclass(frozen=True, slots=True)
class Spring:
    stiffness: float
    line: Line
    steps: int = 2
    name: str = "steel"
    damping: float | None = None

    def __post_init__(self):
        if self.stiffness <= 0:
            raise ValueError("A spring pulls back.")


def energy(spring):
    total = sum(-spring.stiffness * spring.line.slope for _ in range(spring.steps))
    return total + len(spring.name) * spring.line.offset.sum()


@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: an.jit(f, strict=True)])
def test_a_gradient_has_the_type_of_its_argument(wrap):
    slope = wrap(an.grad(energy))
    for stiffness in (3.0, 4.0):
        found = slope(Spring(stiffness, Line(2.0, X)))
        assert (type(found), type(found.line)) == (Spring, Line)
        assert (found.stiffness, found.line.slope) == (-4, -2 * stiffness)
        assert found.line.offset.tolist() == [5] * 3
        assert found.steps is found.name is found.damping is None


def test_nests_in_the_other_transforms():
    spring = Spring(3, Line(2.0, X))
    assert an.jvp(energy, (spring,), (Spring(1, Line(0, X)),))[1] == -4 + 5 * X.sum()
    assert an.hessian(energy)(spring).stiffness.line.slope == -2
    assert an.jacobian(lambda p: Line(p["a"] ** 2, X))(OrderedDict(a=3.0)) == (
        {"a": 6},
        {"a": pytest.approx([0, 0, 0])},
    )


def test_a_module_gives_a_dict_and_keeps_its_grads():
    model = nn.MLP([3, 2, 1], "tanh").astype(np.float64)
    model[0].bias.requires_grad = False
    earlier = model(X)  # which is a constant to the transform

    def loss(model, target):
        return np.sum((model(2 * X) - target) ** 2)

    found = an.grad(loss)(model, earlier)
    assert list(found) == [name for name, _ in model.named_parameters()]
    assert all(parameter.grad is None for parameter in model.parameters())
    loss(model, earlier.detach()).backward()
    assert_allclose(found["0.weight"].numpy(), model[0].weight.grad)
    assert found["0.bias"].tolist() == [0, 0]
    with an.no_grad():
        assert type(an.grad(loss)(model, earlier)["2.bias"]) is np.ndarray
    assert an.grad(lambda m: an.grad(loss)(m, 0.0)["2.bias"][0])(model)["2.bias"].item() == 2
    with pytest.raises(ValueError, match="two arguments"):
        an.grad(lambda a, b: loss(a, b(X)))(model, model)


def test_has_aux():
    def f(x):
        return np.sum(x**3), {"double": 2 * x, "note": "hello"}

    for transform, expected in ((an.grad, 3 * X**2), (an.hessian, np.diag(6 * X))):
        found, aux = transform(f, has_aux=True)(X)
        assert_allclose(found, expected)
        assert (type(aux["double"]), aux["note"]) == (np.ndarray, "hello")
    (value, aux), slope = an.value_and_grad(f, has_aux=True)(X)
    assert (value, aux["double"][0], slope[0]) == (7.125, 1, 0.75)
    assert an.vjp(f, X, has_aux=True)[2]["note"] == "hello"
    assert an.grad(lambda x: an.jacobian(f, has_aux=True)(x)[1]["double"][0])(X)[0] == 2
    with pytest.raises(TypeError, match=r"pair \(result, aux\)"):
        an.grad(np.sum, has_aux=True)(X)


def writes_through_reshapes(x):
    x.reshape(-1)[0] = 0
    x.T.reshape(-1)[-1] *= 3
    x.reshape(len(x), -1)[0, 1] = 0
    x[0, 0].ravel()[2] = 0
    return np.sum(x * x)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@pytest.mark.parametrize(
    "index",
    [
        ...,
        np.s_[::2],
        np.s_[:, 1:],
        np.s_[..., ::2],
        np.s_[..., 1:],
        np.s_[::-1],
        np.s_[::-1, ::-1, ::-1],
    ],
)
def test_an_argument_keeps_its_layout(order, index):
    def laid_out(dtype):
        return np.arange(1, 217, dtype=dtype).reshape(6, 6, 6)[index].transpose(order)

    changed = laid_out(float)
    expected = writes_through_reshapes(changed)
    for x in (laid_out(float), laid_out(int)):
        value, slope = an.value_and_grad(writes_through_reshapes)(x)
        assert value == expected
        assert_allclose(slope, 2 * changed**2 / x)


def test_pandas_arguments():
    frame = pd.DataFrame({"a": [1, 2], "b": [0.5, 1.5]}, index=[9, 3])
    assert_array_equal(an.grad(lambda x: np.sum(x * x))(frame), 2 * frame.to_numpy())
    assert an.jvp(np.sum, (frame["b"],), (frame["a"],))[1] == 3


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_matrix_would_lose_its_product():
    for run in (an.grad(np.sum), an.vmap(np.sum), lambda xs: an.scan(lambda *x: x, 0.0, xs)):
        with pytest.raises(TypeError, match=r"np\.matrix"):
            run(np.matrix([[1.0, 2.0]]))


def test_a_write_into_arguments_that_share_memory_is_refused():
    def f(a, b):
        a += 1
        return np.sum(a) * np.sum(b)

    x = X.copy()
    for argnums, args in [((0, 1), (x, x)), (0, (x, x[1:])), (1, (x, x))]:
        with pytest.raises(ValueError, match=r"share their memory.*copy"):
            an.grad(f, argnums)(*args)
    for t in (an.Tensor(X), x):
        with pytest.raises(ValueError, match="share their memory"):
            an.grad(lambda b, others: f(others[0], b))(t, others=[t])
        with pytest.raises(ValueError, match="share their memory"):
            an.grad(f)(t[1:], t)
    assert an.grad(f)(x[::2], x[1:2]).tolist() == [x[1]] * 2
    assert_array_equal(an.grad(np.dot, (0, 1))(x, x), [x, x])


def test_complex_numbers():
    z, step = np.array([1 + 2j, 3 - 1j]), np.array([1j, 2])
    assert_allclose(an.grad(lambda z: np.sum(abs(z) ** 2))(z), 2 * z)
    assert_allclose(an.jacobian(lambda z: abs(z) ** 2)(z), np.diag(2 * z))
    assert_allclose(
        an.jvp(lambda z: z**2 + np.conj(z), (z,), (step,))[1], 2 * z * step + step.conj()
    )
    assert_allclose(an.jacobian(lambda x: np.exp(1j * x))(X), np.diag(1j * np.exp(1j * X)))
    with pytest.raises(TypeError, match="real"):
        an.grad(np.sum)(z)
    for transform, f in ((an.jacobian, np.square), (an.hessian, lambda z: abs(z).sum())):
        with pytest.raises(TypeError, match="no single Jacobian"):
            transform(f)(z)
    with pytest.raises(TypeError, match="tangent is complex"):
        an.jvp(np.sin, (1.0,), (1j,))
