"""The table of NumPy functions that have instructions. Any other stays a call in Python.

A lowering gets the graph, the variable for the call's result, and the call's arguments with a
`Value` for each variable. It returns the result's value, or None for a case that it does not cover.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from autonn.compiler.kernels.graph import Graph, Value, is_storable
from autonn.compiler.program import Call, Variable
from autonn.core.trees import leaves
from autonn.core.types import Array, Params

Lowering: TypeAlias = Callable[..., Value | list[Value] | None]
Function = TypeVar("Function", bound=Lowering)
LOWERINGS: dict[object, Lowering] = {}

# An argument may be a value only if its parameter is annotated as `Value` or `Operand`, and may
# hold values only if it is `Nested`. Otherwise the call is left to NumPy.
Operand: TypeAlias = Value | ArrayLike
Nested: TypeAlias = Annotated[Any, "an index, or a list of arrays"]

Axes: TypeAlias = int | tuple[int, ...] | None


def lowers(*functions: object) -> Callable[[Function], Function]:
    def register(lowering: Function) -> Function:
        LOWERINGS.update(dict.fromkeys(functions, lowering))
        return lowering

    return register


def lower_call(graph: Graph, call: Call, args: Sequence[object], kwargs: Params) -> list[Value]:
    """The results of `call` with these arguments, or none if it has to stay a call in Python."""
    lowering = LOWERINGS.get(call.function)
    annotations = lowering and _annotations(lowering, len(args), tuple(kwargs))
    if lowering is None or annotations is None:
        return []
    arrays: list[Variable | Value | Array] = list(call.results)
    for annotation, argument in zip(annotations, (*args, *kwargs.values()), strict=True):
        if type(argument) is Value and annotation in (Value, Operand, Operand | None):
            arrays.append(argument)
        elif type(argument) not in (int, float) or annotation is Value:
            found = [leaf for leaf in leaves(argument) if isinstance(leaf, Value | np.ndarray)]
            if annotation is Value or (annotation != Nested and Value in map(type, found)):
                return []
            arrays += found
    if not all(array.size and is_storable(array.dtype) for array in arrays):
        return []
    results = lowering(graph, call.returned, *args, **kwargs)
    return [results] if isinstance(results, Value) else results or []


@functools.cache
def _annotations(lowering: Lowering, count: int, keywords: tuple[str, ...]) -> list[object] | None:
    """An argument that a lowering does not name, such as `where=`, leaves the call to NumPy."""
    signature = inspect.signature(lowering)
    try:
        signature.bind(*[None] * (count + 2), **dict.fromkeys(keywords))
    except TypeError:
        return None
    named = signature.parameters
    positional = [p for p in named.values() if p.kind != p.KEYWORD_ONLY][2:]
    given = [positional[min(i, len(positional) - 1)] for i in range(count)]
    return [parameter.annotation for parameter in given + [named[name] for name in keywords]]
