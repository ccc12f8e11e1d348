"""Cholesky, eigen, singular value and QR decompositions. Each works on stacks of matrices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from autonn.core.dispatch import IMPLEMENTATIONS, implements
from autonn.core.op import Op
from autonn.core.protocols import outside_graph
from autonn.core.types import Array, Value
from autonn.ops.complex_numbers import adjoint, conj, is_complex
from autonn.ops.compose import composes, constant
from autonn.ops.elementwise import or_one, zero_where
from autonn.ops.kinks import at_kink, no_slope_where
from autonn.ops.layout import new_array, order_of
from autonn.ops.spectra import (
    as_diagonal,
    as_hermitian,
    gaps,
    is_negligible,
    is_repeated,
    lower_half,
    onto_triangle,
    over,
    unless_turning,
)

Factors = tuple[Value, ...]

_ANY_PHASE = (
    "The phase of this complex singular vector or eigenvector is arbitrary, and has no derivative. "
    "Use only what does not depend on that phase, such as abs(v) or np.outer(v, v.conj())."
)
_ANY_BASIS = (
    "The extra vectors of svd(full_matrices=True) and qr(mode='complete') are an arbitrary "
    "basis, and have no derivative. Use only their span, full_matrices=False or 'reduced'."
)


# Cholesky


def _lower_inverse(lower: Value) -> Value:
    """The inverse of a lower triangle, by halves. np.linalg.inv would factorise it again."""
    if lower.shape[-1] <= 48:
        return np.linalg.inv(lower)
    half = lower.shape[-1] // 2
    top, bottom = _lower_inverse(lower[..., :half, :half]), _lower_inverse(lower[..., half:, half:])
    corner = -bottom @ lower[..., half:, :half] @ top
    rows = [top, np.zeros(corner.mT.shape, corner.dtype)], [corner, bottom]
    return np.concatenate([np.concatenate(row, -1) for row in rows], -2)


def _cholesky_rule(g: Value, out: Value, a: Value) -> Value:
    inverse = _lower_inverse(out)
    return onto_triangle(adjoint(inverse) @ lower_half(adjoint(out) @ np.tril(g)) @ inverse)


_cholesky = Op("cholesky", np.linalg.cholesky, _cholesky_rule, complex=True)


@composes(np.linalg.cholesky, order="C")
def cholesky(a: Value, /, *, upper: bool = False) -> Value:
    return _cholesky(a.mT).mT if upper else _cholesky(a)


# Eigenvalues of symmetric and Hermitian matrices


class EigResult(NamedTuple):
    eigenvalues: Value
    eigenvectors: Value


def _eigenpairs(out: Factors, a: Value) -> EigResult:
    values, vectors = out
    return EigResult(values, no_slope_where(vectors, is_repeated(values, a)))


def _from_eigenbasis(g: Value, vectors: Value, UPLO: str) -> Value:
    lower = onto_triangle(vectors @ g @ adjoint(vectors))
    return lower if UPLO.upper() == "L" else adjoint(lower)


def _before_turning(g: Value, vectors: Value, is_pivot: Array) -> Value:
    """LAPACK turns the phase of each complex eigenvector until one element, its pivot, is real.

    This takes `g` back through that step. A vector with no pivot must not depend on its phase.
    """
    turn = np.sum(conj(vectors) * g, -2, keepdims=True).imag
    g = unless_turning(g, zero_where(turn, np.any(is_pivot, -2, keepdims=True)), message=_ANY_PHASE)
    return g - 1j * turn * is_pivot / np.where(is_pivot, vectors.real, 1)


def _eigh_rule(g: Factors, out: Factors, a: Value, UPLO: str) -> tuple[Value]:
    (values, vectors), (g_values, g_vectors) = _eigenpairs(out, a), g
    if is_complex(a):
        # The pivot is the first element, or the last. One near 0 would not hold the phase still.
        is_end = np.arange(a.shape[-1])[:, None] == (0 if UPLO.upper() == "L" else a.shape[-1] - 1)
        is_firm = (vectors.imag == 0) & (abs(constant(vectors)) > np.finfo(a.dtype).eps ** 0.25)
        g_vectors = _before_turning(g_vectors, vectors, is_end & is_firm)
    inside = as_diagonal(g_values) + over(adjoint(vectors) @ g_vectors, gaps(values), values, a)
    return (_from_eigenbasis(inside, vectors, UPLO),)


def _eigvalsh_rule(g: Value, out: Value, a: Value, UPLO: Any) -> Value:
    return _from_eigenbasis(as_diagonal(g), np.linalg.eigh(a, UPLO).eigenvectors, UPLO)


_eigh = Op(
    "eigh", lambda a, UPLO: tuple(np.linalg.eigh(a, UPLO)), backward=_eigh_rule, complex=True
)
_eigvalsh = Op("eigvalsh", np.linalg.eigvalsh, _eigvalsh_rule, complex=True)
IMPLEMENTATIONS[np.linalg.eigh] = lambda a, UPLO="L": _eigenpairs(_eigh(a, UPLO=UPLO), a)
IMPLEMENTATIONS[np.linalg.eigvalsh] = lambda a, UPLO="L": _eigvalsh(a, UPLO=UPLO)


# Eigenvalues of any square matrix


def _before_scaling(g: Value, vectors: Value) -> Value:
    """`g`, taken back through LAPACK's scaling to length 1. The pivot is the largest element."""
    g = g - vectors * np.sum(conj(vectors) * g, -2, keepdims=True).real
    if not (is_complex(vectors) and vectors.size):
        return g
    real_sizes = np.where(vectors.imag == 0, abs(constant(vectors)), 0)
    is_pivot = np.arange(g.shape[-1])[:, None] == np.argmax(real_sizes, -2, keepdims=True)
    return _before_turning(g, vectors, is_pivot)


