"""Everything that relies on the inside of CPython, NumPy or llvmlite, and a test of it.

Machine code reads the headers of Python's objects directly, because asking Python for addresses
and shapes would take longer than a small network's whole training step. The offsets below come
from the C structs of CPython and NumPy. No machine code runs until `self_test` has confirmed them.
"""

import contextvars
import ctypes
import functools
import struct
import sys
from collections.abc import Callable, Iterator
from types import CellType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any, TypeVar

import numpy as np

Kind = TypeVar("Kind")

# Offsets in bytes from the address of an object, which is its id().
REFERENCES = 0
BODY = object.__basicsize__  # a float or NumPy scalar has its number here, and a cell its content
TYPE, LENGTH = BODY - 8, BODY
LIST_ITEMS, TUPLE_ITEMS = BODY + 8, tuple.__basicsize__  # a list holds a pointer to its items
DATA, RANK, SHAPE, DTYPE, FLAGS = BODY, BODY + 8, BODY + 16, BODY + 40, BODY + 48  # of an array
DTYPE_LETTERS = BODY + 9  # of a dtype: its `char`, and then its `byteorder`
C_ORDER_AND_ALIGNED = 0x101  # among an array's flags
_DICT_VERSION, _CLASS_VERSION = BODY + 8, BODY + 368
_SLOT_DEFINITION, _SLOT_OFFSET = BODY + 24, 16

_DICTS_HAVE_VERSIONS = sys.version_info < (3, 13)
_NO_VERSION = ctypes.c_int64(0)
_FASTCALL = 0x80  # CPython's METH_FASTCALL: the arguments arrive as a C array
_NAME = ctypes.create_string_buffer(b"kernels")


# Reading objects


def word(address: int) -> int:
    """The 64-bit integer at `address`."""
    return ctypes.c_int64.from_address(address).value


def data_address(array: object) -> int:
    """Where an array or a NumPy scalar keeps its data. `.ctypes` takes several times as long."""
    return word(id(array) + DATA) if isinstance(array, np.ndarray) else id(array) + BODY


def dtype_letters(dtype: np.dtype[Any]) -> int:
    """The two bytes at `DTYPE_LETTERS`."""
    return int.from_bytes((dtype.char + dtype.byteorder).encode(), "little")


def dict_address(instance: object) -> int | None:
    """Where `instance` keeps the pointer to its `__dict__`."""
    return _c_function("_PyObject_GetDictPtr", ctypes.c_void_p, ctypes.py_object)(instance)


def slot_address(instance: object, slot: MemberDescriptorType) -> int:
    """Where `instance` keeps the content of one of its `__slots__`."""
    return id(instance) + word(word(id(slot) + _SLOT_DEFINITION) + _SLOT_OFFSET)


def cell_address(cell: CellType) -> int:
    """Where a cell keeps its content."""
    return id(cell) + BODY


def function_field_address(function: FunctionType, name: str) -> int:
    """Where a function keeps its `__code__`, `__defaults__` or `__kwdefaults__`."""
    return id(function) + _function_offsets()[name]


@functools.cache
def _function_offsets() -> dict[str, int]:
    """They differ between versions of Python, so they are found by searching an example."""

    def example(first: int = 0, *, second: int = 0) -> None: ...

    offsets = {word(id(example) + x): x for x in range(0, FunctionType.__basicsize__, 8)}
    fields = {x: id(getattr(example, x)) for x in ("__code__", "__defaults__", "__kwdefaults__")}
    return {name: offsets[field] for name, field in fields.items() if field in offsets}


def version_address(holder: dict[Any, Any] | type) -> int:
    """Where to find a word that changes whenever a dict or a class does. 0 there means unknown."""
    if isinstance(holder, type):
        return id(holder) + _CLASS_VERSION
    return id(holder) + _DICT_VERSION if _DICTS_HAVE_VERSIONS else ctypes.addressof(_NO_VERSION)


def _find_error_settings() -> contextvars.ContextVar[Any]:
    np.seterr(**np.geterr())
    return next(iter(contextvars.copy_context()), contextvars.ContextVar("not found"))


# Where NumPy keeps what `np.errstate` has set. Reading it is forty times as fast as np.geterr().
ERROR_SETTINGS = contextvars.Context().run(_find_error_settings)


# Calling C from Python


@functools.cache
def _c_function(name: str, *types: Any) -> Callable[..., Any]:
    return ctypes.PYFUNCTYPE(*types)((name, ctypes.pythonapi))


def api_address(name: str) -> int:
    """The address of a function of CPython's C API."""
    return ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0


