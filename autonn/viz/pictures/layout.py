"""Wrapping a long picture into rows, as text wraps into lines, so that it fills a slide.

Graphviz places each row, but cannot wrap. So we choose where to cut, stack the rows, and lead each
link that was cut around the end of its row. A link to the next pass of a loop goes around likewise.
"""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import NamedTuple

from autonn.viz.pictures.geometry import Curve, Point, Rect, linked, through
from autonn.viz.pictures.row import MARGIN, Captions, Link, Tile, place_row, stub

SLIDE_WIDTH, SLIDE_HEIGHT = 1920, 1080
HEADING_HEIGHT = 140
LEGIBLE, LARGE_ENOUGH = 0.81, 0.9  # pixels on a slide for each point; the smallest text has 15
HEAD = 9  # the length of an arrow's head, for which a tile must leave room before its entrance
_GAP, _TRACK = 30, 9  # between tiles; between links that run side by side


class Panel(NamedTuple):
    """As much of a frame as lies in one row."""

    frame: Hashable
    row: int
    rect: Rect
    foot_top: float
    is_continued: bool


class Layout:
    """Where everything goes. `rows` holds the tiles of each row, in the order of computation."""

    def __init__(
        self, rows: list[list[Tile]], links: list[Link], captions: Mapping[Hashable, Captions]
    ) -> None:
        self._captions = captions
        self.row_of = {tile: number for number, tiles in enumerate(rows) for tile in tiles}
        self.tiles: dict[Tile, Rect] = {}
        self.panels: list[Panel] = []
        self.curves: dict[Link, Curve] = {}
        self.labels: dict[Link, Point] = {}
        self.width = self.height = 0.0
        # A link between rows has two halves. The links from one tile share the first half.
        cut = [link for link in links if self.row_of[link.source] != self.row_of[link.target]]
        self._leaving = {link.source: Link(link.source, stub(), weight=0) for link in cut}
        stubs = {(link.source, self.row_of[link.target]): stub() for link in cut}
        self._arriving = {
            link: replace(link, source=stubs[link.source, self.row_of[link.target]]) for link in cut
        }
        self._ways_back: dict[Tile, list[Point]] = {}
        self._lanes = self._choose_lanes(cut)
        for number, tiles in enumerate(rows):
            whole = [x for x in links if self.row_of[x.source] == self.row_of[x.target] == number]
            self._add_row(number, tiles, whole)
        for link in cut:
            self._join_halves(link)
        self.curves = {link: self.curves[link] for link in links}
        self._lead_to_boxes()

    @property
    def scale(self) -> float:
        """How much the picture grows when it fills a slide."""
        return _scale(self.width, self.height)

    def _choose_lanes(self, cut: list[Link]) -> dict[Tile, int]:
        """Links run down the left margin. Those that pass the same row need different lanes."""
        rows: dict[Tile, set[int]] = defaultdict(set)
        for link in cut:
            start, end = self.row_of[link.source], self.row_of[link.target]
            rows[link.source].update(range(min(start + 1, end), max(start, end) + 1))
        lanes: dict[Tile, int] = {}
        for tile in sorted(rows, key=lambda tile: len(rows[tile])):
            busy = {lane for other, lane in lanes.items() if rows[other] & rows[tile]}
            lanes[tile] = next(lane for lane in itertools.count() if lane not in busy)
        return lanes

    def _add_row(self, number: int, tiles: list[Tile], links: list[Link]) -> None:
        leaving = [link for tile, link in self._leaving.items() if self.row_of[tile] == number]
        arriving = [link for link in self._arriving.values() if self.row_of[link.target] == number]
        started = {panel.frame for panel in self.panels}
        loops = [link for link in links if link.loops]
        tracks = {frame: _tracks(frame, loops) for tile in tiles for frame in tile.frames}
        rooms = {frame: self._room(frame, len(tracks[frame]), frame in started) for frame in tracks}
        forward = [*(link for link in links if not link.loops), *leaving, *arriving]
        first, last = [link.source for link in arriving], [link.target for link in leaving]
        row = place_row(tiles, forward, rooms, first, last)

        left, top = _TRACK * (1 + max(self._lanes.values(), default=-1)), self.height
        self.tiles |= {tile: rect.moved(left, top) for tile, rect in row.tiles.items()}
        for link, curve in row.curves.items():
            self.curves[link] = [(x + left, y + top) for x, y in curve]
        for frame, room in rooms.items():
            rect = row.frames[frame].moved(left, top)
            foot_top = rect.bottom - room.margin - room.foot[1] + _TRACK * len(tracks[frame])
            self.panels.append(Panel(frame, number, rect, foot_top, frame in started))
            for k, shared in enumerate(tracks[frame]):
                for link in shared:
                    self._lead_back(link, foot_top - _TRACK * k, [self.tiles[x] for x in tiles])
        self._lead_around(leaving, left, left + row.width, top + row.height + MARGIN / 2)

    def _room(self, frame: Hashable, tracks: int, is_continued: bool) -> Captions:
        """A frame's foot is in its first row only. The tracks of its loop run above the foot."""
        title, (width, height), margin = self._captions[frame]
        foot = (0, _TRACK * tracks) if is_continued else (width, height + _TRACK * tracks)
        return Captions(title, foot, 2 * margin if tracks else margin)

    def _lead_around(self, leaving: list[Link], left: float, right: float, bottom: float) -> None:
        """From the end of a row, back under it to the left margin. The lowest link is inmost."""
        for link in sorted(leaving, key=lambda link: -self.tiles[link.target].y):
            right, bottom = right + _TRACK, bottom + _TRACK
            lane = left - _TRACK * (1 + self._lanes[link.source])
            corners = [(right, self.curves[link][-1][1]), (right, bottom), (lane, bottom)]
            self._ways_back[link.source] = corners
        self.width, self.height = max(self.width, right), bottom + MARGIN

    def _lead_back(self, link: Link, track: float, obstacles: list[Rect]) -> None:
        """Down beside the source's column of tiles, along the track, and up to the target."""
        start, end = self.tiles[link.source], self.tiles[link.target]
        right = max(x.right for x in obstacles if abs(x.x - start.x) < 2 and x.top >= start.top) + 6
        left = min(x.left for x in obstacles if abs(x.x - end.x) < 2 and x.top >= end.top) - 6
        high, low = start.top + link.source.exit.y, end.top + link.target.entrance.y
        corners = [(right, high), (right, track), (left, track), (left, low)]
        self.curves[link] = through((start.right, high), *corners, (end.left, low))

    def _join_halves(self, link: Link) -> None:
        first, second = self.curves[self._leaving[link.source]], self.curves[self._arriving[link]]
        corners = self._ways_back[link.source]
        way = through(first[-1], *corners, (corners[-1][0], second[0][1]), second[0])
        self.curves[link] = linked(first, way, second)

    def _lead_to_boxes(self) -> None:
        """`dot` brings all links to one point of a tile. Spread them, and lead them to its box."""
        arrivals = defaultdict(list)
        for link in self.curves:
            arrivals[link.target].append(link)
        for tile, links in arrivals.items():
            entrance = tile.entrance.moved(self.tiles[tile].left, self.tiles[tile].top)
            drops = {link: _drop(self.curves[link]) for link in links}
            links.sort(key=lambda link: drops[link])
            level = [k for k, link in enumerate(links) if not drops[link]]
            middle = level[0] if len(level) == 1 and len(links) == 2 else (len(links) - 1) / 2
            spacing = min(20, (entrance.height / 2 - 6) / max(middle, len(links) - 1 - middle, 1))
            for k, link in enumerate(links):
                y = entrance.y + spacing * (k - middle)
                curve = _ending_at(self.curves[link], y)
                start = self.tiles[link.source].left + link.source.exit.right, curve[0][1]
                ending = through(curve[-1], (entrance.left, y))
                self.curves[link] = linked(through(start, curve[0]), curve, ending)
                if link.label:
                    side = 1 if 0 < k == len(links) - 1 else -1  # the lowest has it underneath
                    x = entrance.left - HEAD - link.label[0] / 2
                    self.labels[link] = x, y + side * (link.label[1] / 2 + 2)


