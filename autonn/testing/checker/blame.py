"""From a fault in one op or in the whole function, to a message that says where it is."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from autonn.core.backward import backpropagate
from autonn.core.node import Node
from autonn.core.op import Op
from autonn.core.rules import operand_gradient
from autonn.core.trees import leaves
from autonn.core.types import Array
from autonn.testing.checker.causes import likely_cause
from autonn.testing.checker.examine import Outcome
from autonn.testing.checker.kinks import KinkFault, beside, moves_with
from autonn.testing.checker.search import Line, Measurement, for_one_output
from autonn.testing.checker.subject import Subject, finite, gradient_of, joined, tracked_positions
from autonn.testing.slopes import EPSILON


class Names(NamedTuple):
    """What a subject's arrays are called in messages."""

    inputs: Sequence[str]
    outputs: Sequence[str]

    def element(self, subject: Subject, element: int) -> str:
        return subject.inputs.describe(element, self.inputs)


def output_names(count: int) -> list[str]:
    return ["the output"] if count == 1 else [f"output {i}" for i in range(count)]


def consequence(subject: Subject, node: Node, local: Outcome) -> Measurement | None:
    """The function's slope where an op's fault matters most, or None if it is shown not to.

    A rule may be right only for, say, symmetric matrices, and be given no others.
    """
    fault, op = local.fault, local.subject
    if not fault:
        return None
    gap, is_at_kink = np.zeros(op.point.size), isinstance(fault, KinkFault)
    arriving = op.pull(joined(leaves(subject.pullback.arrived[node])) * op.is_used)
    gap[fault.element] = 1 if is_at_kink else Line(op, arriving, fault.element).measure().gap
    which = op.inputs.which(fault.element)
    source = node.sources[tracked_positions(node)[which]]
    assert source
    arrived = dict(backpropagate(source, op.inputs.split(gap)[which]))
    effects = np.abs(finite(gradient_of(subject.pullback.variables, arrived)))
    found = Line(subject, subject.pullback, effects.argmax()).measure()
    is_harmless = not effects.any() or (not found.disagrees and found.bound < effects.max() / 10)
    return None if is_harmless and not is_at_kink else found


def twins(subject: Subject) -> dict[Node, Node]:
    """For each op of the graph, the same op at a point nearby, which shows what is constant."""
    there = [node for side in beside(subject)[:1] for node in side.pullback.arrived]
    return _paired(subject.pullback.arrived, there)


def _paired(here: Iterable[Node], there: Iterable[Node]) -> dict[Node, Node]:
    def form(node: Node) -> object:
        return node.op and (node.op.name, list(map(np.shape, leaves(node.inputs))))

    return {a: b for a, b in zip(here, there, strict=False) if a.op and form(a) == form(b)}


def describe(found: Measurement, names: Names) -> str:
    """Both values of one slope, for a single output if the fault shows in one."""
    single, output = for_one_output(found)
    if single.disagrees or not found.disagrees:
        found, what = (
            single,
            f"The slope of {found.subject.outputs.describe(output, names.outputs)}",
        )
    else:
        what = "With a gradient g other than 1 for the output, the gradient"
    return (
        f"{what} for {names.element(found.subject, found.element)} is {found.analytic:.7g} "
        f"by backward, and {found.numerical:.7g} ± {found.error:.0e} by finite differences."
    )


def describe_rule(op: Op, node: Node, local: Outcome) -> str:
    subject, fault, positions = local.subject, local.fault, tracked_positions(node)
    outputs = [name.replace("the", "its") for name in output_names(len(subject.outputs.shapes))]
    names = Names([f"operand {i}" for i in positions], outputs)
    assert fault
    element = fault.element
    if isinstance(fault, KinkFault):
        moved = names.element(subject, element) if fault.is_alone else "all operands together"
        return (
            f"The rule of {op.name} is wrong at this very point. It gives "
            f"{subject.outputs.describe(fault.output, names.outputs)} a slope of "
            f"{fault.analytic:.7g} for {moved}, but the one-sided slopes are {fault.left:.7g} "
            f"and {fault.right:.7g}."
        )
    which = subject.inputs.which(element)
    rule = op.rules[positions[which]]
    problem = "is wrong" if rule else "is None, but the output depends on it"
    cause = likely_cause(subject, which) if rule else None
    return (
        f"The rule of {op.name} for operand {positions[which]} {problem}. On its own, where that "
        f"operand is {subject.point[element]:.7g}:\n  {describe(fault, names)}"
        + (f"\nLikely cause: {cause}" if cause else "")
    )


def describe_non_finite(subject: Subject) -> str:
    """Names the last op on the way back that turned a finite gradient into NaN or inf."""
    arrived, culprit = subject.pullback.arrived, ""
    for op, node, gradient in subject.ops():
        for position in tracked_positions(node) if np.isfinite(gradient).all() else ():
            source = node.sources[position]
            is_spoilt = op.rules[position] and source and not np.isfinite(arrived[source]).all()
            if is_spoilt and not np.isfinite(operand_gradient(node, position, arrived[node])).all():
                culprit = f"It comes from the rule of {op.name} for operand {position}."
    return culprit or "It comes from adding up gradients that are each finite."


def find_cancelling(subject: Subject, element: int, kinks: Mapping[Node, Array]) -> str | None:
    """Names the ops that `element` moves across a kink. `kinks` has each op's kinked outputs."""
    names = {}
    for moved in moves_with(subject, element) if kinks else ():
        for node, twin in reversed(_paired(subject.pullback.arrived, moved.arrived).items()):
            before, after = (joined(leaves(each.value)) for each in (node, twin))
            if node.op and node in kinks and np.any((before != after)[kinks[node]]):
                names[node.op.name] = True
    if not names:
        return None
    return (
        f"f has a slope here, because the kinks of {' and '.join(sorted(names))} cancel. But each "
        "rule picks a slope for its own kink, and those do not add up to it. Write this part of f "
        "without kinks, such as with softplus or logaddexp, or with one np.where."
    )


def find_cut(subject: Subject) -> str | None:
    """Names an operand that changes with the inputs, although the graph holds it as a constant."""
    for node, twin in twins(subject).items():
        tracked = tracked_positions(node)
        for position, (a, b) in enumerate(zip(node.inputs, twin.inputs, strict=True)):
            if position in tracked or np.asarray(a).dtype.kind not in "fc":
                continue
            # A constant may take the rounding off a result, as in corrcoef, and change that much.
            size = np.abs(finite(joined(leaves(node.value)))).max(initial=0)
            if node.op and not np.allclose(a, b, 0, 4 * EPSILON * min(size, 1), equal_nan=True):
                return f"Operand {position} of {node.op.name} depends on the inputs, off the graph."
    return None
