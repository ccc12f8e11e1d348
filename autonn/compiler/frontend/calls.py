"""Recording one NumPy call: computing its result, and noting how a compiled call gets that.

A call on constants needs no record. A call on changing numbers alone becomes a line of Python,
which keeps Python's own arithmetic. Any other call becomes an instruction of the program.
"""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from autonn.compiler.frontend.libraries import Role, role_of_object
from autonn.compiler.frontend.source import Source
from autonn.compiler.frontend.tracers import (
    UFUNCS,
    Function,
    Traced,
    TracedArray,
    TracedNumber,
    View,
    data_of,
    each,
    flattened,
    is_traced,
    takes_over,
    tracer_type,
)
from autonn.compiler.kernels.internals import ERROR_SETTINGS
from autonn.compiler.program import PRIMITIVES, Variable, astype, with_items
from autonn.core.access import tracks
from autonn.core.context import context
from autonn.core.tensor import Tensor
from autonn.core.trees import leaves, map_leaves, rebuild
from autonn.core.types import Array, Params, Shape
from autonn.ops.index import add_into_zeros

if TYPE_CHECKING:
    from autonn.compiler.frontend.trace import Trace

# These look at shapes and dtypes alone, which are the same in every call of a program.
_QUERIES = {np.shape, np.ndim, np.size, np.result_type, np.iscomplexobj, np.isrealobj}
_QUERIES |= {np.isscalar, np.iterable, np.can_cast, np.common_type}
_BLANKS = {np.zeros_like, np.ones_like, np.empty_like}
_CONVERSIONS = {np.array, np.asarray, np.asanyarray, np.ascontiguousarray}
_READ_MEMORY = {np.lib.stride_tricks.as_strided, np.frombuffer, np.shares_memory}
_READ_MEMORY |= {np.may_share_memory, np.lib.array_utils.byte_bounds}
# Elsewhere, an integer is likely to be an axis or a size, which kernels need to know.
_TAKE_INTEGERS = {operator.getitem, with_items, add_into_zeros, astype, np.where, np.clip}
_TAKE_INTEGERS |= {
    np.roll,
    np.take,
    np.stack,
    np.append,
    np.interp,
    np.isclose,
    *UFUNCS,
    *_CONVERSIONS,
}
# For floats, these give just what Python's operators give, and raise no error either.
_LIKE_PYTHON = {operator.add, operator.sub, operator.mul, operator.neg, operator.abs, operator.lt}
_LIKE_PYTHON |= {operator.le, operator.gt, operator.ge, operator.eq, operator.ne}


def compute(trace: Trace, function: Function, args: Any, kwargs: Params) -> Any:
    """Call `function`, which writes into none of its arguments, and trace the result."""
    operands = flattened(args) + flattened(kwargs) if kwargs else flattened(args)
    if any(map(takes_over, operands)):
        if not (type(function) is type(np.sum) or function in (*_CONVERSIONS, operator.getitem)):
            return function(*args, **kwargs)  # it reaches the tracers inside by itself
        args = each(without_tensor, args)
        operands = flattened((args, kwargs))
    result = trace.call(function, args, kwargs)
    if function is not np.copy:  # as the engine makes of each plain operand
        trace.count_op()
    if function in _QUERIES or not trace.is_recording():
        return result
    if type(result) is np.ndarray and (same := _holding(result, operands)) is not None:
        if function in _CONVERSIONS:
            return same
        if same is not operands[0] and function not in PRIMITIVES:
            trace.cannot_record("gives `out` by position", "Pass it as out=")
    results = leaves(result)
    live = [] if function in _BLANKS else list(filter(trace.is_live, operands))
    is_on_numbers = all(map(is_early, live)) and not any(map(_is_array, operands))
    if live and is_on_numbers and _is_number_or_array(result):
        return _compute_early(trace, function, args, kwargs, result)
    if not _is_recordable(trace, function, operands, result, bool(live)):
        for tracer in filter(is_traced, operands):
            trace.lend(tracer, f"passes traced data to {function.__name__}")
        return result
    if not live:
        traced = map_leaves(lambda x: TracedArray(trace, x) if type(x) is np.ndarray else x, result)
    else:
        traced = _record_rewritten(trace, function, args, kwargs, result)
    for position, (data, tracer) in enumerate(zip(results, leaves(traced), strict=True)):
        if type(tracer) is TracedArray and (
            data.base is not None or _holding(data, operands) is not None
        ):
            _note_view(tracer, operands, (function, args, kwargs, position))
    return bool(traced) if type(result) is bool else traced  # code tests a bool with `is`


