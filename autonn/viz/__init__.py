"""Pictures, equations and reports that show what a backward pass does.

`graph` reads a recorded graph, names its nodes and finds its modules and loops. `equations`,
`diagnosis` and `pictures` each do one job with that, and `pictures` also shows what the other two
find.
"""

from autonn.viz.diagnosis.report import Diagnosis, diagnose
from autonn.viz.equations.explanation import Explanation, explain
from autonn.viz.pictures.drawing import draw
from autonn.viz.pictures.networks.choice import draw_network
from autonn.viz.pictures.page.exploring import Page, explore

__all__ = [
    "Diagnosis",
    "Explanation",
    "Page",
    "diagnose",
    "draw",
    "draw_network",
    "explain",
    "explore",
]
