"""One step of a `scan`: calling the user's function, and checking what it gives back."""

import operator
from typing import Any

import numpy as np

from autonn.core.values import PYTHON_NUMBERS
from autonn.transforms.running import without_writes
from autonn.transforms.structure import (
    Function,
    Tree,
    branches,
    leaf_names,
    leaves,
    leaves_like,
    outline,
    rebuild,
    shape_of,
)

Leaves = list[Any]  # arrays and tensors, but also numbers, text or None

_shape = operator.attrgetter("shape")


class Pattern:
    """The nesting and the shapes that a carry, an `x` or a `y` has at every step."""

    def __init__(self, first: Tree) -> None:
        self.first, self.shapes = first, list(map(shape_of, leaves(first)))
        # Most are one array or a tuple of arrays, and a step can afford no walk through those.
        self._is_leaf = branches(first) is None
        self._is_flat = type(first) is tuple and all(branches(part) is None for part in first)

    def build(self, parts: Leaves) -> Tree:
        if self._is_leaf:
            return parts[0]
        return tuple(parts) if self._is_flat else rebuild(self.first, parts)

    def take_apart(self, tree: Tree, name: str, origin: str) -> Leaves:
        parts = list(tree) if self._is_flat and type(tree) is tuple else [tree] * self._is_leaf
        try:
            if parts and list(map(_shape, parts)) == self.shapes:
                return parts
        except AttributeError:  # a Python number, or another nest
            pass
        found = leaves_like(self.first, tree)
        if found is None or any(branches(leaf) is not None for leaf in found):
            raise TypeError(
                f"The function of scan returned {name} = {outline(tree)}, but {origin} is "
                f"{outline(self.first)}. Make it return the same structure at every step."
            )
        for path, leaf, shape in zip(leaf_names(self.first, name), found, self.shapes, strict=True):
            if shape_of(leaf) != shape:
                raise ValueError(
                    f"The function of scan returned {path} with shape {shape_of(leaf)}, but in "
                    f"{origin} it has shape {shape}. It must keep one shape: give it its full "
                    "shape from the start, and collect what grows as y."
                )
        return found


class Step:
    """`f(carry, x)`, as a function from lists of leaves to lists of leaves."""

    def __init__(self, f: Function, init: Tree, xs: Tree) -> None:
        self.f, self.carry, self.x = f, Pattern(init), Pattern(xs)
        self.y: Pattern | None = None

    def __call__(self, carry: Leaves, x: Leaves) -> tuple[Leaves, Leaves]:
        if self.y is None:  # only the first carry is the caller's, which must stay as it is
            result = without_writes("scan", self._call, carry + x)
        else:
            result = self.f(self.carry.build(carry), self.x.build(x))
        if not (isinstance(result, (tuple, list)) and len(result) == 2):
            raise TypeError(
                f"The function of scan must return a pair (carry, y), not {outline(result)}. If "
                "there is nothing to collect, return (carry, None)."
            )
        new = self.carry.take_apart(result[0], "carry", "init")
        for number, leaf in enumerate(new):
            # A compiled loop needs a dtype for each number that changes, and this one must agree.
            if type(leaf) in PYTHON_NUMBERS and leaf is not carry[number]:
                new[number] = np.array(leaf)[()]
        self.y = self.y or Pattern(result[1])
        return new, self.y.take_apart(result[1], "y", "the first step's y")

    def _call(self, given: Leaves) -> Tree:
        count = len(self.carry.shapes)
        return self.f(self.carry.build(given[:count]), self.x.build(given[count:]))
