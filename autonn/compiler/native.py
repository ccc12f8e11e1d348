"""From LLVM IR to built-in functions that Python calls at full speed."""

import ctypes
import functools
import struct
import weakref
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm

from autonn.compiler.builder import Target

_FASTCALL = 0x80  # CPython's METH_FASTCALL: the arguments arrive as a C array
_NAME = ctypes.create_string_buffer(b"kernels")

_new_builtin = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_char_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()
for _name in (
    "PyBool_FromLong",
    "PyLong_FromLong",
    "PyDict_GetItem",
    "PyEval_SaveThread",
    "PyEval_RestoreThread",
):
    llvm.add_symbol(_name, ctypes.cast(getattr(ctypes.pythonapi, _name), ctypes.c_void_p).value)


@functools.cache
def processor() -> tuple[str, str]:
    """The name and the features of the processor that code is made for."""
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def target() -> Target:
    features = processor()[1].split(",")
    if "+avx512f" in features:
        return Target(vector_bytes=64, registers=32)
    if "+avx" in features:
        return Target(vector_bytes=32, registers=16)
    return Target(vector_bytes=16, registers=32 if "+neon" in features else 16)


# A function that is traced again, say for a replaced layer, often needs the very same code.
@functools.lru_cache(maxsize=8)
def load(text: str, names: tuple[str, ...], cpu: tuple[str, str]) -> dict[str, Callable[..., Any]]:
    """Compile the module `text`. Its code is freed with the last of the returned functions."""
    machine = llvm.Target.from_default_triple().create_target_machine(*cpu, opt=2, jit=True)
    llvm_context = llvm.create_context()
    module = llvm.parse_assembly(text, llvm_context)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    # The kernels are already tiled and vectorised, so all that they need is variables in registers.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    # The cycle collector would dispose of these two in any order, and the wrong one crashes.
    lifetime = _Lifetime()
    weakref.finalize(lifetime, _dispose, engine, llvm_context).atexit = False
    return {name: _builtin(engine.get_function_address(name), lifetime) for name in names}


class _Lifetime:
    """Held by every function of one module."""


def _dispose(engine: Any, llvm_context: Any) -> None:
    engine.close()
    llvm_context.close()


def _builtin(address: int, lifetime: _Lifetime) -> Callable[..., Any]:
    # CPython's PyMethodDef. As bytes in a tuple, it is sure to outlast the function.
    definition = struct.pack("PPiP", ctypes.addressof(_NAME), address, _FASTCALL, 0)
    return _new_builtin(definition, (definition, lifetime), None)
