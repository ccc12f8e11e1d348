"""Writing a Python function line by line.

Objects enter it under generated names, never as text, so nothing of the user's becomes code.
"""

import itertools
import pickle
from collections.abc import Callable
from types import MethodType
from typing import Any

import numpy as np

_IMMUTABLE = {type(None), type(...), bool, int, float, complex, str, bytes, range}


class Miss:
    """What a program returns when it does not fit the call. It has changed nothing."""

    def __init__(self, reason: str) -> None:
        self.reason = reason


def is_immutable(thing: Any) -> bool:
    kind = type(thing)
    if kind is slice:
        return all(map(is_immutable, (thing.start, thing.stop, thing.step)))
    is_built_in = kind in _IMMUTABLE and type(kind) is type  # and does not just pass for one
    return is_built_in or issubclass(kind, (np.number, np.bool, np.dtype))


def fingerprint(thing: Any) -> Any:
    """Something that is equal for two objects only if they hold the same."""
    if type(thing) in (np.ndarray, np.memmap) and not thing.dtype.hasobject:
        return thing.shape, thing.dtype, thing.tobytes()
    return pickle.dumps(thing)


def _same(value: Any, known: Any) -> bool:
    """Equality that tells 1 from 1.0 and 0.0 from -0.0, and takes NaN for NaN."""
    if type(value) is not type(known):
        return False
    if type(known) in (int, str, bytes, MethodType):
        return value == known
    return (
        pickle.dumps(value) == pickle.dumps(known)
        if type(known) is not float
        else value.hex() == known.hex()
    )


class Source:
    """The `lines` of a function of (args, kwargs), and the `namespace` that they run in."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.namespace: dict[str, Any] = {"__name__": "autonn.compiler.generated"}
        self._names: dict[int, str] = {}
        self._aliased: dict[int, Any] = {}  # kept, so that their ids stay theirs
        self._numbers = itertools.count()

    def variable(self, prefix: str = "v") -> str:
        return f"{prefix}{next(self._numbers)}"

    def refer(self, thing: Any) -> str:
        """A name by which the lines can use `thing`."""
        if id(thing) not in self._names:
            name = self._names[id(thing)] = self.variable("c")
            self.namespace[name] = thing
        return self._names[id(thing)]

    def alias(self, stand_in: Any, expression: str) -> None:
        """Let `refer` give, for a stand-in, the expression for what it stands for."""
        self._names[id(stand_in)] = expression
        self._aliased[id(stand_in)] = stand_in

    def is_alias(self, thing: Any) -> bool:
        return id(thing) in self._aliased

    def assign(self, expression: str) -> str:
        name = self.variable()
        self.lines.append(f"{name} = {expression}")
        return name

    def require(self, condition: str, reason: str) -> None:
        self.lines.append(f"if not ({condition}): return {self.refer(Miss(reason))}")

    def require_same(self, expression: str, value: Any, path: str) -> None:
        """That `expression` gives `value` itself or, if that cannot change, its equal."""
        condition = f"{expression} is {self.refer(value)}"
        if (is_immutable(value) and value is not None) or type(value) is MethodType:
            condition += f" or {self.refer(_same)}({expression}, {self.refer(value)})"
        self.require(condition, f"{path} changed")

    def require_content(self, expression: str, thing: Any, path: str) -> None:
        """That `expression` gives something that holds what `thing` holds now."""
        known = self.refer(fingerprint(thing))
        self.require(f"{self.refer(fingerprint)}({expression}) == {known}", f"{path} changed")

    def require_distinct(self, expressions: list[str], others: set[Any], reason: str) -> None:
        """That no two of `expressions` are equal, and that none is among `others`."""
        if expressions:
            rest = f"{{{', '.join(expressions)}}} - {self.refer(others)}"
            self.require(f"len({rest}) == {len(expressions)}", reason)

    def forget_stand_ins(self) -> None:
        """Once all lines are written. They hold the data of the traced call."""
        for key in self._aliased:
            del self._names[key]
        self._aliased.clear()

    def compile(self, lines: list[str]) -> Callable[[Any, Any], Any]:
        text = "\n    ".join(["def generated(args, kwargs):", *lines])
        defined: dict[str, Any] = {}  # among its own globals, it would form a reference cycle
        exec(compile(text, "<autonn.compiler>", "exec"), self.namespace, defined)
        return defined["generated"]
