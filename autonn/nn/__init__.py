"""Networks: modules, layers and losses, with PyTorch's arguments and parameter names."""

from autonn.core.tensor import Parameter
from autonn.nn.activations import ELU, GELU, Identity, LeakyReLU, ReLU, Sigmoid, SiLU, Softmax, Tanh
from autonn.nn.attention import MultiheadAttention, scaled_dot_product_attention
from autonn.nn.convolution import AvgPool2d, Conv1d, Conv2d, MaxPool2d
from autonn.nn.functional import dropout, embedding, linear
from autonn.nn.layers import MLP, Dropout, Embedding, Flatten, Linear, Sequential
from autonn.nn.losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    cross_entropy,
    huber_loss,
    l1_loss,
    mse_loss,
)
from autonn.nn.module import Module
from autonn.nn.normalisation import BatchNorm1d, BatchNorm2d, LayerNorm, layer_norm
from autonn.nn.recurrent import GRU, LSTM, RNN
from autonn.nn.windows import avg_pool2d, conv1d, conv2d, max_pool2d

# A module finds layers in plain lists and dicts, so PyTorch's containers are just those.
ModuleList, ModuleDict = list, dict

__all__ = [
    "ELU", "GELU", "GRU", "LSTM", "MLP", "RNN", "AvgPool2d", "BatchNorm1d", "BatchNorm2d", "Conv1d",
    "Conv2d", "Dropout", "Embedding", "Flatten", "Identity", "LayerNorm", "LeakyReLU", "Linear",
    "MaxPool2d", "Module", "ModuleDict", "ModuleList", "MultiheadAttention", "Parameter", "ReLU",
    "Sequential", "SiLU", "Sigmoid", "Softmax", "Tanh", "avg_pool2d", "binary_cross_entropy",
    "binary_cross_entropy_with_logits", "conv1d", "conv2d", "cross_entropy", "dropout", "embedding",
    "huber_loss", "l1_loss", "layer_norm", "linear", "max_pool2d", "mse_loss",
    "scaled_dot_product_attention",
]  # fmt: skip
