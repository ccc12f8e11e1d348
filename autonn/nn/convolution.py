"""Convolution and transposed convolution, as functions and as layers."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from autonn.core.types import Operand, Value
from autonn.nn.base import (
    Layer,
    caller,
    converted,
    draw_uniform,
    is_integer,
    new_parameter,
    require_flags,
    shape_error,
)
from autonn.nn.windows import (
    AXES,
    PerAxis,
    of_rank,
    padded,
    per_axis,
    require_fit,
    require_layout,
)
from autonn.ops.compose import real
from autonn.ops.convolution import convolve, convolve_transposed
from autonn.ops.window import Margins, Sizes

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


def _conv(
    rank: int,
    input: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    padding_mode: str = "zeros",
) -> Value:
    """Slide filters of (out, in / groups, *size) over (batch, in, *lengths).

    >>> nn.conv1d([[[1, 2, 4]]], an.Tensor([[[-1.0, 1.0]]])).tolist()
    [[[1.0, 2.0]]]
    """
    function = f"conv{rank}d"
    filters = _filters(function, weight, rank, groups, ("out", "in"))
    x, size = converted(input, filters.dtype), filters.shape[2:]
    stride, dilation = per_axis("stride", stride, rank), per_axis("dilation", dilation, rank)
    margins = _margins(padding, size, stride, dilation)
    require_layout(function, x, rank, filters.shape[1] * groups)
    require_fit(function, x, margins, size, dilation)
    is_batch = x.ndim == rank + 2
    x = x if is_batch else x[None]
    if padding_mode != "zeros":  # zeros are the op's own job, since they need no gradient
        x, margins = padded(x, margins, padding_mode), [(0, 0)] * rank
    steps = {"stride": stride, "dilation": dilation}
    out = convolve(x, filters, groups=int(groups), margins=tuple(margins), **steps)
    return _biased(function, out if is_batch else out[0], bias, rank)


def _conv_transpose(
    rank: int,
    input: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> Value:
    """The adjoint of a convolution: each input adds a filter of (in, out / groups, *size).

    `padding` is cut off both ends of the result, and `output_padding` is added to the far one.

    >>> nn.functional.conv_transpose1d([[1, 10]], np.array([[[1.0, 2.0, 3.0]]]), stride=2).tolist()
    [[1.0, 2.0, 13.0, 20.0, 30.0]]
    """
    function = f"conv_transpose{rank}d"
    filters = _filters(function, weight, rank, groups, ("in", "out"))
    x = converted(input, filters.dtype)
    stride, dilation = per_axis("stride", stride, rank), per_axis("dilation", dilation, rank)
    margins = _cuts(padding, output_padding, stride, dilation)
    require_layout(function, x, rank, len(filters))
    lengths = _covered(x.shape[-rank:], filters.shape[2:], stride, dilation)
    if 0 in x.shape[-rank:] or any(n + sum(m) < 1 for n, m in zip(lengths, margins, strict=True)):
        raise ValueError(
            f"{caller(function)} has nothing left of an input of shape {x.shape}. "
            "Use less padding, or a larger input."
        )
    is_batch = x.ndim == rank + 2
    x = x if is_batch else x[None]
    cuts = tuple((-before, max(-after, 0)) for before, after in margins)
    lengths = tuple(length - sum(cut) for length, cut in zip(lengths, cuts, strict=True))
    shape = (len(x), filters.shape[1] * int(groups), *lengths)
    steps = {"stride": stride, "dilation": dilation}
    out = convolve_transposed(x, filters, shape=shape, groups=int(groups), margins=cuts, **steps)
    out = padded(out, [(0, max(after, 0)) for _, after in margins])  # what no filter reaches
    return _biased(function, out if is_batch else out[0], bias, rank)


conv1d, conv2d, conv3d = of_rank(1, _conv), of_rank(2, _conv), of_rank(3, _conv)
conv_transpose1d, conv_transpose2d = of_rank(1, _conv_transpose), of_rank(2, _conv_transpose)


def _filters(
    function: str, weight: Operand, rank: int, groups: int, channels: tuple[str, str]
) -> Value:
    """The checked weight. `channels` says what its first two axes are."""
    filters = real(weight)
    if not is_integer(groups, least=1):
        raise ValueError(f"groups is a positive integer, not {groups!r}.")
    if filters.ndim != rank + 2 or len(filters) % groups or not filters.size:
        first, second = channels
        expected = f"({first}, {second} / {groups}, {AXES[rank]}), where {groups} divides {first}"
        raise shape_error(function, expected, filters.shape, "a weight")
    return filters


def _biased(function: str, out: Value, bias: Operand | None, rank: int) -> Value:
    if bias is None:
        return out
    shift, channels = converted(bias, out.dtype), out.shape[-rank - 1]
    if shift.shape != (channels,):
        raise shape_error(function, (channels,), shift.shape, "a bias")
    return out + shift.reshape(-1, *[1] * rank)


def _margins(padding: PerAxis | str, size: Sizes, stride: Sizes, dilation: Sizes) -> Margins:
    if not isinstance(padding, str):
        return [(margin, margin) for margin in per_axis("padding", padding, len(size), least=0)]
    if padding not in ("same", "valid"):
        raise ValueError(f"padding is a number, 'same' or 'valid', not {padding!r}.")
    if padding == "same" and max(stride) > 1:
        raise ValueError("padding='same' needs a stride of 1. Give the padding as a number.")
    totals = [d * (k - 1) * (padding == "same") for k, d in zip(size, dilation, strict=True)]
    return [(total // 2, total - total // 2) for total in totals]


def _cuts(padding: PerAxis, output_padding: PerAxis, stride: Sizes, dilation: Sizes) -> Margins:
    """The margins of a transposed convolution, which are negative where they cut."""
    cuts = per_axis("padding", padding, len(stride), least=0)
    extras = per_axis("output_padding", output_padding, len(stride), least=0)
    if any(extra >= max(s, d) for extra, s, d in zip(extras, stride, dilation, strict=True)):
        raise ValueError(
            f"output_padding must be less than the stride, {stride}, or than the dilation, "
            f"{dilation}, but is {output_padding!r}."
        )
    return [(-cut, extra - cut) for cut, extra in zip(cuts, extras, strict=True)]


def _covered(counts: Sizes, size: Sizes, stride: Sizes, dilation: Sizes) -> Sizes:
    """The lengths that so many windows cover."""
    axes = zip(counts, size, stride, dilation, strict=True)
    return tuple((count - 1) * s + d * (k - 1) + 1 for count, k, s, d in axes)


class _Filters(Layer):
    """A layer of filters over `_rank` axes. Its parameters start uniform in ±1/√(filter size)."""

    _rank: int
    in_channels: int
    out_channels: int
    groups: int

    def _set_window(self, kernel_size: PerAxis, stride: PerAxis, dilation: PerAxis) -> None:
        self.kernel_size = per_axis("kernel_size", kernel_size, self._rank)
        self.stride = per_axis("stride", stride, self._rank)
        self.dilation = per_axis("dilation", dilation, self._rank)

    def _set_parameters(self, first: int, second: int, bias: bool, dtype: DTypeLike) -> None:
        require_flags(bias=bias)
        if first % self.groups or second % self.groups:
            raise ValueError(
                f"groups must divide both in_channels and out_channels, but they are "
                f"{self.groups}, {self.in_channels} and {self.out_channels}."
            )
        self.weight = new_parameter((first, second // self.groups, *self.kernel_size), dtype)
        self.bias = new_parameter(self.out_channels, dtype) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the first weights again."""
        draw_uniform([self.weight, self.bias], math.prod(self.weight.shape[1:]) ** -0.5)


