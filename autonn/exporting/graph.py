"""An ONNX graph under construction, and the values that flow through it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

# How to write each NumPy function in ONNX. An entry takes `out`, which has the graph and the
# result's shape and dtype, and then the function's own arguments.
Translation = Callable[..., "Value"]
TRANSLATIONS: dict[object, Translation] = {}

# ONNX Runtime has these for float32 only, so a float64 model computes them in that.
_FLOAT32_ONLY = {
    "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "AveragePool", "Conv", "ConvTranspose",
    "Cosh", "Sinh", "Tan",
}  # fmt: skip


def translates(*functions: object) -> Callable[[Translation], Translation]:
    def register(translation: Translation) -> Translation:
        TRANSLATIONS.update(dict.fromkeys(functions, translation))
        return translation

    return register


class Untranslatable(Exception):
    """A call that ONNX cannot express. The message completes "It cannot be exported, since"."""


@dataclass(frozen=True)
class PerSample:
    """A whole number that is `count` times the batch size."""

    count: int


Size = int | PerSample


class Value(NDArrayOperatorsMixin):
    """A named array in the graph. Operators and NumPy's ufuncs on it add nodes."""

    def __init__(
        self, graph: Graph, name: str, dtype: DTypeLike, shape: Sequence[Size] = ()
    ) -> None:
        self.graph, self.name, self.dtype = graph, name, np.dtype(dtype)
        self.shape = tuple(shape)  # known only for the operands and results of a whole call
        self.python_type: type | None = None  # for a Python number, which adapts to other dtypes

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def with_shape(self, shape: Sequence[Size]) -> Value:
        return Value(self.graph, self.name, self.dtype, shape)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any) -> Value:
        return TRANSLATIONS[ufunc](self, *operands)

    def described(self) -> onnx.ValueInfoProto:
        """As an input or an output of a graph."""
        sizes = [n if isinstance(n, int) else "batch" if n.count == 1 else None for n in self.shape]
        return helper.make_tensor_value_info(self.name, _type_of(self.dtype), sizes)


class Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []  # of the loop body being written, if there is one
        self.constants: dict[tuple[object, ...], onnx.TensorProto] = {}  # by their content
        self.batch_size: Value | None = None
        self._numbers = itertools.count()

    def new_value(self, stem: str, dtype: DTypeLike, shape: Sequence[Size] = ()) -> Value:
        return Value(self, f"{stem}_{next(self._numbers)}", dtype, shape)

    def node(
        self, op: str, *inputs: Any, dtype: DTypeLike | None = None, **attributes: Any
    ) -> Value:
        """Add a node. Its result has the dtype of its first input, unless another is given."""
        values = [self.value(x) for x in inputs]
        if op in _FLOAT32_ONLY:
            values = [self.value(x, np.float32) for x in values]
        result = self.new_value(op.lower(), values[0].dtype if dtype is None else dtype)
        self.add(op, values, [result], **attributes)
        return result

    def add(
        self, op: str, inputs: Sequence[Value], results: Sequence[Value], **attributes: Any
    ) -> None:
        names = [value.name for value in inputs], [value.name for value in results]
        self.nodes.append(helper.make_node(op, *names, **attributes))

    def value(self, operand: Any, dtype: DTypeLike | None = None) -> Value:
        """`operand` in the graph, and in `dtype` if one is given."""
        if isinstance(operand, PerSample):
            operand = self.node("Mul", self.batch_size, operand.count)
        if not isinstance(operand, Value):
            return self._constant(np.asarray(operand), dtype)
        if dtype is None or operand.dtype == dtype:
            return operand
        return self.node("Cast", operand, dtype=dtype, to=_type_of(dtype)).with_shape(operand.shape)

    def _constant(self, array: np.ndarray[Any, Any], dtype: DTypeLike | None) -> Value:
        if array.dtype.kind not in "biuf":
            raise Untranslatable("it has an argument that is no array of real numbers")
        with np.errstate(over="ignore"):
            array = array if dtype is None else array.astype(dtype)
        key = array.dtype, array.shape, array.tobytes()
        if key not in self.constants:
            self.constants[key] = numpy_helper.from_array(array, f"constant_{len(self.constants)}")
        return Value(self, self.constants[key].name, array.dtype, array.shape)

    def computable(self, operand: Any, dtype: DTypeLike | None = None) -> Value:
        """As `value`, and then widened to a dtype for which runtimes have all of their ops."""
        value = self.value(operand, dtype)
        is_float = value.dtype.kind == "f"
        return self.value(
            value, np.promote_types(value.dtype, np.float32) if is_float else np.int64
        )

    def sizes(self, sizes: Sequence[Size]) -> Value:
        """A vector of whole numbers, such as a shape."""
        fixed = np.array([0 if isinstance(n, PerSample) else n for n in sizes], np.int64)
        counts = [n.count if isinstance(n, PerSample) else 0 for n in sizes]
        if not any(counts):
            return self.value(fixed)
        return self.node("Add", self.node("Mul", self.batch_size, counts), fixed)

    def reshape(self, operand: Any, shape: Sequence[Size]) -> Value:
        """Where only one size follows the batch, -1 stands for it, which needs no arithmetic."""
        is_open = [isinstance(n, PerSample) for n in shape]
        sizes = list(shape)
        if sum(is_open) == 1 and 0 not in shape:
            sizes[is_open.index(True)] = -1
        return self.node("Reshape", operand, self.sizes(sizes), allowzero=1).with_shape(shape)

    def expand(self, operand: Any, shape: Sequence[Size]) -> Value:
        return self.node("Expand", operand, self.sizes(shape)).with_shape(shape)

    def arange(self, stop: Size | Value) -> Value:
        return self.node("Range", 0, stop, 1)


def _type_of(dtype: DTypeLike) -> int:
    if np.dtype(dtype).kind == "c":
        raise Untranslatable("ONNX runtimes do not compute with complex numbers")
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
