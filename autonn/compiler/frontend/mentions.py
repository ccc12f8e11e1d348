"""The names that each line of a function mentions, read from its bytecode."""

import dis
import functools
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType

from autonn.compiler.frontend.state import ANY_NAME, ANY_OWN, AS_TEXT

_TAKE_A_NAME = ("getattr", "hasattr", "setattr")
_READ_ANY_ATTRIBUTE = ("__dict__", "format", "format_map")


@dataclass
class Mentions:
    globals: list[str] = field(default_factory=list)
    attributes: list[str] = field(default_factory=list)  # and the variables of its closure
    assigned: list[str] = field(default_factory=list)  # those among both that it assigns to
    imports: list[str] = field(default_factory=list)
    compares_identity: bool = False  # whether it has `a is b`, where b is no constant


@functools.lru_cache(maxsize=1024)
def mentions_of(code: CodeType, file: str) -> dict[int, Mentions]:
    """By line number. Equal code from two files is told apart by `file`."""
    lines: dict[int, Mentions] = defaultdict(Mentions)
    instructions = list(_instructions_of(code))
    number = code.co_firstlineno
    for position, instruction in enumerate(instructions):
        number = (instruction.positions and instruction.positions.lineno) or number
        line, operation, name = lines[number], instruction.opname, instruction.argval
        if operation == "IMPORT_NAME":
            line.imports.append(name)
        elif "GLOBAL" in operation or operation == "LOAD_NAME":
            _add_global(line, name, instructions[position + 1 : position + 12])
        elif instruction.opcode in dis.hasname or "DEREF" in operation:
            line.attributes.append(ANY_NAME if name in _READ_ANY_ATTRIBUTE else name)
        elif operation == "MATCH_CLASS":
            line.attributes.append(ANY_NAME)
        elif operation.startswith("FORMAT"):
            line.attributes.append(AS_TEXT)
        elif operation == "IS_OP":
            line.compares_identity |= "CONST" not in instructions[position - 1].opname
        if operation.startswith(("STORE", "DELETE")) and type(name) is str:
            line.assigned.append(name)
    return dict(lines)


def _instructions_of(code: CodeType) -> Iterator[dis.Instruction]:
    """Without the message of an `assert`, which is on its line but hardly ever runs."""
    is_message = False
    for instruction in dis.get_instructions(code):
        is_message |= instruction.opname == "LOAD_ASSERTION_ERROR" or (
            instruction.opname == "LOAD_COMMON_CONSTANT" and instruction.argrepr == "AssertionError"
        )
        is_message &= instruction.opname != "RAISE_VARARGS"
        if not is_message and instruction.opname != "EXTENDED_ARG":
            yield instruction


def _add_global(line: Mentions, name: str, following: list[dis.Instruction]) -> None:
    if name == "type" and following[0].argval == "self" and following[1].opname.endswith("CALL"):
        return  # `self` is never a tracer
    if name in _TAKE_A_NAME and (start := _start_of_name(following)):
        line.attributes.append(start + ANY_NAME)
    elif name in ("getattr", "hasattr") and _starts_with_self(following):
        line.attributes.append(ANY_OWN)
    elif name.isidentifier():  # pytest adds others to an `assert`, to explain a failure
        line.globals.append(name)
        line.attributes += [AS_TEXT] * (name in ("str", "repr", "format"))


def _starts_with_self(arguments: list[dis.Instruction]) -> bool:
    """Whether the first argument is just `self`, and the second a variable or an attribute."""
    calls = (place for place, x in enumerate(arguments) if x.opname.endswith("CALL"))
    first, *rest = arguments[: next(calls, 0) or 1]
    is_simple = all(x.opname.startswith(("LOAD_FAST", "LOAD_ATTR", "LOAD_CONST")) for x in rest)
    if type(first.argval) is tuple:  # from Python 3.13 on, one instruction loads two variables
        return first.argval[:1] == ("self",) and is_simple
    return first.argval == "self" and is_simple and bool(rest) and rest[0].opname != "LOAD_ATTR"


def _start_of_name(arguments: list[dis.Instruction]) -> str | None:
    """The "layer" in getattr(self.model, f"layer{i}"), if the call is as simple as that."""
    rest = arguments[1:] if arguments[0].opname.startswith("LOAD") else []
    while rest and rest[0].opname == "LOAD_ATTR":
        rest = rest[1:]
    if len(rest) < 2 or rest[0].opname != "LOAD_CONST" or type(rest[0].argval) is not str:
        return None
    is_sliced = any("SLICE" in x.opname or type(x.argval) is slice for x in rest)
    if is_sliced or rest[1].opname in ("LOAD_ATTR", "LOAD_METHOD"):
        return None
    return re.split(r"\W", rest[0].argval)[0]
