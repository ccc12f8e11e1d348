"""PyTorch's initialisers. Each fills a tensor, or a slice of one, in place and returns it.

>>> layer = nn.Linear(200, 100)
>>> round(nn.init.kaiming_normal_(layer.weight).std().item(), 2)
0.1
"""

import math
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from autonn.core.context import no_grad
from autonn.core.tensor import Tensor
from autonn.core.types import Array, Shape
from autonn.ops.random import randn, uniform

Target = TypeVar("Target", Tensor, Array)

_GAINS = {"linear": 1.0, "sigmoid": 1.0, "tanh": 5 / 3, "relu": math.sqrt(2), "selu": 0.75}
_GAINS |= {f"{kind}{rank}d": 1.0 for kind in ("conv", "conv_transpose") for rank in (1, 2, 3)}


def _filled(tensor: Target, values: ArrayLike) -> Target:
    with no_grad():
        tensor[...] = values
    return tensor


def _checked_shape(tensor: Target) -> Shape:
    if not (isinstance(tensor, Tensor | np.ndarray) and tensor.dtype.kind in "fc"):
        raise TypeError(
            f"An initialiser fills a tensor of floats, such as layer.weight, not {tensor!r}."
        )
    return tensor.shape


def _normal(tensor: Target) -> Array:
    return randn(_checked_shape(tensor)).numpy()


def _require_axes(name: str, tensor: Target, least: int, most: float = math.inf) -> None:
    if not least <= len(_checked_shape(tensor)) <= most:
        count = least if least == most else f"{least} or more"
        raise ValueError(f"{name} needs {count} axes, but got shape {tensor.shape}.")


# Fixed values


def constant_(tensor: Target, val: float) -> Target:
    """Every element is `val`."""
    return _filled(tensor, val)


def zeros_(tensor: Target) -> Target:
    """Every element is 0."""
    return _filled(tensor, 0)


def ones_(tensor: Target) -> Target:
    """Every element is 1."""
    return _filled(tensor, 1)


def eye_(tensor: Target) -> Target:
    """The identity matrix, with which a `Linear` layer passes on as many inputs as it can."""
    _require_axes("eye_", tensor, 2, 2)
    return _filled(tensor, np.eye(tensor.shape[0], tensor.shape[1]))


