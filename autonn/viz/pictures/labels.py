"""What is written in each box."""

import re

import numpy as np

from autonn.core.helpers import counted
from autonn.core.node import Node
from autonn.viz.diagnosis.flaws import Flaw
from autonn.viz.equations.notation import as_text
from autonn.viz.graph.names import Names
from autonn.viz.graph.origins import is_frozen
from autonn.viz.graph.recorded import op_name, settings
from autonn.viz.graph.summaries import (
    flaws_text,
    is_finite,
    is_small,
    joined,
    number,
    range_text,
    shape_text,
)
from autonn.viz.pictures import markup as m
from autonn.viz.pictures.gauge import Gauge
from autonn.viz.pictures.markup import cell, table, text
from autonn.viz.pictures.placement import Key
from autonn.viz.pictures.view import Box, View

_PLAIN = re.compile(r"(groups|stride|dilation)=\(?1(, 1)*\)?")  # settings that change nothing


class Labels:
    def __init__(self, view: View, gauge: Gauge, values: bool, flaws: list[Flaw]) -> None:
        self.view, self.graph, self.names = view, view.graph, view.names
        self.gauge, self.values, self.flaws = gauge, values, flaws

    def of_boxes(self) -> dict[Key, str]:
        view = self.view
        texts: dict[Key, str] = {("card", box): self._leaf(box) for box in view.leaves}
        texts |= {("card", box): self._op(box) for box in view.ops}
        for box in view.values:
            [node] = box.nodes
            look = m.RESULT if node in self.graph.roots else m.VALUE
            texts["card", box] = m.card(self._value_rows(node, m.INK), self._look(box, look))
            if rows := self.gauge.rows(box.nodes, str(self.names.gradient(node))):
                texts["gradient", box] = m.card(rows, m.GRADIENT)
        return texts

    def of_arrows(self) -> dict[Key, str]:
        texts: dict[Key, str] = {}
        for arrow in self.view.arrows:
            others = title_of(self.names, arrow.others) if arrow.others else ""
            role, slope = f"{others} {arrow.role}".strip(), self.gauge.slope(arrow)
            words = role and text(role + " " * bool(slope), m.MUTED, most=24)
            if words := words + (slope and text(slope, m.ORANGE_INK, bold=True)):
                texts["label", arrow] = table([cell(words)])
        return texts

    def culprits(self, box: Box) -> list[Node]:
        """The ops in `box` that first made a NaN or inf, but for harmless ones beside a harmful."""
        blamed = [flaw for flaw in self.flaws if not flaw.acquittal] or self.flaws
        return [flaw.op for flaw in blamed if flaw.kind != "given" and flaw.op in box.nodes]

    def _look(self, box: Box, look: m.Look) -> m.Look:
        return look | m.FLAWED if self.values and self._is_alarming(box.nodes) else look

    def _is_alarming(self, nodes: list[Node]) -> bool:
        """Where nothing is amiss, an inf is a mask."""
        return any(
            not is_finite(node.value) if self.flaws else np.isnan(node.value).any()
            for node in nodes
        )

    def _leaf(self, box: Box) -> str:
        first = box.nodes[0]
        look, colour = (m.PARAMETER, m.BLUE_INK) if first.tracks else (m.DATA, m.INK)
        if len(box.nodes) == 1:
            note = f"{self.graph.parameter_title(first)} {'frozen' * is_frozen(first)}".strip()
            if first in self.names.origins:
                note = self.names.origins[first].words
            rows = self._value_rows(
                first, colour, note * (note not in (str(self.names[first]), "data"))
            )
        else:
            rows = self._group_rows(box.nodes, colour)
        if sharing := self._sharing(box):
            rows.append(cell(text(sharing, m.MUTED), colspan=2))
        return m.card(rows + self.gauge.rows(box.nodes), self._look(box, look))

    def _sharing(self, box: Box) -> str:
        """For a parameter of a loop, whether the passes that are hidden use it too."""
        arrows, leaf = self.view.outgoing[box], box.nodes[0]
        frames = arrows[0].target.frames if arrows and leaf.tracks else ()
        loops = [frame.part for frame in frames if frame.part.kind == "loop"]
        if not loops or arrows[0].use.user not in arrows[0].target.nodes:
            return ""
        loop, places = loops[-1], [self.graph.index[user] for user, _ in self.graph.uses[leaf]]
        inside = [place - loop.start for place in places if loop.start <= place < loop.stop]
        passes = len({place * loop.passes // len(loop) for place in inside})
        return "this pass only" if passes == 1 else f"in {passes:,} passes"

    def _op(self, box: Box) -> str:
        title, *details = op_lines(self.view, box)
        rows = [cell(text(title, "white", bold=box.is_closed, most=40))]
        rows += [cell(text(detail, "white", most=24)) for detail in details]
        for name in dict.fromkeys(map(op_name, self.culprits(box))):
            # On yellow, as the box's red is just another dark in grey and to the red-blind.
            words = text(f" ⚠ {name if len(box.nodes) > 1 else 'starts here'} ", bold=True)
            rows.append(cell(words, bgcolor=m.ALARM_FILL))
        return table([cell(table(rows))], cellpadding=8)

    def _value_rows(self, node: Node, colour: str, note: str = "") -> list[str]:
        name, value = str(self.names[node]), node.value
        if not name:
            return [cell(text(f" {number(value.item())} "))]
        title = cell(text(name, colour, 19, bold=True), align="left")
        note = note and cell(text(note, m.MUTED), colspan=2, align="left")
        if self.values and value.ndim == 0:
            return [title + cell(m.matrix(value, m.INK), align="right"), note]
        rows = [title + cell(text(f"  {shape_text(value)}", m.MUTED), align="right"), note]
        if self.values and is_small(value):
            return [*rows, cell(m.matrix(value, m.INK), colspan=2)]
        return rows + self._range_rows([node])

    def _group_rows(self, nodes: list[Node], colour: str) -> list[str]:
        count = counted(sum(node.value.size for node in nodes), "number")
        return [
            cell(
                text(title_of(self.names, nodes), colour, 17, bold=True, most=24),
                colspan=2,
                align="left",
            ),
            cell(text(count, m.MUTED), colspan=2, align="left"),
            *self._range_rows(nodes),
        ]

    def _range_rows(self, nodes: list[Node]) -> list[str]:
        if not self.values:
            return []
        values = joined([node.value for node in nodes])
        finite, flaws = range_text(values, 2), flaws_text(values)
        if self._is_alarming(nodes):
            return [finite and cell(text(finite), colspan=2), m.alarm(flaws, colspan=2)]
        return [cell(text(words), colspan=2) for words in (finite, flaws) if words]


def title_of(names: Names, nodes: list[Node]) -> str:
    """Such as "W₁", "W₁, b₁" or "W₁ … b₃"."""
    words = [str(names[node]) or "…" for node in nodes]
    listed = ", ".join(words)
    return listed if len(nodes) <= 2 or len(listed) <= 12 else f"{words[0]} … {words[-1]}"


def op_lines(view: View, box: Box, values: bool = True) -> list[str]:
    """What the box of an op or of a closed part says, line by line. Settings are `values` too."""
    part, names = box.part, view.names
    if part is not None and box.is_closed:
        lines = [part.title or "…", part.detail, counted(len(part), "op") * (not part.is_one_box)]
        if others := view.outputs[box][: -len(view.results[box])]:
            lines.append(f"also {title_of(names, others)}")
        return [line for line in lines if line]
    titles = [*dict.fromkeys(map(names.op_title, box.nodes))]
    if len(titles) > 1 or not values:
        return titles
    details = [f"{key}={_setting(x)}" for key, x in settings(box.nodes[0]).items()]
    return [names.op_title(box.nodes[0]), *[x for x in details if not _PLAIN.fullmatch(x)][:3]]


def _setting(param: object) -> str:
    if isinstance(param, np.ndarray) and not is_small(param):
        return "array"
    if isinstance(param, tuple | list):
        inner = ", ".join(map(_setting, param[:8]))
        return inner if len(param) == 1 else f"({inner}{', …' * (len(param) > 8)})"
    return number(param) if isinstance(param, float) else as_text(param)
