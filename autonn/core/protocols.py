"""NumPy's two dispatch protocols, through which `np.sin(t)` and `np.sum(t)` reach the tables."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from autonn.core.conversions import Conversions
from autonn.core.dispatch import GRADIENT_FREE, IMPLEMENTATIONS, load_extension_for, name_of
from autonn.core.trees import leaves, map_leaves
from autonn.core.values import Tracer, handles_ufuncs

# Arguments that are about memory or types and not mathematics. They are refused, never ignored,
# unless they have these values, which ask for nothing.
UNSUPPORTED = {"out": None, "where": True, "casting": "same_kind", "subok": False, "like": None}
_UNSUPPORTED_NAMES = frozenset(UNSUPPORTED)


class Protocols(Conversions):
    """The part of `Tensor` that NumPy calls."""

    __slots__ = ()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if any(map(handles_ufuncs, args)):
            return NotImplemented
        if ufunc not in IMPLEMENTATIONS and ufunc not in GRADIENT_FREE:
            load_extension_for(ufunc)
        if method == "__call__" and not kwargs and ufunc in IMPLEMENTATIONS:
            op: Any = IMPLEMENTATIONS[ufunc]
            return op.record(args, {}) if hasattr(op, "vjps") else op(*args)
        if method == "__call__" and not kwargs and ufunc in GRADIENT_FREE:
            return ufunc(*[x._current()._value if isinstance(x, Protocols) else x for x in args])
        if method in ("__call__", "outer") and ufunc in IMPLEMENTATIONS and not _refused(kwargs):
            return IMPLEMENTATIONS[np.ufunc](ufunc, method, *args, **_supported(kwargs))
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        if method == "at" and isinstance(args[0], Protocols) and function not in IMPLEMENTATIONS:
            raise TypeError(f"np.{ufunc.__name__}.at cannot write into a tensor. Use t[index] = v.")
        return _dispatch(function, args, kwargs, is_harmless=ufunc in GRADIENT_FREE)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if len(types) > 1 and not all(issubclass(kind, _KNOWN_ARRAYS) for kind in types):
            return NotImplemented  # another library's array, which decides for itself
        implementation = IMPLEMENTATIONS.get(function)
        # Nearly every call has nothing to refuse, and goes straight through.
        is_plain = len(args) == 1 or len(args) <= _count_supported(implementation)
        if implementation and is_plain and (not kwargs or _UNSUPPORTED_NAMES.isdisjoint(kwargs)):
            return implementation(*args, **kwargs)
        return _dispatch(function, args, kwargs, is_harmless=function in GRADIENT_FREE)


_KNOWN_ARRAYS = (Protocols, np.ndarray, Tracer)


def _dispatch(function: Any, args: Any, kwargs: dict[str, Any], is_harmless: bool) -> Any:
    implementation = IMPLEMENTATIONS.get(function)
    given = dict(zip(_positional_names(implementation), args, strict=False)) | kwargs
    options = () if _UNSUPPORTED_NAMES.isdisjoint(given) else _refused(given)
    if implementation and not options:
        return implementation(*args, **_supported(kwargs))
    if "out" in given and any(isinstance(target, Protocols) for target in leaves(given["out"])):
        raise TypeError("out= cannot write into a tensor. Use the result, or t.assign().")
    if is_harmless:
        return outside_graph(function, args, kwargs, None)
    name = f"{name_of(function)}({', '.join(f'{option}=' for option in options)})"
    remedy = " (for `array += t`, use `array = array + t`)" if "out" in options else ""
    return outside_graph(function, args, kwargs, f"{name}, which has no rule{remedy},")


def outside_graph(function: Any, args: Any, kwargs: Any, action: str | None) -> Any:
    """Call a NumPy function on the tensors' values. With an `action`, refuse to lose a gradient."""
    tensors = []

    def value_of(leaf: Any) -> Any:
        if not isinstance(leaf, Protocols):
            return leaf
        tensors.append(leaf)
        return leaf._escape(action) if action else leaf.numpy()

    args, kwargs = map_leaves(value_of, args), kwargs and map_leaves(value_of, kwargs)
    if not tensors:
        raise TypeError("NumPy functions take tensors alone or in lists and tuples. Use list().")
    return function(*args, **kwargs)


def _refused(arguments: dict[str, Any]) -> list[str]:
    """Those of a call's arguments that no implementation takes."""
    given = ((name, arguments.get(name, default), default) for name, default in UNSUPPORTED.items())
    return [
        name
        for name, value, default in given
        if type(value) is not type(default) or value != default
    ]


def _supported(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if name not in UNSUPPORTED}


@functools.cache
def _positional_names(implementation: Callable[..., Any] | None) -> list[str]:
    """`out` and its kin may come by position too."""
    parameters = inspect.signature(implementation).parameters.values() if implementation else ()
    return [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]


@functools.cache
def _count_supported(implementation: Callable[..., Any] | None) -> float:
    """How many arguments can come by position before one that may have to be refused."""
    names = _positional_names(implementation)
    return min((names.index(name) for name in UNSUPPORTED if name in names), default=math.inf)
