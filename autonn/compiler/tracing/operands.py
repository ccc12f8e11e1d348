"""The arguments of one NumPy call in a trace, some of which are stand-ins."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from autonn.compiler.kernels import moves
from autonn.compiler.tracing.proxies import is_number, is_python_number
from autonn.compiler.tracing.traced import Traced
from autonn.core.context import context
from autonn.core.trees import leaves, map_leaves

# How many of their first arguments are data. A later one may be an axis or a shape.
_DATA_ARGUMENTS = {
    **dict.fromkeys((np.concatenate, np.stack, np.hstack, np.vstack), 1),
    **dict.fromkeys((np.take, np.roll, np.append, np.delete, np.searchsorted, np.digitize), 2),
    **dict.fromkeys((np.dot, np.inner, np.outer, np.polyval, np.full_like, np.isin), 2),
    **dict.fromkeys((np.isclose, np.allclose, np.array_equal), 2),
    **dict.fromkeys((np.clip, np.interp, np.insert), 3),
}
_TAKE_FLOATS_AS_COUNTS = (np.repeat, np.split, np.array_split, np.hsplit, np.vsplit, np.dsplit)


def each(function: Callable[[Any], Any], args: Any, kwargs: Any) -> tuple[Any, Any]:
    """The same as `map_leaves`, but quicker for the usual arguments."""
    mapped = [function(x) if type(x) is Traced else map_leaves(function, x) for x in args]
    return mapped, kwargs and map_leaves(function, kwargs)


def value_of(leaf: Any) -> Any:
    return leaf.value if type(leaf) is Traced else leaf


def data_of(leaf: Any) -> Any:
    """Asking a captured array for its value makes it an input, so that its shape is checked."""
    return leaf.concrete if (type(leaf) is Traced and leaf.value) or is_number(leaf) else leaf


def read_only(data: Any) -> Any:
    """A write that we did not record would be missing from the runs."""
    if isinstance(data, np.ndarray):
        data = data.view()
        data.setflags(write=False)
    return data


@contextmanager
def paused() -> Iterator[None]:
    """For code that will run again in Python on every call, and so needs no recording."""
    tracer, context.trace = context.trace, None
    try:
        yield
    finally:
        if not getattr(tracer, "is_over", True):  # after Ctrl-C, this may run at any later time
            context.trace = tracer


def call_on_data(function: Any, args: Any, kwargs: Any) -> Any:
    if type(function) is np.ufunc and not kwargs:  # the commonest case, and it writes to nothing
        return function(*each(data_of, args, kwargs)[0])
    args, kwargs = each(lambda x: read_only(x.concrete) if type(x) is Traced else x, args, kwargs)
    with paused():
        return function(*args, **kwargs)


def note_view(result: Traced, function: Any, args: Any, kwargs: Any) -> None:
    """If `result` shares memory with an operand in NumPy, a write to one must show in both."""
    for operand in leaves((args, kwargs)) if result.concrete.base is not None else ():
        if type(operand) is Traced and np.may_share_memory(result.concrete, operand.concrete):
            if operand is args[0]:
                result.become_view(function, args, kwargs)
            else:
                result.is_locked = operand.is_locked = True
            return


def is_weak(leaf: Any) -> bool:
    """Whether this stands in for a Python number, which adapts to the dtype of an array."""
    return is_python_number(leaf.concrete) if type(leaf) is Traced else is_number(leaf)


def is_data(number: Any, function: Any, args: Any, kwargs: Any) -> bool:
    """Whether this changing number is sure to set no shape in the call, and so needs no pin."""
    if isinstance(number, float | np.inexact):
        return function not in _TAKE_FLOATS_AS_COUNTS
    count = function.nin if type(function) is np.ufunc else _DATA_ARGUMENTS.get(function, 0)
    options = leaves((args[count:], kwargs))
    return isinstance(number, np.generic) and not any(x is number for x in options)


def with_weak_promotion(function: Any, args: Any) -> Any:
    """Make each such number an array, of the dtype that NumPy would give it in this call."""
    data = [x if is_python_number(x) else np.asarray(x).dtype for x in map(data_of, args)]
    dtypes: Any
    if isinstance(function, np.ufunc):
        kinds = [type(x) if type(x) in (int, float) else np.result_type(x) for x in data]
        dtypes = function.resolve_dtypes((*kinds, *[None] * function.nout))
    elif function is np.where and len(args) == 3:
        dtypes = (bool, *[np.result_type(*data[1:])] * 2)
    elif function is np.clip and all(x is not None for x in args):
        dtypes = (np.result_type(*data),) * 3
    elif function is moves.with_items:
        dtypes = (None, np.intp, data[0])
    else:
        return args
    pairs = zip(args, dtypes, strict=False)
    return [_as_array(x, dtype) if is_weak(x) else x for x, dtype in pairs]


def _as_array(number: Any, dtype: Any) -> Any:
    if type(number) is not Traced:
        return number.as_array(dtype)
    array = Traced(number.tracer, number.value, np.asarray(number.concrete))
    return array.astype(dtype, copy=False)


def layout_of(function: Any, args: Any) -> Any:
    """All that decides the instruction for a plain call of a ufunc. For any other call, None."""
    layout = [function]
    for x in args if type(function) is np.ufunc else [None]:
        if type(x) is Traced and x.tracer is context.trace:
            value = x.value
            layout += (
                value.shape,
                value.dtype,
                type(x.concrete),
                value.kind == "view" and value.strides,
            )
        elif type(x) is float or type(x) is int:
            layout.append(repr(x))
        else:
            return None
    return tuple(layout)
