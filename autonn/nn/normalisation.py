"""Layer, batch, instance and group norm: one standardisation, over different axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from numpy.typing import DTypeLike

from autonn.core.op import Op
from autonn.core.tensor import Parameter, Tensor
from autonn.core.types import Array, Operand, Shape, Value
from autonn.nn.base import (
    Layer,
    caller,
    converted,
    fraction,
    is_integer,
    labelled,
    new_parameter,
    one_box,
    require_flags,
    shape_error,
)
from autonn.nn.windows import AXES, require_layout
from autonn.ops.compose import Axes, plain, real
from autonn.ops.elementwise import cast, hadamard, widened
from autonn.ops.reduce import count, quick_total

# The op


def _mean(x: Array, axis: Axes) -> Array:
    if isinstance(x, Tensor):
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
    gradient = g - (out * _mean(g * out, axis) + _mean(g, axis))
    gradient *= 1 / np.sqrt(variance + eps)
    return gradient


_standardise = Op("standardise", _standardised, _standardise_rule)

# A product that is not declared "elementwise". Otherwise, before a relu, the engine would search
# each of its gradients for NaN, and under `jit` work out which of its elements go unused.
_weigh = Op("hadamard", np.multiply, hadamard.rules[0], hadamard.rules[1])


# What the norms share


def _input_of(input: Operand, weight: Operand | None) -> Value:
    return real(input) if weight is None else converted(input, real(weight).dtype)


def _scaled_and_shifted(
    unit: Value, weight: Value | None, bias: Value | None, like: Value
) -> Value:
    """The last step of every norm, which also brings float16 back from float32."""
    out = labelled(unit, "x̂")
    if weight is not None:
        out = _weigh(out, weight)
    return cast(out if bias is None else out + bias, like.dtype)


def _checked_eps(eps: float) -> float:
    if not eps >= 0:
        raise ValueError(f"eps is a small number, 0 or more, not {eps!r}.")
    return float(eps)


def _of_shape(function: str, role: str, data: Operand | None, shape: Shape) -> Value | None:
    values = None if data is None else real(data)
    if values is not None and values.shape != shape:
        raise shape_error(function, shape, values.shape, role)
    return values


_FIRST_VALUES = {
    "weight": 1,
    "bias": 0,
    "running_mean": 0,
    "running_var": 1,
    "num_batches_tracked": 0,
}


class Norm(Layer):
    """A norm, whose weight starts at 1 and whose bias starts at 0."""

    symbols: ClassVar = {"weight": "γ", "bias": "β"}
    weight: Parameter | None
    bias: Parameter | None

    def _set_affine(self, shape: Shape, affine: bool, bias: bool, dtype: DTypeLike) -> None:
        require_flags(affine=affine, bias=bias)
        self.weight = new_parameter(shape, dtype) if affine else None
        self.bias = new_parameter(shape, dtype) if affine and bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Go back to the first weights, and to the first running statistics if there are any."""
        for name, first in _FIRST_VALUES.items():
            if (tensor := getattr(self, name, None)) is not None:
                tensor.assign(first)


# Over the last axes


def _as_shape(shape: int | Sequence[int]) -> Shape:
    sizes = tuple(shape) if isinstance(shape, Sequence) else (shape,)
    if not (sizes and all(is_integer(size, least=1) for size in sizes)):
        raise ValueError(f"normalized_shape is one or more positive integers, not {shape!r}.")
    return tuple(map(int, sizes))


def _last_axes(function: str, x: Value, shape: Shape) -> Axes:
    if x.shape[-len(shape) :] != shape:
        raise shape_error(function, f"(..., {', '.join(map(str, shape))})", x.shape)
    return tuple(range(x.ndim - len(shape), x.ndim))


@one_box
def layer_norm(
    input: Operand,
    normalized_shape: int | Sequence[int],
    weight: Operand | None = None,
    bias: Operand | None = None,
    eps: float = 1e-5,
) -> Value:
    """Give each sample mean 0 and variance 1 over its last axes; then `* weight + bias`.

    >>> nn.layer_norm(an.Tensor([1.0, 3.0]), 2, eps=0).tolist()
    [-1.0, 1.0]
    """
    x, shape = _input_of(input, weight), _as_shape(normalized_shape)
    unit = _standardise(widened(x), axis=_last_axes("layer_norm", x, shape), eps=_checked_eps(eps))
    scale = _of_shape("layer_norm", "a weight", weight, shape)
    return _scaled_and_shifted(unit, scale, _of_shape("layer_norm", "a bias", bias, shape), x)


