"""Whose code something is: the user's, autonn's, or that of a library which we take to be pure."""

import functools
import itertools
import os
import site
import sys
import traceback
from collections.abc import Mapping
from types import (
    BuiltinFunctionType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from autonn.core.tensor import Tensor

LIBRARIES = {"autonn", "numpy", *sys.stdlib_module_names}
_IS_HEAP_TYPE = 1 << 9
_CACHE = type(functools.cache(int))


def package_of(module_name: object) -> str:
    return str(module_name).partition(".")[0]


@functools.cache
def _installed_directories() -> tuple[str, ...]:
    standard = os.path.dirname(traceback.__file__)
    found = [standard, site.getusersitepackages(), *site.getsitepackages()]
    return tuple(os.path.join(path, "") for path in found if path != sys.prefix)


def is_users(namespace: Mapping[str, Any]) -> bool:
    """Whether these globals are the user's, or those of a library that builds on autonn."""
    package, file = package_of(namespace.get("__name__")), namespace.get("__file__")
    if package in ("autonn", "numpy"):
        return False
    if file is None:
        return package not in LIBRARIES
    if not str(file).startswith(_installed_directories()):
        return True
    return any(is_autonns(value) for value in list(namespace.values()))


def is_users_code(function: Any) -> bool:
    """Whether calling this may run code other than autonn's, NumPy's or Python's own."""
    if type(function) is FunctionType:
        return package_of(function.__globals__.get("__name__")) not in ("autonn", "numpy")
    if type(function) is functools.partial:
        return any(map(is_users_code, filter(callable, (function.func, *function.args))))
    module = getattr(function, "__module__", "numpy" if type(function) is np.ufunc else None)
    is_method = type(function) is MethodType
    return is_method or package_of(module) not in ("autonn", "numpy", "_operator")


def is_callback(thing: Any) -> bool:
    return callable(thing) and not isinstance(thing, type) and is_users_code(thing)


def builds_on_autonn(namespace: Mapping[str, Any]) -> bool:
    return package_of(namespace.get("__name__")) == "autonn" or is_users(namespace)


def is_library_namespace(holder: Any) -> bool:
    """Whether these are the globals of a module of Python, NumPy or autonn."""
    name = holder.get("__name__") if type(holder) is dict else None
    return type(name) is str and package_of(name) in LIBRARIES and not is_users(holder)


def is_librarys_own(thing: Any) -> bool:
    """Whether something found in a library's module has nothing in it to follow."""
    is_patch = type(thing) is FunctionType and is_users(thing.__globals__)
    return not (is_patch or isinstance(thing, ModuleType | type | list))


def is_namespace(kind: type) -> bool:
    """Whether this is one of Python's plain holders of attributes."""
    options = getattr(sys.modules.get("argparse"), "Namespace", ())  # it is slow to import
    return issubclass(kind, (SimpleNamespace, options))


def is_routine(thing: Any) -> bool:
    is_cython = "cython_function" in type(thing).__name__
    return is_cython or type(thing) in (FunctionType, BuiltinFunctionType, MethodType)


def is_users_cache(thing: Any) -> bool:
    return type(thing) is _CACHE and is_users(getattr(thing.__wrapped__, "__globals__", {}))


def is_generator(thing: Any) -> bool:
    """Whether this looks like a random generator, of whichever library."""
    return type(thing).__name__ in ("Generator", "Random", "RandomState")


def callers() -> set[str]:
    """The packages whose code is running, inside the trace."""
    names = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(sys._getframe()))
    inside = itertools.takewhile(lambda name: name != "autonn.compiler.record", names)
    return {package_of(name).replace("_frozen_", "") for name in inside}


def is_autonns(thing: Any) -> bool:
    if type(thing) is ModuleType:
        return package_of(thing.__name__) == "autonn"
    owner = thing if issubclass(type(thing), type | FunctionType) else type(thing)
    return package_of(owner.__module__) == "autonn"


def is_users_class(kind: type) -> bool:
    if kind.__module__ == "builtins":  # as a class says that was made by `exec`
        has_attributes = kind.__dictoffset__ or "__slots__" in vars(kind)
        return bool(kind.__flags__ & _IS_HEAP_TYPE and has_attributes)
    module = sys.modules.get(kind.__module__)
    return is_users(vars(module) if module else {})


def is_followed(kind: type) -> bool:
    """Whether we see this class's methods run, and so the names by which they read its state."""
    return is_autonns(kind) or is_users_class(kind)


def slots_of(kind: type, with_autonns: bool = True) -> list[str]:
    return [
        name
        for base in kind.__mro__
        if "__slots__" in vars(base) and base is not Tensor
        if with_autonns or not is_autonns(base)
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType)
    ]


def is_clock(function: Any) -> bool:
    return getattr(function, "__module__", None) == "time" and function.__name__ != "sleep"
