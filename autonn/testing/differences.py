"""Gradients from function values alone."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from autonn.core.context import no_grad
from autonn.core.tensor import Tensor
from autonn.core.values import Array, as_array

# The steps at which a smooth function's truncation error and rounding error are about equal.
_RELATIVE_STEPS = {"central": np.finfo(float).eps ** (1 / 3), "forward": np.finfo(float).eps ** 0.5}


@no_grad()
def finite_difference(
    f: Callable[..., Any], *inputs: Any, method: str = "central", eps: float | None = None
) -> list[Array]:
    """Numerical gradients of the scalar `f(*inputs)`: a list with one array for each input.

    `f` gets float64 copies, as tensors where the inputs are tensors and else as arrays. `method`
    is "central" or "forward". The step `eps` defaults to one that suits each element's size.

    >>> [gradient] = an.testing.finite_difference(lambda x: np.sum(x**2), [1.0, 2.0])
    >>> gradient.round(6)
    array([2., 4.])
    """
    if method not in _RELATIVE_STEPS:
        raise ValueError(f"method is 'central' or 'forward', not {method!r}.")
    if eps is not None and not 0 < eps < math.inf:
        raise ValueError(f"eps must be a positive number, not {eps!r}.")
    points = [np.array(as_array(data), float) for data in inputs]
    copiers = [Tensor if isinstance(data, Tensor) else np.array for data in inputs]

    def evaluate() -> float:
        result = as_array(f(*(copy(point) for copy, point in zip(copiers, points, strict=True))))
        if result.size != 1:
            raise ValueError(f"f returned shape {result.shape}. It must return one number: sum it.")
        if eps is None and result.dtype.itemsize < 8 and result.dtype.kind == "f":
            raise ValueError(
                f"f computes in {result.dtype}, whose rounding would swamp the default step. "
                "Give its layers dtype=np.float64, or pass a large step such as eps=1e-2."
            )
        return float(result.item())

    at_start = evaluate()
    gradients = [np.empty(point.shape) for point in points]
    for point, gradient in zip(points, gradients, strict=True):
        for index in np.ndindex(point.shape):
            start = point[index]
            step = eps or _RELATIVE_STEPS[method] * max(1.0, abs(start))
            high, low = start + step, start - step if method == "central" else start
            if high == low:
                raise ValueError(f"A step of {step} does not change {start}. Pass a larger eps.")
            point[index] = high
            rise = evaluate()
            point[index] = low
            rise -= evaluate() if method == "central" else at_start
            point[index] = start
            gradient[index] = rise / (high - low)  # the step as it was really taken, after rounding
    return gradients
