"""The equations of each op, forward and backward. The op's own rules supply them."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from typing import NamedTuple, cast

import numpy as np

from autonn.core.node import Node
from autonn.core.op import Op
from autonn.core.rules import operand_gradient
from autonn.core.types import Array, Rule
from autonn.transforms.batched_graph import MappedOp
from autonn.viz.equations.notation import as_text
from autonn.viz.equations.terms import (
    Call,
    Symbol,
    Term,
    noting_ops,
    op_term,
    term_of,
    value_of,
)
from autonn.viz.equations.textbook import CrossEntropy, agree, cross_entropies, textbook_rule
from autonn.viz.graph.names import ACTIVATIONS, Name, Names, is_built_in, plain
from autonn.viz.graph.outline import Step
from autonn.viz.graph.recorded import op_name, settings
from autonn.viz.graph.summaries import shape_text
from autonn.viz.graph.unpacking import OneResult

_SHORT, LONGEST = 12, 64  # characters in a term; a longer one would run off the page
MOST_FOLDED = 8  # operands of one op, such as a stack of the passes of a loop
MOST_SUMMED = 3  # gradients in one line; more are added with +=


class Equation(NamedTuple):
    left: Term
    right: Term
    note: str = ""
    relation: str = "="


class Equations:
    """Of the `steps`, the reader gets the equations of those that are single ops.

    With `all_leaves`, an op such as `stack` lists its leaves however many they are. With
    `hides_numbers`, plain numbers and small arrays get names too, since they may be data.
    """

    def __init__(
        self, names: Names, steps: list[Step], all_leaves: bool = False, hides_numbers: bool = False
    ) -> None:
        graph = names.graph
        self.graph, self.names, self._all_leaves = graph, names, all_leaves
        self._hides_numbers = hides_numbers
        parts = [step.part for step in steps if step.part.kind == "op"]
        self.shown = {node for part in parts for node in graph.ops[part.start : part.stop]}
        self.nodes: dict[Name, Node] = {}  # those that equations have mentioned
        self.constants: dict[Name, Array] = {}
        self._constant_names: dict[object, Name] = {}
        self._inlined_terms: dict[Node, Term] = {}
        self._uses: dict[Node, list[tuple[Node, int]]] = {}
        self._extras: Counter[str] = Counter()
        self._pending: list[Equation] = []  # what the equation in hand needs to come before it
        losses = cross_entropies(graph) if graph.has_backward_pass else []
        self._losses = {x: loss for loss in losses if self.shown >= {*loss.ops} for x in loss.ops}
        self._loss_symbols: dict[Node, tuple[Symbol, Symbol, Symbol | int]] = {}

    def forward(self, node: Node) -> list[Equation]:
        loss = self._losses.get(node)
        if loss and node is not loss.output:
            return self._cost(loss) if node is loss.ops[-1] else []
        if node in self.graph.inlined:
            return []
        note = shape_text(node.value) + f" as {node.value.dtype}" * (op_name(node) == "astype")
        return self._finish(Equation(self.names[node], self._result(node), note.strip()))

    def backward(self, node: Node) -> list[Equation]:
        """The gradients that the rules of `node` complete, or add to."""
        if loss := self._losses.get(node):
            return self._error(loss) if node is loss.ops[0] else []
        equations = []
        operands = self._listed(node) if node in self.graph.gradients else []
        for operand in dict.fromkeys(reversed(operands)):
            uses = self.uses(operand)
            own = [use for use in uses if use[0] is node]
            if not own or not self.has_a_line(operand):
                continue
            is_one_line = len(uses) <= MOST_SUMMED and all(user in self.shown for user, _ in uses)
            if is_one_line and uses[0][0] is not node:
                continue  # the oldest user is the last to send its gradient
            summed = uses[::-1] if is_one_line else own
            total = reduce(lambda a, b: Call("add", (a, b)), [self._sent(*use) for use in summed])
            note = ", ".join(dict.fromkeys(self.names.op_title(user) for user, _ in summed))
            relation = "=" if len(summed) == len(uses) else "+="
            equations += self._finish(Equation(self.names.gradient(operand), total, note, relation))
        return equations

    def uses(self, node: Node) -> list[tuple[Node, int]]:
        """Those that send `node` a gradient, oldest first."""
        if node not in self._uses:
            gradients = self.graph.gradients
            uses = self.graph.uses[node] if node in gradients else []
            self._uses[node] = [
                (x, k) for x, k in uses if x in gradients and x.op and x.op.rules[k]
            ]
        return self._uses[node]

    def _listed(self, node: Node) -> Sequence[Node]:
        """The operands, or just the first and the last of many that are folded away."""
        operands = self.graph.operands[node]
        folded = [x for x in operands if x not in self.shown and (x.op or not self._all_leaves)]
        return [operands[0], operands[-1]] if len(folded) > MOST_FOLDED else operands

    def has_a_line(self, node: Node) -> bool:
        """Whether its gradient has. Textbooks name neither that of x Wᵀ nor a hidden layer's ∇a."""
        if self.names.letters.get(node) != "a" or len(self.graph.uses[node]) != 1:
            return node not in self.graph.inlined
        user = self.graph.uses[node][0][0]
        is_between = op_name(user) == "matmul" and {user, node} <= self.shown
        return not is_between or node in self.graph.roots

    # Cross-entropy, which a textbook takes in one step

    def _parts_of(self, loss: CrossEntropy) -> tuple[Symbol, Symbol, Symbol | int]:
        """a, y and n. The first time, those that are no nodes get equations of their own."""
        if loss.logits not in self._loss_symbols:
            a = self._symbol(loss.output or loss.logits)
            with noting_ops():
                a = a if loss.output else self._named("a", loss.probabilities(a))
            n = self._named("n", Symbol(loss.n, loss.n)) if loss.n > 1 else 1
            self._loss_symbols[loss.logits] = a, self._symbol(loss.target), n
        return self._loss_symbols[loss.logits]

    def _cost(self, loss: CrossEntropy) -> list[Equation]:
        a, y, n = self._parts_of(loss)
        with noting_ops():
            terms = y * np.log(a) + (1 - y) * np.log(1 - a) if loss.is_binary else y * np.log(a)
            cost = -(np.sum(terms) / n)
        return self._finish(Equation(self.names[loss.ops[-1]], term_of(cost)))

    def _error(self, loss: CrossEntropy) -> list[Equation]:
        a, y, n = self._parts_of(loss)
        with noting_ops():
            error = term_of(self._gradient(loss.ops[-1]) * (a - y) / n)
        note = f"{'sigmoid' if loss.is_binary else 'softmax'} and cross-entropy"
        return self._finish(Equation(self.names.gradient(loss.logits), error, note))

    # Terms

    def _symbol(self, node: Node) -> Symbol:
        if node not in self.graph.inlined:
            self.nodes[self.names[node]] = node
            return Symbol(node.value, self.names[node])
        if node not in self._inlined_terms:
            self._inlined_terms[node] = self._result(node)
        return Symbol(node.value, self._inlined_terms[node])

    def _inputs(self, node: Node) -> list[object]:
        pairs = zip(self.graph.operands[node], node.inputs, strict=True)
        return [
            Symbol(value, self._symbol(x).term)
            if x.op or self.names[x].base
            else self._plain(value)
            for x, value in pairs
        ]

    def _plain(self, number: Array) -> object:
        return Symbol(number, self._constant(np.asarray(number))) if self._hides_numbers else number

    def _result(self, node: Node) -> Term:
        assert node.op
        inputs = self._inputs(node)
        with noting_ops():
            term = op_term(node.op, inputs, node.params, settings(node), self.names.function(node))
        if isinstance(node.op, MappedOp) and getattr(term, "function", "") == "stack":  # row by row
            term = Call(f"vmap({op_name(node)})", tuple(map(term_of, inputs)), settings(node))
        if len(self._listed(node)) < len(inputs):
            term = Call(term.function, (term.args[0], ..., term.args[-1]), term.options)
        return Call("index", (term, node.op.index)) if isinstance(node.op, OneResult) else term

    def _gradient(self, node: Node) -> Symbol:
        value = self.graph.gradients[node]
        if node is self.graph.root and self.graph.is_scalar:
            return Symbol(value, value if value.ndim else 1)
        if not self.has_a_line(node):
            return Symbol(value, self._sent(*self.graph.uses[node][0]))
        return Symbol(value, self.names.gradient(node))

    def _sent(self, node: Node, position: int) -> Term:
        """What `node` sends back to the operand at `position`."""
        assert node.op
        gradient, operand = self._gradient(node), self.graph.operands[node][position]
        is_activation = op_name(node) in ACTIVATIONS and is_built_in(node.op)
        if not is_activation or {node, operand} & self.graph.inlined:
            return self._rule(node, position, gradient)
        # A built-in activation's rule is g times a slope, so g = 1 gives the slope.
        slope = Call(f"{self.names.function(node)}′", (self._symbol(operand).term,), settings(node))
        self._pending = self._finish(Equation(slope, self._rule(node, 0, Symbol(1.0, 1))))
        with noting_ops():
            return term_of(gradient * Symbol(node.value, slope))

    def _rule(self, node: Node, position: int, gradient: Symbol) -> Term:
        """The first of these that can be written out: a textbook's rule, the op's, or its name."""
        assert node.op
        op, name = node.op, self.names.function(node)
        arguments = [self._symbol(node), *self._inputs(node)]

        def lift(_: Node, g: Symbol) -> list[object]:  # copies, as a rule may change them with *=
            return [Symbol(x.value, x.term) if type(x) is Symbol else x for x in (g, *arguments)]

        def by(rule: Rule) -> Array:
            twin = Op(op.name, op.forward, *[rule] * len(node.inputs), complex=op.complex)
            call = Node(node.value, True, twin, node.sources, node.inputs, node.params)
            with noting_ops():
                return operand_gradient(call, position, cast("Array", gradient), lift)

        g = np.broadcast_to(gradient.value, node.value.shape).astype(node.value.dtype, copy=False)
        own = op.rules[position]
        textbook = textbook_rule(node, position) if is_built_in(op) else None
        on_rows = plain(op).rules[position] if isinstance(op, MappedOp) else None
        for rule in filter(None, [textbook, on_rows, own]):
            # The rule has run on arrays, so an error means that it needs more than a Symbol offers.
            with suppress(Exception), np.errstate(all="ignore"):
                sent = by(rule)
                # A custom rule may also do what leaves no trace, such as write through a view.
                if rule is own and is_built_in(op):
                    return term_of(sent)
                if agree(value_of(sent), operand_gradient(node, position, g)):
                    return term_of(sent)
        whole = f"{name}.vjps[{position}]" if op.vjps else f"{name}.backward[{position}]"
        terms = tuple(map(term_of, [gradient, *arguments]))
        return Call(whole, terms, settings(node))

    # Keeping lines short

    def _finish(self, equation: Equation) -> list[Equation]:
        uses: Counter[int] = Counter()
        _count_uses(equation.right, uses)
        right = self._shortened(equation.right, uses, {})
        equations, self._pending = [*self._pending, equation._replace(right=right)], []
        return equations

    def _shortened(self, term: Term, uses: Counter[int], done: dict[int, Term]) -> Term:
        """`term`, with names for its large arrays and for its repeated or long parts."""
        if isinstance(term, np.ndarray) and term.ndim:
            return self._constant(term)
        if type(term) in (tuple, list):
            return type(term)(self._shortened(part, uses, done) for part in term)
        if not isinstance(term, Call):
            return term
        if self._hides_numbers and term.function == "index":  # a label or a token, perhaps
            parts = term.args[1] if type(term.args[1]) is tuple else term.args[1:]
            hidden = [self._constant(np.asarray(x)) if type(x) in (int, list) else x for x in parts]
            term.args = term.args[0], tuple(hidden)
        if id(term) not in done:
            args = self._shortened(list(term.args), uses, done)
            options = {key: self._shortened(x, uses, done) for key, x in term.options.items()}
            for k in sorted(range(len(args)), key=lambda k: -_length(args[k])):
                is_worth_a_name = isinstance(args[k], Call) and _length(args[k]) > _SHORT
                if is_worth_a_name and _length(Call(term.function, (*args,), options)) > LONGEST:
                    args[k] = self._helper("t", args[k])
            short = Call(term.function, (*args,), options)
            is_repeated = uses[id(term)] > 1 and _length(short) > _SHORT
            done[id(term)] = self._helper("t", short) if is_repeated else short
        return done[id(term)]

    def _helper(self, letter: str, term: Term) -> Name:
        """A new name for `term`, whose equation comes before the one in hand."""
        self._extras[letter] += 1
        name = self.names.extra(letter, self._extras[letter])
        if name.number == 1 and letter != "t":  # most graphs have no second one
            name = name._replace(number=None)
        self._pending.append(Equation(name, term))
        return name

    def _named(self, letter: str, symbol: Symbol) -> Symbol:
        return Symbol(symbol.value, self._helper(letter, symbol.term))

    def _constant(self, array: Array) -> Term:
        if not self._hides_numbers:
            if array.dtype.kind == "f" and array.size and array.min() == array.max() in (0, 1):
                return Call("ones" if array.any() else "zeros", (array.shape,))
            if 0 < array.size <= 4:
                return array
        name = self.names.extra("k", len(self.constants) + 1)
        name = self._constant_names.setdefault((array.shape, array.dtype, array.tobytes()), name)
        self.constants[name] = array
        return name


def _length(term: Term) -> int:
    return len(as_text(term))


def _count_uses(term: Term, uses: Counter[int]) -> None:
    if isinstance(term, Call):
        uses[id(term)] += 1
        if uses[id(term)] == 1:
            _count_uses((*term.args, *term.options.values()), uses)
    elif type(term) in (tuple, list):
        for part in term:
            _count_uses(part, uses)
