"""The allow-list: which code is known to depend on its arguments alone.

NumPy, SciPy's numerical functions, autonn, `math` and harmless builtins are trusted. Other Python
code is followed line by line, wherever it is installed. Other machine code is unknown: it might
read the clock or write a file, so a function that reaches it runs as plain Python.
"""

import builtins
import functools
import os
import site
import sys
from collections.abc import Callable, Iterator, Mapping
from enum import Enum, auto
from types import FrameType, FunctionType, MethodType, ModuleType

import numpy as np

from autonn.compiler.errors import Line


class Role(Enum):
    """How a trace treats the code of a module."""

    FOLLOWED = auto()  # all that each line can reach is guarded
    FRAMEWORK = auto()  # it is trusted, but it reads the user's objects, so those are guarded
    NUMERICAL = auto()  # it is trusted, and its functions are recorded as single calls
    ENGINE = auto()  # it is trusted, and works on tracers
    ASIDE = auto()  # it has no bearing on the results, like an import inside a library
    EFFECTS = auto()  # it draws, saves, loads or has a random generator


class Attachment:
    """Compiled functions that we keep in an attribute of the user's object, for later calls.

    They are no part of its state, so a trace does not look inside, and a copy compiles for itself.
    """

    def __reduce__(self) -> tuple[object, ...]:
        return type(None), ()


def _each(role: Role, names: str, prefix: str = "") -> dict[str, Role]:
    return {prefix + name: role for name in names.split()}


# A module has the role of its nearest package in this table.
_ROLES = {
    **_each(Role.FRAMEWORK, "autonn abc _abc collections _collections contextlib copy copyreg"),
    **_each(Role.FRAMEWORK, "dataclasses enum functools _functools itertools numbers operator"),
    **_each(Role.FRAMEWORK, "_operator reprlib types typing bisect _bisect heapq _heapq"),
    **_each(Role.NUMERICAL, "numpy math cmath scipy"),
    **_each(Role.ENGINE, "core ops compiler numpy scipy", "autonn."),
    **_each(Role.ASIDE, "importlib._bootstrap _frozen_importlib warnings _py_warnings"),
    **_each(Role.EFFECTS, "random secrets"),
    **_each(Role.EFFECTS, "viz checkpoint exporting.exporter", "autonn."),
    **_each(Role.EFFECTS, "random testing ctypeslib f2py", "numpy."),
    **_each(Role.EFFECTS, "io datasets cluster optimize", "scipy."),
}

# The functions of the numerical libraries that use files, the clock, settings or random numbers.
_IMPURE = frozenset(
    """
    load loadtxt genfromtxt fromfile frompyfunc fromregex memmap open_memmap save savetxt savez
    savez_compressed load_npz save_npz DataSource datetime64 info show_config show_runtime seterr
    seterrcall set_printoptions get_printoptions geterr setbufsize rvs random rand random_array
    bootstrap permutation_test monte_carlo_test goodness_of_fit eigs eigsh svds onenormest
    """.split()  # noqa: SIM905
)

# Functions through which trusted code comes to a random generator.
DRAWING = frozenset(["rvs", "check_random_state"])

# Missing on purpose: `type` and `id`, which tell a tracer from an array, and `memoryview`,
# `bytes` and `bytearray`, which take only a real array.
_BUILTINS = frozenset(
    id(getattr(builtins, name))
    for name in """
    abs all any ascii bin bool callable chr classmethod complex delattr dict divmod enumerate filter
    float format frozenset getattr hasattr hex int isinstance issubclass iter len list map max min
    next object oct ord pow property range repr reversed round set setattr slice sorted staticmethod
    str sum super tuple vars zip
    """.split()  # noqa: SIM905
)


@functools.lru_cache(maxsize=4096)
def role_of_module(name: str) -> Role:
    if name.startswith("namedtuple_"):  # the generated constructor of one
        return Role.ENGINE
    if name in _ROLES or not name:
        return _ROLES.get(name, Role.FOLLOWED)
    return role_of_module(name.rpartition(".")[0])


def role_of(namespace: Mapping[str, object]) -> Role:
    """The role of code with these globals."""
    name = str(namespace.get("__name__"))
    module = sys.modules.get(name) if name.startswith("autonn") else None
    is_copy = module and namespace is not vars(module)
    return Role.FOLLOWED if is_copy else role_of_module(name)  # doctest runs in a copy


def role_of_object(thing: object) -> Role:
    """The role of the module that defines a function or a class. A module has its own role."""
    if isinstance(thing, ModuleType):
        return role_of(vars(thing))
    if type(thing) is FunctionType:
        return role_of(thing.__globals__)
    return role_of_module(str(getattr(thing, "__module__", None)))


def is_trusted(thing: object) -> bool:
    """Whether this function or class is on the allow-list."""
    if type(thing) is np.ufunc:
        return any("O" not in types for types in thing.types)  # or else it calls Python
    if id(thing) in _BUILTINS:
        return True
    role = role_of_object(thing)
    if role is Role.NUMERICAL:
        return getattr(thing, "__name__", None) not in _IMPURE
    is_error = isinstance(thing, type) and issubclass(thing, BaseException)
    return role in (Role.FRAMEWORK, Role.ENGINE) or (is_error and thing.__module__ == "builtins")


def is_users(function: object) -> bool:
    """Whether calling this may run code that is not on the allow-list."""
    if type(function) is functools.partial:
        return any(map(is_users, filter(callable, (function.func, *function.args))))
    if type(function) is MethodType:
        return is_users(function.__func__)
    if type(function) is FunctionType and is_users(getattr(function, "__wrapped__", np.add)):
        return True
    is_known = type(function) is np.ufunc or issubclass(type(function), type)
    return not is_known and role_of_object(function) is Role.FOLLOWED


def is_distribution(thing: object) -> bool:
    return hasattr(type(thing), "rvs")


def is_standard(namespace: Mapping[str, object]) -> bool:
    """Whether these are the globals of a module of Python's standard library."""
    return str(namespace.get("__name__")).partition(".")[0] in sys.stdlib_module_names


def frames_inside(outer: Callable[..., object]) -> Iterator[FrameType]:
    """The frames of followed code that run inside the latest call of `outer`, innermost first."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code is not outer.__code__:
        if role_of(frame.f_globals) is Role.FOLLOWED:
            yield frame
        frame = frame.f_back


def first_line(function: object) -> Line | None:
    """Where a function, a method or a module's `forward` is defined."""
    code = getattr(getattr(function, "forward", function), "__code__", None)
    return code and Line(code.co_filename, code.co_firstlineno)


@functools.lru_cache(maxsize=1024)
def is_installed(file: str) -> bool:
    """Whether this file belongs to Python or to an installed package."""
    folders = [os.path.dirname(os.__file__), site.getusersitepackages(), *site.getsitepackages()]
    starts = [os.path.join(folder, "") for folder in folders if folder != sys.prefix]
    return file.startswith((*starts, "<frozen"))