def compute_ufunc(trace: Trace, ufunc: np.ufunc, args: tuple[Any, ...]) -> Any:
    """The same for the commonest call, on arrays of the program. It skips what cannot apply."""
    live = [x for x in args if trace.is_live(x)]
    if not live or any(x.is_steady for x in live) or raises_on_nan():
        return compute(trace, ufunc, args, {})
    result, depth = trace.call(ufunc, args, {}), max([x.depth for x in live])
    trace.count_op()
    if not tracer_type(result):
        trace.cannot_record(f"passes traced data and objects to {ufunc.__name__}", "Use numbers")
    if not trace.is_recording():
        return result
    variable = trace.program_at(depth).call(ufunc, [*map(trace.operand, args)], {}, result)
    return trace.new_tracer(result, variable, depth)


def compute_number(trace: Trace, function: Function, operands: tuple[Any, ...]) -> Any:
    """Apply one of Python's operators, where no operand is an array."""
    if not all(x is None or isinstance(x, int | float | complex | np.generic) for x in operands):
        return function(*[trace.lend(x) if _is_own(trace, x) else x for x in operands])  # [0] * n
    live = list(filter(trace.is_live, operands))
    if all(map(is_early, live)) or function not in UFUNCS or None in map(data_of, operands):
        return compute(trace, function, operands, {})
    if any(isinstance(x, np.generic) for x in operands):
        return compute(trace, UFUNCS[function], operands, {})
    is_safe_division = function is operator.truediv and not trace.is_live(operands[1])
    if all(isinstance(x, float) for x in live) and (function in _LIKE_PYTHON or is_safe_division):
        result = trace.call(function, operands, {})
        traced = record(trace, UFUNCS[function], operands, {}, result)
        return bool(traced) if type(result) is bool else traced
    return compute(trace, function, operands, {})


def without_tensor(leaf: object) -> object:
    """What NumPy makes of a tensor. If that would lose a gradient, NumPy's attempt will raise."""
    is_constant = isinstance(leaf, Tensor) and not (tracks(leaf) and context.recording)
    return leaf.numpy() if is_constant else leaf  # type: ignore[attr-defined]


def _is_array(thing: object) -> bool:
    return isinstance(thing, np.ndarray)


def _is_own(trace: Trace, thing: object) -> bool:
    return is_traced(thing) and thing.owner is trace


def _holding(array: Array, operands: list[Any]) -> Any:
    return next((operand for operand in operands if data_of(operand) is array), None)


def _is_recordable(
    trace: Trace, function: Function, operands: list[Any], result: Any, is_live: bool
) -> bool:
    if getattr(getattr(result, "dtype", None), "kind", "") == "M":  # it may have come from "now"
        trace.cannot_record("makes dates", "Make them outside, and pass numbers")
    if not is_live:
        return function not in _READ_MEMORY and all(map(tracer_type, leaves(result)))
    _require_quiet(trace)
    options = [x for x in operands if type(x) is str or callable(x)]
    is_by_layout = function in (np.ravel, np.reshape) and ("K" in options or "A" in options)
    calls_back = any(callable(x) and role_of_object(x) is Role.FOLLOWED for x in options)
    if is_by_layout or function in _READ_MEMORY:
        trace.cannot_record("depends on an array's order in memory", "Use order 'C' or 'F'")
    elif calls_back and not all(isinstance(x, type | str) for x in options):
        trace.cannot_record(f"passes a function to {function.__name__}", "Call it in an an.Op")
    if type(result) in (int, float, bool):
        return trace.is_recording() and (type(result) is bool or bool(tracer_type(result)))
    parts = leaves(result)
    return trace.is_recording() and all(tracer_type(x) and hasattr(x, "dtype") for x in parts)


def _require_quiet(trace: Trace) -> None:
    if raises_on_nan():
        trace.cannot_record("runs under an np.errstate that raises", "Test with np.isfinite")


_quiet_settings: list[object] = [()]  # the latest that were found not to raise


def raises_on_nan() -> bool:
    """Whether `np.errstate` asks for more than a warning, which kernels cannot give."""
    if (settings := ERROR_SETTINGS.get(None)) is _quiet_settings[0]:
        return False
    if not {"ignore", "warn"}.issuperset(np.geterr().values()):
        return True
    _quiet_settings[0] = settings
    return False


def _note_view(tracer: TracedArray, operands: list[Any], call: Any) -> None:
    for operand in operands:
        if _is_array(operand) and np.may_share_memory(tracer.concrete, data_of(operand)):
            if type(operand) is TracedArray:
                tracer.view_of = View(operand, operand.root, *call)
                tracer.version = operand.root.version
            else:
                tracer.is_lent = True  # a write would show in that plain array, unrecorded
            return


# Lines of Python


def is_early(tracer: Traced) -> bool:
    """Whether this is a number that a compiled call has at hand before its program runs."""
    return tracer.expression is not None and type(tracer) is not TracedArray


def _is_number_or_array(result: object) -> bool:
    parts = result if type(result) is tuple else [result]
    return all(type(x) in (int, bool, complex) or tracer_type(x) for x in parts)


