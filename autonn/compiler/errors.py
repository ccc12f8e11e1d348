"""The compiler's error, and finding the user's line for it."""

import linecache
import sys
import traceback

from autonn.compiler.origins import is_users


class TraceError(RuntimeError):
    """`jit` cannot promise the result of the plain function. The message says why, and where.

    >>> an.jit(lambda x: x if x > 0 else -x)(an.Tensor(1.0))  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    autonn.compiler.errors.TraceError: A branch on a value cannot be compiled...
    """


def user_line() -> str:
    """The innermost line on the stack that is in the user's own code."""
    for frame, number in traceback.walk_stack(sys._getframe()):
        if is_users(frame.f_globals):
            file = frame.f_code.co_filename
            return (
                f'\n  File "{file}", line {number}\n    {linecache.getline(file, number).strip()}'
            )
    return ""


def side_effect(function: object, change: str) -> TraceError:
    code = getattr(function, "__code__", None)
    place = f'\n  File "{code.co_filename}", line {code.co_firstlineno}' if code else user_line()
    return TraceError(
        f"While the function ran, {change}, which a compiled call would not repeat. Make that "
        f"change outside the function, or keep the state in a tensor and use .assign().{place}"
    )
