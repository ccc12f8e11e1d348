"""`explore`: the interactive page, as one file that needs no server and no network."""

import html
import json
import os
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from string import Template

from autonn.core.helpers import collector_paused
from autonn.viz.diagnosis.flaws import culprit, first_flaws, headline
from autonn.viz.diagnosis.report import findings
from autonn.viz.graph.names import Names
from autonn.viz.graph.outline import Openable, Outline, asked_for
from autonn.viz.graph.recorded import Graph, Tensors
from autonn.viz.graph.summaries import printable
from autonn.viz.pictures.captions import size_in_words, title
from autonn.viz.pictures.gauge import Grads, gradients_to_show
from autonn.viz.pictures.page.scenes import Scenes
from autonn.viz.pictures.page.steps import Ledger

MOST_OPS = 10_000  # the page holds every one of them, at about a kilobyte each


@dataclass(repr=False)
class Page:
    """What `explore` returns. A notebook shows it, and `html` is the whole file."""

    html: str

    def write(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_text(self.html, encoding="utf-8")

    def __repr__(self) -> str:
        return "<An interactive page. Let a notebook show it, or call .write('graph.html').>"

    def _repr_html_(self) -> str:
        # In a frame of its own, the page's keys and styles leave the notebook alone.
        return (
            '<iframe title="The graph, step by step" sandbox="allow-scripts" '
            'style="width:100%; height:640px; border:0" '
            f'srcdoc="{html.escape(self.html)}"></iframe>'
        )


@collector_paused()
def explore(
    tensor: Tensors, *, open: Openable = (), values: bool = True, grads: Grads = True
) -> Page:
    """A page on which to step through the forward and the backward pass, and to open modules.

    A notebook shows it, and `draw(tensor, "graph.html")` writes it. It starts inside the module
    that `open` names. With `values=False` it holds no value and no gradient.

    >>> w = an.Parameter(3.0, name="w")
    >>> an.explore(w * w).html.startswith("<!doctype html>")
    True
    """
    graph = Graph(tensor, "the interactive page", MOST_OPS)
    names, wanted, gradients = Names(graph), asked_for(graph, open), gradients_to_show(graph, grads)
    is_backward = bool(gradients) and grads != "stored"
    flaws = first_flaws(graph, is_backward) if values else []
    found = findings(graph, names) if values and is_backward else {}
    found |= {flaw.op: f"{headline(flaw, names)} {flaw.acquittal}".strip() for flaw in flaws}
    ledger = Ledger(names, gradients, values, is_backward)
    scenes = Scenes(Outline(names), ledger, found)
    blamed = next((flaw for flaw in flaws if flaw.op is culprit(flaws)), None)
    heading = printable(title(names, is_backward, values))
    disclosure = ledger.arrays.disclosure() if values else "This file holds none of your values."
    data = {
        "title": heading,
        "about": f"{size_in_words(graph)}. {disclosure}",
        "start": next((k for k, (x, _) in enumerate(scenes.parts) if id(x.scope) in wanted), 0),
        "flaw": blamed
        and scenes.homes[blamed.op]
        | {"word": blamed.word, "isBackward": blamed.kind in ("rule", "sum")},
        "scenes": scenes.table,
        "layouts": scenes.layouts,
        "arrays": ledger.arrays.table,
    }
    # With no < in the data, no name can end the script element or start another.
    text = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    parts = {"data": text, "style": _source("page.css"), "script": _source("page.js")}
    return Page(Template(_source("page.html")).substitute(parts, title=html.escape(heading)))


def _source(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")