def builtin(address: int, bound: object) -> Callable[..., Any]:
    """A built-in function that calls the C function `f(bound, arguments, count)` at `address`."""
    definition = struct.pack("PPiP", ctypes.addressof(_NAME), address, _FASTCALL, 0)  # PyMethodDef
    types = ctypes.py_object, ctypes.c_char_p, ctypes.py_object, ctypes.py_object
    # The last argument only becomes `__module__`, which keeps the definition alive.
    return _c_function("PyCFunction_NewEx", *types)(definition, bound, definition)


@functools.cache
def allocator(kind: type[Kind]) -> Callable[[], Kind]:
    """Makes a bare `kind` in half the time of `object.__new__`, which a tiny step notices."""
    return builtin(api_address("PyType_GenericNew"), kind)


def return_free_memory() -> None:
    """Have glibc give freed memory back to the system, which other C libraries do unasked."""
    if hasattr(ctypes.pythonapi, "malloc_trim"):
        _c_function("malloc_trim", ctypes.c_int, ctypes.c_size_t)(0)


def finalizer(llvm: ModuleType) -> Callable[[Any], None]:
    """A function that makes the machine code of one of llvmlite's execution engines.

    The public method holds a lock that all threads share. Our engines share nothing, so we go
    straight to the C function where we can find it, and several compile at once.
    """
    try:
        return ctypes.CDLL(llvm.ffi.lib._name).LLVMPY_FinalizeObject
    except (AttributeError, OSError):
        return llvm.ExecutionEngine.finalize_object


# The test


@functools.cache
def self_test() -> str | None:
    """The name of the first thing that is not where this file expects it, or None."""
    return next((name for name, holds in _expectations() if not holds), None)


def _expectations() -> Iterator[tuple[str, bool]]:
    """In an order in which no pointer is followed before the earlier findings make that safe."""
    yield "CPython on 64 bits", sys.implementation.name == "cpython" and sys.maxsize > 2**32
    items = [object(), 2.5, np.float32(2.5)]
    yield "an object's header", BODY == 16 and word(id(items) + TYPE) == id(list)
    yield "a reference count", word(id(items[0]) + REFERENCES) == 1
    yield "a float", ctypes.c_double.from_address(id(items[1]) + BODY).value == 2.5
    yield "a NumPy scalar", ctypes.c_float.from_address(id(items[2]) + BODY).value == 2.5
    yield "a length", all(word(id(x) + LENGTH) == 3 for x in (items, dict.fromkeys("abc")))
    yield "a list", word(word(id(items) + LIST_ITEMS) + 8) == id(items[1])
    frozen, cell = tuple(items), CellType(items)
    yield "a tuple", word(id(frozen) + TUPLE_ITEMS + 8) == id(items[1])
    yield "a cell", word(cell_address(cell)) == id(items)
    yield "a function", len(_function_offsets()) == 3
    yield from _array_expectations()
    yield from _attribute_expectations()


def _array_expectations() -> Iterator[tuple[str, bool]]:
    array = np.zeros((2, 3), np.float32)
    yield "an array's data", word(id(array) + DATA) == array.ctypes.data
    yield "an array's dtype", word(id(array) + DTYPE) == id(array.dtype)
    yield "an array's rank", word(id(array) + RANK) % 2**32 == 2
    yield "an array's shape", word(word(id(array) + SHAPE) + 8) == 3
    flags = [word(id(x) + FLAGS) & C_ORDER_AND_ALIGNED for x in (array, array.T)]
    yield "an array's flags", flags[0] == C_ORDER_AND_ALIGNED != flags[1]
    yield "a dtype", word(id(array.dtype) + DTYPE_LETTERS) % 2**16 == dtype_letters(array.dtype)
    before = ERROR_SETTINGS.get(None)
    with np.errstate(all="raise"):
        has_changed = ERROR_SETTINGS.get(None) is not before
    yield "np.errstate's settings", has_changed


def _attribute_expectations() -> Iterator[tuple[str, bool]]:
    kind: Any = type("Example", (), {"__slots__": ("slot", "__dict__")})
    instance = kind()
    instance.slot = namespace = vars(instance)
    yield "a slot's name", word(id(kind.slot) + _SLOT_DEFINITION - 16) == id(kind.slot.__name__)
    yield "a slot", word(slot_address(instance, kind.slot)) == id(namespace)
    address = hasattr(ctypes.pythonapi, "_PyObject_GetDictPtr") and dict_address(instance)
    yield "an instance's dict", bool(address and word(address) == id(namespace))
    versions: dict[str, list[int]] = {"dict": [], "class": []}
    for number in range(2):
        kind.number = namespace["entry"] = number
        hasattr(instance, "number")  # a class gets a version when it is first searched
        versions["dict"].append(word(version_address(namespace)))
        versions["class"].append(word(version_address(kind)))
    for name, (old, new) in versions.items():
        yield f"the version of a {name}", old != new or new == 0
