"""`jit` itself: it keeps a function's programs, and records a new one when none fits."""

import functools
import os
import threading
import warnings
from collections import Counter
from collections.abc import Callable
from types import FunctionType
from typing import TYPE_CHECKING, Any

from autonn.compiler.errors import TraceError
from autonn.compiler.history import History
from autonn.compiler.source import Miss
from autonn.core.helpers import collector_paused, counted

if TYPE_CHECKING:
    from autonn.compiler.record import Attempt
    from autonn.compiler.replay import Replay

MOST_PROGRAMS = 32  # for one function; the one that has gone unused longest makes room

_tracing = threading.RLock()  # one trace at a time, since it changes the class Tensor
if hasattr(os, "register_at_fork"):  # a child must not inherit half a trace
    os.register_at_fork(
        before=_tracing.acquire, after_in_parent=_tracing.release, after_in_child=_tracing.release
    )


def jit(function: Callable[..., Any], *, strict: bool = False) -> Any:
    """Compile a function, a method or a module to machine code, on its first call.

    The results and the effects on tensors are those of `function`, to rounding. Where that cannot
    be promised, the call raises `TraceError`. `.report()` says what was compiled.

    >>> @an.jit
    ... def norm(x):
    ...     return np.sqrt(np.sum(x * x))
    >>> norm(an.Tensor([3.0, 4.0])).item()
    5.0
    >>> print(norm.report())
    norm: traced once
      1× first call
    The latest program has 2 kernels, in 1 native call:
      float64[2]: multiply, sum
      float64[]: sqrt
    Steps through NumPy: none
    """
    if not callable(function):
        raise TypeError(f"jit takes a function, a method or a module, not {function!r}.")
    programs = Programs(function)

    # A plain function is the cheapest thing to call, and it binds as a method by itself.
    def compiled(*args: Any, **kwargs: Any) -> Any:
        run = programs.latest  # called as if it were a method, it would be looked up more slowly
        try:
            result = run(args, kwargs)
        except Exception as error:
            return programs.recover(args, kwargs, error)
        return programs.find(args, kwargs, result) if type(result) is Miss else result

    if not isinstance(function, FunctionType):
        return CompiledObject(function, compiled, programs)
    functools.update_wrapper(compiled, function)
    vars(compiled).update(programs=programs, report=programs.report)
    return compiled


class CompiledObject:
    """A compiled module or bound method. In everything but calls, it acts as the original."""

    __slots__ = ("__call__", "__wrapped__", "programs", "report")

    def __init__(self, original: Any, call: Any, programs: "Programs") -> None:
        contents = (call, original, programs, programs.report)
        for name, content in zip(self.__slots__, contents, strict=True):
            object.__setattr__(self, name, content)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __setattr__(self, name: str, content: Any) -> None:
        setattr(self.__wrapped__, name, content)

    def __getitem__(self, index: Any) -> Any:
        return self.__wrapped__[index]

    def __len__(self) -> int:
        return len(self.__wrapped__)

    def __bool__(self) -> bool:
        return bool(self.__wrapped__)

    def __reduce__(self) -> tuple[Any, ...]:
        return jit, (self.__wrapped__,)

    def __repr__(self) -> str:
        return f"jit({self.__wrapped__!r})"


