"""Comparing a gradient with finite differences, many elements at a time.

Moving a group of elements in a random direction measures the sum of their slopes. If the gradient
predicts that sum, no element of it can be wrong by much more than the sum's error. That settles
the large elements, and the faint ones get another direction to themselves. If it does not,
halving the group leads to an element at fault.
"""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from autonn.core.helpers import norm
from autonn.core.trees import leaves
from autonn.core.types import Array
from autonn.testing.checker.subject import Pullback, Subject, finite
from autonn.testing.slopes import (
    EPSILON,
    Difference,
    Estimate,
    at_zero,
    best_slope,
    fitted_slope,
    stair_height,
)

SINGLE_EPSILON = float(np.finfo(np.float32).eps)
SAFETY = 10  # times the error of a difference, which is an estimate and not a bound
RULE_ROUNDING = 1e-6  # of an element: a rule may hold a constant in single precision
SETTLED = 1e-4  # of an element: when it is known this well, it needs no further look
NEGLIGIBLE = 1e-6  # of the largest element of the same array
LIKE_ZERO = 1e-9  # of the largest element of all, or of the weights
# At which to look for rounding. A saturated value's last stairs show only in a narrow range.
STAIR_SPACINGS = (0.1, 0.05, 0.02, 0.01, 5e-3, 2e-3, 1e-3, 1e-5, 1e-7, 1e-9, 1e-11)


class Measurement(NamedTuple):
    """One slope, by the rules and by finite differences."""

    subject: Subject
    pullback: Pullback
    element: int  # the one that moved, or the first of them
    analytic: float
    numerical: float
    error: float
    step: float

    @property
    def gap(self) -> float:
        return abs(self.analytic - self.numerical)

    @property
    def disagrees(self) -> bool:
        return self.gap > SAFETY * self.error + RULE_ROUNDING * abs(self.analytic) + 1e-300

    @property
    def bound(self) -> float:
        """How wrong the rules' slope can be, at most."""
        return self.gap + 2 * self.error


