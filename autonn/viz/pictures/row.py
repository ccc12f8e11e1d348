"""One row of a picture, placed by Graphviz's `dot`, which puts parallel branches side by side.

`dot` is given blank tiles, links between them and frames around them. It never sees any text.
"""

import json
import statistics
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from autonn.viz.pictures.geometry import Curve, Point, Rect, Size, linked, through
from autonn.viz.pictures.picture import rendered

MARGIN = 11  # around the contents of a frame
_UNIT_WEIGHT = 200  # dot pulls each frame tight with a weight of 128, and a link must outweigh it
_CHAIN_WEIGHT = 6
_CLEARANCE = 11  # between a link and what it passes


@dataclass(eq=False)
class Tile:
    """A rectangle inside `frames`, outermost first.

    Links end on the left side of `entrance` and start from the right side of `exit`. Those are
    boxes within the tile, and their middles are level.
    """

    width: float
    height: float
    entrance: Rect
    exit: Rect
    frames: Sequence[Hashable] = ()


@dataclass(eq=False)
class Link:
    """`label` is the size of its text. The greater its `weight`, the straighter it is."""

    source: Tile
    target: Tile
    label: Size | None = None
    weight: int = 1
    loops: bool = False


class Captions(NamedTuple):
    """The room that a frame needs for its text, above and below its contents."""

    title: Size
    foot: Size = (0, 0)
    margin: int = MARGIN


@dataclass
class Row:
    width: float
    height: float
    tiles: dict[Tile, Rect] = field(default_factory=dict)
    frames: dict[Hashable, Rect] = field(default_factory=dict)
    curves: dict[Link, Curve] = field(default_factory=dict)


def stub(frames: Sequence[Hashable] = ()) -> Tile:
    """A point that a link passes through."""
    return Tile(2, 6, Rect(2, 6), Rect(2, 6), frames)


def place_row(
    tiles: list[Tile],
    links: list[Link],
    captions: Mapping[Hashable, Captions],
    first: list[Tile],
    last: list[Tile],
) -> Row:
    """The tiles in `first` and `last` go to the left and the right edge."""
    ranks = _Ranks([*first, *tiles, *last], links)
    pieces = {link: ranks.pieces(link) for link in links}
    edges = [piece for parts in pieces.values() for piece in parts]
    ordered = [*first, *(parts[0].target for parts in pieces.values() if parts[1:]), *tiles, *last]
    names = {tile: f"t{k}" for k, tile in enumerate(ordered)}
    numbers = {frame: k for k, frame in enumerate(captions)}
    is_chain = len(links) == len({x.source for x in links}) == len({x.target for x in links})
    gap = 0.15 if is_chain else 0.5  # in inches; branches need room to bend
    lines = [
        f"digraph {{ rankdir=LR; newrank=true; ranksep={gap}; nodesep=0.2; nslimit=20",
        'node [shape=plain]; edge [dir=none, tailport="line:e", headport="line:w"]',
        *_nested(ordered, 0, names, captions, numbers),
        f"{{ rank=min; {' '.join(names[tile] for tile in first)} }}",
        f"{{ rank=max; {' '.join(names[tile] for tile in last)} }}",
        *(
            f"{names[x.source]} -> {names[x.target]} [id={k}, {ranks.options(x)}]"
            for k, x in enumerate(edges)
        ),
        "}",
    ]
    row = _read(json.loads(rendered("\n".join(lines), "json0", "dot")), names, numbers, edges)
    curves = {link: linked(*map(row.curves.__getitem__, pieces[link])) for link in links}
    row.tiles = {tile: row.tiles[tile] for tile in [*first, *tiles, *last]}
    row.curves = _straightened(row, curves)
    return row


class _Ranks:
    """What `dot` needs to be told, for chains to stay straight and for skips to bend around them.

    `tiles` are in the order of computation, and a tile's depth is its longest chain of links.
    """

    def __init__(self, tiles: list[Tile], links: list[Link]) -> None:
        self._incoming = defaultdict(list)
        for link in links:
            self._incoming[link.target].append(link)
        self._uses = Counter(link.source for link in links)
        self._depths: dict[Tile, int] = {}
        self._starts: dict[Hashable, int] = {}  # the least depth in each frame
        self._chains: dict[Tile, Link] = {}  # by source
        for tile in tiles:
            self._add(tile)

    def _add(self, tile: Tile) -> None:
        links, depths = self._incoming[tile], self._depths
        depth = depths[tile] = 1 + max((depths[link.source] for link in links), default=0)
        self._starts |= {frame: min(self._starts.get(frame, depth), depth) for frame in tile.frames}
        free = [x for x in links if depths[x.source] == depth - 1 and x.source not in self._chains]
        self._chains |= {link.source: link for link in free[:1]}

    def pieces(self, link: Link) -> list[Link]:
        """A long link passes a point near its start. That makes room for it inside its frames."""
        source, target, depths = link.source, link.target, self._depths
        start = depths[source] + 1
        entered = [frame for frame in target.frames if frame not in source.frames]
        passed = [frame for frame in entered if start <= self._starts[frame] < depths[target]]
        is_skip = start < depths[target] and self._uses[source] > 1
        if not (passed or is_skip) or not (self._incoming[source] or source in self._chains):
            return [link]
        shared = len(target.frames) - len(entered)
        door = stub(target.frames[: target.frames.index(passed[-1]) + 1 if passed else shared])
        depths[door] = self._starts[passed[-1]] if passed else start
        return [Link(source, door, weight=link.weight), replace(link, source=door)]

    def options(self, link: Link) -> str:
        # Branches from one value start side by side, and do not wait until they are needed.
        pull = (
            _CHAIN_WEIGHT
            if self._chains.get(link.source) is link
            else 2
            if self._uses[link.source] > 1
            else 1
        )
        is_door = link.target not in self._incoming
        length = self._depths[link.target] - self._depths[link.source] if is_door else 1
        return f"weight={max(_UNIT_WEIGHT * link.weight * pull, 1)}, minlen={length}"


