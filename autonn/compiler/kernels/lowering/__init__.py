"""Turning a program into a graph of simple instructions.

calls            goes through the program, and looks each function up in the `registry`
arithmetic       lowers elementwise functions, reductions and products
moves            lowers views, indexing, joining and padding
linear_algebra   lowers `np.linalg`, and `running_totals` lowers cumsum

Those four build on these:

layout           adds the basic instructions, and chooses each result's order in memory
indexing         reads and writes by index
contract         plans a product
scans            makes one instruction of a loop
"""
