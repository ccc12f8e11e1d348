"""Pooling, as functions and as layers."""

import functools
from collections.abc import Sequence

import numpy as np

from autonn.core.types import Operand, Value
from autonn.nn.base import Layer, require_flags, shape_error
from autonn.nn.windows import (
    PerAxis,
    of_rank,
    padded,
    per_axis,
    require_fit,
    require_layout,
)
from autonn.ops import window
from autonn.ops.compose import real
from autonn.ops.elementwise import cast, widened, zero_where
from autonn.ops.window import Margins, Sizes

OutputSize = int | Sequence[int | None]  # None keeps the input's size


def _max_pool(
    rank: int,
    input: Operand,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
) -> Value:
    """The largest element of each window. In a tie, the first one gets the whole gradient.

    >>> nn.max_pool2d(an.Tensor([[[1.0, 2.0], [4.0, 3.0]]]), 2).tolist()
    [[[4.0]]]
    """
    x = real(input)
    params, padding = _checked(rank, kernel_size, stride, padding, dilation)
    margins = _margins(f"max_pool{rank}d", x, params, padding, ceil_mode)
    return window.max_pool(padded(x, margins, number=-np.inf), **params)


def _avg_pool(
    rank: int,
    input: Operand,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Value:
    """The mean of each window.

    >>> nn.avg_pool2d(an.Tensor([[[1.0, 2.0], [4.0, 3.0]]]), 2).tolist()
    [[[2.5]]]
    """
    x = real(input)
    params, padding = _checked(rank, kernel_size, stride, padding)
    margins = _margins(f"avg_pool{rank}d", x, params, padding, ceil_mode)
    totals = window.sum_pool(padded(widened(x), margins), **params)
    counts = []  # of the elements that each window averages, along each axis
    for axis in range(-rank, 0):
        starts = np.arange(totals.shape[axis]) * params["stride"][axis] - padding[axis]
        reach = padding[axis] if count_include_pad else 0
        ends = np.minimum(starts + params["size"][axis], x.shape[axis] + reach)
        counts.append(ends - np.maximum(starts, -reach))
    return cast(totals / functools.reduce(np.multiply.outer, counts).astype(totals.dtype), x.dtype)


def _adaptive_avg_pool(rank: int, input: Operand, output_size: OutputSize) -> Value:
    """The means of windows that are chosen to give `output_size`, whatever the input's size.

    >>> nn.functional.adaptive_avg_pool1d([[1, 2, 6]], 2).tolist()
    [[1.5, 4.0]]
    """
    x, function = real(input), f"adaptive_avg_pool{rank}d"
    require_layout(function, x, rank)
    lengths = x.shape[-rank:]
    if 0 in lengths:
        raise shape_error(function, "with something to average", x.shape)
    if isinstance(output_size, Sequence) and len(output_size) == rank:
        pairs = zip(output_size, lengths, strict=True)
        output_size = [length if size is None else size for size, length in pairs]
    sizes, means = per_axis("output_size", output_size, rank), widened(x)  # type: ignore[arg-type]
    if max(sizes) == 1:
        return cast(means.mean(tuple(range(-rank, 0)), keepdims=True), x.dtype)
    for axis, size in enumerate(sizes, x.ndim - rank):
        means = means_along(means, axis, size)
    return cast(means, x.dtype)


max_pool1d, max_pool2d = of_rank(1, _max_pool), of_rank(2, _max_pool)
max_pool3d = of_rank(3, _max_pool)
avg_pool1d, avg_pool2d = of_rank(1, _avg_pool), of_rank(2, _avg_pool)
adaptive_avg_pool1d = of_rank(1, _adaptive_avg_pool)
adaptive_avg_pool2d = of_rank(2, _adaptive_avg_pool)


def means_along(x: Value, axis: int, size: int) -> Value:
    """The means of `size` windows that cover `axis`. They overlap unless `size` divides it."""
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if length % size == 0:
        return x.reshape(*before, size, length // size, *after).mean(axis + 1)
    bounds = np.arange(size + 1) * length / size
    starts, ends = np.floor(bounds[:-1]).astype(int), np.ceil(bounds[1:]).astype(int)
    places = starts[:, None] + np.arange(np.max(ends - starts))  # some windows are shorter
    windows = np.take(x, np.minimum(places, length - 1), axis)
    trailing = (..., *[None] * len(after))
    totals = zero_where(windows, (places >= ends[:, None])[trailing]).sum(axis + 1)
    return totals / (ends - starts).astype(x.dtype)[trailing]


def _checked(
    rank: int, kernel_size: PerAxis, stride: PerAxis | None, padding: PerAxis, dilation: PerAxis = 1
) -> tuple[dict[str, Sizes], Sizes]:
    """The params that the pooling ops take, and the padding."""
    size, margins = (
        per_axis("kernel_size", kernel_size, rank),
        per_axis("padding", padding, rank, 0),
    )
    if any(2 * margin > k for margin, k in zip(margins, size, strict=True)):
        raise ValueError(f"padding is at most half of kernel_size, {size}, but is {padding!r}.")
    stride = size if stride is None else per_axis("stride", stride, rank)
    dilation = per_axis("dilation", dilation, rank)
    return {"size": size, "stride": stride, "dilation": dilation}, margins


def _margins(
    function: str, x: Value, params: dict[str, Sizes], padding: Sizes, ceil_mode: bool
) -> Margins:
    """With `ceil_mode`, they make room for a last window that hangs over the edge."""
    require_flags(ceil_mode=ceil_mode)
    rank, margins = len(padding), []
    require_layout(function, x, rank)
    for length, margin, k, s, d in zip(x.shape[-rank:], padding, *params.values(), strict=True):
        last_start = (window.positions(length + 2 * margin + s - 1, k, s, d) - 1) * s
        has_overhang = ceil_mode and 0 <= last_start < length + margin
        overhang = last_start + d * (k - 1) + 1 - length - margin if has_overhang else 0
        margins.append((margin, max(margin, overhang)))
    require_fit(function, x, margins, params["size"], params["dilation"])
    return margins


class MaxPool(Layer):
    _rank: int

    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        _checked(self._rank, kernel_size, stride, padding, dilation)  # to fail now, and not later
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding
        self.dilation, self.ceil_mode = dilation, ceil_mode

    def forward(self, x: Operand) -> Value:
        options = self.stride, self.padding, self.dilation, self.ceil_mode
        return _max_pool(self._rank, x, self.kernel_size, *options)


class MaxPool1d(MaxPool):
    """`max_pool1d` as a layer. The stride defaults to `kernel_size`.

    >>> nn.MaxPool1d(2)(np.ones((4, 8, 50))).shape
    (4, 8, 25)
    """

    _rank = 1


class MaxPool2d(MaxPool):
    """`max_pool2d` as a layer. The stride defaults to `kernel_size`.

    >>> nn.MaxPool2d(2)(np.ones((32, 6, 24, 24))).shape
    (32, 6, 12, 12)
    """

    _rank = 2


class MaxPool3d(MaxPool):
    """`max_pool3d` as a layer. The stride defaults to `kernel_size`.

    >>> nn.MaxPool3d(2)(np.ones((2, 6, 8, 8, 8))).shape
    (2, 6, 4, 4, 4)
    """

    _rank = 3


class AvgPool(Layer):
    _rank: int

    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        _checked(self._rank, kernel_size, stride, padding)  # to fail now, and not later
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding
        self.ceil_mode, self.count_include_pad = ceil_mode, count_include_pad

    def forward(self, x: Operand) -> Value:
        options = self.stride, self.padding, self.ceil_mode, self.count_include_pad
        return _avg_pool(self._rank, x, self.kernel_size, *options)


class AvgPool1d(AvgPool):
    """`avg_pool1d` as a layer. The stride defaults to `kernel_size`.

    >>> nn.AvgPool1d(2)(np.ones((4, 8, 50))).shape
    (4, 8, 25)
    """

    _rank = 1


class AvgPool2d(AvgPool):
    """`avg_pool2d` as a layer. The stride defaults to `kernel_size`.

    >>> nn.AvgPool2d(2)(np.ones((32, 6, 24, 24))).shape
    (32, 6, 12, 12)
    """

    _rank = 2


class AdaptiveAvgPool(Layer):
    _rank: int

    def __init__(self, output_size: OutputSize) -> None:
        self.output_size = output_size

    def forward(self, x: Operand) -> Value:
        return _adaptive_avg_pool(self._rank, x, self.output_size)


class AdaptiveAvgPool1d(AdaptiveAvgPool):
    """Averages sequences of any length down to `output_size`.

    >>> nn.AdaptiveAvgPool1d(5)(np.ones((4, 8, 49))).shape
    (4, 8, 5)
    """

    _rank = 1


class AdaptiveAvgPool2d(AdaptiveAvgPool):
    """Averages images of any size down to `output_size`. With 1, that is global pooling.

    >>> nn.AdaptiveAvgPool2d(1)(np.ones((32, 6, 7, 7))).shape
    (32, 6, 1, 1)
    """

    _rank = 2
