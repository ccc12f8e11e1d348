"""How a backward pass calls the rules of an op: plainly, or recorded, traced or masked."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from autonn.core.context import context
from autonn.core.gradients import Sparse, add_up, fit_to
from autonn.core.node import Node
from autonn.core.selection import Masks
from autonn.core.trees import leaves, map_leaves
from autonn.core.types import Array, Rule
from autonn.core.values import SCALAR_TYPES, freeze

if TYPE_CHECKING:
    from autonn.core.op import Op

# From a node and its gradient to the arguments of its rules. If it gives tensors, the rules are
# recorded like any other computation, and the gradient can be differentiated in turn.
Lift = Callable[[Node, Any], Sequence[Any]]


class Rules:
    """Calls the rules in one backward pass over `nodes`."""

    def __init__(self, nodes: list[Node], lift: Lift | None) -> None:
        self._wanted = {node for node in nodes if node.tracks}
        self._lift = lift
        self._trace = None if lift else context.trace
        self._masks = Masks(nodes, is_plain=not (lift or self._trace))

    def apply(self, node: Node, gradient: Array) -> Iterator[tuple[Node, Array | Sparse]]:
        """Each source of `node`, with what `node` contributes to that source's gradient."""
        op = node.op
        if op is None:
            return
        is_masked = self._masks.is_needed(node, op)
        if op.backward and not is_masked:
            yield from self._apply_jointly(node, op, gradient)
            return
        rules = op.rules
        for position, source in enumerate(node.sources):
            if source in self._wanted and (rule := rules[position]):
                if self._trace:
                    rule = self._trace.through(op, rule)
                if is_masked:
                    rule = partial(self._masks.apply, node, rule)
                contribution = _call(rule, node, op, gradient, self._lift)
                if type(contribution) not in SCALAR_TYPES or type(contribution) is not type(
                    source.value
                ):
                    contribution = freeze(contribution)
                    contribution = _checked(contribution, node, op, position)
                yield source, contribution

    def _apply_jointly(
        self, node: Node, op: Op, gradient: Array
    ) -> Iterator[tuple[Node, Array | Sparse]]:
        if self._wanted.isdisjoint(node.sources):
            return
        rule = self._trace.through(op, op.backward) if self._trace else op.backward
        returned = _call(rule, node, op, gradient, self._lift)
        contributions = list(map(freeze, one_for_each(returned, len(node.sources), op.name)))
        del returned  # or its arrays would look shared, and be copied
        for position, source in enumerate(node.sources):
            if source in self._wanted and contributions[position] is not None:
                yield source, _checked(contributions[position], node, op, position)


class SplitRule:
    """A rule for all operands, seen as one rule for each. It runs whole for every one of them."""

    def __init__(self, rule: Rule, op_name: str) -> None:
        self._rule, self._op_name = rule, op_name

    def __getitem__(self, position: int) -> Rule:
        def rule(g: Array, out: Array, /, *operands: Array, **params: Any) -> Array:
            returned = self._rule(g, out, *operands, **params)
            gradient = one_for_each(returned, len(operands), self._op_name)[position]
            return np.zeros(np.shape(operands[position])) if gradient is None else gradient

        return rule


def one_for_each(returned: Any, count: int, op_name: str) -> Sequence[Array | None]:
    """What a rule for all operands returned. For a single operand, it need not be in a tuple."""
    is_sequence = isinstance(returned, tuple | list) and type(returned) is not Sparse
    if is_sequence and len(returned) == count:
        return returned
    if count == 1 and returned is not None and not is_sequence:
        return [returned]
    found = f"{len(returned)} gradient(s)" if is_sequence else f"a {type(returned).__name__}"
    raise TypeError(
        f"The rule of {op_name} returned {found} for {count} operand(s). It must return a tuple "
        "with a gradient, or None, for each operand."
    )


def operand_gradient(node: Node, position: int, gradient: Array, lift: Lift | None = None) -> Array:
    """What one operand gets from the node's `gradient`, outside any backward pass."""
    op: Any = node.op
    result = _checked(_call(op.rules[position], node, op, gradient, lift), node, op, position)
    return add_up([result], node.inputs[position]) if type(result) is Sparse else result


def _call(rule: Rule, node: Node, op: Op, gradient: Array, lift: Lift | None) -> Any:
    # For a complex function with a derivative f′, the chain rule multiplies by the conjugate of
    # f′. Conjugating before and after gives that from the rule that real numbers use.
    is_conjugated = op.is_holomorphic and _is_complex(gradient)
    if is_conjugated:
        gradient = map_leaves(_conjugate, gradient)
    arguments = lift(node, gradient) if lift else (gradient, node.value, *node.inputs)
    result = rule(*arguments, **node.params)
    return map_leaves(_conjugate, result) if is_conjugated else result


def _is_complex(gradient: Array | tuple[Array, ...]) -> bool:
    if type(gradient) is tuple:
        return any(map(_is_complex, gradient))
    return gradient.dtype.kind == "c"  # type: ignore[union-attr]


def _conjugate(gradient: Any) -> Any:
    is_complex = hasattr(gradient, "dtype") and gradient.dtype.kind == "c"
    return np.conjugate(gradient) if is_complex else gradient


def _checked(gradient: Any, node: Node, op: Op, position: int) -> Any:
    """What a rule returned, fitted to its operand, or an error if it cannot be meant for that."""
    operand = node.inputs[position]
    if type(gradient) is Sparse:
        return gradient
    if gradient is None:
        raise TypeError(f"A rule of {op.name} returned None. It must return the gradient.")
    shape = gradient.shape if hasattr(gradient, "shape") else np.shape(gradient)
    # One number for all elements is right behind a single result, such as a sum. So is a plain 0.
    is_spread = not shape and operand.size > 1 and all(x.size > 1 for x in leaves(node.value))
    if is_spread and not (type(gradient) in (int, float) and gradient == 0):
        raise ValueError(
            f"A rule of {op.name} returned one number, of shape (), for an operand of shape "
            f"{operand.shape}. Each element needs a gradient of its own: for an elementwise op, "
            "multiply with *, and not with np.dot or @."
        )
    return fit_to(gradient, operand, op.name)
