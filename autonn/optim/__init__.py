"""Optimisers."""

from autonn.optim.optimizer import Optimizer
from autonn.optim.rules import SGD, Adam, AdamW, RMSprop

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "RMSprop"]
