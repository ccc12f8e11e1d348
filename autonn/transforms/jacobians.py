"""Whole matrices of derivatives: one backward pass, mapped over a seed for each row or column."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from autonn.core.access import tracks, unit_seed, value_of
from autonn.core.context import Recording, context
from autonn.core.gradients import Sparse
from autonn.core.node import Node
from autonn.core.op import Op
from autonn.core.rules import Lift
from autonn.core.tensor import Tensor
from autonn.core.types import Array, Value
from autonn.ops.elementwise import cast
from autonn.ops.index import add_into_zeros, scatter_add
from autonn.transforms.arguments import Argnums
from autonn.transforms.batched import Batch, Batched, compiler_trace
from autonn.transforms.batched_graph import on_rows, repeated
from autonn.transforms.batched_products import unit_rows
from autonn.transforms.call import Call
from autonn.transforms.graph import recorded
from autonn.transforms.loop_op import run_loop
from autonn.transforms.paths import Paths, as_tensors
from autonn.transforms.running import Transformed
from autonn.transforms.structure import Function, Tree, rebuild

LARGEST = 4 * 2**30  # bytes of a result
CHUNK = 2 * 2**20  # bytes of the largest gradient while a chunk of rows is computed
FEW_PARTS = 64  # of an argument, beyond which following each alone takes too long

# It tells the engine that all elements but one are unused, and so get a gradient of exactly zero.
_chosen = Op(
    "chosen", lambda x, seed: x, lambda g, out, x, seed: seed, None, kind="selects", complex=True
)


def jacobian(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """All partial derivatives of `f`: the axes of its result, and then those of its argument.

    With `has_aux`, `f` returns `(result, aux)`, and this function gives `(jacobian, aux)`.

    >>> an.jacobian(lambda x: x * x[0])(np.array([1.0, 3.0]))
    array([[2., 0.],
           [3., 1.]])
    """
    return Transformed("jacobian", _jacobian, f, argnums, has_aux, 1)


def hessian(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """All second derivatives of `f`: the axes of its result, then those of its argument twice.

    >>> an.hessian(lambda x: x[0] * x[1])(np.array([2.0, 3.0]))
    array([[0., 1.],
           [1., 0.]])
    """
    return Transformed("hessian", _hessian, f, argnums, has_aux)


def _hessian(f: Function, argnums: Argnums, has_aux: bool, /, *args: Tree, **kwargs: Tree) -> Tree:
    first = Transformed("jacobian", _jacobian, f, argnums, has_aux, 2)
    return _jacobian(first, argnums, has_aux, 1, *args, **kwargs)


def _jacobian(
    f: Function, argnums: Argnums, has_aux: bool, order: int, /, *args: Tree, **kwargs: Tree
) -> Tree:
    """`order` is how many Jacobians will be taken in all, which tells the size of the last."""
    call = Call(f, argnums, args, kwargs, has_aux)
    rows = sum(y.size for y in call.outputs) * _count_inputs(call) ** (order - 1)
    size = rows * sum(x.value.nbytes for x in call.targets)
    if size > LARGEST:
        raise MemoryError(
            f"These derivatives would take {size / 2**30:,.1f} GiB, and the limit is "
            f"{LARGEST // 2**30}. an.vjp and an.jvp give their products with a vector."
        )
    result = rebuild(call.result, (call.gradient(_blocks(call, y)) for y in call.outputs))
    return (result, call.aux()) if has_aux else result


def _count_inputs(call: Call) -> int:
    return sum(x.value.size for x in call.targets)


def _blocks(call: Call, output: Tensor) -> list[Value]:
    """The Jacobian of one output, for each input."""
    paths = call.paths if len(call.outputs) == 1 else call.paths_to([output])
    has_complex_inputs = any(x.value.dtype.kind == "c" for x in call.targets)
    if output.dtype.kind == "c" and has_complex_inputs:
        raise TypeError(
            "A complex function of complex numbers has no single Jacobian. Return the real and "
            "imaginary parts as np.stack([z.real, z.imag]), or use an.jvp."
        )
    # A zero in a seed times an infinite slope is NaN, which a careful pass avoids. On plain arrays
    # it is quicker to take that only for the rows where NaN turns up.
    is_careful = context.trace is not None
    if output.dtype.kind == "c":
        return _by_columns(call, output, paths, is_careful=True)
    if not output.shape:
        return paths.pull([unit_seed(output)], call.lift())
    blocks = None
    with np.errstate(invalid="ignore"):
        # Columns cost one recorded backward pass more than rows do.
        if 1.5 * _count_inputs(call) + 8 < output.size and not has_complex_inputs:
            with suppress(TypeError, ValueError, AttributeError):  # a user's rule needs arrays
                blocks = _by_columns(call, output, paths, is_careful)
        blocks = blocks or _by_rows(call, output, paths, is_careful)
    return blocks if is_careful else _without_false_nans(call, output, paths, blocks)


def _by_rows(call: Call, output: Tensor, paths: Paths, is_careful: bool) -> list[Value]:
    rows = _rows(output, paths, np.arange(output.size), call.lift(), is_careful)
    return [_shaped(block, output.shape + block.shape[1:]) for block in rows]


def _by_columns(call: Call, output: Tensor, paths: Paths, is_careful: bool) -> list[Value]:
    gradients, [seed] = call.transposed(paths, [output])
    blocks = []
    for gradient in gradients:
        block = _columns(gradient, seed, call.lift(), is_careful)
        block = block.transpose([*range(gradient.ndim, block.ndim), *range(gradient.ndim)])
        blocks.append(block if output.dtype.kind == "c" else cast(block, gradient.dtype))
    return blocks


def _columns(gradient: Tensor, seed: Node, lift: Lift | None, is_careful: bool) -> Value:
    """The Jacobian of `gradient` for the `seed` that it came from. Its rows are our columns."""
    paths, shape = Paths([gradient], [seed], seed.serial), gradient.shape + seed.value.shape
    if not gradient.shape:
        return paths.pull([gradient.dtype.type(1)], lift)[0]
    if parts := _separate_parts(paths):
        pieces: list[Any] = [(_columns(x, seed, lift, is_careful), index) for x, index in parts]
        return scatter_add(list(map(Sparse._make, pieces)), shape)
    return _shaped(_rows(gradient, paths, np.arange(gradient.size), lift, is_careful)[0], shape)


def _separate_parts(paths: Paths) -> list[tuple[Tensor, Tree]]:
    """The gradients of p[0], p[1] and so on, if each of them needs only a little of the graph."""
    node = paths.root
    if not (node.op and node.op.forward is add_into_zeros and len(node.sources) <= FEW_PARTS):
        return []
    parts = list(zip(as_tensors(node, None)[2:], node.params["indices"], strict=True))
    if not all(tracks(x) and type(index) in (int, slice) for x, index in parts):
        return []
    work = sum(len(Paths([x], paths.targets, paths.since).nodes) for x, _ in parts)
    return parts if work <= 3 * len(paths.nodes) else []


def _without_false_nans(call: Call, output: Tensor, paths: Paths, blocks: list[Any]) -> list[Value]:
    with np.errstate(all="ignore"):
        totals = sum(value_of(x).sum(tuple(range(output.ndim, x.ndim))) for x in blocks)
    doubtful = np.flatnonzero(np.isnan(totals) & ~np.isnan(value_of(output)))
    if len(doubtful) and call.lift():
        return _by_rows(call, output, paths, is_careful=True)
    if len(doubtful):
        blocks = [block if block.flags.writeable else block.copy() for block in blocks]
        for block, rows in zip(blocks, _rows(output, paths, doubtful, None, True), strict=True):
            block[np.unravel_index(doubtful, output.shape)] = rows
    return blocks


def _shaped(block: Value, shape: Sequence[int]) -> Value:
    return block if block.shape == shape else block.reshape(shape)


def _rows(
    output: Tensor, paths: Paths, numbers: Array, lift: Lift | None, is_careful: bool
) -> list[Any]:
    """For each target of `paths`, the gradients of the elements of `output` at flat `numbers`."""

    def row(number: Batched) -> list[Value]:
        seed = unit_rows(number, output.shape, output.dtype)
        if not is_careful:
            return paths.pull([seed], lift)
        with Recording(True):
            chosen = recorded(_chosen, [output, seed], {}, value_of(output))
        return Paths([chosen], paths.targets, paths.since).pull([seed], lift)

    def chunk(numbers: Array) -> list[Value]:
        blocks, were_batched = on_rows(Batch(len(numbers)), row, [numbers], [True])
        pairs = zip(blocks, were_batched, strict=True)
        return [x if yes else repeated(x, len(numbers)) for x, yes in pairs]

    # Eagerly a chunk should fit in the cache. Compiled kernels see to that themselves.
    room = 16 * CHUNK if compiler_trace() else CHUNK
    return _in_chunks(chunk, numbers, max(1, room // _largest(paths.nodes)), bool(lift))


def _largest(nodes: list[Node]) -> int:
    return max([1, *(node.value.nbytes for node in nodes if type(node.value) is not tuple)])


def _in_chunks(function: Function, numbers: Array, most: int, is_recorded: bool) -> list[Any]:
    """`function(numbers)`, with at most so many at a time."""
    count = math.ceil(len(numbers) / most)
    if count <= 1:
        return function(numbers)
    if is_recorded or context.trace:  # a scan, so that compiled code stays short
        chunks = np.resize(numbers, (count, math.ceil(len(numbers) / count)))
        _, stacks = run_loop(lambda _, chunk: (None, function(chunk)), None, chunks, count, False)
        return [x.reshape(chunks.size, *x.shape[2:])[: len(numbers)] for x in stacks]
    blocks: list[Array] = []
    for start in range(0, len(numbers), most):  # each goes straight to its place
        parts = function(numbers[start : start + most])
        blocks = blocks or [np.empty((len(numbers), *x.shape[1:]), x.dtype) for x in parts]
        for block, part in zip(blocks, parts, strict=True):
            block[start : start + most] = part
    return blocks
