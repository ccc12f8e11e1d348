import re

import numpy as np
import pytest

import autonn as an
from autonn import Parameter, nn
from tests.viz.graphs import chain, network, normal, recurrence


@pytest.fixture(autouse=True)
def _quiet_numpy():
    with np.errstate(all="ignore"):
        yield


class Head(nn.Module):
    def forward(self, x):
        return np.log(x) * 2


def test_it_names_the_op_its_module_its_operands_and_a_remedy():
    model = nn.Sequential(nn.Linear(1, 2, bias=False), Head())
    model[0].weight.assign([[1], [-3]])
    report = an.diagnose(an.sqrt(model([[1.0], [2.0]])).sum())
    assert report.culprit == "log"
    assert str(report).startswith("The first NaN is made by log in 1 (Head), in the forward pass.")
    assert "−6 … 2" in str(report)
    assert "remedy: keep its operand above 0" in str(report)


@pytest.mark.parametrize(
    ("function", "culprit", "words"),
    [
        (lambda x: np.log(1 / np.exp(x * 1000)), "exp", "first inf is made by exp"),
        (lambda x: 1 / x, "divide", "divisor"),
        (lambda x: x * 1e200 * 1e200, "hadamard", "too large"),
        (lambda x: x * [np.nan, 1], "hadamard", "before it enters"),
        (lambda x: an.tanh(np.sqrt(x) + 1), "sqrt", "backward pass is made by the rule of sqrt"),
        (lambda x: x[:1] * 1e308 + x[:1] * 1e308, "slice", "a sum of gradients"),
        (lambda x: np.log(np.exp(x + np.array([0, -np.inf])) - 1), "log", "made by log"),
        (lambda x: x + np.array([0, -np.inf]), "add", "before it enters"),
        (lambda x: np.log(x - 1)[1], "log", "reaches neither"),
        (lambda x: np.exp(x + np.array([0, -np.inf])), None, "No op made"),
        (lambda x: np.sqrt(x)[1], None, "No op made"),
        (lambda x: np.sqrt(an.relu(x)), None, "No op made"),
        (lambda x: np.sqrt(-np.log(x - 1)[1] - 1), "sqrt", "reaches the result is made by sqrt"),
        (lambda x: (np.log(x) + np.exp(x * 1000))[1], "exp", "It does not reach the result"),
        (lambda x: np.log(x)[1] + np.sqrt(x), "sqrt", "It does not reach the result"),
        (lambda x: 1 / (1 + np.exp(x * 1000)), "exp", "backward pass is made by the rule of exp"),
        (lambda x: np.exp(1000 * (x + np.array([-np.inf, 0]))), "exp", "subtract the maximum"),
        (lambda x: np.where(x > 0, x, np.inf).min(), None, "No op made"),
        (lambda x: an.tanh((x + 1) @ np.array([-np.inf, 1])), "matmul", "before it enters"),
        (lambda x: x.astype(np.float16) * np.array([1e5, 1]), "hadamard", "too large"),
        (lambda x: np.linalg.eigh(np.eye(2) * x[1])[1], "no_slope_where", "repeated"),
        (lambda x: Parameter(np.nan), "sum", "earlier step"),
        (lambda x: np.sqrt(an.relu(np.cbrt(x))) + np.cbrt(x), "cbrt", "the rule of cbrt"),
    ],
)
def test_it_finds_the_first_flaw(function, culprit, words):
    report = an.diagnose(function(Parameter([0.0, 2.0])).sum())
    assert report.culprit == culprit
    assert words in str(report)


def test_a_spoilt_parameter_is_named_by_its_path():
    model = nn.MLP([2, 2, 1])
    model[2].bias.assign(np.nan)
    assert "is in 2.bias" in str(an.diagnose(model(np.ones((3, 2))).sum()))


def test_a_lone_spoilt_parameter_is_reported():
    spoilt = Parameter([np.nan], name="w")
    assert str(an.diagnose(spoilt)).startswith("The first NaN is in w.")
    assert "The first NaN is in w." in an.draw(spoilt).source


@pytest.mark.parametrize("activation", ["relu", "tanh"])
@pytest.mark.parametrize("sizes", [[4, 8, 3], [2, 32, 32, 32, 1], [1, 64, 64, 1]])
def test_a_fresh_network_gets_no_advice(sizes, activation):
    for seed in range(5):
        an.seed(seed)
        _model, loss = network(sizes, activation, rows=32)
        assert not re.search("Try|Scale|Look for|remedy", str(an.diagnose(loss)))


def test_gradient_sizes_are_those_of_backward():
    model, loss = network()
    report = an.diagnose(loss)
    loss.backward()
    expected = {
        f"{k} (Linear)": np.sqrt(sum(np.sum(p.grad.numpy() ** 2) for p in model[k].parameters()))
        for k in (0, 2)
    }
    assert report.gradient_sizes == pytest.approx(expected)
    assert "vanishes" not in str(report)
    assert "No unit" in str(report)


def test_vanishing_and_exploding_gradients():
    _model, loss = network([8] * 11)
    assert "The gradient vanishes. From the last layer" in str(an.diagnose(loss))
    assert "The gradient vanishes. Back through the loop ×30" in str(an.diagnose(recurrence()))
    x = Parameter(1.0)
    for _ in range(20):
        x = x * 2
    assert "The gradient explodes" in str(an.diagnose(x))


def test_dead_and_saturated_units():
    model = nn.MLP([3, 8, 4], "relu", "tanh")
    model[0].bias.assign([-50] * 5 + [5] * 3)
    model[2].bias.assign([50, -50, 50, 50])
    text = " ".join(str(an.diagnose(model(normal(20, 3)).sum())).split())
    assert "after 0 (Linear) 5 of 8 units dead for 20 inputs" in text
    assert "after 2 (Linear) 4 of 4 units saturated" in text
    assert "Dead units do not learn" in text
    assert "No gradient reaches 0 (Linear), 2 (Linear)" in text


def test_the_report_of_a_large_graph_is_short():
    total = sum(an.relu(Parameter([-1.0, 1.0])).sum() for _ in range(500)) + chain(2000)
    assert len(str(an.diagnose(total)).splitlines()) < 100


def test_the_margin_of_a_pooling_layer_is_no_flaw():
    total = nn.MaxPool2d(2, padding=1)(Parameter(normal(1, 1, 4, 4))).sum()
    assert "No op made a NaN or inf" in str(an.diagnose(total))
