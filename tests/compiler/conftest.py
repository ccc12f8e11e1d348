"""The fixture `machine`: other processors, several threads, and a fence beside every buffer.

A fence is a page that cannot be read or written, so a kernel that strays ends the test run.
"""

import ctypes
import itertools
import mmap
import platform

import numpy as np
import pytest

from autonn.compiler.kernels import emit, memory, native, runtime, threads
from autonn.compiler.kernels.builder import Target

PAGE = mmap.PAGESIZE

# The processor, the tiles to cut in place of its own, whether the fences stand in front,
# and whether LLVM optimises even the shortest kernels.
MACHINES = {
    "host": (None, None, False, False),
    "avx2": (("haswell", "+avx,+avx2,+fma"), None, True, True),
    "baseline": (("x86-64", ""), None, False, False),
    "512-bit tiles": (None, Target(vector_bytes=64, registers=32), False, True),
}


@pytest.fixture(scope="module", params=MACHINES)
def machine(request):
    processor, target, in_front, optimises_all = MACHINES[request.param]
    if processor and (platform.machine() != "x86_64" or "+avx2" not in native.host()[1]):
        pytest.skip("this processor cannot run that code")
    with pytest.MonkeyPatch.context() as patch:
        if processor:
            patch.setattr(native, "processor", lambda: processor)
        if target:
            patch.setattr(native, "target", lambda: target)
        if optimises_all:
            patch.setattr(emit, "MINOR_CYCLES", 0)
            patch.setattr(emit, "MINOR_SHARE", 0)
        patch.setattr(threads, "LEAST_CYCLES", 100)
        patch.setattr(threads, "limit", lambda: 3)
        _fence_workspace(patch, in_front)
        _fence_arguments(patch, in_front)
        yield request.param


def _pages(size):
    return -(-size // PAGE) * PAGE


def _fenced(size, fences):
    block = np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), np.uint8)
    for fence in fences:
        address = ctypes.c_void_p(block.ctypes.data + fence)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(PAGE), 0) == 0
    return block


class _Size(int):
    """A workspace's size, with the places of its fences."""


def _fence_workspace(patch, in_front):
    plan, allocate = memory.plan_workspace, memory.Memory.allocate

    def plan_with_fences(steps, outputs):
        offsets, total = plan(steps, outputs)
        starts, fences, slots = sorted({*offsets.values(), total}), [0], {}
        for start, end in itertools.pairwise(starts):
            fences.append(fences[-1] + PAGE + _pages(end - start))
            slots[start] = fences[-2] + PAGE, fences[-1]
        for value, offset in offsets.items():
            start, end = slots[offset]
            offsets[value] = start if in_front else end - value.size * value.dtype.itemsize
        size = _Size(fences[-1] + PAGE)
        size.fences = fences
        return offsets, size

    def allocate_with_fences(self):
        return _fenced(self.workspace_size, self.workspace_size.fences), *allocate(self)[1:]

    patch.setattr(memory, "plan_workspace", plan_with_fences)
    patch.setattr(memory.Memory, "allocate", allocate_with_fences)


def _fence_arguments(patch, in_front):
    runner = runtime.runner

    def moved(array):
        is_workspace = type(getattr(getattr(array, "base", None), "obj", None)) is mmap.mmap
        if not isinstance(array, np.ndarray) or is_workspace:
            return array
        end = PAGE + _pages(array.nbytes)
        copy = _fenced(end + PAGE, [0, end])[PAGE if in_front else end - array.nbytes :]
        ctypes.memmove(copy.ctypes.data, array.ctypes.data, array.nbytes)
        return copy

    def runner_with_fences(*plan):
        run = runner(*plan)

        def run_on_copies(*arrays):
            copies = [moved(array) for array in arrays]
            failed = run(*copies)
            for array, copy in zip(arrays, copies, strict=True):
                if copy is not array and array.tobytes() != copy[: array.nbytes].tobytes():
                    ctypes.memmove(array.ctypes.data, copy.ctypes.data, array.nbytes)
            return failed

        return run_on_copies

    patch.setattr(runtime, "runner", runner_with_fences)
