"""The table of steps that the driver goes through. `driver` describes its rows."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from autonn.compiler.kernels.codegen.emit import Kernels
from autonn.compiler.kernels.graph import Value
from autonn.compiler.kernels.internals import data_address
from autonn.compiler.kernels.machine import threads
from autonn.compiler.kernels.planning.bodies import BodyPlan
from autonn.compiler.kernels.planning.fuse import Step
from autonn.compiler.kernels.runtime import driver
from autonn.core.types import Array

# Gives the slot of a value, and how many bytes past that address its first element is.
Locator: TypeAlias = Callable[[Value], tuple[int, int]]


class Plan:
    """`table` has a row for each step. It is valid only while `parts` is kept alive."""

    def __init__(self, steps: Sequence[Step], kernels: Kernels, locate: Locator) -> None:
        self.parts: list[object] = [kernels.code]
        self.table = self._table(steps, kernels, locate)

    def _table(self, steps: Sequence[Step], kernels: Kernels, locate: Locator) -> Array:
        rows = []
        for step in steps:
            arrays = step.arrays
            if step.kind == "call":
                start, arrays = [driver.address("stop"), 0, 0], step.stores
            elif step.body:
                start = self._loop(step.body, arrays, kernels)
            else:
                kernel, parts = kernels.entry(step)
                start = [kernel if parts == 1 else threads.dispatcher(parts), kernel, parts]
            rows.append([*start, len(arrays), *(word for x in arrays for word in locate(x))])
        return driver.table(rows)

    def _loop(self, body: BodyPlan, arrays: list[Value], kernels: Kernels) -> list[int]:
        """In place of a kernel and its parts, a loop's row has two tables and its length."""
        positions = {array: position for position, array in enumerate(arrays)}
        slots = driver.table([[positions[array], *rest] for array, *rest in body.slots])
        steps = self._table(body.steps, kernels, body.locate)
        both = driver.table([[data_address(steps), data_address(slots)]])
        self.parts += [slots, steps, both]
        return [driver.address("run_loop"), data_address(both), body.scan.length]
