"""Networks: modules, layers and losses."""

from autonn.nn.functional import dropout, linear
from autonn.nn.layers import MLP, Dropout, Linear, ReLU, Sequential, Sigmoid, Tanh
from autonn.nn.losses import cross_entropy, mse_loss
from autonn.nn.module import Module
from autonn.nn.normalisation import BatchNorm1d, BatchNorm2d, LayerNorm, layer_norm

__all__ = [
    "MLP", "BatchNorm1d", "BatchNorm2d", "Dropout", "LayerNorm", "Linear", "Module", "ReLU",
    "Sequential", "Sigmoid", "Tanh", "cross_entropy", "dropout", "layer_norm", "linear", "mse_loss",
]  # fmt: skip
