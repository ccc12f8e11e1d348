"""Losses."""

from typing import Any

import numpy as np

from autonn.core.tensor import Tensor
from autonn.core.values import as_array
from autonn.ops.elementwise import cast, square, sub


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
    return _reduce(square(sub(prediction, target)), reduction)


def _reduce(losses: Any, reduction: str) -> Any:
    if reduction == "mean":
        return np.mean(losses)
    if reduction == "sum":
        return np.sum(losses)
    if reduction == "none":
        return losses
    raise ValueError(f"reduction is 'mean', 'sum' or 'none', not {reduction!r}.")
