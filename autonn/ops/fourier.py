"""np.fft. A transform is linear, and its gradient is the opposite transform of `g`."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from autonn.core.dispatch import IMPLEMENTATIONS, implements
from autonn.core.op import Op
from autonn.core.types import Array, Shape, Value
from autonn.ops.complex_numbers import conj
from autonn.ops.compose import Axes, Axis, axes_of
from autonn.ops.padding import pad_zeros

# The adjoint of a transform is the opposite one, with the same factor in front.
_OPPOSITE_NORM = {None: "forward", "backward": "forward", "ortho": "ortho", "forward": "backward"}


def _opposite(op: Op, g: Value, s: Shape, axes: Axes, norm: str | None) -> Value:
    return op(g, s=s, axes=axes, norm=_OPPOSITE_NORM[norm])


def _resized(g: Value, x: Value) -> Value:
    """A transform first cuts `x` or pads it with zeros. This takes `g` back to the shape of `x`."""
    if g.shape == x.shape:
        return g
    cut = g[tuple(map(slice, x.shape))]
    return pad_zeros(cut, [(0, n - m) for n, m in zip(x.shape, cut.shape, strict=True)])


def _twins(g: Value, s: Shape, axes: Axes, norm: str | None) -> Array:
    """How many frequencies each one in half a spectrum stands for: itself, and its mirror image."""
    frequencies = np.arange(s[-1] // 2 + 1)
    counts = np.where(2 * frequencies % s[-1], 2, 1).astype(np.finfo(g.dtype).dtype)
    return counts.reshape(-1, *[1] * (g.ndim - 1 - axes[-1]))


_fft: Op = Op(
    "fft",
    np.fft.fftn,
    lambda g, out, x, **how: _resized(_opposite(_ifft, g, **how), x),
    complex=True,
)
_ifft: Op = Op(
    "ifft",
    np.fft.ifftn,
    lambda g, out, x, **how: _resized(_opposite(_fft, g, **how), x),
    complex=True,
)
_rfft: Op = Op(
    "rfft",
    np.fft.rfftn,
    lambda g, out, x, **how: _resized(_opposite(_irfft, g / _twins(g, **how), **how), x),
    complex=True,
)
_irfft: Op = Op(
    "irfft",
    np.fft.irfftn,
    lambda g, out, x, **how: _resized(_opposite(_rfft, g, **how) * _twins(g, **how), x),
    complex=True,
)


def _over_axes(
    op: Op,
    a: Value,
    s: Sequence[int | None] | None = None,
    axes: Sequence[int] | None = None,
    norm: str | None = None,
    out: None = None,
) -> Value:
    axes = normalize_axis_tuple(
        range(-(a.ndim if s is None else len(s)), 0) if axes is None else axes, a.ndim
    )
    usual = [a.shape[axis] for axis in axes]
    if op is _irfft:
        usual[-1] = 2 * (usual[-1] - 1)
    if s is not None and len(s) != len(axes):
        raise ValueError(f"s has {len(s)} size(s), but there are {len(axes)} axes to transform.")
    sizes = tuple(
        default if size is None else a.shape[axis] if size == -1 else int(size)
        for size, default, axis in zip(usual if s is None else s, usual, axes, strict=True)
    )
    return op(a, s=sizes, axes=axes, norm=norm) if axes else a


def _over_two_axes(
    op: Op,
    a: Value,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = (-2, -1),
    norm: str | None = None,
    out: None = None,
) -> Value:
    return _over_axes(op, a, s, axes, norm)


def _over_one_axis(
    op: Op,
    a: Value,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    out: None = None,
) -> Value:
    if n is not None and n < 1:
        raise ValueError(f"A Fourier transform needs at least one point, but n is {n}.")
    return _over_axes(op, a, (n,), (axis,), norm)


for _op in (_fft, _ifft, _rfft, _irfft):
    for _suffix, _form in (("", _over_one_axis), ("2", _over_two_axes), ("n", _over_axes)):
        IMPLEMENTATIONS[getattr(np.fft, _op.name + _suffix)] = functools.partial(_form, _op)


@implements(np.fft.hfft)
def hfft(
    a: Value, n: int | None = None, axis: int = -1, norm: str | None = None, out: None = None
) -> Value:
    return _over_one_axis(_irfft, conj(a), n, axis, _OPPOSITE_NORM.get(norm, norm))


@implements(np.fft.ihfft)
def ihfft(
    a: Value, n: int | None = None, axis: int = -1, norm: str | None = None, out: None = None
) -> Value:
    return conj(_over_one_axis(_rfft, a, n, axis, _OPPOSITE_NORM.get(norm, norm)))


def _shift(direction: int, x: Value, axes: Axis = None) -> Value:
    axes = axes_of(x, axes)
    return np.roll(x, [direction * (x.shape[axis] // 2) for axis in axes], axes)


IMPLEMENTATIONS[np.fft.fftshift] = functools.partial(_shift, 1)
IMPLEMENTATIONS[np.fft.ifftshift] = functools.partial(_shift, -1)
