"""The first call of a program: trace the function, compile what was recorded, and run it."""

from collections.abc import Callable
from typing import Any

from autonn.compiler.arguments import bind_items
from autonn.compiler.errors import side_effect
from autonn.compiler.replay import Replay
from autonn.compiler.results import Results
from autonn.compiler.shadows import Shadows
from autonn.compiler.source import Miss, Source
from autonn.compiler.trace import Trace
from autonn.compiler.watch import Watcher
from autonn.core.context import context
from autonn.core.values import leaves


def record(function: Callable[..., Any], name: str, args: Any, kwargs: Any) -> tuple[Replay, Any]:
    """A program for calls like this one, and its result. If that fails, no tensor has changed."""
    source = Source()
    watcher = Watcher(source)
    trace = Trace(watcher.state.seen)
    shadows = Shadows(trace, source)
    mode = source.assign(f"{source.refer(context)}.__dict__")
    source.require(f"{mode}['tracer'] is None", "it is called inside another compiled function")
    source.require(f"{mode}['recording'] is {context.recording}", "no_grad() began or ended")
    bound = (
        bind_items(args, "args", "argument ", shadows, watcher),
        bind_items(kwargs, "kwargs", "argument ", shadows, watcher),
    )
    watcher.watch(function, name)
    try:
        returned = _run_traced(function, bound, shadows, watcher)
        shadows.require_same_sharing()
        checks = source.lines + watcher.state.checks
        replay = Replay(Results(returned, shadows), checks, watcher.state.facts)
        result = replay.run_first(args, kwargs)
        if type(result) is Miss:  # its checks describe the state before the trace
            raise side_effect(function, result.reason)
    except BaseException:
        trace.undo_host_inputs()
        raise
    return replay, result


def _run_traced(
    function: Callable[..., Any], bound: Any, shadows: Shadows, watcher: Watcher
) -> Any:
    trace, given = shadows.trace, leaves(bound)
    context.tracer = trace
    try:
        with shadows.installed(), watcher.installed():
            returned = function(*bound[0], **bound[1])
    except Exception:
        if trace.refusal is None:
            raise
    finally:
        context.tracer, trace.is_over = None, True
    if refusal := trace.refusal or watcher.refusal or trace.caught:
        raise refusal
    if list(map(id, leaves(bound))) != list(map(id, given)):
        raise side_effect(function, "a list or dict among its arguments changed")
    return returned
