"""Drawing a dense network as neurons and connections."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from autonn.core.helpers import counted
from autonn.core.types import Array
from autonn.viz.graph.summaries import flaws_text, joined, number
from autonn.viz.pictures import markup as m
from autonn.viz.pictures.geometry import Point
from autonn.viz.pictures.markup import cell, table, text
from autonn.viz.pictures.picture import Picture

MOST_NEURONS = 11  # places in a column; a wider layer gives the middle one to "⋮"
MOST_NUMBERED = 12  # connections between two layers that have their weights written on them
_RADIUS, _SPACING = 25, 60


class Layer(NamedTuple):
    path: str
    weight: Array
    bias: Array | None
    followers: list[str]  # the modules and ops up to the next Linear


def neurons(layers: list[Layer]) -> Picture:
    """Wide layers show their first and last neurons."""
    sizes = [layers[0].weight.shape[1], *(len(layer.weight) for layer in layers)]
    tallest = min(max(sizes), MOST_NEURONS)
    spacing = max(_SPACING, min(130, 420 // tallest))
    stride = max(170, min(420, 1500 // len(layers)))
    columns = [_column(size, stride * k, spacing) for k, size in enumerate(sizes)]
    shown = [np.ix_([*after], [*before]) for before, after in itertools.pairwise(columns)]
    weights = joined([layer.weight[index] for layer, index in zip(layers, shown, strict=True)])
    largest = float(np.abs(weights[np.isfinite(weights)]).max(initial=0))
    picture = Picture.with_positions(_heading(layers, sizes, largest))
    picture.attr(outputorder="edgesfirst")
    for k, layer in enumerate([None, *layers]):
        _add_neurons(picture, k, layer, columns[k])
        caption = _caption(layer, sizes[k])
        picture.node(f"layer{k}", caption, pos=f"{stride * k},{-spacing * (tallest - 1) / 2 - 66}")
        if sizes[k] > MOST_NEURONS:
            more = text(f"⋮ {sizes[k] - len(columns[k]):,} more", m.MUTED, 16)
            label = table([cell(more)], bgcolor="white", cellpadding=3)
            picture.node(f"more{k}", f"<{label}>", pos=f"{stride * k},0")
        if layer:
            _add_connections(picture, k, layer, columns, largest or 1)
    return picture


def _column(size: int, x: float, spacing: float) -> dict[int, Point]:
    """The position of each neuron that is shown."""
    half = MOST_NEURONS // 2
    shown = (
        [*range(size)] if size <= MOST_NEURONS else [*range(half), -1, *range(size - half, size)]
    )
    middle = (len(shown) - 1) / 2
    return {unit: (x, spacing * (middle - k)) for k, unit in enumerate(shown) if unit >= 0}


def _add_neurons(picture: Picture, k: int, layer: Layer | None, column: dict[int, Point]) -> None:
    size = f"{2 * _RADIUS / 72:.3f}"
    for unit, (x, y) in column.items():
        bias = float(layer.bias[unit]) if layer and layer.bias is not None else None
        fill = m.DATA["bgcolor"] if not layer else "white"
        if bias is not None and not math.isfinite(bias):
            fill = m.ALARM_FILL
        label = "" if bias is None else number(round(bias, 2) if abs(bias) < 1 else bias, 2)
        picture.node(
            f"n{k}_{unit}", label, pos=f"{x},{y}", shape="circle", fixedsize="true", width=size,
            style="filled", fillcolor=fill, color=m.DARK, penwidth="1.5", fontsize="13",
        )  # fmt: skip


def _add_connections(
    picture: Picture, k: int, layer: Layer, columns: list[dict[int, Point]], largest: float
) -> None:
    pairs = [(float(layer.weight[j, i]), i, j) for i in columns[k - 1] for j in columns[k]]
    widest = 6 if max(map(len, columns)) <= 4 else 3.5
    for weight, i, j in sorted(pairs, key=lambda pair: abs(pair[0])):  # strong ones on top
        (x0, y0), (x1, y1) = columns[k - 1][i], columns[k][j]
        strength = abs(weight) / largest if math.isfinite(weight) else 1
        colour = m.ALARM if not math.isfinite(weight) else m.ORANGE if weight < 0 else m.BLUE
        look = {"style": "dashed"} if weight < 0 else {}
        if layer.weight.size <= MOST_NUMBERED:
            # Near the end where the lines fan out most, so that the numbers stay apart.
            t = 0.22 if len(columns[k - 1]) >= len(columns[k]) else 0.78
            signed = "+" * (weight > 0) + number(weight, 2)  # a line beside it looks like a minus
            label = table([cell(text(f" {signed} ", size=16))], bgcolor="white", cellpadding=1)
            look |= {"label": f"<{label}>", "lp": f"{x0 + t * (x1 - x0)},{y0 + t * (y1 - y0)}"}
        picture.edge(
            f"n{k - 1}_{i}", f"n{k}_{j}", pos=f"{x0},{y0} {x0},{y0} {x1},{y1} {x1},{y1}",
            dir="none", color=f"{colour}{round(90 + 165 * strength):02X}",
            penwidth=f"{0.4 + widest * strength:.1f}", **look,
        )  # fmt: skip


def _caption(layer: Layer | None, size: int) -> str:
    title = " + ".join(["Linear", *layer.followers[:3]]) if layer else "input"
    place = f"{layer.path}: " if layer and layer.path and not layer.path.isdigit() else ""
    rows = [text(title, size=16, bold=True), text(place + counted(size, "unit"), m.MUTED)]
    return f"<{table([cell(row) for row in rows], cellpadding=1)}>"


def _heading(layers: list[Layer], sizes: list[int], largest: float) -> str:
    values = joined([x for layer in layers for x in (layer.weight, layer.bias) if x is not None])
    widest = f"The widest line is a weight of ±{number(largest, 2)}."
    remarks = [text(f"{counted(values.size, 'parameter')}. {widest}", m.MUTED, 16)]
    if flaws := flaws_text(values):
        remarks.append(text(f"⚠ Among the parameters: {flaws}", m.ALARM, 17, bold=True))
    legend = [
        m.key("━━ positive weight", {}, m.BLUE_INK),
        m.key("╍╍ negative weight", {}, m.ORANGE_INK),
        m.key("in each neuron, its bias", {}, m.MUTED),
    ]
    return m.heading(f"A {'–'.join(map(str, sizes))} network", remarks, legend)
