"""The errors that a check raises, and how they reach the user."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import ParamSpec, TypeVar

from autonn.core.console import encodable

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class GradientMismatch(AssertionError):
    """Two ways of computing a gradient disagree by more than rounding can explain."""


class NotFiniteAtKink(GradientMismatch):
    """A gradient is NaN or inf at a kink, as the textbook rule of a norm is at 0."""


class BrokenRule(GradientMismatch):
    """A rule raises, or returns something that is not a gradient for its operand."""


class ChangedInPlace(GradientMismatch):
    """A forward function or a rule writes to one of its arguments."""


class BrokenLaw(AssertionError):
    """An op is wrong in something other than its gradient, such as its values."""


class Inconclusive(AssertionError):
    """The numbers cannot tell whether a gradient is right, which is not a pass."""


class NotChecked(Inconclusive):
    """A check cannot run at all, as that of second order cannot on a backward pass by hand."""


VERDICTS = (GradientMismatch, BrokenLaw, Inconclusive)


def gives_verdict(check: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Raise a check's verdict afresh: once, printable, and with no traceback through our code."""

    @functools.wraps(check)
    def checked(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        __tracebackhide__ = True  # pytest leaves this frame out too
        try:
            return check(*args, **kwargs)
        except VERDICTS as error:
            verdict = type(error)(encodable(str(error)))
        raise verdict

    return checked


def describe_factor(factor: float, counts: Iterable[int]) -> str:
    """Words for a result that is `factor` times the right one. It may average `counts`."""
    if math.isclose(factor, -1, rel_tol=1e-5):
        return "The sign is wrong."
    words = f"It is off by a constant factor: {factor:.5g} times the right value."
    for count in set(counts) - {0, 1}:
        if math.isclose(factor * count, 1, rel_tol=1e-5):
            return f"{words} Is there a mean over {count} elements where a sum belongs?"
        if math.isclose(factor, count, rel_tol=1e-5):
            return f"{words} Is a division by {count} missing, as for a mean?"
    return words
