"""What all distributions of one variable share: their arguments, their support and their tails."""

from __future__ import annotations

import functools
import inspect
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.stats

from autonn.core.op import Op
from autonn.core.types import Operand, Value
from autonn.ops.compose import constant, number_or_operand, operand
from autonn.ops.elementwise import cast
from autonn.scipy.special import no_derivative

Formula = Callable[..., Any]  # of x and the shape parameters, at loc = 0 and scale = 1


class Distribution:
    """Takes the names that it lacks, such as `rvs` and `ppf`, from SciPy's distribution."""

    name: str

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        return getattr(getattr(scipy.stats, self.name), attribute)

    def __call__(self, *args: Operand, **kwargs: Operand) -> Frozen:
        return Frozen(self, args, kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (f"autonn.scipy.stats:{self.name}",)


@dataclass
class Frozen:
    """A distribution with its parameters, as in `stats.norm(mean, std).logpdf(x)`."""

    _distribution: Distribution
    _args: tuple[Operand, ...]
    _kwargs: dict[str, Operand]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if not hasattr(type(self._distribution), name):
            frozen = getattr(scipy.stats, self._distribution.name)(*self._args, **self._kwargs)
            return getattr(frozen, name)
        return lambda *x: getattr(self._distribution, name)(*x, *self._args, **self._kwargs)


@dataclass(eq=False)
class Univariate(Distribution):
    """The formulas need only hold between the ends of the `support`, for valid parameters."""

    name: str
    shapes: tuple[str, ...]
    log_density: Formula
    below: Formula  # the probability of x or less
    above: Formula  # 1 minus that, without the cancellation
    log_below: Formula | None = None  # where the logarithms can be had without underflow
    log_above: Formula | None = None
    support: Formula = lambda *shapes: (0, np.inf)
    is_valid: Formula = lambda *shapes: functools.reduce(np.minimum, shapes, 1) > 0

    def cdf(self, x: Operand, *args: Operand, **kwargs: Operand) -> Value:
        return self._tail(self.below, 0, 1, x, args, kwargs)

    def sf(self, x: Operand, *args: Operand, **kwargs: Operand) -> Value:
        return self._tail(self.above, 1, 0, x, args, kwargs)

    def logcdf(self, x: Operand, *args: Operand, **kwargs: Operand) -> Value:
        formula = self.log_below or _logarithm(self.below, self.above)
        return self._tail(formula, -np.inf, 0, x, args, kwargs)

    def logsf(self, x: Operand, *args: Operand, **kwargs: Operand) -> Value:
        formula = self.log_above or _logarithm(self.above, self.below)
        return self._tail(formula, 0, -np.inf, x, args, kwargs)

    def _tail(self, formula: Formula, left: float, right: float, *call: Any) -> Value:
        """`formula` inside the support, and the constants `left` and `right` beyond its ends."""
        x, shapes, scale = self._standardised(*call)
        x, is_left, is_right = self._sides(x, *self.support(*shapes))
        with np.errstate(all="ignore"):
            inside = formula(x, *shapes)
        result = np.where(is_left, left, np.where(is_right, right, inside))
        return self._if_valid(result, shapes, scale)

    def _sides(self, x: Any, low: Any, high: Any) -> tuple[Value, Any, Any]:
        return x, x <= low, x >= high

    def _standardised(self, x: Operand, args: Any, kwargs: Any) -> tuple[Any, list[Any], Any]:
        """(x − loc) / scale, the shape parameters, and the scale."""
        raise NotImplementedError

    def _arguments(self, x: Operand, args: Any, kwargs: Any, **defaults: float) -> list[Any]:
        """x, the shape parameters and those with `defaults`, all in one floating dtype."""
        names, kind = [*self.shapes, *defaults], inspect.Parameter.POSITIONAL_OR_KEYWORD
        signature = inspect.Signature([inspect.Parameter(name, kind) for name in names])
        given = defaults | signature.bind_partial(*args, **kwargs).arguments
        if missing := [name for name in names if name not in given]:
            raise TypeError(f"{self.name} needs the parameter {missing[0]}.")
        values = [operand(x), *(number_or_operand(given[name]) for name in names)]
        dtype = np.result_type(1.0, *(value.dtype for value in values if hasattr(value, "dtype")))
        return [cast(value, np.promote_types(dtype, np.float32)) for value in values]

    def _if_valid(self, result: Any, shapes: list[Any], scale: Any) -> Value:
        """NaN, in the value and its gradient, where the parameters describe no distribution."""
        is_valid = self.is_valid(*map(constant, shapes)) & (scale > 0)
        return result * np.where(is_valid, 1, np.nan).astype(result.dtype)


class Continuous(Univariate):
    def logpdf(self, x: Operand, *args: Operand, **kwargs: Operand) -> Value:
        z, shapes, scale = self._standardised(x, args, kwargs)
        low, high = self.support(*shapes)
        with np.errstate(all="ignore"):
            inside = self.log_density(z, *shapes) - np.log(scale)
        result = np.where((z < low) | (z > high) | np.isinf(z), -np.inf, inside)
        return self._if_valid(result, shapes, scale)

    def pdf(self, x: Operand, *args: Operand, **kwargs: Operand) -> Value:
        log = self.logpdf(x, *args, **kwargs)
        # Where it is 0 at an end of the support, the logarithm's slopes are infinite.
        return np.exp(np.where(log == -np.inf, -np.inf, log))

    def _standardised(self, x: Operand, args: Any, kwargs: Any) -> tuple[Any, list[Any], Any]:
        x, *shapes, loc, scale = self._arguments(x, args, kwargs, loc=0, scale=1)
        with np.errstate(all="ignore"):
            return (x - loc) / scale, shapes, scale


# The identity, for a whole number, which cannot change by a little.
whole = Op("whole", lambda k: k, no_derivative("a count, which is a whole number"))


class Discrete(Univariate):
    def logpmf(self, k: Operand, *args: Operand, **kwargs: Operand) -> Value:
        count, shapes, _ = self._standardised(k, args, kwargs)
        low, high = self.support(*shapes)
        with np.errstate(all="ignore"):
            inside = self.log_density(count, *shapes)
        is_impossible = (count < low) | (count > high) | (np.floor(constant(count)) < count)
        return self._if_valid(np.where(is_impossible, -np.inf, inside), shapes, 1)

    def pmf(self, k: Operand, *args: Operand, **kwargs: Operand) -> Value:
        return np.exp(self.logpmf(k, *args, **kwargs))

    def _sides(self, x: Any, low: Any, high: Any) -> tuple[Value, Any, Any]:
        return np.floor(x), x < low, x >= high

    def _standardised(self, x: Operand, args: Any, kwargs: Any) -> tuple[Any, list[Any], Any]:
        k, *shapes, loc = self._arguments(x, args, kwargs, loc=0)
        return whole(k - loc), shapes, 1


def _logarithm(probability: Formula, complement: Formula) -> Formula:
    """Near 1, the complement has the digits that the logarithm needs."""

    def formula(*arguments: Value) -> Value:
        own = probability(*arguments)
        return np.where(own < 0.5, np.log(own), np.log1p(-complement(*arguments)))

    return formula
