"""From NumPy calls to machine code. docs/kernels.md follows them through these files:

lowering       turns calls into the instructions of a `program`, with `primitives` and `moves`
calls          runs in Python what has no kernel
instructions   and `indexing` lay results out in memory
contract       plans products, with `tiling`
fuse           groups instructions into kernels, and `memory` places their results
emit           writes each `kernel` as LLVM IR: `loops`, `products` and `scalar_math`, by `builder`
native         compiles that, and `runtime` and `threads` run it
"""
