"""Networks: modules, layers and losses."""

from autonn.nn.functional import linear
from autonn.nn.layers import MLP, Linear, ReLU, Sequential, Sigmoid, Tanh
from autonn.nn.losses import mse_loss
from autonn.nn.module import Module

__all__ = [
    "MLP", "Linear", "Module", "ReLU", "Sequential", "Sigmoid", "Tanh", "linear", "mse_loss",
]  # fmt: skip
