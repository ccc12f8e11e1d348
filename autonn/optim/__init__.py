"""Optimisers, schedules for their learning rate, and gradient clipping."""

from autonn.core.spellings import missing_names
from autonn.optim.clipping import clip_grad_norm
from autonn.optim.lbfgs import LBFGS
from autonn.optim.optimizer import Optimizer
from autonn.optim.rules import SGD, Adadelta, Adagrad, Adam, AdamW, RMSprop
from autonn.optim.schedules import cosine, one_cycle, plateau, step_decay, warmup

__all__ = [
    "LBFGS", "SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Optimizer", "RMSprop",
    "clip_grad_norm", "cosine", "one_cycle", "plateau", "step_decay", "warmup",
]  # fmt: skip

__getattr__ = missing_names(__name__, "optim")