def _read(
    placed: dict[str, Any], names: dict[Tile, str], numbers: dict[Hashable, int], links: list[Link]
) -> Row:
    width, height = _numbers(placed["bb"])[2:]
    row = Row(width, height)

    def point(text: str) -> Point:
        x, y = _numbers(text)
        return x, height - y  # Graphviz counts from the bottom

    objects = {thing["name"]: thing for thing in placed["objects"]}
    for tile, name in names.items():
        x, y = point(objects[name]["pos"])
        row.tiles[tile] = Rect(tile.width, tile.height, x - tile.width / 2, y - tile.height / 2)
    for frame, number in numbers.items():
        left, bottom, right, top = _numbers(objects[f"cluster{number}"]["bb"])
        row.frames[frame] = Rect(right - left, top - bottom, left, height - top)
    for edge in placed.get("edges", []):
        link = links[int(edge["id"])]
        row.curves[link] = [*map(point, edge["pos"].split())]
    return row


def _straightened(row: Row, curves: dict[Link, Curve]) -> dict[Link, Curve]:
    """`dot`'s curves wander. Each becomes a level track near it, with an S at either end."""
    rects, straight = list(row.tiles.values()), {}
    tracks: list[tuple[Tile, Rect]] = []
    for link in sorted(curves, key=lambda link: curves[link][-1][0] - curves[link][0][0]):
        start, end = row.tiles[link.source], row.tiles[link.target]
        high, low = start.top + link.source.exit.y, end.top + link.target.entrance.y
        low = high if abs(high - low) < 2 else low
        (first, left), (right, last) = _gap(rects, start.x + 2), _gap(rects, end.x - 2)
        bends = [_bend((first, high), (last, low))]
        if between := [rect for rect in rects if start.x + 2 < rect.x < end.x - 2]:
            taken = between + [rect for source, rect in tracks if source is not link.source]
            near = statistics.median(y for _, y in curves[link][2:-2] or curves[link])
            beside = [y for x in taken for y in (x.top - _CLEARANCE, x.bottom + _CLEARANCE)]
            for y in [high, low, *sorted(beside, key=lambda y: abs(y - near))]:
                track = Rect(right - left, 2 * _CLEARANCE - 4, left, y - _CLEARANCE + 2)
                if 0 <= y <= row.height and not any(map(track.overlaps, taken)):
                    break
            else:
                straight[link] = curves[link]
                continue
            tracks.append((link.source, Rect(track.width, 0.1, left, y)))
            bends = [_bend((first, high), (left, y)), through((left, y), (right, y))]
            bends.append(_bend((right, y), (last, low)))
        ends = through((start.right, high), (first, high)), through((last, low), (end.left, low))
        straight[link] = linked(ends[0], *bends, ends[1])
    return straight


def _gap(rects: list[Rect], x: float) -> tuple[float, float]:
    """The free strip between the columns of tiles whose middles are on either side of `x`."""
    return max(rect.right for rect in rects if rect.x < x), min(r.left for r in rects if r.x > x)


def _bend(start: Point, end: Point) -> Curve:
    middle = (start[0] + end[0]) / 2
    return [start, (middle, start[1]), (middle, end[1]), end]


def _numbers(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


def _cell(width: float, height: float, port: str = "") -> str:
    size = f'width="{max(round(width), 1)}" height="{max(round(height), 1)}"'
    return f'<tr><td {size} fixedsize="true" port="{port}"></td></tr>'


def _blank(*cells: str) -> str:
    return f'<<table border="0" cellspacing="0" cellpadding="0">{"".join(cells)}</table>>'


def _nested(
    tiles: list[Tile],
    level: int,
    names: dict[Tile, str],
    captions: Mapping[Hashable, Captions],
    numbers: dict[Hashable, int],
) -> list[str]:
    """The DOT for `tiles`, which share their first `level` frames."""
    lines, framed = [], defaultdict(list)
    for tile in tiles:
        if len(tile.frames) > level:
            framed[tile.frames[level]].append(tile)
        else:
            width, above, below = tile.width, tile.entrance.y, tile.height - tile.entrance.y
            cells = _cell(width, above - 1), _cell(width, 2, "line"), _cell(width, below - 1)
            lines.append(f"{names[tile]} [label={_blank(*cells)}]")
    for frame, inside in framed.items():
        name, (title, foot, margin) = f"cluster{numbers[frame]}", captions[frame]
        body = _nested(inside, level + 1, names, captions, numbers)
        if any(foot):  # a cluster has one label, so the foot takes a second one inside the first
            body = _cluster(f"{name}foot", foot, "labelloc=b; margin=0", body)
        lines += _cluster(name, title, f"labelloc=t; margin={margin}", body)
    return lines


def _cluster(name: str, label: Size, options: str, body: list[str]) -> list[str]:
    return [f"subgraph {name} {{ label={_blank(_cell(*label))}; {options}", *body, "}"]
