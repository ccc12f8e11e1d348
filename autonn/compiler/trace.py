"""Recording: the function runs once, on stand-ins that compute as usual and take notes."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from autonn.compiler import primitives
from autonn.compiler.calls import Call, HostInput, Slot, describe, is_array
from autonn.compiler.errors import TraceError, user_line
from autonn.compiler.origins import is_followed
from autonn.compiler.program import Program, Spec, Value
from autonn.compiler.state import slots_of
from autonn.core.context import context
from autonn.core.dispatch import ArrayMethods
from autonn.core.op import Op
from autonn.core.tensor import Tensor
from autonn.core.values import Array, StandIn, as_array, leaves, map_leaves

LONGEST_TRACE = 100_000  # instructions, of which an op with its gradient makes several

# These look at shapes and dtypes alone, which are the same in every run of a program.
_QUERIES = {np.shape, np.ndim, np.size, np.result_type, np.iscomplexobj, np.isrealobj}
_BLANKS = {np.zeros_like, np.ones_like, np.empty_like}


class Trace:
    """The program so far. `core` reaches it as `context.tracer`."""

    def __init__(self, captured: dict[int, Any]) -> None:
        self.program = Program()
        self.captured = captured  # by id, the objects that are older than the trace
        self.is_over = self.ran_backward = False
        self.whole_ops: set[Op] = set()
        # Both are kept, because NumPy or the function itself may swallow the exception.
        self.refusal: TraceError | None = None
        self.caught: TraceError | None = None
        self._host_states: list[tuple[Any, dict[str, Any]]] = []

    def refuse(self, message: str) -> NoReturn:
        self.refusal = self.refusal or TraceError(message + user_line())
        raise self.refusal

    def input(self, expression: str, data: Array) -> Traced:
        """A stand-in for the array that `expression` will give in each run."""
        data, dtype = _if_live(data), data.dtype.newbyteorder("=")
        value = self.program.add("input", data.shape, dtype, (), expression)
        return Traced(self, value, data.astype(dtype, copy=False), is_shared=True)

    def apply(self, function: Any, args: Any, kwargs: Any) -> Any:
        """Call a NumPy function on the traced data, and record it."""
        args, kwargs = map_leaves(_if_live, (args, kwargs))
        if self.is_over:
            return function(*args, **kwargs)
        self._require_recordable(function, args, kwargs)
        try:
            result = _call_on_data(function, args, kwargs)
        except Exception as error:
            self.caught = TraceError(
                f"The function caught a {type(error).__name__}, and a branch on an error cannot be "
                f"compiled. Catch it outside the function.{user_line()}"
            )
            raise
        if function in _QUERIES:
            return result
        if function in _BLANKS:
            return Traced(self, self.program.constant(result), result)
        operands = map_leaves(lambda x: x.value if type(x) is Traced else x, (args, kwargs))
        value = primitives.lower(self.program, function, result, *operands)
        if value is None:
            if not all(map(is_array, leaves(result))):
                self.refuse(
                    f"{_name_of(function)} does not return arrays, so it cannot be compiled. "
                    "Call it outside."
                )
            traced = self._record_call(_name_of(function), function, args, kwargs, result)
        else:
            traced = Traced(self, value, result)
        _note_views(traced, (args, kwargs))
        return traced

    def _require_recordable(self, function: Any, args: Any, kwargs: Any) -> None:
        if context.tracer is not self:
            self.refuse(
                "A traced value was used in another thread, or in an op that did not get it as "
                "an operand. Pass it as an operand, in the thread that called the function."
            )
        if len(self.program.values) > LONGEST_TRACE:
            self.refuse(
                f"The trace has passed {LONGEST_TRACE:,} instructions. Loops are unrolled, so "
                "compile the body of the loop, not the loop."
            )
        if function in (np.ravel, np.reshape) and any(
            type(leaf) is str and leaf in ("K", "A") for leaf in leaves((args, kwargs))
        ):
            self.refuse("A program has an order in memory of its own. Use order 'C' or 'F'.")

    def through(self, op: Op, function: Callable[..., Any]) -> Callable[..., Any]:
        """An op's forward or rule: traced line by line if it can be, or else called as a whole."""
        is_forward = function is op.forward
        self.ran_backward |= not is_forward

        def whole(*args: Any, **kwargs: Any) -> Array:
            result = function(*args, **kwargs)
            return result if hasattr(result, "_fields") else as_array(result)  # a rule's `Sparse`

        def traced(*args: Any, **kwargs: Any) -> Any:
            is_primitive = isinstance(function, Hashable) and function in primitives.PRIMITIVES
            if is_primitive and any(type(leaf) is Traced for leaf in leaves((args, kwargs))):
                return self.apply(function, args, kwargs)
            # A forward that runs whole may leave something for its rules, so they must run too.
            if op not in self.whole_ops:
                before = self.refusal, self.caught
                with suppress(Exception):  # an error that real arrays cause too returns below
                    result = function(*args, **kwargs)
                    if (self.refusal, self.caught) == before:
                        return result
                self.refusal, self.caught = before
            if is_forward:
                self.whole_ops.add(op)
            name = op.name if is_forward else f"the gradient of {op.name}"
            return self._record_call(name, whole, args, kwargs, _call_on_data(whole, args, kwargs))

        return traced

    def host_input(self, function: Callable[..., Any], args: Any) -> Any:
        if any(type(leaf) is Traced for leaf in leaves(args)):
            self.refuse("A seed or a shape cannot come from traced data. Pass a Python int.")
        if is_followed(type(args[0])):  # a method, which keeps its state in slots
            if id(args[0]) not in self.captured:
                return function(*args)  # its object is made anew in each call, and starts afresh
            slots = {name: getattr(args[0], name, None) for name in slots_of(type(args[0]))}
            self._host_states.append((args[0], slots))
        with _paused():
            first = function(*args)
        host = HostInput(function.__name__.strip("_"), function, args, first)
        call = self.program.add("call", (), bool, (), host)
        if first is None:
            return None
        value = self.program.add("result", np.shape(first), np.result_type(first), [call], 0)
        return Traced(self, value, first, is_shared=True)

    def undo_host_inputs(self) -> None:
        for owner, slots in reversed(self._host_states):
            for name, content in slots.items():
                setattr(owner, name, content)

    def dense(self, value: Value) -> Value:
        """`value` in memory of its own, which no caller holds."""
        if value.kind != "view" and not value.is_argument:
            return value
        if value.size and primitives.is_storable(value.dtype):
            return primitives.copy(self.program, value)
        example = Traced(self, value, np.empty(value.shape, value.dtype))
        return self._record_call("copy", np.copy, (example,), {}, example.concrete).value

    def _record_call(self, name: str, function: Any, args: Any, kwargs: Any, result: Any) -> Any:
        operands = []

        def placeholder(leaf: Any) -> Any:
            if type(leaf) is Traced:
                operands.append(leaf.value)
                return Slot(is_scalar=not isinstance(leaf.concrete, np.ndarray))
            return leaf.copy() if isinstance(leaf, np.ndarray) else leaf

        arguments = map_leaves(placeholder, (args, kwargs))
        specs = describe(leaves(result))
        detail = Call(name, function, arguments, specs, user_line())
        call = self.program.add("call", (), bool, operands, detail)
        positions = itertools.count()

        def stand_in(leaf: Any) -> Any:
            if not is_array(leaf):
                return leaf
            value = self.program.add("result", leaf.shape, leaf.dtype, [call], next(positions))
            return Traced(self, value, leaf)

        return map_leaves(stand_in, result)


