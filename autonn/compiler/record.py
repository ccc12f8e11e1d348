"""The first call of a program: trace the function, compile what was recorded, and run it."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from autonn.compiler.errors import TraceError, side_effect
from autonn.compiler.history import History
from autonn.compiler.kernels import runtime  # noqa: F401  (early, so that LLVM starts on it)
from autonn.compiler.kernels.calls import ERROR_SETTINGS
from autonn.compiler.replay import Replay
from autonn.compiler.source import Miss
from autonn.compiler.tracing.binder import Binder
from autonn.compiler.tracing.places import Place, release
from autonn.compiler.tracing.results import Results
from autonn.compiler.tracing.trace import LONGEST_TRACE
from autonn.compiler.tracing.understudies import NEW_ARRAYS
from autonn.compiler.tracing.watch import Watcher
from autonn.core.context import context


class Attempt:
    """One trace of one call. Whether it succeeds or not, it changes no tensor and no variable."""

    def __init__(self, function: Callable[..., Any], binder: Binder) -> None:
        self.function, self.binder, self.trace = function, binder, binder.trace
        self.returned: Any = None
        self._profiler: Any = sys.getprofile()

    def run(self, name: str, args: Any, kwargs: Any) -> None:
        trace, binder = self.trace, self.binder
        self._require_same_modes()
        try:
            try:
                watcher = Watcher(binder)
                bound = binder.bind_arguments(args, kwargs)
                watcher.watch(self.function, name)
                self._call(watcher, bound, kwargs)
            finally:
                changed = self._put_back()
            if refusal := trace.refusal or trace.caught:
                raise refusal
            if changed:
                raise side_effect(self.function, f"{changed[0].path} changed")
        except BaseException as error:
            self._put_back()  # again, since Ctrl-C may have cut that short
            self._abandon(error)
            raise

    def _call(self, watcher: Watcher, args: Any, kwargs: Any) -> None:
        context.trace = self.trace
        try:
            self.binder.shadows.install()
            sys.setprofile(self.trace.hook)
            self.returned = self.function(*args, **kwargs)
            watcher.finish()
            self.trace.finish()
        except Exception:
            if self.trace.refusal is None:
                raise

    def _put_back(self) -> list[Place]:
        """Remove all that tracing put in, from whatever point. Return what else has changed."""
        context.trace, self.trace.is_over = None, True
        sys.setprofile(self._profiler if callable(self._profiler) else None)
        if hasattr(self._profiler, "enable"):  # cProfile before Python 3.12
            self._profiler.enable()
        self.binder.shadows.remove()
        return self.trace.places.restore()

    def _abandon(self, error: BaseException) -> None:
        self.trace.undo_host_inputs()
        release([error, *self.trace.captured.values(), *self.binder.originals()])

    def _require_same_modes(self) -> None:
        require, refer = self.trace.source.require, self.trace.source.refer
        require(f"{refer(context)}.recording is {context.recording}", "no_grad() began or ended")
        is_same = f"{refer(ERROR_SETTINGS)}.get() is {refer(ERROR_SETTINGS.get())}"
        require(f"{is_same} or {refer(np.geterr)}() == {refer(np.geterr())}", "np.errstate changed")

    def compile_and_run(self, args: Any, kwargs: Any) -> tuple[Replay, Any]:
        binder, source = self.binder, self.trace.source
        try:
            results = Results(self.returned, binder)
            binder.require_same_sharing()
            replay = Replay(results, [binder.facts.check(source), *source.lines])
            source.forget_stand_ins()
            result = replay.run_first(args, kwargs)
            if type(result) is Miss:  # its checks describe the state before the trace
                raise side_effect(self.function, result.reason)
        except BaseException as error:
            self._abandon(error)
            raise
        # These form cycles, which would hold the traced data until the collector came by.
        for part in (results, binder.state, binder.shadows, self.trace.places, binder):
            vars(part).clear()
        return replay, result


def trace_call(
    function: Callable[..., Any], name: str, args: Any, kwargs: Any, history: History
) -> Attempt:
    """Trace with the usual stand-ins or, failing that, with more or with fewer."""
    errors: list[Exception] = []
    history.start_trace()
    for binder in _binders(history):
        attempt = Attempt(function, binder)
        try:
            attempt.run(name, args, kwargs)
            return attempt
        except Exception as error:
            if not binder.traces_new_arrays:
                errors.append(error)
            elif isinstance(error, TraceError):  # it has got further than the first attempt
                errors = [error]
            elif not _may_come_from_stand_in(error):  # the plain function raises it too
                errors = [error]
                break
        # If it has left a change behind, it would, say, append once more.
        if not binder.facts.words_hold() or binder.trace.length > LONGEST_TRACE:
            break
    if isinstance(errors[-1], TraceError):
        raise next(error for error in errors if isinstance(error, TraceError))
    for show, values, options in attempt.trace.messages:  # they may help to explain the error
        show(*values, **options)
    raise errors[-1]


def _may_come_from_stand_in(error: Exception) -> bool:
    """A library may want a real array, or to write into one."""
    return isinstance(error, TypeError | AttributeError) or "read-only" in str(error)


def _binders(history: History) -> Iterator[Binder]:
    yield (usual := Binder(history))
    if usual.trace.refusal and not NEW_ARRAYS.isdisjoint(usual.state.users_names):
        yield Binder(history, traces_new_arrays=True)
    if usual.has_guessed:
        yield Binder(None)
