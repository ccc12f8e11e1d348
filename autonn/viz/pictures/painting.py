"""Writing finished positions as DOT, so that Graphviz only has to paint."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Sequence

from autonn.viz.pictures import markup as m
from autonn.viz.pictures.geometry import Curve, Point, Rect, Size, towards
from autonn.viz.pictures.layout import HEAD, Layout, Panel
from autonn.viz.pictures.picture import Picture
from autonn.viz.pictures.row import MARGIN, Tile

_FRAME_FILLS = ("#FAFBFC", "#F1F4F8")


class Canvas:
    """A picture of `layout`. Add its frames, then its boxes and arrows, and then `finish` it."""

    def __init__(self, layout: Layout, heading: str) -> None:
        self.layout, self.picture = layout, Picture.with_positions(heading)
        self._ids: dict[Hashable, str] = {}
        self._numbers = itertools.count()
        self._clusters: dict[tuple[Hashable, int], Picture] = {}  # by frame and row
        self._inner: dict[int, dict[int, Picture]] = defaultdict(dict)  # by the ids of both

    def frame(
        self, panel: Panel, title: tuple[str, Size], foot: tuple[str, Size] | None, is_loop: bool
    ) -> None:
        rect = panel.rect
        cluster = self._cluster(rect, *title, top=rect.top + MARGIN / 2)
        cluster.attr(style="rounded,filled" + ",dashed" * is_loop, penwidth=str(1 + is_loop))
        cluster.attr(color=m.MUTED if is_loop else "#CBD5E1")
        self._clusters[panel.frame, panel.row] = cluster
        if foot:  # a cluster has one label, so the foot needs a second, unseen cluster
            unseen = self._cluster(rect, *foot, top=panel.foot_top)
            unseen.attr(style="solid", color="transparent")
            cluster.subgraph(unseen)

    def box(self, key: Hashable, tile: Tile, label: str, centre: Point, **look: str) -> None:
        row = self.layout.row_of[tile]
        nest = [self.picture, *(self._clusters[frame, row] for frame in tile.frames)]
        for outer, inner in itertools.pairwise(nest):
            self._inner[id(outer)][id(inner)] = inner
        self._ids[key] = f"n{len(self._ids)}"
        nest[-1].node(self._ids[key], f"<{label}>", pos=self._at(centre), **look)

    def arrow(
        self,
        ends: Sequence[Hashable],
        curve: Curve,
        label: tuple[str, Point] | None = None,
        **look: str,
    ) -> None:
        if label:
            look |= {"label": f"<{label[0]}>", "lp": self._at(label[1])}
        points = " ".join(map(self._at, before_head(curve)))
        self.picture.edge(
            *map(self._ids.get, ends), pos=f"e,{self._at(curve[-1])} {points}", **look
        )

    def finish(self) -> Picture:
        edges, self.picture.body = self.picture.body, []
        self._nest(self.picture)
        self.picture.body += edges
        return self.picture

    def _nest(self, outer: Picture) -> None:
        for inner in self._inner[id(outer)].values():
            inner.graph_attr["fillcolor"] = _FRAME_FILLS[not self._inner[id(inner)]]
            self._nest(inner)
            outer.subgraph(inner)

    def _cluster(self, rect: Rect, label: str, size: Size, top: float) -> Picture:
        attributes = {
            "bb": f"{self._at((rect.left, rect.bottom))},{self._at((rect.right, rect.top))}",
            "label": f"<{label}>",
            "lp": self._at((rect.left + MARGIN + size[0] / 2, top + size[1] / 2)),
        }
        return Picture(f"cluster_{next(self._numbers)}", graph_attr=attributes)

    def _at(self, point: Point) -> str:
        return f"{point[0]:.1f},{self.layout.height - point[1]:.1f}"  # counted from the bottom


def before_head(curve: Curve) -> Curve:
    """`curve`, whose last piece is straight, less the length of an arrow's head."""
    end = towards(curve[-1], curve[-3], HEAD)
    return [*curve[:-2], end, end]


def filled(rect: Rect, colour: str, **look: str) -> dict[str, str]:
    """The look of a rounded box of just this size."""
    size = {"width": f"{rect.width / 72:.3f}", "height": f"{rect.height / 72:.3f}"}
    shape = {"shape": "box", "style": "rounded,filled", "fixedsize": "shape"}
    return shape | size | {"color": colour} | look