@one_box
def rms_norm(
    input: Operand,
    normalized_shape: int | Sequence[int],
    weight: Operand | None = None,
    eps: float | None = None,
) -> Value:
    """Divide each sample by its root mean square over its last axes; then `* weight`.

    >>> nn.functional.rms_norm([1, -7], 2, eps=0).tolist()
    [0.2, -1.4000000000000001]
    """
    x, shape = _input_of(input, weight), _as_shape(normalized_shape)
    wide = widened(x)
    eps = float(np.finfo(wide.dtype).eps) if eps is None else _checked_eps(eps)
    mean_square = (wide * wide).mean(_last_axes("rms_norm", x, shape), keepdims=True)
    unit = wide * (1 / np.sqrt(mean_square + eps))
    return _scaled_and_shifted(unit, _of_shape("rms_norm", "a weight", weight, shape), None, x)


class LayerNorm(Norm):
    """`layer_norm` as a layer.

    >>> nn.LayerNorm(3)([10000, 10001, 10002]).numpy().round(3)
    array([-1.225,  0.   ,  1.225], dtype=float32)
    """

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        dtype: DTypeLike = np.float32,
    ) -> None:
        self.normalized_shape, self.eps = _as_shape(normalized_shape), _checked_eps(eps)
        self.elementwise_affine = elementwise_affine
        self._set_affine(self.normalized_shape, elementwise_affine, bias, dtype)

    def forward(self, x: Operand) -> Value:
        return layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(Norm):
    """`rms_norm` as a layer. `eps` defaults to the precision of the dtype.

    >>> nn.RMSNorm(2)([1, -7]).numpy().round(3)
    array([ 0.2, -1.4], dtype=float32)
    """

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        *,
        dtype: DTypeLike = np.float32,
    ) -> None:
        self.normalized_shape = _as_shape(normalized_shape)
        self.eps = None if eps is None else _checked_eps(eps)
        self.elementwise_affine = elementwise_affine
        self._set_affine(self.normalized_shape, elementwise_affine, False, dtype)

    def forward(self, x: Operand) -> Value:
        return rms_norm(x, self.normalized_shape, self.weight, self.eps)


# With a weight and a bias for each channel of (batch, channels, ...)


def _channels_input(function: str, input: Operand, weight: Operand | None) -> Value:
    x = _input_of(input, weight)
    if x.ndim < 2:
        raise shape_error(function, "(batch, channels, ...)", x.shape)
    return x


def _per_channel(function: str, x: Value, **named: Operand | None) -> list[Value | None]:
    """Each of these, checked to have one number for each channel, and shaped to fit `x`."""
    found = [_of_shape(function, f"a {name}", data, x.shape[1:2]) for name, data in named.items()]
    shape = (-1, *[1] * (x.ndim - 2))
    return [part if part is None or x.ndim == 2 else part.reshape(shape) for part in found]


@one_box
def group_norm(
    input: Operand,
    num_groups: int,
    weight: Operand | None = None,
    bias: Operand | None = None,
    eps: float = 1e-5,
) -> Value:
    """Give each group of channels in each sample mean 0 and variance 1; then `* weight + bias`.

    >>> nn.functional.group_norm([[1, 3, 10, 30]], 2, eps=0).tolist()
    [[-1.0, 1.0, -1.0, 1.0]]
    """
    x = _channels_input("group_norm", input, weight)
    batch, channels, *lengths = x.shape
    if not is_integer(num_groups, least=1) or channels % num_groups:
        raise shape_error("group_norm", f"(batch, a multiple of {num_groups}, ...)", x.shape)
    groups = widened(x).reshape(batch, num_groups, channels // num_groups, *lengths)
    unit = _standardise(groups, axis=tuple(range(2, groups.ndim)), eps=_checked_eps(eps))
    scale, shift = _per_channel("group_norm", x, weight=weight, bias=bias)
    return _scaled_and_shifted(unit.reshape(x.shape), scale, shift, x)


class GroupNorm(Norm):
    """`group_norm` as a layer. Unlike batch norm, it treats each sample by itself.

    >>> nn.GroupNorm(2, 6)(np.ones((32, 6, 8, 8))).shape
    (32, 6, 8, 8)
    """

    num_groups: int
    num_channels: int

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        *,
        bias: bool = True,
        dtype: DTypeLike = np.float32,
    ) -> None:
        self._set_sizes(num_groups=num_groups, num_channels=num_channels)
        if num_channels % num_groups:
            raise ValueError(f"num_groups, {num_groups}, must divide num_channels, {num_channels}.")
        self.eps, self.affine = _checked_eps(eps), affine
        self._set_affine((num_channels,), affine, bias, dtype)

    def forward(self, x: Operand) -> Value:
        if np.shape(x)[1:2] != (self.num_channels,):
            raise shape_error("group_norm", f"(batch, {self.num_channels}, ...)", np.shape(x))
        return group_norm(x, self.num_groups, self.weight, self.bias, self.eps)


