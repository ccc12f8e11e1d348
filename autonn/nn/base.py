"""What the built-in layers share: their repr, their part in pictures, checks and first weights."""

import functools
import inspect
from collections.abc import Callable, Iterable
from numbers import Real
from typing import Any, ClassVar, ParamSpec, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from autonn.core.access import is_leaf
from autonn.core.context import context
from autonn.core.tensor import Parameter, Tensor, node_of
from autonn.core.types import Operand, Shape, Value
from autonn.core.values import as_array
from autonn.nn.module import Module
from autonn.ops.compose import operand, plain
from autonn.ops.elementwise import cast
from autonn.ops.random import uniform

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Layer(Module):
    """A built-in layer. It keeps each argument as an attribute of the same name."""

    is_one_box: ClassVar[bool] = True  # whether a picture shows it closed, unless asked to open it
    symbols: ClassVar[dict[str, str]] = {}  # letters for the parameters whose names start so

    def _set_sizes(self, **sizes: int) -> None:
        for name, size in sizes.items():
            if not is_integer(size, least=1):
                raise ValueError(
                    f"The sizes of a {type(self).__name__} are positive integers, "
                    f"but {name} is {size!r}."
                )
            setattr(self, name, int(size))

    def extra_repr(self) -> str:
        """The arguments that are required, and those that differ from their defaults."""
        ours = (kind for kind in type(self).__mro__ if kind.__module__.startswith("autonn."))
        constructor = next(vars(kind)["__init__"] for kind in ours if "__init__" in vars(kind))
        shown = []
        for name, argument in inspect.signature(constructor).parameters.items():
            if name not in vars(self):
                continue
            value = getattr(self, name)
            if name == "bias":  # the argument is a flag, and the attribute may be the parameter
                value = value is not None and value is not False
            if argument.default is argument.empty:
                shown.append(repr(value))
            elif not np.all(np.array(value, object) == argument.default):
                shown.append(f"{name}={value!r}")
        return ", ".join(shown)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.extra_repr()})"


# Pictures


def labelled(value: Result, symbol: str) -> Result:
    """`value`, which pictures and equations will call `symbol`. Its gradient is not kept."""
    if isinstance(value, Tensor) and not is_leaf(value):
        node = node_of(value)
        node.name = node.name or symbol
    return value


def no_module() -> None:
    """In the scope of a function, this takes the place of the weak reference to a module."""


def one_box(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Draw the ops of `function` as one box, unless it runs inside such a box already."""

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        outer = context.scope
        if not (outer and (outer[2] is no_module or getattr(outer[2](), "is_one_box", False))):
            context.scope = (outer, function.__name__, no_module)
        try:
            return function(*args, **kwargs)
        finally:
            context.scope = outer

    return call


# Checks


def caller(function: str) -> str:
    """For an error message: the built-in layer that is running, or else `function`."""
    module = context.scope and context.scope[2]()
    return repr(module) if isinstance(module, Layer) else function


def shape_error(function: str, expected: object, got: object, role: str = "an input") -> ValueError:
    return ValueError(f"{caller(function)} expected {role} of shape {expected}, but got {got}.")


def is_integer(value: object, least: int) -> bool:
    return isinstance(value, int | np.integer) and type(value) is not bool and bool(value >= least)


def broadcasts_to(shape: Shape, smaller: Shape) -> bool:
    pairs = zip(shape[::-1], smaller[::-1], strict=False)
    return len(smaller) <= len(shape) and all(size in (1, whole) for whole, size in pairs)


def fraction(name: str, value: float) -> float:
    if not (isinstance(value, Real) and 0 <= float(value) <= 1):
        raise ValueError(f"{name} is a number from 0 to 1, not {value!r}.")
    return float(value)


def require_flags(**flags: object) -> None:
    for name, flag in flags.items():
        if not isinstance(flag, bool | np.bool):
            raise TypeError(f"{name} is True or False, not {flag!r}. Pass a dtype as dtype=.")


def checked_layout(layer: Module, batch_first: bool | None) -> bool:
    """`batch_first` has no default, since a wrong guess would give wrong numbers and no error."""
    if batch_first is None:
        raise TypeError(
            f"{type(layer).__name__} must be told which axis is time. Pass batch_first=True for "
            "(batch, time, features), or batch_first=False for (time, batch, features), which is "
            "what PyTorch assumes."
        )
    require_flags(batch_first=batch_first)
    return bool(batch_first)


# Values


def taken(data: Operand) -> Value:
    """A layer's input as a tensor or an array, in its own dtype. It may be a pandas object."""
    return operand(data) if isinstance(data, Tensor | list | tuple) else plain(data)


def converted(data: Operand, dtype: np.dtype[Any]) -> Value:
    """A layer's or a loss's input, in the dtype that it computes in."""
    x = data if isinstance(data, Tensor) else as_array(data)
    if x.dtype == dtype:
        return x
    if x.dtype.kind == "c" and dtype.kind != "c":
        raise TypeError(
            f"{caller('This function')} computes in {dtype}, which would drop the imaginary parts "
            f"of {x.dtype} data. Pass abs(z), or z.real and z.imag as separate features."
        )
    return cast(x, dtype)


def written_back(input: Operand, result: Value, inplace: bool) -> Value:
    """`result`. With `inplace`, as in PyTorch, the tensor that it came from takes its values."""
    if inplace and isinstance(input, Tensor):
        input[...] = result
    return result


# First weights. As in PyTorch, a layer makes its parameters and then calls `reset_parameters`.


def new_parameter(shape: int | Shape, dtype: DTypeLike | None) -> Parameter:
    return Parameter(np.zeros(shape, np.float32 if dtype is None else dtype), dtype=dtype)


def draw_uniform(parameters: Iterable[Parameter | None], bound: float) -> None:
    for parameter in parameters:
        if parameter is not None:
            parameter.assign((2 * uniform(parameter.shape) - 1) * bound)