def dirac_(tensor: Target, groups: int = 1) -> Target:
    """Filters with which a convolution passes on as many channels as it can."""
    _require_axes("dirac_", tensor, 3)
    outputs, inputs, *size = tensor.shape
    if outputs % groups:
        raise ValueError(f"groups, {groups}, must divide the first axis of shape {tensor.shape}.")
    filters = np.zeros(tensor.shape)
    centres = filters.T[tuple(length // 2 for length in reversed(size))].T  # a view
    centres[:] = np.tile(np.eye(outputs // groups, inputs), (groups, 1))
    return _filled(tensor, filters)


# Given distributions


def uniform_(tensor: Target, a: float = 0.0, b: float = 1.0) -> Target:
    """Uniform from `a` to `b`."""
    if not a <= b:
        raise ValueError(f"uniform_ draws from a to b, but got a={a} and b={b}. Swap them.")
    return _filled(tensor, a + (b - a) * uniform(_checked_shape(tensor)))


def normal_(tensor: Target, mean: float = 0.0, std: float = 1.0) -> Target:
    """Normal, with this mean and standard deviation."""
    if not std >= 0:
        raise ValueError(f"std is a number, 0 or more, not {std!r}.")
    return _filled(tensor, mean + std * _normal(tensor))


def trunc_normal_(
    tensor: Target, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0
) -> Target:
    """Normal, but only between the values `a` and `b`."""
    if not (std > 0 and a < b):
        raise ValueError(f"trunc_normal_ needs std > 0 and a < b, but got {std}, {a} and {b}.")
    from statistics import NormalDist  # only now, since it is slow to import

    values = np.array(mean + std * _normal(tensor))
    is_outside = (values < a) | (values > b)
    # Those outside are drawn again, through the inverse CDF. That is exact in the lower tail, so
    # a range above the mean is mirrored.
    step = std if a < mean else -std
    low, high = (math.erfc((mean - end) / step / math.sqrt(2)) / 2 for end in (a, b))
    chances = (low + (high - low) * uniform(int(is_outside.sum()))).clip(1e-300, 1 - 1e-16)
    values[is_outside] = mean + step * np.array(list(map(NormalDist().inv_cdf, chances.tolist())))
    return _filled(tensor, values.clip(a, b))


def sparse_(tensor: Target, sparsity: float, std: float = 0.01) -> Target:
    """Normal, but the fraction `sparsity` of each column is 0."""
    _require_axes("sparse_", tensor, 2, 2)
    is_kept = uniform(tensor.shape).argsort(axis=0) >= math.ceil(sparsity * len(tensor))
    return _filled(tensor, std * _normal(tensor) * is_kept)


# Scales that keep a signal's size from layer to layer


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that makes up for an activation. `param` is the slope of a "leaky_relu".

    >>> nn.init.calculate_gain("relu") == 2**0.5
    True
    """
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise ValueError(f"nonlinearity is one of {[*_GAINS, 'leaky_relu']}, not {nonlinearity!r}.")
    return _GAINS[nonlinearity]


def _fans(tensor: Target) -> dict[str, int]:
    """How many inputs feed each output, and how many outputs each input feeds."""
    _require_axes("An initialiser that counts inputs and outputs", tensor, 2)
    outputs, inputs, *size = tensor.shape
    return {"fan_in": inputs * math.prod(size) or 1, "fan_out": outputs * math.prod(size) or 1}


def _xavier_std(tensor: Target, gain: float) -> float:
    return gain * math.sqrt(2 / sum(_fans(tensor).values()))


def _kaiming_std(tensor: Target, a: float, mode: str, nonlinearity: str) -> float:
    if mode not in ("fan_in", "fan_out"):
        raise ValueError(f"mode is 'fan_in' or 'fan_out', not {mode!r}.")
    return calculate_gain(nonlinearity, a) / math.sqrt(_fans(tensor)[mode])


def xavier_uniform_(tensor: Target, gain: float = 1.0) -> Target:
    """Uniform, with the standard deviation `gain` √(2 / (fan_in + fan_out))."""
    bound = math.sqrt(3) * _xavier_std(tensor, gain)
    return uniform_(tensor, -bound, bound)


def xavier_normal_(tensor: Target, gain: float = 1.0) -> Target:
    """Normal, with the standard deviation `gain` √(2 / (fan_in + fan_out))."""
    return normal_(tensor, std=_xavier_std(tensor, gain))


def kaiming_uniform_(
    tensor: Target, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Target:
    """Uniform, with the standard deviation `calculate_gain(nonlinearity, a)` / √fan."""
    bound = math.sqrt(3) * _kaiming_std(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound)


def kaiming_normal_(
    tensor: Target, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Target:
    """Normal, with the standard deviation `calculate_gain(nonlinearity, a)` / √fan."""
    return normal_(tensor, std=_kaiming_std(tensor, a, mode, nonlinearity))


def orthogonal_(tensor: Target, gain: float = 1.0) -> Target:
    """`gain` times a random matrix with orthonormal rows or columns. Later axes count as one."""
    _require_axes("orthogonal_", tensor, 2)
    matrix = _normal(tensor).reshape(len(tensor), math.prod(tensor.shape[1:]))
    is_wide = matrix.shape[0] < matrix.shape[1]
    q, r = np.linalg.qr(matrix.T if is_wide else matrix)
    q = q * np.sign(np.diag(r))  # otherwise, QR's choice of signs would bias the draw
    return _filled(tensor, gain * (q.T if is_wide else q).reshape(tensor.shape))
