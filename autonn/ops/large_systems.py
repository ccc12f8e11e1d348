"""Solving a large linear system so that the backward pass can reuse its LU factors.

NumPy throws those factors away, so this needs SciPy. Without it, the rule factorises again.
"""

from __future__ import annotations

import importlib.util

import numpy as np

from autonn.core.op import Op
from autonn.core.types import Array, Value
from autonn.ops.compose import traceable
from autonn.ops.elementwise import cast

LARGE = 256  # rows; a smaller factorisation takes well under a millisecond
_HAS_SCIPY = importlib.util.find_spec("scipy") is not None


def is_large(a: Value, b: Value) -> bool:
    """Whether this is one large system of floats."""
    is_one_system = b.ndim == 2 and a.shape == (len(b), len(b)) and b.size > 0
    is_of_floats = {a.dtype.char, b.dtype.char} <= set("fdFD")
    return _HAS_SCIPY and is_one_system and is_of_floats and len(b) >= LARGE


@traceable
def lu_factor(a: Array) -> tuple[Array, Array]:
    from scipy.linalg import get_lapack_funcs

    factors, pivots, zero_pivot = get_lapack_funcs("getrf", [a])(a)
    if zero_pivot:
        raise np.linalg.LinAlgError("Singular matrix")
    return factors, pivots


@traceable
def lu_solve(factors: Array, pivots: Array, b: Array, is_transposed: bool) -> Array:
    from scipy.linalg import get_lapack_funcs

    # A copy, since SciPy shifts the pivots in place while it works.
    getrs = get_lapack_funcs("getrs", [factors, b])
    return np.ascontiguousarray(getrs(factors, pivots.copy(), b, int(is_transposed))[0])


def _forward(a: Array, b: Array) -> tuple[Array, ...]:
    factors, pivots = lu_factor(cast(a, np.result_type(a.dtype, np.float64)))  # as NumPy does
    return cast(lu_solve(factors, pivots, b, False), np.result_type(a, b)), factors, pivots


def _rule(g: tuple[Array, ...], out: tuple[Array, ...], a: Value, b: Value) -> tuple[Value, Value]:
    g_x, (x, factors, pivots) = g[0], out
    # The factors have no gradient, so they cannot serve a pass that is itself recorded.
    is_plain = isinstance(g_x, np.ndarray) and isinstance(x, np.ndarray)
    g_b = lu_solve(factors, pivots, g_x, True) if is_plain else np.linalg.solve(a.mT, g_x)
    return -g_b @ x.mT, g_b


solve_and_factorise = Op("solve", _forward, backward=_rule, complex="holomorphic")
