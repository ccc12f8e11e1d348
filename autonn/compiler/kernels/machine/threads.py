"""Helper threads, which run parts of large kernels. They know nothing of Python.

Each has a mailbox. The caller posts a part in each, runs the first part itself, and takes back any
that no helper has started. So it never waits for a thread that is asleep, busy or lost in a fork.
A part writes only its own elements, in a fixed order, so who runs it makes no difference.
"""

import contextlib
import ctypes
import functools
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from autonn.compiler.kernels.machine import native
from autonn.compiler.kernels.machine.builder import Builder, Word

MOST = 16
LEAST_CYCLES = 6_000  # for one part; a shorter one would gain less than handing it over costs
SPINS = 4096  # about 0.1 ms, which bridges the gap between two kernels, or two steps
CGROUP = Path("/sys/fs/cgroup")  # where Linux states a container's limits

# The words of a mailbox, which has two cache lines to itself. In the caller's, number 0, the state
# says whether some caller is using the helpers.
_STATE, _KERNEL, _ADDRESSES, _IS_ASLEEP, _ALARM = range(5)
_MAILBOX_BYTES = 128
_IDLE, _POSTED, _TAKEN = range(3)

if sys.platform == "win32":
    _YIELD = ctypes.windll.kernel32.SwitchToThread
else:
    _YIELD = ctypes.pythonapi.sched_yield
_PAUSE = "llvm.x86.sse2.pause()" if native.IS_X86 else "llvm.donothing()"


def limit() -> int:
    """The cores that this process may use, or its quota or OMP_NUM_THREADS if that is less."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    wanted = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return max(1, min(MOST, cores or 1, _quota(), int(wanted) if wanted.isdecimal() else MOST))


def _quota() -> int:
    """A container sees all cores, but is paused once its threads have used up its share of time."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):  # no such files, or a quota of "max"
            share, period = map(int, " ".join((CGROUP / x).read_text() for x in names).split())
            if share > 0:
                return share // period
    return MOST


def parts_for(kernels: list[float]) -> list[int]:
    """How many threads should share each of a program's kernels, given the cycles that they take.

    Moving data between cores is slow, so helpers are used only if some kernel is long. Then they
    take part in short ones too, because part of the data is already in their caches.
    """
    most = limit() if max(kernels, default=0) >= 9 * LEAST_CYCLES else 1
    if most > 1:
        _pool()  # so that its code is made while the kernels are written
    return [max(1, min(most, int(cycles / LEAST_CYCLES))) for cycles in kernels]


def dispatcher(parts: int) -> int:
    """The address of a function that runs the kernel in a row of a plan, in that many parts."""
    pool = _pool()
    with pool.lock:
        while pool.size < parts:
            pool.start_helper()
    return pool.code.address("dispatch")


class _Pool:
    def __init__(self) -> None:
        mailboxes = f"@mailboxes = global [{MOST * _MAILBOX_BYTES} x i8] zeroinitializer, align 128"
        text = "\n".join([mailboxes, _write_dispatch(), _write_serve()])
        self.code = native.Code(text, native.host())
        self.lock, self.size = threading.Lock(), 1
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.forget_helpers)

    def forget_helpers(self) -> None:
        self.lock, self.size = threading.Lock(), 1
        ctypes.memset(self.code.address("mailboxes"), 0, MOST * _MAILBOX_BYTES)

    def start_helper(self) -> None:
        start = ctypes.PYFUNCTYPE(ctypes.c_ulong, ctypes.c_void_p, ctypes.c_size_t)
        start(("PyThread_start_new_thread", ctypes.pythonapi))(
            self.code.address("serve"), self.size
        )
        self.size += 1


_pool = functools.cache(_Pool)


def _mailbox(code: Builder, number: Word | int) -> Word:
    return code.word("ptrtoint ptr @mailboxes to i64") + number * _MAILBOX_BYTES


def _has(box: Word, field: int, content: int) -> str:
    found = box.code.word(f"load atomic i64, ptr {(box + 8 * field).pointer()} acquire, align 8")
    return found.compare("eq", content)


def _set(box: Word, field: int, content: int) -> None:
    box.code.line(f"store atomic i64 {content}, ptr {(box + 8 * field).pointer()} release, align 8")


@contextlib.contextmanager
def _on_changing(box: Word, old: int, new: int) -> Iterator[None]:
    """Change the state from `old` to `new`. Only the one thread that succeeds runs the body."""
    code, state = box.code, box + 8 * _STATE
    with code.when(_has(box, _STATE, old)):  # a look is cheaper than a failed exchange
        outcome = code.assign(
            f"cmpxchg ptr {state.pointer()}, i64 {old}, i64 {new} seq_cst seq_cst"
        )
        with code.when(code.assign(f"extractvalue {{i64, i1}} {outcome}, 1")):
            yield


def _wait(code: Builder, spin: Any) -> None:
    """Now and then give up the core, since the thread that we wait for may need this very one."""
    code.line(f"call void @{_PAUSE}")
    with code.when((spin & 127).compare("eq", 127)):
        code.call(Word(code, str(ctypes.cast(_YIELD, ctypes.c_void_p).value)))


def _write_serve() -> str:
    """What a helper runs. It sleeps by taking its alarm, a lock, a second time."""
    code = Builder(1)
    (number,) = code.parameters
    box = _mailbox(code, number)
    box[_ALARM] = alarm = native.call_python(code, "PyThread_allocate_lock")
    code.place("sleep")
    native.call_python(code, "PyThread_acquire_lock", alarm, 1)
    code.place("awake")
    with code.loop(SPINS) as spin:
        with _on_changing(box, _POSTED, _TAKEN):
            code.call(box[_KERNEL], box[_ADDRESSES], number)
            _set(box, _STATE, _IDLE)
            code.jump("awake")
        _wait(code, spin)
    _set(box, _IS_ASLEEP, 1)
    code.jump("sleep")
    return code.definition("serve")


def _write_dispatch() -> str:
    code = Builder(3)
    addresses, _, row = code.parameters
    kernel, parts, own = row[1], row[2], _mailbox(code, 0)
    with _on_changing(own, _IDLE, _TAKEN):
        with code.loop(parts, 1) as number:
            box = _mailbox(code, number)
            box[_KERNEL], box[_ADDRESSES] = kernel, addresses
            _set(box, _STATE, _POSTED)
            with code.when(_has(box, _IS_ASLEEP, 1)):
                _set(box, _IS_ASLEEP, 0)
                native.call_python(code, "PyThread_release_lock", box[_ALARM])
        code.call(kernel, addresses, 0)
        with code.loop(parts, 1) as number:
            box = _mailbox(code, number)
            with _on_changing(box, _POSTED, _IDLE):
                code.call(kernel, addresses, number)
        with code.loop(parts, 1) as number:
            with code.loop(2**62) as spin:
                code.jump_if(_has(_mailbox(code, number), _STATE, _IDLE), "done")
                _wait(code, spin)
            code.place("done")
        _set(own, _STATE, _IDLE)
        code.give(0)
    with code.loop(parts) as number:  # another Python thread has the helpers
        code.call(kernel, addresses, number)
    return code.definition("dispatch")
