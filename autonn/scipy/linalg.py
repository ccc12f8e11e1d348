"""`scipy.linalg` on tensors. The `overwrite_` options are accepted, and nothing is overwritten.

>>> from autonn.scipy import linalg
>>> an.grad(lambda a: np.trace(linalg.expm(a)))(np.zeros((2, 2)))
array([[1., 0.],
       [0., 1.]])
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg

from autonn.core.op import Op
from autonn.core.types import Array, Operand, Value
from autonn.ops.checks import require
from autonn.ops.complex_numbers import adjoint, conj
from autonn.ops.compose import constant, operand, traceable
from autonn.ops.elementwise import cast, floating, or_one, zero_where
from autonn.ops.spectra import as_hermitian


def __getattr__(name: str) -> Any:
    return getattr(scipy.linalg, name)


def _op(name: str, forward: Callable[..., Array], rule: Callable[..., Any]) -> Op:
    forward.__name__ = name
    return Op(name, traceable(forward), backward=rule, complex="holomorphic")


def _finite(data: Operand, check_finite: bool = True) -> Value:
    x = floating(operand(data))
    if check_finite:
        require(np.isfinite(x), constant(x), _not_finite)
    return x


def _not_finite(number: Array) -> ValueError:
    return ValueError(f"An array holds {number}. To go on all the same, pass check_finite=False.")


def _on_columns(solver: Callable[[Value], Value], b: Value) -> Value:
    """Call a solver that takes matrices of right-hand sides, also for a single vector."""
    return solver(b[:, None])[..., 0] if b.ndim == 1 else solver(b)


# Triangular systems, and Cholesky's factor


def _triangular_rule(
    g: Value, x: Value, a: Value, b: Value, lower: bool, unit_diagonal: bool
) -> tuple[Value, Value]:
    g_b = _solve_triangular(a.mT, g, lower=not lower, unit_diagonal=unit_diagonal)
    is_read = np.tri(a.shape[-1], k=-unit_diagonal, dtype=bool)
    return zero_where(-g_b @ x.mT, ~(is_read if lower else is_read.T)), g_b


_solve_triangular: Op = _op(
    "solve_triangular",
    lambda a, b, **options: scipy.linalg.solve_triangular(a, b, check_finite=False, **options),
    _triangular_rule,
)


def solve_triangular(
    a: Operand,
    b: Operand,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Value:
    """Solve a x = b, reading only one triangle of `a`."""
    matrix = _finite(a, check_finite)
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"trans is 0, 1, 2, 'N', 'T' or 'C', not {trans!r}.")
    if trans not in (0, "N"):
        matrix, lower = matrix.mT if trans in (1, "T") else adjoint(matrix), not lower
    options = {"lower": bool(lower), "unit_diagonal": bool(unit_diagonal)}
    return _on_columns(lambda b: _solve_triangular(matrix, b, **options), _finite(b, check_finite))


def cholesky(
    a: Operand, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Value:
    """The upper factor u with a = uᴴu, or the lower. It reads that triangle of `a` alone."""
    return np.linalg.cholesky(np.atleast_2d(_finite(a, check_finite)), upper=not lower)


def cho_factor(
    a: Operand, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Value, bool]:
    """The factor and `lower`, for `cho_solve`. The other triangle holds zeros."""
    return cholesky(a, lower, check_finite=check_finite), lower


def cho_solve(
    c_and_lower: tuple[Operand, bool],
    b: Operand,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Value:
    """Solve a x = b, given what `cho_factor` made of `a`."""
    factor, is_lower = c_and_lower
    factor = _finite(factor, check_finite)
    lower = factor if is_lower else adjoint(factor)

    def solver(b: Value) -> Value:
        halfway = _solve_triangular(lower, b, lower=True, unit_diagonal=False)
        return _solve_triangular(adjoint(lower), halfway, lower=False, unit_diagonal=False)

    return _on_columns(solver, _finite(b, check_finite))


# General systems


def solve(
    a: Operand,
    b: Operand,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Value:
    """Solve a x = b. Only the part of `a` that `assume_a` leaves open is read."""
    matrix = _as_assumed(np.atleast_2d(_finite(a, check_finite)), assume_a, lower)
    matrix, b = matrix.mT if transposed else matrix, np.atleast_1d(_finite(b, check_finite))
    if assume_a in ("pos", "positive definite"):
        return cho_solve(cho_factor(matrix, check_finite=False), b, check_finite=False)
    return np.linalg.solve(matrix, b)


def _as_assumed(a: Value, structure: str | None, lower: bool) -> Value:
    match structure:
        case None | "gen" | "general" | "banded":
            return a
        case "pos" | "positive definite" | "her" | "hermitian":
            return as_hermitian(a) if lower else conj(as_hermitian(a.mT))
        case "sym" | "symmetric":
            return np.where(np.tri(a.shape[-1], dtype=bool) == lower, a, a.mT)
        case "diagonal":
            return np.tril(np.triu(a))
        case "tridiagonal":
            return np.tril(np.triu(a, -1), 1)
        case "upper triangular":
            return np.triu(a)
        case "lower triangular":
            return np.tril(a)
    raise ValueError(f"assume_a is a structure such as 'general' or 'pos', not {structure!r}.")


def _banded_rule(g: Value, x: Value, bands: Value, b: Value, below: int, above: int) -> Any:
    # bands[r, j] is the matrix's element in column j and in row j + r − above.
    places, size = np.arange(below + above + 1)[:, None], bands.shape[-1]
    rows = np.arange(size) + places - below  # for the bands of the transpose
    flipped = bands[..., places[::-1], rows % size]
    g_b = _solve_banded(flipped, g, below=above, above=below)
    rows = np.arange(size) + places - above
    g_bands = -np.sum(g_b[..., rows % size, :] * x[..., None, :, :], -1)
    return zero_where(g_bands, (rows < 0) | (rows >= size)), g_b


_solve_banded: Op = _op(
    "solve_banded",
    lambda bands, b, below, above: scipy.linalg.solve_banded(
        (below, above), bands, b, check_finite=False
    ),
    _banded_rule,
)


def solve_banded(
    l_and_u: tuple[int, int],
    ab: Operand,
    b: Operand,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Value:
    """Solve a x = b, where the rows of `ab` are the diagonals of `a`."""
    bands, b, (below, above) = *_alike(ab, b, check_finite=check_finite), l_and_u
    return _on_columns(lambda b: _solve_banded(bands, b, below=below, above=above), b)


def _alike(*matrices: Operand, check_finite: bool = True) -> list[Value]:
    """LAPACK takes one dtype, and some of SciPy's solvers mishandle a mix."""
    values = [_finite(matrix, check_finite) for matrix in matrices]
    dtype = np.result_type(*(value.dtype for value in values))
    return [cast(value, dtype) for value in values]


