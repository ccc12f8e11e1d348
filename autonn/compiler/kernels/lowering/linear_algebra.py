"""Lowering `np.linalg` for small matrices. Larger ones go to LAPACK. See `matrices`."""

import functools
from collections.abc import Callable

import numpy as np

from autonn.compiler.kernels.graph import Graph, Redo, Value
from autonn.compiler.kernels.lowering.layout import broadcast, convert, rearranged, reshape
from autonn.compiler.kernels.lowering.registry import Operand, lowers
from autonn.compiler.program import Variable
from autonn.core.trees import leaves
from autonn.core.types import Array, Shape
from autonn.ops.matrices import cofactors

MOST_ROWS, MOST_COLUMNS = 16, 32  # of a matrix, and of the right-hand side of a system


def _instruction(
    graph: Graph, function: Callable[..., object], operands: list[Value], *shapes: Shape
) -> list[Value]:
    """The algorithm named as `function`, for operands in float64 and results of `shapes`."""
    batch = np.broadcast_shapes(*(x.shape[:-2] for x in operands))
    operands = [broadcast(graph, x, batch + x.shape[-2:]) for x in operands]
    may_raise = function in (np.linalg.solve, np.linalg.cholesky)
    redo = Redo(function.__name__, _in_numpy(function), tuple(operands), may_raise)
    step = graph.add("matrix", batch, float, operands, redo)
    return [graph.add("result", batch + x, float, [step], i) for i, x in enumerate(shapes)]


@functools.cache  # so that equal instructions are found equal
def _in_numpy(function: Callable[..., object]) -> Callable[[list[Array]], list[Array]]:
    return lambda arrays: leaves(function(*arrays))


def _transposed(graph: Graph, a: Value) -> Value:
    return rearranged(graph, a, np.matrix_transpose)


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
    a = convert(graph, _transposed(graph, a) if upper else a, float)
    (lower,) = _instruction(graph, np.linalg.cholesky, [a], a.shape[-2:])
    return convert(graph, _transposed(graph, lower) if upper else lower, result.dtype)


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


def adjugate(a: Array, identity: Array) -> Array:
    return cofactors(a).mT


@lowers(cofactors)
def _cofactors(graph: Graph, result: Variable, a: Value) -> Value | None:
    if a.shape[-1] > MOST_ROWS:
        return None
    operands = [convert(graph, x, float) for x in (a, np.eye(a.shape[-1]))]
    return _transposed(graph, *_instruction(graph, adjugate, operands, a.shape[-2:]))
