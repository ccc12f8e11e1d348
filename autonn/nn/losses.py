"""Losses. Each is computed in the dtype of the prediction."""

import functools
import math
from typing import Any

import numpy as np

from autonn.core.op import Op
from autonn.core.values import Array
from autonn.nn.base import broadcasts_to, fraction
from autonn.ops.activations import log_softmax, softplus
from autonn.ops.checks import require
from autonn.ops.compose import plain, real
from autonn.ops.elementwise import bounded, cast, or_one, square, sub
from autonn.ops.reduce import average
from autonn.ops.shortcuts import has_count


def _pair(loss: str, prediction: Any, target: Any) -> tuple[Any, Any]:
    prediction = real(prediction)
    target = cast(target, prediction.dtype)
    if prediction.shape != target.shape:
        raise ValueError(
            f"{loss} got a prediction of shape {prediction.shape} and a target of shape "
            f"{target.shape}. They must be equal: {_remedy(prediction.shape, target.shape)}."
        )
    return prediction, target


def _remedy(wanted: tuple[int, ...], target: tuple[int, ...]) -> str:
    if wanted == (*target, 1):
        return "make the target a column, with np.asarray(y)[..., None]"
    if target == (*wanted, 1):
        return "drop the target's last axis, with np.asarray(y)[..., 0]"
    return "reshape the target, or one-hot encode labels"


def _checked(reduction: Any) -> str:
    if type(reduction) is not str or reduction not in ("mean", "sum", "none"):
        raise ValueError(
            f"The third argument, reduction, is 'mean', 'sum' or 'none', not {reduction!r}. "
            "Pass weights by keyword."
        )
    return reduction


def _reduced(losses: Any, reduction: str) -> Any:
    if _checked(reduction) == "none":
        return losses
    return losses.mean() if reduction == "mean" else losses.sum()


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


def l1_loss(prediction: Any, target: Any, reduction: str = "mean") -> Any:
    """The absolute error.

    >>> nn.l1_loss(an.Tensor([1.0, 2.0]), [1, 5]).item()
    1.5
    """
    return _reduced(np.abs(sub(*_pair("l1_loss", prediction, target))), reduction)


def _huber_of(error: Array, delta: float) -> Array:
    size = np.abs(error)
    inner = bounded(size, high=delta)
    return inner * (size - 0.5 * inner)


_huber = Op(
    "huber",
    _huber_of,
    lambda g, out, error, delta: g * bounded(error, -delta, delta),
    kind="elementwise",
)


def huber_loss(prediction: Any, target: Any, reduction: str = "mean", delta: float = 1.0) -> Any:
    """Half the squared error up to `delta`, and a straight line beyond, so outliers weigh less.

    >>> nn.huber_loss(an.Tensor([0.5, 10.0]), [0, 0], "none").tolist()
    [0.125, 9.5]
    """
    if not delta > 0:
        raise ValueError(f"delta is a positive number, not {delta!r}.")
    error = sub(*_pair("huber_loss", prediction, target))
    return _reduced(_huber(error, delta=float(delta)), reduction)


# Two classes


def _log(p: Array) -> Array:
    """Never below -100, so that a sure and wrong answer costs much, and not infinitely much."""
    return np.where(p == 0, -100, np.maximum(np.log(or_one(p)), -100))


_LEAST_VARIANCE = float(np.float32(1e-12))  # PyTorch's, which keeps the slope finite at 0 and 1

_bce = Op(
    "bce",
    lambda p, y: -(y * _log(p) + (1 - y) * _log(1 - p)),
    lambda g, out, p, y: g * (p - y) / np.maximum(p * (1 - p), _LEAST_VARIANCE),
    lambda g, out, p, y: g * (_log(1 - p) - _log(p)),
    kind="elementwise",
)


def binary_cross_entropy(
    prediction: Any, target: Any, reduction: str = "mean", *, weight: Any = None
) -> Any:
    """-(y log p + (1 - y) log(1 - p)) for probabilities p, times `weight`.

    >>> round(nn.binary_cross_entropy(an.Tensor([0.5]), [1]).item(), 4)
    0.6931
    """
    name = "binary_cross_entropy"
    p, y = _pair(name, prediction, target)
    _require_probabilities(plain(p), name, "prediction")
    _require_probabilities(plain(y), name, "target")
    return _reduced(_weighted(_bce(p, y), weight, "weight"), reduction)


def binary_cross_entropy_with_logits(
    prediction: Any,
    target: Any,
    reduction: str = "mean",
    *,
    weight: Any = None,
    pos_weight: Any = None,
) -> Any:
    """`binary_cross_entropy(sigmoid(prediction), target)`, but exact at any logit.

    `pos_weight` multiplies the part of the loss that comes from positive targets.

    >>> nn.binary_cross_entropy_with_logits(an.Tensor([-1000.0]), [1]).item()
    1000.0
    """
    name = "binary_cross_entropy_with_logits"
    logits, y = _pair(name, prediction, target)
    _require_probabilities(plain(y), name, "target")
    losses = _weighted(y, pos_weight, "pos_weight") * softplus(-logits) + (1 - y) * softplus(logits)
    return _reduced(_weighted(losses, weight, "weight"), reduction)


