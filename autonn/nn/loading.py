"""Matching saved values to tensors. Everything is checked before anything is assigned."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from autonn.core.access import is_leaf
from autonn.core.tensor import Tensor
from autonn.core.types import Array, Operand
from autonn.core.values import snapshot
from autonn.ops.compose import plain


class Mismatch(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def match(
    tensors: Mapping[str, Tensor], saved: Mapping[str, Operand], strict: bool = True
) -> tuple[list[tuple[Tensor, Array]], Mismatch]:
    """Each tensor with its new value, and the keys that only one side has.

    A tensor that has several keys needs only one of them in `saved`.
    """
    if not isinstance(saved, Mapping):
        raise TypeError(f"Expected a state dict, not {saved!r}. To read a file, use an.load.")
    found: dict[Tensor, tuple[str, Array]] = {}
    faults = []
    for key in filter(saved.__contains__, tensors):
        tensor, value = tensors[key], _array_of(key, saved[key])
        first_key, first = found.setdefault(tensor, (key, value))
        if fault := _misfit(value, tensor):
            faults.append(f"{key!r} {fault}")
        elif key != first_key and not np.array_equal(value, first, equal_nan=True):
            faults.append(f"{first_key!r} and {key!r} differ, but here they are one tensor")
    missing = [key for key in tensors if tensors[key] not in found and not _is_optional(key)]
    unexpected = [key for key in saved if key not in tensors]
    for kind, keys in (("missing", missing), ("unexpected", unexpected)):
        if strict and keys:
            faults.append(f"{kind} keys: {', '.join(map(repr, keys))}")
    if faults:
        listed = "".join(f"\n  {fault}" for fault in faults)
        raise ValueError(
            f"The saved values do not fit, so nothing was loaded:{listed}\n"
            "Load them into the same layers, of the same sizes, as they were saved from."
        )
    pairs = [(t, _owned(value, saved[key], t)) for t, (key, value) in found.items()]
    return pairs, Mismatch(missing, unexpected)


def _owned(value: Array, source: Operand, tensor: Tensor) -> Array:
    """`value` for `tensor` to keep. That of another tensor never changes, and needs no copy."""
    is_ready = isinstance(source, Tensor) and value.dtype == tensor.dtype
    return value if is_ready and value.flags.c_contiguous else snapshot(value, tensor.dtype)


def _is_optional(key: str) -> bool:
    """Many published weights lack batch norm's counter, and PyTorch loads them all the same."""
    return key.rpartition(".")[2] == "num_batches_tracked"


def _misfit(value: Array, tensor: Tensor) -> str | None:
    """Why `tensor` cannot take `value`, if it cannot."""
    dtype = tensor.dtype
    if not is_leaf(tensor):
        return "is computed from other tensors, and must be a leaf: register its .detach()"
    if value.shape != tensor.shape:
        return f"has shape {value.shape}, but must have {tensor.shape}"
    if np.can_cast(value.dtype, dtype):
        return None
    if value.dtype.kind not in "biu" and not np.can_cast(value.dtype, dtype, "same_kind"):
        return f"holds {value.dtype}, but must hold {dtype}"
    with np.errstate(over="ignore"):
        converted = value.astype(dtype)
    is_lost = converted != value if dtype.kind in "biu" else np.isinf(converted) > np.isinf(value)
    if np.any(is_lost):
        return f"holds {value[is_lost][0]}, which is too large or too small for {dtype}"
    return None


def _array_of(key: str, value: Operand) -> Array:
    try:
        return plain(value)
    except (TypeError, ValueError) as error:
        raise TypeError(f"Cannot load {key!r}, so nothing was loaded: {error}") from error
