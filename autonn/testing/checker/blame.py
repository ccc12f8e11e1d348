"""From a fault in one op or in the whole function, to a message that says where it is."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from autonn.core.backward import backpropagate
from autonn.core.node import Node
from autonn.core.rules import operand_gradient as share
from autonn.testing.checker.examine import Outcome
from autonn.testing.checker.kinks import KinkFault, beside
from autonn.testing.checker.search import Line, Measurement, for_one_output
from autonn.testing.checker.subject import Layout, Subject, finite, gradient_of, tracked_positions
from autonn.testing.slopes import EPSILON


class Names(NamedTuple):
    """What a subject's arrays are called in messages."""

    inputs: Sequence[str]
    outputs: Sequence[str]

    def element(self, subject: Subject, element: int) -> str:
        return _place(self.inputs, subject.inputs, element)


def output_names(count: int) -> list[str]:
    return ["the output"] if count == 1 else [f"output {i}" for i in range(count)]


def consequence(subject: Subject, node: Node, local: Outcome) -> Measurement | None:
    """The function's slope where an op's fault matters most, or None if it is shown not to.

    A rule may be right only for, say, symmetric matrices, and be given no others.
    """
    fault: Any = local.fault
    gap, is_at_kink = np.zeros(local.subject.point.size), isinstance(fault, KinkFault)
    arriving = local.subject.pull(np.ravel(subject.pullback.arrived[node]) * local.subject.is_used)
    line = Line(local.subject, arriving, fault.element)
    gap[fault.element] = 1 if is_at_kink else line.measure().gap
    which = local.subject.inputs.locate(fault.element)[0]
    source: Any = node.sources[tracked_positions(node)[which]]
    arrived = dict(backpropagate(source, local.subject.inputs.split(gap)[which]))
    effects = np.abs(finite(gradient_of(subject.pullback.variables, arrived)))
    found = Line(subject, subject.pullback, effects.argmax()).measure()
    is_harmless = not effects.any() or (not found.disagrees and found.bound < effects.max() / 10)
    return None if is_harmless and not is_at_kink else found


def twins(subject: Subject) -> dict[Node, Node]:
    """For each op of the graph, the same op at a point nearby, which shows what is constant."""
    here = subject.pullback.arrived
    there = [node for side in beside(subject)[:1] for node in side.pullback.arrived]

    def form(node: Node) -> Any:
        return node.op and (node.op.name, [np.shape(operand) for operand in node.inputs])

    return {a: b for a, b in zip(here, there, strict=False) if a.op and form(a) == form(b)}


def describe(found: Measurement, names: Names) -> str:
    """Both values of one slope, for a single output if the fault shows in one."""
    single, output = for_one_output(found)
    if single.disagrees or not found.disagrees:
        found, what = single, f"The slope of {_place(names.outputs, found.subject.outputs, output)}"
    else:
        what = "With a gradient g other than 1 for the output, the gradient"
    return (
        f"{what} for {names.element(found.subject, found.element)} is {found.analytic:.7g} "
        f"by backward, and {found.numerical:.7g} ± {found.error:.0e} by finite differences."
    )


def describe_rule(node: Any, local: Outcome) -> str:
    subject, fault, positions = local.subject, local.fault, tracked_positions(node)
    names = Names([f"operand {i}" for i in positions], ["its output"])
    assert fault
    element = fault.element
    position = positions[subject.inputs.locate(element)[0]]
    if isinstance(fault, KinkFault):
        moved = names.element(subject, element) if fault.is_alone else "all operands together"
        return (
            f"The rule of {node.op.name} is wrong at this very point. It gives "
            f"{_place(names.outputs, subject.outputs, fault.output)} a slope of "
            f"{fault.analytic:.7g} for {moved}, but the one-sided slopes are {fault.left:.7g} "
            f"and {fault.right:.7g}."
        )
    problem = "is wrong" if node.op.vjps[position] else "is None, but the output depends on it"
    return (
        f"The rule of {node.op.name} for operand {position} {problem}. On its own, where that "
        f"operand is {subject.point[element]:.7g}:\n  {describe(fault, names)}"
    )


def describe_non_finite(subject: Subject) -> str:
    """Names the last op on the way back that turned a finite gradient into NaN or inf."""
    arrived, culprit = subject.pullback.arrived, ""
    for node, gradient in arrived.items():
        for position in tracked_positions(node):
            op, source = node.op, node.sources[position]
            if op and op.vjps[position] and source and not np.isfinite(arrived[source]).all():
                spoils = not np.isfinite(share(node, position, finite(gradient))).all()
                if spoils and np.isfinite(gradient).all():
                    culprit = f"It comes from the rule of {op.name} for operand {position}."
    return culprit or "It comes from adding up gradients that are each finite."


def find_cut(subject: Subject) -> str | None:
    """Names an operand that changes with the inputs, although the graph holds it as a constant."""
    pairs: Any = twins(subject).items()
    for node, twin in pairs:
        tracked = tracked_positions(node)
        # A constant may take the rounding off a result, as in corrcoef, and so change that much.
        rounding = 4 * EPSILON * min(np.abs(finite(node.value)).max(initial=0), 1)
        for position, (a, b) in enumerate(zip(node.inputs, twin.inputs, strict=True)):
            is_constant = position not in tracked and np.result_type(a).kind == "f"
            if is_constant and not np.allclose(a, b, 0, rounding, equal_nan=True):
                return f"Operand {position} of {node.op.name} depends on the inputs, off the graph."
    return None


def _place(names: Sequence[str], layout: Layout, element: int) -> str:
    which, index = layout.locate(element)
    return f"{names[which]} at index {index}" if index else names[which]
