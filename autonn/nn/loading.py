"""Matching saved values to tensors. Everything is checked before anything is assigned."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from autonn.core.tensor import Tensor
from autonn.core.values import Array, snapshot
from autonn.ops.compose import plain


class Mismatch(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def match(
    tensors: Mapping[str, Tensor], saved: Mapping[str, Any], strict: bool = True
) -> tuple[list[tuple[Tensor, Array]], Mismatch]:
    """Each tensor with its new value, and the keys that only one side has.

    A tensor that has several keys needs only one of them in `saved`.
    """
    if not isinstance(saved, Mapping):
        raise TypeError(f"Expected a state dict, not {saved!r}. To read a file, use an.load.")
    found: dict[Tensor, tuple[str, Array]] = {}
    faults = []
    for key in filter(saved.__contains__, tensors):
        tensor = tensors[key]
        tensor._require_leaf(f"Loading {key!r}")
        value = _array_of(key, saved[key])
        first_key, first = found.setdefault(tensor, (key, value))
        if value.shape != tensor.shape:
            faults.append(f"{key!r} has shape {value.shape}, but must have {tensor.shape}")
        elif value.dtype.kind == "f" and tensor.dtype.kind != "f":
            faults.append(f"{key!r} holds {value.dtype}, but must hold {tensor.dtype}")
        elif _overflows(value, tensor.dtype):
            faults.append(f"{key!r} holds numbers that are too large for {tensor.dtype}")
        elif key != first_key and not np.array_equal(value, first, equal_nan=True):
            faults.append(f"{first_key!r} and {key!r} differ, but here they are one tensor")
    missing = [key for key, tensor in tensors.items() if tensor not in found]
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
    pairs = [(tensor, snapshot(value, tensor.dtype)) for tensor, (_, value) in found.items()]
    return pairs, Mismatch(missing, unexpected)


def _overflows(value: Array, dtype: Any) -> bool:
    if dtype.kind != "f" or np.can_cast(value.dtype, dtype):
        return False
    return bool(np.any(np.isfinite(value) & (np.abs(value) > np.finfo(dtype).max)))


def _array_of(key: str, value: Any) -> Array:
    try:
        return plain(value)
    except (TypeError, ValueError) as error:
        raise TypeError(f"Cannot load {key!r}, so nothing was loaded: {error}") from error
