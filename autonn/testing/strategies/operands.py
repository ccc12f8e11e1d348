"""Tensors to call an op with."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from autonn.core.tensor import Tensor
from autonn.core.values import Array

Shape = tuple[int, ...]
Domain = str | tuple[float, float]

DOMAINS = {
    "real": (-10, 10),
    "positive": (0.01, 10),
    "negative": (-10, -0.01),
    "unit": (0.05, 0.95),
}
MOST_DRAWN = 200  # elements drawn one by one; more would use up Hypothesis's buffer


def tensors(
    shape: int | Shape | st.SearchStrategy[Shape] | None = None,
    *,
    domain: Domain = "real",
    dtype: Any = np.float64,
    requires_grad: bool = True,
) -> st.SearchStrategy[Tensor]:
    """Tensors of `shape`, by default with up to three axes of up to four elements.

    `domain` is "real", "positive", "negative", "unit", "nonzero", "wide" (1e-5 to 300 in size),
    "smooth" (no zeros and no ties) or a pair (low, high). `shape` and `dtype` may be strategies.

    >>> from hypothesis import find
    >>> find(an.testing.strategies.tensors(), lambda x: np.any(x < 0))
    Tensor(-1., shape=(), dtype=float64, requires_grad=True)
    """
    if shape is None:
        shape = hnp.array_shapes(min_dims=0, max_dims=3, max_side=4)
    shapes = as_strategy(shape).map(lambda drawn: [np.broadcast_shapes(drawn)])
    return _operands(shapes, domain, dtype, requires_grad).map(lambda operands: operands[0])


def broadcastable(
    count: int = 2,
    *,
    max_dims: int = 3,
    max_side: int = 4,
    domain: Domain = "real",
    dtype: Any = np.float64,
    requires_grad: bool = True,
) -> st.SearchStrategy[tuple[Tensor, ...]]:
    """Tuples of `count` tensors whose shapes broadcast together. See `tensors` for the rest."""
    drawn = hnp.mutually_broadcastable_shapes(
        num_shapes=count, max_dims=max_dims, max_side=max_side
    )
    return _operands(drawn.map(lambda shapes: shapes.input_shapes), domain, dtype, requires_grad)


def matmul_operands(
    *,
    max_batch_dims: int = 1,
    max_side: int = 4,
    domain: Domain = "real",
    dtype: Any = np.float64,
    requires_grad: bool = True,
) -> st.SearchStrategy[tuple[Tensor, ...]]:
    """Pairs (a, b) that `a @ b` takes: vectors, matrices and batches. See `tensors` for more."""
    drawn = hnp.mutually_broadcastable_shapes(
        signature=str(np.matmul.signature), max_dims=max_batch_dims, max_side=max_side
    )
    return _operands(drawn.map(lambda shapes: shapes.input_shapes), domain, dtype, requires_grad)


def calls(choices: Sequence[Any]) -> st.SearchStrategy[list[Any]]:
    """Lists of operands. Each choice is an operand, or a strategy for one or for a tuple."""
    return st.tuples(*map(as_strategy, choices)).map(
        lambda drawn: [x for part in drawn for x in (part if type(part) is tuple else [part])]
    )


def any_calls(count: int, domain: Domain | None) -> st.SearchStrategy[tuple[Tensor, ...]]:
    """Operands for an op of which nothing is known, so that some will suit it."""
    domains = [domain] if domain else ["real", "wide", "positive", "unit"]
    choices = [broadcastable(count, domain=each) for each in domains]
    if count == 2:
        choices.append(matmul_operands(domain=domains[0]))
    return st.one_of(choices)


def as_strategy(choice: Any) -> st.SearchStrategy[Any]:
    return choice if isinstance(choice, st.SearchStrategy) else st.just(choice)


@st.composite
def _operands(
    draw: st.DrawFn,
    shapes: st.SearchStrategy[Sequence[Shape]],
    domain: Domain,
    dtype: Any,
    requires_grad: bool,
) -> tuple[Tensor, ...]:
    drawn, dtype = draw(shapes), draw(as_strategy(dtype))
    # One draw for all operands, so that "smooth" rules out ties between them too.
    sizes = [math.prod(shape) for shape in drawn]
    parts = np.split(draw(values(sum(sizes), domain)), np.cumsum(sizes)[:-1])
    return tuple(
        Tensor(part.reshape(shape), requires_grad, dtype=dtype)
        for part, shape in zip(parts, drawn, strict=True)
    )


@st.composite
def values(draw: st.DrawFn, count: int, domain: Domain) -> Array:
    """A vector of `count` numbers."""
    if domain == "smooth":
        sizes = _round_numbers(*DOMAINS["positive"], max(count, 1000))
        return draw(_picks(count, sizes, unique=True)) * draw(_picks(count, (1.0, -1.0)))
    if domain == "nonzero":
        return draw(values(count, "positive")) * draw(_picks(count, (1.0, -1.0)))
    if domain == "wide":
        return draw(values(count, "nonzero")) * draw(_picks(count, (1.0, 30.0, 1e-3)))
    bounds = DOMAINS.get(domain, ()) if isinstance(domain, str) else domain
    if len(bounds) != 2 or not -math.inf < bounds[0] < bounds[1] < math.inf:
        names = [*DOMAINS, "nonzero", "wide", "smooth"]
        raise ValueError(f"domain is one of {names} or a pair (low, high), not {domain!r}.")
    return draw(_picks(count, _round_numbers(*bounds, 1000)))


def _picks(count: int, numbers: tuple[float, ...], unique: bool = False) -> Any:
    if count > MOST_DRAWN:
        generators = st.integers(0, 2**32).map(np.random.default_rng)
        return generators.map(lambda generator: generator.choice(numbers, count, not unique))
    # Whole positions and not floats: those would mostly be huge or tiny, and shrink slowly.
    positions = st.integers(0, len(numbers) - 1)
    if not unique:
        positions = st.integers(0, min(4, len(numbers) - 1)) | positions  # for zeros and ties
    drawn = hnp.arrays(np.intp, count, elements=positions, fill=st.nothing(), unique=unique)
    return drawn.map(lambda drawn: np.array([numbers[position] for position in drawn], float))


@functools.cache
def _round_numbers(low: float, high: float, least: int) -> tuple[float, ...]:
    """At least `least` evenly spaced numbers, the simplest first, which is how they shrink."""
    decimals = math.ceil(math.log10(least / (high - low)))
    spaced = np.linspace(low, high, round((high - low) * 10.0**decimals) + 1)
    numbers = spaced.round(decimals).clip(low, high) + 0.0  # which turns −0.0 into 0.0
    roundness = sum(numbers.round(max(decimals - n, 0)) == numbers for n in (1, 2, 3))
    return tuple(numbers[np.lexsort((numbers < 0, abs(numbers), -roundness))].tolist())
