"""Recording one call, and all that it depends on. docs/compiler.md follows it through these files:

trace      records NumPy calls on `traced` arrays and their `operands`; `tracer` adds ops
shadows    finds the tensors that the function reads and writes
watch      sees its code run, and follows that or checks it for the `unrepeatable`
state      finds the `places` that this code can reach: globals, cells, attributes and items
binder     makes each place an input, or else one of the `facts` that a run checks
proxies    stand for numbers and tables, and write the `prelude` of a run
bytecode   and `understudies` replace the functions that would miss a stand-in or act only once
results    rebuilds what the function returned and changed, with `graphs`
"""
