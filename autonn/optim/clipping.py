"""Gradient clipping."""

from collections.abc import Iterable

import numpy as np

from autonn.core.access import tracks
from autonn.core.tensor import Tensor, gradient_of
from autonn.core.types import Array
from autonn.optim.checks import unique_parameters


def clip_grad_norm(params: Iterable[Tensor] | Tensor, max_norm: float) -> Tensor:
    """Shrink all gradients by one factor, so that together their length is at most `max_norm`.

    Returns the length that they had.

    >>> w = an.Parameter([1.0, 1.0])
    >>> w.grad = [30.0, 40.0]
    >>> optim.clip_grad_norm([w], 5.0).item(), w.grad.numpy().round(3).tolist()
    (50.0, [3.0, 4.0])
    """
    if not max_norm >= 0:
        raise ValueError(f"max_norm is a number, 0 or more, not {max_norm!r}.")
    given = unique_parameters(params)
    if not given:
        raise ValueError("clip_grad_norm got no parameters. A generator may have been used up.")
    gradients = {p: g for p in given if tracks(p) and (g := gradient_of(p)) is not None}
    norm = np.sqrt(sum(map(_sum_of_squares, gradients.values()), np.float64(0)))
    factor = np.minimum(max_norm / (norm + 1e-6), 1.0)
    for parameter, gradient in gradients.items():
        # In float16 a small factor would round to 0.
        parameter.grad = gradient * factor.astype(np.promote_types(gradient.dtype, np.float32))
    return Tensor(norm)


def _sum_of_squares(gradient: Array) -> np.float64:
    """In float64, since the squares of an exploding float32 gradient would overflow."""
    sizes = np.abs(gradient) if gradient.dtype.kind == "c" else gradient
    return np.sum(np.square(sizes.astype(np.float64)))
