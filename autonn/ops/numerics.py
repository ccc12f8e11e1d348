"""Functions of sampled data: differences, integrals, interpolation and convolution."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autonn.core.dispatch import implements
from autonn.core.op import Op
from autonn.core.types import Array, Operand, Value
from autonn.ops.complex_numbers import conj
from autonn.ops.compose import (
    Axis,
    along,
    axes_of,
    composes,
    follows,
    moved,
    operand,
    operands_of,
)
from autonn.ops.elementwise import floating, in_double, or_one, zero_where
from autonn.ops.index import pick
from autonn.ops.padding import pad_zeros


def _neighbours(x: Value, axis: int) -> tuple[Value, Value]:
    return x[along(axis, slice(None, -1))], x[along(axis, slice(1, None))]


def _differences(x: Array, axis: int) -> Array:
    before, after = _neighbours(x, axis)
    return after != before if x.dtype.kind == "b" else after - before


def _differences_rule(g: Value, out: Value, x: Value, axis: int) -> Value:
    edge = np.zeros((*x.shape[:axis], 1, *x.shape[axis + 1 :]), g.dtype)
    before, after = _neighbours(np.concatenate([edge, g, edge], axis), axis)
    return before - after if x.size else x


_diff = Op("diff", _differences, _differences_rule, kind="mixes", complex=True)


@implements(np.diff)
def diff(
    a: Operand,
    n: int = 1,
    axis: int = -1,
    prepend: Operand | None = None,
    append: Operand | None = None,
) -> Value:
    a = operand(a)
    axis = normalize_axis_index(axis, a.ndim)
    if n < 0:
        raise ValueError(f"The order of diff cannot be negative, but n is {n}.")
    if n and not (prepend is None and append is None):
        parts = [operand(part) for part in (prepend, a, append) if part is not None]
        edge = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
        a = np.concatenate([x if x.ndim else np.broadcast_to(x, edge) for x in parts], axis)
    for _ in range(n):
        a = _diff(a, axis=axis)
    return a


@follows(np.gradient)
def gradient(f: Operand, *spacings: Operand, axis: Axis = None, edge_order: int = 1) -> list[Value]:
    f = floating(operand(f))
    axes = axes_of(f, axis)
    spacings = spacings if len(spacings) == len(axes) else (spacings or (1.0,)) * len(axes)
    return [
        moved(_slopes(moved(f, axis, -1), floating(operand(spacing)), edge_order), -1, axis)
        for axis, spacing in zip(axes, spacings, strict=True)
    ]


def _slopes(f: Value, spacing: Value, edge_order: int) -> Value:
    """Along the last axis, the slope of the parabola through each point and its neighbours."""
    steps = np.diff(spacing) if spacing.ndim else np.broadcast_to(spacing, f.shape[-1] - 1)
    inner = (f[..., 2:] - f[..., :-2]) / (steps[:-1] + steps[1:])
    chords = np.diff(f) / steps
    bends = np.diff(chords) / (steps[:-1] + steps[1:])
    if spacing.ndim:  # between even steps the middle point does not count, not even as NaN
        lean = steps[:-1] - steps[1:]
        inner = inner + lean * zero_where(bends, (lean == 0) & ~np.isfinite(bends))
    first, last = chords[..., :1], chords[..., -1:]
    if edge_order == 2:
        first, last = first - bends[..., :1] * steps[0], last + bends[..., -1:] * steps[-1]
    return np.concatenate([first, inner, last], -1)


@follows(np.trapezoid)
def trapezoid(y: Operand, x: Operand | None = None, dx: Operand = 1.0, axis: int = -1) -> Value:
    y = operand(y)
    before, after = _neighbours(y, axis % y.ndim)
    if x is not None and (x := operand(x)).ndim == 1:
        dx = np.diff(x).reshape([-1 if i == axis % y.ndim else 1 for i in range(y.ndim)])
    elif x is not None:
        dx = np.diff(x, axis=axis)
    return np.sum((before + after) * dx, axis) / 2


@follows(np.interp)
def interp(
    x: Operand,
    xp: Operand,
    fp: Operand,
    left: Operand | None = None,
    right: Operand | None = None,
    period: Operand | None = None,
) -> Value:
    x, xp, fp = map(in_double, operands_of([x, xp, fp]))
    return _interp(x, xp, fp, left, right, period)


def _interp(x: Value, xp: Value, fp: Value, left: Any, right: Any, period: Any) -> Value:
    if period is not None:
        period, left, right = abs(period), None, None
        x, xp = x % period, xp % period
        order = np.argsort(xp)
        xp, fp = pick(xp, order), pick(fp, order)
        xp = np.concatenate([xp[-1:] - period, xp, xp[:1] + period])
        fp = np.concatenate([fp[-1:], fp, fp[:1]])
    end = np.minimum(np.maximum(np.searchsorted(xp, x, "right"), 1), len(xp) - 1)
    start = np.maximum(end - 1, 0)
    slope = (pick(fp, end) - pick(fp, start)) / or_one(pick(xp, end) - pick(xp, start))
    knot = np.where(x >= pick(xp, end), end, start)
    past = x - pick(xp, knot)
    result = pick(fp, knot) + past * zero_where(slope, (past == 0) & ~np.isfinite(slope))
    result = np.where(x < xp[0], fp[0] if left is None else left, result)
    return np.where(x > xp[-1], fp[-1] if right is None else right, result)


# Where the shorter operand lies wholly inside the longer. The other modes pad that one with zeros.
_correlate: Op = Op(
    "correlate",
    np.correlate,
    lambda g, out, a, v: np.convolve(g, v),
    lambda g, out, a, v: np.correlate(a, g),
    complex=True,
)


def _signals(a: Operand, v: Operand) -> list[Value]:
    signals: list[Value] = [np.atleast_1d(operand(a)), np.atleast_1d(operand(v))]
    if any(signal.ndim != 1 or not signal.size for signal in signals):
        shapes = " and ".join(str(signal.shape) for signal in signals)
        raise ValueError(f"Signals have one axis and are not empty, but got shapes {shapes}.")
    return signals


@composes(np.correlate)
def correlate(a: Operand, v: Operand, mode: str = "valid") -> Value:
    a, v = _signals(a, v)
    if len(v) > len(a):
        return conj(correlate(v, a, mode)[::-1])
    overhang = len(v) - 1
    widths = {"valid": (0, 0), "same": (len(v) // 2, overhang // 2), "full": (overhang, overhang)}
    if mode not in widths:
        raise ValueError(f"mode is 'valid', 'same' or 'full', not {mode!r}.")
    return _correlate(pad_zeros(a, [widths[mode]]) if any(widths[mode]) else a, v)


@composes(np.convolve)
def convolve(a: Operand, v: Operand, mode: str = "full") -> Value:
    longer, shorter = sorted(_signals(a, v), key=len, reverse=True)
    return correlate(longer, conj(shorter[::-1]), mode)
