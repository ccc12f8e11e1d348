"""NumPy functions with no gradient to lose. They take any tensor, and return what NumPy does."""

import functools
from typing import Any

import numpy as np

from autonn.core.context import context
from autonn.core.dispatch import GRADIENT_FREE, IMPLEMENTATIONS
from autonn.core.tensor import Tensor
from autonn.ops.elementwise import cast

GRADIENT_FREE.update(
    (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal),
    (np.allclose, np.isclose, np.array_equal, np.array_equiv, np.isin),
    (np.isfinite, np.isinf, np.isnan, np.isposinf, np.isneginf, np.signbit),
    (np.isreal, np.iscomplex, np.isrealobj, np.iscomplexobj, np.imag),
    (np.all, np.any, np.logical_and, np.logical_or, np.logical_xor, np.logical_not),
    (np.argmax, np.argmin, np.nanargmax, np.nanargmin, np.argsort, np.argpartition, np.lexsort),
    (np.nonzero, np.flatnonzero, np.argwhere, np.count_nonzero, np.searchsorted, np.digitize),
    (np.sign, np.floor, np.ceil, np.trunc, np.fix, np.rint, np.round, np.around, np.floor_divide),
    (np.ndim, np.shape, np.size, np.result_type, np.linalg.matrix_rank),
    (np.diag_indices_from, np.tril_indices_from, np.triu_indices_from),
)


def _blank(function: Any, /, a: Tensor, *args: Any, **kwargs: Any) -> Any:
    """An array to fill. Where it may be filled with what tracks gradients, it must be a tensor."""
    blank = function(a.numpy(), *args, **kwargs)
    return (
        Tensor(blank)
        if a.requires_grad and context.recording and blank.dtype.kind == "f"
        else blank
    )


def _full_like(a: Tensor, fill_value: Any, *args: Any, **kwargs: Any) -> Any:
    blank = _blank(np.zeros_like, a, *args, **kwargs)
    filled = np.broadcast_to(cast(fill_value, blank.dtype), blank.shape).copy()
    return (
        Tensor(filled) if isinstance(blank, Tensor) and not isinstance(filled, Tensor) else filled
    )


IMPLEMENTATIONS[np.zeros_like] = functools.partial(_blank, np.zeros_like)
IMPLEMENTATIONS[np.empty_like] = IMPLEMENTATIONS[np.zeros_like]
IMPLEMENTATIONS[np.ones_like] = functools.partial(_blank, np.ones_like)
IMPLEMENTATIONS[np.full_like] = _full_like
