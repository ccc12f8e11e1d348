"""Lowering what computes: elementwise functions, reductions and products. See `registry`."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from autonn.compiler.kernels.graph import DType, Graph, Value, is_float
from autonn.compiler.kernels.lowering.contract import Label, aligned, labelled_product
from autonn.compiler.kernels.lowering.layout import (
    apply,
    broadcast,
    check,
    convert,
    elementwise,
    reduce,
    reshape,
)
from autonn.compiler.kernels.lowering.registry import LOWERINGS, Axes, Lowering, Operand, lowers
from autonn.compiler.kernels.machine import scalar_math
from autonn.compiler.program import Variable, astype
from autonn.ops.checks import require

LARGEST_PRODUCT = 2**31  # multiply-adds; for more, BLAS is faster
MOST_FACTORS = 16  # in a power; each may add an ulp of error
MOST_LIBRARY_CALLS = 256  # elements; for more, NumPy's vector code beats calls of the C library

# Elementwise functions


def promotion_type(operand: Operand) -> DType | type:
    """What `ufunc.resolve_dtypes` takes for an operand."""
    if type(operand) in (int, float):
        return type(operand)
    return operand.dtype if isinstance(operand, Value) else np.asarray(operand).dtype


def _ufunc(ufunc: np.ufunc, graph: Graph, result: Variable, *operands: Operand) -> Value | None:
    dtype, *others, _ = ufunc.resolve_dtypes((*map(promotion_type, operands), None))
    name = ufunc.__name__
    if name.startswith("logical"):
        dtype, others = np.dtype(bool), []
    if name not in scalar_math.functions_for(dtype) or any(other != dtype for other in others):
        return None
    if ufunc is np.power and result.size > MOST_LIBRARY_CALLS:
        return None
    if dtype.kind in "iu" and any(type(x) is int and _overflows(x, dtype) for x in operands):
        return None  # NumPy compares with such a number exactly
    return elementwise(graph, name, result.dtype, *(convert(graph, x, dtype) for x in operands))


def _overflows(number: int, dtype: DType) -> bool:
    return not np.iinfo(dtype).min <= number <= np.iinfo(dtype).max


for _name in scalar_math.UFUNCS:
    LOWERINGS[getattr(np, _name)] = functools.partial(_ufunc, getattr(np, _name))


@lowers(np.power)
def _power(graph: Graph, result: Variable, base: Operand, exponent: Operand) -> Value | None:
    """The most common constant exponents become products and roots."""
    if not (is_float(result.dtype) and isinstance(exponent, int | float)):
        return _ufunc(np.power, graph, result, base, exponent)
    x = convert(graph, base, result.dtype)
    if exponent == 0:
        return broadcast(graph, graph.constant(1, result.dtype), result.shape)
    if exponent == 0.5:
        return apply(graph, "sqrt", x)
    count = 2 * abs(exponent) if exponent % 1 else abs(exponent)
    if count % 1 or count > MOST_FACTORS:
        return _ufunc(np.power, graph, result, base, exponent)
    if exponent % 1:  # unlike a root, such a power takes -0.0 for 0.0 and -inf for inf
        is_lowest = elementwise(graph, "equal", bool, x, graph.constant(-np.inf, x.dtype))
        choices = apply(graph, "negative", x), apply(graph, "add", x, 0.0)
        x = elementwise(graph, "where", x.dtype, is_lowest, *choices)
    if exponent > 0:
        return _product(graph, x, exponent)
    # A reciprocal taken first would have its error raised to the power. One taken last would be 0
    # where the product overflows, although the result is in range. So divide by two halves.
    half = (0.5 - exponent) // 2
    first = apply(graph, "reciprocal", _product(graph, x, -exponent - half))
    return apply(graph, "divide", first, _product(graph, x, half)) if half else first


def _product(graph: Graph, x: Value, exponent: float) -> Value:
    """`x ** exponent` by repeated squaring, for a positive exponent that is whole or a half."""
    if exponent == 0.5:
        return apply(graph, "sqrt", x)
    if exponent % 1:
        return apply(graph, "multiply", _product(graph, x, 0.5), _product(graph, x, exponent - 0.5))
    if exponent == 1:
        return x
    square = apply(graph, "square", _product(graph, x, exponent // 2))
    return apply(graph, "multiply", square, x) if exponent % 2 else square


@lowers(np.where)
def _where(graph: Graph, result: Variable, condition: Operand, x: Operand, y: Operand) -> Value:
    choices = (convert(graph, choice, result.dtype) for choice in (x, y))
    return elementwise(graph, "where", result.dtype, convert(graph, condition, bool), *choices)


@lowers(np.clip)
def _clip(
    graph: Graph, result: Variable, a: Operand, a_min: Operand | None, a_max: Operand | None
) -> Value | None:
    if not is_float(result.dtype):
        return None
    x = convert(graph, a, result.dtype)
    x = x if a_min is None else apply(graph, "maximum", x, a_min)
    return x if a_max is None else apply(graph, "minimum", x, a_max)


@lowers(astype)
def _astype(graph: Graph, result: Variable, x: Value, dtype: DTypeLike) -> Value | None:
    # For a float that a narrow or unsigned integer cannot hold, LLVM and NumPy would disagree.
    if is_float(x.dtype) and result.dtype.kind in "iu" and result.dtype not in (np.int32, np.int64):
        return None
    return convert(graph, x, result.dtype)


@lowers(float, bool, np.float32, np.float64, np.asarray, np.array)
def _cast(graph: Graph, result: Variable, x: Value, dtype: DTypeLike | None = None) -> Value | None:
    return _astype(graph, result, x, result.dtype) if x.shape == result.shape else None


@lowers(int)
def _int(graph: Graph, result: Variable, x: Value) -> Value | None:
    """NaN raises an error, and a large float or uint64 needs more bits."""
    return _cast(graph, result, x) if np.can_cast(x.dtype, result.dtype) else None


@lowers(require)
def _require(
    graph: Graph, result: Variable, is_valid: Value, values: Operand, error: object
) -> Value:
    data = convert(graph, values, result.dtype)
    check(graph, is_valid, data, error)
    return data


# Reductions


def _reduction(name: str, default_axis: int | None, takes_dtype: bool) -> Lowering:
    def lowering(
        graph: Graph,
        result: Variable,
        a: Value,
        axis: Axes = default_axis,
        dtype: DTypeLike | None = None,
        *,
        keepdims: bool = False,
    ) -> Value | None:
        if (dtype is not None and not takes_dtype) or (
            is_float(a.dtype) and result.dtype.kind in "iu"
        ):
            return None
        rank = len(a.shape)
        axes = normalize_axis_tuple(range(rank) if axis is None or not rank else axis, rank)
        return reduce(graph, name, convert(graph, a, result.dtype), axes, result.shape)

    return lowering


for _name, _functions, _methods in (
    ("add", [np.sum], [np.add.reduce]),
    ("maximum", [np.max, np.amax, np.any], [np.maximum.reduce, np.logical_or.reduce]),
    ("minimum", [np.min, np.amin, np.all], [np.minimum.reduce, np.logical_and.reduce]),
):
    lowers(*_functions)(_reduction(_name, None, takes_dtype=_name == "add"))
    lowers(*_methods)(_reduction(_name, 0, takes_dtype=True))


@lowers(np.mean)
def _mean(
    graph: Graph, result: Variable, a: Value, axis: Axes = None, *, keepdims: bool = False
) -> Value | None:
    total = LOWERINGS[np.sum](graph, result, a, axis)
    return apply(graph, "divide", total, a.size // total.size) if type(total) is Value else None


def _first_extreme(
    name: str,
    graph: Graph,
    result: Variable,
    a: Value,
    axis: int | None = None,
    *,
    keepdims: bool = False,
) -> Value:
    """The lowest position of an element that is the extreme one, or NaN."""
    if axis is None or not a.shape:
        a, axis = reshape(graph, a, (a.size,)), 0
    axis %= len(a.shape)
    extreme = reduce(graph, name, a, [axis], (*a.shape[:axis], 1, *a.shape[axis + 1 :]))
    is_extreme = elementwise(graph, "equal", bool, a, extreme)
    is_found = apply(graph, "logical_or", is_extreme, elementwise(graph, "not_equal", bool, a, a))
    positions = np.arange(a.shape[axis]).reshape(-1, *[1] * (len(a.shape) - axis - 1))
    choices = graph.constant(positions), graph.constant(a.shape[axis])
    candidates = elementwise(graph, "where", np.int64, is_found, *choices)
    return reduce(graph, "minimum", candidates, [axis], result.shape)


LOWERINGS[np.argmax] = functools.partial(_first_extreme, "maximum")
LOWERINGS[np.argmin] = functools.partial(_first_extreme, "minimum")


# Sums of products

_NO_OPERAND = np.ones(())


def _labelled(
    graph: Graph,
    result: Variable,
    operands: Sequence[Operand],
    labels: Sequence[Sequence[Label]],
    kept: Sequence[Label],
) -> Value | None:
    if not is_float(result.dtype):
        return None
    a, b = (convert(graph, operand, result.dtype) for operand in operands)
    if operands[1] is _NO_OPERAND and set(labels[0]) == set(kept):  # a transpose, or a diagonal
        return aligned(graph, [(a, labels[0])], kept)[0]
    return labelled_product(graph, (a, labels[0]), (b, labels[1]), kept)


def _rank(operand: Operand) -> int:
    return len(operand.shape) if isinstance(operand, Value) else np.ndim(operand)


@lowers(np.matmul)
def _matmul(graph: Graph, result: Variable, a: Operand, b: Operand) -> Value | None:
    if result.size * (a.shape if isinstance(a, Value) else np.shape(a))[-1] > LARGEST_PRODUCT:
        return None
    # Axes of the batch are numbered from the end, as broadcasting aligns them.
    left = [*range(2 - _rank(a), 0), "row", "sum"][-_rank(a) :]
    right = [*range(2 - _rank(b), 0), "sum", "column"] if _rank(b) > 1 else ["sum"]
    batch = range(2 - max(_rank(a), _rank(b)), 0)
    kept = [*batch, *(label for label in ("row", "column") if label in left + right)]
    return _labelled(graph, result, (a, b), (left, right), kept)


@lowers(np.tensordot)
def _tensordot(
    graph: Graph, result: Variable, a: Operand, b: Operand, axes: Any = 2
) -> Value | None:
    first, second = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    left, right = list(range(_rank(a))), list(range(_rank(a), _rank(a) + _rank(b)))
    for i, j in zip(np.ravel(first).tolist(), np.ravel(second).tolist(), strict=True):
        right[j] = left[i]
    kept = [label for label in left + right if (label in left) != (label in right)]
    return _labelled(graph, result, (a, b), (left, right), kept)


@lowers(np.dot)
def _dot(graph: Graph, result: Variable, a: Operand, b: Operand) -> Value | None:
    is_vector_or_matrix = _rank(a) in (1, 2) and _rank(b) in (1, 2)
    return _matmul(graph, result, a, b) if is_vector_or_matrix else None


@lowers(np.einsum)
def _einsum(
    graph: Graph,
    result: Variable,
    spec: object,
    a: Operand,
    b: Operand = _NO_OPERAND,
    *,
    optimize: object = False,
) -> Value | None:
    if type(spec) is not str or "->" not in spec or "." in spec:
        return None
    given, kept = spec.replace(" ", "").split("->")
    return _labelled(graph, result, (a, b), [*given.split(","), ""][:2], kept)
