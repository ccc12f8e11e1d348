"""Products other than matmul."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from autonn.core.dispatch import IMPLEMENTATIONS, implements
from autonn.core.op import Op
from autonn.core.types import Array, Operand, Value
from autonn.ops.complex_numbers import conj
from autonn.ops.compose import (
    axes_of,
    composes,
    follows,
    moved,
    operand,
    operands_of,
    other_axes,
    rearranged,
)
from autonn.ops.layout import new_array
from autonn.ops.linalg import matmul
from autonn.ops.padding import pad_zeros
from autonn.ops.reduce import count


@composes(np.tensordot, np.linalg.tensordot, order="C")
def tensordot(a: Operand, b: Operand, axes: Any = 2) -> Value:
    a, b = operand(a), operand(b)
    pair = (range(-axes, 0), range(axes)) if isinstance(axes, int | np.integer) else axes
    first, second = axes_of(a, pair[0]), axes_of(b, pair[1])
    if [a.shape[axis] for axis in first] != [b.shape[axis] for axis in second]:
        raise ValueError(
            f"Axes {first} of shape {a.shape} and axes {second} of shape {b.shape} are summed "
            "together, so their sizes must be equal. Transpose one operand, or choose other axes."
        )
    left, right, depth = other_axes(a, first), other_axes(b, second), count(a, first)
    rows = rearranged(a, left + first, (count(a, left), depth))
    columns = rearranged(b, second + right, (depth, count(b, right)))
    shape = (*[a.shape[axis] for axis in left], *[b.shape[axis] for axis in right])
    return rearranged(matmul(rows, columns), (0, 1), shape)


@implements(np.dot)
def dot(a: Operand, b: Operand, out: None = None) -> Value:
    a, b = operand(a), operand(b)
    if not (a.ndim and b.ndim):
        return new_array(a * b, "C" if max(a.ndim, b.ndim) <= 2 else "K")
    return new_array(matmul(a, b) if b.ndim <= 2 else tensordot(a, b, (-1, -2)), "C")


@implements(np.inner)
def inner(a: Operand, b: Operand, /) -> Value:
    a, b = operand(a), operand(b)
    return dot(a, b.mT if a.ndim and b.ndim > 1 else b)


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Sequence[Operand]) -> Value:
    factors = operands_of(arrays)
    ranks = [factor.ndim for factor in factors]
    if len(ranks) < 2 or (len(ranks) > 2 and (set(ranks[1:-1]) != {2} or set(ranks) - {1, 2})):
        raise np.linalg.LinAlgError(
            "multi_dot takes two matrices or more, of which the first and the last may be vectors."
        )
    while len(factors) > 1:  # summing over the longest axis first keeps the products small
        i = int(np.argmax([math.prod(factor.shape[-1:]) for factor in factors[:-1]]))
        factors[i : i + 2] = [dot(factors[i], factors[i + 1])]
    return factors[0]


def _flat(data: Operand) -> Value:
    x = operand(data)
    return x if x.ndim == 1 else x.ravel()


@implements(np.vdot)
def vdot(a: Operand, b: Operand, /) -> Value:
    return matmul(conj(_flat(a)), _flat(b))


@implements(np.vecdot)
def vecdot(a: Operand, b: Operand, /) -> Value:
    a, b = operand(a), operand(b)
    if not a.ndim or a.shape[-1:] != b.shape[-1:]:
        raise ValueError(f"vecdot needs vectors of one length, not shapes {a.shape} and {b.shape}.")
    return np.einsum("...i,...i->...", conj(a), b)


IMPLEMENTATIONS[np.linalg.vecdot] = lambda x1, x2, /, *, axis=-1: vecdot(
    moved(operand(x1), axis, -1), moved(operand(x2), axis, -1)
)

if hasattr(np, "matvec"):  # from NumPy 2.2 on
    composes(np.matvec)(lambda a, v, /: (operand(a) @ operand(v)[..., None])[..., 0])
    composes(np.vecmat)(lambda v, a, /: (conj(operand(v))[..., None, :] @ operand(a))[..., 0, :])


@implements(np.outer)
def outer(a: Operand, b: Operand, out: None = None) -> Value:
    return _flat(a)[:, None] * _flat(b)


follows(np.linalg.outer)(outer)


@composes(np.kron)
def kron(a: Operand, b: Operand) -> Value:
    a, b = operand(a), operand(b)
    rank = max(a.ndim, b.ndim)
    pairs = list(zip(*((1,) * (rank - x.ndim) + x.shape for x in (a, b)), strict=True))
    left = a.reshape([n for size, _ in pairs for n in (size, 1)])
    right = b.reshape([n for _, size in pairs for n in (1, size)])
    return (left * right).reshape([math.prod(pair) for pair in pairs])


def _cross_forward(a: Array, b: Array) -> Array:
    turns = ((1, 2), (2, 0), (0, 1))
    return np.stack([a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in turns], -1)


_cross: Op = Op(
    "cross",
    _cross_forward,
    lambda g, out, a, b: _cross(b, g),
    lambda g, out, a, b: _cross(g, a),
    complex="holomorphic",
)


@composes(np.cross)
def cross(
    a: Operand,
    b: Operand,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
) -> Value:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = moved(operand(a), axisa, -1), moved(operand(b), axisb, -1)
    if not {a.shape[-1], b.shape[-1]} <= {2, 3}:
        raise ValueError(f"cross takes vectors of length 3, not {a.shape[-1]} and {b.shape[-1]}.")
    in_space = (
        x if x.shape[-1] == 3 else pad_zeros(x, [(0, 0)] * (x.ndim - 1) + [(0, 1)]) for x in (a, b)
    )
    result = new_array(_cross(*in_space), "C")
    return result[..., 2] if a.shape[-1] == b.shape[-1] == 2 else moved(result, -1, axisc)


follows(np.linalg.cross)(lambda x1, x2, /, *, axis=-1: cross(x1, x2, axis=axis))
