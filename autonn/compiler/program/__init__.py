"""What a trace records: NumPy calls and loops, as plain data that knows no processor.

instructions   the variables and the five kinds of instruction
recording      `Program`, which collects them
primitives     the functions, other than NumPy's, that a program calls
printer        shows a program as text
interpreter    runs a program with NumPy

>>> from autonn.compiler.program import Interpreter, Program
>>> data = np.array([3.0, 4.0])
>>> program = Program()
>>> x = program.input(data)
>>> squares = program.call(np.multiply, (x, x), {}, result=data * data)
>>> program.outputs = [program.call(np.sum, (squares,), {}, result=np.float64(25))]
>>> print(program)
def program(a: float64[2]):
    b: float64[2] = multiply(a, a)
    c: float64[] = sum(b)
    return c
>>> Interpreter(program).run(np.array([1.0, 2.0]))
(array(5.),)
"""

from autonn.compiler.program.instructions import (
    Call,
    Constant,
    Guard,
    HostCall,
    Instruction,
    Loop,
    Origin,
    Spec,
    Variable,
)
from autonn.compiler.program.interpreter import Interpreter, Mismatch
from autonn.compiler.program.primitives import PRIMITIVES, astype, with_items
from autonn.compiler.program.recording import Program

__all__ = [
    "PRIMITIVES",
    "Call",
    "Constant",
    "Guard",
    "HostCall",
    "Instruction",
    "Interpreter",
    "Loop",
    "Mismatch",
    "Origin",
    "Program",
    "Spec",
    "Variable",
    "astype",
    "with_items",
]
