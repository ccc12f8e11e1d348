"""The Python function that makes one compiled call: check the guards, run the program, store.

A program writes only to arrays that nobody else can see, and the tensors are pointed at those in
the last few lines. So a call that stops at any moment has happened wholly or not at all.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from autonn.compiler.frontend.calls import raises_on_nan
from autonn.compiler.frontend.guards import Guards
from autonn.compiler.frontend.inputs import History
from autonn.compiler.frontend.journal import journal
from autonn.compiler.frontend.results import Results
from autonn.compiler.frontend.source import Miss, Source, filled, indented
from autonn.compiler.frontend.traced_call import TracedCall
from autonn.compiler.kernels.internals import ERROR_SETTINGS
from autonn.compiler.program import Mismatch, Program
from autonn.core.context import context
from autonn.core.fields import VALUE
from autonn.core.types import Shape

__all__ = ["History", "Replay", "TracedCall"]

_GUARD_ERRORS = ArithmeticError, AttributeError, LookupError, TypeError, ValueError


# A name in braces on a line of its own stands for any number of lines.
_TEMPLATE = """\
def call(args, kwargs, run={run}):
    {check_modes}
    {check_words}
    try:
        {find_inputs}
    except {guard_errors}:
        return {other_arguments}
    {save}
    is_done = False
    try:
        outputs = run({inputs})
        {stop_if_ops_changed_state}
        if type(outputs) is {Mismatch}:
            {undo}
            return {miss}(outputs)
        [{outputs}] = outputs
        {build}
        is_done = True
        {store}
    except BaseException as error:
        if is_done:
            {store}
            raise
        {undo}
        return {failure}(error)
    {finish}"""


class Replay:
    """A compiled program. `call(args, kwargs)` gives the function's result, or a `Miss`."""

    shapes: tuple[Shape, ...] = ()  # of the arguments that it was traced with

    def __init__(self, traced: TracedCall, compile: Callable[[Program], Any]) -> None:
        trace, source, results = traced.trace, traced.trace.source, traced.results
        assert results
        trace.program.outputs = list(results.outputs)
        executable = compile(trace.program)
        self.steps, self.native_calls = executable.steps, executable.native_calls
        self.calls_ops = bool(traced.hooks.ops.whole)
        links = _links_between_calls(traced, results)
        self._make_repeater = links and functools.partial(executable.repeater, *links)
        self.result_varies = results.varies
        self.guarded = [place.path for place in traced.state.places.values()]
        self._run = executable.run
        self.text = _text_of(traced, results, source.refer(self._run))
        self.call = source.define(self.text)

    @functools.cached_property
    def repeater(self) -> Any:
        """What makes many calls in one native call, or None."""
        return self._make_repeater and self._make_repeater()

    def first_call(self, traced: TracedCall, args: Any, kwargs: Any) -> Any:
        """The call that was traced, now by the program, so that all calls round alike.

        What the trace has drawn, and what the user's ops have returned, is used again.
        """
        hosts, results = traced.hooks.hosts.calls, traced.results
        assert results

        def run(*inputs: object) -> object:  # the guards have held by now
            results.graphs.release_traced()
            return self._run(*inputs)

        try:
            for host in hosts:
                host.replay()
            journal.start_over()
            return self.call(args, kwargs, run)
        finally:
            for host in hosts:
                host.settle()


def _text_of(traced: TracedCall, results: Results, run: str) -> str:
    trace, source, hosts = traced.trace, traced.trace.source, traced.hooks.hosts
    refer = source.refer
    has_changed, explanation = Guards(traced.state, traced.tensors.places, source).expressions()
    save, undo = hosts.saving_lines(source)
    recheck = [f"if {has_changed}:", *indented([*undo, f"return {explanation}"])]
    return filled(
        _TEMPLATE,
        run=run,
        check_modes=_mode_guards(source, hosts.draws),
        check_words=[f"if {has_changed}: return {explanation}"],
        find_inputs=source.lines + _layout_guards(traced),
        guard_errors=refer(_GUARD_ERRORS),
        other_arguments=refer(Miss("an argument changed")),
        save=save,
        inputs=", ".join(trace.inputs[variable].expression for variable in trace.program.inputs),
        stop_if_ops_changed_state=recheck if traced.hooks.ops.whole else [],
        Mismatch=refer(Mismatch),
        undo=undo,
        miss=refer(_miss),
        outputs=", ".join(results.outputs.values()),
        build=results.lines,
        store=results.stores,
        failure=refer(_failure),
        finish=results.last_lines,
    )


def _failure(error: BaseException) -> Miss:
    if not isinstance(error, Exception):  # such as Ctrl-C
        raise error
    return Miss("the program raised an error", error=error)


def _miss(mismatch: Mismatch) -> Miss:
    return Miss(mismatch.reason, kind="shape" if mismatch.instruction is None else "path")


def _mode_guards(source: Source, draws: bool) -> list[str]:
    modes, settings = source.refer(context), source.refer(ERROR_SETTINGS)
    # Under vmap each row draws for itself. Any other call there, or in a trace, misses anyway.
    is_other_mode = f"{modes}.trace or " * draws + f"{modes}.recording is not {context.recording}"
    has_changed = f"{settings}.get(None) is not {source.refer(ERROR_SETTINGS.get(None))}"
    is_raising = f"{has_changed} and {source.refer(raises_on_nan)}()"
    return [
        f"if {is_other_mode}: return {source.refer(Miss('no_grad() began or ended'))}",
        f"if {is_raising}: return {source.refer(Miss('np.errstate changed'))}",
    ]


def _layout_guards(traced: TracedCall) -> list[str]:
    """Only if it matters, since a program takes its inputs in any layout."""
    trace = traced.trace
    miss = trace.source.refer(Miss("the order of an array in memory changed"))
    return [
        f"if {name}.strides != {data.strides} and {name}.shape == {data.shape}: return {miss}"
        for name, data in trace.inputs.values()
        if trace.depends_on_layout and np.ndim(data) > 1
    ]


def _links_between_calls(
    traced: TracedCall, results: Results
) -> tuple[dict[int, int], list[int]] | None:
    """For `repeat`: which output is which input of the next call, and which ones are returned."""
    trace, shadows = traced.trace, traced.tensors.shadows.values()
    inputs = {variable: position for position, variable in enumerate(trace.program.inputs)}
    outputs = {variable: position for position, variable in enumerate(results.outputs)}
    if type(traced.returned) is not tuple or results.returned is None:
        return None
    if traced.tensors.adds_to_gradient or any(shadow.became for shadow in shadows):
        return None
    carried = {
        inputs[shadow.input]: outputs[results.variable(shadow.fields[VALUE])]
        for shadow in shadows
        if shadow.input and VALUE in shadow.written
    }
    varying = list(itertools.compress(results.returned, results.varies))
    if not outputs.keys() >= set(varying):
        return None
    return carried, [outputs[variable] for variable in varying]
