"""Turning what callers hand us into arrays that never change."""

import functools
import math
import sys
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from numpy import ndarray

# An ndarray, a NumPy scalar (several times faster than a 0-d array) or a `Tracer`.
Array: TypeAlias = Any

# These stay as they are, because NumPy lets them adapt: float32 * 0.1 is float32.
PYTHON_NUMBERS = (float, int, bool)

# Nearly every value is one of these, and needs no conversion.
SCALAR_TYPES = frozenset([np.float64, np.float32])
USUAL_TYPES = SCALAR_TYPES | {ndarray}
FLOAT_DTYPES = frozenset(map(np.dtype, SCALAR_TYPES))
_USUAL_DTYPES = FLOAT_DTYPES | {np.dtype(np.int64), np.dtype(bool)}


class Tracer:
    """Acts as an array and notes what is done to it. `jit` runs the engine on these."""

    __slots__ = ()
    base = None


def as_array(data: Any) -> Array:
    """`data` as an array of real numbers, without a copy where none is needed."""
    if type(data) is ndarray:
        if data.dtype in _USUAL_DTYPES:
            return data
    elif not isinstance(data, Tracer):
        if isinstance(data, np.ndarray) and np.ma.is_masked(data):
            raise TypeError("Masked entries have no value. Give them one with data.filled(value).")
        given, data = data, np.asarray(data)
        # A DataFrame with columns of several types comes out as objects.
        is_mixed = data.dtype == object and not isinstance(given, np.ndarray)
        if is_mixed and all(issubclass(kind, Real | np.bool) for kind in set(map(type, data.flat))):
            data = data.astype(float)
    if data.dtype.kind not in "fiub":
        raise TypeError(
            f"autonn computes with real numbers, but this data has dtype {data.dtype}. Drop or "
            "encode the entries that are not real numbers, then use np.asarray(data, dtype=float)."
        )
    return data if data.dtype.isnative else data.astype(data.dtype.newbyteorder())


def snapshot(data: Any, dtype: Any = None, order: str = "C") -> Array:
    """A read-only copy, which nothing that the caller does later can change."""
    array = as_array(data)
    copy = array.copy(order) if dtype is None else as_array(array.astype(dtype, order))
    copy.setflags(False)  # write=False; by keyword, the call takes three times as long
    return copy


def quickest(value: Array) -> Array:
    """A single number as a NumPy scalar, whose arithmetic is ten times as quick as an array's."""
    return value[()] if type(value) is ndarray and not value.ndim else value


def array_view(value: Array) -> Array:
    """A read-only array, also of a scalar. As in NumPy, `+=` replaces a scalar but not an array."""
    array = value[...]
    array.setflags(False)
    return array


def claimed(result: Array) -> Array:
    """An op's result, which may be a buffer that it will write to again. Store this in its place.

    An array is frozen. A view gives way to a new one, so `unshared` sees if the op has kept it.
    """
    if type(result) is ndarray:
        if result.base is None:
            result.setflags(False)  # type: ignore[call-arg]
        elif result.flags.writeable:
            return result[...]
    return result


def unshared(view: Array) -> Array:
    """`view`, or a copy if somebody else could still write to its memory."""
    if not isinstance(view.base, ndarray):
        return view.copy()
    if view.base.base is None and sys.getrefcount(view.base) == 2:  # the view, and this call
        view.base.setflags(False)  # type: ignore[call-arg]
    return view.copy() if view.base.flags.writeable else view


@functools.lru_cache(64)
def ones(size: int, dtype: Any) -> Array:
    """A vector to sum by. A sum starts afresh on each short row, and a product does not."""
    return snapshot(np.ones(size, dtype))


def spread(value: Array, shape: tuple[int, ...]) -> Array:
    """`np.broadcast_to`, which is slower to start than filling a small array is to finish."""
    if type(value) not in USUAL_TYPES or math.prod(shape) > 4096:
        return np.broadcast_to(value, shape)
    filled = np.empty(shape, value.dtype)
    filled[...] = value
    return filled
