"""Cholesky, eigen, singular value and QR decompositions.

An op has one result, so a decomposition stacks its factors as the rows of one array.
"""

import sys
from typing import Any, NamedTuple

import numpy as np

from autonn.core.dispatch import implements
from autonn.core.op import Op
from autonn.core.protocols import outside_graph
from autonn.core.values import Array
from autonn.ops.compose import composes, constant
from autonn.ops.elementwise import or_one, zero_where
from autonn.ops.shortcuts import has_count


class EighResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


class SVDResult(NamedTuple):
    U: Any
    S: Any
    Vh: Any


class QRResult(NamedTuple):
    Q: Any
    R: Any


_no_slope_where = Op(
    "no_slope_where",
    lambda x, mask: x,
    lambda g, out, x, mask: g * np.where(mask, np.nan, 1).astype(g.dtype),
    None,
    kind="elementwise",
)


def no_slope_where(x: Array, mask: Array) -> Array:
    """`x`. If an element under the mask is used, the gradient is NaN, not a wrong number."""
    return x if has_count(mask, 0) else _no_slope_where(x, mask)


def noise(a: Array, dtype: Any) -> float:
    """How far off the spectrum of `a` may be, as a fraction of its largest value."""
    # NumPy decomposes in float64, whatever the dtype in which the result is then rounded.
    return 2 * (max(a.shape[-2:]) * sys.float_info.epsilon + float(np.finfo(dtype).eps))


def is_negligible(x: Array, values: Array, a: Array) -> Array:
    """Whether `x` is lost in the rounding of `values`, the spectrum of `a`."""
    largest = np.maximum.reduce(abs(constant(values)), -1, initial=0)
    limit = np.float64(noise(a, values.dtype)) * largest
    return abs(constant(x)) <= limit.reshape(limit.shape + (1,) * (x.ndim - limit.ndim))


def _gaps(values: Array) -> Array:
    return values[..., None, :] - values[..., :, None]


def _is_repeated(values: Array, a: Array) -> Array:
    """As a row. The vectors of a repeated value can turn freely, and have no derivative."""
    return is_negligible(_gaps(constant(values)), values, a).sum(-2, keepdims=True) > 1


def _over(dividend: Array, divisor: Array, values: Array, a: Array) -> Array:
    """The quotient, or 0 where the divisor is 0. The NaN from `no_slope_where` stays NaN."""
    return dividend / np.where(is_negligible(divisor, values, a), np.inf, divisor)


def _are_unused(*gradients: Array) -> bool:
    """Often only the values of a decomposition are used, and the vectors' terms can be skipped."""
    return all(type(g) is np.ndarray and not np.count_nonzero(g) for g in gradients)


def _as_diagonal(values: Array) -> Array:
    return zero_where(values[..., None, :], ~np.eye(values.shape[-1], dtype=bool))


def symmetric(a: Array) -> Array:
    """The matrix that NumPy sees when it reads only the lower triangle."""
    return np.where(np.tri(a.shape[-1], dtype=bool), a, a.mT)


def _lower_half(a: Array) -> Array:
    return np.tril(a) / (1 + np.eye(a.shape[-1], dtype=a.dtype))


def _onto_triangle(g: Array) -> Array:
    """The gradient of `symmetric`."""
    return _lower_half(g + g.mT)


def _cholesky_rule(g: Array, out: Array, a: Array) -> Array:
    half = np.linalg.solve(out.mT, _lower_half(out.mT @ np.tril(g)))
    return _onto_triangle(np.linalg.solve(out.mT, half.mT))


_cholesky = Op("cholesky", np.linalg.cholesky, _cholesky_rule)


@composes(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: bool = False) -> Any:
    return _cholesky(a.mT).mT if upper else _cholesky(a)


# Symmetric eigenproblems


def _eigh_forward(a: Array, UPLO: Any) -> Array:
    values, vectors = np.linalg.eigh(a, UPLO)
    return np.concatenate([values[..., None, :], vectors], -2)


