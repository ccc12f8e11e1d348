"""The activation functions as layers."""

from typing import Any

from autonn.nn.base import Layer
from autonn.ops.activations import elu, gelu, leaky_relu, silu, softmax
from autonn.ops.elementwise import relu, sigmoid, tanh


class Identity(Layer):
    """Returns its input, to hold the place of a layer.

    >>> nn.Identity()(3)
    3
    """

    def forward(self, x: Any) -> Any:
        return x


class Sigmoid(Layer):
    """`sigmoid` as a layer.

    >>> nn.Sigmoid()(an.Tensor(0.0)).item()
    0.5
    """

    def forward(self, x: Any) -> Any:
        return sigmoid(x)


class ReLU(Layer):
    """`relu` as a layer.

    >>> nn.ReLU()(an.Tensor([-1.0, 2.0])).tolist()
    [0.0, 2.0]
    """

    def forward(self, x: Any) -> Any:
        return relu(x)


class Tanh(Layer):
    """`tanh` as a layer.

    >>> nn.Tanh()(an.Tensor(0.0)).item()
    0.0
    """

    def forward(self, x: Any) -> Any:
        return tanh(x)


class SiLU(Layer):
    """`silu` as a layer.

    >>> nn.SiLU()(an.Tensor(100.0)).item()
    100.0
    """

    def forward(self, x: Any) -> Any:
        return silu(x)


class GELU(Layer):
    """`gelu` as a layer. `approximate` is "none" or "tanh".

    >>> round(nn.GELU()(an.Tensor(1.0)).item(), 4)
    0.8413
    """

    def __init__(self, approximate: str = "none") -> None:
        if approximate not in ("none", "tanh"):
            raise ValueError(f"approximate is 'none' or 'tanh', not {approximate!r}.")
        self.approximate = approximate

    def forward(self, x: Any) -> Any:
        return gelu(x, self.approximate)


class LeakyReLU(Layer):
    """`leaky_relu` as a layer.

    >>> nn.LeakyReLU(0.5)(an.Tensor([-1.0, 2.0])).tolist()
    [-0.5, 2.0]
    """

    def __init__(self, negative_slope: float = 0.01) -> None:
        self.negative_slope = negative_slope

    def forward(self, x: Any) -> Any:
        return leaky_relu(x, self.negative_slope)


class ELU(Layer):
    """`elu` as a layer.

    >>> nn.ELU()(an.Tensor([-100.0, 2.0])).tolist()
    [-1.0, 2.0]
    """

    def __init__(self, alpha: float = 1.0) -> None:
        self.alpha = alpha

    def forward(self, x: Any) -> Any:
        return elu(x, self.alpha)


class Softmax(Layer):
    """`softmax` along the axis `dim`, as a layer.

    >>> nn.Softmax(-1)(an.Tensor([3.0, 3.0])).tolist()
    [0.5, 0.5]
    """

    def __init__(self, dim: int) -> None:
        self.dim = dim

    def forward(self, x: Any) -> Any:
        return softmax(x, axis=self.dim)
