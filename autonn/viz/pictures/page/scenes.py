"""A scene shows the inside of one module or loop, or the whole graph. The page has one for each."""

import itertools
from collections.abc import Hashable

from autonn.core.node import Node
from autonn.viz.graph.outline import CLOSED, LONGEST, Frame, Opening, Outline, Part, Step, no_layer
from autonn.viz.graph.summaries import printable
from autonn.viz.pictures.gauge import slope
from autonn.viz.pictures.geometry import Curve, Rect, Size
from autonn.viz.pictures.page.arrays import Json
from autonn.viz.pictures.page.cards import LETTER, Card, card_of, clipped, least_letters, size_of
from autonn.viz.pictures.page.steps import Ledger, Steps
from autonn.viz.pictures.painting import before_head
from autonn.viz.pictures.placement import Key, Placement
from autonn.viz.pictures.view import Arrow, Box, View

_MOST_STEPS = 16  # a scene opens the modules in it for as long as it stays this small
_SLOPE = 9  # letters


class Scenes:
    """`table` has the scenes, of which the first is the whole graph. Alike ones share a layout.

    `homes` has, for each op and each leaf, a scene where it has a box, and that box's place.
    """

    def __init__(self, outline: Outline, ledger: Ledger, findings: dict[Node, str]) -> None:
        self.outline, self.ledger, self.findings = outline, ledger, findings
        self.parts: list[tuple[Part, int | None]] = [(outline.top, None)]  # each with its parent
        self.homes: dict[Node, Json] = {}
        self.layouts: list[Json] = []
        self._layout_numbers: dict[Hashable, int] = {}
        self.table: list[Json] = []
        for part, parent in self.parts:  # grows as closed boxes are met
            self.table.append(self._scene(part, parent))

    def _steps(self, part: Part) -> list[Step]:
        outline = self.outline
        best = list(outline.steps(Opening(0, CLOSED, no_layer), part))
        for level in itertools.count():
            most = max(_MOST_STEPS if len(best) > 2 else LONGEST, len(best))
            unrolled, closed = (Opening(level, loops, no_layer) for loops in (len(part), CLOSED))
            steps = outline.fitting(unrolled, most, part) or outline.fitting(closed, most, part)
            if not steps or len(steps) < len(best):
                return best
            best = steps
            if not any(no_layer(x.part) and x.part.kind != "loop" for x in steps):
                break
        return best

    def _scene(self, part: Part, parent: int | None) -> Json:
        ledger = self.ledger
        view = View(ledger.names, part, self._steps(part))
        steps, places = Steps(view, ledger), {box: k for k, box in enumerate(view.boxes)}
        cards = {box: card_of(view, box, ledger.gradients, ledger.values) for box in view.boxes}
        frames = [*dict.fromkeys(frame for op in view.ops for frame in op.frames)]
        titles = [clipped(_title(x.part), 40) for x in frames]
        slopes = {arrow: self._slope(arrow) for arrow in view.arrows}
        sizes = _sizes(cards, dict(zip(frames, titles, strict=True)), slopes)
        producers = {value: op for op, values in view.results.items() for value in values}
        ends = [(x.source, x.target, x.role, slopes[x]) for x in view.arrows]
        ends += [(op, value, "", "") for value, op in producers.items()]
        return {
            "title": "whole graph" if parent is None else printable(_title(part) or "…"),
            "parent": parent,
            "layout": self._layout(view, sizes, places, frames),
            "frames": titles,
            "boxes": [
                self._box(x, cards[x], steps, producers.get(x, x), places[x]) for x in view.boxes
            ],
            "arrows": [[places[a], places[b], role, factor] for a, b, role, factor in ends],
            "steps": steps.as_json(places),
            "turn": steps.turn,
        }

    def _slope(self, arrow: Arrow) -> str:
        ledger = self.ledger
        return slope(arrow, ledger.gradients) if ledger.is_backward and ledger.values else ""

    def _box(self, box: Box, card: Card, steps: Steps, op: Box, place: int) -> Json:
        """`op` is the box whose step reveals this one. `words` are what a search finds it by."""
        ledger, first, words = self.ledger, box.nodes[0], []
        shown: Json = {"kind": _kind(box), **card._asdict(), "forward": steps.forward.get(op, 0)}
        if notes := [*dict.fromkeys(self.findings[x] for x in box.nodes if x in self.findings)]:
            shown["findings"] = [printable(note) for note in notes[:5]]
        if box.kind == "op":
            shown["backward"], words = steps.backward.get(box, 0), card.title[:1]
        else:
            arrays = ledger.places(box.nodes) + ledger.places(box.nodes, gradient=True)
            shown |= {"arrays": arrays, "backward": steps.gradient_step(box)}
            if len(box.nodes) == 1:
                words = [str(ledger.names[first]), ledger.graph.parameter_path(first)]
        if box.part is not None and box.is_closed:
            shown["opens"], words = len(self.parts), [box.part.title, box.part.detail]
            self.parts.append((box.part, len(self.table)))
        elif box.kind == "op" or not first.op:
            self.homes |= {node: {"scene": len(self.table), "box": place} for node in box.nodes}
        return shown | {"words": [printable(word) for word in words if word]}

    def _layout(
        self, view: View, sizes: dict[Key, Size], places: dict[Box, int], frames: list[Frame]
    ) -> int:
        form = (
            *sizes.values(),
            *((_kind(box), box.is_closed, *map(frames.index, box.frames)) for box in view.boxes),
            *((places[x.source], places[x.target], ("label", x) in sizes) for x in view.arrows),
            *map(len, view.results.values()),
        )
        if form not in self._layout_numbers:
            self._layout_numbers[form] = len(self.layouts)
            self.layouts.append(_geometry(Placement(view, sizes), frames))
        return self._layout_numbers[form]


