"""`draw`: the graph behind some tensors, as a picture."""

import os
from pathlib import Path

from autonn.core.helpers import collector_paused
from autonn.viz.diagnosis.flaws import culprit, first_flaws
from autonn.viz.graph.names import Names
from autonn.viz.graph.outline import Openable, Outline
from autonn.viz.graph.recorded import Graph, Tensors
from autonn.viz.pictures import captions
from autonn.viz.pictures import markup as m
from autonn.viz.pictures.gauge import Gauge, Grads, gradients_to_show
from autonn.viz.pictures.geometry import Rect, through
from autonn.viz.pictures.labels import Labels
from autonn.viz.pictures.layout import LEGIBLE
from autonn.viz.pictures.markup import cell, table, text
from autonn.viz.pictures.page.exploring import explore
from autonn.viz.pictures.painting import Canvas, filled
from autonn.viz.pictures.picture import Picture, measure
from autonn.viz.pictures.placement import Key, Placement
from autonn.viz.pictures.view import Arrow, Box, views


@collector_paused()
def draw(
    tensors: Tensors,
    path: str | os.PathLike[str] | None = None,
    *,
    open: Openable = (),
    values: bool = True,
    grads: Grads = True,
    depth: int | None = None,
) -> Picture:
    """Draw how a tensor was computed: names, ops, shapes, values and, for a number, gradients.

    `tensors` may also be a tuple, list or dict of them. Returns a `graphviz.Digraph`, which
    notebooks show. With `path`, it also writes a .svg, .png, .pdf or .dot file. A `path` that ends
    in .html gets the interactive page that `explore` describes.

    The gradients are computed for the picture, and no `.grad` changes. `grads="stored"` shows each
    `.grad` as it stands.

    A large graph folds to 150 boxes or fewer, and a built-in layer is one box. `open` names modules
    to show from inside, by their paths or classes. `depth` opens that many levels of modules, and
    once all are open, of loops.

    >>> w = an.Parameter(3.0, name="w")
    >>> "C = 9" in an.draw(w * w).source
    True
    """
    if path is not None and Path(path).suffix.lower() == ".html":
        explore(tensors, open=open, values=values, grads=grads).write(path)
        path = None
    graph = Graph(tensors, "draw")
    gradients = gradients_to_show(graph, grads)
    is_backward = bool(gradients) and grads != "stored"
    flaws = first_flaws(graph, is_backward) if values or is_backward else []
    for view in views(Outline(Names(graph), culprit(flaws), open), depth):
        labels = Labels(view, Gauge(view, gradients, grads == "stored"), values, flaws)
        texts = labels.of_boxes() | labels.of_arrows() | captions.of_frames(labels)
        placement = Placement(view, measure(texts))
        if placement.layout.scale >= LEGIBLE:
            break
    picture = _painted(placement, labels, texts)
    if path is not None:
        picture.write(path)
    return picture


def _painted(placement: Placement, labels: Labels, texts: dict[Key, str]) -> Picture:
    view, sizes = placement.view, placement.sizes
    canvas = Canvas(placement.layout, captions.heading(labels))
    for panel in placement.layout.panels:
        title, foot = ("title", panel.frame), ("foot", panel.frame)
        if panel.is_continued:
            title = "continued", panel.frame
        has_foot = foot in texts and not panel.is_continued
        is_loop = panel.frame in view.loops
        below = (texts[foot], sizes[foot]) if has_foot else None
        canvas.frame(panel, (texts[title], sizes[title]), below, is_loop)
    for box, tile in placement.tiles.items():
        rect, label, look = placement.cards[box], texts["card", box], {}
        centre = rect.x, rect.y
        if box.kind == "op":
            look = filled(rect, m.ALARM if labels.culprits(box) else m.DARK)
        elif gradient := placement.gradients.get(box):
            space = cell(height=round(gradient.top - rect.bottom))
            label = table([cell(label), space, cell(texts["gradient", box])])
            centre = rect.x, (rect.top + gradient.bottom) / 2
        canvas.box(box, tile, label, centre, **look)
    for op, results in view.results.items():
        for value in results:
            canvas.arrow((op, value), placement.curves[value])
    for arrow in view.arrows:
        is_parameter = arrow.source.kind == "leaf" and arrow.use.operand.tracks
        look = {"color": m.BLUE} if is_parameter else {}
        look |= {"style": "dashed"} if arrow.use.loops else {}
        words = (
            (texts["label", arrow], placement.labels[arrow]) if arrow in placement.labels else None
        )
        canvas.arrow((arrow.source, arrow.target), placement.curves[arrow], words, **look)
        if not (labels.gauge.is_stored or labels.gauge.slope(arrow)):
            _paint_backward_arrow(canvas, placement, labels.gauge, arrow)
    return canvas.finish()


def _paint_backward_arrow(canvas: Canvas, placement: Placement, gauge: Gauge, arrow: Arrow) -> None:
    """Along a level chain, the factor by which each step shrinks or swells the gradient."""
    before, after = arrow.source, _only_result(placement, arrow.target)
    if after not in placement.gradients or before not in placement.gradients:
        return
    start, end = placement.gradients[after], placement.gradients[before]
    if abs(start.top - end.top) > 3 or start.left < end.right:
        return
    # Elsewhere the gradient is a sum, of which this step gives only a part.
    if not all(
        user in arrow.target.nodes for user, _ in placement.view.graph.uses[before.nodes[0]]
    ):
        return
    way = Rect(start.left - end.right - 2, 30, end.right + 1, start.top + 10)
    if any(map(way.overlaps, [*placement.cards.values(), *placement.gradients.values()])):
        return
    y, factor = start.top + 14, gauge.factor(before.nodes[0], after.nodes[0])
    curve, label = through((start.left, y), (end.right, y)), text(factor, m.ORANGE_INK)
    look = {"color": m.ORANGE, "penwidth": "2", "constraint": "false"}
    canvas.arrow((after, before), curve, (label, (way.x, y + 13)), **look)


def _only_result(placement: Placement, op: Box) -> Box | None:
    """The value that `op` leads to. After x Wᵀ, that comes once the bias is added."""
    view = placement.view
    if not view.results[op] and len(view.outgoing[op]) == 1:
        op = view.outgoing[op][0].target
    return view.results[op][0] if len(view.results[op]) == 1 else None
