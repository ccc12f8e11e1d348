"""What the page holds of an array: a few numbers, a histogram and a heat map of bounded size."""

import base64
import math

import numpy as np

from autonn.core.helpers import counted, norm
from autonn.core.node import Node
from autonn.core.types import Array
from autonn.viz.graph.summaries import flaws_text, number, range_text, real, shape_text

Json = dict[str, object]

MOST_WHOLE = 8  # along each axis of an array whose numbers are all shown
_CELLS_IN_ALL, _FEWEST_CELLS, _MOST_CELLS = 1_500_000, 64, 8192  # of heat maps, a byte each
_MOST_IMAGES, _BINS, _MOST_SAMPLES = 64, 24, 10_000
_NOT_FINITE = -128


class Arrays:
    """The summaries in `table`, to which the rest of the page refers by their places.

    `count` is about how many arrays will be added, so that each gets its part of the room.
    """

    def __init__(self, count: int) -> None:
        self.table: list[Json] = []
        self._room = min(max(_CELLS_IN_ALL // count, _FEWEST_CELLS), _MOST_CELLS)
        self._numbers = self._cells = 0

    def add(self, name: str, array: Array, node: Node | None = None) -> int:
        """The value or the gradient of a `node` also gets statistics and images."""
        array = np.asarray(array)
        summary: Json = {"name": name, "shape": shape_text(array)}
        if array.ndim <= 2 and array.size and max(array.shape, default=1) <= MOST_WHOLE:
            summary["rows"] = [[number(x, 4) for x in row] for row in np.atleast_2d(array).tolist()]
            self._numbers += array.size
        else:
            summary["range"] = ", ".join(filter(None, [range_text(array), flaws_text(array)]))
        if node and array.size > 1:
            values = real(array)
            summary |= _statistics(values) | {"images": self._images(values, node)}
        self.table.append(summary)
        return len(self.table) - 1

    def disclosure(self) -> str:
        """How much of the user's data the page holds."""
        return (
            f"This file holds {counted(self._numbers, 'number')} of your arrays to four digits, "
            f"{self._cells:,} as cells of heat maps, and each array's statistics. "
            "With values=False it holds none."
        )

    def _images(self, values: Array, node: Node) -> Json:
        """An image for each matrix in the last two axes. Filters on three channels get colour."""
        channels = 3 if not node.op and values.ndim == 4 and values.shape[1] == 3 else 1
        matrices = values if values.ndim > 2 else np.atleast_2d(values)[None]
        *leading, height, width = matrices.shape
        total = math.prod(leading) // channels
        room = self._room * (4 if node.op and node.name else 1)  # what has a name is looked at most
        count = min(total, _MOST_IMAGES, max(room // (channels * height * width), 4))
        room = max(room // (count * channels), 1)
        rows = min(height, max(math.isqrt(room), room // width))
        columns = min(width, max(room // rows, 1))
        chosen = (x[:, None, None] for x in np.unravel_index(np.arange(count * channels), leading))
        cells = matrices[*chosen, _spaced(height, rows)[:, None], _spaced(width, columns)]
        self._cells += cells.size
        levels, full = _levels(cells.astype(float))
        notes = [
            f"full colour is ±{number(full, 2)}",
            f"the first {count} of {total:,} images" * (count < total),
            f"{rows}×{columns} evenly spaced cells of each" * (rows * columns < height * width),
        ]
        shape = [count, channels, rows, columns]
        return {"shape": shape, "levels": levels, "note": "; ".join(filter(None, notes))}


def _levels(cells: Array) -> tuple[str, float]:
    """A byte for each cell, and the size that gets full colour. Outliers would pale the rest."""
    is_finite = np.isfinite(cells)
    sizes = np.sort(np.abs(cells[is_finite & (cells != 0)]))
    full = sizes[int(0.98 * len(sizes))] if len(sizes) else 1.0
    levels = np.where(is_finite, np.rint(np.clip(cells, -full, full) / full * 127), _NOT_FINITE)
    return base64.b64encode(levels.astype(np.int8).tobytes()).decode(), full


def _spaced(size: int, count: int) -> Array:
    return np.arange(count) * size // count


def _statistics(values: Array) -> Json:
    is_finite = np.isfinite(values)
    finite = values.ravel() if is_finite.all() else values[is_finite]
    if not finite.size:
        return {"statistics": {"not finite": flaws_text(values)}}
    low, high, length = float(finite.min()), float(finite.max()), norm(finite)
    scale = max(-low, high) or 1.0  # so that no sum or square overflows
    scaled = finite.astype(np.result_type(finite, np.float32), copy=False) / scale
    statistics = {
        "min": number(low, 4),
        "max": number(high, 4),
        "mean": number(scale * float(scaled.mean()), 4),
        "std": number(scale * float(scaled.std()), 4),
        "norm": number(length, 4),
        "zeros": f"{np.count_nonzero(finite == 0) / values.size:.0%}",
    }
    if finite.size < values.size:
        statistics["not finite"] = flaws_text(values)
    if scaled.size > _MOST_SAMPLES:
        scaled = scaled[np.random.default_rng(0).integers(scaled.size, size=_MOST_SAMPLES)]
    places = (scaled - low / scale) / (high / scale - low / scale or 1) * _BINS
    counts = np.bincount(np.clip(places, 0, _BINS - 1).astype(int), minlength=_BINS)
    return {"statistics": statistics, "histogram": counts.tolist()}
