"""The text and the colours of a node."""

import html
from typing import Any, NamedTuple

import numpy as np

from autonn.core.node import Node
from autonn.core.values import Array

MOST_SHOWN = 4  # along each axis of a value that is shown whole
LONGEST_NAME = 80

# Blue and vermilion are Okabe and Ito's, which stay apart under colour blindness.
INK, MUTED, GRADIENT, ALARM = "#1F2937", "#525C6B", "#A34400", "#B00020"


class Look(NamedTuple):
    style: str
    border: str
    fill: str


DATA = Look("filled", "#64748B", "#E5E7EB")
PARAMETER = Look("rounded,filled,bold", "#0072B2", "#E1F0FA")
RESULT = Look("rounded,filled", "#334155", "white")


def escape(text: str) -> str:
    """`text` as part of an HTML label that shows it literally."""
    if len(text) > LONGEST_NAME:
        text = text[: LONGEST_NAME - 1] + "…"
    text = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
    # Graphviz expands \N and its kin even in HTML labels, and rejects an empty element.
    lines = html.escape(text).replace("\\", "\\\\").split("\n")
    return "<br/>".join(line or " " for line in lines)


def _coloured(text: str, colour: str) -> str:
    return f'<font color="{colour}">{text}</font>'


def _number(x: float) -> str:
    return f"{x:.3g}".replace("-", "−")


def _is_small(array: Array) -> bool:
    return array.ndim <= 2 and max(array.shape, default=1) <= MOST_SHOWN


def _whole(array: Array) -> str:
    return "<br/>".join("  ".join(map(_number, row)) for row in np.atleast_2d(array).tolist())


def _flawed(array: Array) -> str:
    counts = {"NaN": np.isnan(array).sum(), "inf": np.isinf(array).sum()}
    text = ", ".join(f"{count} {flaw}" for flaw, count in counts.items() if count)
    return text and _coloured(f"<b>{text}</b>", ALARM)


def value_text(value: Array) -> str:
    """A small value whole, and a larger one as its range."""
    if value.size == 0:
        return "empty"
    if _is_small(value):
        return _whole(value)
    return _flawed(value) or f"{_number(value.min())} … {_number(value.max())}"


def gradient_text(gradient: Array) -> str:
    """A small gradient whole, and a larger one as its Euclidean norm."""
    if gradient.size and _is_small(gradient):
        return f"∇ {_whole(gradient)}"
    # hypot, because squares would underflow just where a gradient vanishes.
    return f"‖∇‖ {_flawed(gradient) or _number(np.hypot.reduce(gradient, None, float, initial=0))}"


def _param_text(param: Any) -> str:
    if isinstance(param, slice):
        bounds = ("" if x is None else str(x) for x in (param.start, param.stop, param.step))
        return ":".join(bounds).removesuffix(":")
    if isinstance(param, tuple | list):
        return f"({', '.join(map(_param_text, param[:8]))}{', …' * (len(param) > 8)})"
    return "array" if isinstance(param, np.ndarray) else "..." if param is ... else str(param)


def label(node: Node, value: str, gradient: str) -> str:
    """A box with the op on top, then the name and shape, the value and the gradient."""
    shape = node.value.shape
    title = [f'<font point-size="17"><b>{escape(node.name)}</b></font>'] if node.name else []
    if shape:  # one size alone would read as a value
        title.append(_coloured("×".join(map(str, shape)) if len(shape) > 1 else str(shape), MUTED))
    params = (f"{key}={_param_text(x)}" for key, x in (node.params or {}).items() if x is not False)
    texts = [_coloured(escape(text), MUTED) for text in params]
    texts += ["  ".join(title), value, gradient and _coloured(gradient, GRADIENT)]
    cells = [f"<td>{text}</td>" for text in texts if text]
    if node.op:
        heading = _coloured(f"<b>{escape(node.op.name)}</b>", "white")
        cells.insert(0, f'<td bgcolor="{RESULT.border}">{heading}</td>')
    rows = "".join(f"<tr>{cell}</tr>" for cell in cells or ["<td> </td>"])
    return f'<<table border="0" cellspacing="0" cellpadding="3">{rows}</table>>'
