"""The compiler. docs/compiler.md follows one call through these files:

compiled     keeps the programs of a function, and records a new one when none fits
record       takes a first call through all that follows
trace        runs the function on stand-ins, with `arguments`, `shadows` and `primitives`
watch        finds the Python state that it read, which `state` turns into checks
fuse         groups the instructions of `program` into kernels
emit         writes them as LLVM IR, with `loops`, `products` and `scalar_math`
native       makes machine code of that, callable from Python
replay       writes the Python that checks, runs and commits one call, with `results`
"""

from autonn.compiler.compiled import jit
from autonn.compiler.errors import TraceError

__all__ = ["TraceError", "jit"]