def _tracks(frame: Hashable, loops: list[Link]) -> list[list[Link]]:
    """The links of which `frame` is the innermost around both ends. One source needs one track."""
    by_source = defaultdict(list)
    for link in loops:
        if [x for x in link.source.frames if x in link.target.frames][-1] == frame:
            by_source[link.source].append(link)
    return [*by_source.values()]


def _ending_at(curve: Curve, y: float) -> Curve:
    """With its level last stretch moved up or down to `y`. A level curve bends in the middle."""
    level = itertools.takewhile(lambda point: abs(point[1] - curve[-1][1]) < 1, reversed(curve))
    count = len(list(level))
    count = max(count if count < len(curve) else count // 2, 2)
    return curve[:-count] + [(x, y) for x, _ in curve[-count:]]


def _drop(curve: Curve) -> float:
    """How far below its end a curve runs, shortly before that."""
    return next((y - curve[-1][1] for _, y in curve[:-10:-1] if abs(y - curve[-1][1]) >= 2), 0)


def _scale(width: float, height: float) -> float:
    return min(SLIDE_WIDTH / (width + _GAP), SLIDE_HEIGHT / (height + HEADING_HEIGHT))


def best_layout(
    tiles: list[Tile], links: list[Link], captions: Mapping[Hashable, Captions]
) -> Layout:
    """The one with the fewest rows whose text is large enough, or else with the largest text."""
    reach = _reach(tiles, links)
    titles = max(sum(captions[frame].title[1] + 2 * MARGIN for frame in x.frames) for x in tiles)
    height = max(tile.height for tile in tiles) + titles + _GAP
    guess = max(
        range(1, len(tiles) + 1),
        key=lambda count: min(_scale(reach[-1] / count, height * count), LARGE_ENOUGH),
    )
    tried: dict[int, Layout] = {}
    count = guess
    while 0 < count <= len(tiles) and count not in tried and abs(count - guess) <= 2:
        layout = tried[count] = Layout(_rows(tiles, links, reach, count), links, captions)
        if layout.scale >= LARGE_ENOUGH:
            break
        is_wide = layout.width / SLIDE_WIDTH > (layout.height + HEADING_HEIGHT) / SLIDE_HEIGHT
        count += 1 if is_wide else -1
    # Each cut makes a picture harder to follow, so another row must earn its place.
    return tried[max(tried, key=lambda count: min(tried[count].scale, LARGE_ENOUGH) * 0.97**count)]


def _reach(tiles: list[Tile], links: list[Link]) -> list[float]:
    """About how wide one row of the first 0, 1, 2, … tiles would be."""
    incoming = defaultdict(list)
    for link in links:
        incoming[link.target].append(link)
    ends: dict[Tile, float] = {}
    for tile in tiles:
        start = max((ends.get(link.source, 0) for link in incoming[tile]), default=0)
        ends[tile] = start + tile.width + _GAP
    return [0, *itertools.accumulate(ends.values(), max)]


def _rows(tiles: list[Tile], links: list[Link], reach: list[float], count: int) -> list[list[Tile]]:
    """About `count` rows of equal length, which end where few links and frames are cut."""
    place = {tile: k for k, tile in enumerate(tiles)}
    spans: dict[Tile, list[int]] = defaultdict(list)
    for link in links:
        spans[link.source] += place[link.source], place[link.target]
    changes = [0] * (len(tiles) + 1)
    for ends in spans.values():
        changes[min(ends) + 1] += 1
        changes[max(ends) + 1] -= 1
    crossing = list(itertools.accumulate(changes))
    targets = {link.target for link in links}

    def harm(cut: int, misfit: float) -> float:
        before, after = tiles[cut - 1], tiles[cut]
        frames = set(before.frames) & set(after.frames)
        is_parted = before not in targets or before.exit is before.entrance  # from what it feeds
        return 4 * crossing[cut] + 1.5 * len(frames) + 5 * is_parted + 12 * misfit

    cuts = [0]
    for remaining in range(count, 1, -1):
        length = (reach[-1] - reach[cuts[-1]]) / remaining or 1
        ideal = reach[cuts[-1]] + length
        near = range(cuts[-1] + 1, min(bisect.bisect(reach, ideal + length / 2) + 1, len(tiles)))
        if near:
            cuts.append(min(near, key=lambda cut: harm(cut, abs(reach[cut] - ideal) / length)))
    return [tiles[start:stop] for start, stop in itertools.pairwise([*cuts, len(tiles)])]
