"""Joining arrays, and splitting them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from autonn.core.dispatch import implements
from autonn.core.types import Operand, Value
from autonn.ops.compose import along, composes, operand, operands_of
from autonn.ops.variadic import MOST_OPERANDS, batches, variadic

_concatenate = variadic(
    "concatenate",
    lambda *parts, axis, starts: np.concatenate(parts, axis),
    lambda g, position, axis, starts: g[along(axis, slice(starts[position], starts[position + 1]))],
)
_stack = variadic(
    "stack",
    lambda *parts, axis: np.stack(parts, axis),
    lambda g, position, axis: g[along(axis, position)],
)


@implements(np.concatenate)
def concatenate(
    arrays: Iterable[Operand],
    /,
    axis: int | None = 0,
    out: None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Value:
    parts = operands_of(arrays, dtype)
    if axis is None:
        parts, axis = [part.ravel() for part in parts], 0
    if len(parts) > MOST_OPERANDS:
        return concatenate([concatenate(parts[each], axis) for each in batches(len(parts))], axis)
    rank, starts = parts[0].ndim, [0]
    for part in parts:
        shape = part.shape
        if len(shape) != rank or not rank:
            raise ValueError(
                "concatenate needs arrays with the same number of axes, and at least one, but got "
                f"{sorted({part.ndim for part in parts})}. For single numbers, use np.stack."
            )
        axis = normalize_axis_index(axis, rank)
        starts.append(starts[-1] + shape[axis])
    return _concatenate(len(parts)).apply(parts, {"axis": axis, "starts": tuple(starts)})


@implements(np.stack)
def stack(
    arrays: Iterable[Operand], axis: int = 0, out: None = None, *, dtype: DTypeLike | None = None
) -> Value:
    parts = operands_of(arrays, dtype)
    if len(parts) > MOST_OPERANDS:
        return concatenate([stack(parts[each], axis) for each in batches(len(parts))], axis)
    return _stack(len(parts))(*parts, axis=normalize_axis_index(axis, parts[0].ndim + 1))


@implements(np.vstack)
def vstack(tup: Iterable[Operand], *, dtype: DTypeLike | None = None) -> Value:
    return concatenate(map(np.atleast_2d, operands_of(tup)), dtype=dtype)


@implements(np.hstack)
def hstack(tup: Iterable[Operand], *, dtype: DTypeLike | None = None) -> Value:
    parts = [np.atleast_1d(part) for part in operands_of(tup)]
    return concatenate(parts, int(parts[0].ndim > 1), dtype=dtype)


@implements(np.dstack)
def dstack(tup: Iterable[Operand]) -> Value:
    return concatenate(map(np.atleast_3d, operands_of(tup)), 2)


@implements(np.column_stack)
def column_stack(tup: Iterable[Operand]) -> Value:
    return concatenate((x if x.ndim > 1 else x.reshape(-1, 1) for x in operands_of(tup)), 1)


@implements(np.append)
def append(arr: Operand, values: Operand, axis: int | None = None) -> Value:
    return concatenate([arr, values], axis)


@composes(np.block)
def block(arrays: Any) -> Value:
    def depths(part: Any, depth: int) -> list[tuple[int, int]]:
        """For each array, how deep it lies and how many axes it has."""
        if type(part) is tuple or (type(part) is list and not part):
            raise TypeError("block arranges arrays in lists, which are not empty and not tuples.")
        if type(part) is not list:
            return [(depth, np.ndim(part))]
        return [found for item in part for found in depths(item, depth + 1)]

    levels, ranks = zip(*depths(arrays, 0), strict=True)
    if len(set(levels)) > 1:
        raise ValueError("block needs all of its arrays at the same depth of nesting.")

    def joined(part: Any, axis: int) -> Value:
        if axis:
            return concatenate([joined(item, axis + 1) for item in part], axis)
        return np.expand_dims(operand(part), tuple(range(max(*levels, *ranks) - np.ndim(part))))

    return joined(arrays, -levels[0]) if levels[0] else arrays.copy()


@implements(np.array_split)
def array_split(ary: Value, indices_or_sections: Any, axis: int = 0) -> list[Value]:
    axis = normalize_axis_index(axis, ary.ndim)
    pieces = np.array_split(np.arange(ary.shape[axis]), np.asarray(indices_or_sections))
    return [ary[along(axis, slice(p[0], p[-1] + 1) if len(p) else slice(0))] for p in pieces]


@implements(np.split)
def split(ary: Value, indices_or_sections: Any, axis: int = 0) -> list[Value]:
    size = ary.shape[normalize_axis_index(axis, ary.ndim)]
    if np.ndim(indices_or_sections) == 0 and size % indices_or_sections:
        raise ValueError(
            f"{size} elements do not split into {indices_or_sections} equal parts. "
            "Use np.array_split."
        )
    return array_split(ary, indices_or_sections, axis)


@implements(np.hsplit)
def hsplit(ary: Value, indices_or_sections: Any) -> list[Value]:
    return split(ary, indices_or_sections, int(ary.ndim > 1))


@implements(np.vsplit)
def vsplit(ary: Value, indices_or_sections: Any) -> list[Value]:
    if ary.ndim < 2:
        raise ValueError("vsplit needs two axes or more. Use np.split.")
    return split(ary, indices_or_sections, 0)


@implements(np.dsplit)
def dsplit(ary: Value, indices_or_sections: Any) -> list[Value]:
    return split(ary, indices_or_sections, 2)


@implements(np.unstack)
def unstack(x: Value, /, *, axis: int = 0) -> tuple[Value, ...]:
    axis = normalize_axis_index(axis, x.ndim)
    return tuple(x[along(axis, index)] for index in range(x.shape[axis]))
