"""Showing a program as text that reads like Python. The text is for people, and is never run."""

from __future__ import annotations

import itertools
import string
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from autonn.compiler.program.instructions import (
    PYTHON_NUMBERS,
    Call,
    Constant,
    Guard,
    HostCall,
    Instruction,
    Loop,
    Spec,
    Variable,
)
from autonn.core.trees import map_leaves

if TYPE_CHECKING:
    from autonn.compiler.program.recording import Program


def show(program: Program) -> str:
    return "\n".join(_Printer().function("program", program))


class _Text(str):
    """A string that shows without quotes inside a list or a tuple."""

    __repr__ = str.__str__


def _letters() -> Iterator[str]:
    """a, b, ..., z, aa, ab, ..."""
    for length in itertools.count(1):
        yield from map("".join, itertools.product(string.ascii_lowercase, repeat=length))


class _Printer:
    def __init__(self) -> None:
        self.names: dict[Variable, str] = defaultdict(_letters().__next__)

    def function(self, name: str, program: Program) -> Iterator[str]:
        yield f"def {name}({self.declared(program.inputs)}):"
        for instruction in program.instructions:
            if isinstance(instruction, Loop):
                yield from (f"    {line}" for line in self.function("body", instruction.body))
            yield f"    {self.statement(instruction)}"
        yield f"    return {', '.join(self.names[x] for x in program.outputs) or '()'}"

    def declared(self, variables: Iterable[Variable]) -> str:
        return ", ".join(
            f"{self.names[x]}: {x.type.__name__ if x.type in PYTHON_NUMBERS else x.spec}"
            for x in variables
        )

    def statement(self, instruction: Instruction) -> str:
        text, origin = self.expression(instruction), instruction.origin
        if instruction.results:
            text = f"{self.declared(instruction.results)} = {text}"
        if origin.op:
            text += f"  # {'gradient of ' * origin.is_gradient}{origin.op.name}"
        return text

    def expression(self, instruction: Instruction) -> str:
        match instruction:
            case Constant(data=data):
                return self.leaf(data)
            case Call(name=name, args=args, kwargs=kwargs):
                return self.call(name, *args, **kwargs)
            case HostCall(name=name, args=args):
                return f"host {self.call(name, *args)}"
            case Guard(operands=[condition], expected=expected):
                return f"guard {'' if expected else 'not '}{self.names[condition]}"
            case Loop(carry=carry, xs=xs, length=length, reverse=reverse):
                options = {"carry": list(carry), "xs": list(xs), "length": length}
                return self.call("loop", _Text("body"), **options, reverse=reverse)
        raise TypeError(f"{instruction} is not an instruction.")

    def call(self, name: str, /, *args: object, **kwargs: object) -> str:
        texts = [repr(map_leaves(self.leaf, x)) for x in args]
        texts += [f"{key}={map_leaves(self.leaf, x)!r}" for key, x in kwargs.items()]
        return f"{name}({', '.join(texts)})"

    def leaf(self, leaf: object) -> _Text:
        match leaf:
            case Variable():
                return _Text(self.names[leaf])
            case np.ndarray() if leaf.ndim:
                return _Text(f"<{Spec(leaf.shape, leaf.dtype)}>")
            case np.ndarray() | np.generic() | np.dtype() | _Text():
                return _Text(leaf)
            case int() | float() | complex() | str() | slice() | range() | None:
                return _Text(repr(leaf))
        if leaf is ...:
            return _Text("...")
        return _Text(getattr(leaf, "__name__", f"<{type(leaf).__name__}>"))
