"""Gradients in a picture: their numbers, and bars on one log scale."""

import math

import numpy as np

from autonn.core.helpers import norm
from autonn.core.node import Node
from autonn.core.values import Array
from autonn.viz.graph.outline import Part
from autonn.viz.graph.summaries import flaws_text, is_small, joined, number
from autonn.viz.pictures import markup as m
from autonn.viz.pictures.markup import cell, table, text
from autonn.viz.pictures.view import View

MOST_BARS = 40  # in the chart of a loop
_BAR_LENGTH, _CHART_HEIGHT, _CHART_WIDTH = 84, 56, 360
_FEWEST_DECADES, _MOST_DECADES = 3, 24


class Gauge:
    """`gradients` is empty where none are to be shown. Bars span 10**bottom to 10**top."""

    def __init__(self, view: View, gradients: dict[Node, Array]) -> None:
        self.ops, self.gradients = view.graph.ops, gradients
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
        share = (math.log10(size) - self.bottom) / (self.top - self.bottom) if size else 0
        return round(longest * max(share, 0)), m.ORANGE

    def rows(self, nodes: list[Node], name: str = "∇") -> list[str]:
        """For a card: a small gradient whole and a larger one as its norm, and then the bar."""
        gradients, size = self._of(nodes), self._size(nodes)
        if not gradients:
            return []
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

    def factor(self, before: Node, after: Node) -> str:
        """How the gradient changes on its way back. Between two numbers, that is the slope."""
        a, b = self.gradients[before], self.gradients[after]
        top, bottom = (a.item(), b.item()) if a.size == b.size == 1 else (norm(a), norm(b))
        ratio = top / bottom if 0 < abs(bottom) < math.inf else math.nan
        digits = 3 if 10 <= abs(ratio) < 1000 else 2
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
