"""From LLVM IR to machine code for this processor."""

import functools
import sys
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm

from autonn.compiler.kernels import internals
from autonn.compiler.kernels.loading import compiling, llvm_lock
from autonn.compiler.kernels.machine import cache
from autonn.compiler.kernels.machine.builder import Builder, Target, Word

with llvm_lock:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    TRIPLE: str = llvm.get_default_triple()

IS_X86 = TRIPLE.startswith("x86_64")

_finalize = internals.finalizer(llvm)


class Processor(NamedTuple):
    """A processor, by LLVM's names."""

    name: str
    features: str


@functools.cache
def host() -> Processor:
    with llvm_lock:
        return Processor(llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())


processor = host  # the one that kernels are made for, which tests replace


def target() -> Target:
    # Every 64-bit ARM has these registers, but on macOS and Windows LLVM lists no features.
    if TRIPLE.startswith(("aarch64", "arm64")):
        return Target(vector_bytes=16, registers=32)
    features = processor()[1].split(",")
    if "+avx512f" in features:
        return Target(vector_bytes=64, registers=32)
    return Target(vector_bytes=32 if "+avx" in features else 16, registers=16)


def call_python(code: Builder, name: str, *arguments: Word | int) -> Word:
    """Make `code` call a function of CPython's C API."""
    return code.call(Word(code, str(internals.api_address(name))), *arguments)


class Code:
    """The machine code of the LLVM module `text`. It is freed with this object.

    A thread makes it, without the GIL, and only `address` waits for that. With a `place` in the
    cache, it is read from there, or else written there.
    """

    def __init__(
        self, text: str, cpu: Processor, is_optimised: bool = True, place: Path | None = None
    ) -> None:
        self._is_made = threading.Event()
        stored = place and cache.read(place)
        with llvm_lock:
            parts = _engine_for("" if stored else text, cpu, is_optimised)
            self._engine, self._module, self._context = parts
            if stored:
                self._engine.add_object_file(llvm.ObjectFileRef.from_data(stored))
            elif place:
                self._engine.set_object_cache(lambda module, code: cache.write(place, code))
            weakref.finalize(self, _dispose, self._engine, self._context).atexit = False
            # The thread is no daemon, because exiting while LLVM is at work would crash.
            threading.Thread(target=self._make, daemon=False).start()
            compiling.add(self._is_made)

    def _make(self) -> None:
        try:
            _finalize(self._engine)
        finally:
            self._is_made.set()

    def address(self, name: str) -> int:
        with llvm_lock:
            self._is_made.wait()
            if self._is_made in compiling:  # the IR takes more memory than the code made of it
                compiling.remove(self._is_made)
                self._engine.remove_module(self._module)
                self._module.close()
                self._context.close()
            return self._engine.get_global_value_address(name)

    def builtin(self, name: str, *bound: object) -> Callable[..., Any]:
        """The function `name(a tuple that starts with bound, arguments, their number)`."""
        return internals.builtin(self.address(name), (*bound, self))


# A function that is traced again, say for a replaced layer, often needs the very same code.
@functools.lru_cache(maxsize=16)
def load(text: str, cpu: Processor, is_optimised: bool) -> Code:
    """The code of kernels. Unlike the driver's, their text has no address of this process."""
    versions = sys.modules["autonn"].__version__, llvmlite.__version__, llvm.llvm_version_info
    place = cache.place_for(versions, TRIPLE, cpu, is_optimised, text)
    return Code(text, cpu, is_optimised, place)


def _engine_for(text: str, cpu: Processor, is_optimised: bool) -> tuple[Any, Any, Any]:
    """An execution engine for `text`, its module, and the LLVM context that they live in."""
    # For AArch64, level 0 means another instruction selector, which hangs on some kernels.
    level = 1 if is_optimised or not IS_X86 else 0
    machine = llvm.Target.from_default_triple().create_target_machine(*cpu, opt=level, jit=True)
    llvm_context = llvm.create_context()
    module = llvm.parse_assembly(text, llvm_context)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    # Kernels are already tiled and vectorised, so all that they need is variables in registers.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return llvm.create_mcjit_compiler(module, machine), module, llvm_context


_unused: list[tuple[Any, Any]] = []


def _dispose(engine: Any, llvm_context: Any) -> None:
    """The collector may call this in any thread, so it must not wait. The next call catches up."""
    _unused.append((engine, llvm_context))
    if llvm_lock.acquire(blocking=False):
        try:
            while _unused:
                for part in _unused.pop():  # the other order would crash
                    part.close()
        finally:
            llvm_lock.release()
