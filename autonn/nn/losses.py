"""Losses. Each takes `(prediction, target, reduction)`, and has the dtype of the prediction."""

from __future__ import annotations

import functools
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from autonn.core.context import context
from autonn.core.op import Op
from autonn.core.types import Array, Operand, Shape, Value
from autonn.nn.base import Arguments, broadcasts_to, converted, fraction, no_module
from autonn.ops.activations import log_softmax, softplus
from autonn.ops.checks import require
from autonn.ops.compose import plain, real
from autonn.ops.elementwise import bounded, cast, or_one, square, zero_where
from autonn.ops.reduce import average

# What all losses share


class Tally(NamedTuple):
    """One call of a loss, from which `fit` learns how much its batch weighs."""

    name: str
    prediction: Value
    target: Operand
    ignore_index: int | None
    result: Value
    reduction: str
    # What each of the unreduced losses adds to the denominator of their mean. Where all add 1,
    # this is just their number.
    counts: Array | int


class _Tallying(threading.local):
    tallies: list[Tally] | None = None


_tallying = _Tallying()


@contextmanager
def tallying() -> Iterator[list[Tally]]:
    """Yields a list, to which each loss that this thread calls meanwhile adds its `Tally`."""
    outer, _tallying.tallies = _tallying.tallies, []
    try:
        yield _tallying.tallies
    finally:
        _tallying.tallies = outer


class _Counted(NamedTuple):
    """The result of a loss whose mean is not over the elements of the prediction."""

    result: Value
    counts: Array | int


def _loss(compute: Callable[Arguments, Value | _Counted]) -> Callable[Arguments, Value]:
    """Make `compute` a loss: one box in pictures, float32 inside for float16, and tallied."""
    name = compute.__name__
    general: Callable[..., Value | _Counted] = compute
    ignored_by_default = (compute.__kwdefaults__ or {}).get("ignore_index")

    @functools.wraps(compute)
    def loss(
        prediction: Any, target: Any, reduction: Any = "mean", *args: Any, **options: Any
    ) -> Any:
        given, outer = real(prediction), context.scope
        is_usual = given.dtype.char in "fdg"  # and not float16, or complex, which is refused
        if not (name == "mse_loss" and _is(reduction, "mean")):  # which is one op already
            context.scope = (outer, name, no_module)
        try:
            wide = given if is_usual else converted(given, np.dtype(np.float32))
            found = general(wide, target, reduction, *args, **options)
            result, counts = found if isinstance(found, _Counted) else (found, given.size)
            result = result if is_usual else cast(result, given.dtype)
        finally:
            context.scope = outer
        if _tallying.tallies is not None:
            ignored = options.get("ignore_index", ignored_by_default)
            _tallying.tallies.append(Tally(name, given, target, ignored, result, reduction, counts))
        return result

    return loss  # type: ignore[return-value]


def _pair(loss: str, a: Any, target: Operand) -> tuple[Value, Value]:
    """The prediction, which `_loss` has converted already, and the target in its dtype."""
    y = converted(target, a.dtype)
    if a.shape != y.shape:
        raise ValueError(
            f"{loss} got a prediction of shape {a.shape} and a target of shape {y.shape}. "
            f"They must be equal: {_remedy(a.shape, y.shape)}."
        )
    return a, y


def _remedy(wanted: Shape, target: Shape) -> str:
    if wanted == (*target, 1):
        return "make the target a column, with np.asarray(y)[..., None]"
    if target == (*wanted, 1):
        return "drop the target's last axis, with np.asarray(y)[..., 0]"
    return "reshape the target, or one-hot encode labels"


def _is(reduction: object, kind: str) -> bool:
    return type(reduction) is str and reduction == kind  # it may be an array of weights, misplaced


def _reduced(losses: Value, reduction: str) -> Value:
    if _is(reduction, "mean"):
        return losses.mean()
    if _is(reduction, "sum"):
        return losses.sum()
    if _is(reduction, "none"):
        return losses
    advice = "" if type(reduction) is str else " It is the third argument: pass weights by keyword."
    raise ValueError(f"reduction is 'mean', 'sum' or 'none', not {reduction!r}.{advice}")


def _require_probabilities(values: Array, loss: str, role: str) -> None:
    is_outside = (values < 0) | (values > 1)  # NaN passes, and shows in the loss
    require(~is_outside, values, functools.partial(_not_a_probability, loss, role))