def _compute_early(trace: Trace, function: Function, args: Any, kwargs: Params, result: Any) -> Any:
    source = trace.source
    _require_quiet(trace)
    arguments = [_spelled(source, x) for x in args]
    arguments += [f"**{_spelled(source, kwargs)}"] if kwargs else []
    called = source.assign(f"{source.refer(function)}({', '.join(arguments)})")

    def traced(data: Any, name: str) -> object:
        if type(data) is bool:  # code tests it with `is`
            source.guard(f"{name} is {data}", trace.other_branch())
            return data
        source.guard_type(name, type(data), "a number changed its type")
        tracer = (tracer_type(data) or TracedNumber)(trace, data, None, name)
        if type(tracer) is TracedArray:
            trace.add_input(tracer, name)  # so that its shape is checked
        return tracer

    if type(result) is not tuple:
        return traced(result, called)
    source.guard(f"len({called}) == {len(result)}", "a number changed")
    return tuple(traced(x, f"{called}[{i}]") for i, x in enumerate(result))


def _spelled(source: Source, tree: Any) -> str:
    """An expression for an argument."""
    if is_traced(tree):
        return tree.expression or source.refer(tree.concrete)
    if not any(map(is_traced, flattened(tree))):
        return source.refer(each(data_of, tree))  # a copy, since the function may change a list
    if type(tree) is dict:
        return f"dict({_spelled(source, list(tree.items()))})"
    items = (tree.start, tree.stop, tree.step) if type(tree) is slice else tree
    kind = "slice" if type(tree) is slice else "" if isinstance(tree, tuple) else "list"
    texts = "".join(f"{_spelled(source, item)}, " for item in items)
    return f"list(({texts}))" if kind == "list" else f"{kind}({texts})"


# Instructions


def record(
    trace: Trace, function: Function, args: Any, kwargs: Params, result: Any, **options: Any
) -> Any:
    """Add a call that gave `result` to the program. Returns that, with tracers for its arrays."""
    if function is operator.getitem or function is with_items:
        args = (args[0], _without_changing_slices(trace, args[1], np.shape(args[0])), *args[2:])
    elif function is add_into_zeros:
        indices = [_without_changing_slices(trace, x, kwargs["shape"]) for x in kwargs["indices"]]
        kwargs = {**kwargs, "indices": indices}
    takes_integers = type(function) is np.ufunc or function in _TAKE_INTEGERS
    live: list[Traced] = []

    def operand(leaf: Any) -> object:
        if type(leaf) is slice:
            return each(lambda bound: bound and operator.index(bound), leaf)
        if not trace.is_live(leaf):
            return data_of(leaf)
        if type(leaf) is TracedNumber and is_early(leaf):  # complex, or too large for an array
            return trace.lend(leaf)
        if not takes_integers and is_early(leaf) and isinstance(leaf, int | np.integer):
            return operator.index(leaf)
        live.append(leaf)
        return trace.operand(leaf)

    args, kwargs = map_leaves(operand, tuple(args)), kwargs and map_leaves(operand, kwargs)
    # What does not depend on a loop's inputs is computed once, outside that loop.
    depth = max([tracer.depth for tracer in live], default=0)
    is_steady = all(tracer.is_steady for tracer in live) and not options.get("has_effects")
    returned = trace.program_at(depth).call(function, args, kwargs, result, **options)

    def traced(data: Any, variable: object) -> object:
        if type(variable) is not Variable:
            return data
        tracer = trace.new_tracer(data, variable, depth)
        tracer.is_steady = is_steady
        return tracer

    if type(returned) is Variable:
        return traced(result, returned)
    return rebuild(result, map(traced, leaves(result), leaves(returned)))


def _record_rewritten(
    trace: Trace, function: Function, args: Any, kwargs: Params, result: Any
) -> Any:
    """Record np.array as the casts and stacks that it amounts to, since those have kernels."""
    if function not in _CONVERSIONS or not args or np.shape(each(data_of, args[0])) != result.shape:
        return record(trace, function, each(lambda x: x, args), kwargs, result)

    def stacked(data: Any, part: Array) -> object:
        if isinstance(data, list | tuple):
            rows = [stacked(row, part[number, ...]) for number, row in enumerate(data)]
            return record(trace, np.stack, (rows,), {}, part) if any(map(is_traced, rows)) else part
        return record(trace, astype, (data, part.dtype), {}, part) if trace.is_live(data) else part

    return stacked(args[0], result)


def _without_changing_slices(trace: Trace, index: Any, shape: Shape) -> Any:
    """`index` with an array of positions for a slice like i : i + 32, so that `i` may change."""
    parts = list(index) if type(index) is tuple else [index]
    if not all(type(part) is slice for part in parts):
        return index  # NumPy would move the axes of two arrays in one index
    for axis, part in enumerate(parts):
        bounds = (part.start, part.stop, part.step)
        live = list(filter(trace.is_live, bounds))
        if live and all(map(is_early, live)):
            parts[axis] = compute(trace, _positions, (shape[axis], *bounds), {})
            return tuple(parts)
    return index


def _positions(size: int, *bounds: int | None) -> Array:
    return np.arange(*slice(*bounds).indices(size))
