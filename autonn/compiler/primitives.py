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
from numpy.lib.array_utils import normalize_axis_tuple

from autonn.compiler.program import Program, Value
from autonn.compiler.scalar_math import FLOAT_FUNCTIONS, LOGIC_FUNCTIONS
from autonn.core.values import leaves
from autonn.ops.index import is_basic

# Past either, BLAS wins: by speed past so many multiply-adds, by accuracy past so long a sum.
LARGEST_PRODUCT = 2**20
LONGEST_DOT = 4096
NARROW = 8  # a product with fewer columns takes as long as one with this many
COPY_COST = 16  # multiply-adds that take as long as transposing one element


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.char in "fd"


def is_storable(dtype: np.dtype[Any]) -> bool:
    """Whether kernels can load and store this dtype."""
    return is_float(dtype) or dtype.kind in "iub"


def copy(program: Program, value: Value) -> Value:
    return program.add("map", value.shape, value.dtype, [value], "convert")


def convert(program: Program, operand: Any, dtype: np.dtype[Any]) -> Value:
    if not isinstance(operand, Value):
        return program.constant(operand, dtype)
    if operand.dtype == dtype:
        return operand
    return program.add("map", operand.shape, dtype, [operand], "convert")


def broadcast(program: Program, value: Value, shape: Any) -> Value:
    return program.view(value, lambda array: np.broadcast_to(array, shape))


def reshape(program: Program, value: Value, shape: Any) -> Value:
    try:
        return program.view(value, lambda array: np.reshape(array, shape, copy=False))
    except ValueError:  # no strides describe the result
        return reshape(program, copy(program, value), shape)


def _map(program: Program, result: Any, name: str, operands: Any, dtypes: Any) -> Value:
    converted = [convert(program, *pair) for pair in zip(operands, dtypes, strict=True)]
    spread = [broadcast(program, value, result.shape) for value in converted]
    return program.add("map", result.shape, result.dtype, spread, name)


def _promotion_type(operand: Any) -> Any:
    if type(operand) in (int, float):
        return type(operand)
    if isinstance(operand, Value):
        return float if is_python_float(operand) else operand.dtype
    return np.asarray(operand).dtype


def is_python_float(value: Value) -> bool:
    """Whether the program holds `value` as a Python float and not as an array."""
    return value.kind == "result" and type(getattr(value.operands[0].detail, "first", 0)) is float


def _ufunc(ufunc: np.ufunc, program: Program, result: Any, *operands: Any) -> Value | None:
    *dtypes, _ = ufunc.resolve_dtypes((*map(_promotion_type, operands), None))
    name = ufunc.__name__
    if (name in FLOAT_FUNCTIONS and all(map(is_float, dtypes))) or (
        name in LOGIC_FUNCTIONS and all(dtype.kind == "b" for dtype in dtypes)
    ):
        return _map(program, result, name, operands, dtypes)
    return None


def _power(program: Program, result: Any, base: Any, exponent: Any) -> Value | None:
    """The commonest constant exponents, as products and roots."""
    if not (is_float(result.dtype) and type(exponent) in (int, float)):
        return None

    def apply(name: str, *operands: Any) -> Value:
        return _map(program, result, name, operands, [result.dtype] * len(operands))

    if exponent in (1, 2, 3, 4):
        factors = [convert(program, base, result.dtype)] * int(exponent)
        return functools.reduce(lambda a, b: apply("multiply", a, b), factors)
    if exponent == 0.5:
        return apply("sqrt", base)
    return apply("divide", 1.0, base) if exponent == -1 else None


def _where(program: Program, result: Any, condition: Any, x: Any, y: Any) -> Value | None:
    if not is_float(result.dtype):
        return None
    dtypes = [np.dtype(bool), result.dtype, result.dtype]
    return _map(program, result, "where", [condition, x, y], dtypes)


def astype(array: Any, dtype: Any) -> Any:
    """The method, since `np.astype` takes no scalars."""
    return array.astype(dtype)


def _astype(program: Program, result: Any, x: Value, dtype: Any) -> Value | None:
    if is_float(result.dtype) or result.dtype in (bool, x.dtype):
        return convert(program, x, result.dtype)
    return None


def _sum(
    program: Program,
    result: Any,
    a: Value,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
) -> Value | None:
    if not is_float(result.dtype):
        return None
    a = convert(program, a, result.dtype)
    everything = range(len(a.shape))
    axes = normalize_axis_tuple(everything if axis is None or not a.shape else axis, len(a.shape))
    return program.add("sum", result.shape, a.dtype, [a], tuple(sorted(axes)))


def _add_reduce(
    program: Program,
    result: Any,
    array: Value,
    axis: Any = 0,
    dtype: Any = None,
    *,
    keepdims: bool = False,
) -> Value | None:
    return _sum(program, result, array, axis)


