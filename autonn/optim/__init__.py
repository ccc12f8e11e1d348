"""Optimisers."""

from autonn.optim.optimizer import SGD, Optimizer

__all__ = ["SGD", "Optimizer"]
