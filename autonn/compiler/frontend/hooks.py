"""What the engine sees of a trace, as `context.trace`: hooks for ops, host inputs and loops."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from autonn.compiler.frontend import calls, loops
from autonn.compiler.frontend.contents import real, replace_inside, replace_locals, walk
from autonn.compiler.frontend.hosts import Hosts
from autonn.compiler.frontend.journal import Entry, journal, name_of_call
from autonn.compiler.frontend.libraries import Role, frames_inside, role_of_object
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
from autonn.compiler.program import PRIMITIVES, Origin, Program
from autonn.core.gradients import Sparse
from autonn.core.op import Op
from autonn.core.tensor import Tensor
from autonn.core.trees import map_leaves
from autonn.core.types import Params
from autonn.core.values import as_array


class Hooks:
    def __init__(self, watcher: Watcher, compile_loop: Callable[[Program], Any]) -> None:
        self.watcher, self.state, self.trace = watcher, watcher.state, watcher.trace
        self.hosts = Hosts(watcher)
        self.compile_loop = compile_loop
        self.whole_ops: set[Op] = set()  # the user's ops that a program calls in Python
        self.unrepeatable_ops: set[Op] = set()  # those that may give another result next time
        self._built_in: dict[int, tuple[Function, bool]] = {}

    @property
    def has_given_up(self) -> bool:
        return not self.trace.is_recording()

    def through(self, op: Op, function: Function) -> Function:
        """An op's forward function or one of its rules, made to run under this trace."""
        return partial(self._call_op, op, function) if self.trace.is_recording() else function

    def host_input(self, function: Function, args: tuple[Any, ...]) -> Any:
        if self.trace.origin and self.trace.origin.op:
            self.unrepeatable_ops.add(self.trace.origin.op)
        return self.hosts.call(function, args)

    def loop(self, body: Function, carry: Any, xs: Any, length: int, reverse: bool) -> Any:
        """Record a loop, and return its last carry and stacked results. None if it cannot be."""
        return loops.record_loop(self, body, carry, xs, length, reverse)

    def varies(self, array: object) -> bool:
        """Whether `array` depends on the inputs of the innermost loop."""
        is_live = self.trace.is_live(array)
        return is_live and array.depth == len(self.trace.programs) - 1  # type: ignore[attr-defined]

    # Ops

    def _call_op(self, op: Op, function: Function, /, *args: Any, **params: Any) -> Any:
        if self._is_built_in(function, params):
            return self.trace.unwatched(self._run_op, op, function, args, params, True)
        # A later call can use this very function only if it holds nothing of this call.
        holds_nothing = type(function) is FunctionType and not _held_by(function)
        is_reusable = holds_nothing or id(function) in self.state.reached or self._is_older(op)
        return self._run_op(op, function, args, params, is_reusable and is_users(function))

    def _is_built_in(self, function: Function, params: Params) -> bool:
        """Whether this runs none of the user's code, and holds no data of this call."""
        if id(function) not in self._built_in:
            is_own = not (is_users(function) or any(map(_belongs_to_call, walk([function]))))
            self._built_in[id(function)] = function, is_own
        is_known = self._built_in[id(function)][1]
        return is_known and (not params or self.trace.unwatched(_are_plain, params))

    def _is_older(self, op: Op) -> bool:
        return op not in self.watcher.new_ops

    def _run_op(self, op: Op, function: Function, args: Any, params: Params, may_skip: bool) -> Any:
        trace, is_forward, outer = self.trace, function is op.forward, self.trace.origin
        if id(op) not in self.state.reached and self._is_older(op):
            self.state.add(op, op.name)
            self.state.follow()
        trace.is_in_gradient |= not is_forward
        trace.count_op()
        if outer is None:
            operands = tuple(map(trace.operand, args)) if is_forward else ()
            known = each(trace.operand, params) if is_forward else {}
            trace.origin = Origin(trace.line, op, known, operands, not is_forward)
        try:
            result = self._record_op(op, function, args, params, may_skip)
            if outer is None and is_forward and trace.origin:
                trace.origin.results = tuple(map(trace.operand, flattened(result)))
            return result
        finally:
            trace.origin = outer

    def _record_op(
        self, op: Op, function: Function, args: Any, params: Params, may_skip: bool
    ) -> Any:
        """Line by line if that can be done, and otherwise as one call."""
        trace = self.trace
        if type(function) is np.ufunc or any(function is known for known in PRIMITIVES):
            return trace.apply(function, args, params)
        if function is op.forward and any(map(is_traced, args)):
            # It may write traced data into a copy of a constant operand.
            args = [TracedArray(trace, x) if type(x) is np.ndarray else x for x in args]
        if trace.skip_op or not may_skip or any(map(takes_over, args)):
            return function(*args, **params)
        name, by_user = name_of_call(op, function), is_users(function)
        is_joint = function is op.backward
        mark, draws = self.state.mark(), self.hosts.count
        with self._skippable(mark) as skip:
            # A forward function that runs whole may leave something for its rules.
            if op in self.whole_ops or journal.has_next(name):
                skip()
                result = journal.call(name, function, *each(data_of, args), **each(data_of, params))
            else:
                result = self._try_op(name, function, args, params, skip)
                if by_user and not trace.is_skipping_op and self.state.changes(mark):
                    skip()
                if not trace.is_skipping_op:
                    return result
                journal.done += [Entry(name, map_leaves(data_of, result), None)] * by_user
        if self.hosts.count != draws or (by_user and trace.programs[1:]) or self.state.changes():
            cause = f"uses {op}, which cannot be traced, with draws, assignments or an.scan"
            trace.give_up(cause, "Write the op in NumPy functions, with no branch")
        if not trace.is_recording():
            return map_leaves(data_of, result)
        if by_user:
            self.whole_ops.add(op)
            self.unrepeatable_ops.add(op)
            function = partial(journal.call, name, function)
        whole = partial(_as_arrays_after, function, is_joint)
        result = _as_arrays(map_leaves(data_of, result), is_joint)
        return calls.record(trace, whole, args, params, result, name=name, has_effects=by_user)

    def _try_op(self, name: str, function: Function, args: Any, params: Params, skip: Any) -> Any:
        try:
            return function(*args, **params)
        except (TypeError, AttributeError):
            if is_users(function) or not self.trace.is_recording():
                raise
        skip()  # a built-in op may need real arrays, and it does no harm to start it again
        return function(*each(data_of, args), **each(data_of, params))

    @contextmanager
    def _skippable(self, mark: list[int]) -> Iterator[Callable[[], None]]:
        """Inside, an obstacle only makes the op go on as plain Python. It then gets no guards."""
        trace, state = self.trace, self.state
        withdrawn: list[Place] = []

        def skip() -> None:
            trace.is_skipping_op = True
            for change in state.changes(mark):
                replace_inside(
                    change.holder if isinstance(change, Place) else change.collection, real
                )
            state.rewind(mark)
            for place in state.places.values():
                if place.shown is not place.original and place.is_untouched():
                    write(place.holder, place.key, place.original)
                    withdrawn.append(place)
            for frame in frames_inside(Hooks._record_op):
                replace_locals(frame, real)

        try:
            trace.skip_op = skip
            yield skip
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


