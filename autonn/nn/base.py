"""What the built-in layers share: checks of their arguments, first weights, and their repr."""

import inspect
from numbers import Real
from typing import Any

import numpy as np

from autonn.core.context import context
from autonn.core.tensor import Parameter
from autonn.nn.module import Module
from autonn.ops.random import uniform


class Layer(Module):
    """A built-in layer. It keeps each argument as an attribute of the same name."""

    def _set_sizes(self, **sizes: Any) -> None:
        for name, size in sizes.items():
            if not is_integer(size, least=1):
                raise ValueError(
                    f"The sizes of a {type(self).__name__} are positive integers, "
                    f"but {name} is {size!r}."
                )
            setattr(self, name, int(size))

    def extra_repr(self) -> str:
        """The arguments that are required, and those that differ from their defaults."""
        built_in: Any = next(k for k in type(self).__mro__ if k.__module__.startswith("autonn."))
        shown = []
        for name, argument in inspect.signature(built_in.__init__).parameters.items():
            if name not in vars(self):
                continue
            value = getattr(self, name)
            if name == "bias":
                value = value is not None and value is not False
            if argument.default is argument.empty:
                shown.append(repr(value))
            elif not np.all(np.array(value, object) == argument.default):
                shown.append(f"{name}={value!r}")
        return ", ".join(shown)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.extra_repr()})"


def caller(function: str) -> str:
    """For an error message: the built-in layer that is running, or else `function`."""
    module = context.scope and context.scope[2]()
    return repr(module) if isinstance(module, Layer) else function


def shape_error(function: str, expected: str, got: Any, role: str = "an input") -> ValueError:
    return ValueError(f"{caller(function)} expected {role} of shape {expected}, but got {got}.")


def is_integer(value: Any, least: int) -> bool:
    return isinstance(value, int | np.integer) and type(value) is not bool and bool(value >= least)


def broadcasts_to(shape: tuple[int, ...], smaller: tuple[int, ...]) -> bool:
    pairs = zip(shape[::-1], smaller[::-1], strict=False)
    return len(smaller) <= len(shape) and all(size in (1, whole) for whole, size in pairs)


def fraction(name: str, value: Any) -> float:
    if not (isinstance(value, Real) and 0 <= float(value) <= 1):
        raise ValueError(f"{name} is a number from 0 to 1, not {value!r}.")
    return float(value)


def require_flags(**flags: Any) -> None:
    for name, flag in flags.items():
        if not isinstance(flag, bool | np.bool):
            raise TypeError(f"{name} is True or False, not {flag!r}. Pass a dtype as dtype=.")


def require_batch_first(batch_first: bool) -> None:
    if not batch_first:
        raise ValueError(
            "Sequences are always (batch, time, features), so batch_first cannot be False. "
            "For (time, batch, features), pass x.swapaxes(0, 1)."
        )


def new_parameter(values: Any, dtype: Any) -> Parameter:
    return Parameter(values, dtype=np.float32 if dtype is None else dtype)


def uniform_parameter(shape: tuple[int, ...], bound: float, dtype: Any) -> Parameter:
    return new_parameter((2 * uniform(shape) - 1) * bound, dtype)
