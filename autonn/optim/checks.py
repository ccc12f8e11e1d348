"""Checks on the arguments of optimisers and schedules."""

import math
import numbers
from collections.abc import Iterable, Mapping

from autonn.core.access import is_leaf
from autonn.core.tensor import Tensor


def listed(params: object) -> list[object]:
    if isinstance(params, Tensor) or not isinstance(params, Iterable):
        raise TypeError("An optimiser takes a list, such as model.parameters() or [tensor].")
    return [params] if isinstance(params, Mapping) else list(params)


def unique_parameters(params: object) -> list[Tensor]:
    """The leaves in `params`. One that is listed twice comes once, and so steps once."""
    unique: dict[Tensor, None] = {}
    for parameter in [params] if isinstance(params, Tensor) else listed(params):
        if not isinstance(parameter, Tensor):
            kind = type(parameter).__name__
            raise TypeError(f"Cannot optimise a {kind}. Pass model.parameters().")
        if not is_leaf(parameter):
            raise RuntimeError(
                "An optimiser needs a leaf, but this tensor is computed from another. Do the "
                "arithmetic first and make the parameter last, as in Parameter(values * 0.01), "
                "and use that parameter in the model too."
            )
        unique[parameter] = None
    return list(unique)


def checked_rate(rate: object) -> float:
    return checked_number("The learning rate", rate)


def checked_number(name: str, value: object, below: float = math.inf) -> float:
    if not (isinstance(value, numbers.Real) and 0 <= float(value) < below):
        limit = "finite" if below == math.inf else f"below {below:g}"
        raise ValueError(f"{name} must be a number, 0 or more and {limit}, not {value!r}.")
    return float(value)  # a NumPy float64 would turn float32 parameters into float64


def checked_count(name: str, value: object, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} is a whole number, {least} or more, not {value!r}.")
    return int(value)
