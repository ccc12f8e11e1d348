"""From a program to machine code. docs/kernels.md follows it through these files:

lowering       turns calls into the instructions of a `program`, with `primitives` and `moves`
calls          runs in Python what has no kernel
instructions   and `indexing` lay results out in memory
contract       plans products, with `tiling`
fuse           groups instructions into kernels, and `memory` places their results
emit           writes each `kernel` as LLVM IR: `loops`, `products` and `scalar_math`, by `builder`
native         compiles that, and `runtime` and `threads` run it

Importing this package does not load LLVM, which is slow and may be missing.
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
