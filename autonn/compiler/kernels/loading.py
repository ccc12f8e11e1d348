"""Loading LLVM on first use, and finding out whether machine code can run here at all."""

import importlib
import os
import threading

from autonn.compiler.kernels import internals


class Unavailable(RuntimeError):
    """Machine code cannot be made or run in this process. The message says why."""


# Held for every use of llvmlite. A forked child would inherit llvmlite's own lock, or half-made
# code, from a thread that it does not have. So a fork waits for this lock and for `compiling`.
llvm_lock = threading.RLock()
compiling: set[threading.Event] = set()  # one for each thread that is making machine code


def start() -> None:
    """Make sure that machine code can run, and have LLVM begin on the part that all programs use.

    Raises `Unavailable` if it cannot.
    """
    if unexpected := internals.self_test():
        raise Unavailable(
            f"This Python or NumPy does not lay out {unexpected} as machine code expects. "
            "Use a standard 64-bit CPython, or a newer autonn."
        )
    with llvm_lock:
        try:
            llvm = importlib.import_module("llvmlite.binding")
        except (ImportError, OSError) as error:
            raise Unavailable(
                f"llvmlite could not be loaded ({error}). Install it with: pip install llvmlite"
            ) from None
        try:
            llvm.check_jit_execution()
        except OSError:
            raise Unavailable(
                "The system denies this process executable memory. Allow that in the security "
                "policy (SELinux, systemd's MemoryDenyWriteExecute or the like)."
            ) from None
        # Whatever compiling needs is imported here, under the lock. A child that was forked in the
        # middle of another thread's import would wait for that import for ever.
        importlib.import_module("numpy.random")
        importlib.import_module("autonn.compiler.kernels.executable")


def _before_fork() -> None:
    llvm_lock.acquire()
    for is_done in list(compiling):
        is_done.wait()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=llvm_lock.release, after_in_child=llvm_lock.release
    )
