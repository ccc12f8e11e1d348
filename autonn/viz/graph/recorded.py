"""The graph behind some tensors, with the look-ups that pictures, equations and reports share."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TypeAlias

import numpy as np

from autonn.core.backward import backpropagate
from autonn.core.node import Node
from autonn.core.tensor import Tensor, node_of
from autonn.core.trees import leaves
from autonn.core.types import Array, Params
from autonn.nn import Module
from autonn.viz.graph.calls import (
    Scope,
    callee,
    calls_of,
    is_function,
    is_one_box,
    models_of,
    paths_in,
)
from autonn.viz.graph.unpacking import behind, count_ops, is_packed, unpacked

MOST_OPS = 250_000  # past this, folding a graph takes more seconds than a glance is worth
_DEEPEST_INLINED = 6  # ops inside one another in a formula

Tensors: TypeAlias = Tensor | Sequence["Tensors | None"] | Mapping[str, "Tensors | None"]


class Graph:
    """Reads a graph and never changes it. `caller` is the public function, for messages.

    `roots` has the node of each tensor, and its key if it came in a dict. The backward pass starts
    from `root`, which is the only tensor, or the only one that is a single number.
    """

    def __init__(self, tensors: Tensors, caller: str, most_ops: float = MOST_OPS) -> None:
        self.roots = _roots(tensors, caller)
        self.nodes = behind([*self.roots])
        while (count := count_ops(self.nodes)) <= most_ops and any(map(is_packed, self.nodes)):
            copies = unpacked(self.nodes)
            self.roots = {copies[root]: key for root, key in self.roots.items()}
            self.nodes = behind([*self.roots])
        if count > most_ops:
            raise ValueError(
                f"This graph has {count:,} ops, and {caller} takes at most {most_ops:,}. "
                "Pass an earlier tensor, run fewer steps, or cut off the start with .detach()."
            )
        self.ops = [node for node in self.nodes if node.op]
        tracking = [root for root in self.roots if root.tracks]
        numbers = [root for root in tracking if root.value.size == 1]
        self.is_scalar = len(numbers) == 1
        self.root = numbers[0] if self.is_scalar else tracking[-1]
        self.has_backward_pass = self.is_scalar or len(tracking) == 1
        data = _Data([node for node in self.nodes if not (node.op or node.tracks)])
        self.operands: dict[Node, Sequence[Node]] = {x: data.operands(x) for x in self.ops}
        self.uses: dict[Node, list[tuple[Node, int]]] = defaultdict(list)
        for node, operands in self.operands.items():
            for position, operand in enumerate(operands):
                self.uses[operand].append((node, position))
        for root in self.roots:
            self.uses.setdefault(root, [])
        self.leaves = [node for node in self.uses if not node.op]  # in the order of first use

    @cached_property
    def gradients(self) -> dict[Node, Array]:
        """Youngest first. A result that is not one number has ones for its own gradient."""
        with np.errstate(all="ignore"):  # NaN and inf are things to show here
            return dict(backpropagate(self.root, np.ones_like(self.root.value)))

    @cached_property
    def index(self) -> dict[Node, int]:
        """The place of each op in `ops`."""
        return {node: place for place, node in enumerate(self.ops)}

    @cached_property
    def inlined(self) -> set[Node]:
        """The results to which a textbook gives no name, and which are used once.

        They are the x Wᵀ of x Wᵀ + b, and the steps between the values that a layer has named.
        """
        naming = {id(x.scope) for x in self.ops if x.name and not x.owner and is_one_box(x.scope)}
        depths: dict[Node, int] = {}
        for node in self.ops:
            if node.name or node in self.roots or len(self.uses[node]) != 1:
                continue
            user, position = self.uses[node][0]
            is_product = op_name(node) == "matmul" and op_name(user) == "add" and position == 0
            is_before_bias = is_product and not self.operands[user][-1].op
            depth = 1 + max(depths.get(operand, 0) for operand in self.operands[node])
            is_unnamed = is_before_bias or id(node.scope) in naming
            if is_unnamed and user.scope is node.scope and depth <= _DEEPEST_INLINED:
                depths[node] = depth
        return set(depths)

    @cached_property
    def calls(self) -> list[Scope]:
        return calls_of(self.ops)

    @cached_property
    def models(self) -> list[Module]:
        return models_of(self.calls)

    @cached_property
    def _paths(self) -> dict[int, str]:
        return paths_in(self.models)

    def module_path(self, scope: Scope) -> str:
        """Such as "blocks.0.attention". It is empty for the model itself."""
        return self._paths.get(id(scope[2]()), "")

    def module_title(self, scope: Scope) -> str:
        """Such as "blocks.0.norm (LayerNorm)"."""
        path = self.module_path(scope)
        return f"{path} ({scope[1]})" if path not in ("", scope[1]) else scope[1]

    def parameter_path(self, leaf: Node) -> str:
        """Such as "0.weight". It is empty for a leaf that no module holds."""
        return self._paths.get(id(leaf.owner()), "") if leaf.owner else ""

    def parameter_title(self, leaf: Node) -> str:
        """Its path or, where the model no longer exists, something like "Linear.weight"."""
        scope, path = self.first_user(leaf).scope, self.parameter_path(leaf)
        is_orphan = leaf.tracks and leaf.name and scope and isinstance(callee(scope), type)
        return f"{scope[1]}.{leaf.name}" if is_orphan and not path else path

    def first_user(self, leaf: Node) -> Node:
        """Or the leaf itself, where no op uses it."""
        return self.uses[leaf][0][0] if self.uses[leaf] else leaf


class _Data:
    """Gives each array of data one node, however many ops read it.

    The engine copies a plain array for each op that takes it, and each layer casts it to its own
    dtype. So the copies are recognised by their contents.
    """

    def __init__(self, leaves: list[Node]) -> None:
        self._by_contents: dict[object, Node] = {}
        for leaf in sorted(leaves, key=lambda leaf: not leaf.name):  # a name is worth keeping
            self._first_like(leaf)
        self._merged = {leaf: self._first_like(leaf) for leaf in leaves if not leaf.name}

    def operands(self, node: Node) -> list[Node]:
        pairs = zip(node.sources, node.inputs, strict=True)
        return [self._merged.get(x, x) if x else self._for_array(value, node) for x, value in pairs]

    def _for_array(self, value: Array, user: Node) -> Node:
        leaf = Node(np.asarray(value), tracks=False)
        # Two losses whose targets are all 0s or all 1s have nothing to do with each other.
        if is_function(user.scope) and np.all(leaf.value == leaf.value.flat[:1]):
            return leaf
        return self._first_like(leaf)

    def _first_like(self, leaf: Node) -> Node:
        value = leaf.value
        if not value.ndim or value.dtype.kind not in "fiu":
            return leaf
        with np.errstate(over="ignore"):
            rounded = value.astype(np.float32)
            first = self._by_contents.setdefault((value.shape, hash(rounded.tobytes())), leaf)
            is_cast = value.dtype != first.value.dtype and np.float32 in (
                value.dtype,
                first.value.dtype,
            )
        return first if is_cast or np.array_equal(value, first.value, equal_nan=True) else leaf


def op_name(node: Node) -> str:
    return node.op.name if node.op else ""


def settings(node: Node) -> Params:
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


def _roots(tensors: Tensors, caller: str) -> dict[Node, str]:
    named = tensors.items() if isinstance(tensors, Mapping) else [("", tensors)]
    found = [(x, str(key)) for key, tree in named for x in leaves(tree) if x is not None]
    for thing in [x for x, _ in found] or [tensors]:
        if not isinstance(thing, Tensor):
            raise TypeError(
                f"{caller} takes a tensor, such as a loss, or a tuple, list or dict of tensors. "
                f"It got {type(thing).__name__}."
            )
    if not any(tensor.requires_grad for tensor, _ in found):
        raise ValueError(
            f"This tensor has no graph for {caller}: nothing that it came from tracks gradients, "
            "or it was computed under no_grad(). Start from a Parameter or requires_grad=True."
        )
    return {node_of(tensor): key for tensor, key in found}