# With running statistics


@one_box
def batch_norm(
    input: Operand,
    running_mean: Value | None,
    running_var: Value | None,
    weight: Operand | None = None,
    bias: Operand | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Value:
    """Give each channel mean 0 and variance 1 over the batch; then `* weight + bias`.

    With `training`, it measures the batch, and moves the running statistics towards the result by
    `momentum`. Otherwise it uses the running statistics.

    >>> nn.functional.batch_norm([[1], [3]], None, None, training=True, eps=0).tolist()
    [[-1.0], [1.0]]
    """
    x = _channels_input("batch_norm", input, weight)
    scale, shift = _per_channel("batch_norm", x, weight=weight, bias=bias)
    axes = (0, *range(2, x.ndim)) if training else None
    unit = _by_channel("batch_norm", widened(x), axes, running_mean, running_var, momentum, eps)
    return _scaled_and_shifted(unit, scale, shift, x)


@one_box
def instance_norm(
    input: Operand,
    running_mean: Value | None = None,
    running_var: Value | None = None,
    weight: Operand | None = None,
    bias: Operand | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Value:
    """`batch_norm`, but each sample is measured by itself.

    >>> nn.functional.instance_norm([[[1, 3]], [[10, 30]]], eps=0).tolist()
    [[[-1.0, 1.0]], [[-1.0, 1.0]]]
    """
    x = _channels_input("instance_norm", input, weight)
    scale, shift = _per_channel("instance_norm", x, weight=weight, bias=bias)
    axes = tuple(range(2, x.ndim)) if use_input_stats else None
    unit = _by_channel("instance_norm", widened(x), axes, running_mean, running_var, momentum, eps)
    return _scaled_and_shifted(unit, scale, shift, x)


def _by_channel(
    function: str,
    x: Value,
    axes: Axes | None,
    running_mean: Value | None,
    running_var: Value | None,
    momentum: float,
    eps: float,
) -> Value:
    """`x` standardised over `axes` or, if that is None, by the running statistics."""
    eps = _checked_eps(eps)
    mean, variance = _per_channel(function, x, running_mean=running_mean, running_var=running_var)
    if axes is None:
        if mean is None or variance is None:
            raise ValueError(f"{function} needs running_mean and running_var, except in training.")
        return (x - cast(mean, x.dtype)) * (1 / np.sqrt(cast(variance, x.dtype) + eps))
    size = math.prod(x.shape[axis] for axis in axes)
    if size < 2:
        remedy = "Use a larger batch, or call model.eval()" if 0 in axes else "Use a larger input"
        raise ValueError(
            f"{caller(function)} needs more than one value per channel to measure a variance, "
            f"but got shape {x.shape}. {remedy}."
        )
    if running_mean is not None and running_var is not None and x.size:
        means, _, variances = _moments(plain(x), axes)
        _move_towards(running_mean, means, momentum)
        _move_towards(running_var, variances * (size / (size - 1)), momentum)
    return _standardise(x, axis=axes, eps=eps)


def _move_towards(running: Value, measured: Array, momentum: float) -> None:
    """`measured` has one number for each channel, of the whole batch or of each sample."""
    rows = measured.reshape(len(measured), -1)
    target = rows[0] if len(rows) == 1 else rows.mean(axis=0)
    moved = (1 - momentum) * plain(running) + momentum * target
    if isinstance(running, Tensor):
        running.assign(moved)
    else:
        running[...] = moved


class _Tracking(Norm):
    """A norm over `_rank` spatial axes that can keep running statistics."""

    _rank: int
    num_features: int
    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        bias: bool = True,
        dtype: DTypeLike = np.float32,
    ) -> None:
        self._set_sizes(num_features=num_features)
        require_flags(track_running_stats=track_running_stats)
        self.eps, self.affine = _checked_eps(eps), affine
        self.momentum = None if momentum is None else fraction("momentum", momentum)
        self.track_running_stats = track_running_stats
        for name in ("running_mean", "running_var"):
            statistic = np.zeros(num_features, self._buffer_dtype(dtype or np.float32))
            self.register_buffer(name, statistic if track_running_stats else None)
        self.register_buffer("num_batches_tracked", np.int64(0) if track_running_stats else None)
        self._set_affine((num_features,), affine, bias, dtype)

    def _buffer_dtype(self, dtype: DTypeLike) -> DTypeLike:
        return np.promote_types(dtype, np.float32)  # a variance soon overflows float16


class BatchNorm(_Tracking):
    def forward(self, x: Operand) -> Value:
        x = _input_of(x, self.weight)
        ranks = (0, 1) if self._rank == 1 else (self._rank,)
        if x.ndim - 2 not in ranks or x.shape[1] != self.num_features:
            layouts = (f"(batch, {self.num_features}{f', {AXES[n]}' if n else ''})" for n in ranks)
            raise shape_error("batch_norm", " or ".join(layouts), x.shape)
        affine, running = (self.weight, self.bias), (self.running_mean, self.running_var)
        if self.running_mean is not None and not self.training:
            return batch_norm(x, *running, *affine, training=False, eps=self.eps)
        if self.num_batches_tracked is None or not (self.training and self.track_running_stats):
            return batch_norm(x, None, None, *affine, training=True, eps=self.eps)
        batches = self.num_batches_tracked.numpy() + 1
        momentum = 1 / batches if self.momentum is None else self.momentum
        out = batch_norm(x, *running, *affine, training=True, momentum=momentum, eps=self.eps)
        self.num_batches_tracked.assign(batches)
        return out


class BatchNorm1d(BatchNorm):
    """Batch norm of (batch, channels) or (batch, channels, length).

    In training it uses the batch's statistics, and moves `running_mean` and `running_var` towards
    them by `momentum`. After `eval()` it uses the running ones.

    >>> layer = nn.BatchNorm1d(1, eps=0, momentum=0.5)
    >>> layer([[1], [3]]).tolist(), layer.running_mean.tolist()
    ([[-1.0], [1.0]], [1.0])
    """

    _rank = 1


class BatchNorm2d(BatchNorm):
    """`BatchNorm1d` for images: (batch, channels, height, width).

    >>> nn.BatchNorm2d(3)(np.ones((2, 3, 8, 8))).shape
    (2, 3, 8, 8)
    """

    _rank = 2


class BatchNorm3d(BatchNorm):
    """`BatchNorm1d` for volumes: (batch, channels, depth, height, width).

    >>> nn.BatchNorm3d(3)(np.ones((2, 3, 4, 4, 4))).shape
    (2, 3, 4, 4, 4)
    """

    _rank = 3


class InstanceNorm(_Tracking):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        *,
        bias: bool = True,
        dtype: DTypeLike = np.float32,
    ) -> None:
        options = eps, momentum, affine, track_running_stats
        super().__init__(num_features, *options, bias=bias, dtype=dtype)

    def forward(self, x: Operand) -> Value:
        x = _input_of(x, self.weight)
        require_layout("instance_norm", x, self._rank, self.num_features)
        is_batch, measures = x.ndim == self._rank + 2, self.training or not self.track_running_stats
        tensors = self.running_mean, self.running_var, self.weight, self.bias
        out = instance_norm(
            x if is_batch else x[None], *tensors, measures, self.momentum or 0, self.eps
        )
        return out if is_batch else out[0]


