"""An op that computes with another library, and differentiates by that library's rules.

It keeps nothing between the two passes. Its rule runs the function again, and then the library's
backward pass. That rule is a call of the same op, one order higher, so it has a rule too.
"""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from autonn.core.access import tracks, value_of
from autonn.core.op import Op
from autonn.core.tensor import Tensor
from autonn.core.trees import leaves, map_leaves
from autonn.core.types import Array, Operand, Value
from autonn.ops.checks import require
from autonn.ops.compose import plain
from autonn.ops.random import uniform
from autonn.testing.arguments import as_arrays, map_arrays
from autonn.testing.isolation import in_precision, is_inexact, precision_of
from autonn.testing.verdict import VERDICTS, ChangedInPlace, Inconclusive

Native: TypeAlias = Any  # an array of the other library, which we do not import


@dataclass(frozen=True)
class Slot:
    """Stands for an operand, among a call's arguments."""

    position: int


@dataclass(repr=False)
class Call:
    """How to use an op's operands: the arrays among the arguments, and then a random seed.

    With `inner`, it is the backward pass of that call. Its operands are those of `inner` and a g
    for each result. Its results are those of `inner` and a gradient for each wanted operand.
    """

    names: list[str | None]  # of the operands; None for those that the function may change
    wanted: list[int]  # the operands that get a gradient
    arguments: Any = None  # (args, kwargs, parameters), with a Slot for each array
    inner: Call | None = None
    results: Any = None  # nested as the function returned them; known once it has run

    def filled(self, operands: Sequence[Native]) -> Any:
        return map_leaves(lambda x: operands[x.position] if type(x) is Slot else x, self.arguments)

    def flattened(self, returned: object) -> list[Native]:
        # PyTorch has tuples of its own, such as the values and indices that `max` returns.
        returned = map_leaves(lambda x: tuple(x) if isinstance(x, tuple) else x, returned)
        self.results = map_leaves(lambda x: x if x is None else Slot(0), returned)
        return [result for result in leaves(returned) if result is not None]

    @property
    def first(self) -> Call:
        return self.inner.first if self.inner else self

    def __repr__(self) -> str:
        return f"backward of {self.inner}" if self.inner else "forward"


