import math

import numpy as np
import pytest
import scipy.stats

import autonn as an
from autonn import nn
from autonn.nn import init

SHAPE, FAN_IN, FAN_OUT = (60, 20, 5), 100, 300
XAVIER = math.sqrt(2 / (FAN_IN + FAN_OUT))


def uniform(std):
    return scipy.stats.uniform(-math.sqrt(3) * std, 2 * math.sqrt(3) * std)


@pytest.mark.parametrize(
    ("fill", "arguments", "expected"),
    [
        (init.uniform_, (-1, 3), scipy.stats.uniform(-1, 4)),
        (init.normal_, (1, 0.02), scipy.stats.norm(1, 0.02)),
        (init.trunc_normal_, (), scipy.stats.truncnorm(-2, 2)),
        (init.trunc_normal_, (1, 2, 0, 1.5), scipy.stats.truncnorm(-0.5, 0.25, 1, 2)),
        (init.trunc_normal_, (0, 0.1, 1, 2), scipy.stats.truncnorm(10, 20, 0, 0.1)),
        (init.xavier_uniform_, (3,), uniform(3 * XAVIER)),
        (init.xavier_normal_, (), scipy.stats.norm(0, XAVIER)),
        (init.kaiming_uniform_, (math.sqrt(5),), scipy.stats.uniform(-0.1, 0.2)),
        (init.kaiming_normal_, (0, "fan_out", "tanh"), scipy.stats.norm(0, 5 / 3 / FAN_OUT**0.5)),
    ],
)
def test_distributions(fill, arguments, expected):
    weight = an.Parameter(np.zeros(SHAPE), dtype=np.float32)
    assert fill(weight, *arguments) is weight and weight.requires_grad
    assert scipy.stats.kstest(weight.numpy().ravel(), expected.cdf).statistic < 0.02


@pytest.mark.parametrize("shape", [(3, 7), (7, 3), (4, 2, 2)])
def test_orthogonal(shape):
    matrix = init.orthogonal_(np.zeros(shape), gain=2).reshape(shape[0], -1)
    np.testing.assert_allclose(np.linalg.svdvals(matrix), 2)


def test_identities():
    x, linear = an.randn(1, 4, 5, 5), nn.Linear(5, 5, bias=False, dtype=np.float64)
    conv = nn.Conv2d(4, 4, (3, 5), padding="same", groups=2, dtype=np.float64)
    init.dirac_(conv.weight, groups=2), init.zeros_(conv.bias), init.eye_(linear.weight)
    assert linear(conv(x)).tolist() == x.tolist()


def test_sparse():
    assert (init.sparse_(np.ones((10, 4)), 0.25) == 0).sum(axis=0).tolist() == [3] * 4


def test_a_slice_of_a_parameter_is_filled_in_place():
    cell = nn.LSTMCell(1, 1)
    init.ones_(cell.bias_ih)
    init.constant_(cell.bias_ih[1:2], 5)
    assert cell.bias_ih.tolist() == [1, 5, 1, 1] and cell.bias_ih.requires_grad


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: init.xavier_normal_(np.ones(3)), r"2 or more axes.*\(3,\)"),
        (lambda: init.kaiming_normal_(np.eye(2), mode="in"), "fan_in"),
        (lambda: init.calculate_gain("gelu"), "leaky_relu"),
        (lambda: init.uniform_(np.eye(2), 1, 0), "Swap"),
        (lambda: init.normal_(an.Tensor([1, 2])), "tensor of floats"),
        (lambda: init.kaiming_normal_(nn.Linear(1, 1)), r"layer\.weight"),
    ],
)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()
