"""Making a bare tensor or node in half the time of `object.__new__`, which a tiny step notices."""

import ctypes
import struct
from collections.abc import Callable
from typing import Any

from autonn.compiler import native

# CPython's own allocator as a built-in function, whose `self` is the class.
_ALLOCATE = ctypes.cast(ctypes.pythonapi.PyType_GenericNew, ctypes.c_void_p).value
_DEFINITION = struct.pack("PPiP", ctypes.addressof(native._NAME), _ALLOCATE, native._FASTCALL, 0)


def allocator(kind: type) -> Callable[[], Any]:
    return native._new_builtin(_DEFINITION, kind, id(_DEFINITION))  # which it thereby keeps alive
