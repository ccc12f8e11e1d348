"""Translations of the functions that compute: ufuncs, reductions, products and convolutions."""

import functools
import math
import string
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from autonn.compiler.program import astype
from autonn.exporting.graph import TRANSLATIONS, PerSample, Untranslatable, Value, translates
from autonn.ops import relu
from autonn.ops.convolution import convolve, convolve_transposed
from autonn.ops.window import Margins, Sizes, max_pool, sum_pool

Axis = int | tuple[int, ...] | None

# Elementwise functions

_OPS = {
    np.add: "Add", np.subtract: "Sub", np.multiply: "Mul", np.divide: "Div", np.power: "Pow",
    np.maximum: "Max", np.minimum: "Min", np.negative: "Neg", np.positive: "Identity",
    np.conjugate: "Identity", np.absolute: "Abs", np.fabs: "Abs", np.sign: "Sign", np.sqrt: "Sqrt",
    np.exp: "Exp", np.log: "Log", np.sin: "Sin", np.cos: "Cos", np.tan: "Tan", np.sinh: "Sinh",
    np.cosh: "Cosh", np.tanh: "Tanh", np.arcsin: "Asin", np.arccos: "Acos", np.arctan: "Atan",
    np.arcsinh: "Asinh", np.arccosh: "Acosh", np.arctanh: "Atanh",
    np.equal: "Equal", np.less: "Less", np.less_equal: "LessOrEqual", np.greater: "Greater",
    np.greater_equal: "GreaterOrEqual",
}  # fmt: skip


def where(condition: Value, x: Any, y: Any) -> Value:
    graph, dtype = condition.graph, np.result_type(*map(_example, (x, y)))
    choices = [graph.computable(choice, dtype) for choice in (x, y)]
    return graph.node("Where", graph.value(condition, bool), *choices, dtype=choices[0].dtype)


def _rounding(op: str) -> Callable[[Value], Value]:
    return lambda x: x.graph.node(op, x) if x.dtype.kind == "f" else x


def _bitwise(op: str) -> Callable[..., Value]:
    return lambda x, y: x.graph.node(op, x, y)


def _remainder(x: Value, y: Value) -> Value:
    """With the sign of `y`. For floats, ONNX only has the one with the sign of `x`."""
    rest = x.graph.node("Mod", x, y, fmod=int(x.dtype.kind == "f"))
    return where((rest != 0) & ((rest < 0) != (y < 0)), rest + y, rest)


def _log1p(x: Value) -> Value:
    """1 + x is rounded, and the second factor makes up for that."""
    u = 1 + x
    return where(u == 1, x, np.log(u) * where(u > 2, 1, x / (u - 1)))


def _expm1(x: Value) -> Value:
    half = np.tanh(x / 2)
    return where(abs(x) < 1, 2 * half / (1 - half), np.exp(x) - 1)


def _logaddexp(x: Value, y: Value) -> Value:
    return where(x > y, x, y) + np.log1p(np.exp(where(x == y, 0, -abs(x - y))))


def _hypot(x: Value, y: Value) -> Value:
    large, small = np.maximum(abs(x), abs(y)), np.minimum(abs(x), abs(y))
    return large * np.sqrt(1 + np.square(where(small == large, 1, small / large)))


def _arctan2(y: Value, x: Value) -> Value:
    angle = np.arctan(where(y == 0, y, y / x))
    return where(x < 0, where(y < 0, angle - math.pi, angle + math.pi), angle)


def _matmul(a: Value, b: Value) -> Value:
    """Vectors become matrices, since ONNX Runtime 1.32 miscomputes `x.T @ vector`."""
    graph, extra = a.graph, [-2] * (a.ndim == 1) + [-1] * (b.ndim == 1)
    a = graph.node("Unsqueeze", a, [0]) if a.ndim == 1 else a
    b = graph.node("Unsqueeze", b, [1]) if b.ndim == 1 else b
    product = graph.node("MatMul", a, b)
    return graph.node("Squeeze", product, extra) if extra else product


