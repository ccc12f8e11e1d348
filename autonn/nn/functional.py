"""Every layer, activation and loss as a function, with PyTorch's names and order of arguments.

>>> import autonn.nn.functional as F
>>> F.softmax(F.relu(an.Tensor([[-1.0, 0.0]])), dim=1).tolist()
[[0.5, 0.5]]
"""

# ruff: noqa: I001 - one name to a line would triple this file's length

from autonn.nn.activations import (
    elu, gelu, leaky_relu, log_softmax, logsigmoid, prelu, relu, sigmoid, silu, softmax, softplus,
    tanh,
)  # fmt: skip
from autonn.nn.attention import scaled_dot_product_attention
from autonn.nn.convolution import conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d
from autonn.nn.criteria import (
    binary_cross_entropy, binary_cross_entropy_with_logits, cross_entropy, huber_loss, kl_div,
    l1_loss, mse_loss, nll_loss, smooth_l1_loss,
)  # fmt: skip
from autonn.nn.layers import dropout, dropout2d, embedding, linear, one_hot
from autonn.nn.normalisation import (
    batch_norm, cosine_similarity, group_norm, instance_norm, layer_norm, normalize, rms_norm,
)  # fmt: skip
from autonn.nn.pooling import (
    adaptive_avg_pool1d, adaptive_avg_pool2d, avg_pool1d, avg_pool2d, max_pool1d, max_pool2d,
    max_pool3d,
)  # fmt: skip
from autonn.nn.resizing import interpolate, pad

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "avg_pool1d", "avg_pool2d", "batch_norm",
    "binary_cross_entropy", "binary_cross_entropy_with_logits", "conv1d", "conv2d", "conv3d",
    "conv_transpose1d", "conv_transpose2d", "cosine_similarity", "cross_entropy", "dropout",
    "dropout2d", "elu", "embedding", "gelu", "group_norm", "huber_loss", "instance_norm",
    "interpolate", "kl_div", "l1_loss", "layer_norm", "leaky_relu", "linear", "log_softmax",
    "logsigmoid", "max_pool1d", "max_pool2d", "max_pool3d", "mse_loss", "nll_loss", "normalize",
    "one_hot", "pad", "prelu", "relu", "rms_norm", "scaled_dot_product_attention", "sigmoid",
    "silu", "smooth_l1_loss", "softmax", "softplus", "tanh",
]  # fmt: skip
