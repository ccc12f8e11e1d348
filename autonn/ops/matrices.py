"""Inverses, determinants and linear systems. Each works on stacks of matrices, as NumPy's do."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from autonn.core.access import tracks
from autonn.core.context import context
from autonn.core.dispatch import IMPLEMENTATIONS, implements
from autonn.core.op import Op
from autonn.core.types import Array, Operand, Value
from autonn.ops.complex_numbers import adjoint, conj, is_complex, squared_size
from autonn.ops.compose import composes, constant, follows, moved, operand, traceable
from autonn.ops.elementwise import in_double, zero_where
from autonn.ops.kinks import no_slope_where
from autonn.ops.large_systems import is_large, solve_and_factorise
from autonn.ops.layout import new_array, order_of
from autonn.ops.spectra import as_hermitian, is_negligible, noise

# Inverses and systems

_inv = Op("inv", np.linalg.inv, lambda g, out, a: -(out.mT @ g @ out.mT), complex="holomorphic")
IMPLEMENTATIONS[np.linalg.inv] = lambda a: _inv(a)


def _solve_rule(g: Value, out: Value, a: Value, b: Value) -> tuple[Value, Value]:
    g_b = np.linalg.solve(a.mT, g)
    return -g_b @ out.mT, g_b


_solve = Op("solve", np.linalg.solve, backward=_solve_rule, complex="holomorphic")


@composes(np.linalg.solve)
def solve(a: Operand, b: Operand) -> Value:
    a, b = operand(a), operand(b)
    if b.ndim == 1:
        return solve(a, b[:, None])[..., 0]
    is_worth_keeping = context.recording and (tracks(a) or tracks(b)) and is_large(a, b)
    return solve_and_factorise(a, b)[0] if is_worth_keeping else _solve(a, b)


@follows(np.linalg.tensorinv)
def tensorinv(a: Value, ind: int = 2) -> Value:
    return _inv(a.reshape(math.prod(a.shape[ind:]), -1))


@follows(np.linalg.tensorsolve)
def tensorsolve(a: Operand, b: Operand, axes: Sequence[int] | None = None) -> Value:
    a, b = operand(a), operand(b).ravel()
    if axes is not None:
        a = moved(a, axes, range(-len(axes), 0))
    return solve(a.reshape(len(b), -1), b)


@implements(np.linalg.matrix_power)
def matrix_power(a: Value, n: int) -> Value:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError(f"matrix_power needs square matrices, not shape {a.shape}.")
    if operator.index(n) == 0:
        return new_array(np.where(True, np.eye(a.shape[-1], dtype=a.dtype), a), order_of(a))
    base = result = _inv(a) if n < 0 else a
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result


@follows(np.linalg.cond)
def cond(x: Value, p: float | Literal["fro", "nuc"] | None = None) -> Value:
    if p in (None, 2, -2):
        s = np.linalg.svdvals(x)
        return s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    return np.linalg.norm(x, p, (-2, -1)) * np.linalg.norm(_inv(x), p, (-2, -1))


# Determinants


@traceable
def cofactors(a: Array) -> Array:
    """det(a) a⁻ᵀ, or what that tends to where `a` is singular."""
    a, identity = in_double(a), np.eye(a.shape[-1])
    with np.errstate(all="ignore"):
        det = np.linalg.det(a)[..., None, None]
        is_regular = (abs(det) > 1e-290) & (abs(det) < np.inf)
        result = det * np.linalg.inv(np.where(is_regular, a, identity)).mT
    hard = ~is_regular[..., 0, 0] & np.isfinite(a).all((-2, -1))
    if hard.any():
        u, s, vh = np.linalg.svd(a[hard])
        others = np.where(identity, 1, s[:, None, :]).prod(-1) * np.linalg.det(u @ vh)[:, None]
        result[hard] = conj(u) * others[:, None, :] @ conj(vh)
    return result


def _cofactors_rule(g: Value, out: Value, a: Value) -> Value:
    """A determinant is linear in each row, so its change is a sum with one row replaced in each."""
    each_row = np.eye(a.shape[-1], dtype=bool)[:, :, None]
    replaced = np.where(each_row, g[..., None, :, :], a[..., None, :, :])
    return zero_where(_cofactors(replaced), each_row).sum(-3)


_cofactors: Op = Op("cofactors", cofactors, _cofactors_rule, complex="holomorphic")
_det = Op(
    "det",
    np.linalg.det,
    lambda g, out, a: g[..., None, None] * _cofactors(a),
    complex="holomorphic",
)
IMPLEMENTATIONS[np.linalg.det] = lambda a: _det(a)


class SlogdetResult(NamedTuple):
    sign: Value
    logabsdet: Value


def _slogdet_rule(g: SlogdetResult, out: SlogdetResult, a: Value) -> tuple[Value]:
    (g_sign, g_log), (sign, _) = g, out
    if is_complex(a):  # the sign is exp(iθ), and the logarithm of det(a) is logabsdet + iθ
        g_log = g_log + 1j * (g_sign * conj(sign)).imag
    regular = np.where((sign == 0)[..., None, None], np.eye(a.shape[-1], dtype=bool), a)
    return (g_log[..., None, None] * adjoint(np.linalg.inv(regular)),)


_slogdet = Op(
    "slogdet", lambda a: tuple(np.linalg.slogdet(a)), backward=_slogdet_rule, complex=True
)


@implements(np.linalg.slogdet)
def slogdet(a: Value) -> SlogdetResult:
    sign, size = _slogdet(a)
    return SlogdetResult(sign, no_slope_where(size, sign == 0))


# Least squares


def _pinv_rule(g: Value, out: Value, a: Value, rcond: Array) -> Value:
    """While the rank stays the same: the inverse's rule, and what lies outside its two ranges."""
    turn = adjoint(g) @ out
    left, right = turn - a @ out @ turn, adjoint(out) @ out @ adjoint(g)
    return (left - adjoint(turn)) @ adjoint(out) + right - right @ out @ a


