"""Wrapping NumPy's functions, so that they stack the lists of tensors among their arguments."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from autonn.ops.compose import holds_tensors, operand

Function = Callable[..., Any]

# These take a list of arrays, so only what is inside that list is stacked.
_TAKE_SEQUENCES = (
    np.concatenate, np.stack, np.vstack, np.hstack, np.dstack, np.column_stack, np.select,
    np.choose, np.linalg.multi_dot,
)  # fmt: skip


def _stacked(argument: Any) -> Any:
    return operand(argument) if holds_tensors(argument) else argument


def _items_stacked(argument: Any) -> Any:
    return list(map(_stacked, argument)) if holds_tensors(argument) else argument


def named_after(original: Function, module: str, wrapper: Function) -> Function:
    """Give `wrapper` the name and signature of NumPy's function, and a `module` to pickle by."""
    functools.update_wrapper(wrapper, original, ["__name__"], [])
    wrapper.__module__, wrapper.__qualname__ = module, original.__name__
    wrapper.__doc__ = f"NumPy's `{original.__name__}`, for tensors and lists of them too."
    return wrapper


def taking_lists(function: Function) -> Function:
    convert = _items_stacked if function in _TAKE_SEQUENCES else _stacked

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*map(convert, args), **{key: convert(x) for key, x in kwargs.items()})

    return call


def _ufunc_attributes(ufunc: np.ufunc) -> dict[str, Any]:
    """Its methods, which take lists too, and the rest, such as `nin`."""
    attributes = {name: getattr(ufunc, name) for name in dir(ufunc) if not name.startswith("_")}
    methods = {name: taking_lists(attributes[name]) for name in ("reduce", "accumulate", "outer")}
    # The index of `at` may be a tuple with tensors, which stays one.
    return attributes | methods | {"at": lambda a, i, *b: ufunc.at(a, i, *map(_stacked, b))}


def names_of(module: ModuleType) -> dict[str, Any]:
    """The public names of one of NumPy's modules, with the functions that take arrays wrapped."""

    @functools.cache  # an alias, such as `abs` for `absolute`, gets the same wrapper
    def wrapped(function: Function) -> Function:
        wrapper = named_after(function, f"autonn.{module.__name__}", taking_lists(function))
        if isinstance(function, np.ufunc):
            vars(wrapper).update(_ufunc_attributes(function))
        return wrapper

    names = {name: thing for name, thing in vars(module).items() if name in module.__all__}
    for name, thing in names.items():
        # To np.block, the nesting of a list has a meaning of its own.
        if isinstance(thing, np.ufunc | type(np.sum)) and thing is not np.block:
            names[name] = wrapped(thing)
    return names