@contextmanager
def _paused() -> Iterator[None]:
    """For code that will run again in Python on every call, and so needs no recording."""
    tracer, context.tracer = context.tracer, None
    try:
        yield
    finally:
        context.tracer = tracer


def _if_live(leaf: Any) -> Any:
    """A stand-in that a refused function stored somewhere is, from then on, just its data."""
    return leaf.concrete if type(leaf) is Traced and leaf.trace.is_over else leaf


def _call_on_data(function: Any, args: Any, kwargs: Any) -> Any:
    def data(leaf: Any) -> Any:
        if type(leaf) is not Traced:
            return leaf
        if not isinstance(leaf.concrete, np.ndarray):
            return leaf.concrete
        view = leaf.concrete.view()
        view.setflags(write=False)  # a write that we did not record would be missing from the runs
        return view

    with _paused():
        return function(*map_leaves(data, args), **map_leaves(data, kwargs))


def _name_of(function: Any) -> str:
    owner = getattr(function, "__self__", None)
    name = function.__name__.strip("_")
    return f"{owner.__name__}.{name}" if isinstance(owner, np.ufunc) else name


def _note_views(results: Any, operands: Any) -> None:
    """Mark what shares memory in NumPy, where a write to one would show in the other."""
    for result in leaves(results):
        if getattr(result.concrete, "base", None) is not None:
            for operand in leaves(operands):
                if type(operand) is Traced and np.may_share_memory(
                    result.concrete, operand.concrete
                ):
                    result.is_shared = operand.is_shared = True


def _with_items(array: Array, index: Any, items: Any) -> Array:
    result = array.copy()
    result[index] = items
    return result


def _needs_data(convert: Callable[..., Any], message: str) -> Callable[..., Any]:
    """A method that would bake this call's data into the program."""

    def method(self: Traced, *args: Any, **kwargs: Any) -> Any:
        if not self.trace.is_over:
            self.trace.refuse(message)
        return convert(self.concrete, *args, **kwargs)

    return method


_AS_NUMBER = (
    "Reading a value as a Python number cannot be compiled: later calls would reuse this one. "
    "Keep it a tensor or an array, or return it and read it outside the function."
)