def _not_a_probability(loss: str, role: str, value: float) -> Exception:
    remedy = "Encode it so" if role == "target" else f"For logits, use {loss}_with_logits"
    return ValueError(f"The {role} of {loss} must lie in [0, 1], but holds {value}. {remedy}.")


# Regression

# One op and not three, so that a picture shows the cost as the single step that textbooks do.
_mse = Op(
    "mse",
    lambda a, y: average(np.square(a - y)),
    lambda g, out, a, y: g * (2 / (a.size or 1)) * (a - y),
    lambda g, out, a, y: g * (2 / (a.size or 1)) * (y - a),
)


@_loss
def mse_loss(prediction: Operand, target: Operand, reduction: str = "mean") -> Value:
    """The squared error: its "mean" or "sum" over all elements, or "none" for each one.

    >>> nn.mse_loss(an.Tensor([1.0, 2.0]), [1, 4]).item()
    2.0
    """
    a, y = _pair("mse_loss", prediction, target)
    return _mse.apply((a, y), {}) if _is(reduction, "mean") else _reduced(square(a - y), reduction)


@_loss
def l1_loss(prediction: Operand, target: Operand, reduction: str = "mean") -> Value:
    """The absolute error.

    >>> nn.l1_loss(an.Tensor([1.0, 2.0]), [1, 5]).item()
    1.5
    """
    a, y = _pair("l1_loss", prediction, target)
    return _reduced(abs(a - y), reduction)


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


@_loss
def huber_loss(
    prediction: Operand, target: Operand, reduction: str = "mean", delta: float = 1.0
) -> Value:
    """Half the squared error up to `delta`, and a straight line beyond, so outliers weigh less.

    >>> nn.huber_loss(an.Tensor([0.5, 10.0]), [0, 0], "none").tolist()
    [0.125, 9.5]
    """
    if not delta > 0:
        raise ValueError(f"delta is a positive number, not {delta!r}.")
    a, y = _pair("huber_loss", prediction, target)
    return _reduced(_huber(a - y, delta=float(delta)), reduction)


@_loss
def smooth_l1_loss(
    prediction: Operand, target: Operand, reduction: str = "mean", beta: float = 1.0
) -> Value:
    """The absolute error, rounded off below `beta`. It is `huber_loss` divided by `beta`.

    >>> nn.smooth_l1_loss(an.Tensor([1.0, 10.0]), [0, 0], "none", beta=2).tolist()
    [0.25, 9.0]
    """
    if not beta >= 0:
        raise ValueError(f"beta is a number, 0 or more, not {beta!r}.")
    a, y = _pair("smooth_l1_loss", prediction, target)
    return _reduced(
        _huber(a - y, delta=float(beta)) / float(beta) if beta else abs(a - y), reduction
    )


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


@_loss
def binary_cross_entropy(
    prediction: Operand, target: Operand, reduction: str = "mean", *, weight: Operand | None = None
) -> Value:
    """-(y log p + (1 - y) log(1 - p)) for probabilities p, times `weight`.

    >>> round(nn.binary_cross_entropy(an.Tensor([0.5]), [1]).item(), 4)
    0.6931
    """
    name = "binary_cross_entropy"
    p, y = _pair(name, prediction, target)
    _require_probabilities(plain(p), name, "prediction")
    _require_probabilities(plain(y), name, "target")
    return _reduced(_weighted(_bce(p, y), weight, "weight"), reduction)


@_loss
def binary_cross_entropy_with_logits(
    prediction: Operand,
    target: Operand,
    reduction: str = "mean",
    *,
    weight: Operand | None = None,
    pos_weight: Operand | None = None,
) -> Value:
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


def _weighted(values: Value, weight: Operand | None, name: str) -> Value:
    if weight is None:
        return values
    factors = converted(weight, values.dtype)
    if not broadcasts_to(values.shape, factors.shape):
        raise ValueError(
            f"{name} has shape {factors.shape}, which does not broadcast to the prediction's, "
            f"{values.shape}. Reshape it."
        )
    return values * factors


# Several classes. Labels become one-hot rows `y`, so that all targets are probabilities.


def _surprise(log_p: Array, y: Array, count: Array, axis: int | None) -> Array:
    # A class whose y is 0 may have a log probability of -inf. And -x could be -0.0.
    return 0 - np.add.reduce(y * np.where(y == 0, 0, log_p), axis) / count


def _with_class_axis(g: Array, axis: int | None) -> Array:
    return g if axis is None else np.expand_dims(g, axis)