class Line:
    """The weighted sum of a subject's outputs, while some elements move in one direction."""

    def __init__(
        self,
        subject: Subject,
        pullback: Pullback,
        elements: Array | int | np.intp,
        direction: Array | float = 1.0,
    ) -> None:
        self.subject, self.pullback = subject, pullback
        self.elements, self.direction = np.atleast_1d(elements), np.zeros(subject.point.size)
        self.direction[elements] = direction
        self.analytic = float(np.sum(pullback.gradient[elements] * direction))
        self.sizes = np.abs(subject.point[self.elements] / direction)
        self.steepness: dict[float, float] = {}  # of the gentler side, for each step
        self._rises = {0.0: 0.0}

    def rise(self, step: float) -> float:
        if step not in self._rises:
            # Subtract first and sum afterwards, so that outputs that stay put add no noise.
            change = self.subject.change(step * self.direction)
            self._rises[step] = float(self.pullback.weights @ change)
        return self._rises[step]

    def central(self, step: float) -> Difference:
        right, left = self.rise(step) / step, -self.rise(-step) / step
        self.steepness[step] = min(abs(right), abs(left))
        # Where no output moves at all, their roundings do not add up.
        noise = self.pullback.noise if right or left else self.pullback.grain
        rounding = noise / step + EPSILON * (abs(right) + abs(left))
        return Difference((right + left) / 2, rounding, (right - left) / 2)

    def one_sided(self, side: int) -> Estimate:
        """The slope on the right (1) or on the left (−1)."""

        def at(step: float) -> Difference:
            return Difference(self.rise(side * step) / (side * step), self.pullback.noise / step)

        return best_slope(at, self.sizes, lambda e: e.errors < 1e-6 * abs(e.values), order=1)[0]

    def measure(self, wanted_error: float | None = None) -> Measurement:
        """With the usual step if that agrees to `wanted_error`, and else with the best one."""
        weights = np.abs(self.pullback.weights)
        # An op may round to float32 inside, or lose a small number by adding it to 1.
        resolution = 1e-6 * norm(finite(weights * self.subject.value))
        resolution += 4 * EPSILON * weights.max(initial=0)

        def is_enough(estimate: Estimate) -> bool:
            return abs(estimate.values - self.analytic) <= 2 * estimate.errors < (wanted_error or 0)

        shortcut = None if wanted_error is None else is_enough
        (slope, error), step = best_slope(
            self.central, self.sizes, shortcut, 2, resolution, expects_slope=self.analytic != 0
        )
        if (gap := abs(slope - self.analytic)) > SAFETY * error:
            noise = self._hidden_rounding(step, gap)
            if noise > 2 * self.pullback.noise:
                self.pullback = self.pullback._replace(noise=noise, grain=noise)
                return self.measure(wanted_error)
        if slope == 0:  # rounding may have swallowed just the slope that the rules give
            error += min(abs(self.analytic), resolution / step)
        if self.elements.size == 1 and SETTLED / 10 * abs(slope) < error < abs(slope) / 10:
            slope, error = self._sharpened(Estimate(slope, error), step)
        first = int(self.elements[0])
        found = Measurement(self.subject, self.pullback, first, self.analytic, slope, error, step)
        if found.disagrees and not shortcut:
            found = found._replace(error=error + self._rules_rounding())
        return found

    def _hidden_rounding(self, step: float, gap: float) -> float:
        """The rounding inside an op, if it works in float32 or computes 1 + tanh(x) far out.

        Such a part stands still for a small `step`, whose slope looks exact but is off by `gap`.
        """
        subject, weight = self.subject, norm(self.pullback.weights)
        if subject.works_in_float32:
            return SINGLE_EPSILON * subject.largest * weight
        last_digit = EPSILON * min(np.abs(finite(subject.value)).max(initial=0), 1) * weight
        # Even the longest step might not reach a stair. The last one may be several digits high,
        # as in JAX's tanh, and the factors around it add to its slope.
        if gap < 100 * last_digit:
            return max(last_digit, gap / 4)
        highest = 1000 * EPSILON * subject.largest * weight
        spacings = [x for x in STAIR_SPACINGS if min(step / 100, 1e-3) < x < highest / gap]
        heights = (stair_height([self.rise(n * x) for n in range(-4, 5)]) for x in spacings)
        return next((height for height in heights if 0 < height < highest), 0.0)

    def _sharpened(self, rough: Estimate, step: float) -> Estimate:
        """More digits for a slope that only just shows above rounding, as that of tanh at 12."""
        reaches = step * np.array([5, 20, 80])
        fits = [fitted_slope(self.rise, reach, self.pullback.noise / 2) for reach in reaches]
        credible = [fit for fit in fits if abs(fit.values - rough.values) < 2 * rough.errors]
        return min([rough, *credible], key=lambda estimate: estimate.errors)

    def _rules_rounding(self) -> float:
        """How much the rules' slope varies with the last digits of the point, as in chaos.

        Scaling g a little changes every rounding too, which shows a rule that works in float32.
        """
        subject, weights, slopes = self.subject, self.pullback.weights, []
        for n in range(1, 9):
            point, scale = subject.point * (1 - n * 3 * EPSILON), 1 + n * 3e-7
            try:
                gradient = subject.pull(scale * weights, point).gradient
            except Exception:  # the function ends here, as in `Subject.change`
                return 0.0
            slopes.append(finite(gradient) @ self.direction / scale)
        return float(np.ptp(slopes))


