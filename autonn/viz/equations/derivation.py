"""The equations of each op, forward and backward. The op's own rules supply them."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from autonn.core.gradients import fit_to
from autonn.core.node import Node
from autonn.core.rules import operand_gradient as share
from autonn.core.values import Array
from autonn.viz.equations.notation import as_text
from autonn.viz.equations.terms import (
    Call,
    Symbol,
    Term,
    apply,
    noting_ops,
    op_term,
    term_of,
    value_of,
)
from autonn.viz.graph.names import ACTIVATIONS, Name, Names
from autonn.viz.graph.outline import Step
from autonn.viz.graph.recorded import op_name, op_title, settings
from autonn.viz.graph.summaries import shape_text

_SHORT, LONGEST = 12, 64  # characters in a term; a longer one would run off the page
MOST_FOLDED = 8  # operands of one op, such as a stack of the passes of a loop
MOST_SUMMED = 3  # shares in one line; more are added with +=


class Equation(NamedTuple):
    left: Term
    right: Term
    note: str = ""
    relation: str = "="


class Equations:
    """Of the `steps`, the reader gets the equations of those that are single ops.

    With `all_leaves`, an op such as `stack` lists its leaves however many they are.
    """

    def __init__(self, names: Names, steps: list[Step], all_leaves: bool = False) -> None:
        graph = names.graph
        self.graph, self.names, self._all_leaves = graph, names, all_leaves
        self.shown = dict.fromkeys(graph.ops[s.part.start] for s in steps if s.part.kind == "op")
        self.constants: dict[Name, Array] = {}
        self._constant_names: dict[object, Name] = {}
        self._helpers = 0
        self._pending: list[Equation] = []  # what the equation in hand needs to come before it

    def forward(self, node: Node) -> list[Equation]:
        if self.graph.is_product_before_bias(node):
            return []
        term = self._result(node)
        if len(self.listed(node)) < len(node.sources):
            term = Call(term.function, (term.args[0], ..., term.args[-1]), term.options)
        note = shape_text(node.value) + f" as {node.value.dtype}" * (op_name(node) == "astype")
        return self._finish(Equation(self.names[node], term, note.strip()))

    def backward(self, node: Node) -> list[Equation]:
        """The gradients that the rules of `node` complete, or add to."""
        equations = []
        operands = self.listed(node) if node in self.graph.gradients else []
        for operand in dict.fromkeys(reversed(operands)):
            uses = self._uses(operand)
            own = [use for use in uses if use[0] is node]
            if not own or self._is_inlined(operand):
                continue
            is_one_line = len(uses) <= MOST_SUMMED and all(user in self.shown for user, _ in uses)
            if is_one_line and uses[0][0] is not node:
                continue  # the oldest user is the last to send its share
            summed = uses[::-1] if is_one_line else own
            total = reduce(lambda a, b: Call("add", (a, b)), [self._share(*use) for use in summed])
            note = ", ".join(dict.fromkeys(op_title(user) for user, _ in summed))
            relation = "=" if len(summed) == len(uses) else "+="
            equations += self._finish(Equation(self.names.gradient(operand), total, note, relation))
        return equations

    def listed(self, node: Node) -> Sequence[Node]:
        """The operands, or just the first and the last of many that are folded away."""
        operands = self.graph.operands[node]
        folded = [x for x in operands if x not in self.shown and (x.op or not self._all_leaves)]
        return [operands[0], operands[-1]] if len(folded) > MOST_FOLDED else operands

    def _uses(self, node: Node) -> list[tuple[Node, int]]:
        """Those that send `node` a gradient."""
        gradients = self.graph.gradients
        uses = self.graph.uses[node] if node in gradients else []
        return [(user, k) for user, k in uses if user in gradients and user.op and user.op.vjps[k]]

    def _is_inlined(self, node: Node) -> bool:
        """Textbooks name neither the gradient of x Wᵀ nor that of a hidden layer's a."""
        if self.graph.is_product_before_bias(node):
            return True
        if self.names.letters.get(node) != "a" or len(self.graph.uses[node]) != 1:
            return False
        user = self.graph.uses[node][0][0]
        return op_name(user) == "matmul" and user in self.shown and node in self.shown

    def _symbol(self, node: Node) -> Symbol:
        if self.graph.is_product_before_bias(node):
            return Symbol(node.value, self._result(node))
        return Symbol(node.value, self.names[node])

    def _inputs(self, node: Node) -> list[Any]:
        pairs = zip(self.graph.operands[node], node.inputs, strict=True)
        return [self._symbol(x) if x.op or self.names[x].base else value for x, value in pairs]

    def _result(self, node: Node) -> Term:
        op: Any = node.op
        inputs = self._inputs(node)
        with noting_ops():
            return op_term(op, inputs, node.params, settings(node))

    def _gradient(self, node: Node) -> Symbol:
        value = self.graph.gradients[node]
        if node is self.graph.root and self.graph.is_scalar:
            return Symbol(value, value if value.ndim else 1)
        if self._is_inlined(node):
            return Symbol(value, self._share(*self.graph.uses[node][0]))
        return Symbol(value, self.names.gradient(node))

    def _share(self, node: Node, position: int) -> Term:
        gradient, operand = self._gradient(node), self.graph.operands[node][position]
        op: Any = node.op
        if not (op.name in ACTIVATIONS and _is_built_in(op.vjps[position])):
            return self._rule(node, position, gradient)
        # A built-in activation's rule is g times a slope, so g = 1 gives the slope.
        slope = Call(f"{op.name}′", (self._symbol(operand).term,))
        self._pending = self._finish(Equation(slope, self._rule(node, 0, Symbol(1.0, 1))))
        with noting_ops():
            return term_of(gradient * Symbol(node.value, slope))

    def _rule(self, node: Node, position: int, gradient: Symbol) -> Term:
        op: Any = node.op
        rule = op.vjps[position]
        arguments = [gradient, self._symbol(node), *self._inputs(node)]
        with noting_ops():
            # The rule has run on arrays, so an error means that it needs more than a Symbol offers.
            with suppress(Exception):
                copies = [Symbol(x.value, x.term) if type(x) is Symbol else x for x in arguments]
                traced = share(node, position, gradient, lambda *_: copies)
                # A custom rule may also do what leaves no trace, such as write through a view.
                if _is_built_in(rule) or _agree(traced, share(node, position, gradient.value)):
                    return term_of(traced)
            whole = apply(f"{op.name}.vjps[{position}]", rule, arguments, node.params)
            return term_of(fit_to(whole, node.inputs[position], op.name))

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
        if id(term) not in done:
            args = self._shortened(list(term.args), uses, done)
            options = {key: self._shortened(x, uses, done) for key, x in term.options.items()}
            for k in sorted(range(len(args)), key=lambda k: -_length(args[k])):
                is_worth_a_name = isinstance(args[k], Call) and _length(args[k]) > _SHORT
                if is_worth_a_name and _length(Call(term.function, (*args,), options)) > LONGEST:
                    args[k] = self._helper(args[k])
            short = Call(term.function, (*args,), options)
            is_repeated = uses[id(term)] > 1 and _length(short) > _SHORT
            done[id(term)] = self._helper(short) if is_repeated else short
        return done[id(term)]

    def _helper(self, term: Term) -> Name:
        self._helpers += 1
        self._pending.append(Equation(self.names.extra("t", self._helpers), term))
        return self._pending[-1].left

    def _constant(self, array: Array) -> Term:
        if array.dtype.kind == "f" and (array == 1).all():
            return Call("ones", (array.shape,))
        if 0 < array.size <= 4:
            return array
        name = self.names.extra("k", len(self.constants) + 1)
        name = self._constant_names.setdefault((array.shape, array.dtype, array.tobytes()), name)
        self.constants[name] = array
        return name


def _is_built_in(rule: Any) -> bool:
    return str(getattr(rule, "__module__", "")).startswith("autonn.")


def _agree(traced: Any, real: Array) -> bool:
    return np.allclose(value_of(traced), real, rtol=1e-4, atol=0, equal_nan=True)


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
