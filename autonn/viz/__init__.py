"""Pictures of computation graphs."""

from autonn.viz.graph import draw

__all__ = ["draw"]
