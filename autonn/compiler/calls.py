"""Steps of a program that run in Python, between its kernels."""

import contextvars
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from autonn.compiler.errors import TraceError
from autonn.compiler.program import Spec
from autonn.core.values import leaves, map_leaves


def _error_settings() -> contextvars.ContextVar[Any]:
    np.seterr(**np.geterr())
    return next(iter(contextvars.copy_context()))


# Where NumPy keeps what `np.errstate` has set. Reading it is forty times quicker than np.geterr().
ERROR_SETTINGS = contextvars.Context().run(_error_settings)


def is_array(thing: Any) -> bool:
    return isinstance(thing, np.ndarray | np.generic)


def is_numeric_array(thing: Any) -> bool:
    return type(thing) in (np.ndarray, np.memmap) and thing.dtype.kind in "fiubc"


def describe(results: list[Any]) -> list[Any]:
    """What must be the same in every run. A slice in an index, say, stands for itself."""
    return [Spec(leaf.shape, leaf.dtype) if is_array(leaf) else leaf for leaf in results]


class Slot:
    """Where an operand goes among the arguments of a call."""

    def __init__(self, kind: Any) -> None:
        self.kind = kind  # of array, NumPy scalar or Python number

    def fill(self, operand: Any) -> Any:
        return operand if issubclass(self.kind, np.ndarray) else self.kind(operand)


@dataclass(eq=False)
class Call:
    """A NumPy function or an op for which there is no kernel."""

    name: str
    function: Callable[..., Any]
    arguments: Any  # (args, kwargs), with a Slot for each operand
    specs: list[Any]  # of its results, which later kernels rely on
    line: str
    errors: Any = None  # what `np.errstate` had set, if that matters
    is_repeatable: bool = True  # whether the same operands are sure to give the same results

    @property
    def is_pure(self) -> bool:
        return isinstance(self.function, np.ufunc) and not self.errors

    def run(self, *operands: Any) -> list[Any]:
        remaining = iter(operands)

        def fill(leaf: Any) -> Any:
            return leaf.fill(next(remaining)) if type(leaf) is Slot else leaf

        args, kwargs = map_leaves(fill, self.arguments)
        function = np.errstate(**self.errors)(self.function) if self.errors else self.function
        returned = leaves(function(*args, **kwargs))
        # Any function but a ufunc might return a view of memory that the program will reuse.
        results = [
            np.array(result, order="C", copy=None if self.is_pure else True)
            for result in filter(is_array, returned)
        ]
        specs = describe(returned)
        if specs != self.specs:
            raise TraceError(
                f"The result of {self.name} depends on the data for its shape or dtype: it was "
                f"{', '.join(map(str, self.specs))} and is now {', '.join(map(str, specs))}. "
                f"Multiply by a mask in place of selecting, or do this outside jit.{self.line}"
            )
        for result in results:
            result.setflags(write=False)
        return results


@dataclass(eq=False)
class HostInput:
    """A function that supplies a new value to every run, such as a rate or a random draw."""

    name: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    first: Any  # what it gave to the trace, which the first run uses again
    is_pure = is_repeatable = False
