"""A name for every node: the user's own, or else the letter that a textbook would use."""

from collections import Counter, defaultdict
from typing import NamedTuple

from autonn.core.node import Node
from autonn.viz.graph.origins import origins
from autonn.viz.graph.recorded import Graph, op_name

ACTIVATIONS = {"sigmoid", "tanh", "relu", "gelu", "silu", "elu", "leaky_relu", "softplus"}
SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
_DIGITS = "0123456789₀₁₂₃₄₅₆₇₈₉"
_PARAMETER_LETTERS = {"weight": "W", "bias": "b"}
_SPARE_LETTERS = {
    "a": "h", "z": "s", "u": "v", "C": "L", "x": "X", "y": "Y", "W": "M", "b": "β", "θ": "φ",
    "t": "r", "k": "c", "f": "F",
}  # fmt: skip


class Name(NamedTuple):
    base: str
    number: int | None = None
    prefix: str = ""

    def __str__(self) -> str:
        return self.prefix + self.base + str(self.number or "").translate(SUBSCRIPTS)


class Names:
    """`names[node]` is unique in the graph.

    x is data, y a target, W and b belong to a layer, z is a layer's result before its activation,
    a is that after it, C is the cost, and u is anything else. `origins` has letters of its own.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph, self.origins = graph, origins(graph)
        self.letters: dict[Node, str] = {}  # of the nodes that the user has not named
        self.numbers: dict[Node, int] = {}
        self._owners: dict[object, int] = {}
        self._layer_of_call: dict[int, int] = {}
        self._highest: Counter[str] = Counter()
        self._taken: dict[str, set[int]] = defaultdict(set)
        self._activated = {graph.operands[x][0] for x in graph.ops if op_name(x) in ACTIVATIONS}
        for node in graph.leaves:
            self._name_leaf(node)
        # For each weight of a layer, that layer's number.
        self.layers = {x: self.numbers[x] for x in graph.leaves if self.letters.get(x) == "W"}
        for node in graph.ops:
            self._name_result(node)
        namesakes = defaultdict(list)
        for node in graph.nodes:
            if node.name and node not in self.letters:
                namesakes[node.name].append(node)
        for nodes in namesakes.values():
            self.numbers |= {node: k for k, node in enumerate(nodes, 1) if len(nodes) > 1}
        self._stems = {str(name).rstrip(_DIGITS) for name in namesakes}

    def __getitem__(self, node: Node) -> Name:
        if node not in self.letters:
            return Name(node.name or "", self.numbers.get(node))
        letter = self.letters[node]
        is_alone = self._highest[letter] == 1 and not (letter in "Wbza" and len(self._owners) > 1)
        return Name(self._unused(letter), None if is_alone else self.numbers[node])

    def _unused(self, letter: str) -> str:
        """`letter`, or a stand-in if the user's names have taken it."""
        while letter in self._stems:
            letter = _SPARE_LETTERS.get(letter, letter + letter[-1])
        return letter

    def extra(self, letter: str, number: int) -> Name:
        """For something that is no node. It is numbered after the nodes of that letter."""
        return Name(self._unused(letter), self._highest[letter] + number)

    def gradient(self, node: Node) -> Name:
        """δ for a z, as in the four equations, and ∇v for any other v."""
        name = self[node]
        is_z = node.op and name.base.rstrip(_DIGITS) == "z"
        if is_z and "δ" not in self._stems:
            return name._replace(base="δ" + name.base[1:])
        return name._replace(prefix="∇")

    def _give(self, node: Node, letter: str, number: int | None = None) -> None:
        taken, highest = self._taken[letter], self._highest[letter]
        if not number or number in taken:
            number = highest + 1
        taken.add(number)
        self._highest[letter] = max(highest, number)
        self.letters[node], self.numbers[node] = letter, number

    def _name_leaf(self, leaf: Node) -> None:
        graph = self.graph
        user, path = graph.first_user(leaf), graph.parameter_path(leaf)
        if leaf.name in _PARAMETER_LETTERS and (path or user.scope):
            owner = path.rpartition(".")[0] if path else id(user.scope)
            layer = self._owners.setdefault(owner, len(self._owners) + 1)
            self._give(leaf, _PARAMETER_LETTERS[leaf.name], layer)
        elif leaf.name:
            pass
        elif leaf.tracks:
            self._give(leaf, "θ")
        elif leaf in self.origins:
            self._give(leaf, self.origins[leaf].letter)
        elif leaf.value.ndim or leaf.owner:  # a plain number stands for itself
            is_in_loss = user is graph.root or (graph.ops[0].scope and user in graph.ops[-4:])
            is_target = is_in_loss and graph.is_scalar and user is not graph.ops[0]
            self._give(leaf, "y" if is_target else "x")

    def _name_result(self, node: Node) -> None:
        graph, first = self.graph, self.graph.operands[node][0]
        for operand in graph.operands[node] if node.scope else ():
            if self.letters.get(operand) in ("W", "b"):
                self._layer_of_call[id(node.scope)] = self.numbers[operand]
        if node.name or graph.is_product_before_bias(node):
            return
        layer = self._layer_of_call.get(id(node.scope))
        if node is graph.root and graph.is_scalar:
            self._give(node, "C")
        elif op_name(node) in ACTIVATIONS and (first.name or self.letters.get(first) == "z"):
            self._give(node, "a", self.numbers.get(first))
        elif layer and all(user.scope is not node.scope for user, _ in graph.uses[node]):
            self._give(node, "z", layer)
        elif node in self._activated:
            self._give(node, "z")
        else:
            self._give(node, "u")
