"""`draw_network`, which chooses between the picture of neurons and the block diagram."""

import inspect
import os
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from autonn.core.access import value_of
from autonn.core.node import Node
from autonn.core.tensor import Tensor
from autonn.nn import Linear, Module
from autonn.viz.graph.recorded import Graph, op_name
from autonn.viz.pictures.networks.blocks import Wiring
from autonn.viz.pictures.networks.diagram import diagram
from autonn.viz.pictures.networks.neurons import Layer, neurons
from autonn.viz.pictures.networks.trial import Input, trial_run
from autonn.viz.pictures.picture import Picture

_REMEDY = "For a block diagram of any model, pass an input: draw_network(model, example=x)."


def draw_network(
    model: Module | Sequence[Tensor | ArrayLike],
    path: str | os.PathLike[str] | None = None,
    *,
    example: object = None,
) -> Picture:
    """Draw a dense network's neurons and weights or, with `example`, any model's layers as blocks.

    A line is blue for a positive weight, orange and dashed for a negative one, and as wide as the
    weight is large. A list of weight matrices, each out × in, may stand for the model.

    `example` is an input for the model, or a tuple of them. The model is run once to see how it is
    wired, which changes nothing in it. Returns and writes the picture as `draw` does.

    >>> "2–3–1" in an.draw_network(nn.MLP([2, 3, 1])).source
    True
    >>> "Conv2d 3×3" in an.draw_network(nn.Conv2d(1, 4, 3), example=np.ones((1, 1, 8, 8))).source
    True
    """
    model = inspect.unwrap(model) if callable(model) else model
    if isinstance(model, list | tuple) and example is None:
        picture = neurons(_from_matrices(model))
    elif not isinstance(model, Module):
        raise TypeError(
            f"draw_network takes a module, such as an MLP, not a {type(model).__name__}. "
            "For the graph behind a tensor, use draw."
        )
    else:
        graph, inputs = _probe(model) if example is None else trial_run(model, example)
        layers = _chain(graph) if example is None else None
        picture = neurons(layers) if layers else diagram(model, Wiring(graph, inputs).blocks)
    if path is not None:
        picture.write(path)
    return picture


def _from_matrices(matrices: Sequence[Tensor | ArrayLike]) -> list[Layer]:
    layers = [Layer("", np.asarray(value_of(x), float), None, []) for x in matrices]
    if not _fit_together(layers):
        raise ValueError(
            "draw_network takes weight matrices that are out × in, each with as many columns as "
            f"the one before it has rows. These are {[layer.weight.shape for layer in layers]}."
        )
    return layers


def _fit_together(layers: list[Layer]) -> bool:
    shapes = [layer.weight.shape for layer in layers]
    are_matrices = bool(shapes) and all(len(shape) == 2 and all(shape) for shape in shapes)
    return are_matrices and [x[0] for x in shapes[:-1]] == [x[1] for x in shapes[1:]]


def _probe(model: Module) -> tuple[Graph, list[Input]]:
    """A run of a dense model, on an input as wide as one of its layers takes."""
    weights = [x.weight for _, x in model.named_modules() if isinstance(x, Linear)]
    dense = set(map(id, weights))
    others = [path for path, p in model.named_parameters() if p.ndim > 1 and id(p) not in dense]
    if others or not weights:
        problem = f"{others[0]} belongs to none" if others else "this model has none"
        raise ValueError(f"The picture of neurons shows Linear layers, but {problem}. {_REMEDY}")
    errors = []
    for width in dict.fromkeys(weight.shape[1] for weight in weights):
        try:
            return trial_run(model, np.ones((2, width), weights[0].dtype))
        except Exception as error:  # the model's own, which may be of any kind
            errors.append(error)
    raise ValueError(
        f"draw_network runs the model to see how it is wired, but on an input of shape "
        f"(2, {weights[0].shape[1]}) it raised {errors[0]!r}. {_REMEDY}"
    ) from errors[0]


def _chain(graph: Graph) -> list[Layer] | None:
    """The Linear layers, if each feeds the next and nothing else."""
    layers: list[Layer] = []
    depths: dict[Node, int] = {}  # how many layers each value has passed through
    call = None
    for node in graph.ops:
        operands = [x for x in graph.operands[node] if x.op or (x.tracks and not x.name)]
        if any(depths.get(x, 0) != len(layers) for x in operands):
            return None
        module = node.scope and node.scope[2]()
        if isinstance(module, Linear) and node.scope is not call:
            bias = None if module.bias is None else module.bias.numpy()
            layers.append(Layer(graph.module_path(node.scope), module.weight.numpy(), bias, []))
        elif layers and not isinstance(module, Linear):
            is_in_a_layer = (
                module is not None and node.scope[0] is not None and not module.named_modules()[1:]
            )
            follower = node.scope[1] if is_in_a_layer else op_name(node)
            layers[-1].followers.extend([follower] * (follower not in layers[-1].followers))
        depths[node], call = len(layers), node.scope
    is_one_result = all(depths.get(root) == len(layers) for root in graph.roots)
    return layers if is_one_result and _fit_together(layers) else None
