"""Understudies for `type`, `float` and `int`, which would see through a stand-in.

These names are also compared with and inherited from, so they cannot be replaced as a whole. For
the length of a trace, a function gets a copy of its code in which only their calls are replaced.
"""

import dis
import functools
import itertools
import operator
import sys
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

from autonn.compiler.proxies import Proxy, is_number
from autonn.compiler.traced import Traced


def _type(*args: Any, **kwargs: Any) -> Any:
    is_stand_in = len(args) == 1 and issubclass(type(args[0]), Traced | Proxy)
    return args[0].__class__ if is_stand_in else type(*args, **kwargs)


def _converter(kind: type) -> Callable[..., Any]:
    def convert(*args: Any, **kwargs: Any) -> Any:
        is_changing = len(args) == 1 and is_number(args[0])
        return args[0].derive(kind, *args) if is_changing else kind(*args, **kwargs)

    return convert


FOR_ARRAYS = {"type": _type}
FOR_NUMBERS = FOR_ARRAYS | {"float": _converter(float), "int": _converter(int)}


@functools.cache
def autonns_converters() -> list[FunctionType]:
    """The functions of ops, layers and optimisers that may call `float` on an option."""
    packages = ("autonn.ops", "autonn.nn", "autonn.optim")
    modules = [module for name, module in list(sys.modules.items()) if name.startswith(packages)]
    things = (thing for module in modules for thing in vars(module).values())
    return [f for f in things if type(f) is FunctionType and "float" in f.__code__.co_names]


def calls_of(code: CodeType, names: Any) -> list[tuple[dis.Instruction, int]]:
    """The instructions that load one of these built-ins to call it, each with where it ends."""
    if not any(name in code.co_names for name in names):
        return []
    instructions = list(dis.get_instructions(code))
    return [
        (this, following.offset)
        for this, following in itertools.pairwise(instructions)
        if this.opname == "LOAD_GLOBAL" and this.argval in names and (this.arg or 0) & 1
        if this.arg < 256 and following.opname not in ("LOAD_ATTR", "LOAD_METHOD")  # type: ignore[operator]
    ]


def with_understudies(code: CodeType, understudies: dict[str, Any]) -> CodeType:
    """`code`, loading a constant wherever it loaded one of these built-ins to call it."""
    constants = [
        with_understudies(c, understudies) if type(c) is CodeType else c for c in code.co_consts
    ]
    calls, bytecode = calls_of(code, understudies), bytearray(code.co_code)
    if not calls and all(map(operator.is_, constants, code.co_consts)):
        return code
    for call, end in calls:
        high, low = divmod(len(constants), 256)
        constants.append(understudies[call.argval])
        load, null = [("EXTENDED_ARG", high), ("LOAD_CONST", low)], [("PUSH_NULL", 0)]
        steps = null + load if sys.version_info < (3, 13) else load + null
        steps += [("NOP", 0)] * ((end - call.offset) // 2 - len(steps))
        bytecode[call.offset : end] = [
            byte for name, arg in steps for byte in (dis.opmap[name], arg)
        ]
    return code.replace(co_code=bytes(bytecode), co_consts=tuple(constants))
