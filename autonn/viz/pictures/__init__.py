"""`draw`, `draw_network` and `explore`: pictures of a graph and of a model."""
