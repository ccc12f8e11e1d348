"""The memory that programs write to, and its reuse from one run to the next.

Allocating would take longer than a small step's arithmetic, so arrays are kept in pools. An array
is free when its pool holds the only reference to it. So a run never overwrites a result that
somebody has kept, nor the workspace of a run in another thread.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from autonn.compiler.kernels.internals import return_free_memory
from autonn.compiler.program import Spec
from autonn.core.types import Array

ALIGNMENT = 64  # a cache line, and the widest vector
SMALLEST_ALIGNED = 1024  # bytes; aligning a smaller array would cost more than it gains
FEWEST_KEPT, MOST_KEPT = 4, 16  # arrays in a pool, for when the caller holds the last few results
SPARE_BYTES = 4 * 2**20  # so much may lie unused in one pool, and in the pools of idle programs


class Pool(list[Array]):
    """Arrays of one shape and dtype. Machine code takes the first that is free."""

    def __init__(self, spec: Spec, is_writable: bool = False) -> None:
        self.spec, self.is_writable = spec, is_writable

    def grow(self) -> Array:
        """Add a new array, because all the others are in use."""
        array = empty(self.spec, self.is_writable)
        del self[: 1 - max(FEWEST_KEPT, min(MOST_KEPT, SPARE_BYTES // (array.nbytes or 1)))]
        self.append(array)
        if array.shape != self.spec.shape:  # another thread has just enlarged the workspace
            self.clear()
        return array


class Memory:
    """The pools that the programs of one function share."""

    def __init__(self) -> None:
        self._workspaces = Pool(Spec((0,), np.dtype(np.uint8)))
        self._outputs: WeakValueDictionary[object, Pool] = WeakValueDictionary()
        self._latest: Sequence[Pool] = ()  # the pools of the last program to allocate

    def pools(self, workspace_size: int, outputs: Sequence[tuple[Spec, bool]]) -> list[Pool]:
        """For a new program: the pool of its workspace, and then one for each output.

        An output comes as its spec, and whether it is writable.
        """
        pools, seen = [self._workspaces], Counter[object]()
        size = max(workspace_size, *self._workspaces.spec.shape)
        self._workspaces.spec = self._workspaces.spec._replace(shape=(size,))
        self._workspaces.clear()
        for kind in outputs:
            seen[kind] += 1
            pools.append(self._outputs.setdefault((kind, seen[kind]), Pool(*kind)))
        return pools

    def release(self) -> None:
        """Free all unused arrays until the next run, for a trace that will need the memory."""
        self._free_all_but([])
        self._workspaces.clear()

    def allocate(self, own: Sequence[Pool], pool: Pool) -> Array:
        """A new array from `pool`, for the program whose pools are `own`."""
        if pool is self._workspaces and pool.spec.shape[0] > SPARE_BYTES:
            return_free_memory()  # a trace has just freed about as much, in pieces too small for it
        if own is not self._latest:
            self._free_all_but([*own, *self._latest])
            self._latest = own
        return pool.grow()

    def _free_all_but(self, recent: Sequence[Pool]) -> None:
        """Otherwise every sequence length, say, would keep its own outputs for good."""
        kept = set(map(id, recent))
        pools = [reference() for reference in self._outputs.valuerefs()]
        idle = [pool for pool in pools if pool and id(pool) not in kept]
        if sum(array.nbytes for pool in idle for array in pool) > SPARE_BYTES:
            for pool in idle:
                pool.clear()


def empty(spec: Spec, is_writable: bool = False) -> Array:
    """An array for kernels to write to, which they can even if Python cannot."""
    size = math.prod(spec.shape) * spec.dtype.itemsize
    if size < SMALLEST_ALIGNED:
        array = np.empty(*spec)
        array.setflags(write=is_writable)
        return array
    raw = np.empty(size + ALIGNMENT, np.uint8)
    # NumPy does not look past a memoryview for a base, so views of this array count as references.
    aligned: Any = raw[-raw.ctypes.data % ALIGNMENT :][:size].data
    aligned = aligned if is_writable else aligned.toreadonly()
    return np.asarray(aligned.cast(spec.dtype.char, spec.shape))
