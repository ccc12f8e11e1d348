"""Finding the instructions for a NumPy function. Whatever has none stays a NumPy call.

A primitive gets the program, the result that NumPy gave on the traced data, and NumPy's arguments
with a `Value` for each traced array. It returns None for a case that it does not cover.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from autonn.compiler.kernels.instructions import is_storable
from autonn.compiler.kernels.program import Program, Value
from autonn.compiler.program import Variable
from autonn.core.trees import leaves

Primitive = Callable[..., Any]
PRIMITIVES: dict[Any, Primitive] = {}

# An argument may hold traced arrays only if its parameter has one of these annotations.
Operand = Value | Any
Nested = list[Operand]


def lowers(*functions: Any) -> Callable[[Primitive], Primitive]:
    def register(primitive: Primitive) -> Primitive:
        PRIMITIVES.update(dict.fromkeys(functions, primitive))
        return primitive

    return register


def lower(program: Program, function: Any, result: Any, args: Any, kwargs: Any) -> Any:
    """`function(*args, **kwargs)` as instructions, or None if it has to stay a NumPy call."""
    primitive = PRIMITIVES.get(function)
    arrays = leaves(result)
    if primitive is None or not all(
        isinstance(x, np.ndarray | np.generic | Variable) for x in arrays
    ):
        return None
    annotations = _annotations(primitive, len(args), tuple(kwargs))
    if annotations is None:
        return None
    for annotation, argument in zip(annotations, (*args, *kwargs.values()), strict=True):
        if type(argument) is Value and annotation in (Value, Operand):
            arrays.append(argument)
        elif type(argument) not in (int, float) or annotation is Value:
            found = [leaf for leaf in leaves(argument) if isinstance(leaf, Value | np.ndarray)]
            if annotation is Value or (annotation != Nested and Value in map(type, found)):
                return None
            arrays += found
    if not all(array.size and is_storable(array.dtype) for array in arrays):
        return None
    return primitive(program, result, *args, **kwargs)


@functools.cache
def _annotations(primitive: Primitive, count: int, keywords: tuple[str, ...]) -> list[Any] | None:
    """An argument that a primitive does not name, such as `where=`, leaves the call to NumPy."""
    signature = inspect.signature(primitive)
    try:
        signature.bind(*[None] * (count + 2), **dict.fromkeys(keywords))
    except TypeError:
        return None
    named = signature.parameters
    positional = [p for p in named.values() if p.kind != p.KEYWORD_ONLY][2:]
    given = [positional[min(i, len(positional) - 1)] for i in range(count)]
    return [parameter.annotation for parameter in given + [named[name] for name in keywords]]
