"""Positions for boxes, frames and arrows, in points from the top left.

Graphviz only measures and paints. Its `dot` layout cannot wrap a long graph or keep parameters
above their ops inside frames, and some such graphs crash it.
"""

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from autonn.viz.graph.outline import Frame
from autonn.viz.pictures.geometry import Point, Rect
from autonn.viz.pictures.grid import Column, Grid, Way, columns_of, rows_of
from autonn.viz.pictures.view import Arrow, View

SLIDE_WIDTH, SLIDE_HEIGHT = 1920, 1080
HEADING_HEIGHT = 140
LEGIBLE, LARGE_ENOUGH = 0.81, 0.9  # pixels on a slide for each point; the smallest text has 15
GAP, MARGIN = 30, 11  # between columns; around a frame's contents
_ARROW, _TRACK, _ROW_GAP, _ROLE_WIDTH = 22, 9, 34, 36

# The width and height of each label, by a key such as ("card", box) or ("title", frame).
Sizes = dict[tuple[str, Any], Point]


@dataclass
class Panel:
    """As much of a frame as lies in one row. `title` is the key of its label."""

    frame: Frame
    level: int
    title: tuple[str, Frame]
    rect: Rect
    foot_top: float = 0
    steps: list[int] = field(default_factory=list)
    panels: list["Panel"] = field(default_factory=list)


