"""The text in each box of the page. Its letters are equally wide, so it needs no measuring."""

from typing import NamedTuple

import numpy as np

from autonn.core.helpers import counted, norm
from autonn.core.node import Node
from autonn.core.types import Array
from autonn.viz.graph.summaries import (
    flaws_text,
    is_small,
    joined,
    number,
    printable,
    range_text,
    shape_text,
)
from autonn.viz.pictures.geometry import Size
from autonn.viz.pictures.labels import op_lines, title_of
from autonn.viz.pictures.view import Box, View

LETTER, _LINE, _PADDING = 8.5, 18, 8  # page.css and page.js draw text to these
_NARROW, _WIDE, _LONGEST, _NUMBER = 12, 18, 30, 8  # in letters


class Card(NamedTuple):
    """`title` always shows. The other lines wait for the step that computes them."""

    title: list[str]
    value: list[str]
    gradient: list[str]


def size_of(lines: list[str], fewest: int = 0) -> Size:
    letters = max(fewest, *map(len, lines))
    return round(LETTER * letters) + 2 * _PADDING, _LINE * len(lines) + 2 * _PADDING


def least_letters(box: Box) -> int:
    """Cards of one shape are equally wide whatever their numbers, so that they share layouts."""
    if box.kind == "op":
        return 3
    return _WIDE if len(box.nodes) > 1 or box.nodes[0].value.ndim else _NARROW


def card_of(view: View, box: Box, gradients: dict[Node, Array], values: bool) -> Card:
    if box.kind == "op":
        return Card([*map(clipped, op_lines(view, box, values))], [], [])
    names, nodes, first = view.names, box.nodes, box.nodes[0]
    if len(nodes) > 1:
        title = [title_of(names, nodes), counted(sum(x.value.size for x in nodes), "number")]
    elif not (first.op or names[first].base):  # a plain number
        return Card([number(first.value.item()) if values else "number"], [], [])
    else:
        title = [f"{title_of(names, nodes)}  {shape_text(first.value)}".strip()]
        path = "" if first.op else view.graph.parameter_title(first)
        title += [_tail(path)] * bool(path)
    arrays = [gradients[node] for node in nodes if node in gradients]
    name = clipped(str(names.gradient(first)), 8) if len(nodes) == 1 else "∇"
    gradient = (_gradient_lines(name, arrays) if values else [name]) if arrays else []
    value = _value_lines([node.value for node in nodes]) if values else []
    return Card([*map(clipped, title)], value, gradient)


def clipped(text: str, most: int = _LONGEST) -> str:
    text = printable(text)
    return text if len(text) <= most else f"{text[: most - 1]}…"


def _tail(path: str) -> str:
    return path if len(path) <= _WIDE else f"…{path[1 - _WIDE :]}"


def _value_lines(arrays: list[Array]) -> list[str]:
    if len(arrays) == 1 and is_small(arrays[0]):
        return _matrix(arrays[0])
    values = joined(arrays) if len(arrays) > 1 else arrays[0]
    return [flaws_text(values) or range_text(values, 2)]


def _gradient_lines(name: str, arrays: list[Array]) -> list[str]:
    if len(arrays) > 1 or not is_small(arrays[0]):
        return [f"‖{name}‖ {number(norm(np.array([*map(norm, arrays)])), 3)}"]
    return (
        [f"{name} = {_matrix(arrays[0])[0]}"] if not arrays[0].ndim else [name, *_matrix(arrays[0])]
    )


def _matrix(array: Array) -> list[str]:
    if not array.ndim:
        return [number(array.item(), 4)]
    rows = np.atleast_2d(array).tolist()
    return [" ".join(number(x, 2).rjust(_NUMBER) for x in row) for row in rows]
