"""Drawing the graph behind a tensor."""

import os
from collections import defaultdict
from typing import Any

import numpy as np

from autonn.core.backward import backpropagate
from autonn.core.context import context
from autonn.core.node import Node, history
from autonn.core.tensor import Tensor
from autonn.core.values import Array
from autonn.ops.elementwise import add, hadamard
from autonn.ops.linalg import matmul_transposed
from autonn.viz import labels
from autonn.viz.picture import Picture

MOST_NODES = 1000  # more take Graphviz too long, and nobody could read them
_FONT = {"fontname": "Helvetica", "fontcolor": labels.INK}


def draw(
    tensor: Tensor,
    path: str | os.PathLike[str] | None = None,
    *,
    values: bool = True,
    grads: bool = True,
) -> Picture:
    """Draw how `tensor` was computed: names, ops, shapes, values and, for a scalar, gradients.

    Returns a `graphviz.Digraph`, which notebooks show. With `path`, it also writes a .svg, .png,
    .pdf or .dot file. The gradients are computed for the picture, and no `.grad` changes.

    >>> w = an.Parameter(3.0, name="w")
    >>> "∇ 6" in an.draw(w * w).source
    True
    """
    nodes = _nodes_behind(tensor)
    gradients = {}
    if grads and tensor.size == 1:
        with np.errstate(all="ignore"):  # NaN and inf are things to show here
            gradients = dict(backpropagate(nodes[-1], np.ones(tensor.shape, tensor.dtype)))
    picture = Picture(
        graph_attr={"rankdir": "LR", "nodesep": "0.25", "ranksep": "0.3", "pad": "0.15", **_FONT},
        node_attr={"shape": "box", "margin": "0.08,0.06", "fontsize": "14", **_FONT},
        edge_attr={"color": "#475569", "arrowsize": "0.7", "fontsize": "12", **_FONT},
    )
    _Drawing(picture, gradients, values).add(nodes)
    if path is not None:
        picture.write(path)
    return picture


def _nodes_behind(tensor: Tensor) -> list[Node]:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"draw takes a tensor, such as a loss, not a {type(tensor).__name__}.")
    if context.tracer:
        context.tracer.refuse("draw needs values, which a trace lacks. Call it outside jit.")
    if not tensor.requires_grad:
        raise ValueError(
            "This tensor has no graph to draw: nothing that it came from tracks gradients, or it "
            "was computed under no_grad(). Start from a Parameter or requires_grad=True."
        )
    nodes = history(tensor._node or tensor._leaf())
    if len(nodes) > MOST_NODES:
        raise ValueError(
            f"This graph has {len(nodes):,} nodes, and draw shows at most {MOST_NODES:,}. Draw an "
            "earlier tensor, or cut off the start of the graph with .detach()."
        )
    return nodes


class _Drawing:
    def __init__(self, picture: Picture, gradients: dict[Node, Array], values: bool) -> None:
        self.picture, self.gradients, self.values = picture, gradients, values
        self.ids: dict[Node, str] = {}
        # By the id of a scope, which is (outer scope, module's name) for each call of a module.
        self.boxes: dict[int, list[Node]] = defaultdict(list)
        self.inner_scopes: dict[int, dict[int, Any]] = defaultdict(dict)

    def add(self, nodes: list[Node]) -> None:
        for node in nodes:
            if node.op or len(nodes) == 1:
                self._place(node, node.scope)
            for position, source in enumerate(node.sources):
                source = source or Node(np.asarray(node.inputs[position]), tracks=False)
                if source not in self.ids:  # a parameter belongs to the module that first uses it
                    self._place(source, node.scope if source.tracks else None)
                self.picture.edge(self.ids[source], self.ids[node], _role(node, position))
        self._add_scope(self.picture, None)

    def _place(self, node: Node, scope: Any) -> None:
        self.ids[node] = f"n{len(self.ids)}"
        self.boxes[id(scope)].append(node)
        while scope:
            self.inner_scopes[id(scope[0])][id(scope)] = scope
            scope = scope[0]

    def _add_scope(self, graph: Picture, scope: Any) -> None:
        for node in self.boxes[id(scope)]:
            self._add_box(graph, node)
        for number, inner in enumerate(self.inner_scopes[id(scope)].values()):
            if len(self.boxes[id(inner)]) == 1 and not self.inner_scopes[id(inner)]:
                self._add_scope(graph, inner)  # a frame around one box would only repeat it
                continue
            with graph.subgraph(name=f"{graph.name or 'cluster'}_{number}") as cluster:
                cluster.attr(label=f"<{labels.escape(inner[1])}>", labeljust="l", fontsize="14")
                cluster.attr(style="rounded,filled", color="#CBD5E1", fillcolor="#64748B12")
                self._add_scope(cluster, inner)

    def _add_box(self, graph: Picture, node: Node) -> None:
        look = labels.RESULT if node.op else labels.PARAMETER if node.tracks else labels.DATA
        text = labels.label(
            node,
            labels.value_text(node.value) if self.values else "",
            labels.gradient_text(self.gradients[node]) if node in self.gradients else "",
        )
        graph.node(self.ids[node], text, style=look.style, color=look.border, fillcolor=look.fill)


def _role(node: Node, position: int) -> str | None:
    """What to write on the edge from an operand, where the order of operands matters."""
    if node.op is matmul_transposed:
        return ("1st", "2ndᵀ")[position]
    if len(node.sources) == 1 or node.op in (add, hadamard):
        return None
    return ("1st", "2nd", "3rd")[position] if position < 3 else f"no. {position + 1}"
