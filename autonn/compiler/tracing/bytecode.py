"""Understudies for `type`, `id`, `float` and `int`, which would see through a stand-in.

These names are also compared with and inherited from, so they cannot be replaced as a whole. For
the length of a trace, a function gets a copy of its code in which only their calls are replaced.
"""

import dis
import functools
import operator
import sys
from collections.abc import Callable, Collection
from types import CodeType, FunctionType
from typing import Any

from autonn.compiler.tracing.proxies import is_number, is_stand_in
from autonn.core.context import context

_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")


def _type(*args: Any, **kwargs: Any) -> Any:
    return args[0].__class__ if len(args) == 1 and is_stand_in(args[0]) else type(*args, **kwargs)


def _id(thing: Any) -> int:
    return id(getattr(context.trace, "original_of", lambda thing: thing)(thing))


def _converter(kind: type) -> Callable[..., Any]:
    def convert(*args: Any, **kwargs: Any) -> Any:
        is_changing = len(args) == 1 and is_number(args[0])
        return args[0].derive(kind, *args) if is_changing else kind(*args, **kwargs)

    return convert


UNDERSTUDIES = {"type": _type, "id": _id, "float": _converter(float), "int": _converter(int)}


@functools.cache
def autonns_converters() -> list[FunctionType]:
    """The functions of ops, layers and optimisers that may call `float` on an option."""
    packages = ("autonn.ops", "autonn.nn", "autonn.optim")
    modules = [module for name, module in list(sys.modules.items()) if name.startswith(packages)]
    things = (thing for module in modules for thing in vars(module).values())
    return [f for f in things if type(f) is FunctionType and "float" in f.__code__.co_names]


def calls_of(code: CodeType, names: Collection[str]) -> list[tuple[dis.Instruction, int]]:
    """The instructions that load one of these built-ins to call or map it, each with its end."""
    if not any(name in code.co_names for name in names):
        return []
    instructions: list[Any] = list(dis.get_instructions(code))
    return [
        (this, after.offset)
        for before, this, after in zip(
            instructions, instructions[1:], instructions[2:], strict=False
        )
        if this.opname == "LOAD_GLOBAL" and this.argval in names and this.arg < 256
        if (this.arg & 1 or before.argval == "map") and after.opname not in _ATTRIBUTES
    ]


def with_understudies(code: CodeType, names: Collection[str]) -> CodeType:
    """`code`, loading an understudy as a constant wherever it loaded one of these to call it."""
    constants = [with_understudies(c, names) if type(c) is CodeType else c for c in code.co_consts]
    calls, bytecode = calls_of(code, names), bytearray(code.co_code)
    if not calls and all(map(operator.is_, constants, code.co_consts)):
        return code
    for call, end in calls:
        high, low = divmod(len(constants), 256)
        constants.append(UNDERSTUDIES[call.argval])
        load = [("EXTENDED_ARG", high), ("LOAD_CONST", low)]
        null = [("PUSH_NULL", 0)] * ((call.arg or 0) & 1)  # in the place of a method's `self`
        steps = null + load if sys.version_info < (3, 13) else load + null
        steps += [("NOP", 0)] * ((end - call.offset) // 2 - len(steps))
        bytecode[call.offset : end] = [x for name, arg in steps for x in (dis.opmap[name], arg)]
    return code.replace(co_code=bytes(bytecode), co_consts=tuple(constants))
