"""From a graph to steps, and to a place in memory for each result.

fuse        groups instructions into steps, each of which becomes one kernel
workspace   places the results that only the program itself needs
bodies      does both for the bodies of loops
"""
