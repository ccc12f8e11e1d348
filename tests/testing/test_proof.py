"""The engine against the four equations and against finite differences."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import autonn as an
from autonn import nn
from autonn.nn.layers import ACTIVATIONS
from autonn.ops.linalg import matmul_transposed
from autonn.testing import GradientMismatch, check_equations, finite_difference, four_equations

NAMES = st.sampled_from(["sigmoid", "tanh", "relu", None])


def model_of(weights, biases, activations):
    layers = []
    for weight, bias, name in zip(weights, biases, activations, strict=True):
        linear = nn.Linear(*np.shape(weight)[::-1], dtype=np.float64)
        linear.weight.assign(weight)
        linear.bias.assign(bias)
        layers += [linear, ACTIVATIONS[name]()] if name else [linear]
    return nn.Sequential(*layers)


@st.composite
def networks(draw, deepest=6, scales=(1,), whole_numbers=False):
    sizes = draw(st.lists(st.integers(1, 7), min_size=2, max_size=deepest + 1))
    batch, scale = draw(st.integers(1, 9)), draw(st.sampled_from(scales))
    generator = np.random.default_rng(draw(st.integers(0, 2**32)))

    def numbers(*shape):
        return scale * (
            generator.integers(-1, 2, shape) if whole_numbers else generator.uniform(-1, 1, shape)
        )

    weights = [numbers(outputs, inputs) for inputs, outputs in itertools.pairwise(sizes)]
    biases, activations = [numbers(size) for size in sizes[1:]], [draw(NAMES) for _ in weights]
    return weights, biases, activations, numbers(batch, sizes[0]), numbers(batch, sizes[-1])


def by_engine(weights, biases, activations, x, y):
    """z of each layer, and δ, ∂C/∂W and ∂C/∂b as `backward` gives them."""
    parameters = [[an.Parameter(array) for array in arrays] for arrays in (weights, biases)]
    a, zs = x, []
    for weight, bias, name in zip(*parameters, activations, strict=True):
        zs.append(nn.linear(a, weight, bias).named("z"))
        a = getattr(an, name)(zs[-1]) if name else zs[-1]
    nn.mse_loss(a, y).backward()
    return zs, [[tensor.grad.numpy() for tensor in group] for group in (zs, *parameters)]


def test_a_tiny_network_in_literal_numbers():
    # z¹ = (1·1 − 2·0.5, 1·1 + 2·1 − 3) = (0, 0), so a¹ = (0.5, 0.5) and σ′(z¹) = (0.25, 0.25).
    # z² = 2·0.5 + 4·0.5 + 1 = 4 = a², and C = (4 − 1)² = 9. So δ² = 2·3·1 = 6,
    # and δ¹ = (2·6·0.25, 4·6·0.25) = (3, 6).
    network = [[[1, -0.5], [1, 1]], [[2, 4]]], [[0, -3], [1]], ["sigmoid", "relu"], [[1, 2]], [[1]]
    expected = [[[[3, 6]], [[6]]], [[[3, 6], [6, 12]], [[3, 3]]], [[3, 6], [6]]]
    for result in (four_equations(*network), by_engine(*network)[1]):
        assert [[array.tolist() for array in group] for group in result] == expected


@given(networks())
def test_the_engine_agrees_with_the_equations(network):
    for ours, theirs in zip(by_engine(*network)[1], four_equations(*network), strict=True):
        for found, expected in zip(ours, theirs, strict=True):
            assert found.shape == expected.shape
            assert np.abs(found - expected).max() <= 1e-12 * np.abs(expected).max()


@given(networks())
def test_the_engine_agrees_with_central_differences(network):
    weights, biases, activations, x, y = network
    zs, (_, weight_gradients, bias_gradients) = by_engine(*network)
    assume(
        all(
            abs(z.numpy()).min() > 1e-3 for z, f in zip(zs, activations, strict=True) if f == "relu"
        )
    )

    def cost(*parameters):
        a = x
        for layer, name in enumerate(activations):
            z = a @ parameters[layer].T + parameters[len(weights) + layer]
            a = getattr(an, name)(z) if name else z
        return np.mean((a - y) ** 2)

    step = 1e-5
    rounding = 8 * np.finfo(float).eps * max(1, cost(*weights, *biases)) / step
    numerical = finite_difference(cost, *weights, *biases, eps=step)
    for found, expected in zip(weight_gradients + bias_gradients, numerical, strict=True):
        assert np.abs(found - expected).max() <= 1e-6 * np.abs(found).max() + rounding


@given(
    networks(deepest=12, scales=(1e-3, 0.3, 1, 3, 30))
    | networks(scales=(0.1, 1), whole_numbers=True)
)
def test_no_false_alarm_when_faint_saturated_or_at_the_kink(network):
    table = check_equations(model_of(*network[:3]), *network[3:])
    assert len(table.rows) == 3 * len(network[0])


@pytest.mark.parametrize("activation", ["sigmoid", "tanh", "relu"])
def test_no_false_alarm_on_a_deep_network(activation):
    table = check_equations(nn.MLP([5] * 41, activation), an.randn(6, 5), an.randn(6, 5))
    assert max(row.equations.error for row in table.rows) < 1e-12


@pytest.mark.parametrize("rows", [200, 10_000])
def test_no_false_alarm_at_a_minimum_where_the_gradient_is_only_rounding(rows):
    for _ in range(40):
        x, y = an.randn(rows, 1).numpy(), np.sort(an.randn(rows, 1).numpy(), axis=0)
        weight, bias = np.linalg.lstsq(np.c_[x, np.ones(rows)], y)[0]
        table = check_equations(model_of([[weight]], [bias], [None]), x, y)
        assert table.rows[0].verdict == "ok"


def test_a_sample_at_the_kink_does_not_excuse_the_others(monkeypatch):
    monkeypatch.setattr(an.relu, "vjps", (lambda g, out, x: 2 * g * (x > 0),))
    model = model_of([[[0.1, 0.2, -0.3]]], [[0]], ["relu"])
    with pytest.raises(GradientMismatch):
        check_equations(model, [[1, 1, 1], [2, 1, 0], [0, 3, 1]], np.ones((3, 1)))


def test_a_wrong_rule_is_never_called_ok_in_a_saturated_network(monkeypatch):
    monkeypatch.setattr(an.sigmoid, "vjps", (lambda g, out, x: 2 * g * out * (1 - out),))
    for _ in range(20):
        try:
            table = check_equations(
                nn.MLP([3, 5, 2], "sigmoid"), 1e3 * an.randn(8, 3), an.randn(8, 2)
            )
        except GradientMismatch:
            continue
        assert table.rows[3].verdict == "unclear"


def test_the_kink_is_reported():
    table = check_equations(model_of([[[1.0]]], [[0.0]], ["relu"]), [[0.0]], [[1.0]])
    assert "kink" in str(table)


@pytest.mark.parametrize("depth", [1, 2, 30])
@pytest.mark.parametrize(
    "rule",
    [
        lambda g, out, x: g * out * (1 + out),
        lambda g, out, x: g * out * (1 - out) * (1 + 1e-9),
        lambda g, out, x: g * np.nan,
    ],
)
def test_a_wrong_sigmoid_rule_is_caught(monkeypatch, rule, depth):
    model = nn.MLP([3] * (depth + 1), "tanh")
    model = nn.Sequential(model[0], nn.Sigmoid(), model[2:])
    monkeypatch.setattr(an.sigmoid, "vjps", (rule,))
    with pytest.raises(GradientMismatch, match="the four equations at δ of layer 1"):
        check_equations(model, an.randn(4, 3), an.randn(4, 3))


def test_a_wrong_weight_rule_is_caught(monkeypatch):
    rules = matmul_transposed.vjps[0], lambda g, out, x, weight: x.T @ g
    monkeypatch.setattr(matmul_transposed, "vjps", rules)
    with pytest.raises(GradientMismatch, match="∂C/∂W of layer 1"):
        check_equations(nn.Linear(3, 3), an.randn(4, 3), an.randn(4, 3))


def test_differences_catch_a_mistake_that_the_other_two_share(monkeypatch):
    by_hand = an.testing.equations.ACTIVATIONS
    slope = by_hand["tanh"].slope
    monkeypatch.setitem(
        by_hand, "tanh", by_hand["tanh"]._replace(slope=lambda z: slope(z) * 1.00001)
    )
    monkeypatch.setattr(an.tanh, "vjps", (lambda g, out, x: g * slope(x) * 1.00001,))
    with pytest.raises(GradientMismatch, match="finite differences at δ of layer 1"):
        check_equations(nn.MLP([3, 3, 3], "tanh"), an.randn(4, 3), an.randn(4, 3))


def test_the_check_takes_any_dense_model_and_changes_nothing():
    model = nn.Sequential(nn.Linear(100, 70, bias=False), an.relu, an.jit(nn.MLP([70, 2])))
    model[0].weight.requires_grad = False
    with an.no_grad():
        table = check_equations(model, an.randn(3, 100), an.randn(3, 2).tolist())
    assert len(table.rows) == 5
    assert "a sample" in str(table)
    assert all(p.grad is None and p.dtype == np.float32 for p in model.parameters())


@pytest.mark.parametrize(
    ("model", "x", "y", "message"),
    [
        (nn.Sequential(nn.ReLU()), [[1]], [[1]], "do not cover this ReLU"),
        (nn.MLP([1, 1, 1], "gelu"), [[1]], [[1]], "do not cover this GELU"),
        (nn.Linear(1, 1), [[1]], [1], r"y has shape \(1,\)"),
        (nn.Linear(2, 1), [[1]], [[1]], "Layer 1 gets 1 inputs"),
        (nn.Linear(1, 1), [[np.nan]], [[1]], "x holds NaN"),
        (nn.Linear(1, 1), [[1e200]], [[1]], "overflow"),
    ],
)
def test_what_cannot_be_checked_is_explained(model, x, y, message):
    with pytest.raises((TypeError, ValueError), match=message):
        check_equations(model, x, y)


def test_finite_difference_takes_the_step_that_it_is_given():
    assert finite_difference(lambda x: x**3, 1, method="forward", eps=0.5) == [4.75]
    assert finite_difference(lambda x: x**3, 1, eps=0.5) == [3.25]


@pytest.mark.parametrize(("method", "tolerance"), [("central", 1e-6), ("forward", 1e-3)])
@pytest.mark.parametrize(
    ("f", "x", "slope"),
    [
        (np.square, 1e12, 2e12),
        (np.exp, 0, 1),
        (np.cos, 0, 0),
        (lambda x: np.exp(100 * x), 1e-15, 100),
        (lambda x: np.exp(x) - 1, 1e-30, 1),
        (lambda x: np.tanh(100 * x + 0.5), 0.1 + 0.2 - 0.3, 100 / np.cosh(0.5) ** 2),
        (lambda x: np.exp(-((x - 1.7e9) ** 2) / 200), 1.7e9 + 5, -0.05 * np.exp(-0.125)),
        (lambda x: np.sin(1e6 * x), 1, 1e6 * np.cos(1e6)),
        (lambda x: 1 + an.relu(x), -1e-3, 0),
        (math.log, 1e-7, 1e7),
        (np.log, 1e-4, 1e4),
        (np.log, 1e-200, 1e200),
        (np.sin, 1e6, np.cos(1e6)),
    ],
)
def test_the_default_step_suits_the_function(f, x, slope, method, tolerance):
    [found] = finite_difference(f, x, method=method)
    assert found == pytest.approx(slope, rel=tolerance, abs=tolerance * (slope == 0))


@pytest.mark.parametrize("method", ["central", "forward"])
def test_finite_difference_varies_a_float32_models_own_parameters(method):
    model, x = nn.MLP([2, 3, 3, 1], "tanh"), an.randn(4, 2)
    nn.mse_loss(model(x), np.ones((4, 1))).backward()
    first = model[0].weight
    before = first.numpy()
    [found] = finite_difference(
        lambda _: np.mean((model(x).numpy() - np.ones(1)) ** 2), first, method=method
    )
    assert np.abs(found - first.grad.numpy()).max() < 0.02 * np.abs(found).max()
    np.testing.assert_array_equal(first.numpy(), before, strict=True)


def test_finite_difference_needs_one_number():
    x = an.Parameter([1, 2], dtype=np.float32)
    with pytest.raises(ValueError, match="one number"):
        finite_difference(np.exp, x)
    assert x.dtype == np.float32
