"""Inverses, determinants and linear systems. Each works on stacks of matrices, as NumPy's do."""

import operator
from typing import Any, NamedTuple

import numpy as np

from autonn.core.dispatch import IMPLEMENTATIONS, implements
from autonn.core.op import Op
from autonn.core.tensor import handle
from autonn.core.values import Array
from autonn.ops.compose import composes, constant, follows, operand
from autonn.ops.decompositions import is_negligible, no_slope_where, symmetric
from autonn.ops.elementwise import zero_where

_inv = Op("inv", np.linalg.inv, lambda g, out, a: -(out.mT @ g @ out.mT))
IMPLEMENTATIONS[np.linalg.inv] = lambda a: _inv(a)

_solve = Op(
    "solve",
    np.linalg.solve,
    lambda g, out, a, b: -np.linalg.solve(a.mT, g) @ out.mT,
    lambda g, out, a, b: np.linalg.solve(a.mT, g),
)


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    a, b = operand(a), operand(b)
    return handle(_solve(a, b[:, None])[..., 0]) if b.ndim == 1 else _solve(a, b)


def _cofactors_forward(a: Array) -> Array:
    """det(a) a⁻ᵀ, or what that tends to where `a` is singular."""
    a, identity = a.astype(float), np.eye(a.shape[-1])
    with np.errstate(all="ignore"):
        det = np.linalg.det(a)[..., None, None]
        is_regular = (abs(det) > 1e-290) & (abs(det) < np.inf)
        result = det * np.linalg.inv(np.where(is_regular, a, identity)).mT
    hard = ~is_regular[..., 0, 0] & np.isfinite(a).all((-2, -1))
    if hard.any():
        u, s, vh = np.linalg.svd(a[hard])
        others = np.where(identity, 1, s[:, None, :]).prod(-1) * np.linalg.det(u @ vh)[:, None]
        result[hard] = u * others[:, None, :] @ vh
    return result


def _cofactors_rule(g: Array, out: Array, a: Array) -> Array:
    """A determinant is linear in each row, so its change is a sum with one row replaced in each."""
    each_row = np.eye(a.shape[-1], dtype=bool)[:, :, None]
    replaced = np.where(each_row, g[..., None, :, :], a[..., None, :, :])
    return zero_where(_cofactors(replaced), each_row).sum(-3)


_cofactors: Op = Op("cofactors", _cofactors_forward, _cofactors_rule)
_det = Op("det", np.linalg.det, lambda g, out, a: g[..., None, None] * _cofactors(a))
IMPLEMENTATIONS[np.linalg.det] = lambda a: _det(a)


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


def _slogdet_rule(g: Array, out: Array, a: Array) -> Array:
    is_singular = (out[0] == 0)[..., None, None]
    return g[1][..., None, None] * _inv(np.where(is_singular, np.eye(a.shape[-1]) > 0, a)).mT


_slogdet = Op("slogdet", lambda a: np.stack(np.linalg.slogdet(a)), _slogdet_rule)


@composes(np.linalg.slogdet)
def slogdet(a: Any) -> SlogdetResult:
    sign, size = _slogdet(a)
    return SlogdetResult(sign, no_slope_where(size, sign == 0))


@composes(np.linalg.matrix_power)
def matrix_power(a: Any, n: int) -> Any:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError(f"matrix_power needs square matrices, not shape {a.shape}.")
    if operator.index(n) == 0:
        return np.where(True, np.eye(a.shape[-1], dtype=a.dtype), a)
    base = result = _inv(a) if n < 0 else a
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result


def _pinv_rule(g: Array, out: Array, a: Array, rcond: Any) -> Array:
    """While the rank stays the same: the inverse's rule, and what lies outside its two ranges."""
    turn = g.mT @ out
    left, right = turn - a @ out @ turn, out.mT @ out @ g.mT
    return (left - turn.mT) @ out.mT + right - right @ out @ a


_pinv = Op("pinv", np.linalg.pinv, _pinv_rule)


@composes(np.linalg.pinv)
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, **options: Any) -> Any:
    a, rtol = operand(a), options.pop("rtol", 1e-15 if rcond is None else rcond)
    if options or (rcond is not None and rtol is not rcond):
        raise TypeError("pinv takes rcond or rtol, and hermitian.")
    rounding = max(a.shape[-2:]) * np.finfo(np.result_type(a.dtype, 1.0)).eps
    rtol = np.asarray(rounding if rtol is None else constant(rtol))
    a = symmetric(a) if hermitian else a
    if a.shape[-2] > a.shape[-1]:  # the rule is cheap for a wide matrix
        return pinv(a.mT, rtol).mT
    if np.any(rtol > rounding):  # the rule holds for singular values of 0, so make those 0
        u, s, vh = np.linalg.svd(a, full_matrices=False)
        stays = ((s > rtol[..., None] * s[..., :1]) | is_negligible(s, s, a))[..., None, :]
        a = a - (zero_where(u, stays) * s[..., None, :]) @ zero_where(vh, stays.mT)
    return _pinv(a, rcond=rtol)


@follows(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    a, b = operand(a).astype(float), operand(b)  # NumPy too solves in float64
    epsilon = np.finfo(float).eps
    x = pinv(a, epsilon * max(a.shape) if rcond is None else rcond if rcond >= 0 else epsilon) @ b
    return x, np.square(a @ x - b).sum(0), None, np.linalg.svdvals(a)
