"""The numbers that `fit` reports: losses, metrics, and how sample weights enter them."""

import functools
import pickle

import numpy as np
import pytest
from sklearn.metrics import r2_score

import autonn as an
from autonn import nn
from autonn.train import metrics
from tests.train.runs import X, Y, both_ways, fit, line, state

CLASS_WEIGHTS = [1.0, 9.0, 0.0]
IGNORING = np.where(np.arange(23) < 7, -100, Y)
LOSSES = {
    "class weights": (functools.partial(nn.cross_entropy, weight=CLASS_WEIGHTS), Y),
    "in a lambda": (lambda p, y: 2 * nn.cross_entropy(p, y, weight=CLASS_WEIGHTS) + 1, Y),
    "a class": (nn.CrossEntropyLoss(weight=CLASS_WEIGHTS, label_smoothing=0.1), IGNORING),
    "ignored labels": (nn.cross_entropy, IGNORING),
    "a sum": (functools.partial(nn.cross_entropy, reduction="sum"), IGNORING),
    "a sum over the rows": (lambda p, y: nn.cross_entropy(p, y, "sum") / len(y), IGNORING),
    "unknown": (lambda p, y: np.mean(p[:, 0] * y), Y),
}


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("batch_size", [1, 5])
def test_losses_are_those_of_one_batch_of_all_rows(name, batch_size):
    (loss, y), model, compiled = LOSSES[name], line(), batch_size == 1
    options = {"batch_size": batch_size, "compiled": compiled, "epochs": 1, "lr": 0}
    history = fit(model, X, y, loss=loss, validation=(X, y), shuffle=False, **options)
    assert history.loss + history.val_loss == pytest.approx([loss(model(X), y).item()] * 2)


class Tokens(nn.Linear):
    def forward(self, x):
        return super().forward(np.stack([x, -x, 2 * x], axis=1)), "unused"


@pytest.mark.parametrize(
    ("outputs", "loss", "y", "is_right"),
    [
        (3, nn.cross_entropy, Y, lambda p: p.argmax(1) == Y),
        (3, nn.cross_entropy, IGNORING, lambda p: (p.argmax(1) == Y)[7:]),
        (3, nn.CrossEntropyLoss(ignore_index=0), Y, lambda p: (p.argmax(1) == Y)[Y > 0]),
        (3, nn.mse_loss, np.eye(3)[Y], lambda p: p.argmax(1) == Y),
        (1, nn.mse_loss, Y[:, None] > 0, lambda p: (p[:, 0] > 0.5) == (Y > 0)),
        (3, nn.binary_cross_entropy_with_logits, X > 1, lambda p: (p > 0) == (X > 1)),
        (
            3,
            lambda p, y: nn.binary_cross_entropy(an.sigmoid(p), y),
            X > 1,
            lambda p: (p > 0) == (X > 1),
        ),
    ],
)
def test_accuracy_reads_the_outputs_as_the_loss_does(outputs, loss, y, is_right):
    options = {"validation": (X, y), "metrics": "accuracy", "compiled": outputs == 1, "lr": 0}
    history = fit(model := line(outputs), X, y, loss=loss, batch_size=None, epochs=1, **options)
    expected = is_right(an.predict(model, X, compiled=False)).mean()
    assert history.accuracy + history["val_accuracy"] == pytest.approx([expected] * 2)


def test_accuracy_refuses_labels_of_either_sign_and_its_advice_works():
    y = np.sign(X[:, :1] + 0.5)
    options = {"loss": lambda p, y: np.mean(an.relu(1 - p * y)), "epochs": 60}
    for labels in (y, y > 0):
        with pytest.raises(ValueError, match="Pass a function"):
            fit(line(1), X, labels, metrics="accuracy", **options)
    right = {"right": lambda p, y: np.mean((p > 0) == (y > 0))}
    assert fit(line(1), X, y, metrics=right, **options).right[-1] == 1


def test_accuracy_of_a_sequence_model_with_as_many_classes_as_steps():
    model, y = Tokens(3, 3), np.c_[Y, Y, Y]

    def loss(outputs, y):
        return nn.cross_entropy(outputs[0].reshape(-1, 3), y.ravel())

    history = fit(model, X, y, loss=loss, metrics="accuracy", lr=0)
    assert history.accuracy[0] == pytest.approx(np.mean(model(X)[0].numpy().argmax(-1) == y))


@both_ways
def test_a_function_gets_the_whole_epoch_and_sklearns_get_their_own_order(compiled):
    def worst(prediction, target):
        return abs(prediction - target).max()

    options = {"loss": nn.mse_loss, "validation": (X, 2 * X), "compiled": compiled}
    history = fit(model := line(), X, X, metrics=[worst, r2_score, "mae"], **options)
    outputs = an.predict(model, X, compiled=False)
    expected = [worst(outputs, 2 * X), r2_score(2 * X, outputs), abs(outputs - 2 * X).mean()]
    assert [history[f"val_{n}"][-1] for n in ("worst", "r2_score", "mae")] == pytest.approx(
        expected
    )
    assert pickle.loads(pickle.dumps(history)) == history


def test_past_the_limit_a_function_is_averaged_over_parts(monkeypatch):
    monkeypatch.setattr(metrics, "MOST_BYTES", 200)
    sizes = []
    options = {"metrics": {"mean": lambda p, y: sizes.append(len(y)) or y.mean()}, "batch_size": 5}
    assert fit(line(), epochs=1, **options).mean == pytest.approx([Y.mean()])
    assert sizes == [10, 10, 3]


def test_metrics_of_epochs_that_run_in_one_go():
    options = {"metrics": ["accuracy"], "batch_size": None, "epochs": 40}
    found, expected = fit(line(), compiled=True, **options), fit(line(), callbacks=id, **options)
    assert found.loss + found.accuracy == pytest.approx(expected.loss + expected.accuracy)


def test_metrics_are_in_the_bar_and_the_plot(capsys, tmp_path):
    history = fit(line(), metrics="accuracy", validation=(X, Y), progress=True)
    assert f"val_accuracy={history.val_accuracy[-1]:.4g}" in capsys.readouterr().err.split("\r")[-1]
    _, axes = history.plot(tmp_path / "curves.png").figure.axes
    assert [list(line.get_ydata()) for line in axes.lines] == [
        history.accuracy,
        history.val_accuracy,
    ]


@both_ways
@pytest.mark.parametrize(
    ("loss", "y"), [LOSSES["a class"], LOSSES["class weights"], (nn.mse_loss, 2 * X)]
)
def test_a_sample_weight_acts_as_so_many_copies_of_its_row(loss, y, compiled):
    counts, options = np.arange(23) % 4, {"loss": loss, "batch_size": None}
    weighted = fit(
        model := line(), X, y, sample_weight=counts / 7, validation=(X, y, counts),
        compiled=compiled, **options,
    )  # fmt: skip
    copies = X.repeat(counts, axis=0), y.repeat(counts, axis=0)
    expected = fit(twin := line(), *copies, validation=copies, **options)
    found = [*weighted.loss, *weighted.val_loss, *state(model)]
    assert found == pytest.approx([*expected.loss, *expected.val_loss, *state(twin)])


def test_sample_weights_count_in_batches_of_one_row_too():
    model = nn.Linear(1, 1, bias=False)
    options = {"loss": nn.mse_loss, "batch_size": 1, "epochs": 200, "lr": 0.01}
    fit(model, np.ones((3, 1)), [[0], [4], [100]], sample_weight=[1, 3, 0], **options)
    assert model.weight.item() == pytest.approx(3, abs=0.05)
