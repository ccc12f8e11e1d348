"""The batched forms of indexing. The array, the index or both may be batched."""

import operator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autonn.core.types import Array, Shape
from autonn.ops.index import add_into_zeros, is_basic, overwrite
from autonn.ops.window import fold_windows, sliding_windows, with_margins
from autonn.transforms.batched import OP_FORMS, Batch, Batched
from autonn.transforms.batched_forms import form
from autonn.transforms.structure import Function, Tree


@dataclass
class Place:
    """An index of the whole batch, and how to transpose what it picks so that it holds rows."""

    index: tuple[Any, ...]
    order: Shape

    def as_rows(self, picked: Array) -> Array:
        return _transposed(picked, self.order)

    def from_rows(self, batch: Batch, values: Any) -> Tree:
        """`values`, arranged like what the index picks, or so that they broadcast to that."""
        rank = len(self.order) - 1
        if not (batch.owns(values) or np.ndim(values)):
            return values
        if np.ndim(values) > rank:  # NumPy lets them have extra leading axes of size 1
            values = np.reshape(values, np.shape(values)[np.ndim(values) - rank :])
        if not batch.owns(values):
            values = np.reshape(values, (1,) * (rank + 1 - np.ndim(values)) + np.shape(values))
        return _transposed(batch.aligned(values, rank), np.argsort(self.order).tolist())


def _transposed(x: Array, order: Any) -> Array:
    return x if list(order) == sorted(order) else x.transpose(order)


def locate(batch: Batch, rank: int, index: Tree) -> Place:
    """Where `index`, of a row with `rank` axes, lies in the whole batch."""
    parts = [_as_part(part) for part in (index if type(index) is tuple else (index,))]
    picks = [number for number, part in enumerate(parts) if _picks(part)]
    is_mask = [hasattr(part, "dtype") and part.dtype == bool for part in parts]
    if any(mask and batch.owns(part) for part, mask in zip(parts, is_mask, strict=True)):
        batch.give_up("A boolean mask picks another number of elements from each row.")
    # Arrays and integers replace the axes that they index by the shape that they broadcast to.
    indexed = sum(parts[i].ndim if is_mask[i] else 1 for i in picks)
    picked = max([1 if is_mask[i] else np.ndim(parts[i]) for i in picks], default=0)
    kept = rank - indexed + sum(part is None for part in parts)
    # NumPy puts that shape where those axes were if they are next to each other, and else first.
    are_together = not picks or picks[-1] - picks[0] < len(picks)
    if not any(map(batch.owns, parts)):
        rows = 0 if are_together else picked
        order = [rows, *(axis for axis in range(1 + picked + kept) if axis != rows)]
        return Place((slice(None), *parts), tuple(order))
    left_out = rank - indexed - sum(type(part) is slice for part in parts)
    before = sum(left_out if part is ... else 1 for part in parts[: picks[0]]) * are_together
    rest = list(range(1 + picked, 1 + picked + kept))
    numbers = np.arange(batch.size).reshape(-1, *[1] * picked)
    return Place(
        (numbers, *(batch.aligned(part, picked) for part in parts)),
        (0, *rest[:before], *range(1, 1 + picked), *rest[before:]),
    )


def _as_part(part: Any) -> Tree:
    if type(part) in (list, tuple, range, bool):
        return np.array(part, dtype=None if np.size(part) else int)
    return part


def _picks(part: object) -> bool:
    return not (part is None or part is ... or type(part) is slice)


@form(operator.getitem)
def _getitem(batch: Batch, x: Batched, index: Tree) -> Batched:
    place = locate(batch, x.ndim, index)
    try:
        rows = place.as_rows(batch.rows_of(x)[place.index])
    except IndexError as error:
        batch.give_up(f"{error}")  # one row's own error has the axis that the user knows
    if is_basic(index) and type(place.index[0]) is not slice and rows.ndim > 1:
        batch.has_copied_view |= type(x.rows) is not np.ndarray or x.rows.flags.writeable
    # NumPy gives a single element as a number, which a later write to `x` leaves alone.
    return batch.wrap(rows.copy() if rows.ndim == 1 else rows)


@form(operator.setitem)
def _setitem(batch: Batch, x: Batched, index: Tree, values: Any) -> None:
    if not batch.owns(x):
        batch.give_up("A batched value goes into an array that is not batched.")
    if batch.has_copied_view:
        batch.give_up("A write might not reach a view that had to be copied.")
    if _is_mask_of(batch, x, index) and not np.ndim(values):
        index, values = ..., np.where(index, values, x)
    place = locate(batch, x.ndim, index)
    x.rows[place.index] = place.from_rows(batch, values)


def _is_mask_of(batch: Batch, x: Batched, index: Tree) -> bool:
    return batch.owns(index) and index.dtype == bool and index.shape == x.shape


@form(np.take_along_axis)
def _take_along_axis(batch: Batch, arr: Batched, indices: Tree, axis: int | None = -1) -> Tree:
    if axis is None:
        return NotImplemented
    axis = normalize_axis_index(axis, arr.ndim) + 1
    return batch.wrap(np.take_along_axis(batch.rows_of(arr), batch.rows_of(indices), axis))


# Our own forward functions that fill a new array, or read its memory directly


def _overwrite(batch: Batch, forward: Function, x: Batched, values: Any, index: Tree) -> Batched:
    if _is_mask_of(batch, x, index) and not np.ndim(values):
        return np.where(index, np.astype(np.add(values, 0), x.dtype), x)  # type: ignore[return-value]
    place = locate(batch, x.ndim, index)
    return Batched(
        batch, forward(batch.rows_of(x), place.from_rows(batch, values), index=place.index)
    )


def _add_into_zeros(
    batch: Batch, forward: Function, *pieces: Any, indices: Tree, shape: Shape
) -> Tree:
    places = [locate(batch, len(shape), index) for index in indices]
    values = [
        place.from_rows(batch, batch.repeated(piece))
        for place, piece in zip(places, pieces, strict=True)
    ]
    indices = tuple(place.index for place in places)
    return batch.wrap(forward(*values, indices=indices, shape=(batch.size, *shape)))


def _windows(batch: Batch, forward: Function, x: Batched, **params: Any) -> Batched:
    """These ops take any leading axes already."""
    if "shape" in params:
        params["shape"] = (batch.size, *params["shape"])
    return batch.wrap(forward(x.rows, **params))


OP_FORMS[overwrite], OP_FORMS[add_into_zeros] = _overwrite, _add_into_zeros
OP_FORMS[sliding_windows] = OP_FORMS[fold_windows] = OP_FORMS[with_margins] = _windows
