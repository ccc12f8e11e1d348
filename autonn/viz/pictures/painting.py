"""Writing a finished layout as DOT."""

import itertools
import math
from typing import Any

from autonn.viz.pictures import markup as m
from autonn.viz.pictures.geometry import Point, Rect, towards
from autonn.viz.pictures.grid import Way
from autonn.viz.pictures.labels import Key, Labels
from autonn.viz.pictures.layout import MARGIN, Layout, Panel
from autonn.viz.pictures.markup import cell, table, text
from autonn.viz.pictures.picture import Picture
from autonn.viz.pictures.view import Arrow, Box

_HEAD, _CORNER = 8, 7  # the length of an arrow's head, and the radius of its bends
_FRAME_FILLS = ("#FAFBFC", "#F1F4F8")


class Painter:
    """`texts` has each label by the key of its size."""

    def __init__(self, layout: Layout, labels: Labels, texts: dict[Key, str]) -> None:
        self.layout, self.view, self.labels, self.texts = layout, layout.view, labels, texts
        boxes = sorted(self.view.boxes, key=lambda box: box.step)
        self.ids = {box: f"n{k}" for k, box in enumerate(boxes)}
        groups = itertools.groupby(boxes, lambda box: box.step)
        self.unpainted = {step: list(group) for step, group in groups}
        self.cluster_numbers = itertools.count()

    def paint(self, picture: Picture) -> None:
        for step, leaf in self.layout.grid.left.items():  # these stand outside all frames
            self.unpainted[step].remove(leaf)
            self._box(picture, leaf)
        for panel in self.layout.panels:
            self._panel(picture, panel)
        for box in itertools.chain(*self.unpainted.values()):
            self._box(picture, box)
        for step, value in self.view.values.items():
            op, card = self.layout.cards[self.view.ops[step]], self.layout.cards[value]
            path = [(op.right, op.y), (card.left, op.y)]
            picture.edge(self.ids[self.view.ops[step]], self.ids[value], pos=self._curve(path))
        for arrow in self.view.arrows:
            self._arrow(picture, arrow)
            self._backward_arrow(picture, arrow)

    def _at(self, x: float, y: float) -> str:
        return f"{x:.1f},{self.layout.height - y:.1f}"  # Graphviz counts from the bottom

    def _cluster(self, parent: Picture, rect: Rect, key: Key, top: float) -> Any:
        width, height = self.layout.sizes[key]
        attributes = {
            "bb": f"{self._at(rect.left, rect.bottom)},{self._at(rect.right, rect.top)}",
            "label": f"<{self.texts[key]}>",
            "lp": self._at(rect.left + MARGIN + width / 2, top + height / 2),
        }
        return parent.subgraph(name=f"cluster_{next(self.cluster_numbers)}", graph_attr=attributes)

    def _panel(self, parent: Picture, panel: Panel) -> None:
        rect, is_loop = panel.rect, panel.frame.part.kind == "loop"
        with self._cluster(parent, rect, panel.title, rect.top + MARGIN / 2) as cluster:
            cluster.attr(style="rounded,filled" + ",dashed" * is_loop, penwidth=str(1 + is_loop))
            cluster.attr(color=m.MUTED if is_loop else "#CBD5E1")
            cluster.attr(fillcolor=_FRAME_FILLS[not panel.panels])
            for inner in panel.panels:
                self._panel(cluster, inner)
            for step in panel.steps:
                for box in self.unpainted.pop(step):
                    self._box(cluster, box)
            key = "foot", panel.frame
            if key in self.texts and panel.title[0] == "title":
                # A frame has one label, so the equations at its foot need a second, unseen one.
                with self._cluster(cluster, rect, key, panel.foot_top) as foot:
                    foot.attr(style="solid", color="transparent")

    def _box(self, parent: Picture, box: Box) -> None:
        rect, label = self.layout.cards[box], self.texts["card", box]
        x, y, look = rect.x, rect.y, {}
        if box.kind == "op":
            colour = m.ALARM if self.labels.culprits(box) else m.DARK
            look = {
                "shape": "box",
                "style": "rounded,filled",
                "color": colour,
                "fixedsize": "shape",
            }
            look |= {"width": f"{rect.width / 72:.3f}", "height": f"{rect.height / 72:.3f}"}
        elif below := self.layout.gradients.get(box):
            space = cell(height=round(below.top - rect.bottom))
            label = table([cell(label), space, cell(self.texts["gradient", box])])
            y = (rect.top + below.bottom) / 2
        parent.node(self.ids[box], f"<{label}>", pos=self._at(x, y), **look)

    def _arrow(self, picture: Picture, arrow: Arrow) -> None:
        path, way = self.layout.paths[arrow], self.layout.grid.ways[arrow]
        look = {"color": m.BLUE} if arrow.source.kind == "leaf" and arrow.node.tracks else {}
        if arrow.loops:
            look["style"] = "dashed"
        if tag := self.layout.tags.get(arrow):
            look |= {"xlabel": f"<{self.texts['tag', arrow]}>", "xlp": self._at(tag.x, tag.y)}
        if arrow.role:
            x, y = path[-1]
            sides = {Way.STRAIGHT: (-16, -12), Way.WRAP: (-16, -12), Way.ELBOW: (19, 12)}
            dx, dy = sides.get(way, (7 + 4 * len(arrow.role), -10))
            look |= {"label": arrow.role, "lp": self._at(x + dx, y + dy)}
        picture.edge(self.ids[arrow.source], self.ids[arrow.target], pos=self._curve(path), **look)

    def _backward_arrow(self, picture: Picture, arrow: Arrow) -> None:
        """Along a chain, the factor by which each step shrinks or swells the gradient."""
        view, ways, gradients = self.view, self.layout.grid.ways, self.layout.gradients
        before, chain = arrow.source, [arrow]
        if arrow.target.step not in view.values:  # x Wᵀ, whose bias comes next
            chain += [a for a in view.outgoing[arrow.target.step] if a.source is arrow.target]
        after = view.values.get(chain[-1].target.step)
        if not after or after not in gradients or before not in gradients:
            return
        is_blocked = any(ways[a] is Way.ELBOW for b in chain for a in view.incoming[b.target.step])
        if is_blocked or any(ways[a] is not Way.STRAIGHT for a in chain):
            return
        # Elsewhere the gradient is a sum, of which this step gives only a part.
        users = {user for user, _ in view.graph.uses[before.nodes[0]]}
        if view.steps[after.step].part.kind == "stretch" or not users <= set(arrow.target.nodes):
            return
        start, end = gradients[after], gradients[before]
        y = start.top + 14
        factor = text(self.labels.gauge.factor(before.nodes[0], after.nodes[0]), m.ORANGE_INK)
        picture.edge(
            self.ids[after], self.ids[before], f"<{factor}>",
            pos=self._curve([(start.left, y), (end.right, y)]),
            lp=self._at((start.left + end.right) / 2, y + 13),
            color=m.ORANGE, penwidth="2", constraint="false",
        )  # fmt: skip

    def _curve(self, path: list[Point]) -> str:
        """The Bézier points of a line through `path`, with round corners and room for a head."""
        tip = path[-1]
        path = [*path[:-1], towards(tip, path[-2], _HEAD + 1)]
        points = [path[0], path[0]]
        for before, corner, after in zip(path, path[1:], path[2:], strict=False):
            radius = min(_CORNER, math.dist(before, corner) / 2, math.dist(corner, after) / 2)
            start, end = towards(corner, before, radius), towards(corner, after, radius)
            points += [start, start, corner, corner, end, end]
        points += [path[-1], path[-1]]
        return f"e,{self._at(*tip)} " + " ".join(self._at(*point) for point in points)
