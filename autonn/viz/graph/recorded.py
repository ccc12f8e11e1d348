"""The graph behind a tensor, with the look-ups that pictures, equations and reports share."""

from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from autonn.core.backward import backpropagate
from autonn.core.context import context
from autonn.core.node import Node, history
from autonn.core.tensor import Tensor, node_of
from autonn.core.values import Array
from autonn.nn import Module

MOST_OPS = 250_000  # past this, folding a graph takes more seconds than a glance is worth


class Graph:
    """Reads a graph and never changes it. `caller` is the public function, for messages."""

    def __init__(self, tensor: Tensor, caller: str, most_ops: float = MOST_OPS) -> None:
        self.nodes = _nodes_behind(tensor, caller)
        self.root = self.nodes[-1]
        self.ops = [node for node in self.nodes if node.op]
        if len(self.ops) > most_ops:
            raise ValueError(
                f"This graph has {len(self.ops):,} ops, and {caller} takes at most {most_ops:,}. "
                "Pass an earlier tensor, run fewer steps, or cut off the start with .detach()."
            )
        self.operands: dict[Node, Sequence[Node]] = {node: _operands(node) for node in self.ops}
        self.uses: dict[Node, list[tuple[Node, int]]] = defaultdict(list)
        for node, operands in self.operands.items():
            for position, operand in enumerate(operands):
                self.uses[operand].append((node, position))
        self.uses[self.root] = []
        self.leaves = [node for node in self.uses if not node.op]  # in the order of first use
        self.is_scalar = self.root.value.size == 1

    @cached_property
    def gradients(self) -> dict[Node, Array]:
        """Youngest first. A result that is not one number has ones for its own gradient."""
        seed = np.ones_like(self.root.value)
        with np.errstate(all="ignore"):  # NaN and inf are things to show here
            return dict(backpropagate(self.root, seed, self.nodes))

    @cached_property
    def calls(self) -> list[Any]:
        """The scope of each call of a module that recorded an op, outer ones before inner ones."""
        calls: dict[int, Any] = {}
        for node in self.ops:
            for scope in scopes_beyond(node.scope, calls)[0] if node.scope else ():
                calls[id(scope)] = scope
        return list(calls.values())

    @cached_property
    def models(self) -> list[Module]:
        """The outermost modules that are alive and have parameters."""
        models: list[Module] = []
        seen = {id(None)}
        for module in (scope[2]() for scope in self.calls):
            if id(module) not in seen:
                seen.update(id(inner) for _, inner in module.named_modules())
                models += [module] * bool(module.named_parameters())
        return models

    @cached_property
    def _paths(self) -> dict[int, str]:
        """Attribute paths, by the id of a module or parameter."""
        paths, kinds = {}, Counter(type(model).__name__ for model in self.models)
        for number, model in enumerate(self.models, 1):
            # Two models may both have a "0.weight".
            kind = type(model).__name__
            prefix = "" if kinds.total() == 1 else kind if kinds[kind] == 1 else f"{kind}#{number}"
            for path, part in [*model.named_modules(), *model.named_parameters()]:
                paths[id(part)] = f"{prefix}.{path}".strip(".")
        return paths

    def module_path(self, scope: Any) -> str:
        """Such as "blocks.0.attention". It is empty for the model itself."""
        return self._paths.get(id(scope[2]()), "")

    def module_title(self, scope: Any) -> str:
        """Such as "blocks.0.norm (LayerNorm)"."""
        path = self.module_path(scope)
        return f"{path} ({scope[1]})" if path not in ("", scope[1]) else scope[1]

    def parameter_path(self, leaf: Node) -> str:
        """Such as "0.weight". It is empty for a leaf that no module holds."""
        return self._paths.get(id(leaf.owner()), "") if leaf.owner else ""

    def parameter_title(self, leaf: Node) -> str:
        """Its path or, where the model no longer exists, something like "Linear.weight"."""
        scope = self.first_user(leaf).scope
        is_orphan = leaf.tracks and leaf.name and scope and scope[2]() is None
        return f"{scope[1]}.{leaf.name}" if is_orphan else self.parameter_path(leaf)

    def first_user(self, leaf: Node) -> Node:
        """Or the leaf itself, where it is the whole graph."""
        return self.uses[leaf][0][0] if self.uses[leaf] else leaf

    def is_product_before_bias(self, node: Node) -> bool:
        """Whether `node` is the x Wᵀ of x Wᵀ + b, which textbooks give no name of its own."""
        if node.name or op_name(node) not in ("matmul", "conv") or len(self.uses[node]) != 1:
            return False
        user, position = self.uses[node][0]
        is_sum = op_name(user) == "add" and position == 0 and len(user.sources) == 2
        return is_sum and user.scope is node.scope and not self.operands[user][1].op


def op_name(node: Node) -> str:
    return node.op.name if node.op else ""


def op_title(node: Node) -> str:
    """Nobody speaks of the Hadamard product of two numbers."""
    return "multiply" if op_name(node) == "hadamard" and not node.value.ndim else op_name(node)


def settings(node: Node) -> dict[str, Any]:
    """The params of an op, less those that say what a reader assumes anyway."""
    every_axis = tuple(range(np.ndim(node.inputs[0])))
    return {
        key: param
        for key, param in node.params.items()
        if param is not None
        and key != "starts"  # which concatenate keeps for its rules
        and not (key == "keepdims" and param is False)
        and not (
            key == "axis" and type(param) is tuple and param == every_axis and not node.value.ndim
        )
    }


def scopes_beyond(scope: Any, known: Container[int]) -> tuple[list[Any], Any]:
    """The calls at and around `scope` with new ids, outermost first, and the call around those."""
    calls = []
    while scope and id(scope) not in known:
        calls.append(scope)
        scope = scope[0]
    return calls[::-1], scope


def _operands(node: Node) -> Any:
    """The engine keeps no node for a plain number or array, so here it gets one."""
    if None not in node.sources:
        return node.sources
    pairs = zip(node.sources, node.inputs, strict=True)
    return [source or Node(np.asarray(value), tracks=False) for source, value in pairs]


def _nodes_behind(tensor: Tensor, caller: str) -> list[Node]:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{caller} takes a tensor, such as a loss, not a {type(tensor).__name__}.")
    if context.trace:
        context.trace.refuse(f"{caller} needs values, which a trace lacks. Call it outside jit.")
    if not tensor.requires_grad:
        raise ValueError(
            f"This tensor has no graph to {caller}: nothing that it came from tracks gradients, or "
            "it was computed under no_grad(). Start from a Parameter or requires_grad=True."
        )
    return history(node_of(tensor))