class Layout:
    def __init__(self, grid: Grid, sizes: Sizes) -> None:
        self.grid, self.view, self.sizes = grid, grid.view, sizes
        self.cards = {box: Rect(*sizes["card", box]) for box in self.view.boxes}
        self.gradients = {
            box: Rect(*sizes["gradient", box]) for box in self.cards if ("gradient", box) in sizes
        }
        self.tags = {a: Rect(*sizes["tag", a]) for a, way in grid.ways.items() if way is Way.TAG}
        self.panels: list[Panel] = []  # the outermost ones
        self._ports: dict[Arrow, float] = {}  # where an arrow comes down into its op
        self._exits: dict[Arrow, float] = {}  # where it sets out for its track
        self._tracks: dict[Arrow, float] = {}
        self._gutters: dict[int, float] = {}  # beside each step, a way to other lanes
        self._started: set[Frame] = set()
        self._row_ends: list[Point] = []
        self.height = 0.0
        for row in grid.rows:
            width, panels = self._place_across(row)
            self.height = self._place_down(row, panels, self.height) + _ROW_GAP
            self._row_ends.append((width, self.height - _ROW_GAP / 2))
        self.height -= _ROW_GAP
        self.width = max((width for width, _ in self._row_ends), default=1)
        self.paths = {arrow: self._path(arrow, way) for arrow, way in grid.ways.items()}

    @property
    def scale(self) -> float:
        """How much the picture grows when it fills a slide."""
        return min(SLIDE_WIDTH / (self.width + GAP), SLIDE_HEIGHT / (self.height + HEADING_HEIGHT))

    def _foot_size(self, panel: Panel) -> Point:
        """A frame that is continued has had its equations already."""
        has_foot = panel.title[0] == "title" and ("foot", panel.frame) in self.sizes
        return self.sizes["foot", panel.frame] if has_foot else (0, 0)

    def _from_above(self, step: int) -> list[Arrow]:
        return [a for a in self.view.incoming[step] if self.grid.ways[a] in (Way.OVER, Way.TAG)]

    def _above(self, step: int) -> list[Rect]:
        """The leaves and tags that sit above an op, in the order of its operands."""
        rects = {}
        for arrow in self._from_above(step):
            source = arrow.source
            if arrow in self.tags:
                rects[id(arrow)] = self.tags[arrow]
            elif source.step == step and self._is_above(arrow):
                rects[id(source)] = self.cards[source]
        return list(rects.values())

    # From left to right

    def _place_across(self, row: list[Column]) -> tuple[float, list[Panel]]:
        starts = [self.cards[self.grid.left[k]] for k in row[0].values() if k in self.grid.left]
        x = max((rect.width for rect in starts), default=0)
        for rect in starts:
            rect.left = x - rect.width
        stack: list[Panel] = []
        panels = []
        for column in [*row, {}]:
            frames = self.view.steps[min(column.values())].frames if column else ()
            while stack and frames[len(stack) - 1 : len(stack)] != (stack[-1].frame,):
                panel = stack.pop()
                width = max(self.sizes[panel.title][0], self._foot_size(panel)[0])
                x = max(x, panel.rect.left + MARGIN + width) + MARGIN
                panel.rect.width = x - panel.rect.left
            if not column:
                break
            opens_frame = len(frames) > len(stack)
            x += MARGIN if opens_frame else GAP
            for frame in frames[len(stack) :]:
                title = "continued" if frame in self._started else "title", frame
                self._started.add(frame)
                panels.append(Panel(frame, len(stack), title, Rect(0, 0, x)))
                (stack[-1].panels if stack else self.panels).append(panels[-1])
                stack.append(panels[-1])
                x += MARGIN
            if stack:
                stack[-1].steps += column.values()
            x = max(self._place_step(step, x, opens_frame) for step in column.values())
            for step in column.values():
                if self._changes_lane(step):
                    x = self._gutters[step] = x + _TRACK
        return x + MARGIN, panels

    def _changes_lane(self, step: int) -> bool:
        places = self.grid.places
        return any(
            self.grid.ways[arrow] is Way.OVER
            and places[arrow.target.step].lane != places[step].lane
            for arrow in self.view.outgoing[step]
        )

    def _place_step(self, step: int, left: float, opens_frame: bool) -> float:
        """Returns where it ends."""
        op, value = self.cards[self.view.ops[step]], self.view.values.get(step)
        arrows, above = self._from_above(step), self._above(step)
        spacing = _ROLE_WIDTH if any(arrow.role for arrow in arrows) else 16
        op.width = max(op.width, spacing * len(arrows) + 8)
        has_role_on_left = any(a.role for a in self.view.incoming[step] if a not in arrows)
        op.left = left + has_role_on_left * (20 if opens_frame else 4)
        if above and (not value or above[0].width < op.width):  # there is room to centre it
            op.left = max(op.left, left + (above[0].width - op.width) / 2)
        for k, arrow in enumerate(arrows):
            self._ports[arrow] = op.x + spacing * (k - (len(arrows) - 1) / 2)
        right = max(left, op.x - sum(rect.width + MARGIN for rect in above) / 2 + MARGIN / 2)
        for rect in above:
            rect.left, right = right, right + rect.width + MARGIN
        if not value:
            return max(op.right, right - MARGIN)
        rects = [self.cards[value], self.gradients.get(value, self.cards[value])]
        width = max(rect.width for rect in rects)
        for rect in rects:
            rect.left, rect.width = op.right + _ARROW, width
        return max(rects[0].right, right - MARGIN)

    # From top to bottom

    def _place_down(self, row: list[Column], panels: list[Panel], top: float) -> float:
        depths = sorted({panel.level for panel in panels})
        levels = [[panel for panel in panels if panel.level == depth] for depth in depths]
        for level in levels:
            for panel in level:
                panel.rect.top = top
            top += max(self.sizes[panel.title][1] for panel in level) + MARGIN
        for lane in sorted({lane for column in row for lane in column}):
            top = self._place_lane([column[lane] for column in row if lane in column], top) + MARGIN
        top -= MARGIN
        for panel in panels:
            panel.foot_top = top
        top += max((self._foot_size(panel)[1] for panel in panels), default=0)
        for level in reversed(levels):
            top += MARGIN
            for panel in level:
                panel.rect.height = top - panel.rect.top
        return top

    def _place_lane(self, steps: list[int], top: float) -> float:
        """Leaves come first, then the tracks, the line of ops and values, and the gradients."""
        above = [rect for step in steps for rect in self._above(step)]
        top += max((rect.height for rect in above), default=0)
        for rect in above:
            rect.top = top - rect.height
        arrows = [arrow for step in steps for arrow in self._from_above(step)]
        top = self._lay_tracks(arrows, top)
        values = [self.view.values[step] for step in steps if step in self.view.values]
        ops = [self.cards[self.view.ops[step]] for step in steps]
        starts = [self.cards[self.grid.left[step]] for step in steps if step in self.grid.left]
        line = [*ops, *(self.cards[value] for value in values)]
        half = max(rect.height for rect in line) / 2
        room = max(rect.height for rect in line + starts) / 2 + _TRACK * bool(arrows)
        middle = top + max(room, max(op.height for op in ops) / 2 + (_ARROW + 4) * bool(arrows))
        for rect in line + starts:
            rect.top = middle - rect.height / 2
        gradients = [self.gradients[value] for value in values if value in self.gradients]
        for rect in gradients:
            rect.top = middle + half + 6
        return max(rect.bottom for rect in line + starts + gradients)

    def _lay_tracks(self, arrows: list[Arrow], top: float) -> float:
        """Arrows from one source share a track, and the short ones get the lowest."""
        bundles = defaultdict(list)
        for arrow in arrows:
            self._exits[arrow] = self._exit(arrow)
            self._tracks[arrow] = top
            if self._exits[arrow] != self._ports[arrow]:
                bundles[arrow if arrow in self.tags else (arrow.source, arrow.loops)].append(arrow)
        spans = {}
        for key, bundle in bundles.items():
            xs = [x for arrow in bundle for x in (self._exits[arrow], self._ports[arrow])]
            spans[key] = min(xs) - _TRACK, max(xs) + _TRACK
        levels: dict[Any, int] = {}
        for key in sorted(spans, key=lambda key: spans[key][1] - spans[key][0]):
            low, high = spans[key]
            busy = {
                level for k, level in levels.items() if spans[k][0] < high and low < spans[k][1]
            }
            levels[key] = next(level for level in itertools.count() if level not in busy)
        bottom = top + _TRACK * (1 + max(levels.values(), default=-1))
        for key, level in levels.items():
            self._tracks |= dict.fromkeys(bundles[key], bottom - _TRACK * level)
        return bottom

    def _exit(self, arrow: Arrow) -> float:
        source, places = arrow.source, self.grid.places
        rect = self.tags.get(arrow) or self.cards[source]
        if self._is_above(arrow):
            inset = 6 if arrow in self.tags else 14  # clear of round corners
            x = min(max(self._ports[arrow], rect.left + inset), rect.right - inset)
            others = [self._ports[a] for a in self._from_above(arrow.target.step) if a is not arrow]
            # Right above another arrow's port, the two would run in one line.
            return x + math.copysign(8, rect.x - x) * any(abs(x - port) < 4 for port in others)
        if places[source.step].lane != places[arrow.target.step].lane:
            return self._gutters[source.step]
        return rect.right - 7 if source.kind == "op" else rect.x - 12 * arrow.loops

    def _is_above(self, arrow: Arrow) -> bool:
        is_left = self.grid.left.get(arrow.source.step) is arrow.source
        return arrow in self.tags or (arrow.source.kind == "leaf" and not is_left)

    def _path(self, arrow: Arrow, way: Way) -> list[Point]:
        source, op = self.tags.get(arrow) or self.cards[arrow.source], self.cards[arrow.target]
        side = source.right, source.y
        if way is Way.STRAIGHT:
            return [side, (op.left, op.y)]
        if way is Way.ELBOW:
            return [side, (op.x, source.y), (op.x, op.bottom)]
        if way is Way.WRAP:
            right, y = self._row_ends[self.grid.places[arrow.source.step].row]
            return [side, (right, source.y), (right, y), (0, y), (0, op.y), (op.left, op.y)]
        x, y, port = self._exits[arrow], self._tracks[arrow], self._ports[arrow]
        start = [(x, source.bottom if self._is_above(arrow) else source.top)]
        if x > source.right:
            start = [side, (x, source.y)]
        return [*start, *[(x, y), (port, y)] * (x != port), (port, op.top)]


def best_layout(view: View, sizes: Sizes) -> Layout:
    """The one with the fewest rows whose text is large enough, or else with the largest text."""
    if not view.steps:  # a lone leaf
        return Layout(Grid(view, []), sizes)
    layouts = []
    for lanes in (3, 2, 1):
        columns = columns_of(view, lanes)
        tried = [Layout(Grid(view, [columns]), sizes)]
        starts = [min(tried[0].cards[view.ops[k]].left for k in c.values()) for c in columns]
        widths = [b - a for a, b in itertools.pairwise([0, *starts[1:], tried[0].width])]
        # More rows help for as long as the picture is wider than a slide.
        while tried[-1].scale < LARGE_ENOUGH and len(tried) < len(columns) and _is_wide(tried[-1]):
            rows = rows_of(view, columns, widths, len(tried) + 1)
            tried.append(Layout(Grid(view, rows), sizes))
        layouts += tried
    return max(layouts, key=lambda x: (min(x.scale, LARGE_ENOUGH), -len(x.grid.rows)))


def _is_wide(layout: Layout) -> bool:
    return layout.width / SLIDE_WIDTH > (layout.height + HEADING_HEIGHT) / SLIDE_HEIGHT
