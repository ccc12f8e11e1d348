"""Telling data from the other leaves that get no gradient.

The engine records only ops that a gradient can flow through. So a dropout mask, normalised data and
the output of a frozen layer all reach the graph as bare arrays, and are known by where they enter.
"""

import itertools
from typing import NamedTuple

import numpy as np

from autonn.core.helpers import counted
from autonn.core.node import Node
from autonn.core.tensor import Parameter
from autonn.core.types import Array
from autonn.nn import Module
from autonn.viz.graph.calls import is_one_box
from autonn.viz.graph.recorded import Graph, op_name

_MOST_COMPARED = 40  # leaves, so that a long loop over data takes linear time


class Origin(NamedTuple):
    """`source` is the data that a layer made this of, if that is in the graph too."""

    letter: str
    words: str
    source: Node | None = None


def origins(graph: Graph) -> dict[Node, Origin]:
    """Of the unnamed arrays, those that are not simply data."""
    data = [x for x in graph.leaves if not x.tracks and graph.uses[x] and (x.value.ndim or x.owner)]
    arrays = [leaf for leaf in data if not leaf.name]
    losses = {id(node.scope) for node in graph.ops if np.ndim(node.value) == 0}
    # A call that gives one number is a loss, and the first data that it reads is its target.
    targets = {key: x for x in arrays[::-1] if (key := id(graph.first_user(x).scope)) in losses}
    found = {x: origin for x in arrays if (origin := _made_by_a_layer(graph, x, targets))}
    found |= _with_sources(found, data[:_MOST_COMPARED])
    if count := _unrecorded_layers(graph):
        # What they gave is a tensor that enters the model. Its other inputs may be tensors too.
        inputs = [x for x in arrays if x.owner and graph.first_user(x).scope and not is_frozen(x)]
        inputs = [x for x in inputs if x not in found or found[x].letter == "x"]
        words = f"from {counted(count, 'frozen layer')}"
        origin = Origin("f", words) if len(inputs) == 1 else Origin("x", f"data, or {words}")
        found |= dict.fromkeys(inputs, origin)
    return found


def is_frozen(leaf: Node) -> bool:
    return not leaf.tracks and isinstance(leaf.owner and leaf.owner(), Parameter)


def _made_by_a_layer(graph: Graph, leaf: Node, targets: dict[int, Node]) -> Origin | None:
    user, position = graph.uses[leaf][0]
    op = op_name(user)
    if op == "dropout" or (op == "where" and position == 0):
        return Origin("k", "mask")
    if not is_one_box(user.scope):
        return None
    if id(user.scope) in targets:
        return Origin("y", "data") if targets[id(user.scope)] is leaf else Origin("k", "constant")
    # A layer takes its input as a first operand, but also the zeros that its state starts from.
    is_zero_state = user is not graph.ops[0] and not leaf.value.any()
    if position > 0 or op == "concatenate" or is_zero_state:
        return Origin("k", "constant")
    if op in ("hadamard", "scale"):  # the first op that touches a norm's weight
        return Origin("x", "normalised data")
    return None


def _with_sources(found: dict[Node, Origin], data: list[Node]) -> dict[Node, Origin]:
    """Those of `data` that a layer made from another, by normalising it."""
    linked: dict[Node, Origin] = {}
    plain_first = sorted(data, key=lambda leaf: (leaf in found, leaf.value.size))
    for source, leaf in itertools.combinations(plain_first, 2):
        words = found[leaf].words if leaf in found else ""
        is_open = words == "normalised data" and not linked.keys() & {leaf, source}
        is_alike = source.value.ndim == leaf.value.ndim and source.value.size
        if is_open and is_alike and _is_rescaled(leaf.value, source.value):
            linked[leaf] = Origin("p", words, source)
    return linked


@np.errstate(all="ignore")
def _is_rescaled(normalised: Array, data: Array) -> bool:
    """Whether each row, or else each column, is the data's, but for a shift and a factor."""

    def scores(x: Array, axis: int) -> Array:
        return (x - x.mean(axis, keepdims=True)) / x.std(axis, keepdims=True)

    axes = [axis for axis in (-1, 0) if normalised.shape == data.shape and data.shape[axis] > 2]
    return any(np.allclose(scores(normalised, k), scores(data, k), atol=1e-3) for k in axes)


def _unrecorded_layers(graph: Graph) -> int:
    """How many layers of the models are frozen, and have left no op in the graph."""
    recorded = {id(scope[2]()) for scope in graph.calls}
    modules = [module for model in graph.models for _, module in model.named_modules()]
    return sum(id(module) not in recorded and _has_only_frozen(module) for module in modules)


def _has_only_frozen(module: Module) -> bool:
    own = [x for x in vars(module).values() if isinstance(x, Parameter)]
    return bool(own) and not any(parameter.requires_grad for parameter in own)
