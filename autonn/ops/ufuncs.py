"""What all of NumPy's ufuncs share: their keywords, and `outer`."""

from typing import Any

import numpy as np

from autonn.core.dispatch import IMPLEMENTATIONS, implements
from autonn.ops.compose import operand
from autonn.ops.elementwise import cast


@implements(np.ufunc)
def call_with_options(
    ufunc: np.ufunc,
    method: str,
    *operands: Any,
    dtype: Any = None,
    signature: Any = None,
    order: str = "K",  # in memory, which changes no value
    **placement: Any,
) -> Any:
    if method == "outer":
        first, second = map(operand, operands)
        operands = first.reshape(first.shape + (1,) * second.ndim), second
    if dtype is not None or signature is not None:
        given = (*(operand(x).dtype for x in operands), None)
        wanted = signature or (*[None] * len(operands), np.dtype(dtype))
        operands = tuple(map(cast, operands, ufunc.resolve_dtypes(given, signature=wanted)))
    if placement:
        return _along_core_axes(ufunc, list(map(operand, operands)), **placement)
    return IMPLEMENTATIONS[ufunc](*operands)


def _along_core_axes(
    ufunc: np.ufunc, operands: list[Any], axis: Any = None, axes: Any = None, keepdims: bool = False
) -> Any:
    """matmul and vecdot, on other axes than the last."""
    if ufunc is not np.vecdot and (ufunc is not np.matmul or axis is not None or keepdims):
        raise TypeError(f"{ufunc.__name__} takes no axis and no keepdims.")
    if axes is None:
        axes = [-1 if axis is None else axis] * (2 + keepdims)
    places = [np.atleast_1d(np.array(each, int)).tolist() for each in axes]
    moved = (
        np.moveaxis(x, at, range(-len(at), 0)) for x, at in zip(operands, places, strict=False)
    )
    result = IMPLEMENTATIONS[ufunc](*moved)
    result = result[..., None] if keepdims else result
    last = places[2] if len(places) > 2 else []
    return np.moveaxis(result, range(-len(last), 0), last).copy()
