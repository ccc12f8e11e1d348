"""The four equations as courses teach them, and a student's own numbers."""

from contextlib import nullcontext

import numpy as np
import pytest

import autonn as an
from autonn import nn
from autonn.testing import GradientMismatch, check_backprop, check_equations, four_equations

generator = np.random.default_rng(0)
W = [generator.normal(size=shape) for shape in [(3, 2), (3, 3)]]
B = [generator.normal(size=3) for _ in W]
X, LABELS = generator.normal(size=(5, 2)), np.array([0, 2, 1, 1, 0])
Y = np.eye(3)[LABELS]

# For each cost: the last activation, and the cost of z by the engine.
COSTS = {
    "mse": ("tanh", lambda z: nn.mse_loss(np.tanh(z), Y)),
    "half_sse": ("sigmoid", lambda z: np.sum((an.sigmoid(z) - Y) ** 2) / 2),
    "binary_cross_entropy": ("sigmoid", lambda z: nn.binary_cross_entropy(an.sigmoid(z), Y)),
    "cross_entropy": ("softmax", lambda z: nn.cross_entropy(z, LABELS)),
}


@pytest.mark.parametrize("columns", [False, True])
@pytest.mark.parametrize("loss", COSTS)
def test_each_cost_agrees_with_the_engine(loss, columns):
    weights, biases = [an.Parameter(w) for w in W], [an.Parameter(b) for b in B]
    z1 = (X @ weights[0].T + biases[0]).named("z1")
    z2 = (an.leaky_relu(z1, 0.2) @ weights[1].T + biases[1]).named("z2")
    last, cost = COSTS[loss]
    cost(z2).backward()

    def laid_out(array):
        return np.atleast_2d(array).T if columns else array

    network = weights, list(map(laid_out, B)), [("leaky_relu", 0.2), last], laid_out(X), laid_out(Y)
    found = four_equations(*network, loss=loss, columns=columns)
    deltas, bias_grads = ([laid_out(t.grad.numpy()) for t in ts] for ts in ([z1, z2], biases))
    for ours, theirs in zip(
        found, (deltas, [w.grad.numpy() for w in weights], bias_grads), strict=True
    ):
        for a, b in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(a, b, 1e-12, 1e-15, strict=True)
    assert len(check_backprop(*network, deltas=deltas, loss=loss, columns=columns).not_given) == 4


def test_labels_logits_and_reductions():
    usual = four_equations(W, B, ["relu", "softmax"], X, Y, loss="cross_entropy")
    summed = four_equations(W, B, ["relu", None], X, LABELS, loss="cross_entropy", reduction="sum")
    np.testing.assert_allclose(summed.weights[0], 5 * usual.weights[0])


@pytest.mark.parametrize(
    ("activations", "options", "words"),
    [
        (["relu", "tanh"], {"loss": "cross_entropy"}, "last activation is 'softmax'"),
        (["relu", "softmax"], {}, "softmax only last"),
        (["relu", None], {"loss": "hinge"}, "Unknown loss"),
        (["swish", None], {}, "Unknown activation"),
        (["relu", None], {"columns": True}, "With samples as columns"),
    ],
)
def test_what_the_equations_do_not_cover_is_explained(activations, options, words):
    with pytest.raises(ValueError, match=words):
        four_equations(W, B, activations, X, Y, **options)


class Written(nn.Module):
    def __init__(self, forward):
        self.first, self.second, self.function = nn.Linear(2, 3), nn.Linear(3, 3), forward
        self.w, self.b = an.Parameter(W[0].T), an.Parameter(np.zeros(3))

    def forward(self, x):
        return self.function(self, x)


def in_columns(m, x):
    return (m.second.weight @ np.tanh(m.w.T @ x.T + m.b[:, None])).T


@pytest.mark.parametrize(
    ("forward", "loss", "y"),
    [
        (lambda m, x: m.second(an.leaky_relu(m.first(x), 0.3)), nn.cross_entropy, LABELS),
        (
            lambda m, x: m.second(1 / (1 + np.exp(-m.first(x)))),
            nn.CrossEntropyLoss(reduction="sum"),
            Y,
        ),
        (
            lambda m, x: an.sigmoid(m.second(np.maximum(x @ m.w + m.b, 0))),
            nn.binary_cross_entropy,
            Y,
        ),
        (lambda m, x: m.second(m.second(m.first(x))), nn.binary_cross_entropy_with_logits, Y),
        (lambda m, x: an.log_softmax(m.first(x)), nn.functional.nll_loss, LABELS),
        (lambda m, x: an.softmax(m.first(x)), lambda a, y: -np.sum(y * np.log(a)), Y),
        (lambda m, x: (x @ m.w[:, :1])[:, 0], lambda a, y: np.sum((a - y) ** 2) / 2, Y[:, 0]),
        (lambda m, x: m.second.weight @ np.tanh(m.w.T @ x.T + m.b[:, None]), nn.mse_loss, Y.T),
        (in_columns, nn.cross_entropy, LABELS),
        (in_columns, nn.mse_loss, Y),
    ],
)
def test_any_chain_of_dense_layers_is_checked(forward, loss, y):
    x = np.r_[X[:4], [[0, 0]]]  # the last row sits on the relus' kinks
    assert {row.verdict for row in check_equations(Written(forward), x, y, loss=loss).rows} == {
        "ok"
    }


