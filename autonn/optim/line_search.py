"""Finding a good step length along a direction, for `LBFGS`.

A length is good if it meets the strong Wolfe conditions: the loss has fallen enough, and the slope
has flattened enough. The search first widens an interval until it holds such a length, and then
narrows it. Its constants are PyTorch's, so that both try the same lengths.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from autonn.core.types import Array

ENOUGH_FALL, ENOUGH_FLATTENING = 1e-4, 0.9  # as fractions of the slope at the start


class Point(NamedTuple):
    length: float
    loss: float
    slope: float  # along the direction
    gradient: Array


def strong_wolfe(
    probe: Callable[[float], Point], start: Point, length: float, tries: int, finest: float
) -> Point:
    """The best point found by probing `length`, and then at most `tries` more lengths.

    The search gives up on an interval that is narrower than `finest`.
    """
    previous, point = start, probe(length)
    for tried in range(tries):
        has_risen = not _has_fallen(point, start) or (tried > 1 and point.loss >= previous.loss)
        if not has_risen and _is_flat(point, start):
            return point
        if has_risen or point.slope >= 0:
            return _narrow(probe, start, previous, point, tries - tried, finest)
        least = point.length + 0.01 * (point.length - previous.length)
        previous, point = point, probe(_lowest_of_cubic(previous, point, least, 10 * point.length))
    return point if point.loss < start.loss else start


def _narrow(
    probe: Callable[[float], Point],
    start: Point,
    low: Point,
    high: Point,
    tries: int,
    finest: float,
) -> Point:
    """Search between two points. `low` is always the one with the lower loss."""
    if high.loss < low.loss:
        low, high = high, low
    was_at_edge = False
    for _ in range(tries):
        left, right = sorted([low.length, high.length])
        if right - left < finest:
            break
        length, margin = _lowest_of_cubic(low, high, left, right), 0.1 * (right - left)
        # A length near an end hardly shrinks the interval, so that is allowed only once in a row.
        is_at_edge = min(right - length, length - left) < margin
        if is_at_edge and (was_at_edge or length in (left, right)):
            length, is_at_edge = min(max(length, left + margin), right - margin), False
        point, was_at_edge = probe(length), is_at_edge
        if not _has_fallen(point, start) or point.loss >= low.loss:
            high = point
            low, high = (high, low) if high.loss < low.loss else (low, high)
        elif _is_flat(point, start):
            return point
        else:
            high = low if point.slope * (high.length - low.length) >= 0 else high
            low = point
    return low


def _has_fallen(point: Point, start: Point) -> bool:
    return point.loss <= start.loss + ENOUGH_FALL * point.length * start.slope


def _is_flat(point: Point, start: Point) -> bool:
    return abs(point.slope) <= -ENOUGH_FLATTENING * start.slope


def _lowest_of_cubic(one: Point, other: Point, least: float, most: float) -> float:
    """Where the cubic with these losses and slopes has its minimum, or else the middle."""
    a, b = (one, other) if one.length <= other.length else (other, one)
    try:
        bend = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.length - b.length)
        root = math.sqrt(bend * bend - a.slope * b.slope)
        fraction = (b.slope + root - bend) / (b.slope - a.slope + 2 * root)
    except (ValueError, ZeroDivisionError):
        fraction = math.nan
    lowest = b.length - (b.length - a.length) * fraction
    return (least + most) / 2 if math.isnan(lowest) else min(max(lowest, least), most)
