"""Steps of a program that run in Python, between its kernels."""

import contextvars
from collections.abc import Callable
from typing import Any

import numpy as np

from autonn.compiler.errors import TraceError, user_line
from autonn.compiler.kernels.program import Spec
from autonn.core.trees import leaves, map_leaves


def _error_settings() -> contextvars.ContextVar[Any]:
    np.seterr(**np.geterr())
    return next(iter(contextvars.copy_context()))


# Where NumPy keeps what `np.errstate` has set. Reading it is forty times quicker than np.geterr().
ERROR_SETTINGS = contextvars.Context().run(_error_settings)


def is_array(thing: Any) -> bool:
    return isinstance(thing, np.ndarray | np.generic)


def is_numeric_array(thing: Any) -> bool:
    return type(thing) in (np.ndarray, np.memmap) and thing.dtype.kind in "fiubc"


def _describe(results: list[Any]) -> list[Any]:
    """What must be the same in every run. A slice in an index, say, stands for itself."""
    return [Spec(leaf.shape, leaf.dtype) if is_array(leaf) else leaf for leaf in results]


class Slot:
    """Where an operand goes among the arguments of a call."""

    def __init__(self, kind: Any) -> None:
        self.kind = kind  # of array, NumPy scalar or Python number

    def fill(self, operand: Any) -> Any:
        return operand if issubclass(self.kind, np.ndarray) else self.kind(operand)


class Call:
    """A NumPy function or an op for which there is no kernel."""

    is_host = False

    def __init__(
        self, name: str, function: Any, arguments: Any, result: Any, is_repeatable: bool
    ) -> None:
        self.name, self.function, self.line = name, function, user_line()
        self.arguments = arguments  # (args, kwargs), with a Slot for each operand
        self.specs = _describe(leaves(result))  # which later kernels rely on
        self.is_repeatable = is_repeatable  # whether the same operands give the same results
        self.is_pure = isinstance(function, np.ufunc)

    def run(self, *operands: Any) -> list[Any]:
        remaining = iter(operands)

        def fill(leaf: Any) -> Any:
            return leaf.fill(next(remaining)) if type(leaf) is Slot else leaf

        args, kwargs = map_leaves(fill, self.arguments)
        returned = leaves(self.function(*args, **kwargs))
        # Any function but a ufunc might return a view of memory that the program will reuse.
        results = [
            np.array(result, order="C", copy=None if self.is_pure else True)
            for result in filter(is_array, returned)
        ]
        specs = _describe(returned)
        if specs != self.specs:
            raise TraceError(
                f"The result of {self.name} depends on the data for its shape or dtype: it was "
                f"{', '.join(map(str, self.specs))} and is now {', '.join(map(str, specs))}. "
                f"Multiply by a mask in place of selecting, or do this outside jit.{self.line}"
            )
        for result in results:
            result.setflags(write=False)
        return results


class HostInput:
    """A function that supplies a new value to every run, such as a rate or a random draw."""

    is_pure = is_repeatable = False
    is_host = True

    def __init__(self, name: str, function: Callable[..., Any], args: Any, first: Any) -> None:
        self.name, self.function, self.args = name, function, args
        self.first = first  # what it gave to the trace

    def in_first_run(self, *args: Any) -> Any:
        """A draw has been made for the trace already, but an assignment has been undone."""
        return self.function(*args) if self.name == "assign" else self.first
