"""The fixture `machine`: other processors, several threads, and a fence beside every buffer.

A fence is a page that cannot be read or written, so a kernel that strays ends the test run.
"""

import ctypes
import math
import mmap
import platform

import numpy as np
import pytest

from autonn.compiler import shapes
from autonn.compiler.kernels import buffers
from autonn.compiler.kernels.codegen import emit
from autonn.compiler.kernels.graph import is_storable
from autonn.compiler.kernels.machine import native, threads
from autonn.compiler.kernels.machine.builder import Target
from autonn.compiler.kernels.planning import workspace
from autonn.compiler.kernels.runtime import driver
from autonn.compiler.program import Spec

PAGE = mmap.PAGESIZE

# The processor, the tiles to cut in place of its own, whether the fences stand in front,
# and whether LLVM optimises even the shortest kernels.
MACHINES = {
    "host": (None, None, False, False),
    "avx2": (("haswell", "+avx,+avx2,+fma"), None, True, True),
    "baseline": (("x86-64", ""), None, False, False),
    "512-bit tiles": (None, Target(vector_bytes=64, registers=32), False, True),
}


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    """Every shape is compiled at once, or its test would only test the plain function."""
    monkeypatch.setattr(shapes, "PATIENCE", 0)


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
        _fence_arrays(patch, in_front)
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
    plan, pools = workspace.plan_workspace, buffers.Memory.pools

    def plan_with_fences(steps, outputs):
        offsets, _ = plan(steps, outputs)
        fences, slots, sizes = [0], {}, {}
        for value, offset in offsets.items():
            sizes[offset] = max(sizes.get(offset, 0), workspace.size_of(value))
        for offset, size in sizes.items():
            fences.append(fences[-1] + PAGE + _pages(size))
            slots[offset] = fences[-2] + PAGE, fences[-1]
        for value, offset in offsets.items():
            start, end = slots[offset]
            offsets[value] = start if in_front else end - value.size * value.dtype.itemsize
        size = _Size(fences[-1] + PAGE)
        size.fences = fences
        return offsets, size

    def pools_with_fences(self, size, outputs):
        """Each program has its fences elsewhere, and so cannot share its workspace."""
        own = buffers.Pool(Spec((size,), np.dtype(np.uint8)))
        return [own, *pools(self, 0, outputs)[1:]]

    patch.setattr(workspace, "plan_workspace", plan_with_fences)
    patch.setattr(buffers.Memory, "pools", pools_with_fences)


def _fence_arrays(patch, in_front):
    """The inputs, the constants and the outputs."""
    bind = driver.bind

    def empty(spec, is_writable=False):
        if spec.shape and type(spec.shape[0]) is _Size:
            return _fenced(spec.shape[0], spec.shape[0].fences)
        size = math.prod(spec.shape) * spec.dtype.itemsize
        end = PAGE + _pages(size)
        block = _fenced(end + PAGE, [0, end])[PAGE if in_front else end - size :][:size]
        block.setflags(write=is_writable)
        return np.asarray(block.data.cast(spec.dtype.char, spec.shape))

    def moved(array):
        is_dense = type(array) is np.ndarray and array.flags.c_contiguous and array.size
        if not (is_dense and is_storable(array.dtype) and array.dtype.isnative):
            return array
        copy = empty(Spec(array.shape, array.dtype))
        ctypes.memmove(copy.ctypes.data, array.ctypes.data, array.nbytes)
        return copy

    def bind_with_fences(name, *bound):
        function = bind(name, *bound)
        if name != "run":
            return function
        template = driver.Setup(*bound[:-1]).template
        template[:] = map(moved, template)
        return lambda *inputs: function(*map(moved, inputs))

    patch.setattr(buffers, "empty", empty)
    patch.setattr(driver, "bind", bind_with_fences)
