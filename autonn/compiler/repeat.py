"""Many calls of a compiled training step in one native call, which is how `fit` runs them.

The guards are checked once before a block of steps, and the tensors change once, after it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from autonn.compiler.frontend.source import Miss
from autonn.compiler.program import Mismatch
from autonn.core.access import value_of
from autonn.core.types import Array

if TYPE_CHECKING:
    from autonn.compiler.frontend.replay import Replay

FEWEST_STEPS = 32  # in a block; fewer take less time as single calls


def repeat(step: Any, count: int, *stacks: Array) -> Iterator[tuple[Array, ...]]:
    """Call the compiled `step` `count` times, and yield its results, some calls at a time.

    `step` returns a tuple of tensors or arrays, and each is yielded stacked over those calls. Call
    i gets row i of each of `stacks`, starting over when they run out. Between two yields, all is as
    single calls would have left it, and the caller must not change it.
    """
    done, replay, may_repeat = 0, None, True
    while done < count:
        rows = tuple(stack[done % len(stack), ...] for stack in stacks)
        repeater = (
            replay.repeater if replay and may_repeat and count - done >= FEWEST_STEPS else None
        )
        if replay and repeater:
            picks = np.arange(done, min(count, done + repeater.length))
            results = _run_block(replay, rows, stacks, picks)
            if type(results) is Miss:
                # If a step would fail or take another branch, single calls find out which.
                replay, may_repeat = None, results.kind == "state" and not results.error
                continue
        else:
            # A single call finds the program. If that fits the next call too, it fits them all.
            results = tuple(np.asarray(value_of(result))[None] for result in step(*rows))
            replay = next(iter(step.programs.replays), None)
        done += len(results[0])
        yield results


def _run_block(
    replay: Replay, rows: tuple[Array, ...], stacks: Sequence[Array], picks: Array
) -> Any:
    """The results of the calls numbered `picks`, or else a `Miss` with nothing changed."""
    stack_of = {id(row): stack for row, stack in zip(rows, stacks, strict=True)}
    collected: list[Array] = []

    def run(*inputs: object) -> tuple[Array, ...] | Mismatch:
        stacked = {
            position: stack_of[id(x)] for position, x in enumerate(inputs) if id(x) in stack_of
        }
        outcome = replay.repeater.run(inputs, stacked, picks)
        if type(outcome) is Mismatch:
            return outcome
        outputs, collected[:] = outcome
        return outputs

    last = replay.call(rows, {}, run)
    if type(last) is Miss:
        return last
    return tuple(
        collected.pop(0) if varies else np.asarray(value_of(result))[None].repeat(len(picks), 0)
        for result, varies in zip(last, replay.result_varies, strict=True)
    )
