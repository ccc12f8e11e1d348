"""NumPy's functions as instructions. Whatever is not here stays a NumPy call.

Each function gets the program, the result that NumPy gave on the traced data, and NumPy's
arguments with a `Value` for each traced array. It returns None for a case that it does not cover.
"""

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from autonn.compiler import indexing, scalar_math
from autonn.compiler.contract import contract
from autonn.compiler.instructions import (
    apply,
    broadcast,
    check,
    convert,
    copy,
    elementwise,
    is_float,
    is_storable,
    permute,
    rearranged,
    reduce,
    reshape,
)
from autonn.compiler.program import Program, Value
from autonn.core.values import leaves
from autonn.ops.checks import require
from autonn.ops.index import add_into_zeros

__all__ = ["PRIMITIVES", "astype", "copy", "is_python_float", "is_storable", "lower", "with_items"]

LARGEST_PRODUCT = 2**31  # multiply-adds; past so many, BLAS is faster
MOST_LIBRARY_CALLS = 256  # elements; for more, NumPy's vector code beats calls of the C library

Primitive = Callable[..., Value | None]
PRIMITIVES: dict[Any, Primitive] = {}

# An argument may hold traced arrays only if its parameter has one of these annotations.
Operand = Value | Any
Nested = list[Operand]


def lowers(*functions: Any) -> Callable[[Primitive], Primitive]:
    def register(primitive: Primitive) -> Primitive:
        PRIMITIVES.update(dict.fromkeys(functions, primitive))
        return primitive

    return register


def lower(program: Program, function: Any, result: Any, args: Any, kwargs: Any) -> Value | None:
    """`function(*args, **kwargs)` as instructions, or None if it has to stay a NumPy call."""
    primitive = PRIMITIVES.get(function)
    if primitive is None or not isinstance(result, np.ndarray | np.generic):
        return None
    annotations = _annotations(primitive, len(args), tuple(kwargs))
    if annotations is None:
        return None
    arrays: list[Any] = [result]
    for annotation, argument in zip(annotations, (*args, *kwargs.values()), strict=True):
        if type(argument) is Value and annotation in (Value, Operand):
            arrays.append(argument)
        elif type(argument) not in (int, float) or annotation is Value:
            found = [leaf for leaf in leaves(argument) if isinstance(leaf, Value | np.ndarray)]
            if annotation is Value or (annotation != Nested and Value in map(type, found)):
                return None
            arrays += found
    if not all(array.size and is_storable(array.dtype) for array in arrays):
        return None
    return primitive(program, result, *args, **kwargs)


@functools.cache
def _annotations(primitive: Primitive, count: int, keywords: tuple[str, ...]) -> list[Any] | None:
    """An argument that a primitive does not name, such as `where=`, leaves the call to NumPy."""
    signature = inspect.signature(primitive)
    try:
        signature.bind(*[None] * (count + 2), **dict.fromkeys(keywords))
    except TypeError:
        return None
    named = signature.parameters
    positional = [p for p in named.values() if p.kind != p.KEYWORD_ONLY][2:]
    given = [positional[min(i, len(positional) - 1)] for i in range(count)]
    return [parameter.annotation for parameter in given + [named[name] for name in keywords]]


# Elementwise functions


def is_python_float(value: Value) -> bool:
    """Whether the program holds `value` as a Python float and not as an array."""
    return value.kind == "result" and type(getattr(value.operands[0].detail, "first", 0)) is float


def _promotion_type(operand: Any) -> Any:
    if type(operand) in (int, float):
        return type(operand)
    if isinstance(operand, Value):
        return float if is_python_float(operand) else operand.dtype
    return np.asarray(operand).dtype


def _ufunc(ufunc: np.ufunc, program: Program, result: Any, *operands: Operand) -> Value | None:
    dtype, *others, _ = ufunc.resolve_dtypes((*map(_promotion_type, operands), None))
    name = ufunc.__name__
    if name.startswith("logical"):
        dtype, others = np.dtype(bool), []
    if name not in scalar_math.functions_for(dtype) or any(other != dtype for other in others):
        return None
    if name in scalar_math.LIBRARY_FUNCTIONS and result.size > MOST_LIBRARY_CALLS:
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
    if not (is_float(result.dtype) and type(exponent) in (int, float)):
        return _ufunc(np.power, program, result, base, exponent)
    x: Any = convert(program, base, result.dtype)
    if exponent in (1, 2, 3, 4):
        return functools.reduce(functools.partial(apply, program, "multiply"), [x] * int(exponent))
    if exponent == 0:
        return program.constant(result)
    if exponent == 0.5:
        return apply(program, "sqrt", x)
    if exponent == -1:
        return apply(program, "reciprocal", x)
    return _ufunc(np.power, program, result, base, exponent)


@lowers(np.where)
def _where(program: Program, result: Any, condition: Operand, x: Operand, y: Operand) -> Value:
    choices = (convert(program, choice, result.dtype) for choice in (x, y))
    return elementwise(program, "where", result.dtype, convert(program, condition, bool), *choices)


def astype(array: Any, dtype: Any) -> Any:
    """The method, since `np.astype` takes no scalars."""
    return array.astype(dtype)


@lowers(astype)
def _astype(program: Program, result: Any, x: Value, dtype: Any) -> Value | None:
    # What NumPy makes of a float that a narrow or unsigned integer cannot hold is its own affair.
    if is_float(x.dtype) and result.dtype.kind in "iu" and result.dtype not in (np.int32, np.int64):
        return None
    return convert(program, x, result.dtype)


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


