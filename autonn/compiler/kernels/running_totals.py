"""Lowering `cumsum` and `cumprod`, as loops that carry the total. They add in NumPy's order."""

import functools
from typing import Any

import numpy as np

from autonn.compiler.kernels.instructions import (
    apply,
    broadcast,
    convert,
    is_float,
    memory_order,
    permute,
    reshape,
    unpermute,
)
from autonn.compiler.kernels.program import Program, Value
from autonn.compiler.kernels.registry import PRIMITIVES
from autonn.compiler.kernels.scans import Body, scan
from autonn.compiler.program import Variable


def _running(
    name: str,
    program: Program,
    result: Variable,
    a: Value,
    axis: int | None = None,
    dtype: Any = None,
) -> Value | None:
    if is_float(a.dtype) and result.dtype.kind in "iu":
        return None
    a, axis = (
        convert(program, reshape(program, a, result.shape), result.dtype),
        (axis or 0) % result.ndim,
    )
    order = [axis, *(other for other in memory_order(a) if other != axis)]
    rows = permute(program, a, order)
    start = program.constant(-0.0 if name == "add" else 1, a.dtype)  # -0.0 + x is always x

    def write_body(body: Body, carry: list[Value], row: list[Value]) -> list[Value]:
        return [apply(body, name, *carry, *row)] * 2

    first = broadcast(program, start, rows.shape[1:])
    results = scan(program, write_body, [first], [rows], rows.shape[0])
    return unpermute(program, results[1], order) if results else None


PRIMITIVES[np.cumsum] = functools.partial(_running, "add")
PRIMITIVES[np.cumprod] = functools.partial(_running, "multiply")
