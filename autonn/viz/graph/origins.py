"""Telling data from the other leaves that get no gradient.

The engine records only ops that a gradient can flow through. So a dropout mask, a padded image and
the output of a frozen layer all reach the graph as bare arrays, and are known by where they enter.
"""

from typing import NamedTuple

import numpy as np

from autonn.core.helpers import counted
from autonn.core.node import Node
from autonn.core.tensor import Parameter
from autonn.nn import Module
from autonn.viz.graph.calls import is_one_box
from autonn.viz.graph.recorded import Graph, op_name

_MOST_COMPARED = 200  # leaves, so that a long loop over data takes linear time


class Origin(NamedTuple):
    """`source` is the data that a layer made this of, if that is in the graph too."""

    letter: str
    words: str
    source: Node | None = None


def origins(graph: Graph) -> dict[Node, Origin]:
    """Of the unnamed arrays, those that are not simply data."""
    arrays = [x for x in graph.leaves if not (x.tracks or x.name) and (x.value.ndim or x.owner)]
    arrays = [leaf for leaf in arrays if graph.uses[leaf]]
    losses = {id(node.scope) for node in graph.ops if np.ndim(node.value) == 0}
    # A call that gives one number is a loss, and the first data that it reads is its target.
    targets = {key: x for x in arrays[::-1] if (key := id(graph.first_user(x).scope)) in losses}
    found = {x: origin for x in arrays if (origin := _made_by_a_layer(graph, x, targets))}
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
    if padded := _as_padded(graph, leaf):
        return padded
    is_product = op in ("hadamard", "scale")  # the first op that touches a norm's weight
    return Origin("x", "normalised data") if is_product else None


def _as_padded(graph: Graph, leaf: Node) -> Origin | None:
    """Data that has other data in its middle, or zeros at both ends of each row."""
    value = leaf.value
    if value.ndim < 3 or not value.size:
        return None
    alike = [
        x for x in graph.leaves[:_MOST_COMPARED] if x.value.ndim == value.ndim and not x.tracks
    ]
    for data in sorted(alike, key=lambda x: x.value.size):
        margins = np.subtract(value.shape, data.value.shape)
        if margins.min() >= 0 and margins[2:].any() and not margins[:2].any():
            middle = (
                slice(m // 2, m // 2 + n) for m, n in zip(margins, data.value.shape, strict=True)
            )
            if np.array_equal(value[*middle], data.value.astype(value.dtype)):
                return Origin("p", "padded data", data)
    return None if value[..., [0, -1]].any() else Origin("x", "padded data")


def _unrecorded_layers(graph: Graph) -> int:
    """How many layers of the models are frozen, and have left no op in the graph."""
    recorded = {id(scope[2]()) for scope in graph.calls}
    modules = [module for model in graph.models for _, module in model.named_modules()]
    return sum(id(module) not in recorded and _has_only_frozen(module) for module in modules)


def _has_only_frozen(module: Module) -> bool:
    own = [x for x in vars(module).values() if isinstance(x, Parameter)]
    return bool(own) and not any(parameter.requires_grad for parameter in own)
