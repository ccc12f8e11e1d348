"""`draw_network`: a model as its neurons, or as the block diagram that a paper would print."""