class InstanceNorm1d(InstanceNorm):
    """Standardises each channel of each sample in (batch, channels, length).

    >>> nn.InstanceNorm1d(1, eps=0)([[[1, 3]], [[10, 30]]]).tolist()
    [[[-1.0, 1.0]], [[-1.0, 1.0]]]
    """

    _rank = 1


class InstanceNorm2d(InstanceNorm):
    """`InstanceNorm1d` for images: (batch, channels, height, width).

    >>> nn.InstanceNorm2d(3)(np.ones((2, 3, 8, 8))).shape
    (2, 3, 8, 8)
    """

    _rank = 2


# To length 1


@one_box
def normalize(input: Operand, p: float = 2.0, dim: int = 1, eps: float = 1e-12) -> Value:
    """Divide the vectors along `dim` by their `p`-norms, or by `eps` where that is larger.

    >>> nn.functional.normalize([[3, 4]]).tolist()
    [[0.6, 0.8]]
    """
    x = real(input)
    wide = widened(x)
    lengths = np.linalg.norm(wide, p, dim, keepdims=True)
    return cast(wide / np.maximum(lengths, eps), x.dtype)


@one_box
def cosine_similarity(x1: Operand, x2: Operand, dim: int = 1, eps: float = 1e-8) -> Value:
    """The cosines of the angles between the vectors along `dim`. The two shapes may broadcast.

    >>> nn.functional.cosine_similarity([[3, 4]], [[1, 0]]).tolist()
    [0.6]
    """
    a, b = real(x1), real(x2)
    shape = np.broadcast_shapes(a.shape, b.shape)
    axis = range(-len(shape), 0)[dim]  # counted from the end, as broadcasting does

    def unit(x: Value) -> Value:
        is_whole = x.ndim >= -axis and x.shape[axis] == shape[axis]
        return normalize(widened(x if is_whole else np.broadcast_to(x, shape)), 2, axis, eps)

    return cast((unit(a) * unit(b)).sum(axis), np.promote_types(a.dtype, b.dtype))
