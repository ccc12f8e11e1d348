"""The primitives that compute: elementwise functions, reductions and products. See `lowering`."""

import functools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from autonn.compiler.kernels import moves, scalar_math  # noqa: F401
from autonn.compiler.kernels.contract import contract
from autonn.compiler.kernels.instructions import (
    apply,
    broadcast,
    check,
    convert,
    elementwise,
    is_float,
    reduce,
    reshape,
)
from autonn.compiler.kernels.program import Program, Shape, Value
from autonn.compiler.kernels.registry import PRIMITIVES, Operand, Primitive, lower, lowers
from autonn.compiler.program import astype as astype
from autonn.ops.checks import require
from autonn.ops.window import grouped_tensordot

__all__ = ["PRIMITIVES", "lower"]  # from here, they come with every primitive registered

LARGEST_PRODUCT = 2**31  # multiply-adds; past so many, BLAS is faster
MOST_FACTORS = 16  # in a power; each may add an ulp of error
MOST_LIBRARY_CALLS = 256  # elements; for more, NumPy's vector code beats calls of the C library

# Elementwise functions


def is_python_float(value: Value) -> bool:
    """Whether the program holds `value` as a Python float and not as an array."""
    return value.kind == "result" and type(getattr(value.operands[0].detail, "first", 0)) is float


def promotion_type(operand: Any) -> Any:
    if type(operand) in (int, float):
        return type(operand)
    if isinstance(operand, Value):
        return float if is_python_float(operand) else operand.dtype
    return np.asarray(operand).dtype


def _ufunc(ufunc: np.ufunc, program: Program, result: Any, *operands: Operand) -> Value | None:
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
    return elementwise(program, name, result.dtype, *(convert(program, x, dtype) for x in operands))


def _overflows(number: int, dtype: np.dtype[Any]) -> bool:
    return not np.iinfo(dtype).min <= number <= np.iinfo(dtype).max


for _name in scalar_math.UFUNCS:
    PRIMITIVES[getattr(np, _name)] = functools.partial(_ufunc, getattr(np, _name))


@lowers(np.power)
def _power(program: Program, result: Any, base: Operand, exponent: Operand) -> Value | None:
    """The commonest constant exponents become products and roots."""
    if not (is_float(result.dtype) and isinstance(exponent, int | float)):
        return _ufunc(np.power, program, result, base, exponent)
    x = convert(program, base, result.dtype)
    if exponent == 0:
        return broadcast(program, program.constant(1, result.dtype), result.shape)
    if exponent == 0.5:
        return apply(program, "sqrt", x)
    count = 2 * abs(exponent) if exponent % 1 else abs(exponent)
    if count % 1 or count > MOST_FACTORS:
        return _ufunc(np.power, program, result, base, exponent)
    if exponent % 1:  # unlike a root, such a power takes -0.0 for 0.0 and -inf for inf
        is_lowest = elementwise(program, "equal", bool, x, program.constant(-np.inf, x.dtype))
        choices = apply(program, "negative", x), apply(program, "add", x, 0.0)
        x = elementwise(program, "where", x.dtype, is_lowest, *choices)
    if exponent > 0:
        return _product(program, x, exponent)
    # A reciprocal taken first would have its error raised to the power. One taken last would be 0
    # where the product overflows, although the result is in range. So divide by two halves.
    half = (0.5 - exponent) // 2
    first = apply(program, "reciprocal", _product(program, x, -exponent - half))
    return apply(program, "divide", first, _product(program, x, half)) if half else first


