"""Drawing the graph behind a tensor."""

import os

from autonn.core.helpers import collector_paused
from autonn.core.tensor import Tensor
from autonn.viz.diagnosis.flaws import culprit, first_flaws
from autonn.viz.graph.names import Names
from autonn.viz.graph.outline import Outline
from autonn.viz.graph.recorded import Graph
from autonn.viz.pictures import captions
from autonn.viz.pictures.gauge import Gauge
from autonn.viz.pictures.labels import Labels
from autonn.viz.pictures.layout import LEGIBLE, best_layout
from autonn.viz.pictures.painting import Painter
from autonn.viz.pictures.picture import Picture, measure
from autonn.viz.pictures.view import views


@collector_paused()
def draw(
    tensor: Tensor,
    path: str | os.PathLike[str] | None = None,
    *,
    values: bool = True,
    grads: bool = True,
    depth: int | None = None,
) -> Picture:
    """Draw how `tensor` was computed: names, ops, shapes, values and, for a scalar, gradients.

    Returns a `graphviz.Digraph`, which notebooks show. With `path`, it also writes a .svg, .png,
    .pdf or .dot file. The gradients are computed for the picture, and no `.grad` changes.

    A large graph folds to 150 boxes or fewer. `depth` opens that many levels of modules, and once
    all are open, of loops.

    >>> w = an.Parameter(3.0, name="w")
    >>> "C = 9" in an.draw(w * w).source
    True
    """
    graph = Graph(tensor, "draw")
    gradients = graph.gradients if grads and graph.is_scalar else {}
    flaws = first_flaws(graph, bool(gradients)) if values or gradients else []
    for view in views(Outline(Names(graph), culprit(flaws)), depth):
        labels = Labels(view, Gauge(view, gradients), values, flaws)
        texts = labels.of_boxes() | captions.of_frames(labels)
        layout = best_layout(view, measure(texts))
        if layout.scale >= LEGIBLE:
            break
    picture = Picture.with_positions(captions.heading(labels, has_tags=bool(layout.tags)))
    Painter(layout, labels, texts).paint(picture)
    if path is not None:
        picture.write(path)
    return picture
