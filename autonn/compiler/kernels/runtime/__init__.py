"""Running a compiled program.

frames         says which slot holds each array during a run
plans          lists the steps in a table
driver         is the machine code that goes through that table
python_steps   is what Python does in between
repeater       makes many runs in one call
"""

from autonn.compiler.kernels.runtime.driver import word_check

__all__ = ["word_check"]
