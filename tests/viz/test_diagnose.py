import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import autonn as an
from autonn import Parameter, nn
from autonn.viz.diagnosis.report import findings
from autonn.viz.graph.names import Names
from autonn.viz.graph.recorded import Graph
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


def words_of(tensor):
    return " ".join(str(an.diagnose(tensor)).split())


BIASES = np.array([-50.0] * 5 + [5] * 3)  # five dead units, and three live ones
X = normal(20, 3)


def convolution(*between, bias=True):
    layer = nn.Conv2d(8, 8, 3, padding=1, bias=bias)
    layer.weight.assign(np.abs(layer.weight.numpy()) * np.sign(BIASES)[:, None, None, None])
    x = 1 + an.rand(4, 8, 6, 6)
    return nn.Sequential(layer, *between)(x), x


def neurons():
    weights, biases = [Parameter(w) for w in normal(8, 3)], [Parameter(b) for b in BIASES]
    return sum(
        an.relu(sum(w[i] * x[i] for i in range(3)) + b)
        for x in X
        for w, b in zip(weights, biases, strict=True)
    )


def rows_of_a_matrix():
    weights = Parameter(np.c_[0.1 * normal(8, 3), BIASES])
    return sum(an.relu(weights[unit] @ np.r_[x, 1]) for x in X for unit in range(8))


def one_sample_at_a_time():
    weights, biases = Parameter(normal(8, 3)), Parameter(BIASES)
    return sum(an.relu(weights @ x + biases) for x in X)


@pytest.mark.parametrize(
    "output",
    [
        lambda: an.relu(Parameter(np.c_[normal(8, 3), BIASES]) @ np.c_[X, np.ones(20)].T),
        lambda: an.relu(Parameter(normal(8, 3)) @ X.T + Parameter(BIASES[:, None])),
        lambda: an.relu((X @ Parameter(normal(3, 8)) + BIASES).T),
        lambda: np.maximum(0, X @ Parameter(normal(3, 8)) + Parameter(BIASES)),
        lambda: an.relu(convolution(nn.Dropout(0.3))[0]),
        lambda: an.relu(convolution(nn.MaxPool2d(2), nn.Flatten(), bias=False)[0]),
        lambda: an.relu(np.add(*convolution(bias=False)[::-1])),
        neurons,
        rows_of_a_matrix,
        one_sample_at_a_time,
    ],
)
def test_units_are_known_by_their_weights(output):
    text = words_of(output().sum())
    assert "5 of 8 units dead" in text
    assert "Dead units do not learn" in text


def test_the_gates_of_a_recurrent_layer_are_pooled_over_its_steps():
    layer = nn.LSTM(3, 4, batch_first=True)
    assert "12 of 12 units saturated for 20 inputs" in words_of(layer(1e6 * X[None])[0].sum())


LABELS = np.sign(X[:, 0])


def several_classes(w):
    scores = X @ (w[:, None] * [-1, 1])
    return an.relu(scores - scores[range(20), (LABELS > 0) * 1][:, None] + 1)


@pytest.mark.parametrize(
    "hinge",
    [
        lambda w: an.relu(1 - LABELS * (X @ w + Parameter(0.0))),
        lambda w: np.maximum(0, 1 - LABELS[:, None] * (X @ w[:, None])),
        lambda w: sum(an.relu(1 + -y * (w @ x)) for x, y in zip(X, LABELS, strict=True)),
        several_classes,
    ],
)
def test_a_hinge_loss_has_no_units(hinge):
    w = Parameter([1e3, 0, 0])
    assert not re.search("units? dead|is dead", words_of(hinge(w).sum() + w @ w))


class Forgetful(nn.Module):
    def __init__(self):
        self.used, self.spare = nn.Linear(3, 2), nn.Linear(2, 2)

    def forward(self, x):
        return self.used(x)


CLASSES, ONES = np.arange(20) % 2, np.ones((20, 2))


def squared(error):
    return np.mean(error**2)


