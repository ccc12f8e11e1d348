import numpy as np
import pytest

import autonn as an
from autonn import Parameter, Tensor


@pytest.fixture(params=[lambda f: f, an.jit], ids=["eager", "compiled"])
def gradients(request):
    def of(function, *values, dtype=None):
        parameters = [Parameter(value, dtype=dtype) for value in values]
        request.param(lambda *p: np.sum(function(*p)).backward())(*parameters)
        return [parameter.grad.tolist() for parameter in parameters]

    return of


def test_a_repeated_index_counts_twice(gradients):
    assert gradients(lambda x: x[[0, 0]], [1, 2]) == [[2, 0]]
    assert gradients(lambda x: x[Tensor([1, 1, 0])], [1, 2]) == [[1, 2]]


def test_only_the_last_write_has_a_gradient(gradients):
    def write(v):
        t = Tensor(np.zeros(2))
        t[[0, 0]] = v
        return t

    assert gradients(write, [1, 2]) == [[0, 1]]


def test_a_mask_from_the_data_selects(gradients):
    assert gradients(lambda x: x[x > 0] * 3, [1, -2]) == [[3, 0]]


def test_matrix_times_vector(gradients):
    assert gradients(np.matmul, [[1, 2], [3, 4]], [5, 6]) == [[[5, 6], [5, 6]], [4, 6]]


def test_powers_of_zero(gradients):
    assert gradients(lambda b: 0**b, 2) == [0]
    assert gradients(lambda x: x**0 + x**1 + x**2 + np.exp(-(x**2)), 0) == [1]
    assert gradients(lambda x: x ** np.array([0, 1, 2], np.uint8), [0, 0, 0]) == [[0, 1, 0]]
    assert gradients(lambda x: x**3, -2) == [12]


def test_kinks_have_slope_zero(gradients):
    assert gradients(lambda x: an.relu(x) + abs(x), 0) == [0]


def test_an_infinite_slope_is_never_a_silent_zero(gradients):
    with np.errstate(all="ignore"):
        assert np.isnan(gradients(lambda x: np.sqrt(x) ** 2, 0)[0])
        assert gradients(lambda x: np.sqrt(an.relu(x)), -1) == [0]


@pytest.mark.parametrize(("dtype", "size"), [("f2", 100), ("f4", 100), ("f8", 1000)])
@pytest.mark.parametrize(("function", "ends"), [(an.sigmoid, [0, 1]), (an.tanh, [-1, 1])])
def test_saturation_is_finite_and_silent(gradients, dtype, size, function, ends):
    x = [-size, size]
    assert function(Tensor(x, dtype=dtype)).tolist() == pytest.approx(ends, abs=1e-40)
    assert gradients(function, x, dtype=dtype)[0] == pytest.approx([0, 0], abs=1e-40)


def test_sigmoid_keeps_its_precision_in_the_tail():
    assert an.sigmoid(-50.0) == pytest.approx(np.exp(-50.0), rel=1e-15, abs=0)


def test_a_rule_does_not_overflow_where_the_gradient_fits(gradients):
    found = gradients(np.divide, 1e20, 1e20, dtype=np.float32)
    assert found == pytest.approx([1e-20, -1e-20], rel=1e-6, abs=0)


def test_float32_stays_float32():
    x = Parameter([1, 2], dtype=np.float32)
    result = np.mean(an.relu(2 * x + 0.5) ** 2 / 3)
    result.backward()
    assert result.dtype == x.grad.dtype == np.float32


def test_empty_arrays(gradients):
    assert gradients(lambda x, w: an.tanh(x @ w), np.ones((0, 2)), np.ones(2)) == [[], [0, 0]]


def test_arguments_are_never_ignored():
    x = Parameter([1.0, 2.0])
    for option in ({"where": [True, False]}, {"out": np.empty(())}):
        with pytest.raises(TypeError, match=next(iter(option))):
            np.sum(x, **option)
    assert np.sum(x, dtype=np.float32).dtype == np.float32


def test_the_generator_repeats_after_a_seed():
    def draws(seed):
        an.seed(seed)
        return an.rand(2).tolist(), an.randn((2,)).tolist(), an.nn.Linear(1, 1).weight.item()

    assert draws(1) == draws(1) != draws(2)


@pytest.mark.parametrize("shape", [(2,), (1, 2)])
def test_a_float32_bias_gradient_does_not_drift_over_many_rows(gradients, shape):
    [found] = gradients(
        lambda b: np.mean(np.zeros((10**6, 2), "f4") + b), np.zeros(shape), dtype="f4"
    )
    assert np.ravel(found) == pytest.approx([0.5, 0.5], rel=1e-6)
