"""Differences, integrals, interpolation, polynomials, convolution and grids."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autonn.core.op import Op
from autonn.core.tensor import Tensor
from autonn.core.values import PYTHON_NUMBERS, Array
from autonn.ops.compose import along, axes_of, composes, follows, moved, operand, real
from autonn.ops.elementwise import cast, or_one, zero_where
from autonn.ops.index import pick
from autonn.ops.padding import pad_zeros


def _neighbours(x: Any, axis: int) -> tuple[Any, Any]:
    return x[along(axis, slice(None, -1))], x[along(axis, slice(1, None))]


def _difference_forward(x: Array, axis: int) -> Array:
    before, after = _neighbours(x, axis)
    return after != before if x.dtype.kind == "b" else after - before


def _difference_rule(g: Array, out: Array, x: Array, axis: int) -> Array:
    edge = np.zeros((*x.shape[:axis], 1, *x.shape[axis + 1 :]), g.dtype)
    before, after = _neighbours(np.concatenate([edge, g, edge], axis), axis)
    return before - after if x.size else x


_difference = Op("diff", _difference_forward, _difference_rule, kind="mixes")


@composes(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    a = operand(a)
    axis = normalize_axis_index(axis, a.ndim)
    if n < 0:
        raise ValueError(f"The order of diff cannot be negative, but n is {n}.")
    if n and not (prepend is None and append is None):
        parts = [operand(part) for part in (prepend, a, append) if part is not None]
        edge = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
        a = np.concatenate([x if x.ndim else np.broadcast_to(x, edge) for x in parts], axis)
    for _ in range(n):
        a = _difference.apply((a,), {"axis": axis})
    return a


@follows(np.gradient)
def gradient(f: Any, *spacings: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f = real(f)
    axes = axes_of(f, axis)
    spacings = spacings if len(spacings) == len(axes) else (spacings or (1.0,)) * len(axes)
    return [
        moved(_slopes(moved(f, axis, -1), real(spacing), edge_order), -1, axis)
        for axis, spacing in zip(axes, spacings, strict=True)
    ]


def _unit_slopes_forward(f: Array) -> Array:
    first, last = f[..., 1:2] - f[..., :1], f[..., -1:] - f[..., -2:-1]
    return np.concatenate([first, (f[..., 2:] - f[..., :-2]) / 2, last], -1)


def _unit_slopes_rule(g: Array, out: Array, f: Array) -> Array:
    first, last = g[..., :1], g[..., -1:]
    weights = np.concatenate([-first, first, g[..., 1:-1] / 2, last, -last], -1)
    return weights[..., :-2] - weights[..., 2:]


# The usual call, with an even spacing, is one op where the general one takes a dozen.
_unit_slopes = Op("slopes", _unit_slopes_forward, _unit_slopes_rule, kind="mixes")


def _slopes(f: Any, spacing: Any, edge_order: int) -> Any:
    """Along the last axis, the slope of the parabola through each point and its neighbours."""
    if not spacing.ndim and edge_order == 1:
        return _unit_slopes(f) / spacing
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
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y = operand(y)
    before, after = _neighbours(y, axis % y.ndim)
    if x is not None and (x := operand(x)).ndim == 1:
        dx = np.diff(x).reshape([-1 if i == axis % y.ndim else 1 for i in range(y.ndim)])
    elif x is not None:
        dx = np.diff(x, axis=axis)
    return np.sum((before + after) * dx, axis) / 2


@follows(np.interp)
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    x, xp, fp = (cast(operand(each), np.float64) for each in (x, xp, fp))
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


@composes(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    x = operand(x)
    result = np.where(True, 0, x)  # zeros, which stay on the graph
    for number, coefficient in enumerate(operand(p)):
        result = (result * x if number else result) + coefficient
    return result


# Where the shorter operand lies wholly inside the longer. The other modes pad that one with zeros.
_correlate: Op = Op(
    "correlate",
    np.correlate,
    lambda g, out, a, v: np.convolve(g, v),
    lambda g, out, a, v: np.correlate(a, g),
)


def _signals(a: Any, v: Any) -> list[Any]:
    signals = [np.atleast_1d(operand(a)), np.atleast_1d(operand(v))]
    if any(signal.ndim != 1 or not signal.size for signal in signals):
        shapes = " and ".join(str(signal.shape) for signal in signals)
        raise ValueError(f"Signals have one axis and are not empty, but got shapes {shapes}.")
    return signals


@composes(np.correlate)
def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    a, v = _signals(a, v)
    if len(v) > len(a):
        return correlate(v, a, mode)[::-1]
    overhang = len(v) - 1
    widths = {"valid": (0, 0), "same": (len(v) // 2, overhang // 2), "full": (overhang, overhang)}
    if mode not in widths:
        raise ValueError(f"mode is 'valid', 'same' or 'full', not {mode!r}.")
    return _correlate(pad_zeros(a, [widths[mode]]) if any(widths[mode]) else a, v)


@composes(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    longer, shorter = sorted(_signals(a, v), key=len, reverse=True)
    return correlate(longer, shorter[::-1], mode)


def _weighted(g: Array, first: int, last: int, num: int, endpoint: bool) -> Array:
    """Each point takes a part from either end, which falls off in a straight line."""
    parts = np.linspace(first, last, num, endpoint).astype(g.dtype, copy=False)
    return g * parts.reshape(num, *[1] * (g.ndim - 1))


_linspace = Op(
    "linspace",
    np.linspace,
    lambda g, out, start, stop, **params: _weighted(g, 1, 0, **params),
    lambda g, out, start, stop, **params: _weighted(g, 0, 1, **params),
    kind="mixes",
)


@composes(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    start, stop = (x if type(x) in PYTHON_NUMBERS else real(x) for x in (start, stop))
    points = moved(
        _linspace(start, stop, num=operator.index(num), endpoint=bool(endpoint)), 0, axis
    )
    if dtype is not None:
        is_whole = np.issubdtype(dtype, np.integer)
        points = Tensor(np.floor(points), dtype=dtype) if is_whole else cast(points, dtype)
    steps = num - bool(endpoint)
    return (points, (stop - start) / steps if steps > 0 else np.nan) if retstep else points


@composes(np.meshgrid)
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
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
    return tuple(grid.copy() for grid in grids)
