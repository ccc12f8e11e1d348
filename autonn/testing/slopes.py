"""Choosing the step of a finite difference, and saying how wrong the result may be.

A large step measures the curve and not its slope, and a small one measures rounding. No step suits
every function, so we try the usual one, and if that is not enough, a whole ladder of them. Large
steps come last, since far from the given point a function may be slow, or never return.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from autonn.core.types import Array

Numbers: TypeAlias = Any  # one float, or an array that holds one for each of many slopes

EPSILON = float(np.finfo(float).eps)
# By order: where the two errors are about equal, for a function that varies on the scale of 1.
USUAL_STEPS = {1: 1.5e-8, 2: 6e-6}
LONGER = 13  # times the usual step: the next try, where that measures only rounding
NEAR = 3e-3  # of the input's scale: the ladder starts here, and climbs only if it has to
RUNG = 5.3  # between steps; not a whole number, so that rounding errors do not line up


class Difference(NamedTuple):
    """What one step measures."""

    slope: Numbers
    rounding: Numbers  # how much of the slope is known to be noise
    bend: Numbers = 0.0  # half of how far the slopes on the two sides differ


class Estimate(NamedTuple):
    """Values, and how wrong each may be. That is inf where the method cannot tell."""

    values: Numbers
    errors: Numbers


@np.errstate(all="ignore")
def best_slope(
    at: Callable[[float], Difference],
    sizes: Numbers,
    is_enough: Callable[[Estimate], bool] | None,
    order: int = 2,
    resolution: float = 0.0,
    expects_slope: bool = False,
) -> tuple[Estimate, Numbers]:
    """The slope that `at(step)` tends to, and the step that measured it best.

    `sizes` are those of the numbers that move. `order` is 2 for central differences and 1 for
    one-sided ones. `resolution` is the largest change that the function might round to nothing.
    The usual step is kept if it `is_enough`. With None for that, no shortcut is taken.
    A function that looks flat nearby is taken to be flat, unless the caller `expects_slope`.
    """
    # The function may vary on the scale of its input, as log does, or of 1, as sin does.
    scale = max(float(np.asarray(sizes).max()), 1.0)
    usual, smallest, largest = USUAL_STEPS[order] * scale, 0.0, 0.5 * scale
    if is_enough:
        fine = at(usual)
        far = largest if expects_slope else NEAR * scale
        if _is_flat(fine) and _is_flat(wide := at(far)):
            return Estimate(wide.slope, wide.rounding), far
        if is_enough(estimate := _confirmed(fine, at(1.7 * usual))):
            return estimate, usual
        if np.all(estimate.errors < 11 * fine.rounding):
            smallest = usual / RUNG**2  # small steps only make rounding worse
            longer = _confirmed(at(LONGER * usual), at(1.7 * LONGER * usual))
            if is_enough(longer) and np.all(abs(longer.values - fine.slope) <= 2 * estimate.errors):
                return longer, LONGER * usual
    least = np.min(sizes, initial=1.0, where=sizes > 0)
    smallest = max(smallest, 1e-12 * least, 4 * math.ulp(np.max(sizes)), 1e-320)
    rungs = math.ceil((math.log(largest) - math.log(smallest)) / math.log(RUNG))
    steps = np.geomspace(largest, smallest, rungs + 1)
    near = max(NEAR * np.max(sizes), RUNG**2 * usual)
    return _climb(at, steps, min(int(np.sum(steps > near)), len(steps) - 4), order, resolution)


def _climb(
    at: Callable[[float], Difference], steps: Array, top: int, order: int, resolution: float
) -> tuple[Estimate, Numbers]:
    """Use the steps from `top` down. Add larger ones for as long as they are needed, and help."""
    differences, before = [at(step) for step in steps[top:]], np.inf
    while True:
        (values, errors), step = _most_credible(differences, steps[top:], order, resolution)
        is_precise = errors < 1e-7 * abs(values)
        is_level = errors < 1e-11 * abs(differences[0].bend)  # as at a minimum
        is_at_best = (errors < 1e-4 * abs(values)) & (errors >= before)
        if top == 0 or np.all(is_precise | is_level | is_at_best):
            return Estimate(values, errors), step
        top, before = top - 1, errors
        differences.insert(0, at(steps[top]))


def fitted_slope(rise: Callable[[float], float], reach: float, rounding: float) -> Estimate:
    """The slope of a polynomial through many points within `reach`, whose roundings average out."""
    places = np.linspace(-1, 1, 64)
    rises = np.array([rise(reach * place) for place in places])
    powers = np.vander(places, 12, increasing=True)
    solver = np.linalg.pinv(powers)  # its row 1 gives the linear term
    misfit = np.abs(powers @ (solver @ rises) - rises).max()
    error = np.maximum(misfit, rounding) * np.linalg.norm(solver[1])
    return Estimate(solver[1] @ rises / reach, error / reach)


def stair_height(values: Sequence[Numbers]) -> float:
    """About how high the stairs are that evenly spaced `values` climb, or 0 if they are smooth.

    Repeated differences shrink along a smooth curve, but grow along stairs.
    """
    fourth, sixth = (np.fmax.reduce(abs(np.diff(values, n, 0)), None, initial=0) for n in (4, 6))
    return float(sixth) / 10 if sixth > fourth else 0.0


def _is_flat(difference: Difference) -> bool:
    return not (np.count_nonzero(difference.slope) or np.count_nonzero(difference.bend))


def _confirmed(fine: Difference, coarse: Difference) -> Estimate:
    """The slope at one step, with an error from a step 1.7 times as long."""
    change = abs(fine.slope - coarse.slope) + abs(at_zero(fine.bend, coarse.bend, 1.7))
    return Estimate(fine.slope, change + fine.rounding)


def at_zero(fine: Numbers, coarse: Numbers, shrinkage: float) -> Numbers:
    """Richardson's extrapolation, for an error that shrinks by a known factor between two steps."""
    return fine + (fine - coarse) / (shrinkage - 1)


