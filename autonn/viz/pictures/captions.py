"""What is written around the boxes: the heading, and each frame's title and equations."""

import itertools

from autonn.core.helpers import counted
from autonn.viz.diagnosis.flaws import headline
from autonn.viz.equations.derivation import Equation, Equations
from autonn.viz.equations.notation import as_text
from autonn.viz.graph.names import Names
from autonn.viz.graph.outline import Frame
from autonn.viz.graph.recorded import Graph
from autonn.viz.graph.summaries import number
from autonn.viz.pictures import markup as m
from autonn.viz.pictures.labels import Labels
from autonn.viz.pictures.markup import cell, table, text
from autonn.viz.pictures.placement import Key

# Equations appear where there is room: in a small picture, in a small frame, if they are short.
_MOST_STEPS, _MOST_OPS, _MOST_LINES, _LONGEST_LINE = 12, 4, 7, 36


def title(names: Names, is_backward: bool, values: bool) -> str:
    graph = names.graph
    shown = [graph.root] if graph.is_scalar else [*graph.roots]
    what = ", ".join(str(names[root]) for root in shown[:6]) + ", …" * (len(shown) > 6)
    if values and graph.is_scalar:
        what += f" = {number(graph.root.value.item(), 4)}"
    return f"Forward{' and backward' * is_backward} pass of {what}".replace("\n", " ")


def size_in_words(graph: Graph) -> str:
    count = sum(leaf.value.size for leaf in graph.leaves if leaf.tracks)
    return f"{counted(len(graph.ops), 'op')}, {counted(count, 'parameter')}"


def heading(labels: Labels) -> str:
    view, graph, gauge = labels.view, labels.graph, labels.gauge
    summary = size_in_words(graph)
    if len(view.steps) < len(graph.ops):
        summary += f", folded to {counted(len(view.steps), 'step')}"
    if gauge.gradients:
        low, high = (number(float(f"1e{power}")) for power in (gauge.bottom, gauge.top))
        summary += f". Bars show ‖∇‖ on a log scale from {low} to {high}."
    remarks = [text(summary, m.MUTED, 16, most=160)]
    if gauge.is_stored:
        words = "Each gradient is a .grad: the sum of all backward passes since it was cleared."
        remarks.append(text(words, m.ORANGE_INK, 16, most=160))
    for flaw in labels.flaws:
        warning = text(f"⚠ {headline(flaw, labels.names)}", m.ALARM, 17, bold=True, most=160)
        remarks.append(warning + text(f" {flaw.acquittal}", m.MUTED, 16))
    legend = [
        m.key("data", m.DATA),
        m.key("parameter", m.PARAMETER),
        m.key("operation", m.OP, "white"),
        m.key("value, or its min … max" if labels.values else "value", m.VALUE),
        m.key("gradient ∇, or its norm ‖∇‖", m.GRADIENT, m.ORANGE_INK) * bool(gauge.gradients),
        m.key("×2: an op's slope", {}, m.ORANGE_INK) * any(map(gauge.slope, view.arrows)),
    ]
    return m.heading(title(labels.names, gauge.is_backward, labels.values), remarks, legend)


def of_frames(labels: Labels) -> dict[Key, str]:
    texts: dict[Key, str] = {}
    for frame in dict.fromkeys(frame for step in labels.view.steps for frame in step.frames):
        part, is_loop = frame.part, frame.part.kind == "loop"
        detail = f"a loop, with pass {frame.shown + 1:,} shown" if is_loop else part.detail
        name = text(part.title, size=20 if is_loop else 16, bold=True)
        rows = [cell(name + text(f"  {detail}", m.MUTED), align="left")]
        if is_loop and labels.gauge.is_backward:
            rows.append(cell(labels.gauge.chart(part), align="left"))
        texts["title", frame] = table(rows, cellpadding=2)
        texts["continued", frame] = table([cell(name + text(" …", m.MUTED))], cellpadding=2)
        if foot := _foot(labels, frame):
            texts["foot", frame] = foot
    return texts


def _foot(labels: Labels, frame: Frame) -> str:
    """The equations of an innermost frame, as `explain` prints them."""
    steps, ops = labels.view.steps, labels.graph.ops
    if len(steps) > _MOST_STEPS:
        return ""
    inside = [step for step in steps if frame in step.frames]
    if len(inside) > _MOST_OPS or any(s.frames[-1] != frame or s.part.kind != "op" for s in inside):
        return ""
    equations = Equations(labels.names, steps)
    nodes = [ops[step.part.start] for step in inside]
    forward = [line for node in nodes for line in equations.forward(node)]
    backward = [
        x for node in nodes[::-1] if labels.gauge.is_backward for x in equations.backward(node)
    ]
    longest = max((len(as_text(line.right)) for line in forward + backward), default=0)
    if longest > _LONGEST_LINE or len(backward) > _MOST_LINES or equations.constants:
        return ""
    left = [_cells(line, m.INK) for line in forward]
    right = [_cells(line, m.ORANGE_INK) for line in backward]
    if len(nodes) <= 2:  # a narrow frame
        return table([cell(height=10), *left, *right], cellpadding=1)
    pairs = itertools.zip_longest(left, right, fillvalue=cell(colspan=2))
    return table([cell(height=10), *(a + cell(width=24) + b for a, b in pairs)], cellpadding=1)


def _cells(line: Equation, colour: str) -> str:
    left = cell(text(as_text(line.left), colour, 17), align="right")
    return left + cell(text(f" {line.relation} {as_text(line.right)}", colour, 17), align="left")
