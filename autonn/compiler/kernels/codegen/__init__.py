"""Writing a kernel for each step.

emit          chooses the kernels to write, and has LLVM compile them
kernel        is what all kinds share: nested loops over tiles
elementwise   writes fused loops, indexing and copies
products      writes matrix products and convolutions
matrices      writes solve, det and cholesky
registers     writes whole loops over small arrays
"""
