"""Turning a program into a graph of simple instructions.

calls            goes through the program, and looks each function up in the `registry`
arithmetic       lowers elementwise functions, reductions and products
moves            lowers views, indexing, joining and padding
windows          lowers the sliding windows of pooling
convolution      lowers convolutions, and `winograd` is a quicker form for some
linear_algebra   lowers `np.linalg`, and `running_totals` lowers cumsum

Those build on these:

layout           adds the basic instructions, and chooses each result's order in memory
indexing         reads and writes by index
contract         plans a product
scans            makes one instruction of a loop
"""
