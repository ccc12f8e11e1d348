"""A scene shows the inside of one module or loop, or the whole graph. The page has one for each."""

import itertools
from collections.abc import Hashable

from autonn.core.node import Node
from autonn.viz.graph.outline import CLOSED, LONGEST, Frame, Opening, Outline, Part, Step, no_layer
from autonn.viz.graph.summaries import printable
from autonn.viz.pictures.gauge import slope
from autonn.viz.pictures.geometry import Curve, Rect, Size
from autonn.viz.pictures.page.arrays import Json
from autonn.viz.pictures.page.cards import Card, card_of, clipped, least_letters, size_of
from autonn.viz.pictures.page.steps import Ledger, Steps
from autonn.viz.pictures.painting import before_head
from autonn.viz.pictures.placement import Key, Placement
from autonn.viz.pictures.view import Arrow, Box, View

_MOST_STEPS = 16  # a scene opens the modules in it for as long as it stays this small
_SLOPE = 9  # letters


class Scenes:
    """`table` has the scenes, of which the first is the whole graph. Alike ones share a layout.

    `homes` has, for each op, the scene where it has a box of its own and its two steps there.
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
        titles = [clipped(f"{x.part.title}  {x.part.detail}".strip(), 40) for x in frames]
        slopes = {x: self._slope(x) for x in view.arrows}
        sizes: dict[Key, Size] = {
            ("title", x): (size_of([t])[0], 22) for x, t in zip(frames, titles, strict=True)
        }
        for box, card in cards.items():
            sizes |= _sizes(box, card)
        for arrow in view.arrows:
            if letters := len(arrow.role) + _SLOPE * bool(slopes[arrow]):
                sizes["label", arrow] = 8.5 * letters, 16
        producers = {value: op for op, values in view.results.items() for value in values}
        ends = [(x.source, x.target, x.role, slopes[x]) for x in view.arrows]
        ends += [(op, value, "", "") for value, op in producers.items()]
        return {
            "title": printable(f"{part.title} {part.detail}".strip() or "…")
            if parent is not None
            else "whole graph",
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
        ledger, first = self.ledger, box.nodes[0]
        kind = (
            box.kind
            if box.kind != "leaf"
            else "input"
            if first.op
            else "parameter"
            if first.tracks
            else "data"
        )
        shown: Json = {"kind": kind, **card._asdict(), "forward": steps.forward.get(op, 0)}
        if notes := [*dict.fromkeys(self.findings[x] for x in box.nodes if x in self.findings)]:
            shown["findings"] = [printable(note) for note in notes[:5]]
        if box.kind != "op":
            arrays = ledger.places(box.nodes) + ledger.places(box.nodes, gradient=True)
            paths = [ledger.graph.parameter_path(x) for x in box.nodes[:1] if len(box.nodes) == 1]
            words = [*(str(ledger.names[x]) for x in box.nodes if len(box.nodes) == 1), *paths]
            shown |= {"arrays": arrays, "backward": steps.gradient_step(box)}
        else:
            shown["backward"], words = steps.backward.get(box, 0), card.title[:1]
        if box.part is not None and box.is_closed:
            shown["opens"], words = len(self.parts), [box.part.title, box.part.detail]
            self.parts.append((box.part, len(self.table)))
        elif box.kind == "op" or kind in ("parameter", "data"):
            self.homes |= {node: {"scene": len(self.table), "box": place} for node in box.nodes}
        return shown | {"words": [printable(word) for word in words if word]}

    def _layout(
        self, view: View, sizes: dict[Key, Size], places: dict[Box, int], frames: list[Frame]
    ) -> int:
        form = (
            tuple(sizes.values()),
            tuple(
                (
                    x.kind,
                    x.nodes[0].tracks,
                    x.nodes[0].op is None,
                    x.is_closed,
                    *map(frames.index, x.frames),
                )
                for x in view.boxes
            ),
            tuple((places[x.source], places[x.target], ("label", x) in sizes) for x in view.arrows),
            tuple(map(len, view.results.values())),
        )
        if form not in self._layout_numbers:
            self._layout_numbers[form] = len(self.layouts)
            self.layouts.append(_geometry(Placement(view, sizes), frames))
        return self._layout_numbers[form]


def _sizes(box: Box, card: Card) -> dict[Key, Size]:
    """A leaf's gradient is inside its card, and any other value's is a card below it."""
    lines, fewest = card.title + card.value, least_letters(box) if card.value else 0
    if box.kind == "value" and card.gradient:
        return {
            ("card", box): size_of(lines, fewest),
            ("gradient", box): size_of(card.gradient, fewest),
        }
    return {("card", box): size_of(lines + card.gradient, fewest)}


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
