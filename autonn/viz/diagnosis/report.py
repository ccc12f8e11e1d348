"""A report on why a network does not learn."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from autonn.core.console import encodable
from autonn.core.helpers import collector_paused, counted, norm
from autonn.core.node import Node
from autonn.core.tensor import Tensor
from autonn.core.types import Array
from autonn.viz.diagnosis import remedies
from autonn.viz.diagnosis.flaws import Flaw, culprit, first_flaws, headline
from autonn.viz.diagnosis.mistakes import Mistake, mistakes
from autonn.viz.diagnosis.units import Layer, layers_of_units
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


@dataclass(repr=False)
class Diagnosis:
    """What `diagnose` returns.

    `culprit` names the op that first made or met a NaN or inf, but a harmful one goes before a
    harmless one. `gradient_sizes` has the norm of each layer's gradient. `mistakes` has a
    sentence for each likely mistake in the model or the loss.
    """

    text: str
    culprit: str | None
    gradient_sizes: dict[str, float]
    mistakes: list[str]

    def __repr__(self) -> str:
        return encodable(self.text)


@collector_paused()
def diagnose(tensor: Tensor) -> Diagnosis:
    """Find the first NaN or inf behind `tensor`, likely mistakes, gradient sizes and idle units.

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
    found = mistakes(graph)
    layers = _layers(graph, names)
    sizes = _gradient_sizes(graph, layers)
    verdicts = [line for _, *lines in _verdicts(graph, names, layers, sizes) for line in lines]
    sections += [_mistake_lines(found), _gradient_lines(graph, layers, sizes) + verdicts]
    sections += [_unit_lines(graph, names)]
    text = "\n\n".join("\n  ".join(map(printable, lines)) for lines in sections if lines)
    blamed = culprit(flaws)
    name = op_name(blamed) if blamed and blamed.op else None
    return Diagnosis(text, name, sizes, [mistake.words for mistake in found])


def findings(graph: Graph, names: Names) -> dict[Node, str]:
    """A sentence or two for each node that `diagnose` has advice about, apart from NaN and inf."""
    layers = _layers(graph, names)
    sizes = _gradient_sizes(graph, layers)
    found = [(x.node, x.words, x.remedy) for x in mistakes(graph)]
    found += _verdicts(graph, names, layers, sizes)
    for title in _without_gradient(layers, sizes):
        found += [(x, f"No gradient reaches {title}.", remedies.NO_GRADIENT) for x in layers[title]]
    for layer in layers_of_units(graph)[0]:
        if advice := _advice(layer):
            found += [(node, f"{_idle_count(layer)}.", advice) for node in layer.calls]
    sentences: dict[Node, str] = {}
    for node, *parts in found:
        sentences[node] = " ".join([sentences.get(node, ""), *parts]).strip()
    return sentences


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


def _mistake_lines(found: list[Mistake]) -> list[str]:
    lines = [line for x in found[:MOST_ROWS] for line in (x.words, f"  {x.remedy}")]
    return ["Likely mistakes", *lines] if lines else []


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


def _gradient_sizes(graph: Graph, layers: dict[str, list[Node]]) -> dict[str, float]:
    return {
        title: norm(joined([graph.gradients.get(leaf, np.zeros(1)) for leaf in leaves]))
        for title, leaves in layers.items()
    }


def _without_gradient(layers: dict[str, list[Node]], sizes: dict[str, float]) -> list[str]:
    return [title for title, size in sizes.items() if size == 0 and layers[title][0].value.size]


def _gradient_lines(
    graph: Graph, layers: dict[str, list[Node]], sizes: dict[str, float]
) -> list[str]:
    decades = [math.log10(size) for size in sizes.values() if 0 < size < math.inf] or [0]
    top = max(decades)
    bottom = min(*decades, top - 3)

    def bar(size: float) -> str:
        part = (math.log10(size) - bottom) / (top - bottom)
        return "█" * (1 + round((_BAR_LENGTH - 1) * part))

    rows = [["layer", "‖θ‖", "‖∇θ‖", "log scale"]]
    for title, size in sizes.items():
        weight = norm(joined([leaf.value for leaf in layers[title]]))
        rows.append([title, number(weight), number(size), bar(size) if 0 < size < math.inf else ""])
    of_what = "" if graph.is_scalar else ", for the sum of the result's elements"
    lines = [f"Gradient size by layer{of_what}", *_table(rows)]
    if silent := _without_gradient(layers, sizes):
        lines.append(f"No gradient reaches {', '.join(silent[:5])}{', …' * (len(silent) > 5)}.")
        lines.append(remedies.NO_GRADIENT)
    return lines


