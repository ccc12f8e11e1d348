"""A place for each box and arrow of a view.

An op, its result, the gradient below that and the leaves above it make one tile, as in a textbook's
picture of a layer. `layout` places the tiles.
"""

import itertools
from collections.abc import Hashable, Mapping

from autonn.viz.graph.outline import Frame
from autonn.viz.pictures.geometry import Curve, Point, Rect, Size, through
from autonn.viz.pictures.layout import HEAD, best_layout
from autonn.viz.pictures.row import MARGIN, Captions, Link, Tile
from autonn.viz.pictures.view import Arrow, Box, View

Key = tuple[str, Hashable]  # the kind of a label, and the box, arrow or frame that it belongs to

_ARROW, _SPACE = 22, 6  # the length of a short arrow; the room between two boxes


class Placement:
    """`sizes` has the room that each label takes.

    Their kinds are "card" and "gradient" for a box, "label" for an arrow, and "title" and "foot"
    for a frame. `curves` has an entry for each arrow, and one for the way into each value's box.
    """

    def __init__(self, view: View, sizes: Mapping[Key, Size]) -> None:
        self.view, self.sizes = view, sizes
        self.cards = {box: Rect(*sizes["card", box]) for box in view.boxes}
        self.gradients = {
            box: Rect(*sizes["gradient", box]) for box in view.values if ("gradient", box) in sizes
        }
        self.curves: dict[Arrow | Box, Curve] = {}
        self.labels: dict[Arrow, Point] = {}
        # Gradients line up below the tallest value, so that the arrows between them are level.
        self._half = max((self.cards[box].height / 2 for box in view.values), default=0)
        self.tiles: dict[Box, Tile] = {}
        for op in view.ops:
            self._add_tiles(op)
        for leaf in view.leaves:
            self._add_free_leaf(leaf)
        links = self._links()
        captions: dict[Hashable, Captions] = {
            frame: Captions(sizes["title", frame], sizes.get(("foot", frame), (0, 0)))
            for op in view.ops
            for frame in op.frames
        }
        self.layout = best_layout(
            [*dict.fromkeys(self.tiles.values())], [*links.values()], captions
        )
        self._follow_layout(links)

    def _add_tiles(self, op: Box) -> None:
        """Positions are from the middle of the op's left side, until `_add_tile` has them."""
        arrows, values = self.view.incoming[op], self.view.results[op]
        above = self._above(op)
        beside = [arrow for arrow in arrows if arrow not in above]
        for arrow in beside:
            if arrow.source.kind == "leaf":
                self._add_free_leaf(arrow.source)
        labels = [self.sizes["label", x][0] for x in beside if ("label", x) in self.sizes]
        rect = self.cards[op]
        if labels and len(beside) > 2:
            rect.height = max(rect.height, 20 * len(beside) - 8)
        rect.top = -rect.height / 2
        room = Rect(0, rect.height + 32 * bool(labels), -HEAD - max(labels, default=0))
        self._place_above(above, rect)
        boxes = [op, *(arrow.source for arrow in above)]
        if len(values) == 1:
            self._place_value(values[0], rect.right + _ARROW)
            self._add_tile([*boxes, *values], op, values[0], op.frames, room)
            return
        self._add_tile(boxes, op, op, op.frames, room)
        for value in values:
            self._place_value(value, 0)
            self._add_tile([value], value, value, op.frames, Rect(0, 0, -HEAD))

    def _above(self, op: Box) -> list[Arrow]:
        """Leaves with one use sit above their op. But a branch starts from one on the op's left."""
        arrows, names = self.view.incoming[op], self.view.names
        above = [
            arrow
            for arrow in arrows
            if arrow.source.kind == "leaf"
            and len(self.view.outgoing[arrow.source]) == 1
            and not arrow.use.operand.op
            and arrow.use.user in op.nodes  # and so is not the state that a loop starts from
        ]
        if any(not names.is_held(arrow.use.operand) for arrow in arrows if arrow not in above):
            return above
        inputs = [
            x for x in above if names[x.use.operand].base and not names.is_held(x.use.operand)
        ]
        starts = sorted(inputs, key=lambda arrow: arrow.use.operand.tracks)  # data comes first
        return [arrow for arrow in above if arrow not in starts[:1]]

    def _place_above(self, arrows: list[Arrow], op: Rect) -> None:
        rects = [self.cards[arrow.source] for arrow in arrows]
        bottom = -max(self._half + _SPACE, op.height / 2 + _ARROW + 4)
        bottom -= (_ARROW + _SPACE) * (len(rects) > 1)  # room to bend
        width = sum(rect.width + MARGIN for rect in rects) - MARGIN
        left = max(op.x - width / 2, -MARGIN if len(rects) == 1 else -width)
        for rect in rects:
            rect.left, rect.top = left, bottom - rect.height
            left = rect.right + MARGIN

    def _place_value(self, value: Box, left: float) -> None:
        card = self.cards[value]
        card.left, card.top = left, -card.height / 2
        if gradient := self.gradients.get(value):
            card.width = gradient.width = max(card.width, gradient.width)
            gradient.left, gradient.top = left, self._half + _SPACE

    def _add_free_leaf(self, leaf: Box) -> None:
        if leaf not in self.tiles:
            self.cards[leaf].top = -self.cards[leaf].height / 2
            self._add_tile([leaf], leaf, leaf, self._frames_of(leaf), Rect(0, 0))

    def _frames_of(self, leaf: Box) -> tuple[Frame, ...]:
        """A parameter or constant is in the frames that hold all its uses. Data stays outside."""
        graph, arrows = self.view.graph, self.view.outgoing[leaf]
        is_constant = self.view.names.letters.get(leaf.nodes[0]) == "k"
        if not (arrows and (leaf.nodes[0].tracks or is_constant)) or leaf.nodes[0].op:
            return ()
        places = [graph.index[user] for node in leaf.nodes for user, _ in graph.uses[node]]

        def holds(frame: Frame) -> bool:
            part = frame.part.one_pass(frame.shown) if frame.part.kind == "loop" else frame.part
            return part.start <= min(places) and max(places) < part.stop

        return tuple(itertools.takewhile(holds, arrows[0].target.frames))

    def _add_tile(
        self, boxes: list[Box], first: Box, last: Box, frames: tuple[Frame, ...], room: Rect
    ) -> None:
        """`room` is kept free on the left of `first`, for the heads and labels of arrows."""
        rects = [rect for box in boxes for rect in self._rects(box)]
        rects.append(room.moved(0, -room.height / 2))
        left, top = min(rect.left for rect in rects), min(rect.top for rect in rects)
        for rect in rects:
            rect.left, rect.top = rect.left - left, rect.top - top
        width, height = max(rect.right for rect in rects), max(rect.bottom for rect in rects)
        entrance = self.cards[first].moved(0, 0)
        exit = entrance if last is first and first.kind == "op" else self.cards[last].moved(0, 0)
        tile = Tile(width, height, entrance, exit, frames)
        for box in boxes:
            box.frames, self.tiles[box] = frames, tile

    def _rects(self, box: Box) -> list[Rect]:
        return [rect for rect in (self.cards[box], self.gradients.get(box)) if rect]

    def _links(self) -> dict[Arrow | Box, Link]:
        tiles = self.tiles
        links: dict[Arrow | Box, Link] = {}
        for op, values in self.view.results.items():
            links |= {x: Link(tiles[op], tiles[x]) for x in values if tiles[x] is not tiles[op]}
        for arrow in self.view.arrows:
            source, target = tiles[arrow.source], tiles[arrow.target]
            if source is not target or arrow.use.loops:
                label = self.sizes.get(("label", arrow))
                links[arrow] = Link(source, target, label, loops=arrow.use.loops)
        return links

    def _follow_layout(self, links: dict[Arrow | Box, Link]) -> None:
        for box, tile in self.tiles.items():
            for rect in self._rects(box):
                rect.left += self.layout.tiles[tile].left
                rect.top += self.layout.tiles[tile].top
        for key, link in links.items():
            self.curves[key] = self.layout.curves[link]
            if link.label and isinstance(key, Arrow):
                self.labels[key] = self.layout.labels[link]
        for op, values in self.view.results.items():
            rect = self.cards[op]
            for value in values:
                way = through((rect.right, rect.y), (self.cards[value].left, rect.y))
                self.curves.setdefault(value, way)
            self._lead_down([x for x in self.view.incoming[op] if x not in links], rect)

    def _lead_down(self, arrows: list[Arrow], op: Rect) -> None:
        """From the leaves above an op into it."""
        for k, arrow in enumerate(arrows):
            leaf, port = self.cards[arrow.source], op.x + 14 * (k - (len(arrows) - 1) / 2)
            x, y = port, op.top - 11
            corners = [(x, leaf.bottom), (port, op.top)]
            if len(arrows) > 1 or not leaf.left < port < leaf.right:
                x, y, bend = leaf.left + 14, leaf.bottom + 11, leaf.bottom + _ARROW + 3
                corners = [(x, leaf.bottom), (x, bend), (port, bend), (port, op.top)]
            self.curves[arrow] = through(*corners)
            if size := self.sizes.get(("label", arrow)):
                self.labels[arrow] = x + 4 + size[0] / 2, y