_nll = Op(
    "nll",
    _surprise,
    lambda g, out, log_p, y, count, axis: _with_class_axis(-g / count, axis) * y,
    lambda g, out, log_p, y, count, axis: _with_class_axis(-g / count, axis) * log_p,
    lambda g, out, log_p, y, count, axis: -g * out / count,
)


@_loss
def cross_entropy(
    prediction: Operand,
    target: Operand,
    reduction: str = "mean",
    *,
    weight: Operand | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
) -> _Counted:
    """Minus the log of the probability that `softmax(prediction)` gives to the target.

    `prediction` holds logits, with the classes on axis 1. `target` holds class labels, or else
    probabilities of the prediction's shape. `weight` has one number per class. Rows labelled
    `ignore_index` do not count. `label_smoothing` is the part that is spread over all classes.

    >>> round(nn.cross_entropy(an.Tensor([[0.0, 0.0], [1000.0, 0.0]]), [1, 0]).item(), 4)
    0.3466
    """
    logits = real(prediction)
    log_p = log_softmax(logits, _class_axis("cross_entropy", logits.shape))
    return _of_classes(
        "cross_entropy", log_p, target, reduction, weight, ignore_index, label_smoothing
    )


@_loss
def nll_loss(
    prediction: Operand,
    target: Operand,
    reduction: str = "mean",
    *,
    weight: Operand | None = None,
    ignore_index: int = -100,
) -> _Counted:
    """`cross_entropy` for a prediction that holds log probabilities, as `log_softmax` gives.

    >>> nn.nll_loss(an.Tensor([[-0.5, -1.0], [-3.0, -0.1]]), [1, 0]).item()
    2.0
    """
    return _of_classes("nll_loss", real(prediction), target, reduction, weight, ignore_index, 0)


def _of_classes(
    loss: str,
    log_p: Value,
    target: Operand,
    reduction: str,
    weight: Operand | None,
    ignore_index: int,
    smoothing: float,
) -> _Counted:
    axis, given = _class_axis(loss, log_p.shape), plain(target)
    rows, classes = log_p.shape[:axis] + log_p.shape[axis + 1 :], log_p.shape[axis]
    along_classes = (classes,) + (1,) * (log_p.ndim - axis - 1)
    weights = None if weight is None else _class_weights(loss, weight, along_classes, log_p.dtype)
    y: Value
    counted: Array | None = None  # 1 for each row that counts, or None if all do
    if given.shape == rows:
        y, counted = _one_hot(loss, given, along_classes, axis, ignore_index, log_p.dtype)
        counts = counted if weights is None else (y * weights).sum(axis, keepdims=True)
    else:
        _require_distributions(loss, given, log_p.shape, axis, ignore_index)
        y, counts = converted(target, log_p.dtype), None
    if smoothing:
        smoothing = fraction("label_smoothing", smoothing)
        y = y * (1 - smoothing) + (1 if counted is None else counted) * smoothing / classes
    y = y if weights is None else y * weights
    if _is(reduction, "mean"):
        count = max(math.prod(rows), 1) if counts is None else _denominator(counts.sum(), counted)
        result = _nll.apply((log_p, y, count), {"axis": None})
    else:
        result = _reduced(_nll(log_p, y, 1, axis=axis), reduction)
    return _Counted(result, math.prod(rows) if counts is None else plain(counts).reshape(rows))


def _denominator(total: Value, counted: Array | None) -> Value:
    """Where no row counts, the mean is 0. Where rows count but weigh nothing, it is 0 / 0.

    In `fit` that is no error: it divides the sum over all batches by the sum of their weights.
    """
    if _tallying.tallies is not None:
        return or_one(total)
    has_rows = True if counted is None else counted.sum() > 0
    return or_one(total) * np.where((total == 0) & has_rows, np.nan, 1).astype(total.dtype)


def _class_axis(loss: str, shape: Shape) -> int:
    axis = min(1, len(shape) - 1)
    if not shape or shape[axis] < 2:
        raise ValueError(
            f"{loss} needs two or more classes on axis {max(axis, 0)}, but got a prediction of "
            f"shape {shape}. One class is always certain, so nothing would be learned. For a "
            "yes-or-no output, use binary_cross_entropy_with_logits. If the classes are on "
            "another axis, as in a column of scores, transpose the prediction and the target."
        )
    return axis


