"""Networks: modules, layers and losses, with PyTorch's arguments and parameter names."""

# ruff: noqa: I001 - one name to a line would triple this file's length

from autonn.core.spellings import missing_names
from autonn.core.tensor import Parameter
from autonn.nn import functional, init
from autonn.nn.activations import (
    ELU, GELU, Identity, LeakyReLU, LogSoftmax, PReLU, ReLU, Sigmoid, SiLU, Softmax, Softplus, Tanh,
)  # fmt: skip
from autonn.nn.attention import MultiheadAttention, scaled_dot_product_attention
from autonn.nn.containers import ModuleDict, ModuleList, Sequential
from autonn.nn.convolution import (
    Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, conv1d, conv2d,
)  # fmt: skip
from autonn.nn.criteria import (
    BCELoss, BCEWithLogitsLoss, CrossEntropyLoss, HuberLoss, KLDivLoss, L1Loss, MSELoss, NLLLoss,
    SmoothL1Loss,
)  # fmt: skip
from autonn.nn.layers import (
    MLP, Dropout, Dropout2d, Embedding, Flatten, Linear, Unflatten, dropout, embedding, linear,
)  # fmt: skip
from autonn.nn.losses import (
    binary_cross_entropy, binary_cross_entropy_with_logits, cross_entropy, huber_loss, kl_div,
    l1_loss, mse_loss, nll_loss, smooth_l1_loss,
)  # fmt: skip
from autonn.nn.module import Module
from autonn.nn.normalisation import (
    BatchNorm1d, BatchNorm2d, BatchNorm3d, GroupNorm, InstanceNorm1d, InstanceNorm2d, LayerNorm,
    RMSNorm, layer_norm,
)  # fmt: skip
from autonn.nn.pooling import (
    AdaptiveAvgPool1d, AdaptiveAvgPool2d, AvgPool1d, AvgPool2d, MaxPool1d, MaxPool2d, MaxPool3d,
    avg_pool2d, max_pool2d,
)  # fmt: skip
from autonn.nn.recurrent import GRU, LSTM, RNN, GRUCell, LSTMCell, RNNCell
from autonn.nn.resizing import Upsample
from autonn.nn.transformer import (
    TransformerDecoder, TransformerDecoderLayer, TransformerEncoder, TransformerEncoderLayer,
)  # fmt: skip

__getattr__ = missing_names(__name__, "nn")

__all__ = [
    "ELU", "GELU", "GRU", "LSTM", "MLP", "RNN", "AdaptiveAvgPool1d", "AdaptiveAvgPool2d",
    "AvgPool1d", "AvgPool2d", "BCELoss", "BCEWithLogitsLoss", "BatchNorm1d", "BatchNorm2d",
    "BatchNorm3d", "Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d",
    "CrossEntropyLoss", "Dropout", "Dropout2d", "Embedding", "Flatten", "GRUCell", "GroupNorm",
    "HuberLoss", "Identity", "InstanceNorm1d", "InstanceNorm2d", "KLDivLoss", "L1Loss", "LSTMCell",
    "LayerNorm", "LeakyReLU", "Linear", "LogSoftmax", "MSELoss", "MaxPool1d", "MaxPool2d",
    "MaxPool3d", "Module", "ModuleDict", "ModuleList", "MultiheadAttention", "NLLLoss", "PReLU",
    "Parameter", "RMSNorm", "RNNCell", "ReLU", "Sequential", "SiLU", "Sigmoid", "SmoothL1Loss",
    "Softmax", "Softplus", "Tanh", "TransformerDecoder", "TransformerDecoderLayer",
    "TransformerEncoder", "TransformerEncoderLayer", "Unflatten", "Upsample", "avg_pool2d",
    "binary_cross_entropy", "binary_cross_entropy_with_logits", "conv1d", "conv2d", "cross_entropy",
    "dropout", "embedding", "functional", "huber_loss", "init", "kl_div", "l1_loss", "layer_norm",
    "linear", "max_pool2d", "mse_loss", "nll_loss", "scaled_dot_product_attention",
    "smooth_l1_loss",
]  # fmt: skip
