"""The forward and the backward pass as a page of equations."""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass

from autonn.core.console import encodable
from autonn.core.helpers import collector_paused, counted
from autonn.core.node import Node
from autonn.core.types import Array
from autonn.viz.equations.derivation import LONGEST, Equation, Equations
from autonn.viz.equations.notation import as_latex, as_text
from autonn.viz.equations.terms import names_in
from autonn.viz.graph.names import Name, Names
from autonn.viz.graph.origins import is_frozen
from autonn.viz.graph.outline import Frame, Openable, Outline, Step, any_part
from autonn.viz.graph.recorded import Graph, Tensors
from autonn.viz.graph.summaries import shape_text

MOST_STEPS = 100  # of ops and closed parts, unless `depth` asks for more
MOST_STEPS_ASKED = 5000

Line = Equation | str  # text is a remark between equations

_PREAMBLE = r"""\documentclass{article}
\usepackage[a4paper,margin=15mm]{geometry}
\usepackage{amsmath}
\allowdisplaybreaks
\pagestyle{empty}
"""


@dataclass(repr=False)
class Explanation:
    """What `explain` returns. `given` has the value of each name that no equation defines."""

    sections: dict[str, list[Line]]
    given: dict[str, Array]

    def __repr__(self) -> str:
        return encodable("\n\n".join(_text(*section) for section in self.sections.items()))

    def latex(self, *, document: bool = False) -> str:
        """An `align*` environment for amsmath, or with `document` a whole file to compile."""
        rows = " \\\\[1ex]\n".join(_latex(title, lines) for title, lines in self.sections.items())
        body = f"\\begin{{align*}}\n{rows}\n\\end{{align*}}\n"
        if not document:
            return body
        has_wide_letters = any(unicodedata.east_asian_width(c) == "W" for c in body)
        fonts = "\\usepackage{xeCJK}\n" * has_wide_letters
        return f"{_PREAMBLE}{fonts}\\begin{{document}}\n{body}\\end{{document}}\n"

    def _repr_latex_(self) -> str:
        return self.latex()


@collector_paused()
def explain(tensor: Tensors, *, open: Openable = (), depth: int | None = None) -> Explanation:
    """The equations that computed `tensor`, and those that give its gradients.

    They come from running each op's own rules, so custom ops are explained too. Print the result,
    take its `.latex()`, or let a notebook show it. Long graphs fold, and `open` and `depth` open
    them as they do for `draw`.

    >>> w = an.Parameter(3.0, name="w")
    >>> print(an.explain(np.exp(w * w).named("y")))  # doctest: +ELLIPSIS
    Given
    ...
      ∇u = y                exp
      ∇w = ∇u · w + ∇u · w  multiply
    """
    graph = Graph(tensor, "explain")
    names = Names(graph)
    most_steps = MOST_STEPS if depth is None else MOST_STEPS_ASKED
    _, steps = Outline(names, open=open).openings(most_steps, depth, any_part)[0]
    equations = Equations(names, steps, all_leaves=depth is not None)
    sections = {"Forward": list(_lines(equations, steps, is_forward=True))}
    if graph.has_backward_pass:
        sections |= _backward_section(equations, steps)
    given = _given(equations, steps, [line for lines in sections.values() for line in lines])
    listed: list[Line] = [
        Equation(name, None, f"{shape_text(value) or 'number'}, {role}", "")
        for name, (value, role) in given.items()
    ]
    values = {as_text(name): value for name, (value, _) in given.items()}
    return Explanation({"Given": listed, **sections}, values)


def _backward_section(equations: Equations, steps: list[Step]) -> dict[str, list[Line]]:
    graph, lines = equations.graph, list(_lines(equations, steps[::-1], is_forward=False))
    if any(isinstance(line, Equation) and line.relation == "+=" for line in lines):
        lines.insert(0, "A gradient that += adds to starts at 0.")
    cost = equations.names[graph.root] if graph.is_scalar else "cost"
    has_delta = any(isinstance(x, Equation) and as_text(x.left)[0] == "δ" for x in lines)
    return {f"Backward, where ∇v is ∂{cost}/∂v{' and δ is ∇z' * has_delta}": lines}


