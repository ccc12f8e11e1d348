"""One step of a `scan`: calling the user's function, and checking what it gives back."""

from typing import Any

import numpy as np

from autonn.core.tensor import Tensor, handle, value_of
from autonn.transforms.running import transforming
from autonn.transforms.structure import (
    Function,
    Tree,
    branches,
    leaf_names,
    leaves,
    leaves_like,
    outline,
    rebuild,
)

PYTHON_NUMBERS = (bool, int, float, complex)
_WRITES = (
    "The function of scan may not write into its arguments. Write `a = a + b` for `a += b`, or "
    "start with `a = a.copy()`."
)


def shape_of(leaf: object) -> tuple[int, ...]:
    return getattr(leaf, "shape", ())


def protected(leaf: Any) -> Any:
    """The same values, in a form through which nobody can change the original."""
    if isinstance(leaf, Tensor):
        return handle(leaf)
    if isinstance(leaf, np.ndarray):
        leaf = leaf[...]
        leaf.setflags(write=False)
    return leaf


class Step:
    """`f(carry, x)`, as a function from lists of leaves to lists of leaves."""

    def __init__(self, f: Function, init: Tree, xs: Tree) -> None:
        self.f, self.init, self.xs = f, init, xs
        self.first_y: Tree = None
        self._y_shapes: list[tuple[int, ...]] | None = None
        self._carry_shapes = list(map(shape_of, leaves(init)))

    def __call__(self, carry: list[Any], x: list[Any]) -> tuple[list[Any], list[Any]]:
        given = list(map(protected, carry + x))
        before = list(map(value_of, given))
        try:
            with transforming:
                result = self.f(rebuild(self.init, given), rebuild(self.xs, given[len(carry) :]))
        except ValueError as error:
            if "read-only" in str(error):
                error.add_note(_WRITES)
            raise
        for leaf, value in zip(given, before, strict=True):
            if value_of(leaf) is not value:
                raise ValueError(_WRITES)
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError(
                f"The function of scan must return a pair (carry, y), not {outline(result)}. "
                "If there is nothing to collect, return (carry, None)."
            )
        return self._next_carry(result[0], carry), self._next_y(result[1])

    def _next_carry(self, tree: Tree, old: list[Any]) -> list[Any]:
        new = _matched(self.init, tree, self._carry_shapes, "carry", "init")
        # A compiled loop needs a dtype for every number that changes, and this one must agree.
        return [
            np.array(leaf)[()] if type(leaf) in PYTHON_NUMBERS and leaf is not was else leaf
            for leaf, was in zip(new, old, strict=True)
        ]

    def _next_y(self, tree: Tree) -> list[Any]:
        if self._y_shapes is None:
            self.first_y, self._y_shapes = tree, list(map(shape_of, leaves(tree)))
        return _matched(self.first_y, tree, self._y_shapes, "y", "the first step's y")


def _matched(
    first: Tree, tree: Tree, shapes: list[tuple[int, ...]], name: str, origin: str
) -> list[Any]:
    """The leaves of `tree`, which must be nested and shaped as `first` is."""
    found = leaves_like(first, tree)
    if found is None or any(branches(leaf) is not None for leaf in found):
        raise TypeError(
            f"The function of scan returned {name} = {outline(tree)}, but {origin} is "
            f"{outline(first)}. Make it return the same structure at every step."
        )
    if list(map(shape_of, found)) != shapes:
        for path, leaf, shape in zip(leaf_names(first, name), found, shapes, strict=True):
            if shape_of(leaf) != shape:
                raise ValueError(
                    f"The function of scan returned {path} with shape {shape_of(leaf)}, but in "
                    f"{origin} it has shape {shape}. It must keep one shape: give it its full "
                    "shape from the start, and collect what grows as y."
                )
    return found
