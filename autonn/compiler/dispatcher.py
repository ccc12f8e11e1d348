"""Choosing how to make a call: by one of the function's programs, by a new one, or plainly."""

from __future__ import annotations

import itertools
import operator
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from autonn.compiler import frontend, kernels
from autonn.compiler.errors import Obstacle
from autonn.compiler.frontend.journal import Resumed, journal
from autonn.compiler.frontend.libraries import first_line
from autonn.compiler.frontend.one_trace import one_trace
from autonn.compiler.frontend.signals import is_from_handler
from autonn.compiler.frontend.source import Miss
from autonn.compiler.report import describe
from autonn.compiler.shapes import Shapes, Times, Waiting, shapes_in
from autonn.core.context import context
from autonn.core.helpers import collector_paused

if TYPE_CHECKING:
    from autonn.compiler.frontend.inputs import History
    from autonn.compiler.frontend.replay import Replay
    from autonn.compiler.frontend.traced_call import TracedCall

MOST_PROGRAMS = 32  # for one function; the one that has gone unused longest makes room
MOST_CHANGES = 8  # of one variable, before we stop compiling a program for each of its values
PAUSE = 16  # plain calls before the third try. Each later pause is so many times longer.

_FIRST_CALL, _NOT_TRIED = Miss("first call"), Miss("")
_NEW_SHAPE = Miss("an argument has another shape", "shape")
_DEBUGGERS = ("bdb", "pdb", "IPython", "ipdb", "_pydevd", "pydevd", "debugpy")


