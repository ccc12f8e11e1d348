"""NumPy functions with no gradient to lose. They take any tensor, and return what NumPy does."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from autonn.core.context import context
from autonn.core.dispatch import GRADIENT_FREE, IMPLEMENTATIONS, implements
from autonn.core.tensor import Tensor
from autonn.core.types import Operand, Value
from autonn.ops.compose import Composition, operand
from autonn.ops.layout import as_tensor, copy, order_of
from autonn.ops.rearrange import assignable

GRADIENT_FREE.update(
    (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal),
    (np.allclose, np.isclose, np.array_equal, np.array_equiv, np.isin),
    (np.isfinite, np.isinf, np.isnan, np.isposinf, np.isneginf, np.signbit),
    (np.isreal, np.iscomplex, np.isrealobj, np.iscomplexobj),
    (np.all, np.any, np.logical_and, np.logical_or, np.logical_xor, np.logical_not),
    (np.argmax, np.argmin, np.nanargmax, np.nanargmin, np.argsort, np.argpartition, np.lexsort),
    (np.nonzero, np.flatnonzero, np.argwhere, np.count_nonzero, np.searchsorted, np.digitize),
    (np.floor, np.ceil, np.trunc, np.fix, np.rint, np.round, np.around, np.floor_divide),
    (np.ndim, np.shape, np.size, np.result_type, np.linalg.matrix_rank),
    (np.diag_indices_from, np.tril_indices_from, np.triu_indices_from),
)


def _blank(function: Composition, /, a: Tensor, *args: Any, **kwargs: Any) -> Value:
    """An array to fill. Where it may be filled with what tracks gradients, it must be a tensor."""
    blank = function(a.numpy(), *args, **kwargs)
    is_tensor = a.requires_grad and context.recording and blank.dtype.kind in "fc"
    return as_tensor(blank) if is_tensor else blank


def filled(blank: Value, fill_value: Operand) -> Value:
    """A new array like `blank`, with `fill_value` everywhere. It is a tensor if either is one."""
    values = np.broadcast_to(assignable(operand(fill_value), blank.dtype), blank.shape)
    result = copy(values, order_of(blank))
    return (
        as_tensor(result)
        if isinstance(blank, Tensor) and not isinstance(result, Tensor)
        else result
    )


@implements(np.full_like)
def full_like(a: Tensor, fill_value: Operand, *args: Any, **kwargs: Any) -> Value:
    return filled(_blank(np.zeros_like, a, *args, **kwargs), fill_value)


IMPLEMENTATIONS[np.zeros_like] = functools.partial(_blank, np.zeros_like)
IMPLEMENTATIONS[np.empty_like] = IMPLEMENTATIONS[np.zeros_like]
IMPLEMENTATIONS[np.ones_like] = functools.partial(_blank, np.ones_like)