def _given(
    equations: Equations, steps: list[Step], lines: list[Line]
) -> dict[Name, tuple[Array, str]]:
    """The value and the role of each name that the equations use and do not define."""
    graph, names = equations.graph, equations.names
    defined = equations.shown | {graph.ops[step.part.stop - 1] for step in steps}
    mentioned = [name for x in lines if isinstance(x, Equation) for name in names_in(x.right)]
    used = [*(equations.nodes[x] for x in mentioned if x in equations.nodes), *graph.roots]
    given = {names[x]: (x.value, _role(names, x)) for x in used if x not in defined}
    given |= {name: (value, "constant") for name, value in equations.constants.items()}
    if graph.has_backward_pass and not graph.is_scalar:
        given[names.gradient(graph.root)] = graph.gradients[graph.root], "the seed of backward()"
    return given


def _role(names: Names, node: Node) -> str:
    if node.op:
        return "from a part that is folded"
    if node in names.origins:
        return names.origins[node].words
    role = "parameter" if node.tracks else "frozen parameter" if is_frozen(node) else "data"
    return f"{role} {names.graph.parameter_title(node)}".strip()


def _lines(equations: Equations, steps: list[Step], is_forward: bool) -> Iterator[Line]:
    graph, names = equations.graph, equations.names
    before: tuple[Frame, ...] = ()
    for part, frames in steps:
        yield from _loop_ends(before, frames)
        for frame in frames:
            if frame.part.kind == "loop" and frame not in before:
                is_last = frame.shown == frame.part.passes - 1
                which = "the last pass" if is_last else f"pass {frame.shown + 1:,}"
                yield f"A loop {frame.part.title}, of which this is {which}:"
        nodes = graph.ops[part.start : part.stop]
        if part.kind != "op":
            what = f"{part.title} {part.detail}".strip() or "a stretch"
            what = f"{what} ({counted(len(part), 'op')})"
            name = names[nodes[-1]] if is_forward else names.gradient(nodes[-1])
            yield f"… {what} gives {name}" if is_forward else f"… {name} goes back through {what}"
        elif is_forward:
            where = frames[-1].part.title if frames and frames[-1].part.kind == "module" else ""
            for line in (line for node in nodes for line in equations.forward(node)):
                yield line._replace(note=", ".join(filter(None, [line.note, where])))
        else:
            yield from (line for node in nodes[::-1] for line in equations.backward(node))
        before = frames
    yield from _loop_ends(before, ())


def _loop_ends(before: tuple[Frame, ...], after: tuple[Frame, ...]) -> list[str]:
    ended = [frame.part for frame in reversed(before) if frame not in after]
    return [f"End of the loop {part.title}." for part in ended if part.kind == "loop"]


def _text(title: str, lines: list[Line]) -> str:
    equations = [line for line in lines if isinstance(line, Equation)]
    left_width = max((_width(as_text(line.left)) for line in equations), default=0)
    right_width = min(max((_width(_right_side(x)) for x in equations), default=0), LONGEST + 3)

    def row(line: Line) -> str:
        if isinstance(line, str):
            return as_text.literal(line)
        left, right = as_text(line.left), _right_side(line)
        before, after = " " * (left_width - _width(left)), " " * (right_width - _width(right))
        return f"{before}{left} {right}{after}  {as_text.literal(line.note)}".rstrip()

    return "\n  ".join(map(row, [title, *lines]))


def _width(text: str) -> int:
    """The hat of x̂ takes no column of its own."""
    return sum(not unicodedata.combining(character) for character in text)


def _right_side(line: Equation) -> str:
    return f"{line.relation} {as_text(line.right)}" if line.relation else ""


def _latex(title: str, lines: list[Line]) -> str:
    heading = f"& {as_latex.literal(title)}".replace("mathrm", "mathbf", 1)
    return " \\\\\n".join([heading, *map(_latex_row, lines)])


def _latex_row(line: Line) -> str:
    if isinstance(line, str):
        return f"& {as_latex.literal(line)}"
    left, note = f"{{{as_latex(line.left)}}}", as_latex.literal(line.note)
    if not line.relation:
        return rf"{left} &\quad {note}"
    relation = r"\mathrel{+}=" if line.relation == "+=" else "="
    equation = f"{left} &{relation} {as_latex(line.right)}"
    return rf"{equation} && \scriptstyle {note}" if line.note else equation