# What ONNX has no op for, in terms of what it has.
_COMPOSITIONS: dict[np.ufunc, Callable[..., Value]] = {
    np.matmul: _matmul,
    np.square: lambda x: x * x,
    np.reciprocal: lambda x: 1 / x,
    np.cbrt: lambda x: np.sign(x) * abs(x) ** (1 / 3),
    np.exp2: lambda x: 2.0**x,
    np.log2: lambda x: np.log(x) / math.log(2),
    np.log10: lambda x: np.log(x) / math.log(10),
    np.deg2rad: lambda x: x * (math.pi / 180),
    np.rad2deg: lambda x: x * (180 / math.pi),
    np.radians: np.deg2rad,
    np.degrees: np.rad2deg,
    np.fmod: lambda x, y: x.graph.node("Mod", x, y, fmod=1),
    np.copysign: lambda x, y: where((y < 0) | (1 / y < 0), -abs(x), abs(x)),
    np.log1p: _log1p,
    np.expm1: _expm1,
    np.logaddexp: _logaddexp,
    np.hypot: _hypot,
    np.arctan2: _arctan2,
    np.float_power: np.power,
    np.fmax: lambda x, y: where((x > y) | np.isnan(y), x, y),
    np.fmin: lambda x, y: where((x < y) | np.isnan(y), x, y),
    np.floor: _rounding("Floor"),
    np.ceil: _rounding("Ceil"),
    np.rint: _rounding("Round"),
    np.trunc: lambda x: where(x < 0, np.ceil(x), np.floor(x)),
    np.remainder: _remainder,
    np.floor_divide: lambda x, y: np.rint(x.graph.node("Div", x - x % y, y)),
    np.isnan: lambda x: x != x,
    np.isinf: lambda x: abs(x) == math.inf,
    np.isfinite: lambda x: abs(x) < math.inf,
    np.not_equal: lambda x, y: x.graph.node("Not", x == y),
    np.logical_not: lambda x: x == 0,
    np.logical_and: lambda x, y: x.graph.node("And", x != 0, y != 0),
    np.logical_or: lambda x, y: x.graph.node("Or", x != 0, y != 0),
    np.logical_xor: lambda x, y: x.graph.node("Xor", x != 0, y != 0),
    np.bitwise_and: _bitwise("BitwiseAnd"),
    np.bitwise_or: _bitwise("BitwiseOr"),
    np.bitwise_xor: _bitwise("BitwiseXor"),
}


def _example(operand: Any) -> Any:
    """Something that NumPy promotes as it does `operand`: a Python number, or a dtype."""
    if isinstance(operand, Value):
        return operand.python_type() if operand.python_type else operand.dtype
    if isinstance(operand, PerSample):
        return 0
    return operand if type(operand) in (int, float) else np.asarray(operand).dtype


def _ufunc(ufunc: np.ufunc, out: Value, *operands: Any) -> Value:
    kinds = [x if isinstance(x, np.dtype) else type(x) for x in map(_example, operands)]
    *dtypes, result_dtype = ufunc.resolve_dtypes((*kinds, None))
    inputs = list(map(out.graph.computable, operands, dtypes))
    if ufunc in _OPS:
        is_comparison = _OPS[ufunc].startswith(("Equal", "Less", "Greater"))
        result = out.graph.node(_OPS[ufunc], *inputs, dtype=bool if is_comparison else None)
    else:
        result = _COMPOSITIONS[ufunc](*inputs)
    return out.graph.value(result, result_dtype)


TRANSLATIONS.update({f: functools.partial(_ufunc, f) for f in [*_OPS, *_COMPOSITIONS]})


@translates(np.invert)
def _invert(out: Value, x: Value) -> Value:
    return out.graph.node("Not" if x.dtype == bool else "BitwiseNot", x)


@translates(relu)
def _relu(out: Value, x: Value) -> Value:
    return out.graph.node("Relu", x) if x.dtype == np.float32 else where(x < 0, 0, x)


@translates(np.round, np.around)
def _round(out: Value, x: Value, decimals: int = 0) -> Value:
    return np.rint(x * 10.0**decimals) / 10.0**decimals


@translates(np.sinc)
def _sinc(out: Value, x: Value) -> Value:
    return where(x == 0, 1, np.sin(math.pi * x) / (math.pi * x))


@translates(np.where)
def _where(out: Value, condition: Any, x: Any, y: Any) -> Value:
    return where(out.graph.value(condition), x, y)


@translates(astype, float, int, bool, np.float32, np.float64, np.asarray, np.array)
def _cast(out: Value, x: Any, dtype: object = None, order: object = None) -> Value:
    """Every result is cast to its dtype anyway."""
    return out.graph.value(x)


# Reductions


def _axes(x: Value, axis: Axis) -> list[int]:
    return list(range(x.ndim) if axis is None or not x.ndim else normalize_axis_tuple(axis, x.ndim))


def _reduction(op: str, default_axis: Axis) -> Callable[..., Value]:
    def translation(
        out: Value,
        a: Value,
        axis: Axis = default_axis,
        dtype: object = None,
        keepdims: bool = False,
    ) -> Value:
        x, axes = out.graph.computable(a, out.dtype), _axes(a, axis)
        return out.graph.node(op, x, axes, keepdims=int(keepdims)) if axes else x

    return translation


