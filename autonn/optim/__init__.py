"""Optimisers, schedules for their learning rate, and gradient clipping."""

from autonn.optim.clipping import clip_grad_norm
from autonn.optim.optimizer import Optimizer
from autonn.optim.rules import SGD, Adam, AdamW, RMSprop
from autonn.optim.schedules import cosine, step_decay, warmup

__all__ = [
    "SGD", "Adam", "AdamW", "Optimizer", "RMSprop", "clip_grad_norm", "cosine", "step_decay",
    "warmup",
]  # fmt: skip
