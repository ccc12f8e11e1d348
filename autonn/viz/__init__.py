"""Pictures, equations and reports that show what a backward pass does."""

from autonn.viz.diagnosis import Diagnosis, diagnose
from autonn.viz.explanation import Explanation, explain
from autonn.viz.graph import draw
from autonn.viz.network import draw_network

__all__ = ["Diagnosis", "Explanation", "diagnose", "draw", "draw_network", "explain"]
