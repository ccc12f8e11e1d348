"""The parts of a complex number, and its size.

For a real loss L, the gradient of z is ∂L/∂Re z + i ∂L/∂Im z. None of these functions is
holomorphic, so each rule gives that directly.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from autonn.core.dispatch import IMPLEMENTATIONS, implements
from autonn.core.op import Op
from autonn.core.types import Array, Value
from autonn.ops.compose import constant, traceable
from autonn.ops.elementwise import Data, numpys, or_one
from autonn.ops.kinks import at_kink, no_slope_where


def is_complex(x: Value) -> bool:
    return x.dtype.kind == "c"


def conj(x: Data) -> Data:
    """The complex conjugate, with no op for real numbers."""
    return conjugate(x) if is_complex(x) else x


def adjoint(a: Value) -> Value:
    """The conjugate transpose of each matrix."""
    return conj(a.mT)


def squared_size(x: Value) -> Value:
    """|x|², with no kink at 0."""
    return np.square(x.real) + np.square(x.imag) if is_complex(x) else x * x


conjugate = numpys("conjugate", lambda g, out, z: conj(g), complex=True)


@traceable
def _joined(real: Array, imag: Array) -> Array:
    z = np.array(real, np.result_type(real, imag, 1j))
    z.imag = imag  # real + 1j * imag would turn an infinite part into NaN
    return z


from_parts = Op(
    "complex",
    _joined,
    lambda g, out, real, imag: g.real,
    lambda g, out, real, imag: g.imag,
    kind="elementwise",
    complex=True,
)
_real = Op(
    "real",
    np.real,
    lambda g, out, z: g,
    view=lambda z, real: from_parts(real, z.imag),
    kind="elementwise",
    complex=True,
)
_imag = Op(
    "imag",
    np.imag,
    lambda g, out, z: 1j * g,
    view=lambda z, imag: from_parts(z.real, imag),
    kind="elementwise",
    complex=True,
)
IMPLEMENTATIONS[np.real] = lambda val: _real(val) if is_complex(val) else val
IMPLEMENTATIONS[np.imag] = lambda val: _imag(val) if is_complex(val) else np.imag(constant(val))


@implements(np.real_if_close)
def real_if_close(a: Value, tol: float = 100) -> Value:
    return a if is_complex(np.real_if_close(constant(a), tol)) else a.real


def _absolute_rule(g: Value, out: Value, x: Value) -> Value:
    # For a complex number too the direction is np.sign(x), but that takes ten times as long.
    tiny = np.finfo(out.dtype).tiny
    direction = x * (1 / np.maximum(out, tiny)) if is_complex(x) else np.sign(x)
    return at_kink(g * direction, g, out, out == 0)


absolute = numpys("absolute", _absolute_rule, complex=True)
fabs = numpys("fabs", _absolute_rule)


def _angle_rule(g: Value, out: Value, z: Value) -> Value:
    if not is_complex(z):
        return np.zeros(g.shape, g.dtype)
    size = np.abs(z)
    return no_slope_where(g / or_one(size) * (1j * z / or_one(size)), size == 0)


_angle = Op("angle", np.angle, _angle_rule, kind="elementwise", complex=True)


@implements(np.angle)
def angle(z: Value, deg: bool = False) -> Value:
    return np.rad2deg(_angle(z)) if deg else _angle(z)


# The sign of a complex number is z / |z|, which turns with the angle. That of a real one is flat.
_sign = Op(
    "sign",
    np.sign,
    lambda g, out, z: (g * conj(out)).imag * 1j * out / abs(z),
    kind="elementwise",
    complex=True,
)


@implements(np.sign)
def sign(x: Value, /) -> Any:
    return _sign(x) if is_complex(x) else np.sign(constant(x))
