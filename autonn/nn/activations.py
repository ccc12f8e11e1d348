"""The activations as layers, and as functions with PyTorch's arguments."""

from typing import TypeVar

import numpy as np
from numpy.typing import DTypeLike

from autonn import ops
from autonn.core import spellings
from autonn.core.types import Operand, Value
from autonn.nn.base import Layer, converted, new_parameter, one_box, shape_error, written_back
from autonn.ops.compose import real

Anything = TypeVar("Anything")

# For `t.sigmoid()` and the like, since the core imports no op.
spellings.ACTIVATIONS.update(
    sigmoid=ops.sigmoid, relu=ops.relu, softmax=ops.softmax, log_softmax=ops.log_softmax,
    logsumexp=ops.logsumexp,
)  # fmt: skip


class Activation(Layer):
    """A layer that is simple enough for a picture to show its ops."""

    is_one_box = False


class Identity(Activation):
    """Returns its input, to hold the place of a layer. It ignores its own arguments.

    >>> nn.Identity()(3)
    3
    """

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass

    def forward(self, x: Anything) -> Anything:
        return x


def sigmoid(input: Operand) -> Value:
    """The same as `an.sigmoid`."""
    return ops.sigmoid(input)


class Sigmoid(Activation):
    """`sigmoid` as a layer.

    >>> nn.Sigmoid()(an.Tensor(0.0)).item()
    0.5
    """

    def forward(self, x: Operand) -> Value:
        return ops.sigmoid(x)


def tanh(input: Operand) -> Value:
    """The same as `an.tanh`."""
    return ops.tanh(input)


class Tanh(Activation):
    """`tanh` as a layer.

    >>> nn.Tanh()(an.Tensor(0.0)).item()
    0.0
    """

    def forward(self, x: Operand) -> Value:
        return ops.tanh(x)


def relu(input: Operand, inplace: bool = False) -> Value:
    """The same as `an.relu`."""
    return written_back(input, ops.relu(input), inplace)


class ReLU(Activation):
    """`relu` as a layer.

    >>> nn.ReLU()(an.Tensor([-1.0, 2.0])).tolist()
    [0.0, 2.0]
    """

    def __init__(self, inplace: bool = False) -> None:
        self.inplace = inplace

    def forward(self, x: Operand) -> Value:
        return relu(x, self.inplace)


def silu(input: Operand, inplace: bool = False) -> Value:
    """The same as `an.silu`."""
    return written_back(input, ops.silu(input), inplace)


class SiLU(Activation):
    """`silu` as a layer.

    >>> nn.SiLU()(an.Tensor(100.0)).item()
    100.0
    """

    def __init__(self, inplace: bool = False) -> None:
        self.inplace = inplace

    def forward(self, x: Operand) -> Value:
        return silu(x, self.inplace)


def gelu(input: Operand, approximate: str = "none") -> Value:
    """The same as `an.gelu`."""
    return ops.gelu(input, approximate)


class GELU(Activation):
    """`gelu` as a layer. `approximate` is "none" or "tanh".

    >>> round(nn.GELU()(an.Tensor(1.0)).item(), 4)
    0.8413
    """

    def __init__(self, approximate: str = "none") -> None:
        if approximate not in ("none", "tanh"):
            raise ValueError(f"approximate is 'none' or 'tanh', not {approximate!r}.")
        self.approximate = approximate

    def forward(self, x: Operand) -> Value:
        return ops.gelu(x, self.approximate)


def leaky_relu(input: Operand, negative_slope: float = 0.01, inplace: bool = False) -> Value:
    """The same as `an.leaky_relu`."""
    return written_back(input, ops.leaky_relu(input, negative_slope), inplace)


class LeakyReLU(Activation):
    """`leaky_relu` as a layer.

    >>> nn.LeakyReLU(0.5)(an.Tensor([-1.0, 2.0])).tolist()
    [-0.5, 2.0]
    """

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self.negative_slope, self.inplace = negative_slope, inplace

    def forward(self, x: Operand) -> Value:
        return leaky_relu(x, self.negative_slope, self.inplace)


def elu(input: Operand, alpha: float = 1.0, inplace: bool = False) -> Value:
    """The same as `an.elu`."""
    return written_back(input, ops.elu(input, alpha), inplace)


class ELU(Activation):
    """`elu` as a layer.

    >>> nn.ELU()(an.Tensor([-100.0, 2.0])).tolist()
    [-1.0, 2.0]
    """

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self.alpha, self.inplace = alpha, inplace

    def forward(self, x: Operand) -> Value:
        return elu(x, self.alpha, self.inplace)


@one_box
def prelu(input: Operand, weight: Operand) -> Value:
    """`leaky_relu` with the slope `weight`: one number, or one for each channel on axis 1."""
    slope = real(weight)
    x = converted(input, slope.dtype)
    if slope.size != 1 and x.shape[1:2] != slope.shape:
        raise shape_error("prelu", f"(batch, {slope.size}, ...)", x.shape)
    slope = slope.reshape(() if slope.size == 1 else (-1, *[1] * (x.ndim - 2)))
    return ops.where(x > 0, x, slope * x)


class PReLU(Layer):
    """`prelu` with `num_parameters` slopes, which are learned and start at `init`.

    >>> nn.PReLU()([-1.0, 2.0]).tolist()
    [-0.25, 2.0]
    """

    symbols = {"weight": "α"}  # noqa: RUF012

    def __init__(
        self, num_parameters: int = 1, init: float = 0.25, *, dtype: DTypeLike = np.float32
    ) -> None:
        self._set_sizes(num_parameters=num_parameters)
        self.init = init
        self.weight = new_parameter(num_parameters, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Go back to the first slopes."""
        self.weight.assign(self.init)

    def forward(self, x: Operand) -> Value:
        return prelu(x, self.weight)


@one_box
def softplus(input: Operand, beta: float = 1.0, threshold: float = 20.0) -> Value:
    """`an.softplus`, but as in PyTorch it is x itself where `beta` x is above `threshold`."""
    x = real(input)
    return ops.where(x * beta > threshold, x, ops.softplus(x, beta))


class Softplus(Layer):
    """`softplus` as a layer.

    >>> round(nn.Softplus()(an.Tensor(0.0)).item(), 4)
    0.6931
    """

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        self.beta, self.threshold = beta, threshold

    def forward(self, x: Operand) -> Value:
        return softplus(x, self.beta, self.threshold)


@one_box
def logsigmoid(input: Operand) -> Value:
    """`log(sigmoid(input))`, exact also where the sigmoid rounds to 0."""
    return -ops.softplus(-real(input))


def softmax(input: Operand, dim: int) -> Value:
    """`an.softmax` along the axis `dim`."""
    return ops.softmax(input, dim)


class Softmax(Activation):
    """`softmax` along the axis `dim`, as a layer.

    >>> nn.Softmax(-1)(an.Tensor([3.0, 3.0])).tolist()
    [0.5, 0.5]
    """

    def __init__(self, dim: int) -> None:
        self.dim = dim

    def forward(self, x: Operand) -> Value:
        return softmax(x, self.dim)


def log_softmax(input: Operand, dim: int) -> Value:
    """`an.log_softmax` along the axis `dim`."""
    return ops.log_softmax(input, dim)


class LogSoftmax(Activation):
    """`log_softmax` along the axis `dim`, as a layer.

    >>> nn.LogSoftmax(-1)(an.Tensor([0.0, -1000.0])).tolist()
    [0.0, -1000.0]
    """

    def __init__(self, dim: int) -> None:
        self.dim = dim

    def forward(self, x: Operand) -> Value:
        return log_softmax(x, self.dim)
