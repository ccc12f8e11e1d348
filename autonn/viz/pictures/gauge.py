"""Gradients in a picture: their numbers, and bars on one log scale."""

import math
from typing import Literal

import numpy as np

from autonn.core.helpers import norm
from autonn.core.node import Node
from autonn.core.rules import operand_gradient
from autonn.core.tensor import gradient_of
from autonn.core.types import Array
from autonn.viz.graph.outline import Part
from autonn.viz.graph.recorded import Graph
from autonn.viz.graph.summaries import flaws_text, is_small, joined, number
from autonn.viz.pictures import markup as m
from autonn.viz.pictures.markup import cell, table, text
from autonn.viz.pictures.view import Arrow, View, is_number

MOST_BARS = 40  # in the chart of a loop
_BAR_LENGTH, _CHART_HEIGHT, _CHART_WIDTH = 84, 56, 360
_FEWEST_DECADES, _MOST_DECADES = 3, 24

Grads = bool | Literal["stored"]


def gradients_to_show(graph: Graph, grads: Grads) -> dict[Node, Array]:
    if grads not in (True, False, "stored"):
        raise ValueError(f"grads is True, False or 'stored', not {grads!r}.")
    if grads != "stored":
        return graph.gradients if grads and graph.is_scalar else {}
    tensors = {node: node.owner() for node in graph.nodes if node.owner}
    stored = {node: gradient_of(tensor) for node, tensor in tensors.items() if tensor is not None}
    return {node: gradient for node, gradient in stored.items() if gradient is not None}


def slope(arrow: Arrow, gradients: dict[Node, Array]) -> str:
    """Between two numbers, the op's own derivative, by which the chain rule multiplies."""
    operand, user, position, _ = arrow.use
    is_one_op = arrow.target.nodes == [user] and not arrow.target.is_closed
    is_between_numbers = all(x in gradients and is_number(x) for x in (operand, user))
    if not (is_one_op and is_between_numbers and user.op and user.op.rules[position]):
        return ""
    with np.errstate(all="ignore"):
        return f"×{number(operand_gradient(user, position, np.ones_like(user.value)).item())}"


class Gauge:
    """`gradients` is empty where none are to be shown. Bars span 10**bottom to 10**top.

    If `is_stored`, they are the tensors' `.grad`, and may be the sum of many backward passes.
    """

    def __init__(self, view: View, gradients: dict[Node, Array], is_stored: bool) -> None:
        self.ops, self.gradients, self.is_stored = view.graph.ops, gradients, is_stored
        self.is_backward = bool(gradients) and not is_stored
        groups = [box.nodes for box in view.boxes if box.kind != "op"]
        groups += [[node] for loop, _ in view.loops for node in self._pass_ends(loop)]
        sizes = map(self._size, groups)
        decades = [math.log10(size) for size in sizes if 0 < size < math.inf] or [0]
        self.top = math.ceil(max(decades))
        bottom = min(math.floor(min(decades) - 0.1), self.top - _FEWEST_DECADES)
        self.bottom = max(bottom, self.top - _MOST_DECADES)

    def _of(self, nodes: list[Node]) -> list[Array]:
        return [self.gradients[node] for node in nodes if node in self.gradients]

    def _size(self, nodes: list[Node]) -> float:
        return norm(joined(self._of(nodes)))

    def _bar(self, size: float, longest: int) -> tuple[int, str]:
        if not math.isfinite(size):
            return longest, m.ALARM
        fraction = (math.log10(size) - self.bottom) / (self.top - self.bottom) if size else 0
        return round(longest * max(fraction, 0)), m.ORANGE

    def rows(self, nodes: list[Node], name: str = "∇") -> list[str]:
        """For a card: a small gradient whole and a larger one as its norm, and then the bar."""
        gradients, size = self._of(nodes), self._size(nodes)
        if not gradients:
            is_missing = self.is_stored and any(node.tracks and node.owner for node in nodes)
            return [cell(text(".grad is None", m.ORANGE_INK), colspan=2)] * is_missing
        is_whole = len(nodes) == 1 and is_small(gradients[0])
        if is_whole:
            shown = m.matrix(gradients[0], m.ORANGE_INK)
        elif not math.isfinite(size):
            shown = table([m.alarm(flaws_text(joined(gradients)) or "inf")])
        else:
            shown = text(f" {number(size, 2)}", m.ORANGE_INK, bold=True)
        name = name if len(name) <= 8 else "∇"
        label = cell(text(name if is_whole else f"‖{name}‖", m.ORANGE_INK), align="left")
        length, colour = self._bar(size, _BAR_LENGTH)
        bar = m.patch(length, 7, colour) + m.patch(_BAR_LENGTH - length, 7, m.ORANGE_TRACK)
        bar = table([bar], fixedsize="true", width=_BAR_LENGTH, height=7)
        if is_whole and gradients[0].size > 1:
            return [label + cell(bar, align="right"), cell(shown, colspan=2)]
        return [label + cell(shown, align="right"), cell(bar, colspan=2)]

    def slope(self, arrow: Arrow) -> str:
        return slope(arrow, self.gradients) if self.is_backward else ""

    def factor(self, before: Node, after: Node) -> str:
        """How the gradient's norm changes on its way back."""
        top, bottom = norm(self.gradients[before]), norm(self.gradients[after])
        ratio = top / bottom if 0 < bottom < math.inf else math.nan
        digits = 3 if 10 <= ratio < 1000 else 2
        return f"×{number(ratio, digits)}" if math.isfinite(ratio) else ""

    def _pass_ends(self, loop: Part) -> list[Node]:
        picks = np.linspace(0, loop.passes - 1, min(loop.passes, MOST_BARS)).round().astype(int)
        return [self.ops[loop.end_of_pass(pick)] for pick in picks]

    def chart(self, loop: Part) -> str:
        """The gradient at the end of each pass, where a vanishing one is a staircase."""
        sizes = [self._size([node]) for node in self._pass_ends(loop)]
        width, bars = min(_CHART_WIDTH // len(sizes) - 2, 24), ""
        for size in sizes:
            height, colour = self._bar(size, _CHART_HEIGHT)
            track = m.patch(width, _CHART_HEIGHT - height, m.ORANGE_TRACK)
            bars += cell(table([track, m.patch(width, height, colour)]))

        def end(which: int, size: float) -> str:
            above = cell(text(f" pass {which:,} ", m.MUTED))
            return cell(table([above, cell(text(f" ‖∇‖ {number(size, 2)} ", m.ORANGE_INK))]))

        return table([end(1, sizes[0]) + bars + end(loop.passes, sizes[-1])], cellspacing=2)
