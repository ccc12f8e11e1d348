"""`draw`, `draw_network` and `explore`: pictures of a graph and of a model.

`view` chooses the boxes and arrows, and `labels`, `gauge` and `captions` fill them. `placement`
groups boxes into tiles, `row` has Graphviz place a row of tiles, and `layout` wraps the rows.
`painting` writes the DOT. `networks` and `page` use the same views and layouts.
"""
