"""What the current thread is doing: recording or not, inside which module, under `jit` or not."""

import functools
import inspect
import threading
import types
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast

Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])


class Context(threading.local):
    def __init__(self) -> None:
        self.recording = True
        self.outer_recording: list[bool] = []  # for each enclosing no_grad() to restore
        self.scope: Any = None  # set by modules and copied into nodes; the engine never reads it
        self.trace: Any = None  # set while `jit` records a function


context = Context()


class Recording:
    """Switches recording on or off, in a `with` block or in a decorated function."""

    def __init__(self, is_on: bool) -> None:
        self.is_on = is_on

    def __enter__(self) -> None:
        context.outer_recording.append(context.recording)
        context.recording = self.is_on

    def __exit__(self, *exception: object) -> None:
        context.recording = context.outer_recording.pop()

    def __call__(self, function: Function) -> Function:
        # The body of a generator or a coroutine runs after the call has returned, in pieces.
        def plain(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        def generator(*args: Any, **kwargs: Any) -> Any:
            return (yield from self._resumed(function(*args, **kwargs)))

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            return await self._resumed(function(*args, **kwargs))

        if inspect.isasyncgenfunction(function):
            raise TypeError(
                "no_grad cannot decorate an async generator. Use `with no_grad():` inside it, "
                "around code that has no yield or await."
            )
        wrapper = (
            generator
            if inspect.isgeneratorfunction(function)
            else coroutine
            if inspect.iscoroutinefunction(function)
            else plain
        )
        return cast(Function, functools.wraps(function)(wrapper))

    @types.coroutine
    def _resumed(self, body: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """Run `body` in a mode of its own, and give the caller's mode back at each yield."""
        own_mode: tuple[bool, list[bool]] = self.is_on, []
        resume: Callable[[Any], Any] = body.send
        sent = None
        while True:
            callers_mode = context.recording, context.outer_recording
            context.recording, context.outer_recording = own_mode
            try:
                yielded = resume(sent)
            except StopIteration as end:
                return end.value
            finally:
                own_mode = context.recording, context.outer_recording
                context.recording, context.outer_recording = callers_mode
            try:
                resume, sent = body.send, (yield yielded)
            except BaseException as error:  # GeneratorExit too, so that the body can clean up
                resume, sent = body.throw, error


def no_grad() -> Recording:
    """Stop recording in this thread, as a `with` block or as the decorator `@no_grad()`.

    >>> x = an.Parameter(3.0)
    >>> with an.no_grad():
    ...     (x * x).requires_grad
    False
    """
    return Recording(False)


def host_input(function: Callable[..., Result]) -> Callable[..., Result]:
    """Mark a function that a compiled program must call on every run, such as a random draw.

    For the same arguments, it must always return the same shape and dtype, or always None.
    """

    @functools.wraps(function)
    def call(*args: Any) -> Result:
        return context.trace.host_input(function, args) if context.trace else function(*args)

    return call
