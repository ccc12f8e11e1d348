"""What the engine and the transforms see of a trace, as `context.trace`."""

from collections.abc import Callable
from functools import partial
from typing import Any

from autonn.compiler.frontend.hosts import Hosts
from autonn.compiler.frontend.loops import Loops
from autonn.compiler.frontend.ops import Ops
from autonn.compiler.frontend.tracers import Function
from autonn.compiler.frontend.watcher import Watcher
from autonn.compiler.program import Program
from autonn.core.op import Op


class Hooks:
    def __init__(self, watcher: Watcher, compile: Callable[[Program], Any]) -> None:
        self.watcher, self.trace = watcher, watcher.trace
        self.hosts = Hosts(watcher)
        self.ops = Ops(watcher, self.hosts)
        self.host_input = self.hosts.call
        self.loop = Loops(watcher.state, self.hosts, compile).record

    @property
    def has_given_up(self) -> bool:
        return not self.trace.is_recording()

    def through(self, op: Op, function: Function) -> Function:
        """An op's forward function or one of its rules, made to run under this trace."""
        return partial(self.ops.call, op, function) if self.trace.is_recording() else function

    def varies(self, array: Any) -> bool:
        """Whether `array` depends on the inputs of the innermost loop."""
        return self.trace.is_live(array) and array.depth == len(self.trace.programs) - 1
