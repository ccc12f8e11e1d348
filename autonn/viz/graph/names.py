"""A name for every node: the user's own, a layer's, or the letter that a textbook would use."""

import itertools
import unicodedata
from collections import Counter, defaultdict
from typing import NamedTuple

from autonn.core.node import Node
from autonn.core.op import Op
from autonn.viz.graph.calls import callee, is_function
from autonn.viz.graph.origins import origins
from autonn.viz.graph.recorded import Graph, op_name

ACTIVATIONS = {
    "sigmoid", "tanh", "relu", "gelu", "gelu_tanh", "silu", "elu", "leaky_relu", "softplus",
}  # fmt: skip
SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
_DIGITS = "0123456789₀₁₂₃₄₅₆₇₈₉"
_PARAMETER_LETTERS = {"weight": "W", "bias": "b"}
_SPARE_LETTERS = {
    "a": "h", "z": "s", "u": "v", "C": "L", "x": "X", "y": "Y", "W": "M", "b": "β", "θ": "φ",
    "t": "r", "k": "m", "f": "F", "n": "N",
}  # fmt: skip


class Name(NamedTuple):
    base: str
    number: int | None = None
    prefix: str = ""

    def __str__(self) -> str:
        return self.prefix + self.base + str(self.number or "").translate(SUBSCRIPTS)


class Names:
    """`names[node]` is unique in the graph. It is empty for a plain number or an inlined result.

    x is data, y a target, W and b belong to a layer, z is a layer's result before its activation,
    a is that after it, C is the cost, and u is anything else. `origins` has letters of its own.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph, self.origins = graph, origins(graph)
        self.given = {node: node.name for node in graph.nodes if node.name}
        self.given |= {node: key for node, key in graph.roots.items() if key}
        self.letters: dict[Node, str] = {}  # of the nodes that have no given name
        self.numbers: dict[Node, int] = {}
        self.layers: dict[Node, int] = {}  # for each parameter of a layer, that layer's number
        self._owners: dict[object, int] = {}
        self._layer_of_call: dict[int, int] = {}
        self._highest: Counter[str] = Counter()
        self._taken: dict[str, set[int]] = defaultdict(set)
        self._activated = {graph.operands[x][0] for x in graph.ops if op_name(x) in ACTIVATIONS}
        for node in graph.leaves:
            self._name_leaf(node)
        for node in graph.ops:
            self._name_result(node)
        self._stems = {name.rstrip(_DIGITS) for name in self.given.values()}
        self._number_namesakes()
        self._spelling = self._spell_letters()
        self._functions = _function_names(graph)

    def __getitem__(self, node: Node) -> Name:
        if node not in self.letters:
            return Name(self.given.get(node, ""), self.numbers.get(node))
        letter = self.letters[node]
        is_of_a_layer = node in self.layers or letter in "za"
        is_alone = self._highest[letter] == 1 and not (is_of_a_layer and len(self._owners) > 1)
        return Name(self._spelling[letter], None if is_alone else self.numbers[node])

    def extra(self, letter: str, number: int) -> Name:
        """For something that is no node. It is numbered after the nodes of that letter."""
        return Name(self._spelling[letter], self._highest[letter] + number)

    def gradient(self, node: Node) -> Name:
        """δ for a z, as in the four equations, and ∇v for any other v."""
        name = self[node]
        is_a_label = node in self.given and not node.owner  # a layer's own z may be a gate
        is_z = node.op and name.base.rstrip(_DIGITS) == "z" and not is_a_label
        if is_z and "δ" not in self._stems:
            return name._replace(base="δ" + name.base[1:])
        return name._replace(prefix="∇")

    def is_held(self, leaf: Node) -> bool:
        """Whether it is a module's parameter, and not an input that happens to track gradients."""
        return (
            leaf.tracks
            and not leaf.op
            and (leaf in self.layers or bool(self.graph.parameter_path(leaf)))
        )

    def function(self, node: Node) -> str:
        """The name of its op, with a number if another function in the graph has that name too."""
        return self._functions.get(plain(node.op).forward, node.op.name) if node.op else ""

    def op_title(self, node: Node) -> str:
        """Nobody speaks of the Hadamard product of two numbers."""
        is_of_numbers = op_name(node) == "hadamard" and not node.value.ndim
        return "multiply" if is_of_numbers else self.function(node)

    def _number_namesakes(self) -> None:
        """Nodes of one name get subscripts, but not those that other names end in, as h1 does."""
        namesakes = defaultdict(list)
        for node, name in self.given.items():
            namesakes[name].append(node)
        taken = {unicodedata.normalize("NFKC", name) for name in namesakes}
        for name, nodes in namesakes.items():
            free = (number for number in itertools.count(1) if f"{name}{number}" not in taken)
            self.numbers |= dict(zip(nodes, free, strict=False)) if len(nodes) > 1 else {}

    def _spell_letters(self) -> dict[str, str]:
        """Each letter is itself, or a spare one if a given name has taken it."""
        letters = [*dict.fromkeys([*self.letters.values(), *_SPARE_LETTERS])]
        spelling = {letter: letter for letter in letters if letter not in self._stems}
        for letter in [letter for letter in letters if letter not in spelling]:
            spare = letter
            while spare in self._stems or spare in spelling.values():
                spare = _SPARE_LETTERS.get(spare, spare + spare[-1])
            spelling[letter] = spare
        return spelling

    def _give(self, node: Node, letter: str, number: int | None = None) -> None:
        taken, highest = self._taken[letter], self._highest[letter]
        if not number or number in taken:
            number = highest + 1
        taken.add(number)
        self._highest[letter] = max(highest, number)
        self.letters[node], self.numbers[node] = letter, number
        self.given.pop(node, None)

    def _name_leaf(self, leaf: Node) -> None:
        graph = self.graph
        user, path = graph.first_user(leaf), graph.parameter_path(leaf)
        if (letter := _parameter_letter(leaf, user)) and (path or user.scope):
            owner = path.rpartition(".")[0] if path else id(user.scope)
            self.layers[leaf] = self._owners.setdefault(owner, len(self._owners) + 1)
            self._give(leaf, letter, self.layers[leaf])
        elif leaf in self.given:
            pass
        elif leaf.tracks:
            self._give(leaf, "θ")
        elif leaf in self.origins:
            self._give(leaf, self.origins[leaf].letter)
        elif leaf.value.ndim or leaf.owner:  # a plain number stands for itself
            is_in_loss = user is graph.root or (
                graph.ops[0].scope and not user.scope and user in graph.ops[-4:]
            )
            is_target = is_in_loss and graph.is_scalar and user is not graph.ops[0]
            self._give(leaf, "y" if is_target else "x")

    def _name_result(self, node: Node) -> None:
        graph, first = self.graph, self.graph.operands[node][0]
        for operand in graph.operands[node] if node.scope else ():
            if self.letters.get(operand) in ("W", "b"):
                self._layer_of_call[id(node.scope)] = self.numbers[operand]
        if node.name and not node.owner:  # a layer that names its values has no z
            self._layer_of_call.pop(id(node.scope), None)
        if node in self.given or node in graph.inlined:
            return
        layer = self._layer_of_call.get(id(node.scope))
        if node is graph.root and graph.is_scalar:
            self._give(node, "C")
        elif is_function(node.scope) and not layer:  # as in a loss
            self._give(node, "u")
        elif op_name(node) in ACTIVATIONS and (first.name or self.letters.get(first) == "z"):
            self._give(node, "a", self.numbers.get(first))
        elif layer and all(user.scope is not node.scope for user, _ in graph.uses[node]):
            self._give(node, "z", layer)
        elif node in self._activated:
            self._give(node, "z", self.layers.get(graph.operands[node][-1]))
        else:
            self._give(node, "u")


