"""`jit` itself: the function that users call, and the object that stands for a compiled module."""

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any

from autonn.compiler.dispatcher import Programs
from autonn.compiler.frontend.source import Miss


def jit(
    function: Callable[..., Any] | None = None,
    *,
    strict: bool = False,
    on_fallback: Callable[[str], None] | None = None,
) -> Any:
    """Compile a function, a method or a module to machine code, on its first call.

    Every call has the results and the effects of `function`, to rounding. What cannot be compiled
    runs as plain Python, with one warning that says why. `strict=True` raises `TraceError` in its
    place, and `on_fallback` is called with its text. `.report()` says what was compiled.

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
    if function is None:  # as in @an.jit(strict=True)
        return functools.partial(jit, strict=strict, on_fallback=on_fallback)
    if not callable(function):
        raise TypeError(f"jit takes a function, a method or a module, not {function!r}.")
    programs = Programs(function, strict, on_fallback)

    # A plain function is the cheapest thing to call, and it binds as a method by itself.
    def compiled(*args: Any, **kwargs: Any) -> Any:
        call = programs.latest  # called as if it were a method, it would be looked up more slowly
        if call is None:
            if next(programs.pause, False):
                return function(*args, **kwargs)
            return programs.find(args, kwargs, None)
        result = call(args, kwargs)
        return programs.find(args, kwargs, result) if type(result) is Miss else result

    if not isinstance(function, FunctionType):
        return CompiledObject(function, compiled, programs)
    functools.update_wrapper(compiled, function)
    vars(compiled).update(programs=programs, report=programs.report)
    return compiled


class CompiledObject:
    """A compiled module or bound method. In everything but calls, it acts as the original."""

    __slots__ = ("__call__", "__wrapped__", "programs", "report")

    def __init__(self, original: object, call: Callable[..., Any], programs: Programs) -> None:
        contents = (call, original, programs, programs.report)
        for name, content in zip(self.__slots__, contents, strict=True):
            object.__setattr__(self, name, content)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __setattr__(self, name: str, content: object) -> None:
        setattr(self.__wrapped__, name, content)

    def __getitem__(self, index: object) -> Any:
        return self.__wrapped__[index]

    def __len__(self) -> int:
        return len(self.__wrapped__)

    def __bool__(self) -> bool:
        return bool(self.__wrapped__)

    def __reduce__(self) -> tuple[object, ...]:
        return functools.partial(jit, strict=self.programs.is_strict), (self.__wrapped__,)

    def __repr__(self) -> str:
        return f"jit({self.__wrapped__!r})"
