"""Convolution and pooling as functions: their arguments, padding and checks."""

from typing import Any

import numpy as np

from autonn.nn.base import caller, is_integer, require_flags, shape_error
from autonn.ops.compose import real
from autonn.ops.elementwise import cast
from autonn.ops.window import Sizes, convolve, max_pool, positions, sum_pool

Margins = list[tuple[int, int]]  # before and after, for each spatial axis

_AXES = {1: "length", 2: "height, width"}
PADDING_MODES = {"zeros": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def per_axis(name: str, value: Any, rank: int, least: int = 1) -> Sizes:
    """An argument such as `stride`, as one integer for each spatial axis."""
    values = tuple(value) if isinstance(value, tuple | list) else (value,)
    values *= rank if len(values) == 1 else 1
    if len(values) != rank or not all(is_integer(number, least) for number in values):
        raise ValueError(
            f"{name} is an integer, {least} or more, or one for each of ({_AXES[rank]}), "
            f"not {value!r}."
        )
    return tuple(map(int, values))


def margins_of(padding: Any, size: Sizes, stride: Sizes, dilation: Sizes) -> Margins:
    if not isinstance(padding, str):
        return [(margin, margin) for margin in per_axis("padding", padding, len(size), least=0)]
    if padding not in ("same", "valid"):
        raise ValueError(f"padding is a number, 'same' or 'valid', not {padding!r}.")
    if padding == "same" and max(stride) > 1:
        raise ValueError("padding='same' needs a stride of 1. Give the padding as a number.")
    totals = [d * (k - 1) * (padding == "same") for k, d in zip(size, dilation, strict=True)]
    return [(total // 2, total - total // 2) for total in totals]


def _require_layout(function: str, x: Any, rank: int, channels: int | None = None) -> None:
    if x.ndim not in (rank + 1, rank + 2) or channels not in (None, x.shape[-rank - 1]):
        sample = f"{channels or 'channels'}, {_AXES[rank]}"
        raise shape_error(function, f"(batch, {sample}) or ({sample})", x.shape)


def _require_fit(function: str, x: Any, margins: Margins, size: Sizes, dilation: Sizes) -> None:
    axes = zip(size, dilation, margins, strict=True)
    least = tuple(max(d * (k - 1) + 1 - sum(margin), 1) for k, d, margin in axes)
    if any(length < n for length, n in zip(x.shape[-len(size) :], least, strict=True)):
        raise ValueError(
            f"{caller(function)} expected ({_AXES[len(size)]}) of at least {least}, but got shape "
            f"{x.shape}. Use a smaller kernel, more padding or a larger input."
        )


def _padded(x: Any, margins: Margins, **how: Any) -> Any:
    if not any(map(any, margins)):
        return x
    return np.pad(x, [(0, 0)] * (x.ndim - len(margins)) + margins, **how)


# Convolution


def conv(
    rank: int,
    input: Any,
    weight: Any,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    padding_mode: str = "zeros",
) -> Any:
    function, weight = f"conv{rank}d", real(weight)
    if not is_integer(groups, least=1):
        raise ValueError(f"groups is a positive integer, not {groups!r}.")
    if weight.ndim != rank + 2 or len(weight) % groups or not weight.size:
        expected = f"(out, in / {groups}, {_AXES[rank]}), where {groups} divides out"
        raise shape_error(function, expected, weight.shape, "a weight")
    if bias is not None and np.shape(bias) != weight.shape[:1]:
        raise shape_error(function, str(weight.shape[:1]), np.shape(bias), "a bias")
    x, size = cast(input, weight.dtype), weight.shape[2:]
    stride, dilation = per_axis("stride", stride, rank), per_axis("dilation", dilation, rank)
    margins = margins_of(padding, size, stride, dilation)
    _require_layout(function, x, rank, weight.shape[1] * groups)
    _require_fit(function, x, margins, size, dilation)
    is_batch = x.ndim == rank + 2
    x = _padded(x if is_batch else x[None], margins, mode=PADDING_MODES[padding_mode])
    out = convolve(x, weight, groups=int(groups), stride=stride, dilation=dilation)
    if bias is not None:
        out = out + cast(bias, out.dtype).reshape(-1, *[1] * rank)
    return out if is_batch else out[0]


def conv1d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Any:
    """`conv2d` along one axis: the input is (batch, in, length).

    >>> nn.conv1d([[[1, 2, 4]]], an.Tensor([[[-1.0, 1.0]]])).tolist()
    [[[1.0, 2.0]]]
    """
    return conv(1, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Any:
    """Slide filters of (out, in / groups, height, width) over (batch, in, height, width).

    >>> nn.conv2d(np.ones((1, 1, 2, 3)), an.Tensor(np.ones((1, 1, 2, 2)))).tolist()
    [[[[4.0, 4.0]]]]
    """
    return conv(2, input, weight, bias, stride, padding, dilation, groups)


# Pooling


def pooling_window(
    kernel_size: Any, stride: Any, padding: Any, dilation: Any = 1
) -> tuple[dict[str, Sizes], Margins]:
    """The checked arguments: those that the ops take, and the padding."""
    size = per_axis("kernel_size", kernel_size, 2)
    stride = size if stride is None else per_axis("stride", stride, 2)
    margins = [(margin, margin) for margin in per_axis("padding", padding, 2, least=0)]
    if any(2 * margin > k for (margin, _), k in zip(margins, size, strict=True)):
        raise ValueError(f"padding is at most half of kernel_size, {size}, but is {padding!r}.")
    window = {"size": size, "stride": stride, "dilation": per_axis("dilation", dilation, 2)}
    return window, margins


def _covering(
    function: str, x: Any, window: dict[str, Sizes], margins: Margins, ceil_mode: bool
) -> Margins:
    """The margins. With `ceil_mode`, they make room for a last window that hangs over the edge."""
    require_flags(ceil_mode=ceil_mode)
    rank, grown = len(margins), []
    _require_layout(function, x, rank)
    for length, (margin, _), k, s, d in zip(
        x.shape[-rank:], margins, *window.values(), strict=True
    ):
        last_start = (positions(length + 2 * margin + s - 1, k, s, d) - 1) * s
        has_overhang = ceil_mode and 0 <= last_start < length + margin
        overhang = last_start + d * (k - 1) + 1 - length - margin if has_overhang else 0
        grown.append((margin, max(margin, overhang)))
    _require_fit(function, x, grown, window["size"], window["dilation"])
    return grown


def max_pool2d(
    input: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Any:
    """The largest element of each window. In a tie, the first one gets the whole gradient.

    >>> nn.max_pool2d(an.Tensor([[[1.0, 2.0], [4.0, 3.0]]]), 2).tolist()
    [[[4.0]]]
    """
    x = real(input)
    window, margins = pooling_window(kernel_size, stride, padding, dilation)
    margins = _covering("max_pool2d", x, window, margins, ceil_mode)
    return max_pool(_padded(x, margins, constant_values=-np.inf), **window)


def avg_pool2d(
    input: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Any:
    """The mean of each window.

    >>> nn.avg_pool2d(an.Tensor([[[1.0, 2.0], [4.0, 3.0]]]), 2).tolist()
    [[[2.5]]]
    """
    x = real(input)
    window, margins = pooling_window(kernel_size, stride, padding)
    grown = _covering("avg_pool2d", x, window, margins, ceil_mode)
    totals = sum_pool(_padded(x, grown), **window)
    counts = []  # of the elements that each window averages, along each axis
    for axis, (margin, _) in zip((-2, -1), margins, strict=True):
        starts = np.arange(totals.shape[axis]) * window["stride"][axis] - margin
        reach = margin if count_include_pad else 0
        ends = np.minimum(starts + window["size"][axis], x.shape[axis] + reach)
        counts.append(ends - np.maximum(starts, -reach))
    return totals / np.outer(*counts).astype(x.dtype)