def _require_distributions(loss: str, target: Array, shape: Shape, axis: int, ignored: int) -> None:
    """For a target that is not labels: it must hold probabilities, of the prediction's shape."""
    rows = shape[:axis] + shape[axis + 1 :]
    if target.shape != shape:
        remedy = "for (batch, time, classes), reshape to (batch * time, classes) and flat labels"
        remedy = _remedy(rows, target.shape) if target.shape == (*rows, 1) else remedy
        raise ValueError(
            f"{loss} got a prediction of shape {shape} and a target of shape {target.shape}. With "
            f"the classes on axis {axis}, it needs labels of shape {rows}, or probabilities of the "
            f"prediction's shape: {remedy}."
        )
    if ignored != -100:
        raise ValueError("ignore_index needs labels, but the target holds probabilities.")
    _require_probabilities(target, loss, "target")
    if target.dtype.kind != "f" or target.ndim == 1:  # these are often yes-or-no labels by mistake
        totals = np.add.reduce(target.astype(np.float32), axis, keepdims=True)
        is_soft = ((target > 0) & (target < 1)).any(axis=axis, keepdims=True)
        require(is_soft | (totals == 1), totals, functools.partial(_not_one_hot, loss))


def _not_one_hot(loss: str, total: float) -> Exception:
    return ValueError(
        f"{loss} takes a target of the prediction's shape as one class for each row, but a row "
        f"marks {total:.0f} classes. For yes-or-no labels, use binary_cross_entropy_with_logits."
    )


def _one_hot(
    loss: str, labels: Array, along_classes: Shape, axis: int, ignored: int, dtype: np.dtype[Any]
) -> tuple[Array, Array | None]:
    """The labels as one-hot rows, and a 1 for each row that counts, or None if all do."""
    classes = along_classes[0]
    exact = np.float32 if dtype.itemsize < 8 and classes < 2**24 else np.float64
    labels = labels.reshape((*labels.shape[:axis], 1, *labels.shape[axis:]))
    numbers = labels.astype(exact)
    is_hot = numbers == np.arange(classes, dtype=exact).reshape(along_classes)
    y, ignores_a_class = is_hot.astype(dtype), 0 <= ignored < classes
    # A traced call cannot look at its labels, so it always takes the long way.
    if (
        type(is_hot) is np.ndarray
        and np.count_nonzero(is_hot) == labels.size
        and not ignores_a_class
    ):
        return y, None
    counted = (numbers != ignored).astype(dtype)
    y = y * counted if ignores_a_class else y
    is_valid = np.add.reduce(y, axis, keepdims=True) == counted
    require(is_valid, labels, functools.partial(_bad_label, loss, classes))
    return y, counted


def _bad_label(loss: str, classes: int, label: float) -> Exception:
    return IndexError(
        f"{loss} got the label {label}, but with {classes} classes a label is a whole number "
        f"from 0 to {classes - 1}. Renumber the labels, or give the model more outputs."
    )


def _class_weights(loss: str, weight: Operand, along_classes: Shape, dtype: np.dtype[Any]) -> Value:
    weights = converted(weight, dtype)
    if weights.shape != along_classes[:1]:
        raise ValueError(
            f"{loss} needs one weight for each of {along_classes[0]} classes, "
            f"but weight has shape {weights.shape}."
        )
    return weights.reshape(along_classes)


@_loss
def kl_div(
    prediction: Operand, target: Operand, reduction: str = "mean", *, log_target: bool = False
) -> Value | _Counted:
    """y (log y - prediction), for a prediction of *log* probabilities and probabilities y.

    The reduction "batchmean" gives the Kullback–Leibler divergence, averaged over the rows.
    "mean" averages over all elements. With `log_target`, the target holds log probabilities too.

    >>> round(nn.kl_div(np.log([[0.5, 0.5]]), [[1, 0]], "batchmean").item(), 4)
    0.6931
    """
    log_p, given = _pair("kl_div", prediction, target)
    y: Value = np.exp(given) if log_target else given
    require(~(plain(y) < 0), plain(y), functools.partial(_not_a_probability, "kl_div", "target"))
    log_y = given if log_target else np.log(or_one(given))
    losses = y * (zero_where(log_y, y == 0) - zero_where(log_p, (y == 0) & (log_p == -np.inf)))
    if _is(reduction, "batchmean"):
        rows = losses.shape[0] if losses.ndim else 1
        return _Counted(losses.sum() / rows, rows)
    return _reduced(losses, reduction)
