"""All that the numbers say about one subject, be it a whole function or a single op."""

from dataclasses import dataclass, field

import numpy as np

from autonn.core.op import Op
from autonn.core.types import Array
from autonn.testing.checker.kinks import (
    KinkFault,
    beside,
    is_hidden_kink,
    judge_kinks,
    search_between_kinks,
    survey,
)
from autonn.testing.checker.search import LIKE_ZERO, Measurement, Search, for_one_output
from autonn.testing.checker.subject import Subject, finite
from autonn.testing.foreign.op import Foreign
from autonn.transforms.loop_op import scan_op
from autonn.transforms.recompute import remat_op

CONTAINERS = (remat_op, scan_op)  # ops that stand for a part of the user's function
WIDE_RANGE = 1e4  # between outputs, beyond which the large ones could drown the small


@dataclass
class Outcome:
    subject: Subject  # at the point that was searched, which is beside the given one at a kink
    fault: Measurement | KinkFault | None
    is_faint: Array  # elements that agree, as far as can be told beside the larger ones
    is_undecided: Array
    doubt: float  # how wrong the slope of an undecided element can be, at most
    kinks: int = 0
    kinked_outputs: Array = field(default_factory=lambda: np.zeros(0, int))
    has_jump: bool = False


def examine(subject: Subject, op: Op | None = None, has_kink_inside: bool = False) -> Outcome:
    """Search for a fault. At a kink, search on both sides of it, and then at the point.

    With `op`, the subject is that op alone.
    """
    kinks, has_jump, sizes = survey(subject)
    if not (kinks.size or has_kink_inside):
        outcome = _search(subject, sizes)
        outcome.has_jump = has_jump
        if not (isinstance(outcome.fault, Measurement) and is_hidden_kink(outcome.fault)):
            return outcome
    sides = beside(subject)
    if not sides:
        return _search(subject, sizes)
    first, second = (_search(side, survey(side).sizes) for side in sides)
    outcome = second if second.fault and not first.fault else first
    outcome.kinks, outcome.kinked_outputs = kinks.size or int(not has_kink_inside), kinks
    if has_jump:
        outcome.has_jump, outcome.is_undecided = True, np.ones(subject.point.size, bool)
    if outcome.fault:
        return outcome
    if op and op not in CONTAINERS:
        outcome.fault = judge_kinks(subject, kinks, sides, is_network=isinstance(op, Foreign))
    if not (outcome.fault or has_jump):
        outcome.fault = search_between_kinks(subject, kinks)
    if outcome.fault:
        outcome.subject = subject
    return outcome


def is_saturated(outcome: Outcome) -> bool:
    """Whether an op is undecided only because it has gone flat, as tanh has at 15.

    Its rule agrees with the few digits that show. Smaller operands must supply the others.
    """
    subject = outcome.subject
    largest = np.abs(finite(subject.point)).max()
    if outcome.has_jump or outcome.doubt > LIKE_ZERO or largest <= 1:
        return False
    milder = examine(subject.at(subject.point / largest))
    is_defined = np.array_equal(milder.subject.is_used, subject.is_used)
    return is_defined and not (milder.fault or milder.is_undecided.any())


def _search(subject: Subject, sizes: Array) -> Outcome:
    plain = Search(subject, subject.pullback, np.ones(subject.point.size))
    fault, is_settled, is_negligible = plain.fault, plain.is_settled, plain.is_negligible
    largest = sizes.max(initial=0)
    sizes = np.where(sizes > 0, np.maximum(sizes, 1e-100 * largest), largest)
    is_in_doubt = np.any(largest > WIDE_RANGE * sizes) or not np.all(is_settled | is_negligible)
    if largest and is_in_doubt and not fault:
        # Again in relative terms: every input moves, and every output counts, by its own size.
        pullback = subject.pull(subject.pullback.weights * (largest / sizes))
        scales = np.abs(finite(subject.point))
        relative = Search(subject, pullback, np.where(scales > 0, scales, 1.0))
        # A faint output may be mere noise, which the others then conceal. Alone, it cannot be.
        single = relative.fault and for_one_output(relative.fault)[0]
        fault = single if single and single.disagrees else None
        is_settled = is_settled | (relative.is_settled & np.isfinite(pullback.gradient))
    is_faint = ~is_settled & is_negligible & (plain.sizes > 0)
    is_undecided = ~(is_settled | is_negligible)
    return Outcome(
        subject, fault, is_faint, is_undecided, plain.bounds[is_undecided].max(initial=0)
    )
