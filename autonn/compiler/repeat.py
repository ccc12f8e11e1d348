"""Many calls of a compiled training step in one native call, which is how `fit` runs them.

Only addresses differ from step to step: the next batch, the next learning rate, and two buffers for
each tensor that take turns. The checks are made once before a block of steps, and the tensors
change once, after it.
"""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from autonn.compiler import memory, runtime
from autonn.compiler.origins import slots_of
from autonn.compiler.program import Spec, Value
from autonn.compiler.replay import Writer
from autonn.compiler.source import Miss
from autonn.ops import random

FEWEST_STEPS, MOST_STEPS = 16, 4096  # in a block; fewer take less time as plain calls
MOST_WORK = 2**30  # elements, so that Ctrl-C waits for a fraction of a second at most
MOST_DRAWS = 2**20  # elements that host inputs supply ahead of time


def repeat(step: Any, calls: range, *stacks: Any) -> Iterator[Any]:
    """Make `calls` of the compiled `step`, and yield its results, which are numbers, in arrays.

    Call i gets row i of each of `stacks`, starting over when they run out. Between two yields the
    tensors are as plain calls would have left them, and the caller must not change them.
    """
    stacks = tuple(np.require(x, x.dtype.newbyteorder("="), ["C", "A"]) for x in stacks)
    done, may_repeat = calls.start, True
    while done < calls.stop:
        # A plain call finds the program. If that fits the next call too, it fits all the rest.
        yield np.array([step(*[stack[done % len(stack), ...] for stack in stacks]).item()])
        done, replay = done + 1, step.programs.replays[0]
        while may_repeat and replay.writer and calls.stop - done >= FEWEST_STEPS:
            replay.repeater = replay.repeater or Repeater(replay.writer)
            picks = np.arange(done, min(calls.stop, done + replay.repeater.length))
            block = Block(tuple(x[0, ...] for x in stacks), stacks, picks, np.empty(len(picks)))
            if type(outcome := replay.repeater.run(block, {})) is Miss:
                may_repeat = outcome is not _FAILED
                break
            done += len(picks)
            yield block.results


class Block(NamedTuple):
    rows: tuple[Any, ...]  # arguments for the checks to see
    stacks: tuple[Any, ...]
    picks: Any  # the number of each call
    results: Any


_FAILED = Miss("a step would raise an error, which a plain call must do")


class Repeater:
    """`run(block, {})` is like the program's own `run`, but for a whole block of calls."""

    def __init__(self, writer: Writer) -> None:
        self.writer, refer = writer, writer.source.refer
        steps = [step for step in writer.steps if step.kind != "call"]
        self.hosts = [step for step in writer.steps if step.kind == "call"]
        work = sum(value.size for step in steps for value in step.loads)
        draws = sum(value.size for step in self.hosts for value in step.stores)
        self.length = max(1, min(MOST_STEPS, MOST_WORK // work, MOST_DRAWS // max(draws, 1)))
        rows, self.columns = writer.plan(steps)
        self.run_all = runtime.repeater(rows, writer.kernels.code)
        drawn = {writer.name(value) for step in self.hosts for value in step.stores}
        names = {*self.columns, *map(writer.name, writer.carried)} - drawn
        arrays = ", ".join(f"{name!r}: {name}" for name in names)
        call = f"if not {refer(self._run)}(block, {{{arrays}}}): return {refer(_FAILED)}"
        self.run = writer.source.compile(
            ["block, args = args, args.rows", *writer.before, call, *writer.after]
        )

    def _run(self, block: Block, arrays: dict[str, Any]) -> bool:
        """If the block does not finish, what the host inputs changed is put back as it was."""
        owners = [owner for step in self.hosts for owner in step.values[0].detail.args[:1]]
        saved = [(x, name, getattr(x, name)) for x in owners for name in slots_of(type(x))]
        generator, is_done = random.get_state(), False
        try:
            is_done = self._run_steps(block, arrays, self._draw(len(block.picks)))
        finally:
            if not is_done:
                random.set_state(generator)
                for owner, name, content in saved:
                    setattr(owner, name, content)
        return is_done

    def _draw(self, count: int) -> dict[str, Any]:
        """Each host input's values for `count` calls, made in the order of plain calls."""
        hosts = [step.values[0].detail for step in self.hosts]
        calls = [itertools.starmap(x.function, itertools.repeat(x.args, count)) for x in hosts]
        drawn = list(itertools.chain.from_iterable(zip(*calls, strict=True)))
        return {
            self.writer.name(value): np.array(drawn[i :: len(hosts)], value.dtype).reshape(
                count, *value.shape
            )
            for i, step in enumerate(self.hosts)
            for value in step.stores
        }

    def _run_steps(self, block: Block, arrays: dict[str, Any], drawn: dict[str, Any]) -> bool:
        writer, steps = self.writer, np.arange(len(block.picks))
        addresses: dict[str, Any] = {name: _address(array) for name, array in arrays.items()}
        for name, stack in drawn.items():
            addresses[name] = _address(stack) + steps * stack.strides[0]
        for row, stack in zip(block.rows, block.stacks, strict=True):
            for name in (name for name, array in arrays.items() if array is row):
                addresses[name] = _address(stack) + block.picks % len(stack) * stack.strides[0]
        result = writer.name(writer.returned.owner)
        results = np.empty(len(steps), writer.returned.dtype)
        places = _address(results) + steps[:-1] * results.itemsize
        addresses[result] = np.append(places, addresses[result])
        spares = {old: _like(old) for old in writer.carried}
        is_last_turn = steps[::-1] % 2 == 0
        for old, new in writer.carried.items():
            read, written = writer.name(old), writer.name(new.owner)
            turns = np.where(is_last_turn, addresses[written], _address(spares[old]))
            addresses[read], addresses[written] = np.append(addresses[read], turns[:-1]), turns
        table = np.empty((len(steps), len(self.columns)), np.int64)
        for column, name in enumerate(self.columns):
            table[:, column] = addresses[name]
        if self.run_all(table):
            return False
        block.results[:-1], block.results[-1] = results[:-1], arrays[result].item()
        return True


def _address(array: Any) -> int:
    return array.__array_interface__["data"][0]


def _like(value: Value) -> Any:
    return memory.empty(Spec(value.shape, value.dtype))
