"""Gradients from function values alone."""

import functools
import math
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np

from autonn.core.context import no_grad
from autonn.core.tensor import Tensor
from autonn.core.values import Array, as_array, snapshot
from autonn.testing.isolation import save
from autonn.testing.slopes import EPSILON, Difference, Estimate, best_slope

# Each method's order, and how closely two usual steps agree where they suit the function.
_METHODS = {"central": (2, 1e-8), "forward": (1, 1e-6)}


@no_grad()
def finite_difference(
    f: Callable[..., Any], *inputs: Any, method: str = "central", eps: float | None = None
) -> list[Array]:
    """Numerical gradients of the scalar `f(*inputs)`: a list with one array for each input.

    `method` is "central" or "forward". Without `eps`, the step is chosen for each element. Inputs
    reach `f` in float64. A tensor is itself varied, and then restored, so it may be a parameter
    that `f` reaches through a model.

    >>> [gradient] = an.testing.finite_difference(lambda x: np.sum(x**2), [1.0, 2.0])
    >>> gradient.round(6)
    array([2., 4.])
    """
    if method not in _METHODS:
        raise ValueError(f"method is 'central' or 'forward', not {method!r}.")
    if eps is not None and not 0 < eps < math.inf:
        raise ValueError(f"eps must be a positive number, not {eps!r}.")
    tensors = [data for data in inputs if isinstance(data, Tensor)]
    if len(set(tensors)) < len(tensors):
        raise ValueError("One tensor is given twice. Give it once, and use it twice inside f.")
    points = [np.array(as_array(data), float) for data in inputs]
    gradients = [np.empty(point.shape) for point in points]

    def evaluate() -> float:
        result = as_array(f(*map(_moved, inputs, points)))
        if result.size != 1:
            raise ValueError(f"f returned shape {result.shape}. It must return one number: sum it.")
        return float(result.item())

    def slope(point: Array, index: tuple[int, ...], step: float) -> Difference:
        start = float(point[index])
        high, low = start + step, start - step if method == "central" else start
        if high == low:
            raise ValueError(f"A step of {step} does not change {start}. Pass a larger eps.")
        try:
            point[index] = high
            above = evaluate()
            point[index] = low
            below = evaluate() if method == "central" else value
        finally:
            point[index] = start
        run = high - low  # the step as it was really taken, after rounding
        bend = ((above - value) - (value - below)) / run if method == "central" else 0.0
        return Difference((above - below) / run, EPSILON * abs(value) / step, bend)

    with ExitStack() as at_exit:
        for tensor in tensors:
            at_exit.callback(save(tensor))
        value = evaluate()
        for point, gradient in zip(points, gradients, strict=True):
            for index in np.ndindex(point.shape):
                at, size = functools.partial(slope, point, index), abs(float(point[index]))
                gradient[index] = at(eps).slope if eps else _best_slope(at, method, size, value)
    return gradients


def _moved(data: Any, point: Array) -> Any:
    """What `f` gets for the input `data`, which is now at `point`."""
    if not isinstance(data, Tensor):
        return point.copy()
    data._set_value(snapshot(point))
    return data


def _best_slope(at: Callable[[float], Difference], method: str, size: float, value: float) -> float:
    order, agreement = _METHODS[method]

    def difference(step: float) -> Difference:
        try:
            return at(step)
        except (ValueError, ArithmeticError):  # the step has left the function's domain
            return Difference(math.nan, 0.0)

    def is_enough(estimate: Estimate) -> bool:
        return estimate.errors < agreement * abs(estimate.values)

    if not math.isfinite(value + size):
        return math.nan
    (slope, error), _ = best_slope(difference, size, is_enough, order, 1e-6 * abs(value))
    return slope if error < math.inf else math.nan
