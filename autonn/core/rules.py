"""How a backward pass calls the rules of an op: plainly, or recorded, traced or masked."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from autonn.core.context import context
from autonn.core.gradients import Sparse, add_up, fit_to
from autonn.core.node import Node
from autonn.core.selection import SELECTING, Masks
from autonn.core.trees import leaves, map_leaves
from autonn.core.types import Array, Rule
from autonn.core.values import PYTHON_NUMBERS, freeze, freeze_if_like

if TYPE_CHECKING:
    from autonn.core.op import Op

# From a node and its gradient to the arguments of its rules. If it gives tensors, the rules are
# recorded like any other computation, and the gradient can be differentiated in turn.
Lift = Callable[[Node, Any], Sequence[Any]]


class Rules:
    """Calls the rules in one backward pass over `nodes`."""

    def __init__(self, nodes: list[Node], seed: Array, lift: Lift | None) -> None:
        self._wanted = {node for node in nodes if node.tracks}
        self._lift = lift
        self._trace = None if lift else context.trace
        self._masks = Masks(nodes, is_plain=not (lift or self._trace))
        self._is_plain = not (lift or self._trace or _is_complex(seed))

    def apply(self, node: Node, gradient: Array) -> list[tuple[Node, Array | Sparse]]:
        """Each source of `node`, with what `node` contributes to that source's gradient."""
        op, masks = node.op, self._masks
        if op is None:
            return []
        is_masked = (op.kind in SELECTING or node in masks.at_risk) and masks.is_needed(node, op)
        rules = op.vjps if self._is_plain and op.vjps else self._adapted(node, op, gradient)
        arguments, params = (gradient, node.value, *node.inputs), node.params
        contributions, position = [], -1
        for source in node.sources:
            position += 1  # by hand, since enumerate is slow beside a scalar op
            if source not in self._wanted or (rule := rules[position]) is None:
                continue
            rule = partial(masks.apply, node, rule) if is_masked else rule
            result = rule(*arguments, **params) if params else rule(*arguments)
            if not freeze_if_like(result, source.value):
                result = freeze(result)
                result = checked(result, node.inputs[position], node.value, op.name)
                self._is_plain &= type(result) is Sparse or result.dtype.kind != "c"
            contributions.append((source, result))
        return contributions

    def _adapted(self, node: Node, op: Op, gradient: Array) -> Sequence[Rule | None]:
        """The op's rules, each wrapped in whatever this pass needs."""

        def adapt(rule: Rule) -> Rule:
            rule = self._trace.through(op, rule) if self._trace else rule
            return _lifted(_for_complex(rule, op, gradient), node, self._lift)

        if op.backward is None:
            pairs = zip(op.vjps, node.sources, strict=True)
            return [adapt(rule) if rule and x in self._wanted else None for rule, x in pairs]
        if self._wanted.isdisjoint(node.sources):
            return [None] * len(node.sources)
        returned = adapt(op.backward)(gradient, node.value, *node.inputs, **node.params)
        results = one_for_each(returned, len(node.sources), op.name)
        return [None if result is None else _returning(result) for result in results]


def _returning(result: Array) -> Rule:
    return lambda *arguments, **params: result


def _lifted(rule: Rule, node: Node, lift: Lift | None) -> Rule:
    if lift is None:
        return rule
    return lambda g, /, *values, **params: rule(*lift(node, g), **params)


def _for_complex(rule: Rule, op: Op, gradient: Array) -> Rule:
    """For a complex function with a derivative f′, the chain rule multiplies by f′'s conjugate.

    Conjugating before and after gives that from the rule that real numbers use.
    """
    if not (op.is_holomorphic and _is_complex(gradient)):
        return rule
    return lambda g, /, *values, **params: map_leaves(
        _conjugate, rule(map_leaves(_conjugate, g), *values, **params)
    )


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
    rule = _lifted(_for_complex(op.rules[position], op, gradient), node, lift)
    result = rule(gradient, node.value, *node.inputs, **node.params)
    result = checked(result, node.inputs[position], node.value, op.name)
    return add_up([result], node.inputs[position]) if type(result) is Sparse else result


def _is_complex(gradient: Array | tuple[Array, ...]) -> bool:
    if type(gradient) is tuple:
        return any(map(_is_complex, gradient))
    return gradient.dtype.kind == "c"  # type: ignore[union-attr]


def _conjugate(gradient: Any) -> Any:
    is_complex = hasattr(gradient, "dtype") and gradient.dtype.kind == "c"
    return np.conjugate(gradient) if is_complex else gradient


def checked(gradient: Any, operand: Array, out: Array | tuple[Array, ...], op_name: str) -> Any:
    """What a rule returned, fitted to its operand, or an error if it cannot be meant for that."""
    if type(gradient) is Sparse:
        return gradient
    if gradient is None:
        raise TypeError(f"A rule of {op_name} returned None. It must return the gradient.")
    is_number = type(gradient) in PYTHON_NUMBERS or getattr(gradient, "shape", None) == ()
    # One number for all elements is right behind a single result, such as a sum. So is a plain 0.
    is_spread = is_number and operand.size > 1 and all(x.size > 1 for x in leaves(out))
    if is_spread and not (type(gradient) in PYTHON_NUMBERS and gradient == 0):
        raise ValueError(
            f"A rule of {op_name} returned one number, of shape (), for an operand of shape "
            f"{operand.shape}. Each element needs a gradient of its own: for an elementwise op, "
            "multiply with *, and not with np.dot or @."
        )
    return fit_to(gradient, operand, op_name)
