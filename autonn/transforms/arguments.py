"""Putting tracking tensors in place of the arguments that a transform differentiates by.

The function must compute just what it computes on the caller's own arrays.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autonn.core.access import value_of
from autonn.core.context import Recording
from autonn.core.node import Node
from autonn.core.tensor import Tensor, node_of
from autonn.core.types import Array, Params, Value
from autonn.core.values import as_array, as_scalar, can_track, memory_order, snapshot
from autonn.core.views import layout_of
from autonn.transforms.graph import variable
from autonn.transforms.structure import (
    Tree,
    branches,
    is_module,
    is_numeric,
    is_setting,
    leaves,
    with_branches,
    without_labels,
)

Argnums = int | Sequence[int]


class Arguments:
    """`given` is for the function. `nodes` is nested like the gradient, and holds its targets."""

    def __init__(self, args: Sequence[Tree], argnums: Argnums) -> None:
        self.args, self.given = args, list(args)
        self._variables: list[tuple[Any, Tensor, Node]] = []  # each with the caller's own data
        numbers = [argnums] if isinstance(argnums, int | np.integer) else list(argnums)
        positions = [number % len(args) for number in numbers if -len(args) <= number < len(args)]
        if len(set(positions)) != len(numbers):
            raise TypeError(
                f"argnums is {argnums}, and the function got {len(args)} positional "
                "argument(s). Name each at most once, and pass it without a keyword."
            )
        trees = []
        for position in positions:
            self.given[position], nodes = self._replace(args[position])
            trees.append(nodes)
        self.nodes = trees[0] if isinstance(argnums, int | np.integer) else tuple(trees)

    def _replace(self, tree: Tree) -> tuple[Tree, Tree]:
        parts = branches(tree)
        if parts is not None and tree is not None:
            pairs = {
                key: (part, None) if is_setting(tree, key) else self._replace(part)
                for key, part in parts.items()
            }
            first, second = ({key: pair[i] for key, pair in pairs.items()} for i in (0, 1))
            return with_branches(tree, first), with_branches(tree, second)
        if is_module(tree):
            if sum(argument is tree for argument in self.args) > 1:
                raise ValueError(
                    "One module is passed as two arguments, so its gradient would count both "
                    "uses. Pass it once, or pass copy.deepcopy(module) as the other."
                )
            return tree, {name: node_of(tensor) for name, tensor in tree.named_parameters()}
        if not is_numeric(tree):
            raise TypeError(
                f"Cannot differentiate by a {type(tree).__name__}. Pass numbers, arrays and "
                "modules, alone or in lists, tuples, dicts and dataclasses, and anything else as "
                "another argument."
            )
        tensor = variable(_own_value(tree), tree)
        with Recording(True):
            given = _with_gaps_of(tree, tensor)
        self._variables.append((tree, given, node_of(given)))
        return given, node_of(tensor)

    def check_writes(self, kwargs: Params) -> None:
        """On the caller's arrays, a write into one argument shows in any that shares its memory."""
        arrays = [x for x in leaves((*self.args, kwargs)) if isinstance(x, np.ndarray | Tensor)]
        by_owner: dict[int, list[Value]] = {}
        for array in arrays:
            by_owner.setdefault(_owner(array), []).append(array)
        if len(by_owner) == len(arrays):
            return
        for original, tensor, node in self._variables:
            sharing = [x for x in by_owner.get(_owner(original), ()) if _overlap(original, x)]
            if len(sharing) > 1 and (node_of(tensor) is not node or _changed(original, node)):
                raise ValueError(
                    "Two arguments share their memory, and the function writes into one of them. "
                    "Pass a .copy() as one of the two."
                )


def _owner(data: object) -> int:
    array = value_of(data)
    return id(array if getattr(array, "base", None) is None else array.base)


def _overlap(first: Value, second: Value) -> bool:
    a, b = value_of(first), value_of(second)
    return a is b or (type(a) is type(b) is np.ndarray and np.shares_memory(a, b))


def _changed(original: Value, node: Node) -> bool:
    now = value_of(original)
    return type(now) is np.ndarray and not np.array_equal(now, node.value, equal_nan=True)


def _own_value(data: Any) -> Array:
    """A floating value that never changes, with its axes in the same order in memory."""
    value = value_of(data) if isinstance(data, Tensor) else as_array(without_labels(data))
    if not can_track(value):
        return as_scalar(snapshot(value, np.float64, order="K"))
    return as_scalar(value if isinstance(data, Tensor) else snapshot(value, order="K"))


def _with_gaps_of(original: Any, tensor: Tensor) -> Tensor:
    """`tensor`, with a gap in memory wherever `original` has one, as a slice may.

    Gaps decide whether `reshape` gives a view, and so whether a write to its result goes through.
    """
    if not isinstance(original, np.ndarray | Tensor) or tensor.size < 2:
        return tensor
    if type(original) is np.ndarray and original.flags.forc:
        return tensor
    layout = layout_of(original) if isinstance(original, Tensor) else original
    order, strides = memory_order(layout), layout.strides
    padding, dense = [], layout.itemsize  # for each axis from the innermost, the gap inside it
    for axis in reversed(order):
        padding.append(int(layout.shape[axis] > 1 and abs(strides[axis]) != dense))
        dense = abs(strides[axis]) * layout.shape[axis] if layout.shape[axis] > 1 else dense
    if not any(padding) and min(strides) >= 0:
        return tensor
    flips = tuple(slice(None, None, -1 if strides[axis] < 0 else 1) for axis in order)
    inner = tensor.transpose(order)[flips][..., None]
    padded: Any = np.pad(inner, [(0, gap) for gap in [0, *padding[::-1]]]).copy()
    return padded[(*map(slice, inner.shape[:-1]), 0)][flips].transpose(np.argsort(order))
