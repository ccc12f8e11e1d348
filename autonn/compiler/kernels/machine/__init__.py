"""What the other parts know of LLVM and of the processor.

builder       writes LLVM IR as text
scalar_math   writes the elementwise functions, such as exp
native        compiles that text, and says what processor this is
cache         keeps the machine code on disk, for other processes
tiling        says how much of a product fits in its registers
threads       share large kernels among its cores
"""