for _op, _functions, _ufuncs in (
    ("ReduceSum", [np.sum], [np.add]),
    ("ReduceProd", [np.prod], [np.multiply]),
    ("ReduceMean", [np.mean], []),
    ("ReduceMax", [np.max, np.amax, np.any], [np.maximum, np.logical_or]),
    ("ReduceMin", [np.min, np.amin, np.all], [np.minimum, np.logical_and]),
):
    translates(*_functions)(_reduction(_op, default_axis=None))
    translates(*[ufunc.reduce for ufunc in _ufuncs])(_reduction(_op, default_axis=0))


def _along(x: Value, axis: int | None) -> tuple[Value, int]:
    """With no axis, NumPy goes along the flattened array."""
    x = x.graph.computable(x)
    return (x.graph.node("Reshape", x, [-1]), 0) if axis is None or not x.ndim else (x, axis)


def _position(
    op: str, out: Value, a: Value, axis: int | None = None, keepdims: bool = False
) -> Value:
    x, axis = _along(a, axis)
    return out.graph.reshape(out.graph.node(op, x, axis=axis, dtype=np.int64), out.shape)


translates(np.argmax)(functools.partial(_position, "ArgMax"))
translates(np.argmin)(functools.partial(_position, "ArgMin"))


@translates(np.cumsum)
def _cumsum(out: Value, a: Value, axis: int | None = None, dtype: object = None) -> Value:
    return out.graph.node("CumSum", *_along(out.graph.value(a, out.dtype), axis))


@translates(np.argsort)
def _argsort(out: Value, a: Value, axis: int | None = -1, *kind: object, **how: object) -> Value:
    graph, (x, axis) = out.graph, _along(a, axis)
    values, order = graph.new_value("sorted", x.dtype), graph.new_value("order", np.int64)
    graph.add("TopK", [x, graph.sizes([out.shape[axis]])], [values, order], axis=axis, largest=0)
    return order


# Products


@translates(np.einsum)
def _einsum(out: Value, formula: Any, *operands: Any, optimize: object = False) -> Value:
    if not isinstance(formula, str):
        raise Untranslatable("its subscripts are not a string")
    inputs = [out.graph.computable(x, out.dtype) for x in operands]
    given, arrow, kept = formula.replace(" ", "").partition("->")
    if not arrow:
        kept = "..." + "".join(sorted(c for c in given if c.isalpha() and given.count(c) == 1))
    # Runtimes differ on how an ellipsis broadcasts, so its axes get letters, from the last one.
    free = "".join(letter for letter in string.ascii_letters if letter not in formula)
    *terms, kept = (
        term.replace("...", free[: x.ndim - len(term) + 3][::-1])
        for term, x in zip([*given.split(","), kept], [*inputs, out], strict=True)
    )
    result = out.graph.node("Einsum", *inputs, equation=f"{','.join(terms)}->{kept}")
    return out.graph.expand(result, out.shape)  # ONNX infers too small a shape if axes broadcast


# Convolution and pooling


def _window(groups: int, margins: Margins, stride: Sizes, dilation: Sizes) -> dict[str, Any]:
    pads = [margin[side] for side in (0, 1) for margin in margins]
    return {"group": groups, "pads": pads, "strides": stride, "dilations": dilation}


@translates(convolve)
def _convolve(out: Value, x: Any, weight: Any, **params: Any) -> Value:
    return out.graph.node("Conv", x, weight, **_window(**params))


@translates(convolve_transposed)
def _convolve_transposed(out: Value, x: Any, weight: Any, shape: object, **params: Any) -> Value:
    return out.graph.node("ConvTranspose", x, weight, **_window(**params))


def _pool(op: str, out: Value, x: Value, size: Sizes, stride: Sizes, dilation: Sizes) -> Value:
    graph, rank = out.graph, len(size)
    is_usual = x.ndim == rank + 2  # ONNX wants a batch axis and an axis of channels
    x = graph.value(x, np.float32 if x.dtype == np.float32 else np.float64)
    x = x if is_usual else graph.node("Reshape", x, graph.sizes([-1, 1, *x.shape[-rank:]]))
    result = graph.node(op, x, kernel_shape=size, strides=stride, dilations=dilation)
    result = result * math.prod(size) if op == "AveragePool" else result
    return result if is_usual else graph.reshape(result, out.shape)


translates(max_pool)(functools.partial(_pool, "MaxPool"))
translates(sum_pool)(functools.partial(_pool, "AveragePool"))