# For each mistake: a loss with it, the loss after following the remedy, and words of the finding.
MISTAKES = {
    "softmax before cross-entropy": (
        lambda: nn.cross_entropy(an.softmax(nn.Linear(3, 2)(X)), CLASSES),
        lambda: nn.cross_entropy(nn.Linear(3, 2)(X), CLASSES),
        "A softmax comes before cross_entropy",
    ),
    "sigmoid before the binary loss": (
        lambda: nn.binary_cross_entropy_with_logits(
            nn.MLP([3, 1], output="sigmoid")(X)[:, 0], CLASSES
        ),
        lambda: nn.binary_cross_entropy(nn.MLP([3, 1], output="sigmoid")(X)[:, 0], CLASSES),
        "comes before binary_cross_entropy_with_logits",
    ),
    "no activation": (
        lambda: nn.mse_loss(nn.Sequential(nn.Linear(3, 8), nn.Dropout(), nn.Linear(8, 2))(X), ONES),
        lambda: nn.mse_loss(nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 2))(X), ONES),
        "Two linear layers",
    ),
    "no activation, by hand": (
        lambda: squared(
            Parameter(normal(2, 8)) @ (Parameter(normal(8, 3)) @ X.T + Parameter(normal(8, 1)))
        ),
        lambda: squared(Parameter(normal(2, 8)) @ np.sin(Parameter(normal(8, 3)) @ X.T)),
        "Two linear layers have nothing between them",
    ),
    "column less vector": (
        lambda: squared(nn.Linear(3, 1)(X) - LABELS),
        lambda: squared(nn.Linear(3, 1)(X).ravel() - LABELS),
        "shapes (20,) and (20, 1) broadcast to (20, 20)",
    ),
    "vector times column": (
        lambda: an.softplus(-LABELS[:, None] * (X @ Parameter(normal(3)))).sum(),
        lambda: an.softplus(-LABELS * (X @ Parameter(normal(3)))).sum(),
        "broadcast to (20, 20)",
    ),
    "softmax over the batch": (
        lambda: squared(an.softmax(nn.Linear(3, 2)(X), axis=0) - ONES),
        lambda: squared(an.softmax(nn.Linear(3, 2)(X), axis=1) - ONES),
        "axis 0 of (20, 2), which holds the batch",
    ),
    "softmax over the batch, in columns": (
        lambda: squared(an.softmax(Parameter(normal(2, 3)) @ X.T) - ONES.T),
        lambda: squared(an.softmax(Parameter(normal(2, 3)) @ X.T, axis=0) - ONES.T),
        "axis 1 of (2, 20), which holds the batch",
    ),
    "softmax of one score": (
        lambda: squared(an.softmax(nn.Linear(3, 1)(X))),
        lambda: squared(an.sigmoid(nn.Linear(3, 1)(X))),
        "an axis of length 1",
    ),
    "scales": (
        lambda: squared(nn.Linear(3, 2)(X * [1, 1000, 1])),
        lambda: squared(nn.Linear(3, 2)((X - X.mean(0)) / X.std(0))),
        "feature 1 is about",
    ),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_found_and_its_remedy_works(name):
    wrong, right, words = MISTAKES[name]
    report = an.diagnose(wrong())
    assert len(report.mistakes) == 1
    assert words in str(report)
    assert an.diagnose(right()).mistakes == []


def test_a_parameter_that_the_result_does_not_use_is_named():
    model = Forgetful()
    assert "No gradient reaches spare.weight, spare.bias" in an.diagnose(model(X).sum()).mistakes[0]
    for parameter in model.spare.parameters():
        parameter.requires_grad = False
    assert an.diagnose(model(X).sum()).mistakes == []


def attention():
    x = nn.Linear(3, 4)(X[None, :1])
    return nn.Linear(4, 2)(nn.MultiheadAttention(4, 2, batch_first=True)(x, x, x)[0])


@pytest.mark.parametrize(
    "output",
    [
        lambda: np.exp(-(((x := Parameter(X[:, 0]) * 2)[:, None] - x) ** 2)),
        lambda: np.tanh(X[:, :1] * Parameter(normal(20))) @ Parameter(normal(20)),
        lambda: (w := Parameter(normal(3, 3))) @ (w @ X.T),
        lambda: nn.LSTM(4, 2, batch_first=True)(nn.Linear(3, 4)(X[None]))[0],
        lambda: nn.Linear(3, 2)(
            np.where(np.arange(20)[:, None] < [20, 20, 1], X * [1, 1, 1e-4], 0)
        ),
        attention,
    ],
)
def test_what_is_meant_is_no_mistake(output):
    assert an.diagnose(output().sum()).mistakes == []


class Seen(BaseException):
    """Ends an example at its first loss."""


@pytest.mark.parametrize("name", ["xor", "iris", "digits", "characters", "forecast", "physics"])
def test_the_examples_get_no_advice(name, monkeypatch, tmp_path):
    def backward(loss):
        raise Seen(an.diagnose(loss))

    def fit(model, x, y, *, loss, **_):
        backward(loss(model(x[:32]), y[:32]))

    monkeypatch.setattr(an.Tensor, "backward", backward)
    monkeypatch.setattr(an, "fit", fit, raising=False)
    monkeypatch.setattr(an, "jit", lambda f=None, **_: f or (lambda f: f))
    monkeypatch.setattr("sys.argv", [name])
    monkeypatch.chdir(tmp_path)
    with pytest.raises(Seen) as seen:
        runpy.run_path(str(Path(__file__).parents[2] / f"examples/{name}.py"), run_name="__main__")
    assert not re.search("mistake|Try|Scale|Look for|remedy", str(seen.value))


def test_findings_are_tied_to_nodes():
    model = nn.MLP([3, 8, 2], "relu")
    model[0].bias.assign(BIASES)
    graph = Graph(nn.cross_entropy(an.softmax(model(X)), CLASSES), "diagnose")
    found = {node.op.name: text for node, text in findings(graph, Names(graph)).items()}
    assert found.keys() == {"relu", "softmax"}
    assert found["relu"].startswith("5 of 8 units dead. Dead units do not learn.")
