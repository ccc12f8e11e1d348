"""Recording the loop of `an.scan`. Its body is traced once, as a program inside the program.

The trace needs the real results of the whole loop, so the loop is then compiled and run by itself.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from autonn.compiler.frontend.contents import contents_of, differ, walk
from autonn.compiler.frontend.hosts import Hosts
from autonn.compiler.frontend.libraries import is_users
from autonn.compiler.frontend.state import State
from autonn.compiler.frontend.tracers import Function, Traced, data_of
from autonn.compiler.program import Constant, Loop, Mismatch, Program
from autonn.core.node import Node
from autonn.core.tensor import Tensor
from autonn.ops import random


class Loops:
    def __init__(self, state: State, hosts: Hosts, compile: Callable[[Program], Any]) -> None:
        self.state, self.trace, self._hosts, self._compile = state, state.trace, hosts, compile

    def record(
        self, body: Function, carry: list[Any], xs: list[Any], length: int, reverse: bool
    ) -> tuple[list[Traced], list[Traced]] | None:
        """The last carry and the stacked results. `body(carry, rows)` is called exactly once.

        If the trace gives up, this returns None, and the caller goes on from the second step.
        """
        trace, count = self.trace, len(carry)
        firsts = [*map(data_of, carry), *(data_of(x)[-1 if reverse else 0] for x in xs)]
        generator, hosts = random.get_state(), len(self._hosts.calls)
        program = self._record_body(body, firsts, count)
        if not trace.is_recording():
            return None
        after_first_step = random.get_state()
        for call in self._hosts.calls[hosts:]:  # the loop is about to make these draws again
            random.set_state(generator)
            call.results.clear()
        operands = list(map(trace.variable, [*carry, *xs]))
        trace.data_for_loops.update(zip(operands, map(data_of, [*carry, *xs]), strict=True))
        outer = trace.program_at(len(trace.programs) - 1)
        outer.loop(program, operands[:count], operands[count:], length, reverse)
        try:
            results = trace.unwatched(self._run, outer.instructions[-1])
        except Exception as error:  # which the plain loop may meet too, when it gets there
            random.set_state(after_first_step)
            cause = f"has an an.scan that stops at a later step ({error})"
            trace.give_up(cause, "Keep shapes the same in every step", is_urgent=False)
            return None
        return results[:count], results[count:]

    def _record_body(self, body: Function, firsts: list[Any], count: int) -> Program:
        trace, program, depth = self.trace, Program(), len(self.trace.programs)
        before = {id(thing): (thing, contents_of(thing)) for thing in self._held_by(body)}
        outer = trace.origin, trace.is_in_gradient
        trace.programs.append(program)
        try:
            trace.origin = None  # the ops inside tell more than the loop's own
            inputs = [trace.new_tracer(x, program.input(x), depth) for x in map(_frozen, firsts)]
            carry, ys = body(inputs[:count], inputs[count:])
            program.outputs = [trace.variable(x) for x in (*carry, *ys)]
        finally:
            trace.programs.pop()
            trace.origin, trace.is_in_gradient = outer
            # It ran for one step, so what else it did would be done once and not in every step.
            if trace.is_recording() and (self._has_changed(body, before) or self.state.changes()):
                remedy = "Put what changes into the carry, and return what you want to keep"
                trace.give_up("changes a variable or a container inside an.scan", remedy)
        return program

    def _held_by(self, body: Function) -> list[object]:
        """What the user's functions hold, but for the older objects, which `State` watches."""

        def is_skipped(thing: object) -> bool:
            return id(thing) in self.state.reached or issubclass(type(thing), Tensor | Node)

        functions = [x for x in walk([body], is_skipped) if callable(x) and is_users(x)]
        return list(walk(functions, is_skipped))

    def _has_changed(self, body: Function, before: dict[int, tuple[object, list[object]]]) -> bool:
        """Some things have turned out to be older, now that the body has mentioned them."""
        return any(
            hasattr(type(thing), "__next__") or differ(before[id(thing)][1], contents_of(thing))
            for thing in self._held_by(body)
            if id(thing) in before
        )

    def _run(self, loop: Loop) -> list[Traced]:
        trace, program = self.trace, loop.as_program()
        program.writable = set(range(len(program.outputs)))
        inputs = [
            x.source.data if type(x.source) is Constant else trace.data_for_loops[x]
            for x in loop.operands
        ]
        with trace.suspended():
            outputs = self._compile(program).run(*inputs)
        if type(outputs) is Mismatch:
            raise outputs
        arrays = [x.view() if x.flags.writeable else x.copy() for x in outputs]
        pairs, depth = zip(loop.results, arrays, strict=True), len(trace.programs) - 1
        return [trace.new_tracer(variable.typed(x), variable, depth) for variable, x in pairs]


def _frozen(data: Any) -> Any:
    array = np.asarray(data).view()
    array.setflags(write=False)
    return array if array.ndim else array[()]
