"""`finite_difference`: gradients from function values alone."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from autonn.core.access import set_value
from autonn.core.context import no_grad
from autonn.core.tensor import Tensor
from autonn.core.types import Array, Operand
from autonn.ops.compose import plain
from autonn.testing.arguments import map_arrays
from autonn.testing.isolation import Isolation
from autonn.testing.slopes import EPSILON, Difference, Estimate, best_slope

# Each method's order, and how closely two usual steps agree where they suit the function.
_METHODS = {"central": (2, 1e-8), "forward": (1, 1e-6)}


@no_grad()
def finite_difference(
    f: Callable[..., Operand], *inputs: object, method: str = "central", eps: float | None = None
) -> list[Any]:
    """Numerical gradients of the scalar `f(*inputs)`: a list with one for each input.

    An input is a number, an array or a tensor, or a list, tuple or dict of them, whose gradient is
    nested alike. A tensor is itself varied, so it may be a parameter that `f` reaches through a
    model. As in `gradcheck`, all is computed in float64, every call of `f` gets the same random
    draws, and the tensors and modules that it touches are put back.

    `method` is "central" or "forward". Without `eps`, the step is chosen for each element.

    >>> [gradient] = an.testing.finite_difference(lambda x: np.sum(x**2), [1.0, 2.0])
    >>> gradient.round(6)
    array([2., 4.])
    """
    if method not in _METHODS:
        raise ValueError(f"method is 'central' or 'forward', not {method!r}.")
    if eps is not None and not 0 < eps < math.inf:
        raise ValueError(f"eps must be a positive number, not {eps!r}.")
    given: list[Operand] = []
    map_arrays(lambda data, _: given.append(data), inputs)
    tensors = [data for data in given if isinstance(data, Tensor)]
    if len(set(tensors)) < len(tensors):
        raise ValueError("One tensor is given twice. Give it once, and use it twice inside f.")
    points = [np.array(x, np.result_type(x, np.float64), order="C") for x in map(plain, given)]

    def call() -> float:
        moved = map(_moved, given, points)
        result = plain(f(*map_arrays(lambda *_: next(moved), inputs)))
        if result.size != 1 or result.dtype.kind == "c":
            raise ValueError(
                f"f returned shape {result.shape} of {result.dtype}. It must return one number, "
                "and a real one: sum it."
            )
        return float(result.item())

    with Isolation(tensors) as isolation:
        isolation.meet(call)
        isolation.convert(np.float64)
        rewind = isolation.checkpoint()

        def evaluate() -> float:
            rewind()
            return call()

        gradients = iter([_gradient(evaluate, point, method, eps) for point in points])
    return map_arrays(lambda *_: next(gradients), inputs)


def _moved(data: Operand, point: Array) -> Operand:
    """What `f` gets for the input `data`, which is now at `point`."""
    if not isinstance(data, Tensor):
        return point.copy()
    set_value(data, point.copy())
    return data


def _gradient(evaluate: Callable[[], float], point: Array, method: str, eps: float | None) -> Array:
    """The slope of `evaluate()` for each element of `point`, which is changed and changed back."""
    value, elements = evaluate(), point.reshape(-1).view(float)  # a complex number is two

    def difference(index: int, step: float) -> Difference:
        start = float(elements[index])
        high, low = start + step, start - step if method == "central" else start
        if high == low:
            raise ValueError(f"A step of {step} does not change {start}. Pass a larger eps.")
        try:
            elements[index] = high
            above = evaluate()
            elements[index] = low
            below = evaluate() if method == "central" else value
        finally:
            elements[index] = start
        run = high - low  # the step as it was really taken, after rounding
        bend = ((above - value) - (value - below)) / run if method == "central" else 0.0
        return Difference((above - below) / run, EPSILON * abs(value) / step, bend)

    slopes = np.empty(elements.size)
    for index, element in enumerate(elements.tolist()):
        at = functools.partial(difference, index)
        slopes[index] = at(eps).slope if eps else _best_slope(at, method, abs(element), value)
    return slopes.view(point.dtype).reshape(point.shape)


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
