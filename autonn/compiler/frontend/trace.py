"""A trace: the record of one call, which grows as the function computes with tracers.

The call is a real one. If the trace meets something that a program could not repeat, it gives up,
and the very same call goes on as plain Python.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import get_ident
from types import FunctionType, MethodType
from typing import Any, NamedTuple, TypeVar

import numpy as np

from autonn.compiler.errors import Line, Obstacle, TraceError
from autonn.compiler.frontend import calls, writes
from autonn.compiler.frontend.source import Source
from autonn.compiler.frontend.tracers import (
    UFUNCS,
    Function,
    Traced,
    TracedArray,
    TracedNumber,
    TracedScalar,
    data_of,
    each,
    flattened,
    is_traced,
    takes_over,
    tracer_type,
)
from autonn.compiler.program import PRIMITIVES, Origin, Program, Variable
from autonn.core.context import context
from autonn.core.trees import leaves
from autonn.core.types import Array, Params

Result = TypeVar("Result")

MOST_OPS = 20_000  # and NumPy calls outside ops; their gradients do not count

_KEEP_ARRAY = "Keep it a tensor or an array, or return it and use it outside"


class Input(NamedTuple):
    expression: str  # which gives it in each call
    data: Any  # in this one


class Trace:
    """`program` holds the NumPy calls, and `source` the Python that must run before them."""

    def __init__(self, on_obstacle: Callable[[Obstacle, bool], None]) -> None:
        self.program, self.source = Program(), Source()
        self.programs = [self.program]  # and then the bodies of the loops being recorded
        self.inputs: dict[Variable, Input] = {}
        self.data_for_loops: dict[Variable, Any] = {}  # that of the variables which they read
        self.lent: list[tuple[Array, Array]] = []  # the caller's arrays, each with a copy
        self.thread: int | None = get_ident()  # None while it is suspended, or over
        self.is_over = False
        self.ops = 0
        self.line: Line | None = None  # the user's line that is running
        self.origin: Origin | None = None  # of the op that is running
        self.is_in_gradient = False  # whether a backward pass has begun since that line did
        # An op that cannot be recorded line by line can often be recorded as one Python call.
        self.skip_op: Callable[[], None] | None = None  # if so, this stops recording inside it
        self.is_skipping_op = False
        self.depends_on_layout = False  # whether the order of the inputs in memory matters
        self.hook: Any = None  # the watcher's, for `sys.settrace`
        self._on_obstacle = on_obstacle

    def is_recording(self) -> bool:
        return self.thread == get_ident() and not self.is_skipping_op

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """Run code that is no part of the function, as if it were in another thread."""
        before = self.thread, context.trace
        try:
            self.thread = context.trace = None
            yield
        finally:
            if not self.is_over:  # after Ctrl-C, this may run at any later time
                self.thread, context.trace = before

    def unwatched(self, function: Function, /, *args: Any) -> Any:
        """Run code that calls none of the user's without the watcher, which triples its time."""
        if sys.gettrace() is not self.hook:
            return function(*args)
        try:
            sys.settrace(None)
            return function(*args)
        finally:
            sys.settrace(self.hook)

    def let_go(self) -> None:
        """A tracer that has escaped must not keep the whole call in memory."""
        self.inputs, self.data_for_loops, self.lent, self.source = {}, {}, [], Source()
        self._on_obstacle = lambda obstacle, is_urgent: None

    # Giving up

    def give_up(self, cause: str, remedy: str, is_urgent: bool = True) -> None:
        """End the trace. Without `is_urgent`, an error of the function's own takes precedence."""
        if self.thread == get_ident():
            self._on_obstacle(Obstacle(cause, remedy, self.line), is_urgent)

    def cannot_record(self, cause: str, remedy: str, is_urgent: bool = True) -> None:
        """Give up, or inside an op, only on recording that op line by line."""
        if not self.skip_op:
            self.give_up(cause, remedy, is_urgent)
        elif self.is_recording():
            self.skip_op()

    def attempt(self, function: Function, *args: Any) -> Any:
        """Look into the user's objects. A proxy may raise at that, or a thread change a dict."""
        try:
            return function(*args)
        except TraceError:
            raise
        except Exception as error:
            cause = f"uses something that raised {type(error).__name__}({error}) when looked into"
            return self.cannot_record(cause, "Use it outside the function")

    def count_op(self) -> None:
        self.ops += not (self.origin or self.is_in_gradient)
        if self.ops > MOST_OPS:
            remedy = "A Python loop is unrolled, so write a long one with an.scan"
            self.give_up(f"makes more than {MOST_OPS:,} ops", remedy)

    # Recording

    def apply(self, function: Function, args: Any, kwargs: Params) -> Any:
        """Make a NumPy call that has tracers among its arguments, and record it."""
        if not self.is_recording():
            return function(*each(self._own_data, args), **each(self._own_data, kwargs))
        is_simple = not kwargs and _SIMPLE.issuperset(map(type, args))
        if is_simple and type(function) is np.ufunc and function.nout == 1:
            return self.unwatched(calls.compute_ufunc, self, function, args)
        record = writes.write if writes.is_write(function, kwargs) else calls.compute
        if is_simple and type(function) not in (FunctionType, MethodType):  # SciPy's may draw
            return self.unwatched(record, self, function, args, kwargs)
        return record(self, function, args, kwargs)

    def operate(self, function: Function, operands: tuple[Any, ...]) -> Any:
        """Apply one of Python's operators."""
        if not self.is_recording():
            return self.apply(function, operands, {})
        kinds = set(map(type, operands))
        if TracedArray in kinds and kinds <= _SIMPLE and function is not operator.pow:
            return self.apply(UFUNCS[function], operands, {})
        if any(map(takes_over, operands)):
            return NotImplemented
        if not any(isinstance(x, np.ndarray) for x in operands):
            return calls.compute_number(self, function, operands)
        if function is operator.pow and type(operands[1]) is int and operands[1] == 2:
            return np.square(operands[0])  # as ndarray does, which gives booleans another dtype
        is_numeric = all(isinstance(x, _NUMERIC) for x in operands)
        return self.apply(UFUNCS[function] if is_numeric else function, operands, {})

    def call(self, function: Function, args: Any, kwargs: Params) -> Any:
        """Call `function` on the real data."""
        try:
            args, kwargs = each(data_of, args), kwargs and each(data_of, kwargs)
            if any(function is primitive for primitive in PRIMITIVES):
                with self.suspended():  # it may be made of ops, which are not to be recorded
                    return function(*args, **kwargs)
            return function(*args, **kwargs)
        except TypeError:  # every call that passes the guards has the same types
            raise
        except Exception as error:
            cause = f"catches a {type(error).__name__} that depends on the data"
            self.cannot_record(cause, "Catch it outside, or test with `if`", is_urgent=False)
            raise

    def _own_data(self, leaf: object) -> object:
        return leaf.concrete if is_traced(leaf) and leaf.owner is self else leaf

    def is_live(self, thing: Any) -> bool:
        """Whether this is a tracer whose data may be different in another call."""
        if not (issubclass(type(thing), Traced) and thing.owner is self):
            return False
        if type(thing) is TracedArray and thing.view_of and thing.version != thing.root.version:
            _, root, function, args, kwargs, position = thing.view_of
            fresh = leaves(calls.compute(self, function, args, kwargs))[position]
            thing.variable, thing.depth = fresh.variable, fresh.depth
            thing.is_steady, thing.version = fresh.is_steady, root.version
        return thing.variable is not None or thing.expression is not None

    def operand(self, thing: Any) -> Any:
        """How the program knows `thing`: by a variable, or as constant data."""
        if not self.is_live(thing):
            return data_of(thing)
        variable = thing.variable or self.add_input(thing, thing.expression)
        if len(self.programs) > 1:
            self.data_for_loops[variable] = thing.concrete
        return variable

    def variable(self, thing: Any) -> Variable:
        """The same, with a variable even for a constant."""
        return self.operand(thing) if self.is_live(thing) else self.program.constant(data_of(thing))

    def new_tracer(self, data: object, variable: Variable, depth: int) -> Traced:
        tracer = (tracer_type(data) or TracedNumber)(self, data, variable)
        tracer.depth = depth
        return tracer

    def add_input(self, tracer: Traced, expression: str, is_frozen: bool = False) -> Variable:
        tracer.variable = self.program.input(tracer.concrete, is_frozen)
        self.inputs[tracer.variable] = Input(expression, tracer.concrete)
        return tracer.variable

    def program_at(self, depth: int) -> Program:
        """The program inside so many loops, ready for an instruction."""
        program = self.programs[depth]
        program.origin = self.origin or Origin(self.line)
        return program

    # When Python needs the data itself. A guard then checks that each call would get the same.

    def branch(self, tracer: Traced) -> bool:
        outcome = bool(tracer.concrete)
        if self.is_recording() and self.is_live(tracer):
            self.guard(tracer, outcome, self.other_branch())
        return outcome

    def other_branch(self) -> str:
        return f"the branch{self._at_line()} went the other way"

    def guard(self, condition: Traced, outcome: bool, reason: str) -> None:
        if calls.is_early(condition):
            self.source.guard(f"{'' if outcome else 'not '}{condition.expression}", reason)
        elif condition.depth or self.skip_op:
            self.cannot_record("branches on a value inside an.scan", "Choose with np.where")
        else:
            self.program_at(0).guard(self.operand(condition), outcome, reason)

    def convert(self, tracer: Traced, function: Callable[[Any], Result]) -> Result:
        """`function(tracer)`, where that must be a real Python number."""
        if not (self.is_recording() and self.is_live(tracer)):
            return function(tracer.concrete)
        number: Result = self.call(function, (tracer,), {})
        reason = f"a number that Python needs{self._at_line()} changed"
        if calls.is_early(tracer):
            converted = f"{self.source.refer(function)}({tracer.expression})"
            self.source.guard_same(converted, number, reason)
        elif np.result_type(tracer.concrete).kind in "iub":
            self._guard_call(np.equal, tracer, reason)
        else:
            self.lend(tracer, "turns traced data into a Python number")
        return number

    def text(self, tracer: Traced, show: Callable[[Any], str]) -> str:
        if self.is_recording() and self.is_live(tracer) and not tracer.is_steady:
            self.cannot_record("makes text of traced data", _KEEP_ARRAY, is_urgent=False)
            return show(tracer.concrete)
        return show(self.lend(tracer))

    def lend(self, tracer: Traced, cause: str = "turns traced data into a plain array") -> Any:
        """The data, for code that is not traced. The tracer becomes a constant: we specialise."""
        if not self.is_recording():
            return tracer.concrete
        if type(tracer) is TracedArray and tracer.view_of:
            for operand in filter(is_traced, flattened(tracer.view_of[3:5])):
                self.lend(operand, cause)
        elif self.is_live(tracer):
            self._specialise(tracer, cause)
        if type(tracer) is TracedArray:
            tracer.root.is_lent = True
            tracer.root.version += 1
        return tracer.concrete

    def _specialise(self, tracer: Traced, cause: str) -> None:
        data, reason = tracer.concrete, f"data that Python needs{self._at_line()} changed"
        if not (tracer.is_steady or isinstance(data, int | np.integer | np.bool)):
            self.cannot_record(cause, _KEEP_ARRAY)
        elif isinstance(tracer, TracedNumber) and tracer.expression:
            self.source.guard_same(tracer.expression, data, reason)
        else:
            self._guard_call(holds_same, tracer, reason)
        if self.is_recording():
            if type(tracer) is TracedArray and tracer.is_callers:
                self.lent.append((data, data.copy()))
            tracer.variable = tracer.expression = None

    def _guard_call(self, compare: Function, tracer: Traced, reason: str) -> None:
        known = np.array(tracer.concrete)
        if tracer.expression:
            refer = self.source.refer
            self.source.guard(f"{refer(compare)}({tracer.expression}, {refer(known)})", reason)
        else:
            outcome = compare(tracer.concrete, known)
            self.guard(calls.record(self, compare, (tracer, known), {}, outcome), True, reason)

    def _at_line(self) -> str:
        return f" at line {self.line.number}" if self.line else ""


_SIMPLE = frozenset([TracedArray, TracedScalar, np.ndarray, int, float])
_NUMERIC = (np.ndarray, np.number, np.bool, int, float, complex)


def holds_same(array: Array, known: Array) -> np.bool:
    found = np.asarray(array)
    is_alike = found.shape == known.shape and found.dtype == known.dtype
    return np.bool(is_alike and found.tobytes() == known.tobytes())
