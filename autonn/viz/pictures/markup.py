"""Colours, and the pieces of Graphviz's HTML labels."""

import cmath
import html

import numpy as np

from autonn.core.types import Array
from autonn.viz.graph.summaries import number, printable

LONGEST_TEXT = 80

Look = dict[str, object]  # the attributes of a table or a cell

# Okabe and Ito's blue, and their vermilion a shade darker, stay apart under colour blindness.
# In grey print, the kinds of box still differ in their corners, borders and darkness.
INK, MUTED, LINE, DARK = "#1F2937", "#525C6B", "#475569", "#334155"
BLUE, BLUE_INK, BLUE_FILL = "#0072B2", "#005A8E", "#E1F0FA"
ORANGE, ORANGE_INK, ORANGE_FILL, ORANGE_TRACK = "#C25400", "#A34400", "#FFF4EA", "#F6DDC8"
ALARM, ALARM_FILL = "#B00020", "#FFE94D"
FONT = {"fontname": "Arial,Helvetica,sans-serif", "fontcolor": INK}

DATA: Look = {"border": 1, "color": "#64748B", "bgcolor": "#E5E7EB"}
PARAMETER: Look = {"border": 2, "color": BLUE, "bgcolor": BLUE_FILL, "style": "rounded"}
VALUE: Look = {"border": 1, "color": "#64748B", "bgcolor": "white", "style": "rounded"}
RESULT = VALUE | {"border": 3, "color": INK}
OP: Look = {"border": 1, "color": DARK, "bgcolor": DARK, "style": "rounded"}
GRADIENT: Look = {"border": 1, "color": ORANGE, "bgcolor": ORANGE_FILL, "style": "rounded"}
FLAWED: Look = {"border": 3, "color": ALARM, "bgcolor": ALARM_FILL}


def text(
    words: object, colour: str = INK, size: int = 15, bold: bool = False, most: int = LONGEST_TEXT
) -> str:
    """`words` as part of a label that shows them literally."""
    shown = str(words)
    if len(shown) > most:
        shown = shown[: most - 1] + "…"
    # Graphviz expands \N and its kin even in HTML labels, and rejects an empty element.
    lines = (html.escape(printable(line)).replace("\\", "\\\\") for line in shown.split("\n"))
    shown = "<br/>".join(line or " " for line in lines)
    return (
        f'<font color="{colour}" point-size="{size}">{f"<b>{shown}</b>" if bold else shown}</font>'
    )


def _attributes(attributes: Look) -> str:
    return "".join(f' {key}="{value}"' for key, value in attributes.items())


def cell(content: str = "", /, **attributes: object) -> str:
    return f"<td{_attributes(attributes)}>{content}</td>"


def table(rows: list[str], **attributes: object) -> str:
    """Each of `rows` is its cells, joined. Empty rows are left out."""
    attributes = {"border": 0, "cellborder": 0, "cellspacing": 0, "cellpadding": 0} | attributes
    body = "".join(f"<tr>{row}</tr>" for row in rows if row) or f"<tr>{cell()}</tr>"
    return f"<table{_attributes(attributes)}>{body}</table>"


def card(rows: list[str], look: Look) -> str:
    return table(rows, cellpadding=2, cellspacing=2, **look)


def patch(width: int, height: int, colour: str) -> str:
    """A cell that is a plain rectangle."""
    size: Look = {"width": width, "height": height, "fixedsize": "true"}
    return cell(bgcolor=colour, **size) if width and height else ""


def alarm(words: str, **attributes: object) -> str:
    """A cell that nobody overlooks, in grey print either."""
    return cell(text(words, "white", bold=True), bgcolor=ALARM, **attributes)


def matrix(array: Array, colour: str) -> str:
    """All the elements, in aligned columns."""
    digits = 4 if array.size == 1 else 3 if array.size <= 4 else 2

    def entry(x: complex) -> str:
        words = f"  {number(x, digits)} "
        is_plain = cmath.isfinite(x)
        return cell(text(words, colour), align="right") if is_plain else alarm(words, align="right")

    return table(["".join(map(entry, row)) for row in np.atleast_2d(array).tolist()])


def key(words: str, look: Look, colour: str = INK) -> str:
    """A cell of a legend."""
    return cell(text(f" {words} ", colour), **look)


def heading(title: str, remarks: list[str], legend: list[str]) -> str:
    """The label of a whole picture. `remarks` are marked up already, and `legend` holds cells."""
    rows = [cell(line, align="left") for line in (text(title, size=24, bold=True), *remarks)]
    if legend:
        rows.append(cell(table(["".join(legend)], cellspacing=5, cellpadding=3), align="left"))
    return f"<{table([*rows, cell(height=4 if legend else 14)], cellpadding=2)}>"
