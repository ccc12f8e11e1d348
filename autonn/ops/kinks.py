"""Points with no derivative. There the answer is NaN, and never a wrong number."""

from __future__ import annotations

import numpy as np

from autonn.core.access import tracks
from autonn.core.op import Op
from autonn.core.types import Array, Value


def _nan_or(number: int, mask: Array, g: Value) -> Value:
    return g * np.where(mask, np.nan, number).astype(g.dtype)


no_slope_where = Op(
    "no_slope_where",
    lambda x, mask: x,
    lambda g, out, x, mask: _nan_or(1, mask, g),
    None,
    kind="elementwise",
    complex=True,
)
no_slope_where.__doc__ = "`no_slope_where(x, mask)` is `x`, with a slope of NaN under the mask."

_kink = Op(
    "kink",
    lambda gradient, size, is_kink, is_pulled: gradient,
    lambda g, *values: g,
    # If nothing pulls on the size and its operand stands still, as the distance from a point to
    # itself does, then the kink plays no part.
    lambda g, out, gradient, size, is_kink, is_pulled: _nan_or(
        0, is_kink & (is_pulled | (g != 0)), g
    ),
    None,
    None,
    kind="elementwise",
    complex=True,
)


def at_kink(gradient: Value, g: Value, size: Value, is_kink: Array) -> Value:
    """What the rule of a `size` returns, such as |x|, a norm or a standard deviation.

    At the kink, where the size is 0, `gradient` is 0 by convention. That would give |x|² a second
    derivative of 0 in place of 2, so there the gradient gets a slope of NaN.
    """
    return _kink(gradient, size, is_kink, g != 0) if tracks(size) else gradient
