"""Tensors to call an op with."""

import functools
import math
import weakref
from collections.abc import Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.typing import DTypeLike

from autonn.core.tensor import Tensor
from autonn.core.types import Array, Shape

Domain: TypeAlias = str | tuple[float, float]
Dtypes: TypeAlias = DTypeLike | st.SearchStrategy[DTypeLike]
Drawn = TypeVar("Drawn")

DOMAINS = {
    "real": (-10, 10),
    "positive": (0.01, 10),
    "negative": (-10, -0.01),
    "unit": (0.05, 0.95),
}
MOST_DRAWN = 200  # elements drawn one by one; more would use up Hypothesis's buffer

# The strategies that were given a domain. `check_op` takes it as a promise that the op is finite.
_WITH_DOMAIN: weakref.WeakSet[st.SearchStrategy[object]] = weakref.WeakSet()


def tensors(
    shape: int | Shape | st.SearchStrategy[Shape] | None = None,
    *,
    domain: Domain | None = None,
    dtype: Dtypes = np.float64,
    requires_grad: bool = True,
) -> st.SearchStrategy[Tensor]:
    """Tensors of `shape`, by default with up to three axes of up to four elements.

    `domain` is "real" (the default), "positive", "negative", "unit", "nonzero", "wide" (1e-5 to 300
    in size), "smooth" (no zeros and no ties) or a pair (low, high). It holds for both parts of a
    complex number. `shape` and `dtype` may be strategies.

    >>> from hypothesis import find
    >>> find(an.testing.strategies.tensors(), lambda x: np.any(x < 0))
    Tensor(-1., shape=(), dtype=float64, requires_grad=True)
    """
    if shape is None:
        shape = hnp.array_shapes(min_dims=0, max_dims=3, max_side=4)
    shapes = as_strategy(shape).map(lambda drawn: [np.broadcast_shapes(drawn)])
    return _noted(_operands(shapes, domain, dtype, requires_grad).map(lambda x: x[0]), domain)


def broadcastable(
    count: int = 2,
    *,
    max_dims: int = 3,
    max_side: int = 4,
    domain: Domain | None = None,
    dtype: Dtypes = np.float64,
    requires_grad: bool = True,
) -> st.SearchStrategy[tuple[Tensor, ...]]:
    """Tuples of `count` tensors whose shapes broadcast together. See `tensors` for the rest."""
    drawn = hnp.mutually_broadcastable_shapes(
        num_shapes=count, max_dims=max_dims, max_side=max_side
    )
    shapes = drawn.map(lambda shapes: shapes.input_shapes)
    return _noted(_operands(shapes, domain, dtype, requires_grad), domain)


def matmul_operands(
    *,
    matrices: bool = False,
    max_batch_dims: int = 1,
    max_side: int = 4,
    domain: Domain | None = None,
    dtype: Dtypes = np.float64,
    requires_grad: bool = True,
) -> st.SearchStrategy[tuple[Tensor, ...]]:
    """Pairs (a, b) that `a @ b` takes: vectors, matrices and batches, or only `matrices`.

    See `tensors` for the other arguments.
    """
    drawn = hnp.mutually_broadcastable_shapes(
        signature="(n,k),(k,m)->(n,m)" if matrices else str(np.matmul.signature),
        max_dims=0 if matrices else max_batch_dims,
        max_side=max_side,
    )
    shapes = drawn.map(lambda shapes: shapes.input_shapes)
    return _noted(_operands(shapes, domain, dtype, requires_grad), domain)


def _noted(strategy: st.SearchStrategy[Drawn], domain: Domain | None) -> st.SearchStrategy[Drawn]:
    if domain is not None:
        _WITH_DOMAIN.add(strategy)
    return strategy


def has_own_domain(choice: object) -> bool:
    return isinstance(choice, st.SearchStrategy) and choice in _WITH_DOMAIN


def calls(choices: Sequence[object]) -> st.SearchStrategy[Sequence[object]]:
    """Lists of operands. Each choice is an operand, or a strategy for one or for a tuple."""
    return st.tuples(*map(as_strategy, choices)).map(
        lambda drawn: [x for part in drawn for x in (part if type(part) is tuple else [part])]
    )


def any_calls(count: int, domain: Domain | None) -> st.SearchStrategy[Sequence[object]]:
    """Operands for an op of which nothing is known, so that some will suit it."""
    domains = [domain] if domain else ["real", "wide", "positive", "unit"]
    choices = [broadcastable(count, domain=each) for each in domains]
    if count == 2:
        choices.append(matmul_operands(domain=domains[0]))
    return st.one_of(choices)


def as_strategy(choice: object) -> st.SearchStrategy[Any]:
    return choice if isinstance(choice, st.SearchStrategy) else st.just(choice)


@st.composite
def _operands(
    draw: st.DrawFn,
    shapes: st.SearchStrategy[Sequence[Shape]],
    domain: Domain | None,
    dtype: Dtypes,
    requires_grad: bool,
) -> tuple[Tensor, ...]:
    drawn, kind = draw(shapes), np.dtype(draw(as_strategy(dtype)))
    # One draw for all operands, so that "smooth" rules out ties between them too.
    sizes = [math.prod(shape) for shape in drawn]
    if kind.kind == "c":
        numbers = draw(values(2 * sum(sizes), domain or "real")).view(complex)
    else:
        numbers = draw(values(sum(sizes), domain or "real"))
    parts = np.split(numbers, np.cumsum(sizes)[:-1])
    return tuple(
        Tensor(part.reshape(shape), requires_grad, dtype=kind)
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
    return draw(_picks(count, all_values(domain)))


def all_values(domain: Domain) -> tuple[float, ...]:
    """Numbers from all over a domain, the simplest first."""
    if domain in ("smooth", "nonzero", "wide"):
        factors = (1, -1, 30, -30, 1e-3, -1e-3) if domain == "wide" else (1, -1)
        return tuple(factor * x for x in all_values("positive") for factor in factors)
    bounds = DOMAINS.get(domain, ()) if isinstance(domain, str) else domain
    if len(bounds) != 2 or not -math.inf < bounds[0] < bounds[1] < math.inf:
        names = [*DOMAINS, "nonzero", "wide", "smooth"]
        raise ValueError(f"domain is one of {names} or a pair (low, high), not {domain!r}.")
    return _round_numbers(*bounds, 1000)


def _picks(
    count: int, numbers: tuple[float, ...], unique: bool = False
) -> st.SearchStrategy[Array]:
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
