"""Evenly spaced points, grids of them, and tables of their powers."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from autonn.core.dispatch import implements
from autonn.core.op import Op
from autonn.core.tensor import Tensor
from autonn.core.types import Operand, Value
from autonn.core.values import PYTHON_NUMBERS
from autonn.ops.compose import composes, follows, moved, operand
from autonn.ops.elementwise import cast, floating


def _weighted(g: Value, first: int, last: int, num: int, endpoint: bool) -> Value:
    """Each point takes a part from either end, which falls off in a straight line."""
    parts = np.linspace(first, last, num, endpoint).astype(g.dtype, copy=False)
    return g * parts.reshape(num, *[1] * (g.ndim - 1))


_linspace = Op(
    "linspace",
    np.linspace,
    lambda g, out, start, stop, **params: _weighted(g, 1, 0, **params),
    lambda g, out, start, stop, **params: _weighted(g, 0, 1, **params),
    kind="mixes",
    complex=True,
)


@composes(np.linspace)
def linspace(
    start: Operand,
    stop: Operand,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: None = None,
) -> Any:
    ends: list[Any] = [
        x if type(x) in PYTHON_NUMBERS else floating(operand(x)) for x in (start, stop)
    ]
    points = moved(_linspace(*ends, num=operator.index(num), endpoint=bool(endpoint)), 0, axis)
    if dtype is not None:
        is_whole = np.issubdtype(dtype, np.integer)
        points = Tensor(np.floor(points), dtype=dtype) if is_whole else cast(points, dtype)
    steps = num - bool(endpoint)
    return (points, (ends[1] - ends[0]) / steps if steps > 0 else np.nan) if retstep else points


@implements(np.meshgrid)
def meshgrid(
    *xi: Operand, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Value, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing is 'xy' or 'ij', not {indexing!r}.")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    lines = [
        operand(x).reshape([-1 if index == axis else 1 for index in range(len(xi))])
        for x, axis in zip(xi, axes, strict=True)
    ]
    grids = lines if sparse else np.broadcast_arrays(*lines)
    return tuple(grid.copy() if copy else grid for grid in grids)


@follows(np.vander)
def vander(x: Value, N: int | None = None, increasing: bool = False) -> Value:
    powers = np.arange(len(x) if N is None else N)
    return x[:, None] ** (powers if increasing else powers[::-1])


@composes(np.polyval)
def polyval(p: Operand, x: Operand) -> Value:
    x = operand(x)
    result = np.where(True, 0, x)  # zeros, which stay on the graph
    for number, coefficient in enumerate(operand(p)):
        result = (result * x if number else result) + coefficient
    return result
