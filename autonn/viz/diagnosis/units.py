"""Units: which one each element belongs to, and which have stopped learning.

No layout of the samples is assumed. A unit is known by the weights that feed it, so the rows of W
are the units of both `W @ X` and `X @ W.T`, and a neuron called for each sample is one unit.
"""

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from autonn.core.node import Node
from autonn.core.tensor import Parameter
from autonn.core.types import Array
from autonn.ops.linalg import matmul_transposed
from autonn.viz.graph.recorded import Graph, op_name

_FURTHEST = 12  # ops between a layer's weights and its activation
_KEEP_UNITS = ("dropout", "astype", "copy", "standardise", "max_pool", "sum_pool")

# From an activation's output, where its slope is 0 or below 4% of its steepest.
_IS_FLAT = {
    "relu": lambda a: a == 0,
    "sigmoid": lambda a: abs(a - 0.5) > 0.49,
    "tanh": lambda a: abs(a) > 0.98,
}


class Units(NamedTuple):
    weight: Node  # that feeds them
    numbers: Array  # for each element of a value, its unit


class Layer(NamedTuple):
    """The units that share an activation and its weights, over all of its calls."""

    activation: str
    calls: list[Node]
    fed_by: Node  # the op that first uses the weights
    inputs: Array  # for each unit, how many inputs it has seen
    flat: Array  # and for how many of them its slope was flat

    @property
    def is_idle(self) -> Array:
        return self.flat == self.inputs


def layers_of_units(graph: Graph) -> tuple[list[Layer], bool]:
    """The layers of relu, sigmoid and tanh units, and whether every such activation is in one."""
    groups: dict[Hashable, list[tuple[Node, Units]]] = defaultdict(list)
    is_complete = True
    for node in graph.ops:
        name = _activation_name(graph, node)
        if name and node.value.size and node.value.dtype.kind == "f":
            operand = next(x for x in graph.operands[node] if x.tracks)
            if units := units_of(graph, operand):
                # Two rows of one matrix are different weights.
                weight = units.weight
                part = weight.value.tobytes() if weight.op else None
                groups[name, weight_behind(graph, weight), part].append((node, units))
            else:
                is_complete = False
    layers = [_pooled(graph, calls) for calls in groups.values()]
    return _with_neurons_merged(layers), is_complete


def _activation_name(graph: Graph, node: Node) -> str | None:
    if op_name(node) == "maximum":
        is_relu = any(not (x.tracks or x.value.ndim or x.value) for x in graph.operands[node])
        return "relu" if is_relu else None
    return op_name(node) if op_name(node) in _IS_FLAT else None


def _pooled(graph: Graph, calls: list[tuple[Node, Units]]) -> Layer:
    nodes = [node for node, _ in calls]
    name = _activation_name(graph, nodes[0]) or ""
    numbers = np.concatenate([units.numbers for _, units in calls], axis=None)
    is_flat = np.concatenate([_IS_FLAT[name](node.value) for node in nodes], axis=None)
    inputs, flat = np.bincount(numbers), np.bincount(numbers, is_flat)
    fed_by = graph.first_user(calls[0][1].weight)
    return Layer(name, nodes, fed_by, inputs[inputs > 0], flat[inputs > 0])


def _with_neurons_merged(layers: list[Layer]) -> list[Layer]:
    """Neurons that were written one by one, outside any layer, count as one layer."""
    groups: dict[Hashable, list[Layer]] = defaultdict(list)
    for number, layer in enumerate(layers):
        is_neuron = layer.inputs.size == 1 and layer.calls[0].value.ndim < 2
        groups[layer.activation if is_neuron else number].append(layer)
    return [
        group[0]._replace(
            calls=[node for layer in group for node in layer.calls],
            inputs=np.concatenate([layer.inputs for layer in group]),
            flat=np.concatenate([layer.flat for layer in group]),
        )
        for group in groups.values()
    ]


def weight_behind(graph: Graph, node: Node) -> Node | None:
    """The parameter that `node` is, or is a slice, transpose or cast of."""
    while node.op and (node.op.view or op_name(node) == "astype"):
        node = graph.operands[node][0]
    return node if not node.op and (node.tracks or _is_parameter(node)) else None