_pinv = Op("pinv", np.linalg.pinv, _pinv_rule, complex=True)


@composes(np.linalg.pinv, order="C")
def pinv(
    a: Operand, rcond: Operand | None = None, hermitian: bool = False, **options: Operand | None
) -> Value:
    a, rtol = operand(a), options.pop("rtol", 1e-15 if rcond is None else rcond)
    if options or (rcond is not None and rtol is not rcond):
        raise TypeError("pinv takes rcond or rtol, and hermitian.")
    dtype = np.result_type(a.dtype, 1.0)
    rounding = max(a.shape[-2:]) * np.finfo(dtype).eps
    rtol = np.asarray(rounding if rtol is None else constant(rtol))
    a = as_hermitian(a) if hermitian else a
    if a.shape[-2] > a.shape[-1]:  # the rule is cheap for a wide matrix
        return pinv(a.mT, rtol).mT
    # The rule holds for singular values of 0, so make 0 of those that are cut and are not noise.
    if np.any(rtol > max(rounding, noise(a, dtype))):
        u, s, vh = np.linalg.svd(a, full_matrices=False)
        stays = ((s > rtol[..., None] * s[..., :1]) | is_negligible(s, s, a))[..., None, :]
        a = a - (zero_where(u, stays) * s[..., None, :]) @ zero_where(vh, stays.mT)
    return _pinv(a, rcond=rtol)


@follows(np.linalg.lstsq)
def lstsq(a: Operand, b: Operand, rcond: float | None = None) -> tuple[Value | None, ...]:
    a, b, epsilon = in_double(operand(a)), operand(b), np.finfo(float).eps
    x = pinv(a, epsilon * max(a.shape) if rcond is None else rcond if rcond >= 0 else epsilon) @ b
    return x, squared_size(a @ x - b).sum(0), None, np.linalg.svdvals(a)
