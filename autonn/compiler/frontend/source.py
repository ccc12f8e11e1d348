"""Writing the Python function that makes a compiled call, line by line.

Objects enter it under generated names and never as text, so nothing of the user's becomes code.
"""

import itertools
import pickle
from collections.abc import Callable, Iterable
from enum import Enum
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any, Literal

import numpy as np

_NAMED = (type, FunctionType, BuiltinFunctionType)
_IMMUTABLE = (type(None), type(...), type(NotImplemented), bool, int, float, complex, str, bytes)


class Miss:
    """What a compiled call returns if it does not fit, or raises an `error`. It changed nothing."""

    def __init__(
        self,
        reason: str,
        kind: Literal["state", "shape", "path"] = "state",
        error: Exception | None = None,
    ) -> None:
        self.reason, self.kind, self.error = reason, kind, error


def is_immutable(thing: object) -> bool:
    kind = type(thing)
    if type(thing) is slice:
        return all(map(is_immutable, (thing.start, thing.stop, thing.step)))
    is_built_in = type(kind) is type and (kind in _IMMUTABLE or kind is range)
    return is_built_in or issubclass(kind, (np.number, np.bool, np.dtype, Enum))


def is_same(found: Any, known: Any) -> bool:
    """Whether nothing but `is` could tell the two apart. So 1 is not 1.0, and 0.0 is not -0.0."""
    if found is known or type(found) is not type(known):
        return found is known
    if type(known) in (int, str, bytes, MethodType):
        return bool(found == known)
    is_value = is_immutable(known) and not isinstance(known, Enum)
    return is_value and pickle.dumps(found) == pickle.dumps(known)


class Source:
    """The first `lines` of a function of (args, kwargs), and the globals that they use."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.namespace: dict[str, object] = {"__name__": "autonn.compiler.generated"}
        self._names: dict[int, str] = {}
        self._numbers = itertools.count()

    def variable(self, prefix: str = "v") -> str:
        return f"{prefix}{next(self._numbers)}"

    def refer(self, thing: object) -> str:
        """A name by which the lines can use `thing`."""
        if thing is None:
            return "None"
        if id(thing) not in self._names:
            kind = type(thing)
            name = str(getattr(thing, "__name__", "")) if kind in _NAMED else kind.__name__.lower()
            name = name.strip("_")
            name = self.variable(f"{name}_" if name.isidentifier() and name.isascii() else "thing_")
            self._names[id(thing)], self.namespace[name] = name, thing
        return self._names[id(thing)]

    def assign(self, expression: str) -> str:
        """Add a line that computes `expression`, and return the name of the result."""
        name = self.variable()
        self.lines.append(f"{name} = {expression}")
        return name

    def guard(self, condition: str, reason: str) -> None:
        self.lines.append(f"if not ({condition}): return {self.refer(Miss(reason))}")

    def guard_same(self, expression: str, known: object, reason: str) -> None:
        """That `expression` gives `known` itself, or an equal value that cannot change."""
        name = self.refer(known)
        is_equal = f"{self.refer(is_same)}({expression}, {name})"
        self.guard(f"{expression} is {name} or {is_equal}", reason)

    def guard_type(self, expression: str, kind: type, reason: str) -> None:
        self.guard(f"type({expression}) is {self.refer(kind)}", reason)

    def guard_distinct(self, expressions: list[str], others: set[Any], reason: str) -> None:
        """That no two of `expressions` are equal, and that none is among `others`."""
        if expressions:
            rest = f"{{{', '.join(expressions)}}} - {self.refer(others)}"
            self.guard(f"len({rest}) == {len(expressions)}", reason)

    def define(self, text: str) -> Callable[..., Any]:
        """The function that `text` defines."""
        defined: dict[str, Callable[..., Any]] = {}  # among its globals, it would form a cycle
        exec(compile(text, "<autonn.jit>", "exec"), self.namespace, defined)
        return defined.popitem()[1]


def filled(template: str, **parts: str | list[str]) -> str:
    """As `template.format`, where a list gives as many lines as it has."""
    lines = []
    for line in template.splitlines():
        part = parts.get(line.strip(" {}"))
        margin = line[: line.find("{")]
        lines += [margin + x for x in part] if isinstance(part, list) else [line.format(**parts)]
    return "\n".join(lines)


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]