def _eig_rule(g: Factors, out: Factors, a: Value) -> tuple[Value]:
    (values, vectors), (g_values, g_vectors) = _eigenpairs(out, a), g
    left = np.linalg.inv(vectors)  # its rows are the left eigenvectors
    # Where vectors are parallel, as in a Jordan block, their eigenvalue has an infinite slope.
    is_defective = abs(constant(left)).max(-1, initial=0) > np.finfo(left.dtype).eps ** -0.75
    g_values = g_values * np.where(is_defective & (g_values != 0), np.nan, 1)
    turns = adjoint(vectors) @ _before_scaling(g_vectors, vectors)
    inside = as_diagonal(g_values) + over(turns, conj(gaps(values)), values, a)
    return (adjoint(left) @ inside @ adjoint(vectors),)


_eig = Op("eig", lambda a: tuple(np.linalg.eig(a)), backward=_eig_rule, complex=True)
IMPLEMENTATIONS[np.linalg.eig] = lambda a: _eigenpairs(_eig(a), a)
IMPLEMENTATIONS[np.linalg.eigvals] = lambda a: _eig(a)[0]


# Singular values


class SVDResult(NamedTuple):
    U: Value
    S: Value
    Vh: Value


def _triplets(out: Factors, a: Value) -> Factors:
    u, s, vh = out
    repeated, is_zero = is_repeated(s, a), is_negligible(s, s, a)[..., None, :]
    # The vector of a zero can turn freely too: on the longer side, or by a complex phase.
    u_is_free = repeated | (is_zero & (a.shape[-2] > a.shape[-1] or is_complex(a)))
    v_is_free = repeated | (is_zero & (a.shape[-1] > a.shape[-2] or is_complex(a)))
    return no_slope_where(u, u_is_free), s, no_slope_where(vh, v_is_free.mT)


def _past_zeros(g: Value, s: Value) -> Value:
    """A singular value is a size, so it has a kink at 0."""
    return at_kink(g * (s != 0), g, s, s == 0)


def _svd_rule(g: Factors, out: Factors, a: Value) -> tuple[Value]:
    (u, s, vh), (gu, gs, gvh) = _triplets(out, a), g
    in_u, in_v, row = adjoint(u) @ gu, vh @ adjoint(gvh), s[..., None, :]
    turn_u, turn_v = (in_u - adjoint(in_u)) / 2, (in_v - adjoint(in_v)) / 2
    together = turn_u + turn_v
    if is_complex(a):
        both = np.concatenate([together, gu, gvh.mT], -2)
        checked = unless_turning(both, np.diagonal(together, 0, -2, -1), message=_ANY_PHASE)
        together = checked[..., : s.shape[-1], :]
    turns = over(together, gaps(s), s, a) + over(turn_u - turn_v, row + row.mT, s, a)
    gradient = u @ (turns + as_diagonal(_past_zeros(gs, s))) @ vh
    # The vectors on the longer side can also leave their span.
    if a.shape[-2] > a.shape[-1]:
        gradient = gradient + over(gu - u @ in_u, row, s, a) @ vh
    elif a.shape[-2] < a.shape[-1]:
        gradient = gradient + u @ over(gvh - adjoint(in_v) @ vh, row.mT, s, a)
    return (gradient,)


def _svdvals_rule(g: Value, out: Value, a: Value) -> Value:
    u, _, vh = np.linalg.svd(a, full_matrices=False)
    return u * _past_zeros(g, out)[..., None, :] @ vh


