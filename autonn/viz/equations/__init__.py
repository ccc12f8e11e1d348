"""`explain`: the forward and the backward pass as equations, in text and in LaTeX."""