def _sylvester_rule(g: Value, x: Value, a: Value, b: Value, q: Value) -> tuple[Value, ...]:
    g_q = _solve_sylvester(a.mT, b.mT, g)
    return -g_q @ x.mT, -x.mT @ g_q, g_q


_solve_sylvester: Op = _op(
    "solve_sylvester", lambda a, b, q: scipy.linalg.solve_sylvester(a, b, q), _sylvester_rule
)


def solve_sylvester(a: Operand, b: Operand, q: Operand) -> Value:
    """Solve a x + x b = q."""
    return _solve_sylvester(*_alike(a, b, q))


def solve_continuous_lyapunov(a: Operand, q: Operand) -> Value:
    """Solve a x + x aᴴ = q."""
    return solve_sylvester(a, adjoint(operand(a)), q)


def inv(a: Operand, overwrite_a: bool = False, check_finite: bool = True) -> Value:
    return np.linalg.inv(_finite(a, check_finite))


def det(a: Operand, overwrite_a: bool = False, check_finite: bool = True) -> Value:
    return np.linalg.det(_finite(a, check_finite))


def norm(
    a: Operand, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Any:
    return np.linalg.norm(_finite(a, check_finite), ord, axis, keepdims)


# Functions of a matrix


def _expm_rule(g: Value, out: Value, a: Value) -> Value:
    """The upper right block of exp([[a, g], [0, a]]) is the derivative of exp at a along g."""
    # The result is linear in g, whose size must not change how finely expm divides its argument.
    size, scale = a.shape[-1], or_one(abs(constant(g)).max((-2, -1), keepdims=True, initial=0))
    block: Array = np.block([[a.mT, g / scale], [np.zeros(a.shape, a.dtype), a.mT]])
    return _expm(block)[..., :size, size:] * scale


_expm: Op = _op("expm", lambda a: scipy.linalg.expm(a), _expm_rule)
_sqrtm = _op(
    "sqrtm",
    lambda a: scipy.linalg.sqrtm(a),
    lambda g, out, a: _solve_sylvester(out.mT, out.mT, g),
)


def expm(A: Operand) -> Value:
    """The matrix exponential."""
    return _expm(np.atleast_2d(floating(operand(A))))


def sqrtm(A: Operand) -> Value:
    """The principal square root of a matrix. It is complex if an eigenvalue is negative."""
    return _sqrtm(np.atleast_2d(floating(operand(A))))


def block_diag(*arrs: Operand) -> Value:
    """A matrix with these along its diagonal, and zeros elsewhere."""
    blocks: list[Value] = [np.atleast_2d(operand(block)) for block in arrs or [np.zeros(0)]]
    batch = np.broadcast_shapes(*(block.shape[:-2] for block in blocks))
    rows, before, after = [], 0, sum(block.shape[-1] for block in blocks)
    for block in blocks:
        after -= block.shape[-1]
        stack = np.broadcast_to(block, batch + block.shape[-2:])
        rows.append(np.pad(stack, [(0, 0)] * (stack.ndim - 1) + [(before, after)]))
        before += block.shape[-1]
    return np.concatenate(rows, -2)
