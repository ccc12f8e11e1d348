"""Recording: the function runs once, on stand-ins that compute as usual and take notes."""

from __future__ import annotations

import itertools
import operator
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from autonn.compiler import instructions, lowering, moves
from autonn.compiler.calls import ERROR_SETTINGS, Call, Slot, describe, is_array
from autonn.compiler.errors import TraceError, user_line
from autonn.compiler.program import Program, Value
from autonn.compiler.proxies import Number, Proxy, is_python_number
from autonn.compiler.source import Source
from autonn.compiler.traced import Traced
from autonn.core.context import context
from autonn.core.values import leaves, map_leaves

LONGEST_TRACE = 120_000  # ops and NumPy calls; their gradients do not count

# These look at shapes and dtypes alone, which are the same in every run of a program.
_QUERIES = {np.shape, np.ndim, np.size, np.result_type, np.iscomplexobj, np.isrealobj}
_BLANKS = {np.zeros_like, np.ones_like, np.empty_like}
# The shapes of their results depend on the data, so captured data is better pinned.
_SELECTORS = {np.nonzero, np.flatnonzero, np.argwhere, np.unique, np.bincount}


class Trace:
    """The program so far."""

    def __init__(self, source: Source) -> None:
        self.program, self.source = Program(), source
        self.is_over = False
        self.length = 0
        self.hook: Any = None  # the profile hook, which finds the state that the user's code reads
        # Both are kept, because NumPy or the function itself may swallow the exception.
        self.refusal: TraceError | None = None
        self.caught: TraceError | None = None
        self.pins: dict[Value, Callable[[], None]] = {}  # how to make an input a checked constant
        self.calls_back = False  # whether runs call code of the user's that was made in the trace
        self._pinned: set[Value] = set()
        self._outer_settings = self._settings = ERROR_SETTINGS.get()
        self._errors = np.geterr()

    def refuse(self, message: str) -> NoReturn:
        self.refusal = self.refusal or TraceError(message + user_line())
        raise self.refusal

    def object(self, cause: str, remedy: str) -> None:
        """Refuse once the function has run. Raising inside a profile hook would switch it off."""
        message = f"The function {cause}, which a compiled call would not repeat. {remedy}."
        self.refusal = self.refusal or TraceError(message + user_line())

    # Inputs, and making constants of them

    def input(self, expression: str, data: Any) -> Traced:
        """A stand-in for the array that `expression` will give in each run."""
        data = data.concrete if type(data) is Traced else data  # left by a refused function
        dtype = data.dtype.newbyteorder("=")
        value = self.program.add("input", data.shape, dtype, (), expression)
        return Traced(self, value, data.astype(dtype, copy=False))._locked()

    def captured_input(self, array: Traced) -> Value:
        expression, data = str(array.expression), array.concrete
        value = self.program.add("input", data.shape, data.dtype, (), expression)
        self.pins[value] = lambda: self.source.require_content(expression, data, "a captured array")
        return value

    def pin(self, array: Traced) -> bool:
        """Check in each run all that `array` comes from, unless that is the data of the call."""
        values, seen = [array.value], {array.value}
        for value in values if not self.is_over else ():
            is_fresh = value.kind == "call" and not value.detail.is_repeatable
            if is_fresh or (value.kind == "input" and value not in self.pins):
                return False
            unseen = [x for x in value.operands if x not in seen and x not in self._pinned]
            seen.update(unseen)
            values += unseen
        for value in values if not self.is_over else ():
            if value.kind == "input" and value not in self._pinned:
                self.pins[value]()
        self._pinned |= seen
        return True

    def known(self, thing: Any, message: str) -> Any:
        """The data of a stand-in, which the program will check, or else a refusal."""
        if type(thing) is not Traced:
            return thing.pinned() if issubclass(type(thing), Proxy) else thing
        if not thing.tracer.pin(thing):
            self.refuse(message)
        return _read_only(thing.concrete) if context.tracer is thing.tracer else thing.concrete

    # Recording

    def unobserved(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Run one op or NumPy call with the profile hook off, since that triples the time."""
        if sys.getprofile() is not self.hook:
            return function(*args, **kwargs)
        self.length += 1
        if self.length > LONGEST_TRACE:
            self.refuse(
                f"The trace has passed {LONGEST_TRACE:,} ops. Loops are unrolled, so compile the "
                "body of the loop, not the loop."
            )
        sys.setprofile(None)
        try:
            return function(*args, **kwargs)
        finally:
            sys.setprofile(self.hook)

    def apply(self, function: Any, args: Any, kwargs: Any) -> Any:
        """Call a NumPy function on the traced data, and record it."""
        if context.tracer is self:
            return self.unobserved(self._apply, function, args, kwargs)
        message = (
            "A traced value was used in another thread, or in an op that did not get it as an "
            "operand. Pass it as an operand, in the thread that called the function."
        )
        args, kwargs = _each(
            lambda x: self.known(x, message) if _is_of(self, x) else x, args, kwargs
        )
        return function(*args, **kwargs)

    def _apply(self, function: Any, args: Any, kwargs: Any) -> Any:
        if function in _QUERIES:
            args, kwargs = _each(_concrete, args, kwargs)
            return function(*args, **kwargs)
        args, kwargs = self._prepared(function, args, kwargs)
        operands = _each(_value, args, kwargs)
        try:
            result = call_on_data(function, args, kwargs)
        except Exception as error:
            self.caught = TraceError(
                f"The function caught a {type(error).__name__}, and a branch on an error cannot be "
                f"compiled. Catch it outside the function.{user_line()}"
            )
            raise
        if function in _BLANKS:
            return Traced(self, self.program.constant(result), result)
        if Traced not in map(type, args) and Traced not in map(type, leaves((args, kwargs))):
            return result
        value = (
            None
            if self._must_raise()
            else lowering.lower(self.program, function, result, *operands)
        )
        if value is None:
            return self._numpy_call(function, args, kwargs, result)
        traced = Traced(self, value, result)
        if result.base is not None:
            _note_view(traced, function, args, kwargs)
        return traced

    def _prepared(self, function: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
        """The arguments, with no stand-ins but arrays of this trace."""
        if function in (np.ravel, np.reshape) and any(
            type(leaf) is str and leaf in ("K", "A") for leaf in leaves((args, kwargs))
        ):
            self.refuse("A program has an order in memory of its own. Use order 'C' or 'F'.")
        if not kwargs and any(map(_is_weak, args)):
            args = self._with_weak_promotion(function, args)
        is_indexing = function is operator.getitem

        def prepare(leaf: Any) -> Any:
            if type(leaf) is not Traced:
                return leaf.pinned() if issubclass(type(leaf), Proxy) else leaf
            sets_shape = function in _SELECTORS or (is_indexing and leaf.dtype == bool)
            is_constant = leaf.tracer is not self or (sets_shape and self.pin(leaf))
            return leaf.concrete if is_constant else leaf

        return _each(prepare, args, kwargs)

    def _with_weak_promotion(self, function: Any, args: Any) -> Any:
        """Make each changing Python number an array, of the dtype that NumPy would give it."""
        data = [x if is_python_number(x) else np.asarray(x).dtype for x in map(_concrete, args)]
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
        return [self._as_dtype(x, dtype) if _is_weak(x) else x for x, dtype in pairs]

    def _as_dtype(self, number: Any, dtype: Any) -> Any:
        if type(number) is not Traced:
            return number.as_array(dtype)
        return Traced(number.tracer, number.value, np.asarray(number.concrete)).astype(
            dtype, copy=False
        )

    def _must_raise(self) -> bool:
        """Whether `np.errstate` asks for more than a warning, which only NumPy can give."""
        if (settings := ERROR_SETTINGS.get()) is not self._settings:
            self._settings, self._errors = settings, np.geterr()
        return not {"ignore", "warn"}.issuperset(self._errors.values())

    def dense(self, value: Value) -> Value:
        """`value` in memory of its own, which no caller holds."""
        if value.kind != "view" and not value.is_argument:
            return value
        if value.size and instructions.is_storable(value.dtype):
            return instructions.copy(self.program, value)
        example = Traced(self, value, np.empty(value.shape, value.dtype))
        return self.record_call("copy", np.copy, (example,), {}, example.concrete).value

    # Steps that run in Python

    def _numpy_call(self, function: Any, args: Any, kwargs: Any, result: Any) -> Any:
        owner, name = getattr(function, "__self__", None), function.__name__.strip("_")
        name = f"{owner.__name__}.{name}" if isinstance(owner, np.ufunc) else name
        if type(result) in (bool, int, float):  # as from np.allclose
            as_array = lambda *args, **kwargs: np.asarray(function(*args, **kwargs))  # noqa: E731
            value = self.record_call(name, as_array, args, kwargs, np.asarray(result)).value
            return Traced(self, value, result)
        if not all(map(is_array, leaves(result))):
            message = f"{name} does not return arrays, so it cannot be compiled. Call it outside."
            args, kwargs = _each(lambda leaf: self.known(leaf, message), args, kwargs)
            return function(*args, **kwargs)
        self.calls_back |= any(
            callable(x) and not isinstance(x, type) for x in leaves((args, kwargs))
        )
        traced = self.record_call(name, function, args, kwargs, result)
        for position, leaf in enumerate(leaves(traced)):
            if leaf.concrete.base is not None:
                _note_view(
                    leaf, function if leaf is traced else _part(function, position), args, kwargs
                )
        return traced

    def record_call(
        self,
        name: str,
        function: Any,
        args: Any,
        kwargs: Any,
        result: Any,
        is_repeatable: bool = True,
    ) -> Any:
        operands = []

        def placeholder(leaf: Any) -> Any:
            if type(leaf) is Traced:
                operands.append(leaf.value)
                return Slot(type(leaf.concrete))
            return leaf.copy() if isinstance(leaf, np.ndarray) else leaf

        arguments = map_leaves(placeholder, (args, kwargs))
        is_special = self._must_raise() or self._settings is not self._outer_settings
        errors = self._errors if is_special else None
        specs = describe(leaves(result))
        detail = Call(name, function, arguments, specs, user_line(), errors, is_repeatable)
        call = self.program.add("call", (), bool, operands, detail)
        positions = itertools.count()

        def stand_in(leaf: Any) -> Any:
            if not is_array(leaf):
                return leaf
            value = self.program.add("result", leaf.shape, leaf.dtype, [call], next(positions))
            return Traced(self, value, leaf)

        return map_leaves(stand_in, result)


@contextmanager
def paused() -> Iterator[None]:
    """For code that will run again in Python on every call, and so needs no recording."""
    tracer, context.tracer = context.tracer, None
    try:
        yield
    finally:
        context.tracer = tracer


def call_on_data(function: Any, args: Any, kwargs: Any) -> Any:
    if type(function) is np.ufunc and not kwargs:  # the commonest case, and it writes to nothing
        return function(*_each(_concrete, args, kwargs)[0])
    args, kwargs = _each(lambda x: _read_only(x.concrete) if type(x) is Traced else x, args, kwargs)
    with paused():
        return function(*args, **kwargs)


def _each(function: Callable[[Any], Any], args: Any, kwargs: Any) -> tuple[Any, Any]:
    """The same as `map_leaves`, but quicker for the usual arguments."""
    mapped = [function(x) if type(x) is Traced else map_leaves(function, x) for x in args]
    return mapped, kwargs and map_leaves(function, kwargs)


def _value(leaf: Any) -> Any:
    return leaf.value if type(leaf) is Traced else leaf


def _concrete(leaf: Any) -> Any:
    if type(leaf) is Traced:
        leaf.value  # noqa: B018 (a captured array now counts as used)
        return leaf.concrete
    return leaf.concrete if issubclass(type(leaf), Number) else leaf


def _is_of(trace: Trace, leaf: Any) -> bool:
    return leaf.tracer is trace if type(leaf) is Traced else issubclass(type(leaf), Proxy)


def _is_weak(leaf: Any) -> bool:
    return (
        is_python_number(leaf.concrete) if type(leaf) is Traced else issubclass(type(leaf), Number)
    )


def _read_only(data: Any) -> Any:
    """A write that we did not record would be missing from the runs."""
    if isinstance(data, np.ndarray):
        data = data.view()
        data.setflags(write=False)
    return data


def _note_view(result: Traced, function: Any, args: Any, kwargs: Any) -> None:
    for operand in leaves((args, kwargs)):
        if type(operand) is Traced and np.may_share_memory(result.concrete, operand.concrete):
            if operand is args[0]:
                result.become_view(function, args, kwargs)
            else:
                result.is_locked = operand.is_locked = True
            return


def _part(function: Any, position: int) -> Callable[..., Any]:
    return lambda *args, **kwargs: leaves(function(*args, **kwargs))[position]
