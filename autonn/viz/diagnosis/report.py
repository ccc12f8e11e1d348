"""A report on why a network does not learn."""

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from autonn.core.helpers import collector_paused, counted, norm
from autonn.core.node import Node
from autonn.core.tensor import Tensor
from autonn.core.values import Array
from autonn.viz.diagnosis import remedies
from autonn.viz.diagnosis.flaws import Flaw, culprit, first_flaws, headline
from autonn.viz.graph.names import Names
from autonn.viz.graph.outline import Opening, Outline, loops_around
from autonn.viz.graph.recorded import Graph, op_name
from autonn.viz.graph.summaries import flaws_text, joined, number, printable, range_text, shape_text

MOST_ROWS = 30
STEEP = 1000  # a gradient that changes by this factor from end to end vanishes or explodes
FEWEST_SAMPLES = 8  # with fewer, many a healthy unit happens to be off for all of them
MOST_IDLE = 0.5  # of a layer. A fresh relu network often has a third of its units off.
_MOST_STEPS = 2000  # of the folded graph, in which loops are sought
_BAR_LENGTH = 24

# From an activation's output, where its slope is 0 or below 4% of its steepest.
_IS_FLAT = {
    "relu": lambda a: a == 0,
    "sigmoid": lambda a: abs(a - 0.5) > 0.49,
    "tanh": lambda a: abs(a) > 0.98,
}


@dataclass(repr=False)
class Diagnosis:
    """What `diagnose` returns.

    `culprit` names the op that first made or met a NaN or inf, but a harmful one goes before a
    harmless one. `gradient_sizes` has the norm of each layer's gradient.
    """

    text: str
    culprit: str | None
    gradient_sizes: dict[str, float]

    def __repr__(self) -> str:
        return self.text


@collector_paused()
def diagnose(tensor: Tensor) -> Diagnosis:
    """Find the first NaN or inf behind `tensor`, each layer's gradient size, and idle units.

    It reads the recorded graph, so nothing has to be switched on beforehand.

    >>> x = an.Parameter([0.0, 4.0], name="x")
    >>> print(an.diagnose(np.sqrt(x).sum()))  # doctest: +ELLIPSIS
    The first inf in the backward pass is made by the rule of sqrt.
    ...
    """
    graph = Graph(tensor, "diagnose", most_ops=math.inf)
    names = Names(graph)
    flaws = first_flaws(graph, backward=True)
    sections = [_flaw_lines(graph, names, flaw) for flaw in flaws]
    sections = sections or [["No op made a NaN or inf, forward or backward."]]
    layers = _layers(graph, names)
    sizes = {
        title: norm(joined([graph.gradients.get(leaf, 0.0) for leaf in leaves]))
        for title, leaves in layers.items()
    }
    verdicts = _depth_verdict(layers, sizes) or _loop_verdicts(graph, names)
    sections += [_gradient_lines(graph, layers, sizes) + verdicts]
    sections += [_unit_lines(graph, names)]
    text = "\n\n".join("\n  ".join(map(printable, lines)) for lines in sections)
    blamed = culprit(flaws)
    return Diagnosis(text, op_name(blamed) if blamed and blamed.op else None, sizes)


