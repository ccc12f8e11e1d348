"""Making nodes for values that are known already."""

from collections.abc import Sequence
from typing import Any

from autonn.core.access import tracks, value_of
from autonn.core.context import context
from autonn.core.node import Node
from autonn.core.op import Op, results_of
from autonn.core.tensor import Tensor, node_of, wrap
from autonn.core.types import Array, Params

# Each transform differentiates by nodes of its own, which is why nested derivatives never mix.
argument = Op("argument", lambda x: x, lambda g, out, x: g, kind="moves", complex=True)

_together = Op("together", lambda *xs: xs, backward=lambda g, out, *xs: g, complex=True)


def variable(value: Array, origin: object = None) -> Tensor:
    """A new tracking tensor for `value`. Its gradient goes on to `origin`, if that tracks."""
    if isinstance(origin, Tensor) and tracks(origin) and context.recording:
        return wrap(value, Node(value, True, argument, [node_of(origin)], [value_of(origin)], {}))
    return wrap(value, Node(value, True, argument, [None], [value], {}))


def recorded(op: Op, operands: Sequence[Any], params: Params, value: Any) -> Any:
    """What `op(*operands, **params)` would give, without computing its `value` again."""
    sources = [node_of(x) if isinstance(x, Tensor) else None for x in operands]
    inputs = list(map(value_of, operands))
    return tensors_of(Node(value, True, op, sources, inputs, params, context.scope))


def tensors_of(node: Node) -> Any:
    """A tensor for the node's value, or a tuple of them if its op has several results."""
    return tuple(results_of(node)) if type(node.value) is tuple else wrap(node.value, node)


def together(tensors: Sequence[Tensor]) -> Node:
    """One node that uses all of `tensors`, so that one walk or backward pass covers them all."""
    values = list(map(value_of, tensors))
    return Node(tuple(values), True, _together, list(map(node_of, tensors)), values, {})
