"""Gradients from function values alone."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from autonn.core.context import no_grad
from autonn.core.tensor import Tensor
from autonn.core.values import Array, as_array, snapshot

# For a function that varies on the scale of 1: the step at which truncation and rounding errors are
# about equal, and how closely two such steps then agree.
_USUAL = {"central": (6e-6, 1e-8), "forward": (1.5e-8, 1e-6)}
_RUNG = 5.3  # between steps; not a whole number, so that rounding errors do not line up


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
    if method not in _USUAL:
        raise ValueError(f"method is 'central' or 'forward', not {method!r}.")
    if eps is not None and not 0 < eps < math.inf:
        raise ValueError(f"eps must be a positive number, not {eps!r}.")
    points = [np.array(as_array(data), float) for data in inputs]
    gradients = [np.empty(point.shape) for point in points]
    with _evaluator(f, inputs, points) as evaluate:
        value = evaluate()

        def slope(point: Array, index: tuple[int, ...], step: float) -> float:
            start = float(point[index])
            high, low = start + step, start - step if method == "central" else start
            if high == low:
                raise ValueError(f"A step of {step} does not change {start}. Pass a larger eps.")
            try:
                point[index] = high
                rise = evaluate()
                point[index] = low
                rise -= evaluate() if method == "central" else value
            finally:
                point[index] = start
            return rise / (high - low)  # the step as it was really taken, after rounding

        for point, gradient in zip(points, gradients, strict=True):
            for index in np.ndindex(point.shape):
                at, size = functools.partial(slope, point, index), abs(float(point[index]))
                gradient[index] = at(eps) if eps else _best_slope(at, method, size, value)
    return gradients


@contextmanager
def _evaluator(
    f: Callable[..., Any], inputs: Sequence[Any], points: list[Array]
) -> Iterator[Callable[[], float]]:
    """A function that calls `f` at whatever `points` then hold."""
    tensors = [data for data in inputs if isinstance(data, Tensor)]
    if len(set(tensors)) < len(tensors):
        raise ValueError("One tensor is given twice. Give it once, and use it twice inside f.")
    originals = [(tensor._value, tensor._node) for tensor in tensors]

    def moved(data: Any, point: Array) -> Any:
        if not isinstance(data, Tensor):
            return point.copy()
        data._set_value(snapshot(point))
        return data

    def evaluate() -> float:
        result = as_array(f(*map(moved, inputs, points)))
        if result.size != 1:
            raise ValueError(f"f returned shape {result.shape}. It must return one number: sum it.")
        return float(result.item())

    try:
        yield evaluate
    finally:
        for tensor, original in zip(tensors, originals, strict=True):
            tensor._value, tensor._node = original


def _best_slope(at: Callable[[float], float], method: str, size: float, value: float) -> float:
    """The slope at the usual step if another step confirms it, or else the best of many."""

    def tried(step: float) -> float:
        try:
            with np.errstate(all="ignore"):
                return at(step)
        except (ValueError, ArithmeticError):  # the step has left the function's domain
            return math.nan

    relative_step, agreement = _USUAL[method]
    usual = relative_step * max(size, 1.0)
    slope = tried(usual)
    if abs(tried(usual * 1.7) - slope) < agreement * abs(slope):
        return slope
    if not math.isfinite(value + size):
        return math.nan
    # The function may vary on the scale of its input, as log does, or of 1, as sin does.
    largest = 0.5 * max(size, 1.0)
    smallest = max(1e-10 * min(size or 1.0, 1.0), 4 * math.ulp(size))
    rungs = math.ceil((math.log(largest) - math.log(smallest)) / math.log(_RUNG))
    steps = np.geomspace(largest, smallest, rungs + 1)
    return _most_credible(np.array([tried(step) for step in steps]), steps, value)


@np.errstate(all="ignore")
def _most_credible(slopes: Array, steps: Array, value: float) -> float:
    """Of slopes at ever smaller steps, the one that its neighbours and the finer ones support."""
    changes = np.abs(np.diff(slopes, prepend=slopes[0], append=np.nan))
    # No change at all may only mean that the function rounds to float32 somewhere.
    resolution = np.where(slopes == 0, 1e-6, 2e-16) * abs(value) + np.finfo(float).tiny
    doubts = np.maximum(changes[:-1], changes[1:]) + resolution / steps
    doubts[np.isnan(doubts)] = np.inf
    # A large step can miss a narrow feature, so it answers for contradicting any smaller one.
    conflicts = np.triu(np.abs(slopes[:, None] - slopes) - 4 * doubts)
    errors = np.fmax(doubts, np.fmax.reduce(conflicts, axis=1))
    return slopes[errors.argmin()] if errors.min() < np.inf else math.nan
