"""The library's random generator, and the functions that draw from it."""

from __future__ import annotations

import functools
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from autonn.core.context import host_input
from autonn.core.dispatch import unpack_shape
from autonn.core.spellings import teaches_keywords
from autonn.core.tensor import Tensor
from autonn.core.types import Array, Operand, Shape
from autonn.ops.checks import require
from autonn.ops.compose import plain


class _Thread(threading.local):
    generator: np.random.Generator | None = None  # None if this thread uses the shared one


_thread = _Thread()


@functools.cache
def _shared_generator() -> np.random.Generator:
    return np.random.default_rng()  # on first use, as importing np.random takes a while


def _generator() -> np.random.Generator:
    return _thread.generator or _shared_generator()


@contextmanager
def using(generator: np.random.Generator) -> Iterator[None]:
    """Meanwhile, this thread draws from `generator`, and leaves the library's own alone."""
    previous, _thread.generator = _thread.generator, generator
    try:
        yield
    finally:
        _thread.generator = previous


def get_state() -> Mapping[str, Any]:
    """Where the generator stands, as plain data that `set_state` takes."""
    return _generator().bit_generator.state


def set_state(state: Mapping[str, Any]) -> None:
    _generator().bit_generator.state = state


@host_input
def _reseed(n: int) -> None:
    if _thread.generator is None and threading.current_thread() is not threading.main_thread():
        _thread.generator = np.random.default_rng()
    set_state(np.random.PCG64(n).state)


def seed(n: int) -> None:
    """Restart the generator behind `rand` and its kin, initial weights, dropout and shuffling.

    A thread other than the main one gets a generator of its own by calling this, so that jobs
    which run side by side repeat exactly.

    >>> an.seed(0); first = an.rand()
    >>> an.seed(0); bool(an.rand() == first)
    True
    """
    _reseed(n)


@host_input
def _draw(distribution: str, shape: int | Shape, dtype: DTypeLike) -> Array:
    return getattr(_generator(), distribution)(shape, dtype=dtype)


@host_input
def _integers(low: int, high: int, shape: int | Shape, dtype: DTypeLike) -> Array:
    return _generator().integers(low, high, shape, np.dtype(dtype))


@host_input
def permutation(count: int) -> Array:
    """The numbers below `count` in a random order, as a plain array."""
    return _generator().permutation(count)


def uniform(shape: int | Shape, dtype: DTypeLike = np.float64) -> Array:
    """Draws from [0, 1), as a plain array."""
    return _draw("random", shape, dtype)


@teaches_keywords
def rand(*shape: int | Shape, dtype: DTypeLike = np.float64) -> Tensor:
    """Uniform draws from [0, 1).

    >>> an.rand(2, 3).shape
    (2, 3)
    """
    return Tensor(uniform(unpack_shape(shape), dtype))


@teaches_keywords
def randn(*shape: int | Shape, dtype: DTypeLike = np.float64) -> Tensor:
    """Draws from the standard normal distribution.

    >>> an.randn(4, dtype=np.float32).dtype
    dtype('float32')
    """
    return Tensor(_draw("standard_normal", unpack_shape(shape), dtype))


@teaches_keywords
def randint(
    low: int, high: int | Shape | None = None, size: int | Shape = (), dtype: DTypeLike = np.int64
) -> Tensor:
    """Whole numbers from `low` up to, but not including, `high`. A single bound is `high`.

    >>> an.randint(3, 4, (2,)).tolist(), an.randint(1, (2,)).tolist()
    ([3, 3], [0, 0])
    """
    if isinstance(high, tuple | list):  # PyTorch's form, randint(high, size)
        return randint(0, low, high, dtype)
    return (
        randint(0, low, size, dtype) if high is None else Tensor(_integers(low, high, size, dtype))
    )


@teaches_keywords
def randperm(n: int) -> Tensor:
    """The numbers below `n`, in a random order.

    >>> sorted(an.randperm(3).tolist())
    [0, 1, 2]
    """
    return Tensor(permutation(n))


def multinomial(weights: Operand, num_samples: int, replacement: bool = False) -> Tensor:
    """For each row of `weights`, indices that are drawn in proportion to them.

    >>> an.multinomial([[0.0, 2.0], [0.5, 0.0]], 1).tolist()
    [[1], [0]]
    """
    chances = plain(weights).astype(np.float64)
    if not chances.ndim or num_samples < 1:
        raise ValueError("multinomial takes a vector or rows of weights, and draws 1 or more.")
    chances = require(np.isfinite(chances) & (chances >= 0), chances, _bad_weight)
    choices = np.sum(chances > 0, -1)
    require(choices >= (1 if replacement else num_samples), choices, _too_few_choices)
    chances = chances / chances.max(-1, keepdims=True)  # so that their sum cannot overflow
    if replacement:
        return Tensor(_with_replacement(chances, num_samples))
    # A race: each index arrives after an exponential wait, at the rate of its weight.
    with np.errstate(all="ignore"):
        waits = np.log(_draw("standard_exponential", chances.shape, float)) - np.log(chances)
    return Tensor(np.argsort(waits, -1)[..., :num_samples])


def _with_replacement(chances: Array, count: int) -> Array:
    totals = np.cumsum(chances.reshape(-1, chances.shape[-1]), -1)
    rows = zip(totals / totals[:, -1:], uniform((len(totals), count)), strict=True)
    picks = np.stack([np.searchsorted(bounds, draws, "right") for bounds, draws in rows])
    return picks.reshape(*chances.shape[:-1], count)


def _bad_weight(weight: Array) -> ValueError:
    return ValueError(
        f"The weights of multinomial must be finite and not negative, but one is {weight}. "
        "For logits, pass an.softmax(logits)."
    )


def _too_few_choices(count: Array) -> ValueError:
    return ValueError(
        f"A row has {count} weight(s) above 0, which is too few for multinomial. It needs one for "
        "each sample, or with replacement=True one in all."
    )
