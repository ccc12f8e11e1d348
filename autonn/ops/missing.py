"""The `nan…` functions, which leave out what is NaN. Such an element gets a gradient of 0."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from autonn.core.dispatch import IMPLEMENTATIONS, implements
from autonn.core.types import Operand, Value
from autonn.ops.complex_numbers import squared_size
from autonn.ops.compose import Axis, Composition, axes_of, checked_by, operand
from autonn.ops.elementwise import cast, floating, widened, zero_where
from autonn.ops.norms import root_of_variance


def _filled(
    function: Composition,
    filler: int,
    a: Value,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    *args: Any,
    **kwargs: Any,
) -> Value:
    """`function`, with a `filler` that changes nothing in place of NaN."""
    filled = np.where(np.isnan(a), a.dtype.type(filler), a)
    return function(filled, axis, dtype, None, *args, **kwargs)


IMPLEMENTATIONS[np.nansum] = functools.partial(_filled, np.sum, 0)
IMPLEMENTATIONS[np.nanprod] = functools.partial(_filled, np.prod, 1)
IMPLEMENTATIONS[np.nancumsum] = functools.partial(_filled, np.cumsum, 0)
IMPLEMENTATIONS[np.nancumprod] = functools.partial(_filled, np.cumprod, 1)


@implements(np.nanmean)
def nanmean(
    a: Value,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
) -> Value:
    a = cast(floating(a), dtype or floating(a).dtype)
    terms = _filled(np.sum, 0, widened(a), axis, keepdims=keepdims)
    return cast(terms / np.sum(~np.isnan(a), axis, terms.dtype, keepdims=keepdims), a.dtype)


def _spread(
    is_root: bool,
    a: Operand,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    ddof: float = 0,
    *keepdims: bool,
    **options: Any,
) -> Value:
    """NumPy goes first, and so has checked the options and will set the shape."""
    a = widened(floating(operand(a)) if dtype is None else cast(a, dtype))
    axes, is_gap, mean = axes_of(a, axis), np.isnan(a), options.get("mean")
    if mean is None:  # the mean of equal numbers may round, and centring twice makes up for that
        a = a - nanmean(a, axes, keepdims=True)
        mean = nanmean(a, axes, keepdims=True)
    deviations = zero_where(a - mean, is_gap)
    divisor = np.sum(~is_gap, axes) - options.get("correction", ddof)
    divisor = np.where(divisor > 0, divisor, np.nan)
    variance = np.sum(squared_size(deviations), axes) / divisor
    return root_of_variance(variance) if is_root else variance


IMPLEMENTATIONS[np.nanvar] = checked_by(np.nanvar, functools.partial(_spread, False))
IMPLEMENTATIONS[np.nanstd] = checked_by(np.nanstd, functools.partial(_spread, True))