class Programs:
    """The programs of one function, most recently used first."""

    def __init__(
        self,
        function: Callable[..., Any],
        is_strict: bool,
        on_fallback: Callable[[str], None] | None,
    ) -> None:
        self.function, self.is_strict = function, is_strict
        self.name: str = getattr(function, "__name__", type(function).__name__)
        self.replays: list[Replay] = []
        self.latest: Callable[[Any, Any], Any] | None = None  # the first to try
        self.pause: Iterator[bool] = iter(())  # an item for each call that is not to be traced
        self.reasons: Counter[str] = Counter()  # for tracing
        self.plain_calls: Counter[str] = Counter()  # by their causes, with all of `pause`
        self.compile: Callable[..., Any] = kernels.compile_program
        self.shapes_at_once = 1  # any further shape must earn its program
        self._waiting = Waiting()
        self._workspace = kernels.Memory()
        self._history: History | None = None
        self._warn = on_fallback or _warn
        self._failures = self._fruitless = 0
        self._pause_cause = ""

    def __reduce__(self) -> tuple[object, ...]:
        return Programs, (self.function, self.is_strict, None)  # another process compiles anew

    def report(self) -> str:
        """How often the function was traced and why, which calls ran plain, and its kernels."""
        to_come = Counter({self._pause_cause: operator.length_hint(self.pause)})
        plain_calls = self.plain_calls - to_come
        return describe(self.name, self.reasons, plain_calls, next(iter(self.replays), None))

    def inherit(self, other: Programs) -> None:
        """Take over the programs of a function that does the very same."""
        self._workspace, self._waiting = other._workspace, other._waiting
        self.shapes_at_once += len(other.replays)
        self._keep(other.replays)

    def find(self, args: Any, kwargs: Any, miss: Miss | None) -> Any:
        """Make a call that `latest` has not made."""
        if context.trace:  # it becomes part of an outer function's program, or of a vmap
            return self.function(*args, **kwargs)
        shapes = shapes_in((*args, *kwargs.values()))
        fitting = [replay for replay in self.replays if replay.shapes == shapes]
        with journal.new_call():
            miss = None if miss is _NOT_TRIED else miss
            has_tried_first = bool(miss) and fitting[:1] == self.replays[:1]
            if miss and not (has_tried_first or miss.error) and (fitting or miss.kind != "shape"):
                miss = None  # a program for other shapes cannot tell what else is new
            for replay in fitting[has_tried_first:]:
                if miss and miss.error:
                    break
                result = replay.call(args, kwargs)
                if type(result) is not Miss:
                    self._promote(replay)
                    return result
                journal.start_over()
                miss = result if result.error or not miss else miss
            miss = miss or (_NEW_SHAPE if self.replays else _FIRST_CALL)
            if miss.error:
                return self._call_after_error(args, kwargs, miss.error)
            if next(self.pause, False) or self._must_wait(miss, shapes, bool(fitting)):
                return self._call_plainly(args, kwargs)
            return self._trace_if_worthwhile(args, kwargs, miss)

    def _must_wait(self, miss: Miss, shapes: Shapes, are_known: bool) -> bool:
        """With known `shapes` of the arguments, it is a dtype or another array that is new."""
        if miss.kind != "shape" or self.is_strict or len(self.replays) < self.shapes_at_once:
            return False
        if self._waiting.has_earned(shapes, miss.reason * are_known):
            return False
        self.plain_calls["its shapes had not come often enough to be worth compiling"] += 1
        if self.latest is not _untried:  # the next call may well be as new, and so should not try
            self.latest = _untried
            self._workspace.release()  # the plain call is about to need as much
        return True

    def _call_plainly(self, args: Any, kwargs: Any) -> Any:
        context.trace = Resumed() if journal.waiting else None
        try:
            return self.function(*args, **kwargs)
        finally:
            context.trace = None

    def _call_after_error(self, args: Any, kwargs: Any, error: Exception) -> Any:
        """The program has changed nothing. The plain function may catch the error, or raise it."""
        if is_from_handler(error):
            raise error
        self.plain_calls[f"the program raised {type(error).__name__}"] += 1
        return self._call_plainly(args, kwargs)

    def _trace_if_worthwhile(self, args: Any, kwargs: Any, miss: Miss) -> Any:
        hook = sys.gettrace()
        if str(getattr(hook, "__module__", "")).startswith(_DEBUGGERS) or not _can_watch():
            self.plain_calls["a debugger is running"] += 1
            return self._call_plainly(args, kwargs)
        try:
            kernels.start()
        except kernels.Unavailable as error:
            self._failures += 8  # so that it is not tried again
            return self._fall_back(args, kwargs, "has no machine code here", str(error).rstrip("."))
        if self._is_restless(miss):
            cause = f"would be compiled again and again, as {miss.reason}"
            return self._fall_back(args, kwargs, cause, _REMEDIES[miss.kind])
        return self._trace(args, kwargs, miss)

    def _is_restless(self, miss: Miss) -> bool:
        """Whether so many programs have been made for one reason that the next would not pay."""
        if miss.kind == "shape":
            return False
        most = MOST_CHANGES if miss.kind == "state" and not self.is_strict else MOST_PROGRAMS
        if miss is _FIRST_CALL or self.reasons[miss.reason] < most:
            return False
        self._keep([])  # each call would have to try them all first
        return True

    def _trace(self, args: Any, kwargs: Any, miss: Miss) -> Any:
        self._history = self._history or frontend.History()
        traced = frontend.TracedCall(self.function, self._history, self._compile, self.is_strict)
        reason = miss.reason if len(self.reasons) < 2 * MOST_PROGRAMS else "other"
        if not one_trace.begin(traced.stop):
            if one_trace.wait():  # that trace may have made this program, or made it miss
                return self.find(args, kwargs, None)
            self.plain_calls["another function was being traced"] += 1
            return self._call_plainly(args, kwargs)
        try:
            self._workspace.release()  # the trace is about to need as much
            traced.run(args, kwargs)
            result = self._compile_and_run(traced, args, kwargs) if traced.results else None
            one_trace.end()  # here too, since Ctrl-C may strike just as the one below begins
        except Exception:
            self._count_fruitless("it raised an error while it was traced")
            raise
        finally:
            one_trace.end()
            traced.let_go()
        self.reasons[reason] += 1
        if traced.obstacle:
            self._note_failure(traced.obstacle, traced.trace.ops)
        elif not traced.results:
            self._count_fruitless("another thread or a signal handler changed what it reads")
        return traced.returned if traced.is_plain else result

    def _compile(self, program: Any) -> Any:
        return self.compile(program, self._workspace)

    def _compile_and_run(self, traced: TracedCall, args: Any, kwargs: Any) -> Any:
        result: Any = _FIRST_CALL
        try:
            with collector_paused():
                replay = frontend.Replay(traced, self._compile)
            replay.shapes, kinds = shapes_in((*args, *kwargs.values())), len(set(replay.steps))
            self._waiting.times = Times.of(traced.trace.program, kinds, replay.shapes)
            result = replay.first_call(traced, args, kwargs)
            if type(result) is Miss and result.kind == "state" and not result.error:
                # Its guards held before it ran.
                cause, remedy = f"runs, and then {result.reason}", "Make that change outside it"
                traced.obstacle = Obstacle(cause, remedy, traced.trace.line)
            else:
                self._keep([replay, *self.replays])
        except Exception as error:
            if self.is_strict or is_from_handler(error):
                raise
            cause = f"met a fault in the compiler ({type(error).__name__}: {error})"
            remedy = "Please report that; strict=True shows where it is"
            traced.obstacle = Obstacle(cause, remedy, traced.trace.line)
        finally:
            if type(result) is Miss:
                traced.keep_as_plain()
        return result

    def _promote(self, replay: Replay) -> None:
        self._keep([replay, *(other for other in self.replays if other is not replay)])

    def _keep(self, replays: list[Replay]) -> None:
        self.replays = replays[:MOST_PROGRAMS]
        # Only `find` keeps a journal.
        if any(replay.calls_ops for replay in replays):
            self.latest = _untried
        else:
            self.latest = replays[0].call if replays else None

    # Falling back

    def _fall_back(self, args: Any, kwargs: Any, cause: str, remedy: str) -> Any:
        self._note_failure(Obstacle(cause, remedy, first_line(self.function)))
        return self._call_plainly(args, kwargs)

    def _note_failure(self, obstacle: Obstacle, ops: int = 0) -> None:
        if self.is_strict:
            raise obstacle.error(self.name)
        # After a short trace we try again at once: a first call may only be setting things up.
        length = max(PAUSE**self._failures - 1, ops // 100)
        place = f" (line {obstacle.line.number})" if obstacle.line else ""
        self._start_pause(f"it {obstacle.cause}{place}", min(length, sys.maxsize))
        self._failures += 1
        warn, self._warn = self._warn, lambda message: None
        warn(obstacle.warning(self.name))

    def _count_fruitless(self, cause: str) -> None:
        """A trace has come to nothing, though the next one may well succeed."""
        self._fruitless += 1
        is_often = self._fruitless > MOST_CHANGES and not self.is_strict
        self._start_pause(cause, self._fruitless * is_often)

    def _start_pause(self, cause: str, length: int) -> None:
        """Count this call as a plain one, and make so many more before tracing again."""
        self._pause_cause, self.pause = cause, itertools.repeat(True, length)
        self.plain_calls[cause] += 1 + length


_REMEDIES = {
    "state": "Pass what changes as an argument, and use no float(), int() or range() on it",
    "path": "Choose with np.where or a mask in place of a branch or a selection",
}


def _untried(args: Any, kwargs: Any) -> Miss:
    """As `latest`, this leaves every call to `find`."""
    return _NOT_TRIED


def _warn(message: str) -> None:
    """Warn at the line that called the compiled function."""
    frame, level = sys._getframe(), 1
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith("autonn.compiler."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def _can_watch() -> bool:
    """False inside a debugger's prompt, where Python calls no hook."""
    events: list[str] = []
    outer = sys.gettrace()
    try:
        sys.settrace(lambda frame, event, argument: events.append(event))
        (lambda: None)()
    finally:
        sys.settrace(outer)
    return bool(events)
