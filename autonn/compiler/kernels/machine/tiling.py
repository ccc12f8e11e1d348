"""Choosing the tile of a product: how many rows and columns of the result stay in registers."""

import functools
import math
from typing import NamedTuple

from autonn.compiler.kernels.machine.builder import Target

TALLEST, WIDEST = 8, 6  # registers in a tile
FIRST_CACHE, SECOND_CACHE = 28 * 1024, 256 * 1024  # bytes that one operand can count on
SECOND_CACHE_RATE = 24  # bytes in a cycle


class Tiling(NamedTuple):
    cycles: float  # for the whole of the rows and the columns
    height: int
    width: int  # in columns


@functools.lru_cache(maxsize=256)
def best_tile(
    rows: int, columns: int, depth: int, along: int | None, itemsize: int, target: Target
) -> Tiling:
    """The quickest tile. `along` is the length of the sum's runs, if vectors lie that way."""
    lanes, tilings = target.vector_bytes // itemsize, []
    terms = depth // along * -(-along // lanes) if along else depth
    for height in range(1, min(rows, TALLEST) + 1):
        for count in range(1, WIDEST + 1):
            width, totals = min(columns, count if along else count * lanes), height * count
            if totals + (min(height, count) if along else count) >= target.registers:
                continue
            # Two multiply-adds and two loads start in each cycle. Fewer loads break a tie.
            term = max(totals, height + count) / 2
            if not along and depth * width * itemsize > FIRST_CACHE:
                term = max(term, count * target.vector_bytes / SECOND_CACHE_RATE)
            cycles = terms * (term + (height + 2 * count) / 24)
            cycles += 4 + totals * (3 if along else 1)
            tiles = math.ceil(rows / height) * math.ceil(columns / width)
            tilings.append(Tiling(cycles * tiles, height, width))
    return min(tilings)