class Programs:
    """The programs of one function, most recently used first."""

    _tracing_thread: int | None = None

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.name = getattr(function, "__name__", type(function).__name__)
        self.replays: list[Replay] = []
        self.latest: Callable[[Any, Any], Any] = lambda args, kwargs: Miss("first call")
        self.reasons: Counter[str] = Counter()
        self.history = History()
        self.has_host_inputs = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Programs, (self.function,)  # another process compiles for itself

    def find(self, args: Any, kwargs: Any, miss: Miss) -> Any:
        """Make a call that the latest program does not fit."""
        if Programs._tracing_thread == threading.get_ident():
            return self.function(*args, **kwargs)  # it becomes part of the outer program
        result = self._try(self.replays[1:], args, kwargs)
        if type(result) is not Miss:
            return result
        with _tracing, collector_paused():
            # Every program misses during a trace. Another thread may also have compiled this one.
            result = self._try(self.replays, args, kwargs)
            if type(result) is not Miss:
                return result
            return self._compile_and_run(args, kwargs, miss.reason)

    def _try(self, replays: list["Replay"], args: Any, kwargs: Any) -> Any:
        for replay in replays:
            try:
                result = replay.run(args, kwargs)
            except Exception as error:
                return self.recover(args, kwargs, error)
            if type(result) is not Miss:
                self._promote(replay)
                return result
        return Miss("no program fits")

    def recover(self, args: Any, kwargs: Any, error: Exception) -> Any:
        """A run has failed, and changed nothing. A trace shows if the function would catch that."""
        if isinstance(error, TraceError):
            raise error
        with _tracing, collector_paused():
            try:
                self._trace(args, kwargs).trace.undo_host_inputs()
            except TraceError:
                if self.has_host_inputs:  # the failed run has used up some random draws, say
                    raise
            except Exception as own:  # the function may answer one error with another
                raise (error if type(own) is type(error) else own) from own.__cause__
        if self.has_host_inputs:
            raise error
        return self.function(*args, **kwargs)

    def _trace(self, args: Any, kwargs: Any) -> "Attempt":
        from autonn.compiler.record import trace_call  # here, since LLVM is slow to import

        try:
            Programs._tracing_thread = threading.get_ident()
            return trace_call(self.function, self.name, args, kwargs, self.history)
        finally:
            Programs._tracing_thread = None

    def _compile_and_run(self, args: Any, kwargs: Any, reason: str) -> Any:
        attempt = self._trace(args, kwargs)
        replay, result = attempt.compile_and_run(args, kwargs)
        self.has_host_inputs |= bool(attempt.trace.hosts)
        self._promote(replay)
        self.reasons[reason if reason in self.reasons or len(self.reasons) < 20 else "other"] += 1
        if self.reasons.total() == MOST_PROGRAMS + 1:
            warnings.warn(
                f"{self.name} keeps being compiled again, this time because {reason}. Pass what "
                "changes as an array or a tensor of a fixed shape, or call it without jit.",
                stacklevel=4,
            )
        return result

    def _promote(self, replay: "Replay") -> None:
        others = [other for other in self.replays if other is not replay]
        self.replays, self.latest = [replay, *others][:MOST_PROGRAMS], replay.run

    def report(self) -> str:
        """How often the function was traced and why, its kernels, and what runs through NumPy."""
        if not self.replays:
            return f"{self.name}: not compiled yet"
        replay, traces = self.replays[0], self.reasons.total()
        kernels, calls, hosts = (
            [text for place, text in replay.steps if place == wanted]
            for wanted in ("kernel", "numpy", "host")
        )
        lines = [f"{self.name}: traced {'once' if traces == 1 else f'{traces} times'}"]
        lines += [f"  {count}× {reason}" for reason, count in self.reasons.items()]
        lines.append(
            f"The latest program has {counted(len(kernels), 'kernel')}, "
            f"in {counted(replay.native_calls, 'native call')}:"
        )
        lines += [f"  {text}" for text in _tallied(list(map(_shortened, kernels)))]
        lines.append(f"Steps through NumPy: {', '.join(_tallied(calls)) or 'none'}")
        if hosts:
            lines.append(f"Inputs from Python: {', '.join(_tallied(hosts))}")
        return "\n".join(lines)


def _shortened(kernel: str) -> str:
    """Name each function of a kernel once."""
    result, colon, functions = kernel.partition(": ")
    return result + colon + ", ".join(_tallied(functions.split(", ")))


def _tallied(texts: list[str]) -> list[str]:
    return [text + f" (×{count})" * (count > 1) for text, count in Counter(texts).items()]
