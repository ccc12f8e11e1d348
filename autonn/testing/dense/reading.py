"""Finding the dense layers and the cost in a model's graph.

Activations and costs are known by their values and not by their names, so a module may write them
in any way: `nn.Sigmoid()`, `an.sigmoid(z)` and `1 / (1 + np.exp(-z))` are all a sigmoid.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from autonn.core.access import value_of
from autonn.core.node import Node, history
from autonn.core.types import Array, Value
from autonn.ops.linalg import matmul_transposed
from autonn.testing.equations import (
    ACTIVATIONS,
    COSTS,
    Activation,
    Dense,
    Floats,
    dense,
    leaky_relu,
)
from autonn.transforms import grad


@dataclass
class Layer:
    """The nodes of one dense layer, and which operand of each is its weight or its bias."""

    product: Node
    weight_position: int
    z: Node  # the sum with the bias, or else the product
    bias_position: int | None = None
    steps: list[Node] = field(default_factory=list)  # from z to the layer's output

    @property
    def has_columns(self) -> bool:
        """Whether it computes W @ a, with samples as columns."""
        return self.weight_position == 0

    def as_rows(self, array: Array) -> Array:
        return array.T if self.has_columns else array

    def as_out_by_in(self, matrix: Array) -> Array:
        return matrix if self.has_columns or self.product.op is matmul_transposed else matrix.T

    def activate(self, z: Value) -> Value:
        """What the model's own ops make of another z."""
        values: dict[Node | None, Value] = {self.z: z}
        for node in self.steps:
            assert node.op
            pairs = zip(node.sources, node.inputs, strict=True)
            operands = [values.get(source, x) for source, x in pairs]
            values[node] = node.op.apply(operands, node.params)
        return list(values.values())[-1]

    def arranged_as_z(self, y: Floats) -> Floats:
        """Targets for the output, which the model may have transposed or reshaped at the end."""
        places = np.arange(self.z.value.size).reshape(self.z.value.shape)
        for node in self.steps:
            places = node.op.forward(places, **node.params) if node.op and node.op.view else places
        if y.shape != places.shape or y.size != self.z.value.size:
            return y
        return y.ravel()[np.argsort(places, axis=None)].reshape(self.z.value.shape)

    def probes(self) -> list[Floats]:
        """Values of z that tell the known functions apart."""
        ramp = np.linspace(1, 2, self.z.value.size).reshape(self.z.value.shape)
        return [-2 * ramp, 0.3 * ramp, np.cos(9 * ramp), np.clip(self.z.value, -15, 15)]


def layers_between(source: Node, output: Node) -> list[Layer]:
    layers: list[Layer] = []
    on_path = {source}
    own = [source]  # the nodes that the next one may use: any other would be a skip connection
    for node in history(output):
        positions = [i for i, each in enumerate(node.sources) if each in on_path]
        if not (node.op and positions):
            continue
        on_path.add(node)
        others = [i for i in range(len(node.sources)) if i not in positions]
        if any(node.sources[i] not in own for i in positions):
            raise _not_covered(node, "skip connection in ")
        if node.op.name == "matmul" and others and np.ndim(node.inputs[others[0]]) == 2:
            layers.append(Layer(node, others[0], node))
            own = [node]
        elif layers and _is_bias(layers[-1], node, others):
            layers[-1].z, layers[-1].bias_position = node, others[0]
            own = [node]
        elif any(each and each.tracks and each not in on_path for each in node.sources):
            raise _not_covered(node)
        else:  # before the first layer, this only prepares the input, as Flatten does
            own.append(node)
            if layers:
                layers[-1].steps.append(node)
    if not layers:
        raise _not_covered(output)
    return layers


def _is_bias(layer: Layer, node: Node, others: list[int]) -> bool:
    if not (node.op and node.op.name == "add" and others and layer.z is layer.product):
        return False
    shape = layer.as_rows(np.atleast_2d(node.inputs[others[0]])).shape
    return not layer.steps and shape == (1, layer.as_rows(node.value).shape[-1])


