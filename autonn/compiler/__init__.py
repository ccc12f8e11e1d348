"""The compiler. docs/compiler.md follows one function through all of it.

frontend     runs a function once, to get a program, its guards and its effects
program      NumPy calls and loops as plain data, with a printer and an interpreter
kernels      turns a program into machine code

compiled     `jit`
dispatcher   keeps a function's programs, and decides when to trace it and when to run it plainly
shapes       says when a new shape has earned a program
report       the text of `.report()`
repeat       many training steps in one native call, for `fit`
tracing      `trace`, which gives a function's program to other readers
errors       why a call cannot be compiled
"""

from autonn.compiler.compiled import jit
from autonn.compiler.errors import TraceError
from autonn.compiler.tracing import trace

__all__ = ["TraceError", "jit", "trace"]
