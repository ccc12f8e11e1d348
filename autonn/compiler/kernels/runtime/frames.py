"""Which slot of a run's frame holds each value."""

from collections.abc import Collection, Iterable

from autonn.compiler.kernels.buffers import Memory
from autonn.compiler.kernels.graph import Value
from autonn.compiler.kernels.planning import workspace
from autonn.compiler.kernels.planning.fuse import Step
from autonn.compiler.kernels.runtime.python_steps import Location
from autonn.compiler.program import Spec


class FrameLayout:
    """The inputs come first, then the workspace, the outputs that kernels write, and the rest."""

    def __init__(
        self,
        inputs: list[Value],
        outputs: list[Value],
        writable: Collection[int],
        steps: list[Step],
        buffers: Memory,
    ) -> None:
        self.inputs, self.outputs = inputs, outputs
        written = dict.fromkeys(x.owner for x in outputs if x.is_written)
        self.offsets, size = workspace.plan_workspace(steps, written)
        given_away = {outputs[position].owner for position in writable}
        self.pools = buffers.pools(
            size, [(Spec(x.shape, x.dtype), x in given_away) for x in written]
        )
        self.template: list[object] = [*[None] * len(inputs), *self.pools]
        self._slots = {x: slot for slot, x in enumerate([*inputs, None, *written])}
        self._slots |= dict.fromkeys(self.offsets, len(inputs))

    def slot(self, value: Value) -> int:
        """Constants and the results of Python steps get theirs when they are first asked for."""
        owner = value.owner
        if owner not in self._slots:
            self._slots[owner] = len(self.template)
            self.template.append(owner.detail if owner.kind == "constant" else None)
        return self._slots[owner]

    def locate(self, value: Value) -> tuple[int, int]:
        """The slot of `value`, and how many bytes into that array its first element is."""
        offset = self.offsets.get(value.owner, 0) + value.offset * value.dtype.itemsize
        return self.slot(value), offset

    def locations(self, values: Iterable[Value]) -> list[Location]:
        """How a step in Python finds these values."""
        found = []
        for value in values:
            slot, offset = self.locate(value)
            strides = tuple(stride * value.dtype.itemsize for stride in value.strides)
            is_whole = value.kind != "view" and value.owner not in self.offsets
            view = None if is_whole else (value.shape, value.dtype, offset, strides)
            found.append(Location(slot, view))
        return found
