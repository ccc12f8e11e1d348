"""Lowering `np.linalg` for small matrices. Larger ones go to LAPACK. See `matrices`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from autonn.compiler.kernels.graph import Graph, Redo, Value
from autonn.compiler.kernels.lowering.layout import broadcast, convert, permute, reshape
from autonn.compiler.kernels.lowering.registry import Operand, lowers
from autonn.compiler.program import Variable
from autonn.core.trees import leaves
from autonn.core.types import Shape

MOST_ROWS, MOST_COLUMNS = 16, 32  # of a matrix, and of the right-hand side of a system


def _instruction(
    graph: Graph, function: Callable[..., Any], operands: list[Value], *shapes: Shape
) -> list[Value]:
    """`function(*operands)` in float64, with results of `shapes`."""
    batch = np.broadcast_shapes(*(x.shape[:-2] for x in operands))
    operands = [broadcast(graph, x, batch + x.shape[-2:]) for x in operands]
    may_raise = function in (np.linalg.solve, np.linalg.cholesky)
    redo = Redo(function.__name__, _IN_NUMPY[function], tuple(operands), may_raise)
    step = graph.add("matrix", batch, float, operands, redo)
    return [graph.add("result", batch + x, float, [step], i) for i, x in enumerate(shapes)]


_IN_NUMPY = {
    function: lambda arrays, function=function: leaves(function(*arrays))
    for function in (np.linalg.solve, np.linalg.cholesky, np.linalg.det, np.linalg.slogdet)
}


@lowers(np.linalg.solve)
def _solve(graph: Graph, result: Variable, a: Operand, b: Operand) -> Value | None:
    a, b = convert(graph, a, float), convert(graph, b, float)
    if len(b.shape) == 1:
        b = reshape(graph, b, (*b.shape, 1))
    if a.shape[-1] > MOST_ROWS or b.shape[-1] > MOST_COLUMNS:
        return None
    (x,) = _instruction(graph, np.linalg.solve, [a, b], b.shape[-2:])
    return convert(graph, reshape(graph, x, result.shape), result.dtype)


@lowers(np.linalg.inv)
def _inv(graph: Graph, result: Variable, a: Value) -> Value | None:
    return _solve(graph, result, a, np.eye(a.shape[-1])) if a.shape[-1] <= MOST_ROWS else None


@lowers(np.linalg.cholesky)
def _cholesky(graph: Graph, result: Variable, a: Value, *, upper: bool = False) -> Value | None:
    if a.shape[-1] > MOST_ROWS:
        return None
    order = [*range(result.ndim - 2), *[result.ndim - 2, result.ndim - 1][:: -1 if upper else 1]]
    a = permute(graph, convert(graph, a, float), order)
    (factor,) = _instruction(graph, np.linalg.cholesky, [a], a.shape[-2:])
    return convert(graph, permute(graph, factor, order), result.dtype)


@lowers(np.linalg.det)
def _det(graph: Graph, result: Variable, a: Value) -> Value | None:
    if a.shape[-1] > MOST_ROWS:
        return None
    (det,) = _instruction(graph, np.linalg.det, [convert(graph, a, float)], ())
    return convert(graph, det, result.dtype)


@lowers(np.linalg.slogdet)
def _slogdet(graph: Graph, result: tuple[Variable, ...], a: Value) -> list[Value] | None:
    if a.shape[-1] > MOST_ROWS:
        return None
    parts = _instruction(graph, np.linalg.slogdet, [convert(graph, a, float)], (), ())
    return [convert(graph, part, result[0].dtype) for part in parts]