def _weighted(values: Any, weight: Any, name: str) -> Any:
    if weight is None:
        return values
    weight = cast(weight, values.dtype)
    if not broadcasts_to(values.shape, weight.shape):
        raise ValueError(
            f"{name} has shape {weight.shape}, which does not broadcast to the prediction's, "
            f"{values.shape}. Reshape it."
        )
    return values * weight


# Several classes


def _surprise(log_p: Array, shares: Array, axis: int | None) -> Array:
    # A class that has no share may have a log probability of -inf. And -x could be -0.0.
    return 0 - np.add.reduce(shares * np.where(shares == 0, 0, log_p), axis)


def _with_class_axis(g: Array, axis: int | None) -> Array:
    return g if axis is None else np.expand_dims(g, axis)


_nll = Op(
    "nll",
    _surprise,
    lambda g, out, log_p, shares, axis: _with_class_axis(-g, axis) * shares,
    lambda g, out, log_p, shares, axis: _with_class_axis(-g, axis) * log_p,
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
    logits, given = real(prediction), plain(target)
    if logits.dtype == np.float16:  # in which neither the number of rows nor its inverse may fit
        options: Any = {
            "weight": weight,
            "ignore_index": ignore_index,
            "label_smoothing": label_smoothing,
        }
        return cross_entropy(cast(logits, np.float32), target, reduction, **options).astype(
            np.float16
        )
    axis, dtype = min(1, logits.ndim - 1), logits.dtype
    rows = _row_shape(logits.shape, axis, given)
    classes = logits.shape[axis]
    along_classes = (classes,) + (1,) * (logits.ndim - axis - 1)
    if weight is not None:
        weight = _class_weights(weight, along_classes, dtype)
    if given.shape == rows:
        shares, counted = _one_hot(given, along_classes, axis, ignore_index, dtype)
        weights = counted if weight is None else shares * weight
        count = given.size if weights is None else weights.sum()
    elif ignore_index != -100:
        raise ValueError("ignore_index needs labels, but the target holds probabilities.")
    else:
        _require_probabilities(given, "cross_entropy", "target")
        shares, counted, count = cast(target, dtype), None, math.prod(rows)
    if label_smoothing:
        smoothing = fraction("label_smoothing", label_smoothing)
        shares = (
            shares * (1 - smoothing) + (1 if counted is None else counted) * smoothing / classes
        )
    if weight is not None:
        shares = shares * weight
    log_p = log_softmax(logits, axis)
    if _checked(reduction) == "mean":  # where no row counts, that is 0 and not 0/0
        return _nll.apply((log_p, shares * (1 / or_one(count))), {"axis": None})
    return _reduced(_nll(log_p, shares, axis=axis), reduction)


def _row_shape(shape: tuple[int, ...], axis: int, target: Array) -> tuple[int, ...]:
    """The shape of the logits without their classes, if `target` goes with them."""
    rows = shape[:axis] + shape[axis + 1 :]
    if shape and (target.shape == rows or (target.shape == shape and target.dtype.kind == "f")):
        return rows
    remedy = "for (batch, time, classes), reshape to (batch * time, classes) and (batch * time,)"
    if target.shape in (shape, (*rows, 1)):
        remedy = "use .astype(float)" if target.shape == shape else _remedy(rows, target.shape)
    raise ValueError(
        f"cross_entropy got logits of shape {shape} and a target of shape {target.shape}. "
        f"With the classes on axis 1, it needs labels of shape {rows}, or probabilities as floats "
        f"of the logits' shape: {remedy}."
    )


def _one_hot(
    labels: Array, along_classes: tuple[int, ...], axis: int, ignored: int, dtype: Any
) -> tuple[Array, Array]:
    """Each row's shares of the classes, and whether it counts (None if all do), as 0s and 1s."""
    classes = along_classes[0]
    exact = np.float32 if dtype.itemsize < 8 and classes < 2**24 else np.float64
    labels = labels.reshape((*labels.shape[:axis], 1, *labels.shape[axis:]))
    numbers = labels.astype(exact)
    is_hot = numbers == np.arange(classes, dtype=exact).reshape(along_classes)
    shares, ignores_a_class = is_hot.astype(dtype), 0 <= ignored < classes
    if has_count(is_hot, labels.size) and not ignores_a_class:
        return shares, None
    counted = (numbers != ignored).astype(dtype)
    if ignores_a_class:
        shares = shares * counted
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
    remedy = "Encode it so" if role == "target" else f"For logits, use {loss}_with_logits"
    return ValueError(f"The {role} of {loss} must lie in [0, 1], but holds {value}. {remedy}.")
