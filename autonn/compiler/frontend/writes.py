"""Recording a write into an array. A program's variables never change, so each write makes one.

The real data is written in place, so its views show the change as they always do. Their tracers
notice that the array has a new version, and record how they were taken once more.
"""

from __future__ import annotations

import functools
import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from autonn.compiler.frontend.calls import compute, record, without_tensor
from autonn.compiler.frontend.tracers import Function, TracedArray, data_of, each, flattened
from autonn.compiler.program import with_items
from autonn.core.trees import leaves
from autonn.core.types import Array, Params

if TYPE_CHECKING:
    from autonn.compiler.frontend.trace import Trace

_WRITE_INTO_FIRST = {
    operator.setitem, np.copyto, np.put, np.putmask, np.place, np.fill_diagonal, np.put_along_axis,
}  # fmt: skip
_NEW_ARRAY = "Make a new array: for `a += b`, write `a = a + b`"


def is_write(function: Function, kwargs: Params) -> bool:
    if function in _WRITE_INTO_FIRST or getattr(function, "__name__", "") == "at":
        return True
    if function is np.nan_to_num and not kwargs.get("copy", True):
        return True
    names = (name for name, value in kwargs.items() if value is not None and value is not False)
    return any(name == "out" or name.startswith(("output", "overwrite")) for name in names)


def write(trace: Trace, function: Function, args: Any, kwargs: Params) -> Any:
    """Make a call for which `is_write` holds."""
    args = each(without_tensor, args)
    out = kwargs.get("out")
    target, *others = flattened(args[:1] if out is None else out) or [None]
    operands = flattened((args, kwargs))
    is_live = any(map(trace.is_live, operands))
    is_known = not others and not any(name.startswith(("output", "overwrite")) for name in kwargs)
    if any(type(x) is TracedArray and x.root.is_callers for x in (target, *others)):
        trace.cannot_record("changes an argument or a captured array in place", _NEW_ARRAY)
    elif type(target) is TracedArray and target.root.loop is not trace.programs[-1]:
        trace.cannot_record("changes an array from outside an.scan", "Put it into the carry")
    elif not is_known or (is_live and (type(target) is not TracedArray or target.root.is_lent)):
        trace.cannot_record("writes traced data into an array that is not traced", _NEW_ARRAY)
    elif is_live:
        trace.depends_on_layout = True  # which decides whether reshape gave a view or a copy
        trace.count_op()
        _move_on(trace, target, _written(trace, function, args, kwargs, target))
    result = trace.call(function, args, kwargs)
    if type(target) is TracedArray:
        target.root.version += 1
    return target if result is data_of(target) else result


def _written(
    trace: Trace, function: Function, args: Any, kwargs: Params, target: TracedArray
) -> Any:
    """A tracer for what `target` will hold after the call."""
    if function is operator.setitem:
        return record(trace, with_items, args, {}, target.concrete)
    if "out" not in kwargs:
        return record(trace, _on_copy(function), args, kwargs, target.concrete)
    options = {name: value for name, value in kwargs.items() if name != "out"}
    where = options.pop("where", True) if isinstance(function, np.ufunc) else True
    with np.errstate(all="ignore"):  # the real call warns
        result = compute(trace, function, args, options)
    if where is not True:
        result = np.where(where, result.astype(target.dtype), target)
    fits = (result.shape, result.dtype) == (target.shape, target.dtype)
    if fits and type(result) is TracedArray and trace.is_live(result):
        return result
    return record(trace, with_items, (target, ..., result), {}, target.concrete)


def _on_copy(function: Function) -> Function:
    @functools.wraps(function)
    def changed_copy(array: Array, *args: Any, **kwargs: Any) -> Array:
        array = array.copy()
        function(array, *args, **kwargs)
        return array

    return changed_copy


def _move_on(trace: Trace, target: TracedArray, content: TracedArray) -> None:
    """Let `target` stand for `content` from now on. For a view, that changes its parents."""
    while target.view_of and trace.is_recording():
        parent, _, function, args, kwargs, position = target.view_of
        if target.dtype != parent.dtype:
            trace.cannot_record("writes through a view of another dtype", _NEW_ARRAY)
        elif function is operator.getitem:
            content = record(trace, with_items, (*args, content), {}, parent.concrete)
        else:  # taking the same view of 0, 1, 2, ... tells where each element goes
            numbers = np.arange(parent.size).reshape(parent.shape)
            args = each(lambda x: numbers if x is parent else data_of(x), args)  # noqa: B023
            places = leaves(function(*args, **each(data_of, kwargs)))[position]
            flat = record(trace, np.ravel, (parent,), {}, parent.concrete.ravel())
            flat = record(trace, with_items, (flat, places, content), {}, flat.concrete)
            content = record(trace, np.reshape, (flat, parent.shape), {}, parent.concrete)
        target = parent
    if trace.is_recording():
        target.variable, target.expression = content.variable, None
        target.depth, target.is_steady = content.depth, content.is_steady
