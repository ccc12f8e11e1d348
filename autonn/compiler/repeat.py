"""Many calls of a compiled training step in one native call, which is how `fit` runs them.

Only addresses differ from step to step: the next batch and the next learning rate. The checks are
made once before a block of steps, and the tensors change once, after it. In between, nobody can see
their new arrays, so steps update those in place where they can, and else use two in turn.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from autonn.compiler.kernels import memory, runtime
from autonn.compiler.kernels.program import Spec, Value
from autonn.compiler.origins import slots_of
from autonn.compiler.replay import Writer, dense
from autonn.compiler.source import Miss
from autonn.ops import random

FEWEST_STEPS, MOST_STEPS = 32, 4096  # in a block; fewer take less time as plain calls
MOST_WORK = 2**30  # elements, so that Ctrl-C waits for a fraction of a second at most
MOST_DRAWS = 2**20  # elements that host inputs supply ahead of time


def repeat(step: Any, count: int, *stacks: Any) -> Iterator[Any]:
    """Call the compiled `step` `count` times, and yield the numbers it returns, some at a time.

    Call i gets row i of each of `stacks`, starting over when they run out. Between two yields the
    tensors are as plain calls would have left them, and the caller must not change them.
    """
    done, may_repeat = 0, count > FEWEST_STEPS
    stacks = tuple(map(dense, stacks)) if may_repeat else stacks
    repeaters = [x.repeater for x in step.programs.replays if x.repeater and x.repeater.has_run]
    while done < count:
        length = min(repeaters[0].length, count - done) if may_repeat and repeaters else 0
        if length >= FEWEST_STEPS:
            results = repeaters[0].run_block(stacks, np.arange(done, done + length))
            if type(results) is Miss:
                may_repeat, repeaters = results is not _FAILED, repeaters[1:]
                continue
        else:
            # A plain call finds the program. If that fits the next call too, it fits all the rest.
            results = [step(*[stack[done % len(stack), ...] for stack in stacks]).item()]
            replay = step.programs.replays[0]
            if may_repeat and replay.writer and not replay.repeater:
                replay.repeater = Repeater(replay.writer)
            repeaters = [replay.repeater] if replay.repeater else []
        done += len(results)
        yield results


class Block(NamedTuple):
    rows: tuple[Any, ...]  # arguments for the checks to see
    stacks: tuple[Any, ...]
    picks: Any  # the number of each call
    results: Any


_FAILED = Miss("a step would raise an error, which a plain call must do")


class Repeater:
    """Makes a whole block of calls of one program."""

    def __init__(self, writer: Writer) -> None:
        self.writer, refer = writer, writer.source.refer
        self.has_run = False  # which shows that a call leaves things fit for the next
        steps = [step for step in writer.steps if step.kind != "call"]
        self.hosts = [step for step in writer.steps if step.kind == "call"]
        work = sum(value.size for step in steps for value in step.loads)
        draws = sum(value.size for step in self.hosts for value in step.stores)
        self.length = max(1, min(MOST_STEPS, MOST_WORK // work, MOST_DRAWS // max(draws, 1)))
        rows, columns = writer.plan(steps)
        self.run_all = runtime.repeater(rows, writer.kernels.code)
        self.spares: list[list[Any]] = []  # the second buffers, for each block in progress
        self.drawn = [value for step in self.hosts for value in step.stores]
        # The table of addresses has a column for each of these variables.
        names = [*dict.fromkeys([*columns, *map(writer.name, [*writer.carried, *self.drawn])])]
        self.columns = {name: column for column, name in enumerate(names)}
        in_place = memory.replaceable(steps, writer.carried)
        self.alternating = [new for old, new in writer.carried.items() if old not in in_place]
        self.sources = functools.lru_cache(maxsize=2)(self._sources)
        stand_ins = {writer.name(value): "workspace" for value in self.drawn}
        arrays = ", ".join(stand_ins.get(name, name) for name in names)
        # The rows are known by the arguments as given, since the checks may have converted those.
        used = [value for value in writer.arguments if writer.name(value) in self.columns]
        given = ", ".join(f"{self.column(value)}: {value.detail}" for value in used)
        call = f"if not {refer(self._run)}(block, [{arrays}], {{{given}}}): return {refer(_FAILED)}"
        self._checked_run = writer.source.compile(
            ["block, args = args, args.rows", *writer.before, call, *writer.after]
        )

    def run_block(self, stacks: tuple[Any, ...], picks: Any) -> Any:
        """The results of the calls numbered `picks`, or else a `Miss` with nothing changed."""
        block = Block(tuple(stack[0, ...] for stack in stacks), stacks, picks, np.empty(len(picks)))
        if type(outcome := self._checked_run(block, {})) is Miss:
            return outcome
        self.has_run = True
        return block.results

    def column(self, value: Value) -> int:
        return self.columns[self.writer.name(value.owner)]

    def _sources(self, count: int) -> Any:
        """For each step and column, which array it gets: a variable, or past those a spare."""
        width, carried = len(self.columns), self.writer.carried
        read, written = ([*map(self.column, side)] for side in (carried, carried.values()))
        alternating = [*map(self.column, self.alternating)]
        sources = np.tile(np.arange(width), (count, 1))
        # Counted from the end, since the last step must write to the outputs.
        sources[-2::-2, alternating] = width + np.arange(len(alternating))
        sources[1:, read] = sources[:-1, written]
        return sources

    def _run(self, block: Block, arrays: list[Any], given: dict[int, Any]) -> bool:
        """If the block does not finish, what the host inputs changed is put back as it was."""
        owners = [owner for step in self.hosts for owner in step.values[0].detail.args[:1]]
        saved = [(x, name, getattr(x, name)) for x in owners for name in slots_of(type(x))]
        generator, is_done = random.get_state(), False
        try:
            drawn = self._draw(len(block.picks))
            is_done = drawn is not None and self._run_steps(block, arrays, given, drawn)
        finally:
            if not is_done:
                random.set_state(generator)
                for owner, name, content in saved:
                    setattr(owner, name, content)
        return is_done

    def _draw(self, count: int) -> list[Any] | None:
        """The values of `drawn` for `count` calls, made in the order of plain calls."""
        hosts = [step.values[0].detail for step in self.hosts]
        calls = [itertools.starmap(x.function, itertools.repeat(x.args, count)) for x in hosts]
        try:
            drawn = list(itertools.chain.from_iterable(zip(*calls, strict=True)))
        except Exception:  # a schedule's error, say, which must wait until its step is due
            return None
        return [
            np.array(drawn[i :: len(hosts)], value.dtype, order="C").reshape(count, value.size)
            for i, step in enumerate(self.hosts)
            for value in step.stores
        ]

    def _run_steps(
        self, block: Block, arrays: list[Any], given: dict[int, Any], drawn: Any
    ) -> bool:
        try:
            spares = self.spares.pop()
        except IndexError:
            spares = [memory.empty(Spec(x.shape, x.dtype)) for x in self.alternating]
        steps, returned = np.arange(len(block.picks)), self.writer.returned
        table = np.array(runtime.addresses(arrays + spares)).take(self.sources(len(steps)))
        for column, stack in zip(map(self.column, self.drawn), drawn, strict=True):
            table[:, column] = _rows_of(stack, steps)
        for row, stack in zip(block.rows, block.stacks, strict=True):
            for column in (column for column, array in given.items() if array is row):
                table[:, column] = _rows_of(stack, block.picks % len(stack))
        results, column = np.empty(len(steps) - 1, returned.dtype), self.column(returned)
        table[:-1, column] = _rows_of(results, steps[:-1])
        failed = self.run_all(table)
        self.spares.append(spares)
        if not failed:
            block.results[:-1], block.results[-1] = results, arrays[column].item()
        return not failed


def _rows_of(stack: Any, numbers: Any) -> Any:
    """The addresses of some rows."""
    return numbers * stack.strides[0] + runtime.addresses([stack])[0]
