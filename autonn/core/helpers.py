"""Small helpers that the packages above share. The engine needs none of them."""

import gc
import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from autonn.core.types import Array


@contextmanager
def collector_paused() -> Iterator[None]:
    """Python's cycle collector would walk a large graph again and again, and find nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def norm(values: Array) -> float:
    """The Euclidean norm. It scales first, as the squares of a faint gradient would underflow."""
    largest = float(np.abs(values).max(initial=0))
    return largest * float(np.linalg.norm(values / largest)) if 0 < largest < math.inf else largest
