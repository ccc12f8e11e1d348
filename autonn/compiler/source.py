"""Writing a Python function line by line.

Objects enter it under generated names, never as text, so nothing of the user's becomes code.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple


@dataclass(frozen=True)
class Miss:
    """What a program returns when it does not fit the call. It has changed nothing."""

    reason: str


ABSENT = object()


class Fact(NamedTuple):
    """A check that is common and simple enough to make in machine code, which is quicker."""

    kind: Literal["length", "item", "entry"]  # of a list or dict; of a list; of a dict
    container: Any
    key: Any
    expected: Any  # the length, the very object, or ABSENT
    path: str


class Source:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.namespace: dict[str, Any] = {"__name__": "autonn.compiler.generated"}
        self._names: dict[int, str] = {}
        self._numbers = itertools.count()

    def variable(self, prefix: str = "v") -> str:
        return f"{prefix}{next(self._numbers)}"

    def refer(self, thing: Any) -> str:
        """A name by which the lines can use `thing`."""
        if id(thing) not in self._names:
            name = self._names[id(thing)] = self.variable("c")
            self.namespace[name] = thing
        return self._names[id(thing)]

    def assign(self, expression: str) -> str:
        name = self.variable()
        self.lines.append(f"{name} = {expression}")
        return name

    def require(self, condition: str, reason: str) -> None:
        self.lines.append(self.check(condition, reason))

    def check(self, condition: str, reason: str) -> str:
        return f"if not ({condition}): return {self.refer(Miss(reason))}"

    def compile(self, lines: list[str]) -> Callable[[Any, Any], Any]:
        text = "\n    ".join(["def generated(args, kwargs):", *lines])
        exec(compile(text, "<autonn.compiler>", "exec"), self.namespace)
        return self.namespace.pop("generated")  # left there, it would form a reference cycle