def weight_position(graph: Graph, node: Node) -> int | None:
    """Which of two operands is a weight, or None if neither is, or if both could be."""
    if node.op is matmul_transposed or op_name(node) in ("conv", "conv_transpose"):
        return 1 if weight_behind(graph, graph.operands[node][1]) else None
    leaves = [weight_behind(graph, operand) for operand in graph.operands[node]]
    positions = [i for i, leaf in enumerate(leaves) if leaf]
    if len(positions) > 1:  # the input tracks gradients too
        positions = [i for i, leaf in enumerate(leaves) if leaf and _is_parameter(leaf)]
    return positions[0] if len(positions) == 1 else None


def _is_parameter(leaf: Node) -> bool:
    return isinstance(leaf.owner and leaf.owner(), Parameter)


def units_of(graph: Graph, node: Node, steps: int = _FURTHEST) -> Units | None:
    """The units of a layer's z, or None if `node` is something else, such as a loss's margin."""
    if not (node.op and steps):
        return None
    name, operands = op_name(node), graph.operands[node]
    if name in ("matmul", "conv", "conv_transpose"):
        return _of_product(graph, node)
    if name in ("add", "sub", "hadamard", "divide"):
        return _of_arithmetic(graph, node, steps - 1)
    only_moves = node.op.view or name == "slice"
    if not (only_moves or name in _KEEP_UNITS):
        return None
    if not (units := units_of(graph, operands[0], steps - 1)):
        return None
    if only_moves:
        return units._replace(numbers=node.op.forward(units.numbers, **node.params))
    return _spread(units.weight, _squeezed(units.numbers), node)


def _of_product(graph: Graph, node: Node) -> Units | None:
    position = weight_position(graph, node)
    if position is None:
        return None
    weight, other = graph.operands[node][position], graph.operands[node][1 - position]
    if weight.value.ndim < 2:
        return _spread(weight, np.zeros((), int), node)
    later_axes = node.value.ndim - 2  # than the units', which for a convolution is the second
    if op_name(node) == "matmul":
        later_axes = 1 if position == 0 and other.value.ndim > 1 else 0
    count = node.value.shape[-1 - later_axes]
    return _spread(weight, np.arange(count).reshape(count, *[1] * later_axes), node)


def _of_arithmetic(graph: Graph, node: Node, steps: int) -> Units | None:
    """A bias, a scale, a skip connection, a mask or a normalisation. Anything else ends a layer."""
    name, operands = op_name(node), graph.operands[node]
    position = weight_position(graph, node)
    own = None
    if position is not None and (position == 1 or name in ("add", "hadamard")):
        weight = operands[position]
        own = _spread(weight, np.arange(weight.value.size).reshape(weight.value.shape), node)
        if sum(length > 1 for length in weight.value.shape) == 1 or not node.value.ndim:
            return own
    for main, other in (operands, operands[::-1]) if name in ("add", "hadamard") else (operands,):
        if (own or _keeps_units(name, other)) and (units := units_of(graph, main, steps)):
            return _spread(units.weight, units.numbers, node)
    return own


def _keeps_units(name: str, other: Node) -> bool:
    """In a hinge loss, a score is multiplied by a label, or another score is taken from it."""
    if name == "sub":
        return not other.tracks or op_name(other) == "mean"
    if name == "hadamard":
        return not other.tracks and other.value.ndim > 0 and bool(np.all(other.value >= 0))
    return True


def _squeezed(numbers: Array) -> Array:
    """With length 1 on each axis along which the unit does not change, so that it can be pooled."""
    for axis in range(numbers.ndim):
        first = np.take(numbers, [0], axis)
        numbers = first if np.all(numbers == first) else numbers
    return numbers


def _spread(weight: Node, numbers: Array, node: Node) -> Units | None:
    try:
        return Units(weight, np.broadcast_to(numbers, node.value.shape))
    except ValueError:  # the op mixed the units
        return None
