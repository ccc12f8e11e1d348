"""The compiler's error, and finding the user's line for it."""

import inspect
import linecache
import sys
from types import FrameType

LIBRARIES = {"autonn", "numpy", *sys.stdlib_module_names}


class TraceError(RuntimeError):
    """`jit` cannot promise the result of the plain function. The message says why, and where.

    >>> an.jit(lambda x: x if x > 0 else -x)(an.Tensor(1.0))  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    autonn.compiler.errors.TraceError: A branch on a value cannot be compiled...
    """


def package_of(module_name: object) -> str:
    return str(module_name).partition(".")[0]


def user_line(frame: FrameType | None = None) -> str:
    """The innermost line on the stack that belongs to none of those libraries."""
    frame = frame or inspect.currentframe()
    while frame and package_of(frame.f_globals.get("__name__")) in LIBRARIES:
        if not frame.f_back:
            break
        frame = frame.f_back
    assert frame
    filename, number = frame.f_code.co_filename, frame.f_lineno
    return (
        f'\n  File "{filename}", line {number}\n    {linecache.getline(filename, number).strip()}'
    )


def side_effect(function: object, change: str) -> TraceError:
    code = getattr(function, "__code__", None)
    place = f'\n  File "{code.co_filename}", line {code.co_firstlineno}' if code else user_line()
    return TraceError(
        f"While the function ran, {change}, which a compiled call would not repeat. Make that "
        f"change outside the function, or keep the state in a tensor and use .assign().{place}"
    )
