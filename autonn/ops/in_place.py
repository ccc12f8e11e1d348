"""NumPy's functions that write into their first argument. Each is an item assignment."""

from __future__ import annotations

from typing import Any

import numpy as np

from autonn.core.dispatch import IMPLEMENTATIONS, implements
from autonn.core.gradients import Sparse
from autonn.core.types import Operand, Value
from autonn.ops.compose import operand, plain
from autonn.ops.index import pick, scatter_add
from autonn.ops.rearrange import index_along, take


@implements(np.put)
def put(a: Value, ind: Operand, v: Operand, mode: Any = "raise") -> None:
    places, values = take(np.arange(a.size), ind, mode=mode).ravel(), operand(v).ravel()
    if values.size:
        a[np.unravel_index(places, a.shape)] = take(values, np.arange(len(places)), mode="wrap")


@implements(np.put_along_axis)
def put_along_axis(arr: Value, indices: Operand, values: Operand, axis: int | None) -> None:
    if axis is None:
        put(arr, indices, values)
    else:
        arr[index_along(arr, plain(indices), range(arr.ndim)[axis])] = values


@implements(np.fill_diagonal)
def fill_diagonal(a: Value, val: Operand, wrap: bool = False) -> None:
    is_filled = np.zeros(a.shape, bool)
    np.fill_diagonal(is_filled, True, wrap)
    put(a, np.flatnonzero(is_filled), val)


@implements(np.add.at)
def add_at(a: Value, indices: object, b: Operand, /) -> None:
    """`a[indices] += b`, where an index that repeats counts every time."""
    places = pick(np.arange(a.size).reshape(a.shape), indices)
    terms = np.broadcast_to(operand(b), places.shape)
    a[...] = a + scatter_add([Sparse(terms, places)], (a.size,)).reshape(a.shape)


IMPLEMENTATIONS[np.subtract.at] = lambda a, indices, b, /: add_at(a, indices, -operand(b))
