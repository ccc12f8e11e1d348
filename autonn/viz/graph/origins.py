"""Telling data from the other leaves that get no gradient.

The engine records only ops that a gradient can flow through. So a dropout mask, a padded image and
the output of a frozen layer all reach the graph as bare arrays, and are known by where they enter.
"""

from typing import NamedTuple

from autonn.core.helpers import counted
from autonn.core.node import Node
from autonn.core.tensor import Parameter
from autonn.nn import Module
from autonn.nn.base import Layer
from autonn.viz.graph.recorded import Graph, op_name


class Origin(NamedTuple):
    letter: str
    words: str


def origins(graph: Graph) -> dict[Node, Origin]:
    """Of the unnamed arrays, those that are not simply data."""
    arrays = [x for x in graph.leaves if not (x.tracks or x.name) and (x.value.ndim or x.owner)]
    found = {leaf: origin for leaf in arrays if (origin := _made_by_a_layer(graph, leaf))}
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


def _made_by_a_layer(graph: Graph, leaf: Node) -> Origin | None:
    user, position = graph.uses[leaf][0]
    op, layer = op_name(user), user.scope and user.scope[2]()
    if op == "dropout" or (op == "where" and position == 0):
        return Origin("k", "mask")
    if not isinstance(layer, Layer):
        return None
    # A layer takes its input as a first operand, but also the zeros that its state starts from.
    is_zero_state = user is not graph.ops[0] and not leaf.value.any()
    if position > 0 or op == "concatenate" or is_zero_state:
        return Origin("k", "constant")
    if op == "conv" and getattr(layer, "padding", "valid") not in ("valid", (0,), (0, 0)):
        return Origin("x", "padded data")
    return Origin("x", "normalised data") if op == "hadamard" and "Norm" in user.scope[1] else None


def _unrecorded_layers(graph: Graph) -> int:
    """How many layers of the models are frozen, and have left no op in the graph."""
    recorded = {id(scope[2]()) for scope in graph.calls}
    modules = [module for model in graph.models for _, module in model.named_modules()]
    return sum(id(module) not in recorded and _has_only_frozen(module) for module in modules)


def _has_only_frozen(module: Module) -> bool:
    own = [x for x in vars(module).values() if isinstance(x, Parameter)]
    return bool(own) and not any(parameter.requires_grad for parameter in own)
