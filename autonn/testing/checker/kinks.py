"""Points where a function has no single slope, as relu has none at 0."""

from typing import NamedTuple

import numpy as np

from autonn.core.types import Array
from autonn.testing.checker.search import RULE_ROUNDING, SAFETY, Line, Measurement, Search, narrow
from autonn.testing.checker.subject import Pullback, Subject, finite

TINY_STEP = 1e-8  # of an array's largest element
TINIEST_STEP = 2e-15  # a few times its last digit
NUDGE = 1e-3  # of an element: far enough from a kink for steps to fit between
MOST_JUDGED = 16  # kinks of one op


class Surroundings(NamedTuple):
    kinks: Array  # the outputs that have one
    has_jump: bool
    sizes: Array  # of each output, or of its changes if it happens to be near 0


class KinkFault(NamedTuple):
    """A rule whose slope is not between the op's slopes on the two sides."""

    output: int
    element: int
    is_alone: bool  # or else all elements moved together with it
    analytic: float
    left: float
    right: float


def survey(subject: Subject) -> Surroundings:
    """Seen closely, a curve straightens, but a kink keeps its angle and a jump its height."""
    direction = subject.random(subject.point.size) * _reach(subject)
    (bend, move), (wider_bend, wider_move) = (
        ((up + down) / step, np.abs(up) + np.abs(down))
        for step in (TINY_STEP, 3.7 * TINY_STEP)
        for up, down in [[subject.change(side * step * direction) for side in (1, -1)]]
    )
    noise = 100 * subject.pullback.noise
    is_kink = (np.abs(bend) * TINY_STEP > noise) & (np.abs(wider_bend - bend) < 0.03 * np.abs(bend))
    is_jump = (move > 10 * noise) & (move > 0.7 * wider_move)
    if is_jump.any():  # or a slope so steep that only the last digits show it
        least_move = sum(np.abs(subject.change(s * TINIEST_STEP * direction)) for s in (1, -1))
        is_jump &= least_move > 0.1 * move
    sizes = np.nan_to_num(np.abs(finite(subject.value)) + finite(move) / TINY_STEP)
    return Surroundings(np.flatnonzero(is_kink), bool(is_jump.any()), sizes)


def beside(subject: Subject) -> list[Subject]:
    """The subject at two points nearby, on opposite sides, where there are no ties or zeros.

    The list is empty if the function ends before those.
    """
    sizes = np.abs(finite(subject.point))
    shift = NUDGE * subject.random(sizes.size) * np.where(sizes > 0, sizes, _reach(subject))
    try:
        return [subject.at(subject.point + side * shift * subject.can_move) for side in (1, -1)]
    except Exception:
        return []


def search_between_kinks(subject: Subject, kinks: Array) -> Measurement | None:
    """Look for a fault at the very point, among the slopes that are the same all around it.

    A kink excuses nothing else: no other input or output, and no kinks that cancel each other.
    """
    pullbacks = [subject.pullback]
    if 0 < kinks.size < subject.value.size:
        weights = subject.pullback.weights.copy()
        weights[kinks] = 0
        pullbacks.append(subject.pull(weights))
    for pullback in pullbacks:
        nearby = _gradients_nearby(subject, pullback.weights, directions=4)
        sizes = np.maximum(np.abs(nearby).max(axis=0), np.abs(pullback.gradient))
        has_kink = ~(np.ptp(nearby, axis=0) <= 1e-3 * sizes)
        for _ in range(4):
            fault = Search(subject.holding(has_kink), pullback, np.ones(sizes.size)).fault
            if not fault:
                break
            fault = fault._replace(subject=subject)
            if not is_hidden_kink(fault):
                return fault
            has_kink[fault.element] = True
    return None


