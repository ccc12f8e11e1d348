"""Tracing one call of a function, and compiling what was recorded."""

from collections.abc import Callable
from typing import Any

from autonn.compiler.arguments import bind_items
from autonn.compiler.errors import side_effect
from autonn.compiler.replay import Replay
from autonn.compiler.results import Results
from autonn.compiler.shadows import Shadows
from autonn.compiler.source import Source
from autonn.compiler.trace import Trace, Traced
from autonn.compiler.watch import Watcher
from autonn.core.context import context
from autonn.core.values import leaves


def record(function: Callable[..., Any], args: Any, kwargs: Any) -> Replay:
    """A program for `function`, valid for calls like this one. No tensor has changed yet."""
    trace, source = Trace(), Source()
    shadows, watcher = Shadows(trace, source), Watcher(source)
    state = source.assign(f"{source.refer(context)}.__dict__")
    source.require(f"{state}['tracer'] is None", "it is called inside another compiled function")
    source.require(f"{state}['recording'] is {context.recording}", "no_grad() began or ended")
    args = bind_items(args, "args", "argument ", shadows, watcher)
    kwargs = bind_items(kwargs, "kwargs", "argument ", shadows, watcher)
    given = leaves((args, kwargs))
    watcher.watch(function, getattr(function, "__name__", type(function).__name__))

    context.tracer = trace
    try:
        with shadows.installed(), watcher.installed():
            returned = function(*args, **kwargs)
    except Exception:
        if trace.refusal is None:
            raise
    finally:
        context.tracer, trace.is_over = None, True
    if refusal := trace.refusal or watcher.refusal:
        raise refusal

    if list(map(id, leaves((args, kwargs)))) != list(map(id, given)):
        raise side_effect(function, "a list or dict among its arguments changed")
    shadows.require_same_sharing(watcher.seen)
    results = Results(returned, shadows, watcher.seen)
    labels = {x.value.detail: "an argument" for x in given if type(x) is Traced}
    return Replay(results, source.lines + watcher.checks, watcher.facts, labels)
