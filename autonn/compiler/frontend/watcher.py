"""Watching the function run, as a debugger does, to find what it reads before it reads it.

Python calls the watcher before each line. The first time, the watcher hands the names on that line
to `State`. So a line that never runs, such as a `print` under `if verbose`, does not matter.
"""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from types import CodeType, FrameType
from typing import Any

from autonn.compiler.errors import Line
from autonn.compiler.frontend.libraries import DRAWING, Role, is_installed, is_standard, role_of
from autonn.compiler.frontend.mentions import Mentions, mentions_of
from autonn.compiler.frontend.places import Place
from autonn.compiler.frontend.state import ANY_FIELD, ANY_NAME, Members, State
from autonn.core.op import Op
from autonn.core.tensor import Tensor

Hook = Callable[[FrameType, str, Any], Any]

_NEW_OP, _BACKWARD = Op.__init__.__code__, Tensor.backward.__code__


class Watcher:
    """`on_call` is the hook for `sys.settrace`."""

    def __init__(self, state: State) -> None:
        self.state, self.trace = state, state.trace
        self._assigned: dict[str, Line | None] = {}  # the names that the code may assign to
        self.compares_identity = self.retains_graph = False
        self.on_plain_line: Callable[[], None] | None = None  # for after the trace has given up
        self.new_ops: set[Op] = set()
        self._trusted: dict[int, CodeType] = {}  # by id, the code that is of no interest
        self._callers: list[Line | None] = []  # the lines to come back to
        self._aside = ExitStack()
        self.trace.hook = self.on_call

    def on_call(self, frame: FrameType, event: str, argument: object) -> Hook | None:
        code = frame.f_code
        if id(code) in self._trusted:  # as nearly all calls are
            return None
        namespace = frame.f_globals
        role = role_of(namespace)
        if role is Role.ENGINE or role is Role.NUMERICAL:
            self._on_trusted_call(frame)
            return None
        if not self.trace.is_recording():
            return None
        if role is Role.FOLLOWED:
            return self._follow(frame)
        if role is Role.FRAMEWORK:
            self.trace.attempt(self._scan_framework, code, namespace["__name__"])
        elif role is Role.ASIDE:
            self._aside.enter_context(self.trace.suspended())
            frame.f_trace_lines = False
            return self._until_return
        else:
            cause = f"calls {code.co_name} of {namespace['__name__']}"
            self.trace.cannot_record(cause, "Do that outside the function")
        return None

    def _on_trusted_call(self, frame: FrameType) -> None:
        code = frame.f_code
        if code is _NEW_OP:
            self.new_ops.add(frame.f_locals["self"])
        elif code is _BACKWARD:
            self.retains_graph |= bool(frame.f_locals["retain_graph"])
        elif code.co_name in DRAWING:
            self.trace.cannot_record("draws random numbers with SciPy", "Use an.rand or an.randn")
        else:
            self._trusted[id(code)] = code

    def give_up_if_assigned(self) -> bool:
        """Give up if the function has changed what it reads. Returns whether anybody has."""
        changes = self.state.changes()
        for change in changes:
            name, path = self._described(change)
            if name is None or name in self._assigned or self.state.is_mentioned(ANY_NAME):
                self.trace.line = self._assigned.get(str(name)) or change.line
                remedy = "Make that change outside the function, or keep the state in a tensor"
                self.trace.give_up(f"changes {path}", remedy)
        return bool(changes)

    def _described(self, change: Place | Members) -> tuple[str | None, str]:
        """The name that code must mention to make this change, if there is one, and its path."""
        if isinstance(change, Place):
            found = self.state.collections.get(id(change.holder))
            is_item = found and not found.is_namespace
            return None if is_item else change.path.rpartition(".")[2], change.path
        names: Any = change.is_namespace and {*change.holder} ^ {*change.members}
        return (name := min(names), f"{change.path}.{name}") if names else (None, change.path)

    def _until_return(self, frame: FrameType, event: str, argument: object) -> Hook:
        if event == "return":
            self._aside.close()
        return self._until_return

    def _scan_framework(self, code: CodeType, module: str) -> None:
        if id(code) in self.state.scanned:
            return
        self.state.scanned[id(code)] = code
        names = [
            *code.co_names,
            *(x for x in code.co_consts if type(x) is str and x.isidentifier()),
        ]
        self.state.mention(names, by_framework=True)
        for name in names:
            self._assigned.setdefault(name, None)
        if module == "copy":
            self.state.mention([ANY_NAME])
        elif module == "dataclasses" and "getattr" in code.co_names:
            self.state.mention([ANY_FIELD])
        self.state.follow()

    def _follow(self, frame: FrameType) -> Hook | None:
        code = frame.f_code
        if code not in self.state.codes:  # so we know neither its closure nor its defaults
            is_generated = code.co_filename == "<string>" and "__name__" not in frame.f_globals
            if not (is_standard(frame.f_globals) or is_generated):  # or a library is using it
                cause = f"comes to {code.co_name} in a way that cannot be checked"
                self.trace.cannot_record(cause, "Call it by its name")
            return None
        self._callers.append(self.trace.line)
        return self._on_event

    def _on_event(self, frame: FrameType, event: str, argument: object) -> Hook:
        if event == "return":
            self.trace.line = self._callers.pop()
        elif event == "line" and self.trace.is_recording():
            self._on_line(frame)
        if self.on_plain_line:
            self.on_plain_line()
        return self._on_event

    def _on_line(self, frame: FrameType) -> None:
        trace, code, number = self.trace, frame.f_code, frame.f_lineno
        # The user knows the innermost line of their own code best.
        if len(self._callers) == 1 or not is_installed(code.co_filename):
            trace.line = Line(code.co_filename, number)
        trace.is_in_gradient &= trace.origin is not None
        key = id(code), number, id(frame.f_globals)
        if key not in self.state.scanned:
            self.state.scanned[key] = code
            self.state.codes.update({x: None for x in code.co_consts if type(x) is CodeType})
            line = mentions_of(code, code.co_filename).get(number, Mentions())
            trace.attempt(self._scan, line, frame)

    def _scan(self, line: Mentions, frame: FrameType) -> None:
        state = self.state
        self._assigned.update(dict.fromkeys(line.assigned, self.trace.line))
        self.compares_identity |= line.compares_identity or "is_" in line.attributes
        for name in line.globals:
            state.add_place(frame.f_globals, name, name)
            if name not in frame.f_globals:
                state.add_place(frame.f_builtins, name, name)
        for name in line.imports:
            if name not in sys.modules:
                self.trace.cannot_record(f"imports {name}", "Import it outside the function")
            for module in (name, name.partition(".")[0]):
                state.add(sys.modules.get(module), module)
        state.mention(line.attributes)
        state.follow()
