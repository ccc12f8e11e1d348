"""Recording: the function runs once, on stand-ins that compute as usual and take notes."""

import itertools
import operator
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from autonn.compiler.errors import TraceError, user_line
from autonn.compiler.kernels import primitives
from autonn.compiler.kernels.calls import ERROR_SETTINGS, Call, Slot, is_array
from autonn.compiler.kernels.instructions import copy, is_storable
from autonn.compiler.kernels.program import Program, Value
from autonn.compiler.origins import is_callback
from autonn.compiler.source import Source
from autonn.compiler.tracing import operands
from autonn.compiler.tracing.operands import each
from autonn.compiler.tracing.proxies import is_number, is_proxy, pinned
from autonn.compiler.tracing.traced import Traced
from autonn.core.context import context
from autonn.core.trees import leaves, map_leaves

LONGEST_TRACE = 120_000  # ops and NumPy calls; their gradients do not count

# These look at shapes and dtypes alone, which are the same in every run of a program.
_QUERIES = {np.shape, np.ndim, np.size, np.result_type, np.iscomplexobj, np.isrealobj}
_BLANKS = {np.zeros_like, np.ones_like, np.empty_like}
# The shapes of their results depend on the data, so captured data is better pinned.
_SELECTORS = {np.nonzero, np.flatnonzero, np.argwhere, np.unique, np.bincount}
_ELSEWHERE = (
    "A traced value was used in another thread, or in an op that did not get it as an operand. "
    "Pass it as an operand, in the thread that called the function."
)


