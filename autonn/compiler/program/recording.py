"""A program, and the methods that append instructions to it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from autonn.compiler.program.instructions import (
    PYTHON_NUMBERS,
    Call,
    Constant,
    Data,
    Guard,
    HostCall,
    Instruction,
    Loop,
    Origin,
    Variable,
)
from autonn.compiler.program.printer import show
from autonn.core.trees import map_leaves
from autonn.core.types import Params


@dataclass(eq=False, repr=False)
class Program:
    """Instructions in the order in which they run. Each new one is marked with `origin`."""

    inputs: list[Variable] = field(default_factory=list)
    instructions: list[Instruction] = field(default_factory=list)
    outputs: list[Variable] = field(default_factory=list)
    origin: Origin = field(default_factory=Origin)
    # The positions of outputs that the caller would otherwise copy. Where a run can, it gives these
    # as writable arrays that share no memory. The caller must hand on only views of them.
    writable: set[int] = field(default_factory=set)

    def __str__(self) -> str:
        return show(self)

    def input(self, example: Data, is_frozen: bool = False) -> Variable:
        """A new input, with the type, shape and dtype of `example`."""
        variable = Variable.like(example)
        variable.is_frozen = is_frozen
        self.inputs.append(variable)
        return variable

    def constant(self, data: Data) -> Variable:
        variable = Variable.like(data)
        array = np.array(data, variable.dtype, order="C")
        array.setflags(write=False)
        self._append(Constant((), (variable,), self.origin, array))
        return variable

    def call(
        self,
        function: Callable[..., Any],
        args: Sequence[object],
        kwargs: Params,
        result: object,
        *,
        name: str | None = None,
        has_effects: bool = False,
    ) -> Any:
        """Record a call that gave `result`. Returns that, with variables in place of its arrays."""
        operands: list[Variable] = []
        results: list[Variable] = []

        def argument(leaf: object) -> object:
            if type(leaf) is Variable:
                operands.append(leaf)
            return leaf.copy() if isinstance(leaf, np.ndarray) else leaf  # it may change later

        def variable(leaf: Any) -> object:
            is_array = isinstance(leaf, np.ndarray | np.generic)
            if not (is_array or type(result) in PYTHON_NUMBERS):
                return leaf
            results.append(Variable.like(leaf))
            return results[-1]

        args = tuple([map_leaves(argument, x) for x in args])
        kwargs = map_leaves(argument, kwargs) if kwargs else {}
        returned = map_leaves(variable, result)
        call = name or _name_of(function), function, args, kwargs, returned, has_effects
        self._append(Call(tuple(operands), tuple(results), self.origin, *call))
        return returned

    def host_call(
        self, function: Callable[..., Any], args: Sequence[object], result: Data | None
    ) -> Variable | None:
        """Record a function to call afresh in each run. `result` is what it gave this time."""
        results = () if result is None else (Variable.like(result),)
        self._append(HostCall((), results, self.origin, _name_of(function), function, tuple(args)))
        return results[0] if results else None

    def guard(self, condition: Variable, expected: bool, reason: str) -> None:
        """Record that the function branched on `condition`, which has one element."""
        self._append(Guard((condition,), (), self.origin, expected, reason))

    def loop(
        self,
        body: Program,
        carry: Sequence[Variable],
        xs: Sequence[Variable],
        length: int,
        reverse: bool = False,
    ) -> tuple[list[Variable], list[Variable]]:
        """Record a `Loop`. Returns the last carry and the stacked outputs."""
        _require_fit(body, carry, xs, length)
        last = [Variable(x.shape, x.dtype, x.type) for x in body.inputs[: len(carry)]]
        stacks = [Variable((length, *y.shape), y.dtype) for y in body.outputs[len(carry) :]]
        captured = body.free_variables()
        operands = tuple(dict.fromkeys([*carry, *xs, *captured]))
        loop = body, tuple(carry), tuple(xs), captured, length, reverse
        self._append(Loop(operands, (*last, *stacks), self.origin, *loop))
        return last, stacks

    def free_variables(self) -> tuple[Variable, ...]:
        """The variables of enclosing programs that this one reads."""
        own = {*self.inputs, *(x for step in self.instructions for x in step.results)}
        read = [*(x for step in self.instructions for x in step.operands), *self.outputs]
        return tuple(x for x in dict.fromkeys(read) if x not in own)

    def _append(self, instruction: Instruction) -> None:
        for variable in instruction.results:
            variable.source = instruction
        self.instructions.append(instruction)


def _name_of(function: Callable[..., Any]) -> str:
    name = getattr(function, "__name__", type(function).__name__).strip("_")
    owner = getattr(function, "__self__", None)
    return f"{owner.__name__}.{name}" if isinstance(owner, np.ufunc) else name


def _require_fit(
    body: Program, carry: Sequence[Variable], xs: Sequence[Variable], length: int
) -> None:
    """Machine code trusts these shapes, and would read past the end of an array if one were off."""
    count = len(carry)
    given = [x.spec for x in (*carry, *xs)]
    taken = [x.spec for x in body.inputs[:count]]
    taken += [x.spec._replace(shape=(length, *x.shape)) for x in body.inputs[count:]]
    if given != taken or given[:count] != [x.spec for x in body.outputs[:count]]:
        raise ValueError(f"This body does not fit the carry {carry} and the rows of {xs}:\n{body}")
