"""Where each step goes, and by which way each arrow reaches its op. There are no sizes yet.

Steps run from left to right in the order of computation. Independent ones may share a column, in
lanes. A long picture breaks into rows, as text does into lines, so that it fills a slide.
"""

import bisect
import itertools
from collections import defaultdict
from enum import Enum, auto
from typing import NamedTuple

from autonn.viz.pictures.view import Arrow, Box, View

Column = dict[int, int]  # the step in each lane


class Way(Enum):
    STRAIGHT = auto()  # along the lane, into the op's left side
    WRAP = auto()  # from the end of one row to the start of the next
    ELBOW = auto()  # along a lower lane, then up into the op
    OVER = auto()  # along a track above the op's lane, then down into it
    TAG = auto()  # too far to draw, so a stub above the op names its source


class Place(NamedTuple):
    row: int
    column: int
    lane: int


def columns_of(view: View, lanes: int) -> list[Column]:
    """Each step as far left as its operands allow, beside steps of the same frames only."""
    columns: list[Column] = []
    places: list[tuple[int, int]] = []
    first = 0
    for step, (_, frames) in enumerate(view.steps):
        if step and frames != view.steps[step - 1].frames:
            first = len(columns)
        before = [places[a.source.step] for a in view.incoming[step] if a.source.step < step]
        column = max([first, len(columns) - lanes, *(column + 1 for column, _ in before)])
        while column < len(columns) and len(columns[column]) == lanes:
            column += 1
        if column == len(columns):
            columns.append({})
        wishes = [*sorted(lane for c, lane in before if c >= first), *range(lanes)]
        lane = next(lane for lane in wishes if lane not in columns[column])
        columns[column][lane] = step
        places.append((column, lane))
    return columns


def rows_of(
    view: View, columns: list[Column], widths: list[float], count: int
) -> list[list[Column]]:
    """About `count` rows of equal length, which end where few arrows and frames are cut."""
    where = {step: k for k, column in enumerate(columns) for step in column.values()}
    spans: dict[Box, list[int]] = defaultdict(list)
    for arrow in view.arrows:
        spans[arrow.source] += where[arrow.source.step], where[arrow.target.step]
    changes = [0] * (len(columns) + 1)
    for ends in spans.values():
        changes[min(ends) + 1] += 1
        changes[max(ends) + 1] -= 1
    crossing = list(itertools.accumulate(changes))
    reach = [0, *itertools.accumulate(widths)]

    def harm(cut: int, misfit: float) -> float:
        before, after = (min(columns[k].values()) for k in (cut - 1, cut))
        frames = set(view.steps[before].frames) & set(view.steps[after].frames)
        return crossing[cut] + 1.5 * len(frames) + 5 * (before not in view.values) + 12 * misfit

    cuts = [0]
    for left in range(count, 1, -1):
        length = (reach[-1] - reach[cuts[-1]]) / left
        ideal = reach[cuts[-1]] + length
        near = range(cuts[-1] + 1, min(bisect.bisect(reach, ideal + length / 2) + 1, len(columns)))
        if near:
            cuts.append(min(near, key=lambda cut: harm(cut, abs(reach[cut] - ideal) / length)))
    return [columns[start:stop] for start, stop in itertools.pairwise([*cuts, len(columns)])]


class Grid:
    """`left` has the leaf that a step starts from, if it opens a row. Others sit above their op."""

    def __init__(self, view: View, rows: list[list[Column]]) -> None:
        self.view, self.rows = view, rows
        self.places = {
            step: Place(r, c, lane)
            for r, row in enumerate(rows)
            for c, column in enumerate(row)
            for lane, step in column.items()
        }
        self.left: dict[int, Box] = {}
        self.ways: dict[Arrow, Way] = {}
        for step in range(len(view.steps)):
            taken: set[Way] = set()  # an op has one left side and one underside
            for arrow in sorted(view.incoming[step], key=lambda arrow: arrow.source.kind == "leaf"):
                way = self.ways[arrow] = self._way(arrow, taken)
                taken |= {Way.STRAIGHT, Way.WRAP} if way in (Way.STRAIGHT, Way.WRAP) else {way}
                if way is Way.STRAIGHT and arrow.source.kind == "leaf":
                    self.left[step] = arrow.source

    def is_clear(self, row: int, columns: range, lanes: range) -> bool:
        return not any(lane in self.rows[row][column] for column in columns for lane in lanes)

    def _way(self, arrow: Arrow, taken: set[Way]) -> Way:
        source, step = arrow.source, arrow.target.step
        start, end = self.places[source.step], self.places[step]
        if source.kind == "leaf":
            # A parameter stays inside its module's frame, and a plain number beside its op.
            leaf, frames = arrow.node, self.view.steps[step].frames
            is_in_module = any(frame.part.kind == "module" for frame in frames)
            may_stand_outside = not is_in_module if leaf.tracks else leaf.owner or leaf.value.ndim
            opens_row = source.step == step and end.column == 0 and Way.STRAIGHT not in taken
            if opens_row and may_stand_outside:
                return Way.STRAIGHT
            return Way.OVER if (start.row, start.lane) == (end.row, end.lane) else Way.TAG
        has_free_side = source.kind == "value" or source.step not in self.view.values
        leaves_right = has_free_side and not arrow.loops
        if start.row != end.row:
            is_next = (start.row + 1, start.column + 1) == (end.row, len(self.rows[start.row]))
            is_first = (start.lane, end.column, end.lane) == (0, 0, 0) and Way.WRAP not in taken
            return Way.WRAP if leaves_right and is_next and is_first else Way.TAG
        between, own_lane = range(start.column + 1, end.column), range(start.lane, start.lane + 1)
        if leaves_right and self.is_clear(end.row, between, own_lane):
            below = range(end.column, end.column + 1), range(end.lane + 1, start.lane + 1)
            if start.lane == end.lane and Way.STRAIGHT not in taken:
                return Way.STRAIGHT
            if start.lane > end.lane and Way.ELBOW not in taken and self.is_clear(end.row, *below):
                return Way.ELBOW
        return Way.OVER if start.lane == end.lane or has_free_side else Way.TAG
