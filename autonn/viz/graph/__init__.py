"""Reading a recorded graph: its nodes, their names, and the module calls and loops they form."""
