"""Running a program with NumPy, one instruction at a time.

This defines what a program means. If the interpreter agrees with the plain function and machine
code does not, the fault is in the kernels. If the interpreter disagrees too, it is in the tracing.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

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
from autonn.compiler.program.recording import Program
from autonn.core.trees import leaves, map_leaves
from autonn.core.types import Array


class Mismatch(Exception):
    """The program does not fit this run. `run` returns this in place of the outputs.

    `instruction` is the guard that failed, or the call whose result had another shape. It is None
    if an input was wrong.
    """

    def __init__(self, reason: str, instruction: Instruction | None = None) -> None:
        super().__init__(reason)
        self.reason, self.instruction = reason, instruction


# Takes a program's inputs, and gives its outputs.
Runner: TypeAlias = Callable[..., tuple[Array, ...] | Mismatch]


class Interpreter:
    """Runs `program` as its machine code would, and has the same interface."""

    native_calls = 0

    def __init__(self, program: Program) -> None:
        self.program = program
        self.steps = list(_steps(program))

    def run(self, *inputs: object) -> tuple[Array, ...] | Mismatch:
        """The outputs, as read-only arrays in C order."""
        program = self.program
        conformed = conform(program.inputs, inputs)
        if isinstance(conformed, Mismatch):
            return conformed
        arrays = dict(zip(program.inputs, map(dense, conformed), strict=True))
        try:
            for instruction in program.instructions:
                results = _results(instruction, [arrays[x] for x in instruction.operands])
                arrays.update(zip(instruction.results, results, strict=True))
        except Mismatch as mismatch:
            return mismatch.with_traceback(None)
        return tuple(read_only(arrays[variable].copy()) for variable in program.outputs)

    def repeater(self, carried: dict[int, int], collected: Sequence[int]) -> None:
        """Only machine code gains from making many runs in one call."""


def conform(variables: Sequence[Variable], inputs: Sequence[object]) -> list[Array] | Mismatch:
    """The inputs as arrays, if each has the shape and the dtype of its variable."""
    arrays = []
    for variable, given in zip(variables, inputs, strict=True):
        is_array = type(given) in (np.ndarray, np.memmap) or isinstance(given, np.generic)
        if not (is_array or type(given) is variable.type):
            expected = variable.spec if variable.type is np.ndarray else variable.type.__name__
            return _changed(variable.is_frozen, expected, type(given).__name__)
        array = np.asarray(given)
        found = Spec(array.shape, array.dtype.newbyteorder("="))
        if found != variable.spec:
            return _changed(variable.is_frozen, variable.spec, found)
        arrays.append(array)
    return arrays


@functools.lru_cache  # the short last batch of every epoch comes here, and naming a dtype is slow
def _changed(is_frozen: bool, old: Spec | str, new: Spec | str) -> Mismatch:
    return Mismatch(f"{'a tensor' if is_frozen else 'an argument'} changed from {old} to {new}")


def dense(array: Array) -> Array:
    """`array` in C order, aligned, and in native byte order."""
    if array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative:
        return array
    return read_only(array.astype(array.dtype.newbyteorder("="), order="C"))


def read_only(array: Array) -> Array:
    array.setflags(write=False)
    return array


def run_call(call: Call, operands: Sequence[Array]) -> list[Array]:
    """Make a call with these arrays as its operands. Returns an array for each of its results."""
    if call.has_effects:  # it may keep them
        operands = [array.copy() for array in operands]
    remaining = iter(operands)

    def filled(leaf: object) -> object:
        return leaf.typed(next(remaining)) if type(leaf) is Variable else leaf

    args, kwargs = map_leaves(filled, (call.args, call.kwargs))
    with np.errstate(all="ignore"):  # kernels give NaN and inf silently too
        returned = leaves(call.function(*args, **kwargs))
    recorded = leaves(call.returned)
    if len(returned) != len(recorded) or not all(map(_fits, recorded, returned)):
        was, now = (", ".join(map(_described, side)) for side in (recorded, returned))
        raise Mismatch(f"the result of {call.name} changed from {was} to {now}", call)
    return [np.asarray(x) for x, y in zip(returned, recorded, strict=True) if type(y) is Variable]


def _fits(recorded: object, found: Any) -> bool:
    if type(recorded) is not Variable:  # such as a slice in an index
        return type(found) is type(recorded) and found == recorded
    if type(found) in PYTHON_NUMBERS:
        found = np.asarray(found)
    is_array = isinstance(found, np.ndarray | np.generic)
    return is_array and (found.shape, found.dtype) == (recorded.shape, recorded.dtype)


def _described(leaf: object) -> str:
    is_array = isinstance(leaf, Variable | np.ndarray | np.generic)
    return str(Spec(leaf.shape, leaf.dtype) if is_array else leaf)  # type: ignore[attr-defined]


def run_loop(loop: Loop, operands: Sequence[Array], run_body: Runner | None = None) -> list[Array]:
    """The results of `loop`. `run_body` runs its `closed_body()`, and is by default interpreted."""
    run_body = run_body or Interpreter(loop.closed_body()).run
    arrays = dict(zip(loop.operands, operands, strict=True))
    carry, captured = [arrays[x] for x in loop.carry], [arrays[x] for x in loop.captured]
    stacks = [np.empty(y.shape, y.dtype) for y in loop.results[len(carry) :]]
    for row in range(loop.length)[:: -1 if loop.reverse else 1]:
        outputs = run_body(*carry, *[arrays[x][row, ...] for x in loop.xs], *captured)
        if isinstance(outputs, Mismatch):
            raise outputs
        carry = list(outputs[: len(carry)])
        for stack, output in zip(stacks, outputs[len(carry) :], strict=True):
            stack[row] = output
    return carry + stacks


def _results(instruction: Instruction, operands: list[Array]) -> Sequence[Array]:
    match instruction:
        case Constant():
            return [instruction.data]
        case Call():
            return run_call(instruction, operands)
        case HostCall():
            drawn = instruction.function(*instruction.args)
            return [np.array(drawn, x.dtype).reshape(x.shape) for x in instruction.results]
        case Guard() if bool(operands[0]) != instruction.expected:
            raise Mismatch(instruction.reason, instruction)
        case Loop():
            return run_loop(instruction, operands)
    return []


def _steps(program: Program) -> Iterator[tuple[str, str]]:
    for instruction in program.instructions:
        if isinstance(instruction, Loop):
            yield from _steps(instruction.body)
        elif isinstance(instruction, Call | HostCall):
            yield "numpy" if isinstance(instruction, Call) else "host", instruction.name
