"""What NumPy's ufuncs share: their keywords, and the methods `outer`, `reduce` and `accumulate`."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from autonn.core.dispatch import IMPLEMENTATIONS, implements
from autonn.core.trees import map_leaves
from autonn.core.types import Operand, Value
from autonn.ops.activations import logsumexp_op
from autonn.ops.compose import Axis, along, axes_of, moved, operand, operands_of
from autonn.ops.elementwise import cast, floating
from autonn.ops.layout import new_array, order_of
from autonn.ops.reduce import in_reduced_order, reduce


@implements(np.ufunc)
def call_with_options(
    ufunc: np.ufunc,
    method: str,
    *operands: Operand,
    dtype: DTypeLike | None = None,
    signature: Any = None,
    order: str = "K",
    **placement: Any,
) -> Value:
    if method == "outer":
        first, second = map(operand, operands)
        operands = first.reshape(first.shape + (1,) * second.ndim), second
    if dtype is not None or signature is not None:
        given = (*(operand(x).dtype for x in operands), *[None] * ufunc.nout)
        wanted = signature or (*[None] * len(operands), *[np.dtype(dtype)] * ufunc.nout)
        dtypes = ufunc.resolve_dtypes(given, signature=wanted)
        operands = tuple(map(cast, operands_of(operands), dtypes))
    if placement:
        return _along_core_axes(ufunc, operands_of(operands), **placement)
    result = IMPLEMENTATIONS[ufunc](*operands)
    return result if order == "K" else map_leaves(lambda x: new_array(x, order), result)


def _along_core_axes(
    ufunc: np.ufunc,
    operands: list[Value],
    axis: int | None = None,
    axes: Sequence[Axis] | None = None,
    keepdims: bool = False,
) -> Value:
    """matmul, vecdot and their kin, on other axes than the last."""
    if ufunc is not np.vecdot and (not ufunc.signature or axis is not None or keepdims):
        raise TypeError(f"{ufunc.__name__} takes no axis and no keepdims.")
    if axes is None:
        axes = [-1 if axis is None else axis] * (2 + keepdims)
    places = [np.atleast_1d(np.array(each, int)).tolist() for each in axes]
    cores = (moved(x, at, range(-len(at), 0)) for x, at in zip(operands, places, strict=False))
    result = IMPLEMENTATIONS[ufunc](*cores)
    result = result[..., None] if keepdims else result
    last = places[2] if len(places) > 2 else []
    return new_array(moved(result, range(-len(last), 0), last))


# reduce.py has the methods of add, multiply and the extremes.


def _log_of_total(
    log_of_base: float,
    array: Value,
    axis: Axis = 0,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    initial: Operand | None = None,
) -> Value:
    initial = None if initial is None else operand(initial) * log_of_base
    terms = floating(array) * log_of_base
    result = reduce(logsumexp_op, terms, axis, dtype, None, keepdims, initial) / log_of_base
    return in_reduced_order(result, array, axes_of(array, axis))


IMPLEMENTATIONS[np.logaddexp.reduce] = functools.partial(_log_of_total, 1)
IMPLEMENTATIONS[np.logaddexp2.reduce] = functools.partial(_log_of_total, math.log(2))


def _accumulate(
    ufunc: np.ufunc, array: Value, axis: int = 0, dtype: DTypeLike | None = None, out: None = None
) -> Value:
    """Each step doubles the number of elements that every result has taken in."""
    result = cast(array, dtype or ufunc.resolve_dtypes((array.dtype, array.dtype, None))[-1])
    axis, reach = normalize_axis_index(axis, array.ndim), 1
    while reach < array.shape[axis]:
        done, earlier, later = (
            result[along(axis, part)] for part in (slice(reach), slice(-reach), slice(reach, None))
        )
        result, reach = np.concatenate([done, ufunc(earlier, later)], axis), 2 * reach
    return new_array(result, order_of(array))


for _ufunc in (np.maximum, np.minimum, np.fmax, np.fmin, np.logaddexp, np.logaddexp2):
    IMPLEMENTATIONS[_ufunc.accumulate] = functools.partial(_accumulate, _ufunc)
