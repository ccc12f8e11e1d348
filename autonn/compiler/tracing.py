"""`trace`: the program of one call, for other readers than the kernels."""

from collections.abc import Callable, Iterator

import numpy as np

from autonn.compiler import frontend
from autonn.compiler.errors import Line, Obstacle, TraceError
from autonn.compiler.frontend.one_trace import one_trace
from autonn.compiler.program import (
    Call,
    Constant,
    Guard,
    HostCall,
    Interpreter,
    Loop,
    Origin,
    Program,
)
from autonn.core.types import Array
from autonn.core.values import snapshot


def trace(function: Callable[..., object], *arrays: Array) -> Program:
    """Call `function` on `arrays`, and return what it computes as a program of NumPy calls.

    The program's inputs are the arrays, and its outputs are the leaves of the result. Whatever else
    the function reads, such as weights, is a constant. This raises `TraceError` if the program
    would not hold for all data of these shapes, as after a branch on a value or a random draw.

    >>> from autonn.compiler import trace
    >>> w = an.Parameter([1.0, 2.0])
    >>> print(trace(lambda x: np.tanh(w * x), np.ones(2)))
    def program(a: float64[2]):
        b: float64[2] = <float64[2]>
        c: float64[2] = copy(a, 'K')
        d: float64[2] = multiply(b, c)  # hadamard
        e: float64[2] = tanh(d)  # tanh
        return e
    """
    traced = frontend.TracedCall(function, frontend.History(), Interpreter, is_strict=True)
    copies = [np.array(array) for array in arrays]  # so that each is an input of its own
    try:
        while not one_trace.begin(traced.stop):
            if not one_trace.wait():
                raise TraceError(f"{traced.name} cannot be traced while another function is.")
        traced.run(tuple(copies), {})
        traced.keep_as_plain()
    finally:
        one_trace.end()
    program = traced.trace.program
    if obstacle := traced.obstacle or next(_obstacles(program), None):
        raise obstacle.error(traced.name)
    if not traced.results or traced.results.returned is None:
        raise TraceError(f"{traced.name} must return tensors or arrays, alone or in containers.")
    by_data = {id(data): variable for variable, (_, data) in traced.trace.inputs.items()}
    program.inputs = [by_data[id(array)] for array in copies]
    program.outputs = traced.results.returned
    for variable, (_, data) in traced.trace.inputs.items():
        if variable not in program.inputs:
            variable.source = Constant((), (variable,), Origin(), snapshot(data))
            program.instructions.insert(0, variable.source)
    return program


def _obstacles(program: Program) -> Iterator[Obstacle]:
    for instruction in program.instructions:
        line = instruction.origin.line and Line(*instruction.origin.line)
        match instruction:
            case Guard():
                yield Obstacle("branches on a value", "Choose with np.where", line)
            case HostCall():
                yield Obstacle("draws random numbers", "Pass them in, or use eval mode", line)
            case Call(has_effects=True, name=name):
                yield Obstacle(f"runs {name} in Python", "Write it in NumPy functions", line)
            case Loop(body=body):
                yield from _obstacles(body)
