"""Turning what callers hand us into arrays that never change."""

import functools
import math
import sys
from numbers import Real
from typing import Any, Literal

import numpy as np
from numpy import ndarray
from numpy.typing import DTypeLike

from autonn.core.context import context
from autonn.core.trees import leaves, rebuild_like
from autonn.core.types import Array, Shape

# These stay as they are, because NumPy lets them adapt: float32 * 0.1 is float32.
PYTHON_NUMBERS = (float, int, bool, complex)

# Nearly every value is one of these, and needs no conversion.
SCALAR_TYPES = frozenset([np.float64, np.float32])
USUAL_TYPES = SCALAR_TYPES | {ndarray}
FLOAT_DTYPES = frozenset(map(np.dtype, SCALAR_TYPES))
_USUAL_DTYPES = FLOAT_DTYPES | {np.dtype(np.int64), np.dtype(bool)}

# These have no rules of their own that a tensor could lose. `Tensor` adds itself.
ORDINARY_TYPES: set[type] = {*USUAL_TYPES, *PYTHON_NUMBERS, list, tuple}


class Tracer:
    """Acts as an array, and notes what is done to it. `jit`, `vmap` and `explain` use these."""

    __slots__ = ()
    base = None

    def on_assign(self) -> None:
        """Called before `assign` stores this in a tensor, which a tracer may refuse."""


# What counts as an array


def as_array(data: Any) -> Array:
    """`data` as an array of numbers, without a copy where none is needed."""
    if type(data) is ndarray and data.dtype in _USUAL_DTYPES:
        return data
    if not (isinstance(data, Tracer) and hasattr(data, "dtype")):
        data = _converted(data)
    if data.dtype.kind not in "fiubc":
        raise TypeError(
            f"autonn computes with numbers, but this data has dtype {data.dtype}. Drop or encode "
            "the entries that are not real numbers, then use np.asarray(data, dtype=float)."
        )
    return data if data.dtype.isnative else data.astype(data.dtype.newbyteorder())


def _converted(data: Any) -> Array:
    if context.trace and (tracers := [x for x in leaves(data) if isinstance(x, Tracer)]):
        return np.asarray(data, like=tracers[0])  # type: ignore[call-overload]
    if isinstance(data, ndarray) and np.ma.is_masked(data):
        raise TypeError("Masked entries have no value. Give them one with data.filled(value).")
    array = np.asarray(data)
    if array.dtype == object:  # as from a table whose columns have several types
        kinds = set(map(type, array.flat))
        if np.timedelta64 not in kinds and all(issubclass(kind, Real | np.bool) for kind in kinds):
            return array.astype(float)
    return array


def as_result(value: Any) -> Any:
    """What a forward function returned, as an array, a NumPy scalar, or a tuple of those."""
    if isinstance(value, tuple):
        return rebuild_like(value, map(as_result, value))
    return value if isinstance(value, (np.number, np.bool)) else as_array(value)


def can_track(value: Array) -> bool:
    return value.dtype.kind in "fc"


def handles_ufuncs(other: object) -> bool:
    """Whether `other` has arithmetic of its own, as units do, and so decides `t * other`."""
    kind = type(other)
    if kind in ORDINARY_TYPES or hasattr(kind, "__pandas_priority__") or issubclass(kind, Tracer):
        return False  # tensors have that priority too, and `require_plain` refuses pandas
    return getattr(kind, "__array_ufunc__", ndarray.__array_ufunc__) is not ndarray.__array_ufunc__


def require_plain(operand: object) -> None:
    """Refuse an array with rules of its own, which would be lost beside a tensor."""
    kind = type(operand)
    if kind in ORDINARY_TYPES or hasattr(kind, "requires_grad"):
        return
    if hasattr(kind, "__pandas_priority__"):
        raise TypeError(
            f"A pandas {kind.__name__} matches its rows by label and skips NaN, and a tensor does "
            "neither. Line up and clean the data first, and then pass its .to_numpy()."
        )
    if isinstance(operand, np.matrix):
        raise TypeError(
            "For an np.matrix, * is a matrix product, but for a tensor it is elementwise. Pass "
            "np.asarray(matrix), and write @ for a matrix product."
        )
    if hasattr(kind, "tocsr"):
        raise TypeError("A SciPy sparse matrix goes only into an.matmul(s, t) and t @ s.")
    if handles_ufuncs(operand):
        raise TypeError(
            f"A {kind.__name__} has arithmetic of its own, which would be lost beside a tensor. "
            "Pass its plain numbers, such as a quantity's magnitude."
        )


