"""Nested tuples, lists and dicts, which are called trees. Whatever else they hold is a leaf."""

from collections.abc import Callable, Iterable
from typing import Any

_CONTAINERS = (tuple, list, dict)


def builder_of(tree: Any) -> Any:
    """What makes a tuple, named tuple, list or dict like `tree` from its items, or else None."""
    kind = type(tree)
    if kind is tuple or kind is list or kind is dict:
        return kind
    return getattr(kind, "_make", None) if issubclass(kind, tuple) else None


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Rebuild nested tuples, lists and dicts, with `function` applied to everything else."""
    build = builder_of(tree) if isinstance(tree, _CONTAINERS) else None
    if build is None:
        return function(tree)
    if build is dict:
        return {key: map_leaves(function, branch) for key, branch in tree.items()}
    return build([map_leaves(function, branch) for branch in tree])


def rebuild_like(results: tuple[Any, ...], items: Iterable[Any]) -> tuple[Any, ...]:
    """`items` as a tuple, which is a named one if `results` is."""
    return (builder_of(results) or tuple)(items)


def leaves(tree: Any) -> list[Any]:
    """Everything that `map_leaves` would visit, in order."""
    if not (isinstance(tree, _CONTAINERS) and builder_of(tree)):
        return [tree]
    branches = tree.values() if type(tree) is dict else tree
    return [leaf for branch in branches for leaf in leaves(branch)]


def rebuild(tree: Any, items: Iterable[Any]) -> Any:
    """`tree` with `items` in place of its leaves."""
    remaining = iter(items)
    return map_leaves(lambda _: next(remaining), tree)