class Search:
    """Looks for a fault in one pullback. Each element moves in proportion to its `scales`."""

    def __init__(self, subject: Subject, pullback: Pullback, scales: Array) -> None:
        self.subject, self.pullback, self.scales = subject, pullback, scales
        self.sizes = np.abs(finite(pullback.gradient))
        can_move = subject.can_move & np.isfinite(pullback.gradient)
        self.bounds = np.where(can_move, np.inf, 0.0)  # how wrong each element can still be
        self.slopes_around = np.zeros(subject.point.size)
        self.fault = self._run()

    @property
    def is_settled(self) -> Array:
        return self.bounds <= SETTLED * self.sizes

    @property
    def is_negligible(self) -> Array:
        """Elements that are not known for themselves, but are too faint to matter."""
        unit = max(self.sizes.max(initial=0), np.abs(self.pullback.weights).max(initial=0))
        is_flat = (100 * self.sizes <= self.bounds) & (self.bounds <= LIKE_ZERO * unit)
        # As cos is at π: the slope is only rounding, beside those a little way off.
        is_level = (self.sizes <= self.bounds) & (self.bounds <= LIKE_ZERO * self.slopes_around)
        is_dwarfed = self.bounds <= NEGLIGIBLE * self.subject.inputs.largest(self.sizes)
        return is_flat | is_level | is_dwarfed

    def _run(self) -> Measurement | None:
        is_open, is_zero = self.bounds > 0, self.sizes == 0
        starts = (np.flatnonzero(is_open & ~is_zero), np.flatnonzero(is_open & is_zero))
        groups = deque(group for group in starts if group.size)
        # A large graph gets few probes. What they leave open, its ops must decide.
        work = sum(x.size + 1000 for node in self.pullback.arrived for x in leaves(node.value))
        for _ in range(int(np.clip(4e6 / (work + 1), 3, 64))):
            if not groups:
                break
            group = groups.popleft()
            if fault := self._probe(group):
                return fault
            rest = group[self.bounds[group] > SETTLED * self.sizes[group]]
            if 0 < len(rest) < len(group):
                groups.append(rest)
            elif len(rest) > 1 and not self.is_negligible[rest].all():
                # Numbers of very different sizes may have no step in common.
                groups += np.array_split(rest[np.argsort(np.abs(self.subject.point[rest]))], 2)
        return None

    def _probe(self, group: Array) -> Measurement | None:
        subject, pullback = self.subject, self.pullback
        direction = subject.random(len(group)) * self.scales[group]
        typical = np.mean(self.sizes[group] * np.abs(direction))
        line = Line(subject, pullback, group, direction)
        found = line.measure(SETTLED * typical / 100)
        self.slopes_around[group] = line.steepness[found.step] / np.abs(direction)
        self.bounds[group] = np.fmin(self.bounds[group], found.bound / np.abs(direction))
        if not found.gap > SAFETY * found.error:
            return None

        def gap(part: Array) -> float:
            line = Line(subject, pullback, group[part], direction[part])
            coarse, fine = (line.central(found.step * size).slope for size in (2, 1))
            return abs(line.analytic - at_zero(fine, coarse, 4))

        suspect = Line(subject, pullback, group[narrow(len(group), gap)]).measure()
        if suspect.gap > SAFETY * suspect.error and not suspect.disagrees:
            # Too small to count in the sum, the gap may still be the whole slope of one output.
            suspect = for_one_output(suspect)[0]
        return suspect if suspect.disagrees else None


def for_one_output(found: Measurement) -> tuple[Measurement, int]:
    """The same element's slope, for the one output that adds most to the gap, and that output."""
    subject, weights, element = found.subject, found.pullback.weights, found.element
    shift = found.step * (np.arange(subject.point.size) == element)
    up, down = subject.change(shift), subject.change(-shift)
    slopes = finite((up - down) / (2 * found.step))

    def gap(outputs: Array) -> float:
        chosen = np.zeros(weights.size)
        chosen[outputs] = weights[outputs]
        analytic = subject.pull(chosen).gradient[element]
        # Where no gap shows, prefer an output that depends on the element at all.
        return abs(analytic - chosen @ slopes) + 1e-9 * abs(analytic)

    output = narrow(weights.size, gap)
    row = subject.pull(1.0 * (np.arange(weights.size) == output))
    return Line(subject, row, element).measure(), output


def narrow(count: int, score: Callable[[Array], float]) -> int:
    """One of `count` positions, found by keeping the half with the higher score."""
    positions = np.arange(count)
    while len(positions) > 1:
        positions = max(np.array_split(positions, 2), key=score)
    return int(positions[0])