def network_of(layers: list[Layer], y: Floats, cost_of: Callable[[Value], Value]) -> Dense:
    """The same network for the equations. `cost_of` gives the cost of the model's output."""
    first, last = layers[0], layers[-1]
    for layer, following in itertools.pairwise(layers):
        if layer.has_columns != following.has_columns:
            raise _not_covered(following.product, "transposed ")
    weights = [x.as_out_by_in(x.product.inputs[x.weight_position]) for x in layers]
    biases = [
        np.zeros(len(weight)) if x.bias_position is None else np.ravel(x.z.inputs[x.bias_position])
        for x, weight in zip(layers, weights, strict=True)
    ]
    hidden = [_activation(layer) for layer in layers[:-1]]
    x = first.product.inputs[1 - first.weight_position]
    y = last.arranged_as_z(y)
    are_labels = y.ndim == 1 and len(weights[-1]) > 1
    for loss in ["cross_entropy"] if are_labels else COSTS:
        endings = [None] if COSTS[loss].activation else _candidates(last)
        for ending, reduction in itertools.product(endings, ("mean", "batchmean", "sum")):
            activations = [*hidden, ending]
            network = dense(weights, biases, activations, x, y, loss, last.has_columns, reduction)
            if all(_has_cost(network, last, z, cost_of) for z in last.probes()):
                return network
    if not any(_has_values(last, each) for each in (*_candidates(last), ACTIVATIONS["softmax"])):
        raise _not_covered(last.steps[-1])
    raise TypeError(
        "The four equations do not cover this loss, after this last layer. They cover squared "
        "errors, a sigmoid with binary cross-entropy, and a softmax with cross-entropy. "
        "nn.cross_entropy applies the softmax itself. For other losses, use gradcheck."
    )


def _has_cost(network: Dense, last: Layer, z: Floats, cost_of: Callable[[Value], Value]) -> bool:
    rows = last.as_rows(z)
    terms = network.cost.terms(rows, network.activations[-1].function(rows), network.y)
    try:
        return _are_close(value_of(cost_of(last.activate(z))), terms.sum() / network.divisor)
    except ValueError:  # a loss of probabilities, with nothing before it that makes them
        return False


def _activation(layer: Layer) -> Activation:
    for candidate in _candidates(layer):
        if _has_values(layer, candidate):
            return candidate
    raise _not_covered(layer.steps[-1])


def _candidates(layer: Layer) -> list[Activation]:
    zeros = np.zeros(layer.z.value.shape)
    leak = -np.ravel(layer.activate(zeros - 1))[0]
    # At its kink a relu may take any slope between the two sides', so take the model's own choice.
    at_0 = grad(lambda z: np.sum(layer.activate(z)))(zeros).flat[0]
    rectifier = leaky_relu(leak, np.median([leak, at_0, 1]))
    return [ACTIVATIONS[None], ACTIVATIONS["sigmoid"], ACTIVATIONS["tanh"], rectifier]


def _has_values(layer: Layer, sigma: Activation) -> bool:
    return all(
        _are_close(layer.activate(z), layer.as_rows(sigma.function(layer.as_rows(z))))
        for z in layer.probes()
    )


def _are_close(found: Value, expected: Array) -> bool:
    found, expected = np.ravel(value_of(found)), np.ravel(expected)
    return found.shape == expected.shape and np.allclose(found, expected, 1e-8, 1e-14)


def _not_covered(node: Node, what: str = "") -> TypeError:
    module, op = node.scope[1] if node.scope else "model", node.op.name if node.op else "none"
    return TypeError(
        f"The four equations do not cover this {what}{module} (at the op {op}). They need a chain "
        "of dense layers, each followed by at most one sigmoid, tanh, relu or leaky relu. "
        "Switch dropout off with model.eval(). For other models, use gradcheck."
    )
