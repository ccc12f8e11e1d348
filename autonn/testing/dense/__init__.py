"""Checks that rest on the four equations.

estimates    the equations and finite differences, each with how wrong it may be
reading      finds the dense layers and the cost in a model's graph
three_way    `check_equations`: the engine beside those two methods
by_hand      `check_backprop`: a student's own numbers beside the equations
"""
