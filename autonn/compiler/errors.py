"""Why a call cannot be compiled, and how we tell the user."""

import linecache
from typing import NamedTuple


class TraceError(RuntimeError):
    """A function under `jit(f, strict=True)` cannot be compiled. The message says why, and where.

    >>> an.jit(lambda x: print(x), strict=True)(np.ones(2))  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    autonn.compiler.errors.TraceError: <lambda> cannot be compiled, because it calls print...
    """


class Line(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        text = linecache.getline(self.file, self.number).strip()
        return f'  File "{self.file}", line {self.number}\n    {text}'.rstrip()


class Obstacle(NamedTuple):
    """Something that a program could not repeat. `cause` completes "because it ..."."""

    cause: str
    remedy: str
    line: Line | None

    def __str__(self) -> str:
        return f"because it {self.cause}. {self.remedy}." + (f"\n{self.line}" if self.line else "")

    def error(self, name: str) -> TraceError:
        return TraceError(f"{name} cannot be compiled, {self}")

    def warning(self, name: str) -> str:
        return f"{name} runs as plain Python, {self}"
