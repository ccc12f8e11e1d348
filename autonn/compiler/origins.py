"""Whose code something is: the user's, autonn's, or that of a library which we take to be pure."""

import functools
import os
import site
import sys
import sysconfig
from collections.abc import Mapping
from types import FunctionType, ModuleType
from typing import Any

LIBRARIES = {"autonn", "numpy", *sys.stdlib_module_names}


def package_of(module_name: object) -> str:
    return str(module_name).partition(".")[0]


@functools.cache
def _installed_directories() -> tuple[str, ...]:
    found = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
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


def is_autonns(thing: Any) -> bool:
    if type(thing) is ModuleType:
        return package_of(thing.__name__) == "autonn"
    owner = thing if issubclass(type(thing), type | FunctionType) else type(thing)
    return package_of(owner.__module__) == "autonn"


def is_users_class(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    return is_users(vars(module) if module else {})


def is_followed(kind: type) -> bool:
    """Whether we see this class's methods run, and so the names by which they read its state."""
    return is_autonns(kind) or is_users_class(kind)