class Traced(StandIn, NDArrayOperatorsMixin, ArrayMethods):
    """An array being traced: `concrete` is its data now, and `value` its place in the program."""

    __slots__ = ("concrete", "is_shared", "trace", "value")

    def __init__(self, trace: Trace, value: Value, concrete: Any, is_shared: bool = False) -> None:
        self.trace, self.value, self.concrete, self.is_shared = trace, value, concrete, is_shared

    # So that `isinstance(x, np.ndarray)` takes the branch that it takes without jit.
    __class__ = property(lambda self: type(self.concrete))

    shape = property(lambda self: self.value.shape)
    dtype = property(lambda self: self.value.dtype)
    size = property(lambda self: self.value.size)
    ndim = property(lambda self: len(self.shape))
    real = property(lambda self: np.real(self))
    itemsize = property(lambda self: self.dtype.itemsize)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if any(isinstance(arg, Tensor) for arg in args):
            return NotImplemented
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        (target, *others) = args if method == "at" else kwargs.pop("out", [None])
        if target is None:
            return self.trace.apply(function, args, kwargs)
        if type(target) is not Traced or others or "where" in kwargs:
            self.trace.refuse(
                "Writing traced data into an existing array cannot be compiled. "
                "Make a new array: for `a += b`, write `a = a + b`."
            )
        result = self.trace.apply(function, args, kwargs)
        if not isinstance(target.concrete, np.ndarray):
            return result  # for a scalar, `a += b` is `a = a + b`
        np.copyto(np.empty_like(target.concrete), result.concrete)  # NumPy's own errors
        fitted: Any = np.broadcast_to(result.astype(target.dtype), target.shape)
        return target._become(fitted.copy())

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if any(issubclass(kind, Tensor) for kind in types):
            return NotImplemented
        if kwargs.get("out") is not None or function in (np.copyto, np.put, np.fill_diagonal):
            self.trace.refuse(f"np.{function.__name__} in place cannot be compiled. Use a result.")
        return self.trace.apply(function, args, kwargs)

    def __pow__(self, exponent: Any) -> Any:
        # ndarray takes this shortcut too, and for booleans it gives another dtype.
        is_square = (
            isinstance(self.concrete, np.ndarray) and type(exponent) is int and exponent == 2
        )
        return np.square(self) if is_square else np.power(self, exponent)

    def __getitem__(self, index: Any) -> Traced:
        return self.trace.apply(operator.getitem, (self, _without_tensors(index)), {})

    def __setitem__(self, index: Any, items: Any) -> None:
        self._become(self.trace.apply(_with_items, _without_tensors((self, index, items)), {}))

    def _become(self, other: Traced) -> Traced:
        if self.is_shared:
            self.trace.refuse(
                "Changing an argument, or an array that has views, in place cannot be compiled. "
                "Make a new array: for `a += b`, write `a = a + b`."
            )
        self.value, self.concrete = other.value, other.concrete
        return self

    def astype(self, dtype: Any, order: str = "K", copy: bool = True) -> Traced:
        if not copy and self.dtype == dtype:
            return self
        return self.trace.apply(primitives.astype, (self, np.dtype(dtype)), {})

    def setflags(self, write: bool) -> None:
        self.is_shared = True

    def __len__(self) -> int:
        return len(self.concrete)

    def __iter__(self) -> Iterator[Traced]:
        return (self[row] for row in range(len(self)))

    def __repr__(self) -> str:
        return (
            repr(self.concrete)
            if self.trace.is_over
            else f"<traced {Spec(self.shape, self.dtype)}>"
        )

    def __format__(self, spec: str) -> str:
        return self._formatted(spec) if spec else repr(self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.concrete, name):
            raise AttributeError(f"{type(self.concrete).__name__} has no attribute {name!r}")
        self.trace.refuse(f".{name} of a traced array cannot be compiled. Use a NumPy function.")

    __bool__ = _needs_data(
        bool,
        "A branch on a value cannot be compiled: later calls would take this call's branch. "
        "Multiply by a mask, as in (x > 0) * x, or branch outside the function.",
    )
    __float__, __int__ = _needs_data(float, _AS_NUMBER), _needs_data(int, _AS_NUMBER)
    __round__, _formatted = _needs_data(round, _AS_NUMBER), _needs_data(format, _AS_NUMBER)
    item = _needs_data(operator.methodcaller("item"), _AS_NUMBER)
    tolist = _needs_data(operator.methodcaller("tolist"), _AS_NUMBER)
    __index__ = _needs_data(
        operator.index,
        "Traced data cannot index a plain array or a list, or set a count, a slice or a shape. "
        "For X[index], pass X as an argument too, or make it a Tensor.",
    )
    __array__ = _needs_data(
        np.array,
        "Turning traced data into a plain array cannot be compiled: later calls would reuse this "
        "one. Drop the np.array or np.asarray, or use np.stack.",
    )

    def copy(self, order: Any = "C") -> Any:
        return np.copy(self) if isinstance(self.concrete, np.ndarray) else self

    __copy__ = __deepcopy__ = copy

    def __reduce__(self) -> Any:
        return np.asarray(self).__reduce__()


def _without_tensors(tree: Any) -> Any:
    action = "Putting a tensor into an array"
    return map_leaves(lambda x: x._escape(action) if isinstance(x, Tensor) else x, tree)
