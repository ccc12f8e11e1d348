"""From LLVM IR to machine code, and to built-in functions that Python calls at full speed."""

import ctypes
import functools
import os
import struct
import threading
import weakref
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm

from autonn.compiler.kernels.builder import Builder, Target, Word

IS_X86 = llvm.get_default_triple().startswith("x86_64")

_FASTCALL = 0x80  # CPython's METH_FASTCALL: the arguments arrive as a C array
_NAME = ctypes.create_string_buffer(b"kernels")

_new_builtin = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_char_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))

# llvmlite's own methods share one lock. Modules with contexts of their own do not need it.
_finalize = ctypes.CDLL(llvm.ffi.lib._name).LLVMPY_FinalizeObject

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()


@functools.cache
def host() -> tuple[str, str]:
    """The name and the features of this processor."""
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


processor = host  # the one that kernels are made for, which tests replace


def target() -> Target:
    features = f"{processor()[1]},"
    if "+avx512f," in features:
        return Target(vector_bytes=64, registers=32)
    if "+avx," in features:
        return Target(vector_bytes=32, registers=16)
    return Target(vector_bytes=16, registers=32 if "+neon," in features else 16)


def call_python(code: Builder, name: str, *arguments: Word | int) -> Word:
    """Make `code` call a function of CPython's C API."""
    return code.call(Word(code, str(_address_of(name))), *arguments)


def _address_of(name: str) -> Any:
    return ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value


def _definition(address: int) -> bytes:
    """CPython's PyMethodDef, for the C function at `address`."""
    return struct.pack("PPiP", ctypes.addressof(_NAME), address, _FASTCALL, 0)


_ALLOCATE = _definition(_address_of("PyType_GenericNew"))


def allocator(kind: type) -> Callable[[], Any]:
    """Makes a bare `kind` in half the time of `object.__new__`, which a tiny step notices."""
    return _new_builtin(_ALLOCATE, kind, id(_ALLOCATE))  # which it thereby keeps alive


class Code:
    """The machine code of the LLVM module `text`. It is freed with this object.

    A thread makes it, without the GIL, and only `address` waits for that.
    """

    def __init__(self, text: str, cpu: tuple[str, str], is_optimised: bool = True) -> None:
        triple = llvm.Target.from_default_triple()
        # For AArch64, level 0 means another instruction selector, which hangs on some kernels.
        level = 1 if is_optimised or not IS_X86 else 0
        machine = triple.create_target_machine(*cpu, opt=level, jit=True)
        llvm_context = llvm.create_context()
        module = llvm.parse_assembly(text, llvm_context)
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        # Kernels are already tiled and vectorised, so all that they need is variables in registers.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
        self._engine = llvm.create_mcjit_compiler(module, machine)
        # The cycle collector would dispose of these two in any order, and the wrong one crashes.
        weakref.finalize(self, _dispose, self._engine, llvm_context).atexit = False
        self._is_made = threading.Event()
        threading.Thread(target=self._make, name=__name__, daemon=False).start()  # exit must wait

    def _make(self) -> None:
        _finalize(self._engine)
        self._is_made.set()

    def address(self, name: str) -> int:
        self._is_made.wait()  # after Ctrl-C in a join, Python would take the thread for finished
        return self._engine.get_global_value_address(name)

    def builtin(self, name: str, *bound: Any) -> Callable[..., Any]:
        """The function `name(a tuple that starts with bound, arguments, their number)`."""
        definition = _definition(self.address(name))  # in the tuple, it outlasts the function
        return _new_builtin(definition, (*bound, definition, self), None)


# A function that is traced again, say for a replaced layer, often needs the very same code.
load = functools.lru_cache(maxsize=16)(Code)


def _dispose(engine: Any, llvm_context: Any) -> None:
    engine.close()
    llvm_context.close()


def _wait_for_makers() -> None:
    for thread in threading.enumerate():
        if thread.name == __name__ and thread.is_alive():
            thread.join()


if hasattr(os, "register_at_fork"):  # a child would wait for ever for half-made code
    os.register_at_fork(before=_wait_for_makers)
