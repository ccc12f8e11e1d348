"""What every transform does around the user's function."""

import operator
import threading
from types import MethodType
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


class Transformed:
    """The function that a transform returns. Unlike a closure, it can be pickled.

    A call of it is `run(f, *options, ...)`.
    """

    def __init__(self, name: str, run: Function, f: Function, *options: object) -> None:
        if not callable(f):
            raise TypeError(
                f"{name} takes a function, not a {type(f).__name__}. Write an.{name}(f)(x), "
                f"and not an.{name}(f(x))."
            )
        self.__name__ = f"{name}({getattr(f, '__name__', type(f).__name__)})"
        self.__wrapped__, self._run, self._options = f, run, options

    def __call__(self, /, *args: Tree, **kwargs: Tree) -> Tree:
        return self._run(self.__wrapped__, *self._options, *args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Function:
        """As a decorator of a method, it gets `self` as any function would."""
        return self if instance is None else MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<function {self.__name__}>"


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