def _verdicts(
    graph: Graph, names: Names, layers: dict[str, list[Node]], sizes: dict[str, float]
) -> list[tuple[Node, str, str]]:
    """Where the gradient vanishes or explodes: the node that it ends at, the words, the remedy."""
    deep = [title for title, leaves in layers.items() if any(x.value.ndim > 1 for x in leaves)]
    if len(deep) > 2:
        span, ends = "From the last layer to the first", (sizes[deep[0]], sizes[deep[-1]])
        if verdict := _verdict(*ends, span, remedies.VANISHES):
            return [(layers[deep[0]][0], *verdict)]
    return list(itertools.islice(_loop_verdicts(graph, names), MOST_ROWS // 2))


def _loop_verdicts(graph: Graph, names: Names) -> Iterator[tuple[Node, str, str]]:
    """A recurrent network shares its weights, so only its passes show a gradient vanish."""
    steps = Outline(names).steps(Opening(modules=len(graph.nodes), loops=0))
    for loop, _ in loops_around(itertools.islice(steps, _MOST_STEPS)):
        ends = [graph.ops[loop.end_of_pass(k)] for k in (0, loop.passes - 1)]
        first, last = (norm(joined([graph.gradients.get(node, np.zeros(1))])) for node in ends)
        span = f"Back through the loop {loop.title} to {names[ends[0]]}"
        if verdict := _verdict(first, last, span, remedies.FORGETS):
            yield ends[0], *verdict


def _verdict(first: float, last: float, span: str, if_it_vanishes: str) -> tuple[str, str] | None:
    change = f"it goes from {number(last, 2)} to {number(first, 2)}"
    if first * STEEP < last < math.inf:
        return f"The gradient vanishes. {span}, {change}.", if_it_vanishes
    if first > last * STEEP > 0:
        return f"The gradient explodes. {span}, {change}.", remedies.EXPLODES
    return None


def _unit_lines(graph: Graph, names: Names) -> list[str]:
    layers, is_complete = layers_of_units(graph)
    rows = []
    for layer in layers:
        is_relu, flat_part = layer.activation == "relu", layer.flat.sum() / layer.inputs.sum()
        if layer.is_idle.any() or (not is_relu and flat_part >= 0.25):
            scope = layer.fed_by.scope
            rows.append([
                f"{names[layer.calls[0]]} = {layer.activation}",
                f"after {graph.module_title(scope)}" if scope else "",
                _idle_count(layer),
                f"for {counted(int(layer.inputs.min()), 'input')};",
                f"{flat_part:.0%} of outputs {'are 0' if is_relu else 'saturated'}",
            ])  # fmt: skip
    if not rows:
        return ["No unit of a relu, sigmoid or tanh is dead or saturated."] * is_complete
    advice = dict.fromkeys(filter(None, map(_advice, layers)))
    return ["Dead and saturated units", *_table(rows), *(advice or [remedies.FEW_IDLE])]


def _idle_count(layer: Layer) -> str:
    word = "dead" if layer.activation == "relu" else "saturated"
    return f"{layer.is_idle.sum()} of {counted(layer.inputs.size, 'unit')} {word}"


def _advice(layer: Layer) -> str | None:
    if layer.inputs.min() < FEWEST_SAMPLES and not layer.is_idle.all():
        return None
    if layer.activation == "relu":
        return remedies.DEAD if layer.is_idle.mean() >= MOST_IDLE else None
    return remedies.SATURATED if layer.flat.sum() >= MOST_IDLE * layer.inputs.sum() else None
