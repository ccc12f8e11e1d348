"""The parts of a program: variables, and the instructions that read and make them.

A variable is assigned once and never changes, so no instruction writes into its operands.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from autonn.core.op import Op
from autonn.core.types import Array, Params, Shape

if TYPE_CHECKING:
    from autonn.compiler.program.recording import Program

# What a variable holds while a program runs.
Data: TypeAlias = Array | np.generic | complex

PYTHON_NUMBERS = (float, int, bool, complex)


class Spec(NamedTuple):
    """The shape and the dtype of an array."""

    shape: Shape
    dtype: np.dtype[Any]

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


@dataclass(eq=False, slots=True, repr=False)
class Variable:
    """An array or a number that the program will hold. Its shape and dtype are fixed."""

    shape: Shape
    dtype: np.dtype[Any]
    # ndarray, a NumPy scalar type or a Python number type. NumPy treats the three differently:
    # a Python float times a float32 array is float32, for example.
    type: type = np.ndarray
    source: Instruction | None = None  # an input has none
    is_frozen: bool = False  # for an input: nobody can change its array, even after the run

    @staticmethod
    def like(example: Data) -> Variable:
        array = np.asarray(example)
        kind = np.ndarray if isinstance(example, np.ndarray) else type(example)
        dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
        return Variable(array.shape, dtype, kind)

    @property
    def spec(self) -> Spec:
        return Spec(self.shape, self.dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def typed(self, array: Array) -> Any:
        """`array` as this variable's type."""
        if self.type is np.ndarray:
            return array
        return array.item() if self.type in PYTHON_NUMBERS else array[()]

    def __repr__(self) -> str:
        return f"<Variable {self.spec}>"


@dataclass(eq=False, slots=True)
class Origin:
    """Where instructions come from. All those of one application of an op share one `Origin`."""

    line: tuple[str, int] | None = None  # the user's file, and the line in it
    op: Op | None = None
    params: Params = field(default_factory=dict)
    operands: tuple[object, ...] = ()  # the op's, each a variable or a constant
    is_gradient: bool = False  # whether a rule of the op was running, and not its forward function
    results: tuple[object, ...] = ()


@dataclass(eq=False, slots=True)
class Instruction:
    operands: tuple[Variable, ...]
    results: tuple[Variable, ...]
    origin: Origin


@dataclass(eq=False, slots=True)
class Constant(Instruction):
    """A known array, as a variable. A call holds its constant arguments itself."""

    data: Array


@dataclass(eq=False, slots=True)
class Call(Instruction):
    """`returned = function(*args, **kwargs)`. All three are trees that may hold variables."""

    name: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: Params
    returned: object
    has_effects: bool  # whether it is the user's code, which may do anything with its operands


@dataclass(eq=False, slots=True)
class HostCall(Instruction):
    """A Python function that gives a new value in every run, such as a random draw, or None."""

    name: str
    function: Callable[..., Any]
    args: tuple[object, ...]


@dataclass(eq=False, slots=True)
class Guard(Instruction):
    """A branch on a value. The rest of the program holds only if its operand is as `expected`."""

    expected: bool
    reason: str  # what to report if it is not


@dataclass(eq=False, slots=True)
class Loop(Instruction):
    """Runs `body` once for each row of `xs`, and hands `carry` from each pass to the next.

    The body's inputs are the carry and then one row of each of `xs`. Its outputs are the new carry
    and then a row of each stacked result. The loop's results are the last carry and those stacks.
    """

    body: Program
    carry: tuple[Variable, ...]
    xs: tuple[Variable, ...]
    captured: tuple[Variable, ...]  # the variables from outside that the body reads
    length: int
    reverse: bool

    def closed_body(self) -> Program:
        """The body as a program of its own, with the captured variables as further inputs."""
        return replace(self.body, inputs=[*self.body.inputs, *self.captured])

    def as_program(self) -> Program:
        """A program of this loop alone, whose inputs are the loop's operands."""
        return type(self.body)(list(self.operands), [self], list(self.results))
