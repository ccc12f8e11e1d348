"""The gradient checker's verdict: from each op on its own, and from the function as a whole.

The whole function shows what no op can, such as a graph that was cut. Single ops show what rounding
hides in the whole, as in a deep or saturated network, and they show whose rule is wrong.
"""

import functools
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from autonn.core.helpers import norm
from autonn.core.node import Node
from autonn.core.op import Op
from autonn.core.types import Array
from autonn.testing.checker import blame
from autonn.testing.checker.blame import Names
from autonn.testing.checker.crashes import describe_error
from autonn.testing.checker.examine import CONTAINERS, Outcome, examine, is_saturated
from autonn.testing.checker.search import Line, Measurement
from autonn.testing.checker.subject import Subject, joined, op_subject, tracked_positions
from autonn.testing.slopes import EPSILON
from autonn.testing.verdict import (
    VERDICTS,
    BrokenRule,
    GradientMismatch,
    Inconclusive,
    NotFiniteAtKink,
)


class Passed(NamedTuple):
    whole: Outcome
    kinks: Counter[str]  # by op


@dataclass
class _Ops:
    kinks: Counter[str] = field(default_factory=Counter)
    kinked_outputs: dict[Node, Array] = field(default_factory=dict)
    unclear: str | None = None  # an op that the numbers cannot decide
    excused: str | None = None  # one whose rule is wrong only where that seems not to matter


def check_orders(subject: Subject, names: Names, order: int, is_quick: bool) -> list[Passed]:
    """Each order's derivative is checked as the gradient of the backward pass before it."""
    passed = [check(subject, names, is_quick)]
    for current in range(2, order + 1):
        try:
            subject = passed[-1].whole.subject.gradient_subject()
        except VERDICTS:
            raise
        except Exception as error:
            words = f"The rules cannot be differentiated. They fail with {describe_error(error)}"
            raise BrokenRule(words) from error
        names = Names(
            [*names.inputs, f"the gradient g of order {current - 1}"],
            [f"the gradient of {name}" for name in names.inputs],
        )
        try:
            passed.append(check(subject, names, is_quick))
        except GradientMismatch as error:
            first = passed[0].whole.subject
            raise type(error)(
                f"A derivative of order {current} is wrong. {error}{_culprit(first, current)}"
            ) from None
    return passed


def check(subject: Subject, names: Names, is_quick: bool) -> Passed:
    """With `is_quick`, ops are examined only if the whole function leaves a question."""
    _require_finite(subject, names)
    is_held = (subject.inputs.largest(1.0 * subject.can_move) == 0) & np.isfinite(subject.point)
    if is_quick and not is_held.any():
        whole = examine(subject)
        if not (whole.fault or whole.kinks or whole.is_undecided.any()):
            return Passed(whole, Counter())
    ops = _examine_ops(subject, names)
    whole = examine(subject, has_kink_inside=bool(ops.kinks))
    if isinstance(whole.fault, Measurement):
        if whole.subject is not subject:
            _examine_ops(whole.subject, names)  # beside a kink, other ops come into play
        raise GradientMismatch(
            f"{blame.describe(whole.fault, names)}\n{_cause_in_whole(subject, whole, ops)}"
        )
    if is_held.any() and (ops.unclear or (is_held.all() and not subject.ops())):
        raise Inconclusive(
            f"f refuses values near {names.element(subject, is_held.argmax())}, and its ops alone "
            "cannot decide. Move it off the edge of its domain, or hold it constant inside f."
        )
    if whole.is_undecided.any():
        _require_ops_to_decide(whole, ops.unclear, names)
    return Passed(whole, ops.kinks or +Counter(f=whole.kinks))


def _cause_in_whole(subject: Subject, whole: Outcome, ops: _Ops) -> str:
    """Why the function's gradient is wrong, although no op's rule has been shown to be."""
    cut = blame.find_cut(subject)
    if whole.fault and whole.subject is subject and not cut:
        cancelling = blame.find_cancelling(subject, whole.fault.element, ops.kinked_outputs)
        if cancelling:
            return cancelling
    cause = cut or "No op's rule is shown to be at fault."
    cause += " Look for .detach(), .numpy(), .item() or no_grad(), or a branch on this value."
    if suspect := ops.excused or ops.unclear:
        cause += f" Or the rule of {suspect} is to blame: alone, it did not pass."
    return cause


