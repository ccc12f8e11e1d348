"""What `core` sees of a trace, as `context.trace`: its ops, and its inputs from Python."""

import gc
import sys
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from autonn.compiler.kernels import primitives
from autonn.compiler.kernels.calls import HostInput
from autonn.compiler.origins import is_callback, is_followed, is_users_code, slots_of
from autonn.compiler.source import is_immutable
from autonn.compiler.tracing.operands import call_on_data, paused
from autonn.compiler.tracing.places import Places, read, write
from autonn.compiler.tracing.proxies import is_number, is_stand_in, pinned
from autonn.compiler.tracing.trace import Trace
from autonn.compiler.tracing.traced import Traced
from autonn.core.op import Op
from autonn.core.tensor import Tensor
from autonn.core.trees import leaves, map_leaves
from autonn.core.values import Array, as_array
from autonn.ops import random

_FROM_DATA = "A seed, a rate or a shape cannot come from traced data. Pass a Python number."
_HOLDS_DATA = (
    "A function that runs in Python on every call, such as an op that cannot be traced, holds "
    "traced data in its closure. Pass that as an operand."
)


class OpTrace(Trace):
    """A trace that knows of ops, and of the Python state around the function."""

    def __init__(self) -> None:
        super().__init__()
        self.places = Places()
        self.captured: dict[int, Any] = {}  # by id, the objects that are older than the trace
        self.watch: Any = None  # has the state of an object checked
        self.original_of: Any = None  # gives the object behind a stand-in, and has that checked
        self.messages: list[tuple[Callable[..., Any], Any, Any]] = []  # calls of print and logging
        self.stdout, self.print_options = sys.stdout, np.get_printoptions()  # as they were outside
        self.hosts = 0
        self.passes_numbers = False  # to host inputs, which change from run to run
        self.new_ops: set[Op] = set()
        self.whole_ops: set[Op] = set()
        self.drawing_ops: set[Op] = set()  # whose forward takes an input from Python
        self._older_ops: set[Op] = set()
        self._changed_unread: list[tuple[Any, str]] = []  # by host inputs, in no known place
        self._undo: list[Callable[[], Any]] = []  # what the host inputs have done

    def through(self, op: Op, function: Callable[..., Any]) -> Callable[..., Any]:
        """An op's forward or rule: traced line by line if it can be, or else called as a whole."""
        if op not in self._older_ops and op not in self.new_ops:
            self._older_ops.add(op)
            self.watch(op, op.name)

        def traced(*args: Any, **kwargs: Any) -> Any:
            hosts = self.hosts
            result = self._run_op(op, function, args, kwargs)
            if self.hosts != hosts:
                self.drawing_ops.add(op)
            return result

        return traced

    def _run_op(self, op: Op, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if isinstance(function, Hashable) and function in primitives.PRIMITIVES:
            return self.apply(function, args, kwargs)
        # A forward that runs whole may leave something for its rules, so they must run too.
        if op not in self.whole_ops:
            before, printed = (self.refusal, self.caught), len(self.messages)
            with suppress(Exception):  # an error that real arrays cause too returns below
                run = self._observed if is_users_code(function) else self.unobserved
                result = run(function, *args, **kwargs)
                if (self.refusal, self.caught) == before:
                    return result
            self.refusal, self.caught = before
            del self.messages[printed:]
        return self._run_whole(op, function, args, kwargs)

    def _observed(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        before = sys.getprofile()
        sys.setprofile(self.hook)
        try:
            return function(*args, **kwargs)
        finally:
            sys.setprofile(before)

    def _run_whole(self, op: Op, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        def whole(*args: Any, **kwargs: Any) -> Array:
            result = function(*args, **kwargs)
            return result if hasattr(result, "_fields") else as_array(result)  # a rule's `Sparse`

        if function is op.forward:
            self.whole_ops.add(op)
        self.callbacks += filter(is_callback, leaves([op in self.new_ops and function, kwargs]))
        if is_users_code(function):  # even a float among its options may set a shape
            kwargs = map_leaves(pinned, kwargs)
        args, kwargs = self.prepared(whole, args, kwargs)
        with self.untraced(f"{op} runs as a whole"):
            result = call_on_data(whole, args, kwargs)
        name = op.name if function is op.forward else f"the gradient of {op.name}"
        return self.record_call(name, whole, (args, kwargs), result, not is_users_code(function))

    @contextmanager
    def untraced(self, reason: str | None = None, owner: Any = None) -> Iterator[None]:
        """For code that each run calls. It sees the real state, with the assignments so far.

        With a `reason`, it must not assign anything itself. `owner` is its `self`.
        """
        for place in self.places.newly_written():
            content = place.shown
            is_constant = all(is_immutable(x) or type(x) is np.ndarray for x in leaves(content))
            is_at_hand = is_constant or is_number(content) or id(content) in self.captured
            if place.holder is owner and not is_at_hand:  # a new schedule
                self.callbacks.append(content)
            if (is_at_hand and not place.owner) or place.holder is owner:
                self._record_host("assign", write, (place.holder, place.key, content), None)
        with self.places.withdrawn(), paused():
            yield
        for place in self.places.newly_written():
            if reason:
                self.refuse(f"{reason}, and changes {place.path}. Make that change outside it.")
            self.places.assigned.add(place.name)  # runs repeat it, so they must start alike
            self.source.require_same(place.expression(self.source), place.original, place.path)

    def host_input(self, function: Callable[..., Any], args: Any) -> Any:
        return self.unobserved(self._host_input, function, args)

    def _host_input(self, function: Callable[..., Any], args: Any) -> Any:
        args = tuple(x if is_number(x) else map_leaves(self._setting, x) for x in args)
        data = [x.concrete if is_number(x) else x for x in args]
        owner = data[0] if is_followed(type(data[0])) else None  # of a method
        if owner is not None and id(owner) not in self.captured:
            return function(*map(self._setting, args))  # it is made anew in each call
        first = self._draw(function, data) if owner is None else self._call_method(function, data)
        if first is not None:  # a number may have set its shape
            args = tuple(map(self._setting, args))
        return self._record_host(function.__name__.strip("_"), function, args, first)

    def _setting(self, leaf: Any) -> Any:
        return self.known(leaf, _FROM_DATA)

    def _draw(self, function: Callable[..., Any], args: list[Any]) -> Any:
        self._undo.append(partial(random.set_state, random.get_state()))
        with paused():
            return function(*args)

    def _call_method(self, method: Callable[..., Any], args: list[Any]) -> Any:
        """It keeps its state in slots, and may call the user's code, such as a schedule."""
        owner = args[0]
        unread = [name for name in slots_of(type(owner)) if (owner, name) not in self.places]
        before = {name: read(owner, name) for name in unread}
        with self.untraced(owner=owner):
            result = method(*args)
        for name, content in before.items():
            if read(owner, name) is not content:
                self._undo.append(partial(write, owner, name, content))
                self._changed_unread.append((owner, name))
        return result

    def _record_host(self, name: str, function: Callable[..., Any], args: Any, first: Any) -> Any:
        self.hosts += 1
        self.passes_numbers |= any(map(is_number, args))
        call = self.program.add("call", (), bool, (), HostInput(name, function, args, first))
        if first is None:
            return None
        value = self.program.add("result", np.shape(first), np.result_type(first), [call], 0)
        return Traced(self, value, first).locked()

    def finish(self) -> None:
        if any(slot in self.places for slot in self._changed_unread):
            self.refuse_later("reads an optimiser's state after changing it", "Read it outside")
        self._pin_callbacks()

    def _pin_callbacks(self) -> None:
        """Runs call these very functions, so whatever they hold of this call must be a constant."""
        things, seen = list(self.callbacks), set(self.captured)
        for thing in things:
            if id(thing) in seen or isinstance(thing, type | ModuleType):
                continue
            seen.add(id(thing))
            if isinstance(thing, Tensor) or is_stand_in(thing):
                self.known(thing._value if isinstance(thing, Tensor) else thing, _HOLDS_DATA)
            elif type(thing) is FunctionType:
                things += [thing.__closure__, thing.__defaults__, thing.__kwdefaults__]
            else:
                things += gc.get_referents(thing)

    def undo_host_inputs(self) -> None:
        while self._undo:
            self._undo.pop()()
