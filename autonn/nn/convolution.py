"""Convolution and pooling as layers."""

import math
from typing import Any

import numpy as np

from autonn.nn.base import Layer, require_flags, uniform_parameter
from autonn.nn.windows import (
    PADDING_MODES,
    avg_pool2d,
    conv,
    margins_of,
    max_pool2d,
    per_axis,
    pooling_window,
)


class Conv(Layer):
    """A convolution over `_rank` axes. Parameters start uniform in ±1/√(size of a filter)."""

    _rank: int

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        *,
        dtype: Any = np.float32,
    ) -> None:
        self._set_sizes(in_channels=in_channels, out_channels=out_channels, groups=groups)
        require_flags(bias=bias)
        if in_channels % groups or out_channels % groups:
            raise ValueError(
                f"groups must divide both in_channels and out_channels, but they are {groups}, "
                f"{in_channels} and {out_channels}."
            )
        if padding_mode not in PADDING_MODES:
            raise ValueError(f"padding_mode is one of {list(PADDING_MODES)}, not {padding_mode!r}.")
        self.kernel_size = per_axis("kernel_size", kernel_size, self._rank)
        self.stride = per_axis("stride", stride, self._rank)
        self.dilation = per_axis("dilation", dilation, self._rank)
        margins = margins_of(padding, self.kernel_size, self.stride, self.dilation)
        self.padding = padding if isinstance(padding, str) else tuple(n for n, _ in margins)
        self.groups, self.padding_mode = groups, padding_mode
        shape = (out_channels, in_channels // groups, *self.kernel_size)
        bound = math.prod(shape[1:]) ** -0.5
        self.weight = uniform_parameter(shape, bound, dtype)
        self.bias = uniform_parameter(shape[:1], bound, dtype) if bias else None

    def forward(self, x: Any) -> Any:
        options = self.stride, self.padding, self.dilation, self.groups, self.padding_mode
        return conv(self._rank, x, self.weight, self.bias, *options)


class Conv1d(Conv):
    """A convolution of (batch, in_channels, length).

    >>> nn.Conv1d(2, 8, 3, padding="same")(np.ones((4, 2, 50))).shape
    (4, 8, 50)
    """

    _rank = 1


class Conv2d(Conv):
    """A convolution of (batch, in_channels, height, width).

    >>> nn.Conv2d(1, 6, 5)(np.ones((32, 1, 28, 28))).shape
    (32, 6, 24, 24)
    """

    _rank = 2


class MaxPool2d(Layer):
    """`max_pool2d` as a layer. The stride defaults to `kernel_size`.

    >>> nn.MaxPool2d(2)(np.ones((32, 6, 24, 24))).shape
    (32, 6, 12, 12)
    """

    def __init__(
        self,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        pooling_window(kernel_size, stride, padding, dilation)  # to fail now, and not in forward
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding
        self.dilation, self.ceil_mode = dilation, ceil_mode

    def forward(self, x: Any) -> Any:
        options = self.stride, self.padding, self.dilation, self.ceil_mode
        return max_pool2d(x, self.kernel_size, *options)


class AvgPool2d(Layer):
    """`avg_pool2d` as a layer. The stride defaults to `kernel_size`.

    >>> nn.AvgPool2d(2)(np.ones((32, 6, 24, 24))).shape
    (32, 6, 12, 12)
    """

    def __init__(
        self,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        pooling_window(kernel_size, stride, padding)
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding
        self.ceil_mode, self.count_include_pad = ceil_mode, count_include_pad

    def forward(self, x: Any) -> Any:
        options = self.stride, self.padding, self.ceil_mode, self.count_include_pad
        return avg_pool2d(x, self.kernel_size, *options)
