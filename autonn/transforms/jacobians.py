"""Whole matrices of derivatives, one row or one column at a time."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from autonn.core.context import Recording, context
from autonn.core.node import history
from autonn.core.tensor import Tensor
from autonn.core.values import Array
from autonn.ops.elementwise import cast
from autonn.transforms.call import Argnums, Call, Function, rebuild
from autonn.transforms.paths import Paths, node_of, zeros

LARGEST = 4 * 2**30  # bytes


def jacobian(f: Function, argnums: Argnums = 0) -> Function:
    """All partial derivatives of `f`: the axes of its result, and then those of its argument.

    >>> an.jacobian(lambda x: x * x[0])(np.array([1.0, 3.0]))
    array([[2., 0.],
           [3., 1.]])
    """
    return _jacobian(f, argnums, order=1)


def hessian(f: Function, argnums: Argnums = 0) -> Function:
    """All second derivatives of `f`: the axes of its result, then those of its argument twice.

    >>> an.hessian(lambda x: x[0] * x[1])(np.array([2.0, 3.0]))
    array([[0., 1.],
           [1., 0.]])
    """
    return jacobian(_jacobian(f, argnums, order=2), argnums)


def _jacobian(f: Function, argnums: Argnums, order: int) -> Function:
    """`order` is how many Jacobians will be taken in all, which tells the size of the last."""

    def derivatives(*args: Any, **kwargs: Any) -> Any:
        call = Call(f, argnums, args, kwargs)
        rows = sum(y.size for y in call.outputs) * sum(x.size for x in call.inputs) ** (order - 1)
        size = rows * sum(x.nbytes for x in call.inputs)
        if size > LARGEST:
            raise MemoryError(
                f"These derivatives would take {size / 2**30:,.1f} GiB, and the limit is "
                f"{LARGEST // 2**30}. an.vjp and an.jvp give their products with a vector."
            )
        blocks = (
            [call.finish(block, is_fresh=bool(y.shape)) for block in _blocks(call, y, paths)]
            for y, paths in zip(call.outputs, call.paths, strict=True)
        )
        return rebuild(call.result, (rebuild(call.arguments, each) for each in blocks))

    return derivatives


def _blocks(call: Call, output: Tensor, paths: Paths) -> list[Any]:
    """The Jacobian of one output, for each input."""
    if not output.shape:
        return paths.pull(output._unit_seed(), call.lift())
    if not context.tracer:  # which cannot look for NaN
        with np.errstate(invalid="ignore"):
            blocks = _by_unit_seeds(call, output, paths)
        if not any(np.isnan(np.sum(block)) for block in blocks):
            return blocks
        del blocks
    # A zero in a seed times an infinite slope is NaN. An index says that the rest does not count.
    return _stacked(call, output, (_row(call, output, i) for i in np.ndindex(output.shape)))


def _by_unit_seeds(call: Call, output: Tensor, paths: Paths) -> list[Any]:
    if 0 < 4 * sum(x.size for x in call.inputs) < output.size:
        with suppress(TypeError, ValueError, AttributeError):  # a custom rule that needs arrays
            return _by_columns(call, output, paths)
    return _stacked(call, output, (paths.pull(seed, call.lift()) for seed in _units(output)))


def _row(call: Call, output: Tensor, index: tuple[int, ...]) -> list[Any]:
    with Recording(True):
        element = output[index]
    paths = Paths(history(node_of(element), call.start), call.targets)
    return paths.pull(element._unit_seed(), call.lift())


def _by_columns(call: Call, output: Tensor, paths: Paths) -> list[Any]:
    push, blocks = call.pusher(paths), []
    for x in call.inputs:
        tangents = ([unit if y is x else zeros(y) for y in call.inputs] for unit in _units(x))
        [block] = _stacked(call, x, ([push(each)] for each in tangents), [output])
        axes = (*range(x.ndim, block.ndim), *range(x.ndim))
        blocks.append(cast(block.transpose(axes), x.dtype))
    return blocks


def _units(like: Tensor) -> Iterable[Array]:
    for position in range(like.size):
        unit = zeros(like)
        unit.flat[position] = 1
        yield unit


def _stacked(call: Call, along: Tensor, rows: Iterable[list[Any]], like: Any = None) -> list[Any]:
    """Arrays with the axes of `along` in front, from a row of parts for each of its elements."""
    like = like or call.inputs
    if along.size and (call.lift() or context.tracer):
        blocks = [np.stack(parts) for parts in zip(*rows, strict=True)]
    else:  # filled as the rows come, so that none is held twice
        blocks = [np.empty((along.size, *x.shape), x.dtype) for x in like]
        for number, row in enumerate(rows):
            for block, part in zip(blocks, row, strict=True):
                block[number] = part
    return [block.reshape(along.shape + block.shape[1:]) for block in blocks]