def _parameter_letter(leaf: Node, user: Node) -> str | None:
    """A layer's `symbols` give the letters of its parameters, by how their names start."""
    symbols = getattr(callee(user.scope), "symbols", {}) if user.scope else {}
    for start, letter in symbols.items() if isinstance(symbols, dict) else ():
        if leaf.name and leaf.name.startswith(start):
            return str(letter)
    return _PARAMETER_LETTERS.get(leaf.name or "")


def _function_names(graph: Graph) -> dict[object, str]:
    """Numbered names for different functions that are called alike, as a user's ops may be."""
    alike: dict[str, dict[object, Op]] = defaultdict(dict)
    for op in {plain(node.op): None for node in graph.ops if node.op}:
        alike[op.name][op.forward] = op
    return {
        forward: str(Name(name, number))
        for name, ops in alike.items()
        if len(ops) > 1 and (name in ACTIVATIONS or not all(map(is_built_in, ops.values())))
        for number, forward in enumerate(ops, 1)
    }


def plain(op: Op) -> Op:
    """The op that the user called, of which `op` may be one result or the form under `vmap`."""
    return plain(op.base) if hasattr(op, "base") else op


def is_built_in(op: Op) -> bool:
    rules = [*plain(op).vjps, plain(op).backward]
    return any(str(getattr(rule, "__module__", "")).startswith("autonn.") for rule in rules)