def _product(program: Program, x: Value, exponent: float) -> Value:
    """`x ** exponent` by repeated squaring, for a positive exponent that is whole or a half."""
    if exponent % 1:
        root = apply(program, "sqrt", x)
        return (
            apply(program, "multiply", root, _product(program, x, exponent - 0.5))
            if exponent > 1
            else root
        )
    if exponent == 1:
        return x
    square = apply(program, "square", _product(program, x, exponent // 2))
    return apply(program, "multiply", square, x) if exponent % 2 else square


@lowers(np.where)
def _where(program: Program, result: Any, condition: Operand, x: Operand, y: Operand) -> Value:
    choices = (convert(program, choice, result.dtype) for choice in (x, y))
    return elementwise(program, "where", result.dtype, convert(program, condition, bool), *choices)


@lowers(astype)
def _astype(program: Program, result: Any, x: Value, dtype: Any) -> Value | None:
    # What NumPy makes of a float that a narrow or unsigned integer cannot hold is its own affair.
    if is_float(x.dtype) and result.dtype.kind in "iu" and result.dtype not in (np.int32, np.int64):
        return None
    return convert(program, x, result.dtype)


@lowers(float, bool, np.float32, np.float64, np.asarray, np.array)
def _cast(program: Program, result: Any, x: Value, dtype: Any = None) -> Value | None:
    return _astype(program, result, x, dtype) if x.shape == result.shape else None


@lowers(int)
def _int(program: Program, result: Any, x: Value) -> Value | None:
    """NaN raises an error, and a large float or uint64 needs more bits."""
    return _cast(program, result, x) if np.can_cast(x.dtype, result.dtype) else None


@lowers(require)
def _require(program: Program, result: Any, is_valid: Value, values: Operand, error: Any) -> Value:
    data = convert(program, values, result.dtype)
    check(program, is_valid, data, error)
    return data


# Reductions


def _reduction(name: str, default_axis: int | None, takes_dtype: bool) -> Primitive:
    def primitive(
        program: Program,
        result: Any,
        a: Value,
        axis: Any = default_axis,
        dtype: Any = None,
        *,
        keepdims: bool = False,
    ) -> Value | None:
        if (dtype is not None and not takes_dtype) or (
            is_float(a.dtype) and result.dtype.kind in "iu"
        ):
            return None
        rank = len(a.shape)
        axes = normalize_axis_tuple(range(rank) if axis is None or not rank else axis, rank)
        return reduce(program, name, convert(program, a, result.dtype), axes, result.shape)

    return primitive


for _name, _functions, _methods in (
    ("add", [np.sum], [np.add.reduce]),
    ("maximum", [np.max, np.amax, np.any], [np.maximum.reduce, np.logical_or.reduce]),
    ("minimum", [np.min, np.amin, np.all], [np.minimum.reduce, np.logical_and.reduce]),
):
    lowers(*_functions)(_reduction(_name, None, takes_dtype=_name == "add"))
    lowers(*_methods)(_reduction(_name, 0, takes_dtype=True))


@lowers(np.mean)
def _mean(
    program: Program, result: Any, a: Value, axis: Any = None, *, keepdims: bool = False
) -> Value | None:
    total = PRIMITIVES[np.sum](program, result, a, axis)
    return total and apply(program, "divide", total, a.size // total.size)


@lowers(np.argmax)
def _argmax(
    program: Program, result: Any, a: Value, axis: Any = None, *, keepdims: bool = False
) -> Value:
    return _first_extreme(program, "maximum", a, axis, result.shape)


@lowers(np.argmin)
def _argmin(
    program: Program, result: Any, a: Value, axis: Any = None, *, keepdims: bool = False
) -> Value:
    return _first_extreme(program, "minimum", a, axis, result.shape)


def _first_extreme(program: Program, name: str, a: Value, axis: int | None, shape: Shape) -> Value:
    """The lowest position of an element that is the extreme one, or NaN."""
    if axis is None or not a.shape:
        a, axis = reshape(program, a, (a.size,)), 0
    axis %= len(a.shape)
    extreme = reduce(program, name, a, [axis], (*a.shape[:axis], 1, *a.shape[axis + 1 :]))
    is_extreme = elementwise(program, "equal", bool, a, extreme)
    is_found = apply(
        program, "logical_or", is_extreme, elementwise(program, "not_equal", bool, a, a)
    )
    positions = np.arange(a.shape[axis]).reshape(-1, *[1] * (len(a.shape) - axis - 1))
    choices = program.constant(positions), program.constant(a.shape[axis])
    candidates = elementwise(program, "where", np.int64, is_found, *choices)
    return reduce(program, "minimum", candidates, [axis], shape)


# Sums of products

_NO_OPERAND = np.ones(())


def _labelled(program: Program, result: Any, operands: Any, labels: Any, kept: Any) -> Value | None:
    """Two operands with a label for each axis, as in einsum, summed over the labels not `kept`."""
    if not is_float(result.dtype):
        return None
    arrays = [convert(program, operand, result.dtype) for operand in operands]
    sizes = dict.fromkeys([*kept, *labels[0], *labels[1]], 1)
    strides = [dict.fromkeys(sizes, 0) for _ in arrays]
    for array, names, steps in zip(arrays, labels, strides, strict=True):
        for name, size, stride in zip(names, array.shape, array.strides, strict=True):
            sizes[name], steps[name] = max(sizes[name], size), steps[name] + stride
    shape = list(sizes.values())
    a, b = (program.view(x, shape, at.values()) for x, at in zip(arrays, strides, strict=True))
    if operands[1] is _NO_OPERAND and len(sizes) == len(kept):  # a transpose, or a diagonal
        return a
    return contract(program, a, b, len(sizes) - len(kept))


def _rank(operand: Any) -> int:
    return len(operand.shape) if isinstance(operand, Value) else np.ndim(operand)


@lowers(np.matmul)
def _matmul(program: Program, result: Any, a: Operand, b: Operand) -> Value | None:
    if result.size * (a.shape if isinstance(a, Value) else np.shape(a))[-1] > LARGEST_PRODUCT:
        return None
    # Axes of the batch are numbered from the end, as broadcasting aligns them.
    left = [*range(2 - _rank(a), 0), "row", "sum"][-_rank(a) :]
    right = [*range(2 - _rank(b), 0), "sum", "column"] if _rank(b) > 1 else ["sum"]
    batch = range(2 - max(_rank(a), _rank(b)), 0)
    kept = [*batch, *(label for label in ("row", "column") if label in left + right)]
    return _labelled(program, result, (a, b), (left, right), kept)


@lowers(np.tensordot)
def _tensordot(program: Program, result: Any, a: Operand, b: Operand, axes: Any = 2) -> Any:
    first, second = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    left, right = list(range(_rank(a))), list(range(_rank(a), _rank(a) + _rank(b)))
    for i, j in zip(np.ravel(first).tolist(), np.ravel(second).tolist(), strict=True):
        right[j] = left[i]
    kept = [label for label in left + right if (label in left) != (label in right)]
    return _labelled(program, result, (a, b), (left, right), kept)


@lowers(np.dot)
def _dot(program: Program, result: Any, a: Operand, b: Operand) -> Any:
    is_vector_or_matrix = _rank(a) in (1, 2) and _rank(b) in (1, 2)
    return _matmul(program, result, a, b) if is_vector_or_matrix else None


@lowers(grouped_tensordot)
def _grouped_tensordot(program: Program, result: Any, a: Operand, b: Operand, depth: int) -> Any:
    rows, summed = range(1, _rank(a) - depth), range(-depth, 0)
    labels = [0, *rows, *summed], [0, *summed, *range(rows.stop, result.ndim)]
    return _labelled(program, result, (a, b), labels, range(result.ndim))


@lowers(np.einsum)
def _einsum(
    program: Program,
    result: Any,
    spec: Any,
    a: Operand,
    b: Operand = _NO_OPERAND,
    *,
    optimize: Any = False,
) -> Value | None:
    if type(spec) is not str or "->" not in spec or "." in spec:
        return None
    given, kept = spec.replace(" ", "").split("->")
    return _labelled(program, result, (a, b), [*given.split(","), ""][:2], kept)
