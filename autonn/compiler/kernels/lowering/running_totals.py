"""Lowering `cumsum` and `cumprod`, as loops that carry the total. They add in NumPy's order."""

import functools

import numpy as np
from numpy.typing import DTypeLike

from autonn.compiler.kernels.graph import Graph, Value, is_float
from autonn.compiler.kernels.lowering.layout import (
    apply,
    broadcast,
    convert,
    memory_order,
    permute,
    reshape,
    unpermute,
)
from autonn.compiler.kernels.lowering.registry import LOWERINGS
from autonn.compiler.kernels.lowering.scans import Body, scan
from autonn.compiler.program import Variable


def _running(
    name: str,
    graph: Graph,
    result: Variable,
    a: Value,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
) -> Value | None:
    if is_float(a.dtype) and result.dtype.kind in "iu":
        return None
    a, axis = (
        convert(graph, reshape(graph, a, result.shape), result.dtype),
        (axis or 0) % result.ndim,
    )
    order = [axis, *(other for other in memory_order(a) if other != axis)]
    rows = permute(graph, a, order)
    start = graph.constant(-0.0 if name == "add" else 1, a.dtype)  # -0.0 + x is always x

    def write_body(body: Body, carry: list[Value], row: list[Value]) -> list[Value]:
        return [apply(body, name, *carry, *row)] * 2

    first = broadcast(graph, start, rows.shape[1:])
    _, totals = scan(graph, write_body, [first], [rows], rows.shape[0])
    return unpermute(graph, totals, order)


LOWERINGS[np.cumsum] = functools.partial(_running, "add")
LOWERINGS[np.cumprod] = functools.partial(_running, "multiply")
