"""Losses. Each is computed in the dtype of the prediction."""

import functools
from typing import Any

import numpy as np

from autonn.core.op import Op
from autonn.core.values import Array
from autonn.nn.base import floats, fraction, plain
from autonn.ops.checks import require
from autonn.ops.elementwise import cast, square, sub, zero_where
from autonn.ops.reduce import average


def _pair(loss: str, prediction: Any, target: Any) -> tuple[Any, Any]:
    prediction = floats(prediction)
    target = cast(target, prediction.dtype)
    if prediction.shape != target.shape:
        raise ValueError(
            f"{loss} got a prediction of shape {prediction.shape} and a target of shape "
            f"{target.shape}. They must be equal: reshape the target, or one-hot encode labels."
        )
    return prediction, target


def _reduced(losses: Any, reduction: str) -> Any:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction is 'mean', 'sum' or 'none', not {reduction!r}.")
    return losses if reduction == "none" else getattr(losses, reduction)()


# Regression

# One op and not three, so that a picture shows the cost as the single step that textbooks do.
_mse = Op(
    "mse",
    lambda a, y: average(np.square(a - y)),
    lambda g, out, a, y: g * (2 / (a.size or 1)) * (a - y),
    lambda g, out, a, y: g * (2 / (a.size or 1)) * (y - a),
)


def mse_loss(prediction: Any, target: Any, reduction: str = "mean") -> Any:
    """The squared error: its "mean" or "sum" over all elements, or "none" for each one.

    >>> nn.mse_loss(an.Tensor([1.0, 2.0]), [1, 4]).item()
    2.0
    """
    prediction, target = _pair("mse_loss", prediction, target)
    if reduction == "mean":
        return _mse(prediction, target)
    return _reduced(square(sub(prediction, target)), reduction)


# Several classes


def log_softmax(x: Any, axis: int) -> Any:
    shifted = x - np.max(plain(x), axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


# The surprise at a distribution of classes. A class with no share may have log probability -inf.
_nll = Op(
    "nll",
    lambda log_p, shares, axis: -np.add.reduce(shares * zero_where(log_p, shares == 0), axis),
    lambda g, out, log_p, shares, axis: np.expand_dims(-g, axis) * shares,
    lambda g, out, log_p, shares, axis: np.expand_dims(-g, axis) * log_p,
)


def cross_entropy(
    prediction: Any,
    target: Any,
    reduction: str = "mean",
    *,
    weight: Any = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
) -> Any:
    """Minus the log of the probability that `softmax(prediction)` gives to the target.

    `prediction` holds logits, with the classes on axis 1. `target` holds class labels, or else
    probabilities of the prediction's shape. `weight` has one number per class. Rows labelled
    `ignore_index` do not count. `label_smoothing` is the share that is spread over all classes.

    >>> round(nn.cross_entropy(an.Tensor([[0.0, 0.0], [1000.0, 0.0]]), [1, 0]).item(), 4)
    0.3466
    """
    logits, smoothing = floats(prediction), fraction("label_smoothing", label_smoothing)
    axis, given = min(1, logits.ndim - 1), plain(target)
    rows = logits.shape[:axis] + logits.shape[axis + 1 :]
    has_labels = given.shape == rows
    if logits.ndim == 0 or not (has_labels or (given.shape == logits.shape and _is_float(given))):
        raise ValueError(
            f"cross_entropy got logits of shape {logits.shape} and a target of shape "
            f"{given.shape}. With the classes on axis 1, it needs labels of shape {rows}, or "
            "probabilities as floats of the logits' shape. For (batch, time, classes), reshape "
            "the logits to (batch * time, classes) and the labels to (batch * time,)."
        )
    classes = logits.shape[axis]
    along_classes = (classes, *[1] * (logits.ndim - axis - 1))
    if has_labels:
        shares, counted = _one_hot(given, along_classes, axis, ignore_index, logits.dtype)
    else:
        shares, counted = cast(target, logits.dtype), 1.0
        _require_probabilities(given, "cross_entropy", "target")
    if weight is not None:
        weight = _class_weights(weight, along_classes, logits.dtype)
    total = (counted if weight is None else shares * weight).sum() if has_labels else None
    if smoothing:
        shares = shares * (1 - smoothing) + counted * (smoothing / classes)
    losses = _nll(
        log_softmax(logits, axis), shares if weight is None else shares * weight, axis=axis
    )
    if reduction == "mean" and total is not None:
        return losses.sum() / (total + (total == 0))  # where nothing counts, 0 and not 0/0
    return _reduced(losses, reduction)


def _is_float(array: Array) -> bool:
    return array.dtype.kind == "f"


def _one_hot(
    labels: Array, along_classes: tuple[int, ...], axis: int, ignored: int, dtype: Any
) -> tuple[Array, Array]:
    """Each row's shares of the classes, and whether it counts, as 0s and 1s of `dtype`."""
    classes = along_classes[0]
    exact = np.promote_types(dtype, np.float32 if classes < 2**24 else np.float64)
    labels = labels.reshape(*labels.shape[:axis], 1, *labels.shape[axis:])
    numbers = labels.astype(exact)
    counts = numbers != ignored
    is_hot = (numbers == np.arange(classes, dtype=exact).reshape(along_classes)) & counts
    shares, counted = is_hot.astype(dtype), counts.astype(dtype)
    is_valid = np.add.reduce(shares, axis, keepdims=True) == counted
    require(is_valid, labels, functools.partial(_bad_label, classes))
    return shares, counted


def _bad_label(classes: int, label: float) -> Exception:
    return IndexError(
        f"cross_entropy got the label {label}, but with {classes} classes a label is a whole "
        f"number from 0 to {classes - 1}. Renumber the labels, or give the model more outputs."
    )


def _class_weights(weight: Any, along_classes: tuple[int, ...], dtype: Any) -> Any:
    weight = cast(weight, dtype)
    if weight.shape != along_classes[:1]:
        raise ValueError(
            f"cross_entropy needs one weight for each of {along_classes[0]} classes, "
            f"but weight has shape {weight.shape}."
        )
    return weight.reshape(along_classes)


def _require_probabilities(values: Array, loss: str, role: str) -> None:
    is_outside = (values < 0) | (values > 1)  # NaN passes, and shows in the loss
    require(~is_outside, values, functools.partial(_not_a_probability, loss, role))


def _not_a_probability(loss: str, role: str, value: float) -> Exception:
    return ValueError(f"The {role} of {loss} must lie between 0 and 1, but holds {value}.")
