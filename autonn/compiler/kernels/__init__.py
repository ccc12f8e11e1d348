"""From a program to machine code. docs/kernels.md follows it through these parts:

lowering     turns the program's calls into a `graph` of simple instructions
planning     groups those into steps, and gives their results places in memory
codegen      writes a kernel for each step, as LLVM IR
machine      is what all of them know of LLVM and the processor
runtime      runs the steps, in `buffers` that a function's programs share
executable   takes a program through all of that

`loading` finds out whether machine code can run here, and `internals` holds all that relies on the
inside of CPython and NumPy. Importing this package does not load LLVM, which is slow to import and
may be missing.
"""

from typing import TYPE_CHECKING

from autonn.compiler.kernels.buffers import Memory
from autonn.compiler.kernels.loading import Unavailable, start
from autonn.compiler.program import Program

if TYPE_CHECKING:
    from autonn.compiler.kernels.executable import Executable

__all__ = ["Memory", "Unavailable", "compile_program", "start"]


def compile_program(program: Program, memory: Memory | None = None) -> "Executable":
    """Machine code for `program`. Programs with the same `memory` share their buffers.

    Raises `Unavailable` if machine code cannot run in this process.
    """
    start()
    from autonn.compiler.kernels.executable import Executable

    return Executable(program, memory or Memory())
