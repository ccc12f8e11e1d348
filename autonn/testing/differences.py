"""Gradients from function values alone."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from autonn.core.context import no_grad
from autonn.core.tensor import Tensor
from autonn.core.values import Array, as_array

# The steps at which a smooth function's truncation error and rounding error are about equal.
_RELATIVE_STEPS = {"central": math.ulp(1.0) ** (1 / 3), "forward": math.ulp(1.0) ** (1 / 2)}


@no_grad()
def finite_difference(
    f: Callable[..., Any], *inputs: Any, method: str = "central", eps: float | None = None
) -> list[Array]:
    """Numerical gradients of the scalar `f(*inputs)`: a list with one array for each input.

    `f` gets float64 copies, as tensors where the inputs are tensors and else as arrays. `method`
    is "central" or "forward". The step `eps` defaults to one that is chosen for each element.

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

    def slope(point: Array, index: tuple[int, ...], step: float) -> float:
        start = point[index]
        high, low = start + step, start - step if method == "central" else start
        if high == low:
            raise ValueError(f"A step of {step} does not change {start}. Pass a larger eps.")
        point[index] = high
        rise = evaluate()
        point[index] = low
        rise -= evaluate() if method == "central" else at_start
        point[index] = start
        return rise / (high - low)  # the step as it was really taken, after rounding

    gradients = [np.empty(point.shape) for point in points]
    for point, gradient in zip(points, gradients, strict=True):
        for index in np.ndindex(point.shape):
            at_step = functools.partial(slope, point, index)
            size = abs(float(point[index]))
            gradient[index] = at_step(eps) if eps else _best_slope(at_step, method, size, at_start)
    return gradients


def _best_slope(at_step: Callable[[float], float], method: str, size: float, value: float) -> float:
    """A function may vary on the scale of its input, as log does, or of 1, as sin does.

    Try the larger first, and the smaller only if doubling the step changes the answer.
    """
    candidates = []
    for scale in (max(size, 1.0), min(size, 1.0) or 1.0):
        step = max(_RELATIVE_STEPS[method] * scale, 2 * math.ulp(size))
        with np.errstate(all="ignore"):  # the step may leave the function's domain
            slope = at_step(step)
            change = abs(at_step(2 * step) - slope)
        rounding = math.ulp(value) / step
        if change <= 1e-7 * abs(slope) + 4 * rounding:
            return slope
        candidates.append((math.inf if math.isnan(change) else change + rounding, slope))
    return min(candidates)[1]
