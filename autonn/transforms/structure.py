"""The nests that transforms take and give: tuples, lists, dicts, named tuples and dataclasses.

None is a nest with nothing in it. Everything else is a leaf, a module too.
"""

import copy
import dataclasses
import inspect
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from numbers import Number
from typing import Any, TypeAlias

import numpy as np

from autonn.core.tensor import Tensor
from autonn.core.types import Shape
from autonn.core.values import Tracer, as_array, require_plain

Tree: TypeAlias = Any
Function: TypeAlias = Callable[..., Tree]


def is_module(thing: object) -> bool:
    return hasattr(thing, "named_parameters")


def is_numeric(thing: object) -> bool:
    """Whether this is a number, an array, a tensor, or something that converts to an array."""
    return hasattr(type(thing), "__array__") or isinstance(thing, Number)


def shape_of(leaf: object) -> Shape:
    return getattr(leaf, "shape", ())


def without_labels(leaf: Any) -> Any:
    """A pandas object or a range as an array. Other arrays with rules of their own are refused."""
    if isinstance(leaf, Tensor | Tracer | np.generic) or type(leaf) is np.ndarray:
        return leaf
    if not (hasattr(type(leaf), "__array__") or type(leaf) is range):
        return leaf
    if not hasattr(leaf, "__pandas_priority__"):
        require_plain(leaf)
    return as_array(leaf)


def is_setting(tree: Tree, key: Hashable) -> bool:
    """Whether this is a field of a dataclass that holds no data, such as a name or a count."""
    if not dataclasses.is_dataclass(tree):
        return False
    field, value = tree.__dataclass_fields__[str(key)], getattr(tree, str(key))
    if isinstance(value, int | np.integer):
        return type(value) is bool or field.type in (int, "int")
    return not (is_numeric(value) or is_module(value) or branches(value))


def branches(tree: Tree) -> Mapping[Any, Tree] | None:
    """What a nest holds, by position, key or field. For a leaf, None."""
    if type(tree) is Tensor or type(tree) is np.ndarray:
        return None
    if type(tree) in (tuple, list) or (isinstance(tree, tuple) and hasattr(tree, "_make")):
        return dict(enumerate(tree))
    if isinstance(tree, dict):
        return tree
    if tree is None:
        return {}
    if dataclasses.is_dataclass(type(tree)) and not is_module(tree):
        return {field.name: getattr(tree, field.name) for field in dataclasses.fields(tree)}
    return None


def with_branches(tree: Tree, contents: dict[Any, Tree]) -> Tree:
    """A nest of the type of `tree` that holds `contents`."""
    if tree is None:
        return None
    if isinstance(tree, tuple | list):
        return getattr(tree, "_make", type(tree))(contents.values())
    if type(tree) is dict:
        return contents
    twin = copy.copy(tree)  # a constructor may check what it gets, and would refuse a gradient
    put: Function = type(twin).__setitem__ if isinstance(twin, dict) else object.__setattr__
    for key, content in contents.items():
        put(twin, key, content)
    return twin


def map_leaves(function: Callable[[Any], Tree], tree: Tree) -> Tree:
    parts = branches(tree)
    if parts is None:
        return function(tree)
    return with_branches(tree, {key: map_leaves(function, part) for key, part in parts.items()})


def leaves(tree: Tree) -> list[Any]:
    parts = branches(tree)
    return [tree] if parts is None else [leaf for part in parts.values() for leaf in leaves(part)]


def rebuild(tree: Tree, items: Iterable[Any]) -> Tree:
    """`tree` with `items` in place of its leaves."""
    remaining = iter(items)
    return map_leaves(lambda _: next(remaining), tree)


def leaves_like(tree: Tree, other: Tree) -> list[Any] | None:
    """The parts of `other` that stand where `tree` has leaves, or None if it is nested otherwise.

    A list may stand for a tuple, and the keys of a dict may come in any order.
    """
    parts = branches(tree)
    if parts is None:
        return [other]
    others = branches(other)
    if others is None or others.keys() != parts.keys():
        return None
    found = []
    for key, part in parts.items():
        inner = [] if part is None and is_setting(other, key) else leaves_like(part, others[key])
        if inner is None:
            return None
        found += inner
    return found


# For error messages


def leaf_names(tree: Tree, name: str) -> Iterator[str]:
    """An expression for each leaf, such as state['v'][0]."""
    parts = branches(tree)
    if parts is None:
        yield name
    for key, part in (parts or {}).items():
        field = tree._fields[key] if hasattr(tree, "_fields") else key
        is_item = isinstance(tree, tuple | list | dict) and field is key
        yield from leaf_names(part, f"{name}[{key!r}]" if is_item else f"{name}.{field}")


def argument_names(f: Function, count: int) -> list[str]:
    """What `f` calls its first `count` arguments."""
    try:
        parameters = list(inspect.signature(f).parameters.values())
    except (TypeError, ValueError):  # a built-in function
        parameters = []
    names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    return [*names, *(f"args[{number}]" for number in range(len(names), count))][:count]


def outline(tree: Tree) -> str:
    """A nest as text, with shapes in place of its arrays."""

    class Shown(str):
        __repr__ = str.__str__

    return repr(map_leaves(lambda leaf: Shown(f"array{list(shape_of(leaf))}"), tree))
