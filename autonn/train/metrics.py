"""Metrics: numbers that `fit` reports beside the loss, and does not train on."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from autonn.core.tensor import Tensor
from autonn.core.types import Array
from autonn.nn.losses import Tally
from autonn.ops.checks import require
from autonn.ops.compose import plain

MOST_BYTES = 2**24  # of predictions and targets that are held for the metrics that are functions

_CLASSIFYING = {
    "cross_entropy", "nll_loss", "binary_cross_entropy", "binary_cross_entropy_with_logits",
}  # fmt: skip

Metric = str | Callable[..., Any]
Ratio = tuple[Array, Array | int]  # a batch's share of a mean: its numerator and denominator


def accuracy(prediction: Any, target: Array, tallies: Sequence[Tally]) -> Ratio:
    """How many labels are right. A built-in loss tells which outputs are classes, and how."""
    name, ignored = "", None
    if len(found := [tally for tally in tallies if tally.name in _CLASSIFYING]) == 1:
        name, prediction, _, ignored = found[0][:4]
        target = plain(found[0].target)
    is_binary, threshold = name.startswith("binary"), 0 if name.endswith("logits") else 0.5
    scores = _one_array("accuracy", prediction)
    axis = min(1, scores.ndim - 1)
    if scores.shape == (*target.shape, 1):  # one column of scores, for two classes
        target = target[..., None]
    if scores.shape == target.shape:
        if is_binary or scores.ndim < 2 or scores.shape[1] == 1:
            if not is_binary:
                require(target >= 0, target, _no_threshold)
            if not tallies:  # then the scores may be logits
                require((scores >= 0) & (scores <= 1), scores, _no_threshold)
            return np.sum((scores > threshold) == (target > 0.5)), target.size
        target, ignored = np.argmax(target, axis), None  # one-hot rows, or probabilities
    labels = np.argmax(scores, axis)
    _require_same_shape("accuracy", labels, target)
    if ignored is None:
        return np.sum(labels == target), target.size
    is_counted = target != ignored
    return np.sum((labels == target) & is_counted), np.sum(is_counted)


def _no_threshold(number: object) -> Exception:
    return ValueError(
        f"accuracy compares a single output with 0.5, which does not suit a score or a label of "
        f"{number}. Pass a function as the metric, such as "
        "lambda p, y: np.mean((p > 0) == (y > 0))."
    )


def absolute_error(prediction: Any, target: Array, tallies: Sequence[Tally]) -> Ratio:
    values = _one_array("The mean absolute error", prediction)
    values = values[..., 0] if values.shape == (*target.shape, 1) else values
    _require_same_shape("The mean absolute error", values, target)
    return np.sum(np.abs(values - target).astype(float)), target.size


BY_NAME = {"accuracy": accuracy, "mae": absolute_error, "mean_absolute_error": absolute_error}


def _one_array(metric: str, prediction: Any) -> Array:
    if isinstance(prediction, tuple | list | dict):
        raise TypeError(f"{metric} needs a model with one output. Pass a function as the metric.")
    return plain(prediction)


def _require_same_shape(metric: str, predicted: Array, target: Array) -> None:
    if predicted.shape != target.shape:
        raise ValueError(
            f"{metric} cannot compare predictions of shape {predicted.shape} with a target of "
            f"shape {target.shape}. Pass a function as the metric."
        )


class Metrics:
    """The metrics of one `fit`.

    Those that have a name are means over rows, so the step sums them up batch by batch. A function
    need not be a mean, as an F1 score is not, and so it gets the epoch's predictions together.
    """

    def __init__(self, given: Metric | Sequence[Metric] | Mapping[str, Metric] | None) -> None:
        self.means: dict[str, Callable[..., Ratio]] = {}
        self.functions: dict[str, Callable[..., Any]] = {}
        for name, metric in _with_names(given):
            if callable(metric):
                self.functions[name] = metric
            elif isinstance(metric, str) and metric in BY_NAME:
                self.means[name] = BY_NAME[metric]
            else:
                raise ValueError(
                    f"A metric is one of {list(BY_NAME)}, or a function of the prediction and the "
                    f"target, not {metric!r}."
                )
        self.names = [*self.means, *self.functions]


def _with_names(given: Any) -> list[tuple[str, Metric]]:
    if isinstance(given, Mapping):
        pairs = [(str(name), metric) for name, metric in given.items()]
    else:
        listed = given if isinstance(given, list | tuple) else [] if given is None else [given]
        pairs = [(_name_of(metric), metric) for metric in listed]
    names = ["loss", *(name for name, _ in pairs)]
    if len({*names, *(f"val_{name}" for name in names)}) < 2 * len(names):
        raise ValueError(
            f"The metrics {names[1:]} need names that differ from each other and from the loss's. "
            "Pass a dict from names to metrics."
        )
    return pairs


def _name_of(metric: Metric) -> str:
    function = getattr(metric, "func", metric)  # of a functools.partial
    name = getattr(function, "__name__", type(function).__name__)
    return metric if isinstance(metric, str) else name.strip("<>")


class Collector:
    """Holds an epoch's predictions, and calls the metrics that are functions on them.

    Past `MOST_BYTES`, it calls them on each part of that size, and averages by rows.
    """

    def __init__(self, functions: Sequence[Callable[..., Any]]) -> None:
        self.functions, self.sums, self.rows = functions, [0.0] * len(functions), 0
        self.batches: list[Sequence[Array]] = []  # each is the model's outputs, and the target
        self.bytes = 0

    def add(self, batch: Sequence[Array]) -> None:
        shapes = [[array.shape[1:] for array in held] for held in (batch, *self.batches[-1:])]
        if self.bytes > MOST_BYTES or shapes[0] != shapes[-1]:
            self._evaluate()
        # These are copies, since a loader may fill the same array again.
        self.batches.append([np.array(array, ndmin=1) for array in batch])
        self.bytes += sum(array.nbytes for array in batch)

    def means(self) -> list[float]:
        self._evaluate()
        return [total / self.rows for total in self.sums]

    def _evaluate(self) -> None:
        if self.batches:
            *outputs, target = map(np.concatenate, zip(*self.batches, strict=True))
            prediction = Tensor(outputs[0]) if len(outputs) == 1 else tuple(map(Tensor, outputs))
            for position, function in enumerate(self.functions):
                self.sums[position] += len(target) * _number(function, prediction, target)
            self.rows += len(target)
            self.batches, self.bytes = [], 0


def _number(function: Callable[..., Any], prediction: object, target: Array) -> float:
    result = (
        function(target, prediction) if _is_truth_first(function) else function(prediction, target)
    )
    if result is None or np.size(result) != 1:
        raise ValueError(f"The metric {_name_of(function)} must return one number. Take the mean.")
    return float(plain(result).item())


def _is_truth_first(function: Callable[..., Any]) -> bool:
    """scikit-learn's and Keras's metrics take (y_true, y_pred), the reverse of a loss's order."""
    try:
        return next(iter(inspect.signature(function).parameters), None) == "y_true"
    except ValueError:  # a function written in C
        return False