@pytest.mark.parametrize(
    ("forward", "loss", "words"),
    [
        (lambda m, x: m.second(h := m.first(x)) + h, nn.mse_loss, "skip connection"),
        (lambda m, x: m.second(nn.dropout(m.first(x))), nn.mse_loss, "dropout"),
        (lambda m, x: an.softmax(m.first(x)), nn.cross_entropy, "applies the softmax itself"),
        (lambda m, x: m.first(x), nn.l1_loss, "do not cover this loss"),
    ],
)
def test_any_other_model_is_refused(forward, loss, words):
    with pytest.raises(TypeError, match=words):
        check_equations(Written(forward), X, Y, loss=loss)


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def homework(mistake=None, dtype=float):
    (w1, w2), x, y = (w.astype(dtype) for w in W), X.T.astype(dtype), Y.T.astype(dtype)
    a1 = sigmoid(w1 @ x + B[0][:, None].astype(dtype))
    a2 = sigmoid(w2 @ a1 + B[1][:, None].astype(dtype))
    d2 = (y - a2 if mistake == "sign" else a2 - y) * a2 * (1 - a2)
    slope = {"no slope": 1, "slope of a": sigmoid(a1) * (1 - sigmoid(a1))}.get(
        mistake, a1 * (1 - a1)
    )
    d1 = ((w2 if mistake == "transpose" else w2.T) @ d2) * slope
    return {
        "deltas": [d1, d2],
        "weight_grads": [d1 @ x.T, a1 @ d2.T if mistake == "outer" else d2 @ a1.T],
        "bias_grads": [
            d1.sum(1, keepdims=True) / (5 if mistake == "mean" else 1),
            d2 if mistake == "no sum" else d2.sum(1, keepdims=True),
        ],
    }


def marks(answers, **options):
    network = W, [b[:, None] for b in B], ["sigmoid", "sigmoid"], X.T, Y.T
    return check_backprop(*network, **answers, loss="half_sse", columns=True, **options)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_right_homework_passes(dtype):
    assert len(marks(homework(dtype=dtype)).checked) == 6


@pytest.mark.parametrize(
    ("mistake", "equation", "layer", "cause"),
    [
        ("sign", 1, 2, "sign"),
        ("no slope", 2, 1, "is missing"),
        ("slope of a", 2, 1, "It takes σ′.a."),
        ("transpose", 2, 1, "W is not transposed"),
        ("mean", 3, 1, "a mean over 5"),
        ("no sum", 3, 2, "not summed"),
        ("outer", 4, 2, "transposed"),
    ],
)
def test_the_first_wrong_equation_is_named(mistake, equation, layer, cause):
    with pytest.raises(
        GradientMismatch, match=f"(?s)^Equation {equation} .* layer {layer}:.*{cause}"
    ):
        marks(homework(mistake))


def test_without_deltas_it_says_that_they_may_be_to_blame():
    with pytest.raises(GradientMismatch, match="from equation 2"):
        marks(homework("no slope") | {"deltas": None})


def test_a_course_may_divide_only_in_the_last_two_equations():
    answers = homework()
    answers = {
        name: [x / (1 if name == "deltas" else 5) for x in answers[name]] for name in answers
    }
    with pytest.raises(GradientMismatch, match="per_sample=True"):
        marks(answers, reduction="batchmean")
    marks(answers, reduction="batchmean", per_sample=True)


@pytest.mark.parametrize("slope", [0, 0.5, 1, 2])
def test_a_relu_may_have_the_slope_of_either_side_at_0(slope):
    with pytest.raises(GradientMismatch) if slope > 1 else nullcontext():
        check_backprop([[[1.0]]], [[0.0]], ["relu"], [[0.0]], [[1.0]], deltas=[[[-2 * slope]]])


def test_nothing_to_check_is_no_pass():
    with pytest.raises(ValueError, match="nothing to check"):
        marks({"deltas": [None, None]})
    with pytest.raises(ValueError, match="one for each of the 2 layers"):
        marks({"deltas": [np.ones((3, 5))]})
