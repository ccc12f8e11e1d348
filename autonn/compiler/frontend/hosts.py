"""Host inputs: values that Python must supply afresh in every call, such as draws and rates.

A host input may change the library's generator, or the slots of its first argument, as when an
optimiser counts a step. A compiled call saves those first, and puts them back unless it finishes.
"""

from collections import deque
from functools import partial
from typing import Any

from autonn.compiler.frontend.places import read, slots_of
from autonn.compiler.frontend.source import Source, is_immutable
from autonn.compiler.frontend.tracers import Function, data_of, each, is_traced
from autonn.compiler.frontend.watcher import Watcher
from autonn.core.op import Op
from autonn.ops import random


class Hosts:
    """The host inputs of one trace."""

    def __init__(self, watcher: Watcher) -> None:
        self._watcher, self.state, self.trace = watcher, watcher.state, watcher.trace
        self.count = 0
        self.calls: list[FirstResults] = []
        self.draws = False
        self.drawing_ops: set[Op | None] = set()  # they may give another result next time
        self._slots: dict[tuple[int, str], tuple[object, str, object]] = {}  # as they were at first

    def call(self, function: Function, args: tuple[Any, ...]) -> Any:
        trace = self.trace
        self.count += 1
        self.drawing_ops.add(trace.origin.op if trace.origin else None)
        if not trace.is_recording():
            return function(*args)
        owner = None if not args or _is_setting(args[0]) else args[0]
        if owner is not None and id(owner) not in self.state.reached:
            return function(*args)  # it is made anew in each call, so this is an ordinary call
        args = each(lambda x: trace.lend(x) if is_traced(x) else x, args)
        if owner is None:
            self.draws = True
        else:
            self._save_slots(owner)
        if not trace.is_recording():
            return function(*args)
        call = FirstResults(function)
        with trace.suspended():
            result = call(*args)
        self.calls.append(call)
        depth = len(trace.programs) - 1
        variable = trace.program_at(depth).host_call(call, args, result)
        return variable and trace.new_tracer(result, variable, depth)

    def _save_slots(self, owner: object) -> None:
        if self.trace.programs[1:]:
            self.trace.give_up("steps an optimiser inside an.scan", "Use a Python loop")
        else:
            self._watcher.give_up_if_assigned()  # which a schedule could see
        for name in slots_of(type(owner)):
            self._slots.setdefault((id(owner), name), (owner, name, read(owner, name)))

    def check(self) -> None:
        """Guards run before the host inputs do, so they cannot guard what those change."""
        for key, (owner, name, content) in self._slots.items():
            if key in self.state.places and read(owner, name) is not content:
                cause = f"reads {self.state.places[key].path} and also changes it"
                self.trace.give_up(cause, "Read it outside the function")

    def saving_lines(self, source: Source) -> tuple[list[str], list[str]]:
        """The lines that save what the host inputs may change, and those that put it back."""
        save, undo = [], []
        if self.draws:
            save.append(f"generator = {source.refer(random.get_state)}()")
            undo.append(f"{source.refer(random.set_state)}(generator)")
        for owner, name, content in self._slots.values():
            if read(owner, name) is not content:
                saved, slot = source.variable("saved"), f"{source.refer(owner)}.{name}"
                save.append(f"{saved} = {slot}")
                undo.append(f"{slot} = {saved}")
        return save, undo


def _is_setting(thing: object) -> bool:
    return (
        is_immutable(data_of(thing)) or isinstance(thing, tuple | list | type) or is_traced(thing)
    )


class FirstResults(partial[Any]):
    """A host input that is called once in the first call, though trace and program both ask it.

    It notes its `results`. After `replay` it gives those again, and after `settle` it is the
    plain function. A `partial` adds next to no time to that.
    """

    __name__: str
    function: Function
    results: deque[object]

    def __new__(cls, function: Function) -> "FirstResults":
        results: deque[object] = deque()

        def noting(*args: object) -> object:
            results.append(function(*args))
            return results[-1]

        self = super().__new__(cls, noting)
        self.__name__, self.function, self.results = function.__name__, function, results
        return self

    def replay(self) -> None:
        self._become(lambda *args: self.results.popleft())

    def settle(self) -> None:
        self.results.clear()
        self._become(self.function)

    def _become(self, function: Function) -> None:
        self.__setstate__((function, (), {}, vars(self)))  # type: ignore[attr-defined]