def judge_kinks(
    subject: Subject, kinks: Array, sides: list[Subject], is_network: bool
) -> KinkFault | None:
    """At a kink, a rule may give any slope between those on the two sides.

    An op that may be a whole network gets more room, since each of its relus picks its own side.
    """
    suspect, its_output = _most_suspect(subject, sides)
    for output in dict.fromkeys([its_output, *subject.generator.permutation(kinks)[:MOST_JUDGED]]):
        row = subject.pull(1.0 * (np.arange(subject.value.size) == output))
        movable = np.flatnonzero(subject.can_move & np.isfinite(row.gradient))
        if not movable.size:
            continue
        steepest = _steepest(subject, row, movable)
        singles = {steepest, suspect} if output == its_output and suspect in movable else {steepest}
        groups = [np.array([single]) for single in singles]
        # The elements of a tie must also move together: each may get a part, but not the whole.
        for elements in [*groups, movable]:
            line = Line(subject, row, elements)
            left, right = line.one_sided(-1), line.one_sided(1)
            middle, half = (right.values + left.values) / 2, abs(right.values - left.values) / 2
            slack = SAFETY * (left.errors + right.errors)
            slack += RULE_ROUNDING * np.abs(row.gradient[elements]).sum()
            gap = abs(line.analytic - middle) - half
            if gap > slack and not _is_a_slope_nearby(line, gap, is_network):
                slopes = line.analytic, left.values, right.values
                is_alone = elements is not movable
                return KinkFault(output, elements[0] if is_alone else steepest, is_alone, *slopes)
    return None


def is_hidden_kink(fault: Measurement) -> bool:
    """Whether a kink explains a fault. That of a median of three equal numbers has no bend."""
    return _is_a_slope_nearby(Line(fault.subject, fault.pullback, fault.element), fault.gap)


def _most_suspect(subject: Subject, sides: list[Subject]) -> tuple[int, int]:
    """The element whose gradient is furthest outside those on the two sides, and its output.

    It need not be on a kink: a rule that is wrong at just this point is right on both sides.
    """
    here, nearby = subject.pullback.gradient, [side.pullback.gradient for side in sides]
    outside = finite(np.abs(here - np.clip(here, np.min(nearby, 0), np.max(nearby, 0))))
    element = int(outside.argmax())
    shift = TINY_STEP * _reach(subject) * (np.arange(here.size) == element)
    moves = np.abs(subject.change(shift)) + np.abs(subject.change(-shift))
    return element, int(np.where(subject.is_used, finite(moves), -1).argmax())


def _steepest(subject: Subject, row: Pullback, elements: Array) -> int:
    """The element that the rule favours, or failing that, one that moves the output."""
    if row.gradient[elements].any():
        return int(elements[np.abs(row.gradient[elements]).argmax()])
    steps = TINY_STEP * _reach(subject)[elements]

    def movement(part: Array) -> float:
        line = Line(subject, row, elements[part], steps[part])
        return abs(line.rise(1)) + abs(line.rise(-1))

    return int(elements[narrow(len(elements), movement)])


def _is_a_slope_nearby(line: Line, gap: float, is_network: bool = False) -> bool:
    """Whether the rules' slopes jump by about `gap` around here, and span the one that they give.

    A kink that is neither convex nor concave has slopes that no one line shows.
    """
    nearby = _gradients_nearby(line.subject, line.pullback.weights, directions=16)
    slopes = nearby[:, line.elements].sum(axis=1)
    low, high = slopes.min(), slopes.max()
    if is_network:  # any slope of about their size will do
        return bool(high - low > 1e-3 * gap and gap <= 3 * max(abs(low), abs(high)))
    return bool(high - low > gap / 2 and low - 1e-3 * gap <= line.analytic <= high + 1e-3 * gap)


def _gradients_nearby(subject: Subject, weights: Array, directions: int) -> Array:
    """The rules' gradient a tiny step away, on both sides in each direction. A row for each."""
    count = subject.point.size
    # A ramp breaks ties as a stable sort does.
    shifts = [np.linspace(1, 2, count), *(subject.random(count) for _ in range(directions - 1))]
    points = (subject.point + s * TINY_STEP * _reach(subject) * x for x in shifts for s in (1, -1))
    try:
        return np.array([subject.pull(weights, point).gradient for point in points])
    except Exception:  # the function ends here, as in `Subject.change`
        return np.full((1, count), np.nan)


def moves_with(subject: Subject, element: int) -> list[Pullback]:
    """The graph with one element a tiny step up, and down."""
    shift = TINY_STEP * _reach(subject) * (np.arange(subject.point.size) == element)
    return [subject.pull(subject.pullback.weights, subject.point + s * shift) for s in (1, -1)]


def _reach(subject: Subject) -> Array:
    largest = subject.inputs.largest(subject.point)
    return np.where(largest > 0, largest, 1.0) * subject.can_move