def _table(rows: list[list[str]]) -> list[str]:
    if len(rows) > MOST_ROWS:
        gap = [f"… {len(rows) - MOST_ROWS:,} more", *[""] * (len(rows[0]) - 1)]
        rows = [*rows[: MOST_ROWS // 2], gap, *rows[-MOST_ROWS // 2 :]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _flaw_lines(graph: Graph, names: Names, flaw: Flaw) -> list[str]:
    def row(role: str, name: object, value: Array) -> list[str]:
        zeros = int(np.count_nonzero(value == 0)) if value.size > 1 else 0
        facts = [range_text(value), flaws_text(value), counted(zeros, "zero") * bool(zeros)]
        return [role, str(name), shape_text(value), ", ".join(filter(None, facts))]

    rows = [row("operand", names[x], x.value) for x in graph.operands.get(flaw.op, ())]
    rows.append(row("result", names[flaw.op], flaw.op.value))
    if flaw.kind in ("rule", "sum") and flaw.operand:
        rows.append(row("gradient in", names.gradient(flaw.op), graph.gradients[flaw.op]))
        rows.append(row("gradient out", names.gradient(flaw.operand), flaw.value))
    lines = [
        headline(flaw, names),
        *_table(rows),
        f"Likely remedy: {remedies.for_flaw(graph, flaw)}",
    ]
    return lines + [flaw.acquittal] * bool(flaw.acquittal)


def _layers(graph: Graph, names: Names) -> dict[str, list[Node]]:
    """The parameters of each module, in order of first use. A loose one is a layer of its own."""
    layers = defaultdict(list)
    for leaf in filter(lambda leaf: leaf.tracks, graph.leaves):
        path, scope = graph.parameter_path(leaf), graph.first_user(leaf).scope
        owner = path.rpartition(".")[0]
        is_of_a_layer = owner and scope and graph.module_path(scope) == owner
        title = graph.module_title(scope) if is_of_a_layer else path or str(names[leaf])
        layers[title].append(leaf)
    return layers


def _gradient_lines(
    graph: Graph, layers: dict[str, list[Node]], sizes: dict[str, float]
) -> list[str]:
    decades = [math.log10(size) for size in sizes.values() if 0 < size < math.inf] or [0]
    top = max(decades)
    bottom = min(*decades, top - 3)

    def bar(size: float) -> str:
        share = (math.log10(size) - bottom) / (top - bottom)
        return "█" * (1 + round((_BAR_LENGTH - 1) * share))

    rows = [["layer", "‖θ‖", "‖∇θ‖", "log scale"]]
    for title, size in sizes.items():
        weight = norm(joined([leaf.value for leaf in layers[title]]))
        rows.append([title, number(weight), number(size), bar(size) if 0 < size < math.inf else ""])
    of_what = "" if graph.is_scalar else ", for the sum of the result's elements"
    lines = [f"Gradient size by layer{of_what}", *_table(rows)]
    if silent := [t for t, size in sizes.items() if size == 0 and layers[t][0].value.size]:
        lines.append(f"No gradient reaches {', '.join(silent[:5])}{', …' * (len(silent) > 5)}.")
        lines.append(remedies.NO_GRADIENT)
    return lines


def _depth_verdict(layers: dict[str, list[Node]], sizes: dict[str, float]) -> list[str]:
    deep = [sizes[t] for t, leaves in layers.items() if any(x.value.ndim > 1 for x in leaves)]
    span = "From the last layer to the first"
    return _verdict(deep[0], deep[-1], span, remedies.VANISHES) if len(deep) > 2 else []


def _loop_verdicts(graph: Graph, names: Names) -> list[str]:
    """A recurrent network shares its weights, so only its passes show a gradient vanish."""
    lines = []
    steps = Outline(names).steps(Opening(modules=len(graph.nodes), loops=0))
    for loop, _ in loops_around(itertools.islice(steps, _MOST_STEPS)):
        ends = [graph.ops[loop.end_of_pass(k)] for k in (0, loop.passes - 1)]
        first, last = (norm(graph.gradients.get(node, 0.0)) for node in ends)
        span = f"Back through the loop {loop.title} to {names[ends[0]]}"
        lines += _verdict(first, last, span, remedies.FORGETS)
    return lines[:MOST_ROWS]


def _verdict(first: float, last: float, span: str, if_it_vanishes: str) -> list[str]:
    change = f"it goes from {number(last, 2)} to {number(first, 2)}"
    if first * STEEP < last < math.inf:
        return [f"The gradient vanishes. {span}, {change}.", if_it_vanishes]
    if first > last * STEEP > 0:
        return [f"The gradient explodes. {span}, {change}.", remedies.EXPLODES]
    return []


def _unit_lines(graph: Graph, names: Names) -> list[str]:
    rows, advice = [], {}
    for node in graph.ops:
        if op_name(node) not in _IS_FLAT or not node.value.size:
            continue
        is_flat = _IS_FLAT[op_name(node)](np.atleast_1d(node.value))
        if not is_flat.any():
            continue
        scope = graph.operands[node][0].scope or node.scope
        has_channels = is_flat.ndim > 3 or (scope and scope[1] in ("Conv1d", "BatchNorm1d"))
        by_unit = np.moveaxis(is_flat, 1 if has_channels and is_flat.ndim > 1 else -1, 0)
        by_unit = by_unit.reshape(len(by_unit), -1)
        idle, is_relu = by_unit.all(axis=1), op_name(node) == "relu"
        if not idle.any() and (is_relu or is_flat.mean() < 0.25):
            continue
        word = "dead" if is_relu else "saturated"
        rows.append([
            f"{names[node]} = {op_name(node)}",
            f"after {graph.module_title(scope)}" if scope else "",
            f"{idle.sum()} of {counted(len(idle), 'unit')} {word}",
            f"for {counted(by_unit.shape[1], 'input')};",
            f"{is_flat.mean():.0%} of outputs {'are 0' if is_relu else word}",
        ])  # fmt: skip
        is_sure = by_unit.shape[1] >= FEWEST_SAMPLES or idle.all()
        if is_sure and (idle if is_relu else is_flat).mean() >= MOST_IDLE:
            advice[remedies.DEAD if is_relu else remedies.SATURATED] = True
    if not rows:
        return ["No unit of a relu, sigmoid or tanh is dead or saturated."]
    return ["Dead and saturated units", *_table(rows), *(advice or [remedies.FEW_IDLE])]
