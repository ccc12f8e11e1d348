"""Many runs of a program in one native call, which is how `fit` takes its steps.

Only addresses differ from run to run: the next batch, the next learning rate, and the weights that
the previous run wrote. Nobody sees the weights in between, so a run updates them in place where it
can, and otherwise uses two arrays in turn.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from autonn.compiler.kernels import buffers
from autonn.compiler.kernels.codegen.emit import Kernels
from autonn.compiler.kernels.graph import Value
from autonn.compiler.kernels.internals import data_address
from autonn.compiler.kernels.planning import workspace
from autonn.compiler.kernels.planning.bodies import work_of
from autonn.compiler.kernels.planning.fuse import Step
from autonn.compiler.kernels.runtime import driver
from autonn.compiler.kernels.runtime.frames import FrameLayout
from autonn.compiler.kernels.runtime.plans import Plan
from autonn.compiler.program import Mismatch, Spec
from autonn.compiler.program.interpreter import dense
from autonn.core.types import Array

MOST_RUNS = 4096  # in one call
MOST_WORK = 2**30  # elements, so that Ctrl-C waits for a fraction of a second at most
MOST_STACKED = 2**20  # elements that host calls supply ahead of time, or that are collected


def can_repeat(
    steps: list[Step], outputs: list[Value], carried: dict[Value, Value], collected: list[Value]
) -> bool:
    """Whether Python has only host calls to make, and kernels write all that differs by run."""
    passed = [*carried.values(), *{x for x in collected if x.kind != "constant"}]
    return (
        all(step.kind != "call" or step.values[0].detail.is_host for step in steps)
        and all(x.is_written or (x.kind != "result" and x not in carried) for x in outputs)
        and all(x.is_written for x in passed)
        and all((old.shape, old.dtype) == (new.shape, new.dtype) for old, new in carried.items())
        and len(set(passed)) == len(passed)
    )


class Repeater:
    """Each run gets, for the inputs in `carried`, those outputs of the run before it."""

    def __init__(
        self,
        steps: list[Step],
        layout: FrameLayout,
        setup: driver.Setup,
        kernels: Kernels,
        carried: dict[Value, Value],
        collected: list[Value],
    ) -> None:
        self._layout, self._carried, self._collected = layout, carried, collected
        self._hosts = [step for step in steps if step.kind == "call"]
        steps = [step for step in steps if step.kind != "call"]
        work = work_of(steps)
        stacked = sum(value.size for step in self._hosts for value in step.stores)
        stacked += sum(value.size for value in collected)
        most = min(MOST_RUNS, MOST_WORK // (work or 1), MOST_STACKED // (stacked or 1))
        self.length = max(1, most)  # of the `picks` for one call
        self._new_frame = driver.bind("new_frame", *setup)
        plan = Plan(steps, kernels, layout.locate)
        self._run_many = driver.bind("run_many", plan.table, plan.parts)
        in_place = workspace.replaceable(steps, carried)
        self._alternating = [new for old, new in carried.items() if old not in in_place]
        self._spares: list[list[Array]] = []  # the second arrays, for each call in progress

    def run(
        self, inputs: Sequence[object], stacks: dict[int, Array], picks: Array
    ) -> tuple[tuple[Array, ...], list[Array]] | Mismatch:
        """Make a run for each of `picks`, which chooses the rows of `stacks` for some inputs.

        Returns the outputs of the last run, and each collected output stacked over the runs. If
        any run would fail, returns a `Mismatch`, and only the host calls have had an effect.
        """
        stacks = {position: dense(stack) for position, stack in stacks.items()}
        last = {i: stack[picks[-1] % len(stack), ...] for i, stack in stacks.items()}
        inputs = [last.get(position, x) for position, x in enumerate(inputs)]
        frame = self._new_frame(*[np.asarray(x) if isinstance(x, int) else x for x in inputs])
        count = len(picks)
        if isinstance(frame, Mismatch):
            return frame
        try:
            drawn = self._draw(count)
        except Exception:  # a schedule's error, say, which must wait until its step is due
            return Mismatch("a host call raises an error")
        try:
            spares = self._spares.pop()
        except IndexError:
            spares = [buffers.empty(Spec(x.shape, x.dtype)) for x in self._alternating]
        table = np.array([data_address(x) for x in frame + spares]).take(self._sources_for(count))
        for position, stack in stacks.items():
            table[:, position] = _row_addresses(stack, picks % len(stack))
        for slot, stack in drawn.items():
            table[:, slot] = _row_addresses(stack, np.arange(count))
        slot_of = self._layout.slot
        gathered = {x: np.empty((count, *x.shape), x.dtype) for x in self._collected}
        for value, stack in gathered.items():
            if value.is_written:
                table[:-1, slot_of(value)] = _row_addresses(stack, np.arange(count - 1))
        has_failed = self._run_many(table)
        self._spares.append(spares)
        if has_failed:
            return Mismatch("one of the steps does not finish")
        for value, stack in gathered.items():
            stack[-1 if value.is_written else ...] = frame[slot_of(value)]
        outputs = tuple([frame[slot_of(x)] for x in self._layout.outputs])
        return outputs, [gathered[x] for x in self._collected]

    def _sources_for(self, count: int) -> Array:
        """For each run and slot, which array goes there: one of the frame's, or else a spare."""
        width, slot = len(self._layout.template), self._layout.slot
        read, written = ([*map(slot, side)] for side in (self._carried, self._carried.values()))
        alternating = [*map(slot, self._alternating)]
        sources = np.tile(np.arange(width), (count, 1))
        # Counted from the end, since the last run must write to the outputs.
        sources[-2::-2, alternating] = width + np.arange(len(alternating))
        sources[1:, read] = sources[:-1, written]
        return sources

    def _draw(self, count: int) -> dict[int, Array]:
        """Make the host calls of `count` runs, in order. Returns a stack of results by slot."""
        hosts = [step.values[0].detail.instruction for step in self._hosts]
        calls = [itertools.starmap(x.function, itertools.repeat(x.args, count)) for x in hosts]
        drawn: list[Any] = list(itertools.chain.from_iterable(zip(*calls, strict=True)))
        return {
            self._layout.slot(x): np.array(drawn[i :: len(hosts)], x.dtype, order="C")
            for i, step in enumerate(self._hosts)
            for x in step.stores
        }


def _row_addresses(stack: Array, rows: Array) -> Array:
    return rows * stack.strides[0] + data_address(stack)
