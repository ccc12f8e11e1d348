"""Training in one line."""

from autonn.train.history import History
from autonn.train.loop import fit

__all__ = ["History", "fit"]