# Sums of products


def _labelled(program: Program, result: Any, operands: Any, labels: Any, kept: Any) -> Value | None:
    """Two operands with a label for each axis, as in einsum, summed over the labels not `kept`."""
    if not is_float(result.dtype):
        return None
    arrays = [convert(program, operand, result.dtype) for operand in operands]
    sizes = dict.fromkeys([*kept, *labels[0], *labels[1]], 1)
    strides = [dict.fromkeys(sizes, 0) for _ in arrays]
    for array, names, moves in zip(arrays, labels, strides, strict=True):
        for name, size, stride in zip(names, array.shape, array.strides, strict=True):
            sizes[name], moves[name] = max(sizes[name], size), moves[name] + stride
    shape = list(sizes.values())
    a, b = (program.view(x, shape, at.values()) for x, at in zip(arrays, strides, strict=True))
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


@lowers(np.einsum)
def _einsum(
    program: Program, result: Any, spec: Any, a: Operand, b: Operand = 1, *, optimize: Any = False
) -> Value | None:
    if type(spec) is not str or "->" not in spec or "." in spec:
        return None
    given, kept = spec.replace(" ", "").split("->")
    return _labelled(program, result, (a, b), [*given.split(","), ""][:2], kept)


# Views


@lowers(np.transpose)
def _transpose(program: Program, result: Any, a: Value, axes: Any = None) -> Value:
    rank = len(a.shape)
    return permute(
        program, a, range(rank)[::-1] if axes is None else normalize_axis_tuple(axes, rank)
    )


def _view(function: Any, program: Program, result: Any, a: Value, *args: Any) -> Value:
    return rearranged(program, a, lambda array: function(array, *args)[...])


for _function in (np.matrix_transpose, np.swapaxes, np.moveaxis):
    PRIMITIVES[_function] = functools.partial(_view, _function)


@lowers(np.reshape)
def _reshape(program: Program, result: Any, a: Value, shape: Any = None) -> Value:
    return reshape(program, a, result.shape)


@lowers(np.squeeze, np.expand_dims)
def _drop_or_add_axes(program: Program, result: Any, a: Value, axis: Any = None) -> Value:
    return reshape(program, a, result.shape)


@lowers(np.ravel, np.copy)
def _same_elements(program: Program, result: Any, a: Value) -> Value:
    return a if a.shape == result.shape else reshape(program, a, result.shape)


@lowers(np.broadcast_to)
def _broadcast_to(program: Program, result: Any, array: Value, shape: Any) -> Value:
    return broadcast(program, array, result.shape)


# Indexing


@lowers(operator.getitem)
def _getitem(program: Program, result: Any, x: Operand, index: Nested) -> Value | None:
    if not indexing.can_select(index):
        return None
    x = convert(program, x, result.dtype)
    return indexing.take(program, indexing.select(program, x, index))


@lowers(np.take_along_axis)
def _take_along_axis(program: Program, result: Any, arr: Value, indices: Operand, axis: Any) -> Any:
    if axis is None:
        return None
    index: list[Any] = list(np.indices(arr.shape, sparse=True))
    index[axis] = indices
    return _getitem(program, result, arr, tuple(index))


def with_items(array: Any, index: Any, items: Any) -> Any:
    """`array[index] = items`, as a function that changes nothing."""
    result = array.copy()
    result[index] = items
    return result


@lowers(with_items)
def _with_items(program: Program, result: Any, array: Value, index: Nested, items: Operand) -> Any:
    is_cast = isinstance(items, Value) and not np.can_cast(items.dtype, array.dtype, "same_kind")
    if is_cast or not indexing.can_select(index):
        return None
    target = indexing.writable(program, array)
    return indexing.put(program, target, indexing.select(program, target, index), items)


@lowers(add_into_zeros)
def _add_into_zeros(
    program: Program, result: Any, *pieces: Operand, indices: Nested, shape: Any
) -> Value | None:
    if not (is_float(result.dtype) and all(map(indexing.can_select, indices))):
        return None
    total = zeros = indexing.filled(program, result.shape, 0, result.dtype)
    for piece, index in zip(pieces, indices, strict=True):
        total = indexing.put(program, total, indexing.select(program, zeros, index), piece, True)
    return total


def _join(is_stack: bool, program: Program, result: Any, arrays: Nested, axis: Any = 0) -> Any:
    flat = type(arrays) in (list, tuple) and all(isinstance(x, Value | np.ndarray) for x in arrays)
    if axis is None or not flat:
        return None
    axis = normalize_axis_index(axis, result.ndim)
    pieces = [convert(program, array, result.dtype) for array in arrays]
    if is_stack:
        shape = (*result.shape[:axis], 1, *result.shape[axis + 1 :])
        pieces = [reshape(program, piece, shape) for piece in pieces]
    return indexing.concatenate(program, pieces, axis, result.shape)


PRIMITIVES[np.concatenate] = functools.partial(_join, False)
PRIMITIVES[np.stack] = functools.partial(_join, True)


@lowers(np.pad)
def _pad(
    program: Program,
    result: Any,
    array: Value,
    pad_width: Any,
    mode: Any = "constant",
    *,
    constant_values: Any = 0,
) -> Value | None:
    if mode != "constant" or np.ndim(constant_values) or isinstance(pad_width, dict):
        return None
    before = np.broadcast_to(pad_width, (result.ndim, 2))[:, 0].tolist()
    return indexing.pad(program, array, before, constant_values, result.shape)