_svd = Op("svd", lambda a: tuple(np.linalg.svd(a, False)), backward=_svd_rule, complex=True)
_svdvals = implements(np.linalg.svdvals)(
    Op("svdvals", np.linalg.svdvals, _svdvals_rule, complex=True)
)


def _hermitian_svd(a: Value) -> SVDResult:
    values, vectors = np.linalg.eigh(a)
    order = np.argsort(abs(constant(values)))[..., ::-1]
    values = np.take_along_axis(values, order, -1)
    u = np.take_along_axis(vectors, order[..., None, :], -1)
    return SVDResult(u, abs(values), adjoint(u * or_one(np.sign(values))[..., None, :]))


@implements(np.linalg.svd)
def svd(
    a: Value, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> SVDResult | Value:
    if not compute_uv:
        return np.sort(abs(np.linalg.eigvalsh(a)))[..., ::-1] if hermitian else _svdvals(a)
    if hermitian:
        return _hermitian_svd(a)
    u, s, vh = _triplets(_svd(a), a)
    if full_matrices and a.shape[-2] > a.shape[-1]:
        u = _completed(u, a, "svd")
    elif full_matrices and a.shape[-2] < a.shape[-1]:
        vh = _completed(vh.mT, a.mT, "transposed svd").mT
    return SVDResult(*(new_array(factor, "C") for factor in (u, s, vh)))


# QR


class QRResult(NamedTuple):
    Q: Value
    R: Value


def _qr_factors(out: Factors, a: Value) -> tuple[Value, Value, Array]:
    """Q and R, and which of Q's columns are arbitrary: all from the first dependent one of `a`."""
    q, r = out
    pivots = np.diagonal(constant(r), 0, -2, -1)
    is_free = is_negligible(pivots, constant(r).mT, a).cumsum(-1)[..., None, :] > 0
    return no_slope_where(q, is_free), no_slope_where(r, is_free.mT), is_free


def _qr_rule(g: Factors, out: Factors, a: Value) -> tuple[Value]:
    (q, r, is_free), (gq, gr) = _qr_factors(out, a), g
    inside = gq + q @ as_hermitian(r @ adjoint(np.triu(gr)) - adjoint(gq) @ q)
    regular = r + (is_free & np.eye(r.shape[-1], dtype=bool))
    return (adjoint(np.linalg.solve(regular, adjoint(inside))),)


_qr = Op("qr", lambda a: tuple(np.linalg.qr(a)), backward=_qr_rule, complex=True)


@composes(np.linalg.qr)
def qr(a: Value, mode: str = "reduced") -> QRResult | Value:
    if mode not in ("reduced", "complete", "r") or a.ndim < 2:
        return outside_graph(np.linalg.qr, (a, mode), {}, f"qr(mode={mode!r}), which has no rule,")
    rows, columns = a.shape[-2:]
    square_or_tall = a[..., :rows] if columns > rows else a
    q, r, _ = _qr_factors(_qr(square_or_tall), square_or_tall)
    if columns > rows:
        r = np.triu(new_array(np.concatenate([r, adjoint(q) @ a[..., rows:]], -1), order_of(a)))
    if mode == "complete" and rows > columns:
        zeros = np.zeros((*a.shape[:-2], rows - columns, columns), r.dtype)
        q, r = _completed(q, a, "qr"), np.concatenate([r, zeros], -2)
    return r if mode == "r" else QRResult(q, r)


# The columns that make a tall factor square: any basis of what is orthogonal to the matrix.

_SQUARE_FACTORS: dict[str, Callable[[Array], Array]] = {
    "svd": lambda a: np.linalg.svd(a).U,
    "transposed svd": lambda a: np.linalg.svd(a.mT).Vh.mT,
    "qr": lambda a: np.linalg.qr(a, "complete").Q,
}


def _complement_rule(g: Value, out: Value, a: Value, method: str) -> Value:
    overlap = adjoint(constant(out)) @ constant(g)
    g = unless_turning(g, overlap - adjoint(overlap), message=_ANY_BASIS)
    return -out @ adjoint(np.linalg.pinv(a) @ g)


_complement = Op(
    "complement",
    lambda a, method: _SQUARE_FACTORS[method](a)[..., a.shape[-1] :],
    _complement_rule,
    complex=True,
)


def _completed(factor: Value, a: Value, method: str) -> Value:
    values = np.linalg.svdvals(constant(a))
    is_deficient = np.any(is_negligible(values, values, a)[..., None], -2, keepdims=True)
    return np.concatenate([factor, no_slope_where(_complement(a, method=method), is_deficient)], -1)
