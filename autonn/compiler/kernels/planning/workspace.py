"""Where a program's arrays live: the outputs on their own, and the rest in one workspace."""

from collections import defaultdict
from collections.abc import Collection

from autonn.compiler.kernels.buffers import ALIGNMENT
from autonn.compiler.kernels.graph import Value
from autonn.compiler.kernels.planning.fuse import Step


def last_uses(steps: list[Step]) -> dict[Step, list[Value]]:
    """For each step, the values whose memory is free after it."""
    last = {value.owner: step for step in steps for value in step.stores + step.loads}
    freed = defaultdict(list)
    for value, step in last.items():
        freed[step].append(value)
    return freed


def plan_workspace(steps: list[Step], outputs: Collection[Value]) -> tuple[dict[Value, int], int]:
    """The offset in bytes of each value that only the program itself needs, and the total size."""
    offsets: dict[Value, int] = {}
    space, freed = _Space(), last_uses(steps)
    for step in steps:
        dying = [value for value in freed[step] if value in offsets]
        for value in (array.owner for array in step.loads + step.stores):
            if value in offsets or value in outputs or not value.is_written:
                continue
            if old := next((x for x in dying if _can_overwrite(step, x, value)), None):
                offsets[value] = offsets[old]
                dying.remove(old)
                freed[step].remove(old)
            else:
                offsets[value] = space.take(size_of(value))
        for value in freed[step]:
            if value in offsets:
                space.give_back(offsets[value], size_of(value))
    return offsets, space.size


class _Space:
    """A workspace that grows only when none of its gaps is large enough."""

    def __init__(self) -> None:
        self.size = 0
        self._ends: dict[int, int] = {}  # of the gaps, by their starts
        self._starts: dict[int, int] = {}  # by their ends

    def take(self, size: int) -> int:
        """From the smallest gap that fits. Of equals the newest, which may be in the cache."""
        fitting = (start for start, end in reversed(self._ends.items()) if end - start >= size)
        last = self._starts.get(self.size, self.size)
        start = min(fitting, key=lambda start: self._ends[start] - start, default=last)
        end = self._close(start)
        if end > start + size:
            self.give_back(start + size, end - start - size)
        self.size = max(self.size, start + size)
        return start

    def give_back(self, start: int, size: int) -> None:
        """The new gap takes in those on either side."""
        start, end = self._starts.get(start, start), self._close(start + size)
        self._close(start)
        self._ends[start], self._starts[end] = end, start

    def _close(self, start: int) -> int:
        """Remove the gap at `start`, if there is one, and return its end."""
        if start in self._ends:
            del self._starts[self._ends[start]]
        return self._ends.pop(start, start)


def without_idle(steps: list[Step], offsets: dict[Value, int]) -> list[Step]:
    """Leave out each copy that got the memory of its original, and so has nothing to do."""
    return [step for step in steps if not _is_idle(step, offsets)]


def _is_idle(step: Step, offsets: dict[Value, int]) -> bool:
    (value, *others), original = step.values, step.loads[:1]
    is_copy = not others and value.detail == "convert" and value.dtype == original[0].dtype
    return is_copy and offsets.get(value, -1) == offsets.get(original[0].owner)


def replaceable(steps: list[Step], pairs: dict[Value, Value]) -> set[Value]:
    """The inputs among `pairs` whose new values could be written over them."""
    last = {value.owner: index for index, step in enumerate(steps) for value in step.loads}
    first = {x.owner: i for i, step in reversed([*enumerate(steps)]) for x in step.arrays}
    found = set()
    for old, new in pairs.items():
        read, written = last.get(old, -1), first[new.owner]
        if read < written or (read == written and _can_overwrite(steps[read], old, new)):
            found.add(old)
    return found


def size_of(value: Value) -> int:
    return -(-value.size * value.dtype.itemsize // ALIGNMENT) * ALIGNMENT


def _can_overwrite(step: Step, old: Value, new: Value) -> bool:
    """A fused loop loads a whole tile before it stores any of it, so it can work in place."""
    return (
        step.kind == "fused"
        and new.kind == "map"
        and (old.size, old.dtype.itemsize) == (new.size, new.dtype.itemsize)
        and all((x.offset, x.strides) == (0, new.strides) for x in step.loads if x.owner is old)
    )
