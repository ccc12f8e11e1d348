"""The one call of a function that is traced: setting the trace up, and taking it down again."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from autonn.compiler.errors import Obstacle
from autonn.compiler.frontend.contents import replace_inside, replace_locals, walk
from autonn.compiler.frontend.hooks import Hooks
from autonn.compiler.frontend.inputs import History, Inputs
from autonn.compiler.frontend.libraries import first_line, frames_inside
from autonn.compiler.frontend.one_trace import one_trace
from autonn.compiler.frontend.places import Place, read, write
from autonn.compiler.frontend.results import CannotKeep, Results
from autonn.compiler.frontend.signals import handlers_inside
from autonn.compiler.frontend.state import Members
from autonn.compiler.frontend.tensors import Tensors
from autonn.compiler.frontend.trace import Trace, holds_same
from autonn.compiler.frontend.watcher import Watcher
from autonn.compiler.program import Program
from autonn.core.context import context
from autonn.core.helpers import collector_paused
from autonn.core.node import Node, next_serial
from autonn.core.tensor import Tensor
from autonn.ops import random


class TracedCall:
    """After `run`, either `results` describes a program, or the call has been a plain one.

    With `results`, the tensors are still as they were. Either the program changes them, or
    `keep_as_plain` does.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        history: History,
        compile_loop: Callable[[Program], Any],
        is_strict: bool,
    ) -> None:
        self.function, self.is_strict = function, is_strict
        self.name: str = getattr(function, "__name__", type(function).__name__)
        self.trace = Trace(self._on_obstacle)
        self.tensors = Tensors(self.trace)
        self.inputs = Inputs(self.trace, self.tensors, history)
        self.state = self.inputs.state
        self.watcher = Watcher(self.state)
        self.hooks = Hooks(self.watcher, compile_loop)
        self.obstacle: Obstacle | None = None
        self.results: Results | None = None
        self.returned: Any = None
        self._first_serial = next_serial()
        self._changes: list[Place | Members] = []
        self._cleanup = ExitStack()
        self._is_running = self._is_stopped = self.is_plain = False

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.trace.line = first_line(self.function)
        self.inputs.history.start_trace()
        random.get_state()  # the first use of the generator reads the system's entropy
        try:
            self._cleanup.enter_context(collector_paused())
            self._cleanup.enter_context(handlers_inside(self.trace.suspended))
            self._call(args, kwargs)
            if self.trace.is_recording():
                self.trace.attempt(self._finish)
            self.stop()
        except BaseException as error:
            self.returned = error
            self.keep_as_plain()
            raise
        if not self.results:
            self.keep_as_plain()

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        shown = self.trace.attempt(self._set_up, args, kwargs)
        if self.obstacle:  # it runs plain from the start
            self.keep_as_plain()
            self.returned = self.function(*args, **kwargs)
            return
        function, args, kwargs = shown
        context.trace, self._is_running, outer_hook = self.hooks, True, sys.gettrace()
        try:
            sys.settrace(self.trace.hook)
            self.returned = function(*args, **kwargs)
        finally:
            self._is_running, hook = False, sys.gettrace()
            if hook in (None, self.trace.hook):  # else a debugger has come
                sys.settrace(outer_hook)
        if hook is not self.trace.hook:  # Python drops a hook after a Ctrl-C inside it
            self.stop()

    def _set_up(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any, Any]:
        """The function and its arguments, as the trace will see them."""
        self.state.add(Tensor, "Tensor")
        self.state.follow()
        self.tensors.install()
        shown = (
            self.inputs.fixed(self.function, self.name),
            *self.inputs.bind_arguments(args, kwargs),
        )
        self.state.follow()
        return shown

    def _finish(self) -> None:
        """The function has returned. If it has left all else as it was, write its results."""
        self.hooks.hosts.check()
        self._check_state()
        if not self.trace.is_recording():
            return
        try:
            results = Results(self.returned, self.inputs, self.hooks)
        except CannotKeep as error:
            remedy = "Return tensors, arrays and numbers, alone or in containers and dataclasses"
            self.trace.give_up(f"returns a new {error}", remedy)
            return
        self.inputs.guard_identities(self.watcher.compares_identity)
        self.tensors.guard_identities(self.state.reached, self.state.is_mentioned("name"))
        self.results = results if self.trace.is_recording() else None

    def _check_state(self) -> None:
        trace = self.trace
        for nest in self.inputs.nests.values():
            if nest.is_changed():
                trace.give_up(f"changes {nest.given.path}", "Return a new one")
        if not all(holds_same(*pair) for pair in trace.lent):
            trace.give_up("has a library change a captured array", "Give it a copy")
        if trace.is_recording() and self.watcher.give_up_if_assigned():
            self.stop()  # it was another thread or a signal handler, so the next call may compile

    # Taking the trace down

    def _on_obstacle(self, obstacle: Obstacle, is_urgent: bool) -> None:
        self.obstacle = obstacle
        if self._is_running:
            self._go_on_plain()
        self.stop()
        if self.is_strict and is_urgent:
            raise obstacle.error(self.name)

    def stop(self) -> None:
        """Take out all that the trace has put into other objects. Ctrl-C may cut this short."""
        self.trace.thread, self.trace.is_over = None, True
        if context.trace is self.hooks:
            context.trace = None
        if not self._is_stopped:
            self.tensors.remove()
            for place in self.state.places.values():
                place.restore()
            self._cleanup.close()
            self._is_stopped = True

    def _go_on_plain(self) -> None:
        """Give the running function real data in place of its tracers."""
        if any(nest.shown is not nest.given.thing for nest in self.inputs.nests.values()):
            self.watcher.on_plain_line = self.inputs.copy_back  # a running line may hold a copy
        else:
            sys.settrace(None if sys.gettrace() is self.trace.hook else sys.gettrace())
            self.trace.hook = None
        self.stop()
        frames = list(frames_inside(TracedCall._call))
        self._make_real([x for frame in frames for x in frame.f_locals.values()])
        for frame in frames:
            replace_locals(frame, self.inputs.original_of)

    def keep_as_plain(self) -> None:
        """Let the traced call count as a plain one, whose result is `returned`."""
        self.stop()
        self._make_real([holder := [self.returned]])
        self.returned = holder[0]

    def let_go(self) -> None:
        """These form cycles, which would hold the call's data until the collector came by."""
        self.trace.let_go()
        for part in filter(None, (self.results, self.inputs, self.state, self.tensors.shadows)):
            (part if type(part) is dict else vars(part)).clear()
        self.tensors.outer_nodes.clear()

    def _make_real(self, things: list[object]) -> None:
        """Replace the tracers in `things`, and wherever else the function may have put them."""
        reached, replacement, was_plain = self.state.reached, self.inputs.original_of, self.is_plain

        def is_skipped(thing: object) -> bool:
            if issubclass(type(thing), Node):  # a long plain run has made many more of them
                return was_plain or getattr(thing, "serial", 0) < self._first_serial
            return id(thing) in reached

        self.inputs.copy_back()
        things = [thing for thing in things if id(thing) not in reached]
        if not was_plain:
            self.is_plain = True
            self.tensors.write_through()
            things += self.tensors.new_tensors()
            things += [shadow.fields for shadow in self.tensors.shadows.values()]
            self._changes = self.state.changes()
            one_trace.end()  # the rest of the call may take long, and may call compiled functions
        for change in self._changes:
            if isinstance(change, Members):
                things.append(change.holder)
            else:  # not its holder, which may be all of a module's globals
                things.append(content := read(change.holder, change.key))
                if replacement(content) is not content:
                    write(change.holder, change.key, replacement(content))
        for thing in list(walk(things, is_skipped)):
            replace_inside(thing, replacement)
