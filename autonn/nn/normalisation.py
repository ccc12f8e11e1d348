"""Layer norm and batch norm: one standardisation, over different axes."""

from typing import Any

import numpy as np

from autonn.core.op import Op
from autonn.core.tensor import Tensor
from autonn.core.values import Array
from autonn.nn.base import (
    Layer,
    caller,
    fraction,
    is_integer,
    new_parameter,
    require_flags,
    shape_error,
)
from autonn.ops.compose import Axes, plain, real
from autonn.ops.elementwise import cast, hadamard
from autonn.ops.reduce import count, quick_total


def _mean(x: Array, axis: Axes) -> Array:
    if isinstance(x, Tensor) or x.itemsize < 4:  # a float16 total would overflow
        return x.mean(axis, keepdims=True)
    if type(x) is np.ndarray and count(x, axis) > 1000:  # NumPy adds rows one by one, and drifts
        return x.mean(axis, np.float64, keepdims=True).astype(x.dtype)
    return quick_total(x, axis) / count(x, axis)


def _moments(x: Array, axis: Axes) -> tuple[Array, Array, Array]:
    """The mean, the deviations from it, and the variance."""
    mean = _mean(x, axis)
    deviations = x - mean  # first, because mean(x²) - mean(x)² cancels far from zero
    return mean, deviations, _mean(deviations * deviations, axis)


def _standardised(x: Array, axis: Axes, eps: float) -> Array:
    _, deviations, variance = _moments(x, axis)
    deviations *= 1 / np.sqrt(variance + eps)
    return deviations


def _standardise_rule(g: Array, out: Array, x: Array, axis: Axes, eps: float) -> Array:
    # Shifting or stretching x leaves `out` as it is, so those two parts of g are taken out.
    variance = _moments(x, axis)[2]
    share = g - (out * _mean(g * out, axis) + _mean(g, axis))
    share *= 1 / np.sqrt(variance + eps)
    return share


_standardise = Op("standardise", _standardised, _standardise_rule)

# A product that is not declared "elementwise". Before a relu, the engine would else search each
# of its shares for NaN, and under `jit` work out which of its elements go unused.
_weigh = Op("hadamard", np.multiply, *hadamard.vjps)


def _scale_and_shift(x: Any, weight: Any, bias: Any) -> Any:
    if weight is not None:
        x = _weigh(x, weight)
    return x if bias is None else x + cast(bias, x.dtype)


def _positive(eps: Any) -> float:
    if not eps >= 0:
        raise ValueError(f"eps is a small number, 0 or more, not {eps!r}.")
    return float(eps)


def _as_shape(shape: Any) -> tuple[int, ...]:
    sizes = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
    if not (sizes and all(is_integer(size, least=1) for size in sizes)):
        raise ValueError(f"normalized_shape is one or more positive integers, not {shape!r}.")
    return tuple(map(int, sizes))


def layer_norm(
    input: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Any:
    """Give each sample mean 0 and variance 1 over its last axes; then `* weight + bias`.

    >>> nn.layer_norm(an.Tensor([1.0, 3.0]), 2, eps=0).tolist()
    [-1.0, 1.0]
    """
    shape = _as_shape(normalized_shape)
    input = real(input) if weight is None else cast(input, real(weight).dtype)
    if input.shape[-len(shape) :] != shape:
        raise shape_error("layer_norm", f"(..., {', '.join(map(str, shape))})", input.shape)
    for role, given in (("a weight", weight), ("a bias", bias)):
        if given is not None and real(given).shape != shape:
            raise shape_error("layer_norm", str(shape), np.shape(given), role)
    axes = tuple(range(input.ndim - len(shape), input.ndim))
    return _scale_and_shift(_standardise(input, axis=axes, eps=_positive(eps)), weight, bias)


class LayerNorm(Layer):
    """`layer_norm` with a weight that starts at 1 and a bias that starts at 0.

    >>> nn.LayerNorm(3)([10000, 10001, 10002]).numpy().round(3)
    array([-1.225,  0.   ,  1.225], dtype=float32)
    """

    def __init__(
        self,
        normalized_shape: Any,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        dtype: Any = np.float32,
    ) -> None:
        require_flags(elementwise_affine=elementwise_affine, bias=bias)
        self.normalized_shape = shape = _as_shape(normalized_shape)
        self.eps, self.elementwise_affine = _positive(eps), elementwise_affine
        self.weight = new_parameter(np.ones(shape), dtype) if elementwise_affine else None
        self.bias = new_parameter(np.zeros(shape), dtype) if elementwise_affine and bias else None

    def forward(self, x: Any) -> Any:
        return layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)