class Conv(_Filters):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis | str = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        *,
        dtype: DTypeLike = np.float32,
    ) -> None:
        self._set_sizes(in_channels=in_channels, out_channels=out_channels, groups=groups)
        self._set_window(kernel_size, stride, dilation)
        if padding_mode not in _PADDING_MODES:
            raise ValueError(f"padding_mode is one of {_PADDING_MODES}, not {padding_mode!r}.")
        margins = _margins(padding, self.kernel_size, self.stride, self.dilation)
        self.padding = padding if isinstance(padding, str) else tuple(n for n, _ in margins)
        self.padding_mode = padding_mode
        self._set_parameters(out_channels, in_channels, bias, dtype)

    def forward(self, x: Operand) -> Value:
        options = self.bias, self.stride, self.padding, self.dilation, self.groups
        return _conv(self._rank, x, self.weight, *options, padding_mode=self.padding_mode)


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


class Conv3d(Conv):
    """A convolution of (batch, in_channels, depth, height, width).

    >>> nn.Conv3d(1, 6, 3)(np.ones((2, 1, 8, 8, 8))).shape
    (2, 6, 6, 6, 6)
    """

    _rank = 3


class ConvTranspose(_Filters):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        output_padding: PerAxis = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: PerAxis = 1,
        padding_mode: str = "zeros",
        *,
        dtype: DTypeLike = np.float32,
    ) -> None:
        self._set_sizes(in_channels=in_channels, out_channels=out_channels, groups=groups)
        self._set_window(kernel_size, stride, dilation)
        if padding_mode != "zeros":
            raise ValueError(f"A transposed convolution pads with 'zeros', not {padding_mode!r}.")
        margins = _cuts(padding, output_padding, self.stride, self.dilation)
        self.padding = tuple(-before for before, _ in margins)
        self.output_padding = tuple(after - before for before, after in margins)
        self._set_parameters(in_channels, out_channels, bias, dtype)

    def forward(self, x: Operand, output_size: Sequence[int] | None = None) -> Value:
        """`output_size` chooses among the sizes that `output_padding` could give."""
        extra = self.output_padding if output_size is None else self._extra(x, output_size)
        options = self.bias, self.stride, self.padding, extra, self.groups, self.dilation
        return _conv_transpose(self._rank, x, self.weight, *options)

    def _extra(self, x: Operand, output_size: Sequence[int]) -> Sizes:
        counts, wanted = np.shape(x)[-self._rank :], tuple(output_size)[-self._rank :]
        covered = _covered(counts, self.kernel_size, self.stride, self.dilation)
        least = np.subtract(covered, 2 * np.array(self.padding))
        most = least + self.stride - 1
        if len(wanted) != self._rank or np.any((wanted < least) | (wanted > most)):
            expected = f"from {tuple(least.tolist())} to {tuple(most.tolist())}"
            raise shape_error("conv_transpose", expected, wanted, "an output")
        return tuple((wanted - least).tolist())


class ConvTranspose1d(ConvTranspose):
    """The adjoint of `Conv1d`. With a stride, it makes (batch, in_channels, length) longer.

    >>> nn.ConvTranspose1d(8, 2, 4, stride=2, padding=1)(np.ones((4, 8, 25))).shape
    (4, 2, 50)
    """

    _rank = 1


class ConvTranspose2d(ConvTranspose):
    """The adjoint of `Conv2d`. With a stride, it enlarges (batch, in_channels, height, width).

    >>> nn.ConvTranspose2d(6, 1, 4, stride=2, padding=1)(np.ones((32, 6, 14, 14))).shape
    (32, 1, 28, 28)
    """

    _rank = 2