def _examine_ops(subject: Subject, names: Names) -> _Ops:
    """Examine each op alone, and raise at one whose rule spoils the gradient."""
    ops, twins = _Ops(), functools.cache(lambda: blame.twins(subject))
    for op, node, gradient in subject.ops():
        try:
            alone = op_subject(op, node, gradient)
            local = examine(alone, op)
            is_clear = not local.is_undecided.any() or is_saturated(local)
        except (TypeError, ValueError, BrokenRule):  # a rule may refuse a g that f never sends it
            ops.unclear = op.name
            continue
        found = blame.consequence(subject, node, local)
        if local.fault and not found:
            ops.excused = op.name
        if local.fault and not found and node in twins():
            # Perhaps that element is constant here, as a dead unit is. Look among the others.
            nearby = joined([twins()[node].inputs[i] for i in tracked_positions(node)])
            local = examine(alone.holding(alone.point == nearby), op)
            found = blame.consequence(subject, node, local)
        if found:
            raise GradientMismatch(
                f"{blame.describe(found, names)}\n{_describe_innermost(op, node, gradient, local)}"
            )
        if local.kinks:
            ops.kinks[op.name] += local.kinks
            ops.kinked_outputs[node] = local.kinked_outputs
        if not is_clear:
            ops.unclear = op.name
    return ops


def _describe_innermost(op: Op, node: Node, gradient: Array, local: Outcome) -> str:
    if op not in CONTAINERS:
        return blame.describe_rule(op, node, local)
    for inner in op_subject(op, node, gradient, is_opened=True).ops():
        if (outcome := examine(op_subject(*inner), inner[0])).fault:
            return _describe_innermost(*inner, outcome)
    return f"That is inside {op.name}, where no op alone is at fault. Check f without it."


def _culprit(subject: Subject, order: int) -> str:
    """Names an op whose rule gives the right values, but has the wrong derivative itself."""
    for op, node, gradient in subject.ops():
        local = op_subject(op, node, gradient)
        for _ in range(order - 1):
            local = local.gradient_subject()
        if examine(local).fault or not np.isfinite(local.pullback.gradient).all():
            return f"\nThat is inside the rules of {op.name}, which must be differentiable."
    return ""


def _require_finite(subject: Subject, names: Names) -> None:
    if not np.isfinite(subject.value).all():
        raise Inconclusive("The output holds NaN or inf, so it has no slope. Check other inputs.")
    if subject.change(-0.0).any():  # which leaves even the sign of a zero as it is
        raise Inconclusive(
            "f gives different results for the same inputs. Draw random numbers with an.rand or "
            "an.randn, or seed the generator inside f."
        )
    gradient = subject.pullback.gradient
    bad = np.flatnonzero(~np.isfinite(gradient) & subject.can_move)
    for element in subject.generator.permutation(bad)[:8]:
        line = Line(subject, subject.pullback, element)
        sides = line.one_sided(-1), line.one_sided(1)
        if all(side.errors < 1e-3 * max(abs(side.values), 1) for side in sides):
            # The slopes are for a weighted sum. Of a single output, they can be given as they are.
            weight = subject.pullback.weights[0] if subject.value.size == 1 else 1
            left, right = (side.values / weight + 0.0 for side in sides)
            is_kink = abs(left - right) > 1e-2 * max(abs(left), abs(right), 1e-3)
            raise (NotFiniteAtKink if is_kink else GradientMismatch)(
                f"The gradient for {names.element(subject, element)} is "
                f"{gradient[element] / weight}, but finite differences give {left:.6g} on the left "
                f"and {right:.6g} on the right.\n{blame.describe_non_finite(subject)}"
            )
    if bad.size:
        raise Inconclusive(
            f"The gradient for {names.element(subject, bad[0])} is {gradient[bad[0]]}, and finite "
            f"differences find no finite slope either. {blame.describe_non_finite(subject)} "
            "Check at a point inside the function's domain."
        )


def _require_ops_to_decide(whole: Outcome, unclear: str | None, names: Names) -> None:
    """Right rules make a right gradient, provided that the graph is the whole story."""
    subject, pullback = whole.subject, whole.subject.pullback
    parts = zip(pullback.variables, subject.inputs.slices, strict=True)
    unseen = [node for node, part in parts if node.value.size and whole.is_undecided[part].all()]
    # How much the output changes with the last digit of the inputs.
    sensitivity = EPSILON * norm(np.nan_to_num(pullback.gradient * subject.point))
    if (whole.has_jump or unclear) and sensitivity > 1e-9 * max(norm(subject.value), 1):
        reason = f"f is ill-conditioned here: rounding the inputs moves it by {sensitivity:.0e}"
    elif whole.has_jump:
        reason = "f jumps here, or is too rough to have a slope"
    elif unclear:
        reason = f"{unclear} rounds its slope away, or its domain ends here"
    elif unseen and (not pullback.arrived.keys() >= set(unseen) or blame.find_cut(subject)):
        reason = "rounding hides the slope, and a part of f is off the graph"
    else:
        return
    found = Line(subject, pullback, whole.is_undecided.argmax()).measure()
    raise Inconclusive(
        f"The numbers cannot decide {whole.is_undecided.sum():,} of {subject.point.size:,} "
        f"elements: {reason}. Check other inputs.\n{blame.describe(found, names)}"
    )
