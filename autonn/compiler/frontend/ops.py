"""Recording an op's forward function or one of its rules: line by line, or else as one call.

Line by line, an op's NumPy calls become kernels like any others. If that meets an obstacle, such
as a branch or a library in C, only the op goes on as plain Python. The program then calls the whole
function between its kernels, so whatever that reads needs no guard.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from autonn.compiler.frontend import calls
from autonn.compiler.frontend.contents import real, replace_inside, replace_locals, walk
from autonn.compiler.frontend.hosts import Hosts
from autonn.compiler.frontend.journal import Entry, journal, name_of_call
from autonn.compiler.frontend.libraries import frames_inside, is_users
from autonn.compiler.frontend.places import Place, read, write
from autonn.compiler.frontend.source import is_immutable
from autonn.compiler.frontend.tracers import (
    Function,
    TracedArray,
    data_of,
    each,
    flattened,
    is_traced,
    takes_over,
)
from autonn.compiler.frontend.watcher import Watcher
from autonn.compiler.program import PRIMITIVES, Origin
from autonn.core.gradients import Sparse
from autonn.core.op import Op
from autonn.core.tensor import Tensor
from autonn.core.types import Params
from autonn.core.values import as_array


class Ops:
    """The ops of one trace."""

    def __init__(self, watcher: Watcher, hosts: Hosts) -> None:
        self.state, self.trace = watcher.state, watcher.trace
        self._new_ops, self._hosts = watcher.new_ops, hosts
        self.whole: set[Op] = set()  # the user's ops that the program calls in Python
        self._built_in: dict[int, tuple[Function, bool]] = {}  # by id

    def call(self, op: Op, function: Function, /, *args: Any, **params: Any) -> Any:
        if op not in self._new_ops and id(op) not in self.state.reached:
            self.state.add(op, op.name)
            self.state.follow()
        if self._is_built_in(function) and (not params or self.trace.unwatched(_is_data, params)):
            return self.trace.unwatched(self._with_origin, op, function, args, params, True)
        # A later call can use this very function only if it holds nothing of this call.
        is_older = op not in self._new_ops or id(function) in self.state.reached
        may_run_whole = is_users(function) and (is_older or _holds_nothing(function))
        return self._with_origin(op, function, args, params, may_run_whole)

    def _is_built_in(self, function: Function) -> bool:
        """Whether this runs none of the user's code, and holds no data of this call."""
        if id(function) not in self._built_in:
            is_built_in = not (is_users(function) or any(map(_is_foreign, walk([function]))))
            self._built_in[id(function)] = function, is_built_in
        return self._built_in[id(function)][1]

    def _with_origin(
        self, op: Op, function: Function, args: Any, params: Params, may_run_whole: bool
    ) -> Any:
        """The instructions of an op say that they come from it, and not from an op inside it."""
        trace, is_forward, outer = self.trace, function is op.forward, self.trace.origin
        trace.is_in_gradient |= not is_forward
        trace.count_op()
        origin = trace.origin = outer or Origin(trace.line, op, is_gradient=not is_forward)
        try:
            if is_forward and not outer:
                origin.operands, origin.params = each(trace.operand, (tuple(args), params))
            result = self._record(op, function, args, params, may_run_whole)
            if is_forward and not outer:
                origin.results = tuple(map(trace.operand, flattened(result)))
            return result
        finally:
            trace.origin = outer

    def _record(
        self, op: Op, function: Function, args: Any, params: Params, may_run_whole: bool
    ) -> Any:
        trace = self.trace
        if type(function) is np.ufunc or any(function is known for known in PRIMITIVES):
            return trace.apply(function, args, params)
        if function is op.forward and any(map(is_traced, args)):
            # It may write traced data into a copy of a constant operand.
            args = [TracedArray(trace, x) if type(x) is np.ndarray else x for x in args]
        if trace.skip_op or not may_run_whole or any(map(takes_over, args)):
            return function(*args, **params)
        mark, draws = self.state.mark(), self._hosts.count
        with self._skippable(mark):
            result = self._run(op, function, args, params, mark)
            if not trace.is_skipping_op:
                return result
        is_in_loop = len(trace.programs) > 1 and is_users(function)
        if self._hosts.count != draws or is_in_loop or self.state.changes():
            cause = f"uses {op}, which cannot be traced, with draws, assignments or an.scan"
            trace.give_up(cause, "Write the op in NumPy functions, with no branch")
        result = each(data_of, result)
        return (
            self._record_whole(op, function, args, params, result)
            if trace.is_recording()
            else result
        )

    def _run(self, op: Op, function: Function, args: Any, params: Params, mark: list[int]) -> Any:
        """Run the function once. It may stop being recorded at any point."""
        trace, name = self.trace, name_of_call(op, function)
        skip = partial(trace.cannot_record, "", "")
        # A forward function that runs whole may leave something for its rules, so they do too.
        if op in self.whole or journal.has_next(name):
            skip()
            return journal.call(name, function, *each(data_of, args), **each(data_of, params))
        try:
            result = function(*args, **params)
        except (TypeError, AttributeError):
            if is_users(function) or not trace.is_recording():
                raise
            skip()  # a built-in op may need real arrays, and it does no harm to start it again
            return function(*each(data_of, args), **each(data_of, params))
        if not self._is_built_in(function):
            if trace.is_recording() and self.state.changes(mark):
                skip()
            if trace.is_skipping_op:
                journal.done.append(Entry(name, each(data_of, result), None))
        return result

    def _record_whole(
        self, op: Op, function: Function, args: Any, params: Params, result: Any
    ) -> Any:
        name, is_joint, has_effects = (
            name_of_call(op, function),
            function is op.backward,
            is_users(function),
        )
        if has_effects:
            self.whole.add(op)
            function = partial(journal.call, name, function)

        def whole(*args: Any, **params: Any) -> object:
            return _as_arrays(function(*args, **params), is_joint)

        result = _as_arrays(result, is_joint)
        return calls.record(
            self.trace, whole, args, params, result, name=name, has_effects=has_effects
        )

    @contextmanager
    def _skippable(self, mark: list[int]) -> Iterator[None]:
        """Inside, an obstacle ends the recording of this op alone, and gives it real data."""
        trace, state = self.trace, self.state
        withdrawn: list[Place] = []

        def skip() -> None:
            trace.is_skipping_op = True
            for change in state.changes(mark):
                replace_inside(change.holder, real)
            state.rewind(mark)
            for place in state.places.values():
                if place.shown is not place.original and place.is_untouched():
                    write(place.holder, place.key, place.original)
                    withdrawn.append(place)
            for frame in frames_inside(Ops._run):
                replace_locals(frame, real)

        try:
            trace.skip_op = skip
            yield
        except Exception as error:
            trace.skip_op, trace.is_skipping_op = None, False
            cause = f"catches a {type(error).__name__} from an op"
            trace.give_up(cause, "Catch it outside, or test with `if`", is_urgent=False)
            raise
        finally:
            trace.skip_op, trace.is_skipping_op = None, False
            for place in withdrawn:
                if read(place.holder, place.key) is place.original:
                    write(place.holder, place.key, place.shown)


def _holds_nothing(function: Function) -> bool:
    if type(function) is not FunctionType:
        return False
    return not (function.__closure__ or function.__defaults__ or function.__kwdefaults__)


def _is_data(params: Params) -> bool:
    """Unlike the body of a loop, say, which may hold the user's ops."""
    found = flattened(params)
    return all(is_immutable(x) or is_traced(x) or type(x) in (np.ndarray, type) for x in found)


def _is_foreign(thing: object) -> bool:
    is_users_function = type(thing) is FunctionType and is_users(thing)
    return is_users_function or is_traced(thing) or isinstance(thing, Tensor)


def _as_arrays(result: Any, is_joint: bool = False) -> object:
    """What an op's function returned, with arrays of their own in place of numbers and lists."""
    if result is None or type(result) is Sparse:
        return result
    if isinstance(result, tuple) or (type(result) is list and is_joint):
        return tuple(map(_as_arrays, result))
    return result if isinstance(result, np.generic) else np.array(as_array(result))
