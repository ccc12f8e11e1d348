"""What convolution and pooling share: their arguments for each axis, padding, and checks."""

import functools
from collections.abc import Callable, Sequence
from typing import Concatenate

import numpy as np

from autonn.core.types import Value
from autonn.nn.base import Arguments, caller, is_integer, one_box, shape_error
from autonn.ops.window import Margins, Sizes, add_margins

PerAxis = int | Sequence[int]  # one number for all spatial axes, or one for each

AXES = {1: "length", 2: "height, width", 3: "depth, height, width"}


def of_rank(
    rank: int, general: Callable[Concatenate[int, Arguments], Value]
) -> Callable[Arguments, Value]:
    """A function for `rank` spatial axes, such as `conv2d`, from one that takes any rank."""
    special = functools.partial(general, rank)
    name = f"{general.__name__.lstrip('_')}{rank}d"
    vars(special).update(
        __name__=name, __qualname__=name, __module__=general.__module__, __doc__=general.__doc__
    )
    return one_box(special)


def per_axis(name: str, value: PerAxis, rank: int, least: int = 1) -> Sizes:
    """An argument such as `stride`, as one integer for each spatial axis."""
    values = tuple(value) if isinstance(value, Sequence) else (value,)
    values *= rank if len(values) == 1 else 1
    if len(values) != rank or not all(is_integer(number, least) for number in values):
        raise ValueError(
            f"{name} is an integer, {least} or more, or one for each of ({AXES[rank]}), "
            f"not {value!r}."
        )
    return tuple(map(int, values))


def require_layout(function: str, x: Value, rank: int, channels: int | None = None) -> None:
    """`x` is one sample or a batch, with channels and then `rank` spatial axes."""
    if x.ndim not in (rank + 1, rank + 2) or channels not in (None, x.shape[-rank - 1]):
        sample = f"{channels or 'channels'}, {AXES[rank]}"
        raise shape_error(function, f"(batch, {sample}) or ({sample})", x.shape)


def require_fit(function: str, x: Value, margins: Margins, size: Sizes, dilation: Sizes) -> None:
    """At least one window fits into `x`, once that is padded."""
    axes = zip(size, dilation, margins, strict=True)
    least = tuple(max(d * (k - 1) + 1 - sum(margin), 1) for k, d, margin in axes)
    if any(length < n for length, n in zip(x.shape[-len(size) :], least, strict=True)):
        raise ValueError(
            f"{caller(function)} expected ({AXES[len(size)]}) of at least {least}, but got shape "
            f"{x.shape}. Use a smaller kernel, more padding or a larger input."
        )


# PyTorch's names for NumPy's modes of padding.
_MODES = {"replicate": "edge", "circular": "wrap"}


def padded(x: Value, margins: Margins, mode: str = "zeros", number: float = 0) -> Value:
    """`x` with these margins on its last axes. A negative margin cuts elements off."""
    if any(min(margin) < 0 for margin in margins):
        kept = [slice(max(-before, 0), after if after < 0 else None) for before, after in margins]
        x, margins = x[(..., *kept)], [(max(before, 0), max(after, 0)) for before, after in margins]
    if not any(map(any, margins)):
        return x
    if mode in ("zeros", "constant"):  # PyTorch's layers say the first, and its `pad` the second
        return add_margins(x, margins=tuple(margins), number=number)
    widths = [(0, 0)] * (x.ndim - len(margins)) + [*margins]
    return np.pad(x, widths, _MODES.get(mode, mode))  # type: ignore[call-overload]