def is_users(function: object) -> bool:
    """Whether calling this may run code that is not on the allow-list."""
    if type(function) is partial:
        return any(map(is_users, filter(callable, (function.func, *function.args))))
    function = getattr(function, "__func__", function)
    if (
        type(function) is FunctionType
        and hasattr(function, "__wrapped__")
        and is_users(function.__wrapped__)
    ):
        return True
    is_class = isinstance(function, type)
    return (
        not is_class
        and type(function) is not np.ufunc
        and role_of_object(function) is Role.FOLLOWED
    )


def _held_by(function: FunctionType) -> object:
    return function.__closure__ or function.__defaults__ or function.__kwdefaults__


def _are_plain(params: Params) -> bool:
    """Unlike the body of a loop, say, which may hold the user's ops."""
    return all(
        is_immutable(x) or is_traced(x) or type(x) in (np.ndarray, type) for x in flattened(params)
    )


def _belongs_to_call(thing: object) -> bool:
    is_function = type(thing) is FunctionType
    return is_traced(thing) or isinstance(thing, Tensor) or (is_function and is_users(thing))


def _as_arrays_after(function: Function, is_joint: bool, /, *args: Any, **params: Any) -> object:
    return _as_arrays(function(*args, **params), is_joint)


def _as_arrays(result: Any, is_joint: bool = False) -> object:
    """What an op's function returned, with arrays of their own in place of numbers and lists."""
    if result is None or type(result) is Sparse:
        return result
    if isinstance(result, tuple) or (type(result) is list and is_joint):
        return tuple(map(_as_arrays, result))
    return result if isinstance(result, np.generic) else np.array(as_array(result))
