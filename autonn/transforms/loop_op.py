"""Running a `scan`. Eagerly it is a Python loop, whose ops are recorded as any others.

Under `jit` it is one op with several results, and the rule of that op is a scan in reverse. Since
that scan can be recorded in turn, there are derivatives of any order.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from autonn.core import trees
from autonn.core.access import tracks, value_of
from autonn.core.op import Op
from autonn.core.tensor import Tensor, wrap
from autonn.ops import random
from autonn.transforms.batched import compiler_trace
from autonn.transforms.graph import recorded
from autonn.transforms.loop_tracing import TracedLoop, Unsettled, form_of, settled
from autonn.transforms.running import protected, transforming
from autonn.transforms.step import Leaves, Step
from autonn.transforms.structure import Function, Tree, leaves, rebuild
from autonn.transforms.tape import Recorder, Tape, pull, unless_unused


def run_loop(f: Function, init: Tree, xs: Tree, length: int, reverse: bool) -> tuple[Tree, Tree]:
    step = Step(f, init, xs)
    carry, sequences = (list(map(protected, leaves(tree))) for tree in (init, xs))
    order = range(length)[:: -1 if reverse else 1]
    with transforming:
        if not length:
            ys = _no_rows(step, carry, sequences)
        elif length > 1 and compiler_trace():
            carry, ys = _as_one_op(step, carry, sequences, order)
        else:
            carry, ys = _step_by_step(step, carry, sequences, order, [])
    # A carry that has passed straight through is still read-only.
    carry = [x.copy() if type(x) is np.ndarray and not x.flags.writeable else x for x in carry]
    return rebuild(init, carry), rebuild(step.y and step.y.first, ys)


def _no_rows(step: Step, carry: Leaves, sequences: Leaves) -> Leaves:
    """With no step to take, a trial on zeros tells the shapes of `y`."""
    with np.errstate(all="ignore"):
        _, y = step(carry, [np.zeros(x.shape[1:], x.dtype) for x in sequences])
    return [np.stack([leaf])[:0] for leaf in y]


def _step_by_step(
    step: Step, carry: Leaves, sequences: Leaves, order: range, rows: list[Leaves]
) -> tuple[Leaves, Leaves]:
    """`rows` has the `y` of each step that has been taken already."""
    for index in order[len(rows) :]:
        carry, y = step(carry, [sequence[index] for sequence in sequences])
        if y:
            rows.append(y)
    return carry, [np.stack(parts[:: order.step]) for parts in zip(*rows, strict=True)]


def _as_one_op(step: Step, init: Leaves, sequences: Leaves, order: range) -> tuple[Leaves, Leaves]:
    """Record one step, and again until the carry comes out in the form that it went in."""
    draws = random.get_state()
    start: Tree = init, list(map(form_of, init))
    for _ in range(2 + len(init)):  # a change may spread by one leaf of the carry in each step
        loop = TracedLoop(step, start[0], start[1], sequences, order)
        try:
            ends = loop.run()
        except Unsettled:
            ends = None
        if ends:
            return _results(loop, *ends)
        if loop.trace.has_given_up:
            return _step_by_step(step, loop.new, sequences, order, [loop.y])
        random.set_state(draws)
        if not (start := settled(loop)):
            break
    return _step_by_step(step, init, sequences, order, [])


@dataclass(frozen=True, eq=False)
class Body:
    """The tape of one step. The op's operands are the tape's, in the same order.

    Each is a part of the carry, a sequence of which a step takes one row, or the same at every
    step. The op's results are the last carry, the `y`, each step's carry, and the saved values.
    """

    tape: Tape
    count_carried: int
    is_sequence: list[bool]  # for each operand after the carry
    results: Tree  # nested as the results are
    length: int
    reverse: bool

    def split(self, operands: Sequence[Any]) -> tuple[Leaves, Leaves, Leaves]:
        """The carry, and the rest twice: as sequences and as constants, with None in the gaps."""
        carry, rest = list(operands[: self.count_carried]), operands[self.count_carried :]
        sequences = [x if yes else None for x, yes in zip(rest, self.is_sequence, strict=False)]
        constants = [None if yes else x for x, yes in zip(rest, self.is_sequence, strict=False)]
        return carry, sequences, constants


def _either(first: Leaves, second: Leaves) -> Leaves:
    return [b if a is None else a for a, b in zip(first, second, strict=True)]


def _forward(*operands: Any, body: Body) -> tuple[Any, ...]:
    init, sequences, constants = body.split(operands)

    def step(carry: Leaves, row: Leaves) -> tuple[Leaves, Tree]:
        outputs, saved = body.tape.play(carry + _either(row, constants))
        return outputs[: len(carry)], (outputs[len(carry) :], carry, saved)

    return tuple(leaves(run_loop(step, init, sequences, body.length, body.reverse)))


def _backward(g: Any, out: Any, *operands: Any, body: Body) -> tuple[Any, ...]:
    count = body.tape.count_tracking
    if not compiler_trace():  # the graph has outlived its jit, and one pass is quicker than many
        seeds = list(map(unless_unused, g))
        return tuple(pull(partial(_forward, body=body), operands, count, seeds))
    # The reversed loop carries the gradient of the carry, and the sums for the constants. Each of
    # its steps plays the tape from the carry that was saved, and pulls the gradients through it.
    _, sequences, constants = body.split(operands)
    _, _, carries, saved = trees.rebuild(body.results, out)
    g_last = list(g[: body.count_carried])
    _, g_ys, g_carries, _ = trees.rebuild(body.results, map(unless_unused, g))
    count_rest = count - body.count_carried
    zeros = [None if x is None else np.zeros(x.shape, x.dtype) for x in constants[:count_rest]]

    def step(state: tuple[Leaves, Leaves], row: Tree) -> tuple[Tree, Leaves]:
        (g_carry, totals), (carry, x, kept, g_y, g_direct) = state, row
        given = carry + _either(x, constants)
        gradients = pull(lambda *row: body.tape.play(row, kept)[0], given, count, g_carry + g_y)
        g_carry, g_x, g_constants = body.split(gradients[:count])
        return (_added(g_carry, g_direct), _added(totals, g_constants)), g_x

    rows = carries, sequences, trees.map_leaves(value_of, saved), g_ys, g_carries
    (g_init, totals), g_xs = run_loop(step, (g_last, zeros), rows, body.length, not body.reverse)
    return (*g_init, *_either(g_xs, totals), *[None] * (len(constants) - count_rest))


def _added(first: Leaves, second: Leaves) -> Leaves:
    return [a if b is None else a + b for a, b in zip(first, second, strict=True)]


scan_op = Op("scan", _forward, backward=_backward, complex=True)


def _results(loop: TracedLoop, last: Leaves, collected: Tree) -> tuple[Leaves, Leaves]:
    """The loop's values as a Python loop would give them: tensors, on the graph if they track."""
    ys, carries, varying, saved = collected
    carry, y = list(map(_like, loop.new, last)), list(map(_like, loop.y, ys))
    if loop.recorder is None:
        return carry, y
    tracking_ys = [number for number, first in enumerate(loop.y) if tracks(first)]
    values = [last[i] for i in loop.tracking], [ys[i] for i in tracking_ys], carries, saved
    operands, is_sequence = _operands(loop, loop.recorder, varying)
    nesting = trees.map_leaves(lambda _: 0, values)
    body = Body(loop.recorder.tape, len(carries), is_sequence, nesting, *loop.steps)
    results = iter(recorded(scan_op, operands, {"body": body}, tuple(trees.leaves(values))))
    for number in loop.tracking:
        carry[number] = next(results)
    for number in tracking_ys:
        y[number] = next(results)
    return carry, y


def _like(first: Tree, value: Tree) -> Tree:
    return wrap(value) if isinstance(first, Tensor) and value is not first else value


def _operands(loop: TracedLoop, recorder: Recorder, varying: Leaves) -> tuple[Leaves, list[bool]]:
    """The operands of one step's tape, with whole sequences in place of their rows."""
    init = [loop.init[number] for number in loop.tracking]
    sequences = list(filter(tracks, loop.sequences))
    captured = recorder.operands()[len(init) + len(sequences) : recorder.tape.count_tracking]
    stacks, pairs = iter(varying), zip(recorder.tracers, loop.is_varying, strict=True)
    others = [next(stacks) if varies else tracer for tracer, varies in pairs]
    is_sequence = [True] * len(sequences) + [False] * len(captured) + loop.is_varying
    return [*init, *sequences, *captured, *others], is_sequence
