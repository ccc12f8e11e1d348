"""Whole matrices of derivatives, one row or one column at a time."""

import itertools
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from autonn.core.context import Recording, context
from autonn.core.node import Node, history
from autonn.core.tensor import Tensor, node_of
from autonn.core.trees import rebuild
from autonn.core.values import Array
from autonn.ops.compose import constant
from autonn.ops.elementwise import cast
from autonn.transforms.call import Argnums, Call, Function, named
from autonn.transforms.paths import Paths, zeros

LARGEST = 4 * 2**30  # bytes


def jacobian(f: Function, argnums: Argnums = 0) -> Function:
    """All partial derivatives of `f`: the axes of its result, and then those of its argument.

    >>> an.jacobian(lambda x: x * x[0])(np.array([1.0, 3.0]))
    array([[2., 0.],
           [3., 1.]])
    """
    return named("jacobian", f, _jacobian(f, argnums, order=1))


def hessian(f: Function, argnums: Argnums = 0) -> Function:
    """All second derivatives of `f`: the axes of its result, then those of its argument twice.

    >>> an.hessian(lambda x: x[0] * x[1])(np.array([2.0, 3.0]))
    array([[0., 1.],
           [1., 0.]])
    """
    return named("hessian", f, jacobian(_jacobian(f, argnums, order=2), argnums))


def _jacobian(f: Function, argnums: Argnums, order: int) -> Function:
    """`order` is how many Jacobians will be taken in all, which tells the size of the last."""

    def derivatives(*args: Any, **kwargs: Any) -> Any:
        call = Call(f, argnums, args, kwargs)
        rows = sum(y.size for y in call.outputs) * _count_inputs(call) ** (order - 1)
        size = rows * sum(x.value.nbytes for x in call.targets)
        if size > LARGEST:
            raise MemoryError(
                f"These derivatives would take {size / 2**30:,.1f} GiB, and the limit is "
                f"{LARGEST // 2**30}. an.vjp and an.jvp give their products with a vector."
            )
        blocks = (
            call.finish(_blocks(call, y, paths))
            for y, paths in zip(call.outputs, call.paths, strict=True)
        )
        return rebuild(call.result, (rebuild(call.arguments, each) for each in blocks))

    return derivatives


def _count_inputs(call: Call) -> int:
    return sum(x.value.size for x in call.targets)


def _blocks(call: Call, output: Tensor, paths: Paths) -> list[Any]:
    """The Jacobian of one output, for each input."""
    if not output.shape:
        return paths.pull(output._unit_seed(), call.lift())
    # A zero in a seed times an infinite slope is NaN. `_row` is slower, and avoids that.
    if not context.trace:  # which cannot look for NaN
        with np.errstate(invalid="ignore"):
            blocks = _by_unit_seeds(call, output, paths)
            totals = sum(constant(x).sum(tuple(range(output.ndim, x.ndim))) for x in blocks)
        doubtful = np.argwhere(np.isnan(totals) & ~np.isnan(output))
        if not (len(doubtful) and call.lift()):
            for index in map(tuple, doubtful):
                for block, part in zip(blocks, _row(call, output, index), strict=True):
                    block[index] = part
            return blocks
    return _by_rows(call, output, (_row(call, output, i) for i in np.ndindex(output.shape)))


def _by_unit_seeds(call: Call, output: Tensor, paths: Paths) -> list[Any]:
    if 0 < 4 * _count_inputs(call) < output.size:
        with suppress(TypeError, ValueError, AttributeError):  # a custom rule that needs arrays
            return _by_columns(call, output, paths)
    return _by_rows(call, output, map(paths.pull, _units(output), itertools.repeat(call.lift())))


def _row(call: Call, output: Tensor, index: tuple[int, ...]) -> list[Any]:
    with Recording(True):
        element = output[index]
    paths = Paths(history(node_of(element), call.start), call.targets)
    return paths.pull(element._unit_seed(), call.lift())


def _by_columns(call: Call, output: Tensor, paths: Paths) -> list[Any]:
    push = call.pusher(paths)

    def block(target: Node) -> Any:
        x, nodes = target.value, call.targets
        tangents = ([unit if y is target else zeros(y.value) for y in nodes] for unit in _units(x))
        columns = ([cast(push(each), x.dtype)] for each in tangents)
        return _stacked(call, x.shape, columns, [(output.shape, x.dtype)], is_last=True)[0]

    return list(map(block, call.targets))


def _units(like: Any) -> Iterable[Array]:
    shape, dtype = like.shape, like.dtype
    for position in range(like.size):
        unit = np.zeros(shape, dtype)
        unit.flat[position] = 1
        yield unit


def _by_rows(call: Call, output: Tensor, rows: Iterable[list[Any]]) -> list[Any]:
    return _stacked(
        call, output.shape, rows, [(x.value.shape, x.value.dtype) for x in call.targets]
    )


def _stacked(
    call: Call, shape: Any, rows: Iterable[list[Any]], specs: Any, is_last: bool = False
) -> list[Any]:
    """For each (shape, dtype) in `specs`, its parts of all rows, along new axes of `shape`."""
    shapes = [own + shape if is_last else shape + own for own, _ in specs]
    if 0 not in shape and (call.lift() or context.trace):
        stacks = (np.stack(parts, -is_last) for parts in zip(*rows, strict=True))
        return list(map(np.reshape, stacks, shapes))
    blocks: Any = [np.empty(whole, spec[1]) for whole, spec in zip(shapes, specs, strict=True)]
    for index, row in zip(itertools.product(*map(range, shape)), rows, strict=True):
        for number, part in enumerate(row):  # as they come, so that no row is held twice
            blocks[number][(..., *index) if is_last else index] = part
    return blocks