def _eigenpairs(out: Array, a: Array) -> EighResult:
    values = out[..., 0, :]
    return EighResult(values, no_slope_where(out[..., 1:, :], _is_repeated(values, a)))


def _from_eigenbasis(g: Array, vectors: Array, UPLO: str) -> Array:
    lower = _onto_triangle(vectors @ g @ vectors.mT)
    return lower if UPLO.upper() == "L" else lower.mT


def _eigh_rule(g: Array, out: Array, a: Array, UPLO: str) -> Array:
    values, vectors = _eigenpairs(out, a)
    inside, g_vectors = _as_diagonal(g[..., 0, :]), g[..., 1:, :]
    if not _are_unused(g_vectors):
        inside = inside + _over(vectors.mT @ g_vectors, _gaps(values), values, a)
    return _from_eigenbasis(inside, vectors, UPLO)


_eigh = Op("eigh", _eigh_forward, _eigh_rule)
_eigvalsh = Op(
    "eigvalsh",
    np.linalg.eigvalsh,
    lambda g, out, a, UPLO: _from_eigenbasis(_as_diagonal(g), np.linalg.eigh(a, UPLO)[1], UPLO),
)


@composes(np.linalg.eigh)
def eigh(a: Any, UPLO: str = "L") -> EighResult:
    return _eigenpairs(_eigh(a, UPLO=UPLO), a)


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    return _eigvalsh(a, UPLO=UPLO)


# Singular values


def _svd_forward(a: Array) -> Array:
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    return np.concatenate([u, s[..., None, :], vh.mT], -2)


def _unstack_svd(out: Array, a: Array) -> tuple[Array, Array, Array]:
    rows = a.shape[-2]
    return out[..., :rows, :], out[..., rows, :], out[..., rows + 1 :, :]


def _triplets(out: Array, a: Array) -> tuple[Array, Array, Array]:
    u, s, v = _unstack_svd(out, a)
    repeated, is_zero = _is_repeated(s, a), is_negligible(s, s, a)[..., None, :]
    # On the longer side, the vector of a zero can turn freely too.
    u, v = (no_slope_where(x, repeated | (is_zero & (x.shape[-2] > x.shape[-1]))) for x in (u, v))
    return u, s, v


def _from_singular_values(g: Array, u: Array, s: Array, vh: Array) -> Array:
    return u * zero_where(g, s == 0)[..., None, :] @ vh


def _svd_rule(g: Array, out: Array, a: Array) -> Array:
    (u, s, v), (gu, gs, gv) = _triplets(out, a), _unstack_svd(g, a)
    if _are_unused(gu, gv):
        return _from_singular_values(gs, u, s, v.mT)
    in_u, in_v, row = u.mT @ gu, v.mT @ gv, s[..., None, :]
    turn_u, turn_v = (in_u - in_u.mT) / 2, (in_v - in_v.mT) / 2
    turns = _over(turn_u + turn_v, _gaps(s), s, a) + _over(turn_u - turn_v, row + row.mT, s, a)
    inside = turns + _as_diagonal(zero_where(gs, s == 0))
    if a.shape[-2] >= a.shape[-1]:
        return (u @ inside + (a.shape[-2] > a.shape[-1]) * _over(gu - u @ in_u, row, s, a)) @ v.mT
    return u @ (v @ inside.mT + _over(gv - v @ in_v, row, s, a)).mT


def _svdvals_rule(g: Array, out: Array, a: Array) -> Array:
    u, _, vh = np.linalg.svd(a, full_matrices=False)
    return _from_singular_values(g, u, out, vh)


_svd = Op("svd", _svd_forward, _svd_rule)
_svdvals = implements(np.linalg.svdvals)(Op("svdvals", np.linalg.svdvals, _svdvals_rule))


