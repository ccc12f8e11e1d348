"""The built-in ops. Importing them fills the tables that `Tensor` dispatches through.

A rule calls only functions that have rules themselves, and never branches on a value. That lets
one rule run on plain arrays, on tensors, and on the stand-ins that `jit` compiles from.
"""

from autonn.ops import elementwise, index, linalg, queries, random, reduce, shape

__all__ = ["elementwise", "index", "linalg", "queries", "random", "reduce", "shape"]