# Keeping values from changing


def make_read_only(array: Any) -> None:
    array.setflags(False)  # with the keyword, as in write=False, it takes thrice as long


def snapshot(data: Any, dtype: DTypeLike | None = None, order: Literal["C", "K"] = "C") -> Array:
    """A read-only copy, which nothing that the caller does later can change."""
    array = as_array(data)
    copy = array.copy(order) if dtype is None else as_array(array.astype(dtype, order))
    make_read_only(copy)
    return copy


def freeze(result: Array) -> Array:
    """Make an op's result read-only, since it may be a buffer that the op will use again.

    For a view, this returns another view. Once the caller has dropped the first one,
    `copy_if_shared` can tell from the count of references whether the op has kept it.
    """
    if type(result) is ndarray and result.base is not None and result.flags.writeable:
        result = result[...]
    if isinstance(result, ndarray):
        make_read_only(result)
    return result


def freeze_if_like(result: Any, like: Array) -> bool:
    """Freeze a new array of the same shape and dtype as `like`. Nearly all results are."""
    kind = type(result)
    if kind is not ndarray or type(like) is not ndarray:
        return kind in SCALAR_TYPES and kind is type(like)
    if result.shape != like.shape or result.dtype is not like.dtype or result.base is not None:
        return False
    make_read_only(result)
    return result.dtype in FLOAT_DTYPES


def copy_if_shared(array: Array) -> Array:
    """`array`, or a copy if it is a view of memory that somebody else could still write to."""
    if array.base is None:
        return array
    if not isinstance(array.base, ndarray):  # as_strided keeps the array one step further away
        whole = getattr(array.base, "base", None)
        is_frozen = type(whole) is ndarray and not whole.flags.writeable
        return array if is_frozen and copy_if_shared(whole) is whole else snapshot(array, order="K")
    if array.base.base is None and sys.getrefcount(array.base) == 2:  # the view, and this call
        make_read_only(array.base)
    return snapshot(array, order="K") if array.base.flags.writeable else array


def compact(array: Array) -> Array:
    """`array`, or a copy if it is a small part that would keep a much larger array in memory."""
    return snapshot(array, order="K") if is_small_part(array, array.base) else array


def is_small_part(part: Array, whole: object) -> bool:
    return type(whole) is ndarray and whole.size > 1024 and whole.size > 16 * part.size


# Scalars and layouts


def as_scalar(value: Array) -> Array:
    """A single number as a NumPy scalar, whose arithmetic is ten times as quick as an array's."""
    return value[()] if type(value) is ndarray and not value.ndim else value


def array_view(value: Array) -> Array:
    """A read-only array, also of a scalar. As in NumPy, `+=` replaces a scalar but not an array."""
    array = value[...]
    make_read_only(array)
    return array


def in_c_order(value: Array) -> Array:
    """`value` as a read-only array, of which every reshape is a view."""
    if value.ndim < 2 or (type(value) is ndarray and value.flags.c_contiguous):
        return value if value.ndim else array_view(value)
    return snapshot(value)


def memory_order(array: Array) -> list[int]:
    """The axes of `array` as they lie in memory, outermost first."""
    strides = array.strides
    return sorted(range(array.ndim), key=lambda axis: -abs(strides[axis]))


@functools.lru_cache(64)
def ones(size: int, dtype: DTypeLike) -> Array:
    """A vector to sum by. A sum starts afresh on each short row, and a product does not."""
    return snapshot(np.ones(size, dtype))


def spread(value: Any, shape: Shape) -> Array:
    """`np.broadcast_to`, which is slower to start than filling a small array is to finish."""
    if type(value) not in USUAL_TYPES or math.prod(shape) > 4096:
        return np.broadcast_to(value, shape)
    filled = np.empty(shape, value.dtype)
    filled[...] = value
    return filled
