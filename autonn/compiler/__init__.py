"""The compiler. docs/compiler.md and docs/kernels.md follow one call through these files:

compiled   keeps the programs of a function, and records a new one when none fits
record     takes a first call through all that follows
trace      records NumPy calls on `traced` arrays, with `operands` and `calls`; `tracer` adds ops
shadows    finds the tensors that the function reads and writes
watch      sees its code run, and by its `origins` follows that or checks it for the `unrepeatable`
state      finds the `places` that this code can reach: globals, cells, attributes and items
binder     makes each place an input or else one of the `facts`, going by its `history`
proxies    stand for numbers and tables, and write the `prelude` of a run into its `source`
bytecode   and `understudies` replace the functions that would miss a stand-in or act only once
results    rebuilds what the function returned and changed, with `graphs`
lowering   turns NumPy calls into the instructions of `program`, with `primitives` and `moves`
fuse       groups those into kernels, and `memory` places their results
emit       writes the kernels as LLVM IR, which `native` compiles and `runtime` runs
replay     writes the Python that checks, runs and commits one call, and `repeat` many

A trace is the one call that is recorded, and a run is any call of the program. In a trace, a
stand-in takes the place of what may differ between runs. To pin it is to make it a constant after
all, which each run then checks. A run whose checks fail returns a `Miss`.
"""

from autonn.compiler.compiled import jit
from autonn.compiler.errors import TraceError

__all__ = ["TraceError", "jit"]