def _most_credible(
    differences: list[Difference], steps: Array, order: int, resolution: float
) -> tuple[Estimate, Numbers]:
    """Of slopes at ever smaller steps, the one that the finer ones support best."""
    # Steps run along the last axis.
    raw, rounding, bends = (np.array(field, float).T for field in zip(*differences, strict=True))
    ratio = steps[0] / steps[1]
    # No change at all, where larger steps find a smooth slope, may only be coarse rounding.
    is_smooth = np.abs(bends) + np.abs(np.diff(raw, append=np.nan)) < 0.05 * np.abs(raw)
    steepest = np.max(np.abs(raw), axis=-1, keepdims=True, initial=0, where=is_smooth)
    rounding += (raw == 0) * np.fmin(np.divide.outer(resolution, steps), steepest)
    slopes = at_zero(raw[..., 1:], raw[..., :-1], ratio**order)
    kinks = np.abs(at_zero(bends[..., 1:], bends[..., :-1], ratio))
    changes, slopes = np.abs(np.diff(slopes)), slopes[..., :-1]
    # Two steps can agree by chance, but noise that shows at a finer step is in this one too.
    noise = np.fmax.accumulate((changes * steps[2:])[..., ::-1], axis=-1)[..., ::-1]
    doubts = np.maximum(changes, noise / steps[1:-1]) + rounding[..., 1:-1] + kinks[..., :-1]
    doubts[np.isnan(doubts)] = np.inf
    # A large step can miss a narrow feature, so it answers for contradicting any smaller one.
    conflicts = np.abs(slopes[..., None] - slopes[..., None, :]) - 4 * doubts[..., None, :]
    errors = np.fmax(doubts, np.fmax.reduce(np.triu(conflicts), axis=-1))
    best = errors.argmin(axis=-1)
    values = np.take_along_axis(slopes, best[..., None], -1)[..., 0]
    return Estimate(values[()], errors.min(axis=-1)), steps[1:][best]
