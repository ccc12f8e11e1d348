"""The library's random generator."""

from __future__ import annotations

import functools
from collections.abc import Mapping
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
    set_state(np.random.PCG64(n).state)


@host_input
def _draw(distribution: str, shape: Any, dtype: Any) -> Array:
    return getattr(_generator(), distribution)(shape, dtype=dtype)


def uniform(shape: Any, dtype: Any = np.float64) -> Array:
    """Draws from [0, 1), as a plain array."""
    return _draw("random", shape, dtype)


def permutation(count: int) -> Array:
    """The numbers below `count`, in a random order."""
    return _generator().permutation(count)


def get_state() -> Mapping[str, Any]:
    """Where the generator stands, as plain data that `set_state` takes."""
    return _generator().bit_generator.state


def set_state(state: Mapping[str, Any]) -> None:
    _generator().bit_generator.state = state


def seed(n: int) -> None:
    """Restart the generator behind `rand`, `randn`, initial weights, dropout and shuffling.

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
    return Tensor(uniform(unpack_shape(shape), dtype))


def randn(*shape: Any, dtype: Any = np.float64) -> Tensor:
    """Draws from the standard normal distribution.

    >>> an.randn(4, dtype=np.float32).dtype
    dtype('float32')
    """
    return Tensor(_draw("standard_normal", unpack_shape(shape), dtype))
