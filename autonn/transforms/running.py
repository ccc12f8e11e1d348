"""What every transform does around the user's function."""

import functools
import operator
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from autonn.core.tensor import Tensor, handle, node_of
from autonn.transforms.structure import Function, Tree


class _Depth(threading.local):
    """`with transforming:` marks the time for which a user's function runs."""

    depth = 0

    def __enter__(self) -> None:
        self.depth += 1

    def __exit__(self, *exception: object) -> None:
        self.depth -= 1


transforming = _Depth()


def is_transforming() -> bool:
    """Whether this thread is inside a function that was given to a transform."""
    return transforming.depth > 0


def transformed(name: str, run: Callable[..., Tree], f: Function, *options: Any) -> Function:
    """A function that calls `run(f, *options, ...)`. Unlike a closure, it can be pickled."""
    if not callable(f):
        raise TypeError(
            f"{name} takes a function, not a {type(f).__name__}. Write an.{name}(f)(x), "
            f"and not an.{name}(f(x))."
        )
    function = functools.partial(run, f, *options)
    vars(function)["__name__"] = f"{name}({getattr(f, '__name__', type(f).__name__)})"
    return function


def protected(leaf: Any) -> Any:
    """The same values, in a form through which nobody can change the original."""
    if isinstance(leaf, Tensor):
        return handle(leaf)
    if isinstance(leaf, np.ndarray):
        leaf = leaf[...]
        leaf.setflags(write=False)
    return leaf


def without_writes(transform: str, function: Function, given: list[Any]) -> Tree:
    """`function(given)`, or an error if that writes into one of these protected values."""
    tensors = [leaf for leaf in given if isinstance(leaf, Tensor)]
    before, cause = list(map(node_of, tensors)), None
    try:
        result = function(given)
        if all(map(operator.is_, map(node_of, tensors), before)):
            return result
    except ValueError as error:
        if "read-only" not in str(error):
            raise
        cause = error
    raise ValueError(
        f"The function of {transform} may not write into its arguments, which are read-only. "
        "Write `a = a + b` for `a += b`, or start with `a = a.copy()`."
    ) from cause
