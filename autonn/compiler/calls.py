"""Steps of a program that run in Python, between its kernels."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from autonn.compiler.errors import TraceError
from autonn.compiler.program import Spec
from autonn.core.values import leaves, map_leaves


def is_array(thing: Any) -> bool:
    return isinstance(thing, np.ndarray | np.generic)


def describe(results: list[Any]) -> list[Any]:
    """What must be the same in every run. A slice in an index, say, stands for itself."""
    return [Spec(leaf.shape, leaf.dtype) if is_array(leaf) else leaf for leaf in results]


@dataclass(frozen=True)
class Slot:
    """Where an operand goes among the arguments of a call."""

    is_scalar: bool


@dataclass(eq=False)
class Call:
    """A NumPy function or an op for which there is no kernel."""

    name: str
    function: Callable[..., Any]
    arguments: Any  # (args, kwargs), with a Slot for each operand
    specs: list[Any]  # of its results, which later kernels rely on
    line: str

    @property
    def is_pure(self) -> bool:
        return isinstance(self.function, np.ufunc)

    def run(self, *operands: Any) -> list[Any]:
        remaining = iter(operands)

        def fill(leaf: Any) -> Any:
            if type(leaf) is not Slot:
                return leaf
            operand = next(remaining)
            return operand[()] if leaf.is_scalar and type(operand) is np.ndarray else operand

        args, kwargs = map_leaves(fill, self.arguments)
        returned = leaves(self.function(*args, **kwargs))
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
    is_pure = False
