"""np.pad, in all its modes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autonn.core.dispatch import implements
from autonn.core.gradients import Sparse
from autonn.core.types import Array, Value
from autonn.ops.compose import checked_by, moved, operand
from autonn.ops.elementwise import zero_where
from autonn.ops.index import pick, scatter_add
from autonn.ops.layout import is_fortran, new_array

Width = Sequence[int]  # how many elements to add before an axis, and after it

_STATISTICS: dict[str, Callable[..., Value]] = {
    "maximum": np.max, "minimum": np.min, "mean": np.mean, "median": np.median,
}  # fmt: skip


def pad_zeros(x: Value, widths: Sequence[Width]) -> Value:
    inside, shape = [], []
    for (before, after), size in zip(widths, x.shape, strict=True):
        inside.append(slice(before, before + size))
        shape.append(before + size + after)
    return scatter_add([Sparse(x, tuple(inside))], tuple(shape))


@implements(np.pad)
def pad(array: Value, pad_width: Any, mode: Any = "constant", **options: Any) -> Value:
    if isinstance(pad_width, dict):
        given = {normalize_axis_index(axis, array.ndim): n for axis, n in pad_width.items()}
        pad_width = [np.broadcast_to(given.get(axis, 0), 2) for axis in range(array.ndim)]
    widths = np.asarray(pad_width) + np.zeros((array.ndim, 2), np.int8)
    if mode == "constant" and not options and widths.dtype.kind == "i" and np.all(widths >= 0):
        return new_array(pad_zeros(array, widths.tolist()), "F" if is_fortran(array) else "C")
    return checked_by(np.pad, _pad)(array, widths, mode, **options)


def _pad(array: Value, widths: Array, mode: Any, **options: Any) -> Value:
    if callable(mode):
        raise TypeError("np.pad with a callable mode has no rule. Use one of the named modes.")
    # Each mode has one option at most. But for reflect_type, it is a pair for each axis.
    option = next(iter(options.values()), None if mode in _STATISTICS else 0)
    for axis, width in enumerate(widths.tolist()):
        if any(width):
            rows = _pad_rows(moved(array, axis, -1), width, mode, _pair(option, array, axis))
            array = moved(rows, -1, axis)
    return array


def _pair(option: Any, array: Value, axis: int) -> tuple[Any, ...]:
    if option is None or isinstance(option, str):
        return option, option
    return tuple(np.broadcast_to(operand(option), (array.ndim, 2))[axis])


def _pad_rows(x: Value, width: Width, mode: Any, option: Any) -> Value:
    size = x.shape[-1]
    if mode in ("edge", "wrap", "reflect", "symmetric"):
        copies = pick(x, (..., np.pad(np.arange(size), width, mode)))
        return _point_reflected(x, copies, width, mode) if option[0] == "odd" else copies
    if mode in _STATISTICS:
        first, last = (size if length is None else round(float(length)) for length in option)
        ends = [
            _STATISTICS[mode](part, -1, keepdims=True) for part in (x[..., :first], x[..., -last:])
        ]
    elif mode == "linear_ramp":
        ramps = np.arange(width[0]) / max(width[0], 1), np.arange(width[1])[::-1] / max(width[1], 1)
        edges = x[..., :1], x[..., -1:]
        ends = [
            end + ramp * (edge - end) for end, ramp, edge in zip(option, ramps, edges, strict=True)
        ]
    else:
        ends = option
    before, after = (
        np.broadcast_to(end, (*x.shape[:-1], n)) for end, n in zip(ends, width, strict=True)
    )
    return np.concatenate([before, x, after], -1)


def _point_reflected(x: Value, mirrored: Value, width: Width, mode: Any) -> Value:
    """Each new element mixes its mirror image and the two ends. Padding markers gives how much."""
    markers = np.zeros((3, x.shape[-1]))
    markers[0, 1:-1] = markers[1, 0] = 1
    markers[2, -1] = x.shape[-1] > 1
    weights = np.pad(markers, [(0, 0), width], mode, reflect_type="odd")
    parts = zip(weights, (mirrored, x[..., :1], x[..., -1:]), strict=True)
    image, first, last = (weight * zero_where(part, weight == 0) for weight, part in parts)
    return image + first + last
