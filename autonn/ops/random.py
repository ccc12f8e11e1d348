"""The library's random generator."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from autonn.core.context import host_input
from autonn.core.dispatch import unpack_shape
from autonn.core.tensor import Tensor
from autonn.core.values import Array


@functools.cache
def _generator() -> np.random.Generator:
    return np.random.default_rng()  # on first use, as importing np.random takes a while


@host_input
def _reseed(n: int) -> None:
    _generator().bit_generator.state = np.random.PCG64(n).state


@host_input
def _draw(distribution: str, shape: Any, dtype: Any) -> Array:
    return getattr(_generator(), distribution)(shape, dtype=dtype)


def seed(n: int) -> None:
    """Restart the generator behind `rand`, `randn` and the initial weights of layers.

    >>> an.seed(0); first = an.rand()
    >>> an.seed(0); bool(an.rand() == first)
    True
    """
    _reseed(n)


def rand(*shape: Any, dtype: Any = np.float64) -> Tensor:
    """Uniform draws from [0, 1).

    >>> an.rand(2, 3).shape
    (2, 3)
    """
    return Tensor(_draw("random", unpack_shape(shape), dtype))


def randn(*shape: Any, dtype: Any = np.float64) -> Tensor:
    """Draws from the standard normal distribution.

    >>> an.randn(4, dtype=np.float32).dtype
    dtype('float32')
    """
    return Tensor(_draw("standard_normal", unpack_shape(shape), dtype))
