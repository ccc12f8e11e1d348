"""Points, rectangles and curves, measured in points from the top left."""

import math
from dataclasses import dataclass

Point = tuple[float, float]
Size = tuple[float, float]

# Cubic Bézier pieces, end to end: a start, and then two control points and an end for each piece.
Curve = list[Point]

_CORNER = 9  # the radius of a bend


@dataclass
class Rect:
    width: float
    height: float
    left: float = 0
    top: float = 0

    @property
    def right(self) -> float:
        return self.left + self.width

    @property
    def bottom(self) -> float:
        return self.top + self.height

    @property
    def x(self) -> float:
        return self.left + self.width / 2

    @property
    def y(self) -> float:
        return self.top + self.height / 2

    def moved(self, right: float, down: float) -> "Rect":
        return Rect(self.width, self.height, self.left + right, self.top + down)

    def overlaps(self, other: "Rect") -> bool:
        is_beside = self.right <= other.left or other.right <= self.left
        return not is_beside and self.top < other.bottom and other.top < self.bottom


def towards(start: Point, goal: Point, distance: float) -> Point:
    fraction = distance / (math.dist(start, goal) or 1)
    return start[0] + fraction * (goal[0] - start[0]), start[1] + fraction * (goal[1] - start[1])


def through(*corners: Point) -> Curve:
    """Straight lines through these points, with rounded bends."""
    curve = [corners[0], corners[0]]
    for before, corner, after in zip(corners, corners[1:], corners[2:], strict=False):
        radius = min(_CORNER, math.dist(before, corner) / 2, math.dist(corner, after) / 2)
        start, end = towards(corner, before, radius), towards(corner, after, radius)
        curve += [start, start, corner, corner, end, end]
    return [*curve, corners[-1], corners[-1]]


def linked(*curves: Curve) -> Curve:
    """One curve from several, each of which starts about where the one before it ends."""
    return curves[0] + [point for curve in curves[1:] for point in curve[1:]]
