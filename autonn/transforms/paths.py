"""Gradients for chosen nodes of a graph, visiting only what leads to them."""

import functools
from typing import Any

import numpy as np

from autonn.core.backward import backpropagate
from autonn.core.context import Recording
from autonn.core.node import Node, history
from autonn.core.rules import Lift
from autonn.core.tensor import Tensor, handle, node_of, tracks, wrap
from autonn.core.values import Array, snapshot
from autonn.ops.elementwise import cast


class Paths:
    """The part of a history, oldest node first, that leads from `targets` to its last node."""

    def __init__(self, nodes: list[Node], targets: list[Node], is_narrow: bool = False) -> None:
        self.root, self.targets, self.nodes = nodes[-1], targets, nodes
        if is_narrow:  # the caller knows that nothing else tracks gradients
            return
        reached: set[Node | None] = set(targets)
        oldest = min([target.serial for target in targets], default=0)
        for node in nodes:
            if node.serial > oldest and not reached.isdisjoint(node.sources):
                reached.add(node)
        self.nodes = [node for node in nodes if node in reached]

    def pull(self, seed: Any, lift: Lift | None) -> list[Any]:
        """The gradient of each target, from that of the last node. With `lift`, it is recorded."""
        found: dict[Node, Any] = dict.fromkeys(self.targets)
        if isinstance(seed, Tensor) and not lift:
            seed = seed._value
        node, nodes = self.root, self.nodes or [self.root]
        try:
            for node, gradient in backpropagate(self.root, seed, nodes, lift):
                if node in found:
                    found[node] = gradient
        except (TypeError, ValueError, AttributeError) as error:
            if lift and node.op:
                error.add_note(
                    f"The rules of {node.op.name} were given tensors, so that this gradient can "
                    "be differentiated. Write them in NumPy functions that have rules, or else "
                    "take a first derivative under no_grad()."
                )
            raise
        return [zeros(node.value) if found[node] is None else found[node] for node in self.targets]


def as_tensors(node: Node, gradient: Any) -> list[Any]:
    """The arguments of a node's rules, each on the graph if it has a place there."""
    arguments = [handle(gradient), wrap(node.value, node), *node.inputs]
    for position, source in enumerate(node.sources, start=2):
        if source and source.tracks:
            arguments[position] = wrap(arguments[position], source)
    return arguments


def gradient_as_tensor(node: Node, gradient: Any) -> list[Any]:
    """The same, for when only the dependence on the seed matters."""
    return [handle(gradient), node.value, *node.inputs]


def zeros(like: Any) -> Array:
    return np.zeros(like.shape, like.dtype)


def fitted(seed: Any, like: Any, role: str) -> Any:
    """`seed` in the dtype of `like`, and still on its graph if it has one."""
    seed = cast(seed, like.dtype) if isinstance(seed, Tensor) else snapshot(seed, like.dtype)
    if seed.shape != like.shape:
        raise ValueError(f"The {role} has shape {seed.shape}, but must have {like.shape}.")
    return seed


def gradients(
    output: Tensor, inputs: Any, seed: Any = None, *, create_graph: bool = False
) -> list[Tensor]:
    """The gradient of `output` for each of `inputs`, which are any tensors of its graph.

    No `.grad` changes. With `create_graph`, the gradients can be differentiated in turn.

    >>> x = an.Parameter(2.0)
    >>> [slope] = an.gradients(x**3, [x], create_graph=True)
    >>> slope.item(), an.gradients(slope, [x])[0].item()
    (12.0, 12.0)
    """
    inputs = [inputs] if isinstance(inputs, Tensor) else list(inputs)
    for tensor in (output, *inputs):
        if not isinstance(tensor, Tensor):
            kind = type(tensor).__name__
            raise TypeError(f"gradients takes tensors, not a {kind}. For arrays, use an.grad.")
        if not tensor.requires_grad:
            raise RuntimeError(
                f"{'The output' if tensor is output else 'An input'} does not track gradients. "
                "Start from a Parameter or requires_grad=True, outside no_grad(). To "
                "differentiate a gradient, compute it with create_graph=True."
            )
    nodes = history(node_of(output))
    groups = _nodes_of(inputs, nodes)
    with Recording(create_graph):
        seed = output._unit_seed() if seed is None else fitted(seed, output, "seed")
        paths = Paths(nodes, [node for group in groups for node in group])
        pulled = iter(paths.pull(seed, as_tensors if create_graph else None))
        totals = [functools.reduce(np.add, [next(pulled) for _ in group]) for group in groups]
        # Even a constant gradient has a derivative, which is zero, so it must track too.
        return [handle(x) if tracks(x) else Tensor(x, create_graph) for x in totals]


def _nodes_of(inputs: list[Tensor], nodes: list[Node]) -> list[list[Node]]:
    """For each input, its nodes. A leaf has one for every value that it had along the way."""
    owned: dict[Tensor | None, list[Node]] = {}
    for node in nodes:
        if node.owner and node.tracks and not node.op:
            owned.setdefault(node.owner(), []).append(node)
    for tensor in inputs:
        if tensor._node and tensor._node.op and tensor._node.serial > nodes[-1].serial:
            raise ValueError(
                "An input was computed after the output, which therefore cannot depend on it. "
                "For x[0] or x.T, take the gradient for x, and index or transpose that."
            )
    return [owned.get(tensor) or [node_of(tensor)] for tensor in inputs]