def _title(part: Part) -> str:
    return f"{part.title} {part.detail}".strip()


def _kind(box: Box) -> str:
    """Its class in page.css."""
    first = box.nodes[0]
    if box.kind != "leaf":
        return box.kind
    return "input" if first.op else "parameter" if first.tracks else "data"


def _sizes(
    cards: dict[Box, Card], titles: dict[Frame, str], slopes: dict[Arrow, str]
) -> dict[Key, Size]:
    """A leaf's gradient is inside its card, and any other value's is a card below it."""
    sizes: dict[Key, Size] = {}
    for frame, title in titles.items():
        sizes["title", frame] = size_of([title])[0], 22
    for box, card in cards.items():
        lines, fewest = card.title + card.value, least_letters(box) if card.value else 0
        is_below = box.kind == "value" and bool(card.gradient)
        sizes["card", box] = size_of(lines if is_below else lines + card.gradient, fewest)
        if is_below:
            sizes["gradient", box] = size_of(card.gradient, fewest)
    for arrow, words in slopes.items():
        if letters := len(arrow.role) + _SLOPE * bool(words):
            sizes["label", arrow] = LETTER * letters, 16
    return sizes


def _geometry(placement: Placement, frames: list[Frame]) -> Json:
    view, layout = placement.view, placement.layout
    numbers: dict[Hashable, int] = {frame: k for k, frame in enumerate(frames)}
    ways: list[Arrow | Box] = [*view.arrows, *view.values]
    return {
        "size": [round(layout.width), round(layout.height)],
        "frames": [[numbers[x.frame], *_rounded(x.rect)] for x in layout.panels],
        "cards": [_rounded(placement.cards[box]) for box in view.boxes],
        "gradients": [_rounded(placement.gradients.get(box)) for box in view.boxes],
        "arrows": [_path(placement.curves[key]) for key in ways],
        "labels": [[*map(round, placement.labels.get(arrow, ()))] for arrow in view.arrows],
    }


def _rounded(rect: Rect | None) -> list[int]:
    return [round(x) for x in (rect.left, rect.top, rect.width, rect.height)] if rect else []


def _path(curve: Curve) -> str:
    start, *others = (f"{x:.0f},{y:.0f}" for x, y in before_head(curve))
    return f"M{start}C{' '.join(others)}"
