"""Gradients for chosen nodes of a graph, visiting only what leads to them."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from autonn.core.access import is_leaf, tracks, unit_seed, value_of
from autonn.core.backward import backpropagate
from autonn.core.context import Recording
from autonn.core.node import Node, history
from autonn.core.rules import Lift
from autonn.core.tensor import Tensor, handle, node_of, wrap
from autonn.core.trees import map_leaves
from autonn.core.types import Array, Operand, Value
from autonn.core.values import snapshot
from autonn.ops.elementwise import cast
from autonn.transforms.graph import tensors_of, together


class Paths:
    """The nodes that lead from `targets` to `outputs`. Any from before `since` is a constant."""

    def __init__(self, outputs: Sequence[Tensor], targets: list[Node], since: int) -> None:
        self.targets, self.since, self.is_single = targets, since, len(outputs) == 1
        self.root = node_of(outputs[0]) if self.is_single else together(outputs)
        self.leads_outside = False  # to a parameter, or to a variable of an enclosing transform
        reached: set[Node | None] = set(targets)
        self.nodes = []
        for node in history(self.root, since):
            if node.op is None or node.serial < since:
                self.leads_outside = self.leads_outside or node.tracks
            elif not reached.isdisjoint(node.sources):
                reached.add(node)
            if node in reached:
                self.nodes.append(node)

    def pull(self, seeds: Sequence[Value], lift: Lift | None) -> list[Value]:
        """The gradient of each target, from those of the outputs. With `lift`, it is recorded."""
        found: dict[Node, Any] = dict.fromkeys(self.targets)
        seeds = seeds if lift else list(map(value_of, seeds))
        seed: Any = seeds[0] if self.is_single else tuple(seeds)
        node = self.root
        try:
            for node, gradient in backpropagate(self.root, seed, self.nodes or [self.root], lift):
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
    arguments = [map_leaves(handle, gradient), tensors_of(node), *node.inputs]
    for position, source in enumerate(node.sources, start=2):
        if source and source.tracks:
            arguments[position] = wrap(arguments[position], source)
    return arguments


def gradient_as_tensor(node: Node, gradient: Any) -> list[Any]:
    """The same, for when only the dependence on the seed matters."""
    return [map_leaves(handle, gradient), node.value, *node.inputs]


def zeros(like: Value) -> Array:
    return np.zeros(like.shape, like.dtype)


def fitted(seed: Operand, like: Value, role: str) -> Value:
    """`seed` in the dtype of `like`, and still on its graph if it has one."""
    if np.iscomplexobj(seed) and like.dtype.kind != "c":
        raise TypeError(f"The {role} is complex, but belongs to real values. Pass its real part.")
    seed = cast(seed, like.dtype) if isinstance(seed, Tensor) else snapshot(seed, like.dtype)
    if seed.shape != like.shape:
        raise ValueError(f"The {role} has shape {seed.shape}, but must have {like.shape}.")
    return seed


def gradients(
    output: Tensor,
    inputs: Tensor | Iterable[Tensor],
    seed: "Operand | None" = None,
    *,
    create_graph: bool = False,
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
    groups = _nodes_of(inputs, node_of(output))
    with Recording(create_graph):
        seed = unit_seed(output) if seed is None else fitted(seed, output, "seed")
        paths = Paths([output], [node for group in groups for node in group], since=0)
        pulled = iter(paths.pull([seed], as_tensors if create_graph else None))
        totals = [functools.reduce(np.add, [next(pulled) for _ in group]) for group in groups]
        # Even a constant gradient has a derivative, which is zero, so it must track too.
        return [handle(x) if tracks(x) else Tensor(x, create_graph) for x in totals]


def _nodes_of(inputs: list[Tensor], root: Node) -> list[list[Node]]:
    """For each input, its nodes. A leaf has one for every value that it had along the way."""
    owned: dict[object, list[Node]] = {}
    for node in history(root):
        if node.owner and node.tracks and not node.op:
            owned.setdefault(node.owner(), []).append(node)
    for tensor in inputs:
        if not is_leaf(tensor) and node_of(tensor).serial > root.serial:
            raise ValueError(
                "An input was computed after the output, which therefore cannot depend on it. "
                "For x[0] or x.T, take the gradient for x, and index or transpose that."
            )
    return [owned.get(tensor) or [node_of(tensor)] for tensor in inputs]
