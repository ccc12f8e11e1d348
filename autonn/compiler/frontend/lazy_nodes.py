"""The graph behind a compiled call's result, which is made only once somebody follows it.

Making its nodes would take longer than a small training step. So a result holds a `recipe`, which
is the same for all calls, and the few things that its own call has `kept`.
"""

import weakref
from collections import deque
from typing import Any, NamedTuple

import numpy as np

from autonn.compiler.frontend.tracers import each
from autonn.core.node import Node
from autonn.core.tensor import Tensor, value_of
from autonn.core.trees import map_leaves
from autonn.core.values import as_result, freeze


class Kept:
    """Stands, in a recipe, for what each call keeps at this position."""

    def __init__(self, position: int) -> None:
        self.position = position


class Step(NamedTuple):
    """How to make one node. `Kept` may stand anywhere in its fields."""

    op: Any = None
    sources: tuple[int | None, ...] = ()  # the numbers of earlier steps
    inputs: tuple[Any, ...] = ()  # None for the value of the source
    params: Any = None
    value: Any = None  # None if it is computed again
    tracks: bool = True
    name: str | None = None
    scope: Any = None
    owner: Any = None  # a weak reference to the tensor of a leaf
    existing: Kept | None = None  # the node itself, or for a result a weak reference to it


class Recipe(NamedTuple):
    steps: list[Step]
    number: int  # of the step for this result


class LazyNode(Node):
    """A node that has only its value until another field is read."""

    __slots__ = ("kept", "recipe")
    recipe: Recipe
    kept: Any  # a tuple that ends with a serial; None once the graph is made, or is released

    def __getattr__(self, name: str) -> Any:
        if name in ("sources", "inputs", "params"):
            with np.errstate(all="ignore"):
                _make_graph(self) if self.kept else self.release()
            return getattr(self, name)
        if name == "serial":
            return _serial(self.recipe, self.kept)
        if name in ("op", "tracks", "name", "scope", "owner"):
            return _filled(getattr(self.recipe.steps[self.recipe.number], name), self.kept)
        raise AttributeError(name)

    def release(self) -> None:
        self.op, self.serial, self.kept = self.op, self.serial, None
        super().release()

    def is_outdated(self) -> bool:
        """Whether one of its leaves has a new value since."""
        for step in self.recipe.steps if self.kept else ():
            tensor: Tensor | None = step.owner and _filled(step.owner, self.kept)()
            if tensor is not None and value_of(tensor) is not _filled(step.value, self.kept):
                return True
        return not self.kept


def _filled(tree: Any, kept: tuple[Any, ...]) -> Any:
    if type(tree) is Kept:
        return kept[tree.position]
    return each(lambda leaf: kept[leaf.position] if type(leaf) is Kept else leaf, tree)


def _make_graph(result: LazyNode) -> None:
    """Fill in `result`, and the other results of its call."""
    (steps, own_number), kept = result.recipe, result.kept
    nodes: list[Node] = []
    for number, step in enumerate(steps):
        existing = result if number == own_number else _filled(step.existing, kept)
        if isinstance(existing, Node) and existing is not result:
            nodes.append(existing)
            continue
        made = _make_node(step, nodes, kept)
        made.serial = _serial(Recipe(steps, number), kept)
        node = existing() if isinstance(existing, weakref.ref) else existing
        if node is not None and node.kept is kept:
            node.op, node.sources, node.inputs = made.op, made.sources, made.inputs
            node.params, node.serial, node.kept = made.params, made.serial, None
        nodes.append(node or made)


def _serial(recipe: Recipe, kept: tuple[Any, ...] | None) -> Any:
    """A call takes one serial, and its nodes get the fractions just below that."""
    count = len(recipe.steps)
    return (kept[-1] if kept else 0) + (recipe.number + 1 - count) / count


def _make_node(step: Step, nodes: list[Node], kept: tuple[Any, ...]) -> Node:
    op, given, params, value = _filled((step.op, step.inputs, step.params, step.value), kept)
    sources = [None if number is None else nodes[number] for number in step.sources]
    inputs = [
        x if x is not None else source.value for x, source in zip(given, sources, strict=True)
    ]  # type: ignore[union-attr]
    if value is None:
        value = map_leaves(freeze, as_result(op.forward(*inputs, **params)))
    node = Node(value, step.tracks, op, sources, inputs, params, step.scope)
    node.name, node.owner = step.name, _filled(step.owner, kept)
    if node.owner and (tensor := node.owner()) is not None:
        node.name = tensor.name
    return node


def release(node: LazyNode) -> None:
    if not hasattr(node, "last_pass"):  # or else that later backward pass decides
        node.release()


def release_outdated(results: deque[weakref.ref[LazyNode]], spared: int) -> None:
    """As `backward` does, release the graphs of earlier steps but for the latest `spared`."""
    while len(results) > spared:
        node = results[0]()
        if node is not None and not node.is_outdated():
            if len(results).bit_count() == 1:  # now and then, forget the graphs that are gone
                alive = [reference for reference in results if reference()]
                results.clear()
                results.extend(alive)
            return
        results.popleft()
        if node is not None:
            release(node)
