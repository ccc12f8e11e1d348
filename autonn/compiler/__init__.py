"""The compiler. `tracing` records what one call does, and `kernels` makes machine code of that.

compiled   keeps the programs of a function, and records a new one when none fits
record     takes a first call through `tracing`, `kernels` and `replay`
replay     writes the Python that checks, runs and commits one call, and `repeat` many
source     holds such Python while it is written
history    remembers what has changed between the traces of a function
origins    tells the user's code from a library's, so that `errors` can name the user's line

A trace is the one call that is recorded, and a run is any call of the program. In a trace, a
stand-in takes the place of what may differ between runs. To pin it is to make it a constant after
all, which each run then checks. A run whose checks fail returns a `Miss`.
"""

from autonn.compiler.compiled import jit
from autonn.compiler.errors import TraceError

__all__ = ["TraceError", "jit"]