class Trace:
    """The `program` so far, and the `source` of the checks that must pass before it may run."""

    def __init__(self) -> None:
        self.program, self.source = Program(), Source()
        self.is_over = False
        self.length = 0
        self.hook: Any = None  # the profile hook, which finds the state that the user's code reads
        # Both are kept, because NumPy or the function itself may swallow the exception.
        self.refusal: TraceError | None = None
        self.caught: TraceError | None = None
        self.callbacks: list[Any] = []  # functions that the runs will call in their turn
        self._captured: dict[Value, Any] = {}  # the inputs that may be pinned, with their data
        self._pinned: set[Value] = set()
        self._maps: dict[Any, Value] = {}  # by layout, see `_map_again`
        self._outer_settings = self._settings = ERROR_SETTINGS.get()
        self._errors = np.geterr()

    def refuse(self, message: str) -> NoReturn:
        self.refusal = self.refusal or TraceError(message + user_line())
        raise self.refusal

    def refuse_later(self, cause: str, remedy: str) -> None:
        """Refuse once the function has run. Raising inside a profile hook would switch it off."""
        message = f"The function {cause}, which a compiled call would not repeat. {remedy}."
        self.refusal = self.refusal or TraceError(message + user_line())

    def refuse_text(self) -> None:
        """Only if the function returns, since the text may be for an error of its own."""
        self.caught = self.caught or TraceError(
            "Text that shows a traced value cannot be compiled. Pass the value itself, as in "
            f"print('loss', loss), or return it and format it outside.{user_line()}"
        )

    # Inputs, and making constants of them

    def input(self, expression: str, data: Any) -> Traced:
        """A stand-in for the array that `expression` will give in each run."""
        data = data.concrete if type(data) is Traced else data  # left by a refused function
        dtype = data.dtype.newbyteorder("=")
        value = self.program.add("input", data.shape, dtype, (), expression)
        return Traced(self, value, data.astype(dtype, copy=False)).locked()

    def captured_input(self, array: Traced) -> Value:
        value = self.input(self.source.refer(array), array.concrete).value
        self._captured[value] = array.concrete
        return value

    def pin(self, array: Traced) -> bool:
        """If `array` comes from captured arrays alone, have those checked in each run."""
        if self.is_over or array.value in self._pinned:
            return True
        values, seen = [array.value], {array.value}
        for value in values:
            is_fresh = value.kind == "call" and not value.detail.is_repeatable
            if is_fresh or (value.kind == "input" and value not in self._captured):
                return False
            unseen = set(value.operands) - seen - self._pinned
            seen |= unseen
            values += unseen
        for value in values:
            if value.kind == "input":
                self.source.require_content(value.detail, self._captured[value], "a captured array")
        self._pinned |= seen
        return True

    def known(self, thing: Any, message: str) -> Any:
        """The data of a stand-in, which the program will check, or else a refusal."""
        if type(thing) is not Traced:
            return pinned(thing)
        if not thing.tracer.pin(thing):
            self.refuse(message)
        is_traced = context.trace is thing.tracer
        return operands.read_only(thing.concrete) if is_traced else thing.concrete

    # Recording

    def unobserved(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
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
        if context.trace is self:
            return self.unobserved(self._apply, function, args, kwargs)

        def data(leaf: Any) -> Any:
            is_ours = leaf.tracer is self if type(leaf) is Traced else is_proxy(leaf)
            return self.known(leaf, _ELSEWHERE) if is_ours else leaf

        args, kwargs = each(data, args, kwargs)
        return function(*args, **kwargs)

    def _apply(self, function: Any, args: Any, kwargs: Any) -> Any:
        if function in _QUERIES:
            args, kwargs = each(operands.data_of, args, kwargs)
            return function(*args, **kwargs)
        must_raise = self._must_raise()
        layout = None if kwargs or must_raise else operands.layout_of(function, args)
        if layout in self._maps:
            return self._map_again(function, args, self._maps[layout])
        given, (args, kwargs) = args, self.prepared(function, args, kwargs)
        values = each(operands.value_of, args, kwargs)
        result = self._computed(function, args, kwargs)
        if function in _BLANKS:
            return Traced(self, self.program.constant(result), result)
        if Traced not in map(type, args) and Traced not in map(type, leaves((args, kwargs))):
            return result
        value = None if must_raise else primitives.lower(self.program, function, result, *values)
        if value is None:
            return self._numpy_call(function, args, kwargs, result)
        if layout and _is_one_map(value, given):
            self._maps[layout] = value
        traced = Traced(self, value, result)
        operands.note_view(traced, function, args, kwargs)
        return traced

    def _map_again(self, ufunc: np.ufunc, args: Any, earlier: Value) -> Traced:
        """The usual call is one instruction, like an earlier one. This halves the time to trace."""
        result = ufunc(*[x.concrete if type(x) is Traced else x for x in args])
        pairs = zip(args, earlier.operands, strict=True)
        values = [x.value if type(x) is Traced else number for x, number in pairs]
        value = self.program.add("map", earlier.shape, earlier.dtype, values, earlier.detail)
        return Traced(self, value, result)

    def prepared(self, function: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
        """The arguments, with no stand-ins but arrays of this trace."""
        if function in (np.ravel, np.reshape) and any(
            type(leaf) is str and leaf in ("K", "A") for leaf in leaves((args, kwargs))
        ):
            self.refuse("A program has an order in memory of its own. Use order 'C' or 'F'.")
        if not kwargs and any(map(operands.is_weak, args)):
            args = operands.with_weak_promotion(function, args)

        def prepare(leaf: Any) -> Any:
            if is_number(leaf) and operands.is_data(leaf, function, args, kwargs):
                return Traced(self, leaf.as_array(None).value, leaf.concrete)
            if type(leaf) is not Traced:
                return pinned(leaf)
            is_mask = function is operator.getitem and leaf.dtype == bool
            sets_shape = is_mask or function in _SELECTORS
            return (
                leaf.concrete
                if leaf.tracer is not self or (sets_shape and self.pin(leaf))
                else leaf
            )

        return each(prepare, args, kwargs)

    def _computed(self, function: Any, args: Any, kwargs: Any) -> Any:
        try:
            return operands.call_on_data(function, args, kwargs)
        except Exception as error:
            self.caught = TraceError(
                f"The function caught a {type(error).__name__}, and a branch on an error cannot be "
                f"compiled. Catch it outside the function.{user_line()}"
            )
            raise

    def _must_raise(self) -> bool:
        """Whether `np.errstate` asks for more than a warning, which only NumPy can give."""
        if (settings := ERROR_SETTINGS.get()) is not self._settings:
            self._settings, self._errors = settings, np.geterr()
        return not {"ignore", "warn"}.issuperset(self._errors.values())

    def with_error_settings(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function`, for the runs to call under what `np.errstate` has set at this point."""
        is_special = self._must_raise() or self._settings is not self._outer_settings
        return np.errstate(**self._errors)(function) if is_special else function

    def dense(self, value: Value) -> Value:
        """`value` in memory of its own, which no caller holds."""
        if value.kind != "view" and not value.is_argument:
            return value
        if value.size and is_storable(value.dtype):
            return copy(self.program, value)
        example = Traced(self, value, np.empty(value.shape, value.dtype))
        return self.record_call("copy", np.copy, ((example,), {}), example.concrete).value

    # Steps that run in Python

    def _numpy_call(self, function: Any, args: Any, kwargs: Any, result: Any) -> Any:
        owner, name = getattr(function, "__self__", None), function.__name__.strip("_")
        name = f"{owner.__name__}.{name}" if isinstance(owner, np.ufunc) else name
        if type(result) in (bool, int, float):  # as from np.allclose
            array = self.record_call(
                name, _then(function, np.asarray), (args, kwargs), np.asarray(result)
            )
            return Traced(self, array.value, result)
        if not all(map(is_array, leaves(result))):
            message = f"{name} does not return arrays, so it cannot be compiled. Call it outside."
            args, kwargs = each(lambda leaf: self.known(leaf, message), args, kwargs)
            return function(*args, **kwargs)
        self.callbacks += [x for x in leaves((args, kwargs)) if is_callback(x)]
        traced = self.record_call(name, function, (args, kwargs), result)
        for position, leaf in enumerate(leaves(traced)):
            part = _then(_then(function, leaves), operator.itemgetter(position))
            operands.note_view(leaf, function if leaf is traced else part, args, kwargs)
        return traced

    def record_call(
        self, name: str, function: Any, arguments: Any, result: Any, is_repeatable: bool = True
    ) -> Any:
        """Have each run call `function`. `result` is what it gave for these (args, kwargs)."""
        values, positions = [], itertools.count()

        def placeholder(leaf: Any) -> Any:
            if type(leaf) is Traced:
                values.append(leaf.value)
                return Slot(type(leaf.concrete))
            return leaf.copy() if isinstance(leaf, np.ndarray) else leaf

        def stand_in(leaf: Any) -> Any:
            if not is_array(leaf):
                return leaf
            value = self.program.add("result", leaf.shape, leaf.dtype, [call], next(positions))
            return Traced(self, value, leaf)

        arguments = map_leaves(placeholder, arguments)
        detail = Call(name, self.with_error_settings(function), arguments, result, is_repeatable)
        call = self.program.add("call", (), bool, values, detail)
        return map_leaves(stand_in, result)


def _is_one_map(value: Value, args: Any) -> bool:
    """Whether `value` is an elementwise function of these very arrays and numbers."""
    arrays = [x.value for x in args if type(x) is Traced]
    is_ambiguous = len(set(arrays)) < len(arrays) or any(array.is_literal for array in arrays)
    if is_ambiguous or value.kind != "map" or len(value.operands) != len(args):
        return False
    pairs = zip(args, value.operands, strict=True)
    return all(x.value is used if type(x) is Traced else used.is_literal for x, used in pairs)


def _then(first: Callable[..., Any], second: Callable[[Any], Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: second(first(*args, **kwargs))
