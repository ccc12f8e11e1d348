"""The graph behind a compiled call's result, which is made only once somebody follows it.

Making its nodes would take longer than a small training step. So a result holds a `recipe`, which
is the same for all calls, and a list of the few things that its own call has `kept`. Clearing that
list releases the graph.
"""

import weakref
from collections import deque
from typing import Any, NamedTuple

import numpy as np

from autonn.compiler.frontend.tracers import each
from autonn.core.access import value_of
from autonn.core.node import Node
from autonn.core.op import Op
from autonn.core.trees import map_leaves
from autonn.core.values import as_result, freeze

_FORGOTTEN = Op("released", lambda x: x, None)  # in place of an op that its call had made


class Kept:
    """Stands, in a recipe, for what each call keeps at this position."""

    def __init__(self, position: int) -> None:
        self.position = position


class Step(NamedTuple):
    """How to make one node. `Kept` may stand anywhere in its fields."""

    op: Op | Kept | None = None
    sources: tuple[int | None, ...] = ()  # the numbers of earlier steps
    inputs: tuple[object, ...] = ()  # None for the value of the source
    params: object = None
    value: object = None  # None if it is computed again
    tracks: bool = True
    name: str | None = None
    scope: object = None
    owner: object = None  # a weak reference to the tensor of a leaf
    existing: Kept | None = None  # the node itself, or for another result a weak reference to it


class Recipe(NamedTuple):
    steps: list[Step]
    number: int  # of the step for this result


class LazyNode(Node):
    """A node that has only its value until another field is read."""

    __slots__ = ("kept", "recipe")
    recipe: Recipe
    kept: list[Any]  # it ends with the serial of the call

    def __getattr__(self, name: str) -> Any:
        if name in ("sources", "inputs", "params") or (name == "scope" and self.kept):
            with np.errstate(all="ignore"):
                _make_graph(self) if self.kept else self.release()
            return getattr(self, name)
        if name == "serial":
            return _serial(self.recipe, self.kept)
        if name in ("op", "tracks", "name", "scope", "owner"):
            label = getattr(self.recipe.steps[self.recipe.number], name)
            return _filled(label, self.kept) if self.kept or type(label) is not Kept else _FORGOTTEN
        raise AttributeError(name)


class _Made:
    """All that is left in `kept` once the graph is made. Clearing that list still releases it."""

    def __init__(self, results: list[Node], leaves: list[Node]) -> None:
        self.results, self.leaves = list(map(weakref.ref, results)), list(map(weakref.ref, leaves))

    def __del__(self) -> None:
        for node in filter(None, [reference() for reference in self.results]):
            if not hasattr(node, "last_pass"):  # or else that later backward pass decides
                node.release()


def _filled(tree: Any, kept: list[Any]) -> Any:
    return each(lambda leaf: kept[leaf.position] if type(leaf) is Kept else leaf, tree)


def _serial(recipe: Recipe, kept: list[Any]) -> Any:
    """A call takes one serial, and its nodes get the fractions just below that."""
    count = len(recipe.steps)
    return (kept[-1] if kept else 0) + (recipe.number + 1 - count) / count


def _make_graph(result: LazyNode) -> None:
    """Fill in `result`, and the other results of its call."""
    (steps, own_number), kept = result.recipe, result.kept[:]
    nodes: list[Node] = []
    scopes: dict[int, object] = {}
    for number, step in enumerate(steps):
        existing = weakref.ref(result) if number == own_number else _filled(step.existing, kept)
        if isinstance(existing, Node):
            nodes.append(existing)
            continue
        made = _make_node(step, nodes, kept)
        made.serial, made.scope = _serial(Recipe(steps, number), kept), _own(step.scope, scopes)
        if node := existing and existing():
            for name in ("op", "sources", "inputs", "params", "scope", "serial"):
                setattr(node, name, getattr(made, name))
        nodes.append(node or made)
    results = [node for node in nodes if getattr(node, "kept", None) is result.kept]
    result.kept[:] = [_Made(results, [node for node in nodes if not node.op])]


def _own(scope: Any, copies: dict[int, object]) -> object:
    """A copy for this call, since a picture tells two calls of a module apart by their scopes."""
    if scope and id(scope) not in copies:
        copies[id(scope)] = (_own(scope[0], copies), *scope[1:])
    return scope and copies[id(scope)]


def _make_node(step: Step, nodes: list[Node], kept: list[Any]) -> Node:
    op, given, params, value = _filled((step.op, step.inputs, step.params, step.value), kept)
    sources = [None if number is None else nodes[number] for number in step.sources]
    pairs = zip(given, sources, strict=True)
    inputs = [source.value if source and array is None else array for array, source in pairs]
    if value is None:
        value = map_leaves(freeze, as_result(op.forward(*inputs, **params)))
    node = Node(value, step.tracks, op, sources, inputs, params)
    node.owner = _filled(step.owner, kept)
    tensor = node.owner and node.owner()
    node.name = step.name if tensor is None else tensor.name
    return node


def release_outdated(results: deque[weakref.ref[LazyNode]], spared: int) -> None:
    """Release the graphs whose weights have been stepped, but for the latest `spared` results."""
    while len(results) > spared:
        node = results[0]()
        if node is not None and node.kept and not _is_outdated(node):
            if len(results).bit_count() == 1:  # now and then, forget the graphs that are gone
                alive = [reference for reference in results if reference()]
                results.clear()
                results.extend(alive)
            return
        results.popleft()
        if node is not None:
            node.kept.clear()


def _is_outdated(node: LazyNode) -> bool:
    """Whether a leaf has a new value since."""
    kept = node.kept
    if type(kept[0]) is _Made:
        leaves = filter(None, [reference() for reference in kept[0].leaves])
        pairs: Any = ((leaf.owner, leaf.value) for leaf in leaves)
    else:
        pairs = (_filled((x.owner, x.value), kept) for x in node.recipe.steps if x.owner)
    return any(owner and owner() is not None and value_of(owner()) is not x for owner, x in pairs)
