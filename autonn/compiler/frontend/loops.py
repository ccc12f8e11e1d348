"""Recording the loop of `an.scan`. Its body is traced once, as a program inside the program.

The trace needs the real results of the whole loop, so the loop is then compiled and run by itself.
"""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np

from autonn.compiler.frontend.contents import contents_of, differ, walk
from autonn.compiler.frontend.libraries import Role, role_of_object
from autonn.compiler.frontend.tracers import Function, Traced, data_of
from autonn.compiler.program import Constant, Loop, Mismatch, Program
from autonn.core.node import Node
from autonn.core.tensor import Tensor
from autonn.ops import random

if TYPE_CHECKING:
    from autonn.compiler.frontend.hooks import Hooks

_PURE_BODY = "Put what changes into the carry, and return what you want to keep"


def record_loop(
    hooks: Hooks, body: Function, carry: list[Any], xs: list[Any], length: int, reverse: bool
) -> tuple[list[Traced], list[Traced]] | None:
    trace = hooks.trace
    firsts = [*map(data_of, carry), *(data_of(x)[-1 if reverse else 0] for x in xs)]
    if not trace.is_recording():
        body(firsts[: len(carry)], firsts[len(carry) :])
        return None
    generator, hosts = random.get_state(), len(hooks.hosts.calls)
    program = _record_body(hooks, body, firsts, len(carry))
    if not trace.is_recording():
        return None
    # The loop is about to make the draws of its first step again.
    after_first_step = random.get_state()
    for call in hooks.hosts.calls[hosts:]:
        random.set_state(generator)
        call.results.clear()
    operands = list(map(trace.variable, [*carry, *xs]))
    trace.data_for_loops.update(zip(operands, map(data_of, [*carry, *xs]), strict=True))
    depth = len(trace.programs) - 1
    trace.program_at(depth).loop(
        program, operands[: len(carry)], operands[len(carry) :], length, reverse
    )
    try:
        results = trace.unwatched(_run, hooks, trace.programs[depth].instructions[-1])
    except Exception as error:  # the plain loop goes on from its second step, and may meet it too
        random.set_state(after_first_step)
        cause = f"has an an.scan that stops at a later step ({error})"
        trace.give_up(cause, "Keep shapes the same in every step", is_urgent=False)
        return None
    return results[: len(carry)], results[len(carry) :]


def _record_body(hooks: Hooks, body: Function, firsts: list[Any], carries: int) -> Program:
    trace, program = hooks.trace, Program()
    has_changed = _watch(body, hooks)
    outer = trace.origin, trace.is_in_gradient
    depth = len(trace.programs)
    trace.programs.append(program)
    try:
        trace.origin = None  # the ops inside tell more than the loop's own
        firsts = [_frozen(data) for data in firsts]
        inputs = [trace.new_tracer(data, program.input(data), depth) for data in firsts]
        carry, ys = body(inputs[:carries], inputs[carries:])
        program.outputs = [trace.variable(x) for x in (*carry, *ys)]
    finally:
        trace.programs.pop()
        trace.origin, trace.is_in_gradient = outer
        # It ran for one step, so what else it did would be done once and not in every step.
        if trace.is_recording() and (has_changed() or hooks.state.changes()):
            trace.give_up("changes a variable or a container inside an.scan", _PURE_BODY)
    return program


def _watch(body: Function, hooks: Hooks) -> Callable[[], bool]:
    """A test for a change in what the user's functions hold. `State` has only older objects."""

    def is_skipped(thing: object) -> bool:
        return id(thing) in hooks.state.reached or issubclass(type(thing), Tensor | Node)

    def held() -> list[object]:
        functions = (x for x in walk([body], is_skipped) if type(x) is FunctionType)
        users = [x for x in functions if role_of_object(x) is Role.FOLLOWED]
        return list(walk(users, is_skipped))

    def has_changed(thing: object) -> bool:
        is_iterator = hasattr(type(thing), "__next__")
        return id(thing) in before and (
            is_iterator or differ(before[id(thing)][1], contents_of(thing))
        )

    # Some of these turn out to be older once the body mentions them, and are then left out.
    before = {id(thing): (thing, contents_of(thing)) for thing in held()}
    return lambda: any(map(has_changed, held()))


def _frozen(data: Any) -> Any:
    array = np.asarray(data).view()
    array.setflags(write=False)
    return array if array.ndim else array[()]


def _run(hooks: Hooks, loop: Loop) -> list[Traced]:
    trace = hooks.trace
    inputs = [
        x.source.data if type(x.source) is Constant else trace.data_for_loops[x]
        for x in loop.operands
    ]
    with trace.suspended():
        outputs = hooks.compile_loop(loop.as_program()).run(*inputs)
    if type(outputs) is Mismatch:
        raise outputs
    pairs = zip(loop.results, outputs, strict=True)
    depth = len(trace.programs) - 1
    return [trace.new_tracer(x.typed(data.copy()), x, depth) for x, data in pairs]
