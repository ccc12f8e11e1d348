"""Painting a model's blocks, each as tall as its feature map is large and as wide as it is deep."""

import itertools
import math
from collections import Counter
from collections.abc import Hashable

from autonn.core.helpers import counted
from autonn.nn import Module
from autonn.viz.graph.outline import Frame
from autonn.viz.pictures import markup as m
from autonn.viz.pictures.geometry import Rect, Size
from autonn.viz.pictures.layout import HEAD, Layout, best_layout
from autonn.viz.pictures.markup import cell, table, text
from autonn.viz.pictures.networks.blocks import Block
from autonn.viz.pictures.painting import Canvas, filled
from autonn.viz.pictures.picture import Picture, measure
from autonn.viz.pictures.row import Captions, Link, Tile

_FILLS = ("#CFE6F7", "#FBE0C3", "#D5EDD9", "#F3D6E6", "#FAF0B8", "#DDD9F3", "#CDEDEA")
_TALLEST, _SHORTEST, _WIDEST_EXTRA = 190, 44, 40
_MOST_LINES = 4
_LEVEL_WEIGHT = 50  # of a skip that must stay level


def diagram(model: Module, blocks: list[Block]) -> Picture:
    frames = [*dict.fromkeys(frame for block in blocks for frame in block.frames)]
    texts: dict[Hashable, str] = {block: _label(block) for block in blocks}
    calls = Counter(frame.part.title for frame in frames if frame.part.detail)
    texts |= {frame: _frame_title(frame, calls[frame.part.title]) for frame in frames}
    sizes = measure(texts)
    tiles = {block: _tile(block, sizes[block], blocks) for block in blocks}
    links = {
        (source, block): Link(tiles[source], tiles[block], loops=loops)
        for block in blocks
        for source, loops in block.sources.items()
    }
    level = [ends for ends in links if _spans_a_valley(blocks, *ends)]
    for ends in level:
        links[ends].weight = _LEVEL_WEIGHT
    captions: dict[Hashable, Captions] = {frame: Captions(sizes[frame]) for frame in frames}
    parts = [*tiles.values()], [*links.values()], captions
    # Wrapping would cut a U in two.
    layout = Layout([parts[0]], *parts[1:]) if level else best_layout(*parts)
    canvas = Canvas(layout, _heading(model))
    for panel in layout.panels:
        is_loop = isinstance(panel.frame, Frame) and panel.frame.part.kind == "loop"
        canvas.frame(panel, (texts[panel.frame], sizes[panel.frame]), None, is_loop)
    kinds = dict.fromkeys(
        _class_of(block) for block in blocks if block.kind in ("layer", "function")
    )
    fills = dict(zip(kinds, itertools.cycle(_FILLS)))
    for block, tile in tiles.items():
        rect = tile.entrance.moved(layout.tiles[tile].left, layout.tiles[tile].top)
        canvas.box(block, tile, texts[block], (rect.x, rect.y), **_look(block, rect, fills))
    for ends, link in links.items():
        canvas.arrow(ends, layout.curves[link], style="dashed" if link.loops else "solid")
    return canvas.finish()


def _heading(model: Module) -> str:
    count = sum(parameter.size for _, parameter in model.named_parameters())
    words = (
        f"{counted(count, 'parameter')}. Each block gives the shape of its result for one sample."
    )
    return m.heading(type(model).__name__, [text(words, m.MUTED, 16, most=160)], [])


def _frame_title(frame: Frame, calls: int) -> str:
    part = frame.part
    scope = part.items[0].scope if part.kind == "loop" and len(part.items) == part.passes else None
    detail = scope[1] if scope else part.detail
    detail += f", used {calls} times" * (calls > 1)
    words = text(part.title, size=20 if part.kind == "loop" else 16, bold=True)
    return table([cell(words + text(f"  {detail}", m.MUTED))], cellpadding=2)


def _class_of(block: Block) -> str:
    return block.lines[0].partition(" ")[0] if block.lines else ""


def _is_sign(block: Block) -> bool:
    return _class_of(block) in ("+", "−", "×") and len(block.lines) <= 2


def _label(block: Block) -> str:
    if _is_sign(block):
        rows = [text(block.lines[0], size=22, bold=True), *map(text, block.lines[1:])]
        return table([*map(cell, rows), block.name and cell(text(block.name, m.MUTED, most=8))])
    lines = block.lines or ["cast"]
    first, *others = lines if len(lines) <= _MOST_LINES else [*lines[: _MOST_LINES - 1], "…"]
    rows = [
        block.name and text(block.name, m.MUTED, most=20),
        text(first, size=16, bold=True, most=28),
        *(text(line, most=28) for line in others),
        text(f"{block.repeats} times", bold=True) * (block.repeats > 1),
        text("×".join(map(str, block.shape)) or "one number", m.MUTED),
    ]
    return table([row and cell(row) for row in rows], cellpadding=1)


def _extent(block: Block) -> tuple[int, int]:
    """The side of its feature map, or the number of its features; and its channels."""
    return (
        (block.shape[-1], block.shape[0])
        if len(block.shape) > 2
        else (block.shape[-1] if block.shape else 1, 0)
    )


def _tile(block: Block, label: Size, blocks: list[Block]) -> Tile:
    width, height = label[0] + 16, max(label[1] + 12, 20 * len(block.sources))
    if _is_sign(block):
        width = height = max(label) + 8 * (1 + len(block.lines[1:]))
    elif block.kind != "op":
        alike = [_extent(x) for x in blocks if (len(x.shape) > 2) == (len(block.shape) > 2)]
        (side, channels), (sides, depths) = _extent(block), zip(*alike, strict=True)
        spread = (_TALLEST - _SHORTEST) * (
            1 if len(block.shape) > 2 or len(alike) == len(blocks) else 0.3
        )
        height = max(
            height, _SHORTEST + spread * _between(side, sides) + 20 * (len(block.lines) > 1)
        )
        width += _WIDEST_EXTRA * _between(channels, depths)
    box = Rect(round(width), 2 * round(height / 2), HEAD)
    return Tile(box.right, box.height, box, box.moved(0, 0), block.frames)


def _between(size: int, sizes: tuple[int, ...]) -> float:
    """Where `size` lies among `sizes`, from 0 to 1 on a log scale."""
    low, high, own = (math.log(max(x, 1)) for x in (min(sizes), max(sizes), size))
    return (own - low) / max(high - low, math.log(8))


def _spans_a_valley(blocks: list[Block], source: Block, target: Block) -> bool:
    """Whether this link skips smaller feature maps. Kept level, it makes the U of a U-Net."""
    between = blocks[blocks.index(source) + 1 : blocks.index(target)]
    sides = [_extent(block)[0] for block in between if len(block.shape) > 2]
    is_of_maps = len(source.shape) > 2 and len(target.shape) > 2
    return is_of_maps and bool(sides) and min(sides) < min(_extent(source)[0], _extent(target)[0])


def _look(block: Block, rect: Rect, fills: dict[str, str]) -> dict[str, str]:
    others = {"end": "#E5E7EB", "parameter": m.BLUE_FILL, "op": "white"}
    look = filled(rect, m.DARK, fillcolor=others.get(block.kind) or fills[_class_of(block)])
    if _is_sign(block):
        return look | {"shape": "circle", "style": "filled"}
    return look | {"style": "filled"} if block.kind == "end" else look
