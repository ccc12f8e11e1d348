"""Losses."""

from typing import Any

import numpy as np

from autonn.core.op import Op
from autonn.core.tensor import Tensor
from autonn.core.values import as_array
from autonn.ops.elementwise import cast, square, sub
from autonn.ops.reduce import average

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
    if not isinstance(prediction, Tensor):
        prediction = as_array(prediction)
    if prediction.dtype.kind != "f":
        prediction = prediction.astype(float)
    target = cast(target, prediction.dtype)
    if prediction.shape != target.shape:
        raise ValueError(
            f"mse_loss got a prediction of shape {prediction.shape} and a target of shape "
            f"{target.shape}. They must be equal: reshape the target, or one-hot encode labels."
        )
    if reduction == "mean":
        return _mse(prediction, target)
    if reduction == "sum":
        return np.sum(square(sub(prediction, target)))
    if reduction == "none":
        return square(sub(prediction, target))
    raise ValueError(f"reduction is 'mean', 'sum' or 'none', not {reduction!r}.")