def _mean(
    program: Program, result: Any, a: Value, axis: Any = None, *, keepdims: bool = False
) -> Value | None:
    total = _sum(program, result, a, axis)
    return total and _map(
        program, result, "divide", [total, a.size // total.size], [result.dtype] * 2
    )


def _needs_copy(b: Value) -> bool:
    return b.shape[-1] > 1 and b.strides[-1] != 1  # the kernel loads rows of b as vectors


def _cost(a: Value, b: Value) -> int:
    (rows, depth), columns = a.shape[-2:], b.shape[-1]
    return rows * depth * max(columns, NARROW) + _needs_copy(b) * COPY_COST * depth * columns


def _product(program: Program, a: Value, b: Value) -> Value:
    if _needs_copy(b):
        b = copy(program, b)
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (broadcast(program, value, batch + value.shape[-2:]) for value in (a, b))
    return program.add("matmul", (*a.shape[:-1], b.shape[-1]), a.dtype, [a, b])


def _matmul(program: Program, result: Any, left: Any, right: Any) -> Value | None:
    if not is_float(result.dtype):
        return None
    a, b = convert(program, left, result.dtype), convert(program, right, result.dtype)
    if len(a.shape) == 1:
        a = program.view(a, lambda vector: vector[None, :])
    if len(b.shape) == 1:
        b = program.view(b, lambda vector: vector[:, None])
    # AB is also (BᵀAᵀ)ᵀ, which may have longer rows, or need less copying.
    flip = functools.partial(program.view, rearrange=np.matrix_transpose)
    direct = _cost(a, b)
    flipped = _cost(flip(b), flip(a)) + COPY_COST * a.shape[-2] * b.shape[-1]
    if min(direct, flipped) > LARGEST_PRODUCT or a.shape[-1] > LONGEST_DOT:
        return None
    is_direct = direct <= flipped
    product = _product(program, a, b) if is_direct else flip(_product(program, flip(b), flip(a)))
    return reshape(program, product, result.shape)


def _transpose(program: Program, result: Any, a: Value, axes: Any = None) -> Value:
    return program.view(a, lambda array: np.transpose(array, axes))


def _getitem(program: Program, result: Any, x: Value, index: Any) -> Value | None:
    if not is_basic(index):
        return None
    parts = index if isinstance(index, tuple) else (index,)
    # With an ellipsis, NumPy gives a view even of a single element.
    return program.view(x, lambda array: array[parts if ... in parts else (*parts, ...)])


def _reshape(program: Program, result: Any, a: Value, shape: Any = None) -> Value:
    return reshape(program, a, result.shape)


def _drop_or_add_axes(program: Program, result: Any, a: Value, axis: Any = None) -> Value:
    return reshape(program, a, result.shape)


PRIMITIVES: dict[Any, Callable[..., Value | None]] = {
    **{
        getattr(np, name): functools.partial(_ufunc, getattr(np, name))
        for name in (*FLOAT_FUNCTIONS, *LOGIC_FUNCTIONS)
    },
    np.power: _power,
    np.where: _where,
    astype: _astype,
    np.sum: _sum,
    np.add.reduce: _add_reduce,
    np.mean: _mean,
    np.matmul: _matmul,
    np.transpose: _transpose,
    np.matrix_transpose: lambda program, result, x: program.view(x, np.matrix_transpose),
    operator.getitem: _getitem,
    np.reshape: _reshape,
    np.ravel: lambda program, result, a: reshape(program, a, -1),
    np.squeeze: _drop_or_add_axes,
    np.expand_dims: _drop_or_add_axes,
    np.broadcast_to: lambda program, result, array, shape: broadcast(program, array, shape),
    np.copy: lambda program, result, a: a,
}


def lower(program: Program, function: Any, result: Any, args: Any, kwargs: Any) -> Value | None:
    """`function(*args, **kwargs)` as instructions, or None if it has to stay a NumPy call."""
    primitive = PRIMITIVES.get(function)
    if primitive is None or not isinstance(result, np.ndarray | np.generic):
        return None
    arrays = [result, *(leaf for leaf in leaves(args) if isinstance(leaf, Value | np.ndarray))]
    is_nested = any(isinstance(leaf, Value) for leaf in leaves(kwargs)) or any(
        isinstance(leaf, Value) for arg in args if type(arg) is not Value for leaf in leaves(arg)
    )
    if is_nested or not all(array.size and is_storable(array.dtype) for array in arrays):
        return None
    if not _accepts(primitive, len(args), tuple(kwargs)):
        return None
    return primitive(program, result, *args, **kwargs)


@functools.cache
def _accepts(primitive: Callable[..., Any], count: int, keywords: tuple[str, ...]) -> bool:
    """An argument that a primitive does not name, such as `where=`, leaves the call to NumPy."""
    try:
        inspect.signature(primitive).bind(*[None] * (count + 2), **dict.fromkeys(keywords))
    except TypeError:
        return False
    return True