@composes(np.linalg.svd)
def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    if not compute_uv:
        return _svdvals(symmetric(a) if hermitian else a)
    if hermitian:
        values, vectors = eigh(a)
        order = np.argsort(abs(values))[..., ::-1]
        values = np.take_along_axis(values, order, -1)
        u = np.take_along_axis(vectors, order[..., None, :], -1)
        return SVDResult(u, abs(values), (u * or_one(np.sign(values))[..., None, :]).mT)
    u, s, v = _triplets(_svd(a), a)
    if full_matrices and a.shape[-2] > a.shape[-1]:
        u = _completed(u, a, "svd")
    elif full_matrices and a.shape[-2] < a.shape[-1]:
        v = _completed(v, a.mT, "transposed svd")
    return SVDResult(u, s, v.mT)


# QR


def _qr_factors(out: Array, a: Array) -> tuple[Array, Array, Array]:
    """Q and R, and which of Q's columns are arbitrary: all from the first dependent one of `a`."""
    q, r = out[..., : a.shape[-2], :], out[..., a.shape[-2] :, :]
    pivots = np.diagonal(constant(r), 0, -2, -1)
    is_free = is_negligible(pivots, constant(r).mT, a).cumsum(-1)[..., None, :] > 0
    return no_slope_where(q, is_free), no_slope_where(r, is_free.mT), is_free


def _qr_rule(g: Array, out: Array, a: Array) -> Array:
    (q, r, is_free), gq, gr = (
        _qr_factors(out, a),
        g[..., : a.shape[-2], :],
        g[..., a.shape[-2] :, :],
    )
    inside = gq + q @ symmetric(r @ np.triu(gr).mT - gq.mT @ q)
    return np.linalg.solve(r + (is_free & np.eye(r.shape[-1], dtype=bool)), inside.mT).mT


_qr = Op("qr", lambda a: np.concatenate(np.linalg.qr(a), -2), _qr_rule)


@composes(np.linalg.qr)
def qr(a: Any, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r") or a.ndim < 2:
        return outside_graph(np.linalg.qr, (a, mode), {}, f"qr(mode={mode!r}), which has no rule,")
    rows, columns = a.shape[-2:]
    square_or_tall = a[..., :rows] if columns > rows else a
    q, r, _ = _qr_factors(_qr(square_or_tall), square_or_tall)
    if columns > rows:
        r = np.concatenate([r, q.mT @ a[..., rows:]], -1)
    if mode == "complete" and rows > columns:
        zeros = np.zeros((*a.shape[:-2], rows - columns, columns), r.dtype)
        q, r = _completed(q, a, "qr"), np.concatenate([r, zeros], -2)
    return r if mode == "r" else QRResult(q, r)


# The columns that make a tall factor square: any basis of what is orthogonal to the matrix.

_SQUARE_FACTORS: dict[str, Any] = {
    "svd": lambda a: np.linalg.svd(a)[0],
    "transposed svd": lambda a: np.linalg.svd(a.mT)[2].mT,
    "qr": lambda a: np.linalg.qr(a, "complete")[0],
}


def _require_any_basis(g: Array, basis: Array) -> Array:
    """`g`, if the result stays the same when the basis turns within its own span."""
    turn = basis.mT @ g if g.any() else np.zeros((0, 0))
    if (abs(turn - turn.mT) > np.finfo(g.dtype).eps ** 0.5 * abs(g).max(initial=0)).any():
        raise TypeError(
            "The extra vectors of svd(full_matrices=True) and qr(mode='complete') are an arbitrary "
            "basis, and have no derivative. Use only their span, full_matrices=False or 'reduced'."
        )
    return g


_any_basis = Op("any_basis", _require_any_basis, lambda g, out, x, basis: g, None)
_complement = Op(
    "complement",
    lambda a, method: _SQUARE_FACTORS[method](a)[..., a.shape[-1] :],
    lambda g, out, a, method: -out @ (np.linalg.pinv(a) @ _any_basis(g, out)).mT,
)


def _completed(factor: Any, a: Any, method: str) -> Any:
    values = np.linalg.svdvals(constant(a))
    is_deficient = is_negligible(values, values, a).any(-1)[..., None, None]
    return np.concatenate([factor, no_slope_where(_complement(a, method=method), is_deficient)], -1)
