"""Pictures, equations and reports that show what a backward pass does.

`recorded` reads a graph, `origins` and `names` name its nodes, and `outline` folds it. From there,
`graph` draws: `view` chooses boxes, `labels` fills them, `grid` and `layout` place them, and
`painting` writes the DOT. `explanation` prints `equations`, which get `terms` from the ops' rules.
`diagnosis` reports `flaws` and their `remedies`.
"""

from autonn.viz.diagnosis import Diagnosis, diagnose
from autonn.viz.explanation import Explanation, explain
from autonn.viz.graph import draw
from autonn.viz.network import draw_network

__all__ = ["Diagnosis", "Explanation", "diagnose", "draw", "draw_network", "explain"]
