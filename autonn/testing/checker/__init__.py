"""The gradient checker. Read it in this order:

functions    `gradcheck`: finds the inputs and parameters, and swaps them to float64
subject      treats a function, or one op of its graph, as a map from a vector to a vector
search       compares its gradient with finite differences, and narrows a fault to one element
kinks        finds the points that have no single slope, and judges a gradient there
examine      does both for one subject
decide       examines each op and the whole function, and gives the verdict

These word a failure:

blame        where the fault is
causes       which common mistake would explain it
crashes      a rule that raises
"""