class Foreign(Op, ABC):
    """`function` takes and returns the other library's arrays. `source` is code that makes this."""

    def __init__(self, function: Callable[..., Any], name: str, source: str) -> None:
        if not callable(function):
            raise TypeError(f"Expected a function or a module, not {function!r}.")
        super().__init__(name, self._forward, backward=self._rule, complex=True)
        self.function, self.source = function, source
        self.__wrapped__: object = function  # whose signature says how many operands to draw

    # What each library supplies

    @abstractmethod
    def running(self, seed: int, precision: np.dtype[Any]) -> AbstractContextManager[object]:
        """Sets the library's precision and generator, and puts them back afterwards."""

    @abstractmethod
    def pull(
        self, call: Call, operands: list[Native], gs: list[Native]
    ) -> tuple[list[Native], list[Native]]:
        """The results of `call`, and the gradients of the wanted operands."""

    def to_native(self, array: Array) -> Native:
        return array

    def to_numpy(self, result: Native) -> Array:
        return np.array(result)

    def compute(self, args: list[Native], kwargs: dict[str, Native], _: dict[str, Native]) -> Any:
        return self.function(*args, **kwargs)

    def named_parameters(self) -> list[tuple[str, Tensor]]:
        return []

    # The op

    def __call__(self, *args: object, **kwargs: object) -> Any:
        operands: list[Value] = []
        names: list[str | None] = []

        def slot(data: Operand, name: str | None = None) -> Slot:
            operands.append(data if isinstance(data, Tensor) else plain(data))
            names.append(name)
            return Slot(len(operands) - 1)

        def positional(data: Operand, name: str) -> object:
            is_kept = isinstance(data, int | np.integer) or is_setting(self, data, args)
            return data if is_kept else slot(data, name)

        def keyword(data: object) -> object:
            if isinstance(data, np.ndarray):  # a constant, which follows the inputs' precision
                return slot(in_precision(data, precision))
            return slot(data) if isinstance(data, Tensor) else data

        inputs = map_arrays(positional, args)
        parameters = {name: slot(parameter) for name, parameter in self.named_parameters()}
        precision = precision_of(operands)
        arguments = inputs, map_leaves(keyword, kwargs), parameters
        wanted = [i for i, operand in enumerate(operands) if tracks(operand)]
        call = Call([*names, None], wanted, arguments)
        # With the seed as an operand, the rule can repeat the function's random draws.
        results = leaves(self.apply([*operands, uniform(())], {"call": call}))
        # A function that works only in float32 keeps that dtype in its own node, for the checker.
        results = [_in_precision(result, precision) for result in results]
        remaining = iter(results)
        return map_leaves(lambda x: x and next(remaining), call.results)

    def evaluate(self, call: Call, operands: list[Native]) -> list[Native]:
        """The results of `call`, in the library's own arrays."""
        if call.inner is None:
            return call.flattened(self.compute(*call.filled(operands)))
        count = len(call.inner.names)
        results, gradients = self.pull(call.inner, operands[:count], operands[count:])
        return [*results, *gradients]

    def _forward(self, *operands: Array, call: Call) -> Array | tuple[Array, ...]:
        arrays = [np.asarray(operand) for operand in operands]
        *inputs, seed = arrays[: len(call.first.names)]
        precision = precision_of(inputs)
        run = functools.partial(self._run, call, arrays, int(seed * 2**32))
        try:
            return run(precision)
        except VERDICTS:
            raise
        except Exception as error:
            try:  # the function may hold constants of the other precision
                return run(np.dtype(np.float32 if precision == np.float64 else np.float64))
            except Exception:
                raise error from error.__cause__

    def _run(
        self, call: Call, arrays: list[Array], seed: int, precision: np.dtype[Any]
    ) -> Array | tuple[Array, ...]:
        given = [in_precision(array, precision) for array in arrays]
        with self.running(seed, precision):
            copies = [array.copy() for array in given]
            results = list(
                map(self.to_numpy, self.evaluate(call, list(map(self.to_native, copies))))
            )
        for name, before, after in zip(call.names, given, copies, strict=True):
            if name and before.tobytes() != after.tobytes():
                raise ChangedInPlace(
                    f"The {'backward' if call.inner else 'forward'} pass of {self.name} changes "
                    f"{name} in place, which spoils it for its other users. Change a copy."
                )
        if not results:
            raise TypeError(f"{self.name} returned nothing. It must return its output.")
        return results[0] if len(results) == 1 else tuple(results)

    def _rule(self, g: Value, out: Value, *operands: Value, call: Call) -> list[Value | None]:
        gs = leaves(g)
        positions = range(len(operands), len(operands) + len(gs))
        wanted = [i for i, each in zip(positions, gs, strict=True) if is_inexact(each)]
        backward = Call([*call.names, *["g"] * len(gs)], call.wanted + wanted, inner=call)
        found = leaves(self.apply([*operands, *gs], {"call": backward}))
        for before, again in zip(leaves(out), found, strict=False):
            self._require_same(value_of(before), value_of(again))
        gradients = dict(zip(call.wanted, found[len(gs) :], strict=True))
        return [gradients.get(position) for position in range(len(operands))]

    def _require_same(self, before: Array, again: Array) -> None:
        change = np.sum(np.abs(1.0 * again - before))
        require(~(change > 1e-4 * np.sum(np.abs(1.0 * before)) + 1e-6), change, self._unrepeatable)

    def _unrepeatable(self, _: object) -> Exception:
        return Inconclusive(
            f"{self.name} gives different results for the same inputs. Draw random numbers from "
            "its library's global generator, or pass them in as an input."
        )


def is_setting(f: object, data: object, inputs: Sequence[object]) -> bool:
    """Whether `data` is a Python number, such as an eps, that reaches a foreign `f` as it is."""
    if not (isinstance(f, Foreign) and type(data) is float):
        return False
    return any(isinstance(x, np.ndarray) and is_inexact(x) for x in leaves(as_arrays(inputs)))


def name_of(function: object) -> str:
    function = function.func if isinstance(function, functools.partial) else function
    name = getattr(function, "__name__", type(function).__name__)
    return name if name.isidentifier() else "f"


def _in_precision(result: Value, precision: np.dtype[Any]) -> Value:
    dtype = in_precision(np.empty(0, result.dtype), precision).dtype
    return result if result.dtype == dtype else result.astype(dtype)
