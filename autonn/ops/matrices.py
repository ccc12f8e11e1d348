"""Inverses, determinants and linear systems. Each works on stacks of matrices, as NumPy's do."""

import operator
from typing import Any, NamedTuple

import numpy as np

from autonn.core.dispatch import IMPLEMENTATIONS, implements
from autonn.core.op import Op
from autonn.core.values import Array
from autonn.ops.compose import composes, constant, follows, operand
from autonn.ops.decompositions import is_negligible, no_slope_where, noise, symmetric
from autonn.ops.elementwise import cast, zero_where
from autonn.ops.shortcuts import has_count, is_ordinary

_inv = Op("inv", np.linalg.inv, lambda g, out, a: -(out.mT @ g @ out.mT))
IMPLEMENTATIONS[np.linalg.inv] = lambda a: _inv(a)

_solve = Op(
    "solve",
    np.linalg.solve,
    lambda g, out, a, b: -np.linalg.solve(a.mT, g) @ out.mT,
    lambda g, out, a, b: np.linalg.solve(a.mT, g),
)
_solve_vector = Op(
    "solve",
    np.linalg.solve,
    lambda g, out, a, b: -np.linalg.solve(a.mT, g[..., None]) * out[..., None, :],
    lambda g, out, a, b: np.linalg.solve(a.mT, g[..., None])[..., 0],
)


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    a, b = operand(a), operand(b)
    return (_solve_vector if b.ndim == 1 else _solve).apply((a, b), {})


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


def _det_rule(g: Array, out: Array, a: Array) -> Array:
    if is_ordinary(out):
        return (g * out)[..., None, None] * np.linalg.inv(cast(a, float)).mT
    return g[..., None, None] * _cofactors(a)


_cofactors: Op = Op("cofactors", _cofactors_forward, _cofactors_rule)
_det = Op("det", np.linalg.det, _det_rule)
IMPLEMENTATIONS[np.linalg.det] = lambda a: _det(a)


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


def _slogdet_rule(g: Array, out: Array, a: Array) -> Array:
    is_singular = out[0] == 0
    if not has_count(is_singular, 0):
        a = np.where(is_singular[..., None, None], np.eye(a.shape[-1]) > 0, a)
    return g[1][..., None, None] * np.linalg.inv(a).mT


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
    dtype = np.result_type(a.dtype, 1.0)
    rounding = max(a.shape[-2:]) * np.finfo(dtype).eps
    rtol = np.asarray(rounding if rtol is None else constant(rtol))
    a = symmetric(a) if hermitian else a
    if a.shape[-2] > a.shape[-1]:  # the rule is cheap for a wide matrix
        return pinv(a.mT, rtol).mT
    # The rule holds for singular values of 0, so make 0 of those that are cut and are not noise.
    if np.any(rtol > max(rounding, noise(a, dtype))):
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
