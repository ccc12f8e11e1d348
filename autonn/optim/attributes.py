"""Saving what a subclass of `Optimizer` keeps in attributes of its own.

An attribute becomes a layout that JSON can hold, such as ["list", [["array", 0], 1.5]]. Its arrays
and tensors go into a separate list, and the layout has their positions there.
"""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from autonn.core.access import tracks
from autonn.core.tensor import Tensor

Layout = Any  # None, a number, a string, or [kind, content]


def encode(value: object, known: Mapping[int, int], tensors: list[Tensor]) -> Layout:
    """The layout of `value`, or a TypeError if it holds something that is no data.

    `known` gives the position, by id, of each tensor that is saved anyway, such as a parameter.
    """
    if id(value) in known:
        return ["known", known[id(value)]]
    if type(value) is int and value in known:  # as in state[id(parameter)]
        return ["id", known[value]]
    if isinstance(value, Tensor) and not tracks(value):
        tensors.append(value.detach())
        return ["tensor", len(tensors) - 1]
    if isinstance(value, np.ndarray | np.generic):
        tensors.append(Tensor(value))
        return ["array" if isinstance(value, np.ndarray) else "scalar", len(tensors) - 1]
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, dict):
        return ["dict", [encode(pair, known, tensors) for pair in value.items()]]
    if type(value) is tuple or isinstance(value, list | deque):
        kind = "tuple" if type(value) is tuple else "list"
        return [kind, [encode(item, known, tensors) for item in value]]
    raise TypeError(f"A {type(value).__name__} cannot be saved.")


def decode(layout: Layout, known: Sequence[Tensor], tensors: Sequence[object]) -> object:
    """What `encode` was given, with copies of its arrays."""
    match layout:
        case ["known", position]:
            return known[position]
        case ["id", position]:
            return id(known[position])
        case ["tensor", position]:
            return Tensor(tensors[position])
        case ["array", position]:
            return np.array(tensors[position])
        case ["scalar", position]:
            return np.array(tensors[position])[()]
        case [kind, items]:
            build: Any = {"dict": dict, "tuple": tuple, "list": list}[kind]
            return build([decode(item, known, tensors) for item in items])
    return layout


def restore(owner: object, name: str, value: Any) -> None:
    """Set an attribute. A defaultdict or a deque is refilled, and so keeps its type."""
    present = getattr(owner, name, None)
    if isinstance(present, dict) and isinstance(value, dict):
        present.clear()
        present.update(value)
    elif isinstance(present, deque) and isinstance(value, list):
        present.clear()
        present.extend(value)
    else:
        setattr(owner, name, value)
