"""Products other than matmul."""

import math
from typing import Any

import numpy as np

from autonn.core.dispatch import implements
from autonn.core.op import Op
from autonn.core.values import Array
from autonn.ops.compose import axes_of, composes, constant, moved, operand, other_axes, rearranged
from autonn.ops.linalg import matmul
from autonn.ops.padding import pad_zeros
from autonn.ops.reduce import count
from autonn.ops.shortcuts import has_count


@composes(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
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


@composes(np.dot)
def dot(a: Any, b: Any, out: None = None) -> Any:
    a, b = operand(a), operand(b)
    if not (a.ndim and b.ndim):
        return a * b
    return matmul(a, b) if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@composes(np.inner)
def inner(a: Any, b: Any, /) -> Any:
    a, b = operand(a), operand(b)
    return dot(a, b) if not a.ndim or b.ndim < 2 else tensordot(a, b, (-1, -1))


def _flat(x: Any) -> Any:
    x = operand(x)
    return x if x.ndim == 1 else x.ravel()


@implements(np.vdot)
def vdot(a: Any, b: Any, /) -> Any:
    return matmul(_flat(a), _flat(b))


@implements(np.vecdot)
def vecdot(a: Any, b: Any, /) -> Any:
    a, b = operand(a), operand(b)
    if not a.ndim or a.shape[-1:] != b.shape[-1:]:
        raise ValueError(f"vecdot needs vectors of one length, not shapes {a.shape} and {b.shape}.")
    return np.einsum("...i,...i->...", a, b)


_outer = Op(
    "outer",
    lambda a, b: a[:, None] * b,
    lambda g, out, a, b: g @ b,
    lambda g, out, a, b: a @ g,
    kind="mixes",
)


@implements(np.outer)
def outer(a: Any, b: Any, out: None = None) -> Any:
    a, b = _flat(a), _flat(b)
    if all(has_count(np.isfinite(constant(x)), x.size) for x in (a, b)):
        return _outer(a, b)
    return a[:, None] * b  # whose unused elements are masked one by one


@composes(np.kron)
def kron(a: Any, b: Any) -> Any:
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
    "cross", _cross_forward, lambda g, out, a, b: _cross(b, g), lambda g, out, a, b: _cross(g, a)
)


@composes(np.cross)
def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None
) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = moved(operand(a), axisa, -1), moved(operand(b), axisb, -1)
    if not {a.shape[-1], b.shape[-1]} <= {2, 3}:
        raise ValueError(f"cross takes vectors of length 3, not {a.shape[-1]} and {b.shape[-1]}.")
    in_space = (
        x if x.shape[-1] == 3 else pad_zeros(x, [(0, 0)] * (x.ndim - 1) + [(0, 1)]) for x in (a, b)
    )
    result = _cross(*in_space)
    return result[..., 2] if a.shape[-1] == b.shape[-1] == 2 else moved(result, -1, axisc)