class BatchNorm(Layer):
    """Gives each channel mean 0 and variance 1 over the batch; then `* weight + bias`."""

    _layouts: tuple[str, ...]  # the axes that may follow the batch and the channels
    running_mean: Any
    running_var: Any
    num_batches_tracked: Any
    num_features: int

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        dtype: Any = np.float32,
    ) -> None:
        self._set_sizes(num_features=num_features)
        require_flags(affine=affine, track_running_stats=track_running_stats)
        self.eps, self.affine = _positive(eps), affine
        self.momentum = None if momentum is None else fraction("momentum", momentum)
        self.track_running_stats = track_running_stats
        ones = np.ones(num_features, np.float32 if dtype is None else dtype)
        self.weight = new_parameter(ones, dtype) if affine else None
        self.bias = new_parameter(0 * ones, dtype) if affine else None
        firsts = {"running_mean": 0 * ones, "running_var": ones, "num_batches_tracked": np.int64(0)}
        for name, first in firsts.items():
            self.register_buffer(name, first if track_running_stats else None)

    def forward(self, x: Any) -> Any:
        x = real(x) if self.weight is None else cast(x, self.weight.dtype)
        shapes = {2 + axes.count(","): axes for axes in self._layouts}
        if x.ndim not in shapes or x.shape[1] != self.num_features:
            expected = (f"(batch, {self.num_features}{axes})" for axes in self._layouts)
            raise shape_error("batch norm", " or ".join(expected), x.shape)

        def per_channel(values: Any) -> Any:
            if values is None or x.ndim == 2:
                return values
            return values.reshape(-1, *[1] * (x.ndim - 2))

        if self.training or self.running_mean is None:
            x = self._standardise_batch(x)
        else:
            mean, variance = cast(self.running_mean, x.dtype), cast(self.running_var, x.dtype)
            x = (x - per_channel(mean)) * per_channel(1 / np.sqrt(variance + self.eps))
        return _scale_and_shift(x, per_channel(self.weight), per_channel(self.bias))

    def _standardise_batch(self, x: Any) -> Any:
        axes, size = (0, *range(2, x.ndim)), x.size // self.num_features
        if size < 2:
            raise ValueError(
                f"{caller('batch norm')} needs more than one value per channel to measure a "
                f"variance, but got shape {x.shape}. Use a larger batch, or call model.eval()."
            )
        if self.training and self.track_running_stats and self.running_mean is not None:
            mean, _, variance = _moments(plain(x), axes)
            self._track(mean.ravel(), variance.ravel() * (size / (size - 1)))
        return _standardise(x, axis=axes, eps=self.eps)

    def _track(self, mean: Array, variance: Array) -> None:
        batches = self.num_batches_tracked.numpy() + 1
        self.num_batches_tracked.assign(batches)
        share = 1 / batches if self.momentum is None else self.momentum
        for running, measured in ((self.running_mean, mean), (self.running_var, variance)):
            running.assign((1 - share) * running.numpy() + share * measured)


class BatchNorm1d(BatchNorm):
    """Batch norm of (batch, channels) or (batch, channels, length).

    In training it uses the batch's statistics, and moves `running_mean` and `running_var` towards
    them by `momentum`. After `eval()` it uses the running ones.

    >>> layer = nn.BatchNorm1d(1, eps=0, momentum=0.5)
    >>> layer([[1], [3]]).tolist(), layer.running_mean.tolist()
    ([[-1.0], [1.0]], [1.0])
    """

    _layouts = ("", ", length")


class BatchNorm2d(BatchNorm):
    """`BatchNorm1d` for images: (batch, channels, height, width).

    >>> nn.BatchNorm2d(3)(np.ones((2, 3, 8, 8))).shape
    (2, 3, 8, 8)
    """

    _layouts = (", height, width",)
