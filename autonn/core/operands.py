"""Preparing an op's arguments, so that its rules will see just what its forward function saw."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from autonn.core.tensor import Tensor
from autonn.core.trees import leaves, map_leaves
from autonn.core.types import Array, Operand, Params
from autonn.core.values import PYTHON_NUMBERS, as_array, require_plain, snapshot

_UNCHANGING = frozenset([*PYTHON_NUMBERS, str, slice, type(None), type(...)])


def copied(operand: Operand) -> Array:
    """A plain operand beside a tensor. It is copied, since its owner may change it later."""
    if type(operand) is not ndarray:
        require_plain(operand)
    return snapshot(operand, None, "K")


def holds_tensors(operand: Operand) -> bool:
    """Whether this is a list with tensors in it, such as [[a, 0], [0, b]]."""
    is_list = isinstance(operand, (list, tuple))
    return is_list and any(isinstance(leaf, Tensor) for leaf in leaves(operand))


def stacked(operand: Any) -> Operand:
    return np.stack(list(map(stacked, operand))) if holds_tensors(operand) else operand


def plain_operands(operands: Sequence[Operand]) -> list[Any]:
    """The operands of a call that has no tensor, and so is not recorded."""
    if len(operands) > 1:  # two pandas objects would be matched by position, and not by label
        for operand in operands:
            require_plain(operand)
    for operand in operands:
        if type(operand) not in PYTHON_NUMBERS:
            return [x if type(x) in PYTHON_NUMBERS else as_array(x) for x in operands]
    # With no array beside them, numbers would follow Python's arithmetic and not NumPy's.
    return list(map(as_array, operands))


def fixed_params(params: Params, op_name: str) -> Params:
    """`params`, with copies of the arrays and lists in it."""

    def fixed(param: object) -> object:
        if isinstance(param, Tensor):
            return param._escape(f"Passing a tensor to {op_name} by keyword")
        return param.copy() if isinstance(param, ndarray) else param

    return params if _cannot_change(params.values()) else map_leaves(fixed, params)


def _cannot_change(params: Iterable[object]) -> bool:
    for param in params:
        if type(param) not in _UNCHANGING and not (type(param) is tuple and _cannot_change(param)):
            return False
    return True


def require_real(arrays: Iterable[Any], op_name: str) -> None:
    """A rule that was written for real numbers would give complex ones a wrong gradient."""
    for array in arrays:
        if type(array) is complex if type(array) in PYTHON_NUMBERS else array.dtype.kind == "c":
            raise TypeError(
                f"{op_name} takes and gives only real numbers, and met complex ones. Use np.real "
                "or np.abs first. An Op whose rules handle complex numbers says complex=True."
            )
