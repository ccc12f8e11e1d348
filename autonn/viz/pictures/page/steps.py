"""The steps of one scene: each op's box forward, and then each backward."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from autonn.core.node import Node
from autonn.core.rules import operand_gradient
from autonn.core.types import Array
from autonn.viz.equations.derivation import Equation, Equations
from autonn.viz.equations.notation import as_text
from autonn.viz.graph.names import Names
from autonn.viz.graph.outline import Part, Step
from autonn.viz.graph.summaries import printable
from autonn.viz.pictures.labels import op_lines
from autonn.viz.pictures.page.arrays import Arrays, Json
from autonn.viz.pictures.view import Box, View

_MOST_LINES, _MOST_ARRAYS = 12, 6  # in one step
_MOST_USES, _MOST_WORK = 64, 5_000_000  # past these, a sum of gradients shows its total alone


class Ledger:
    """The equations and the numbers of the whole graph, worked out once for all scenes."""

    def __init__(
        self, names: Names, gradients: dict[Node, Array], values: bool, is_backward: bool
    ) -> None:
        graph = self.graph = names.graph
        self.names, self.gradients, self.values, self.is_backward = (
            names,
            gradients,
            values,
            is_backward,
        )
        every_op = [Step(Part("op", 0, len(graph.ops), 0), ())]
        self.equations = Equations(names, every_op, hides_numbers=not values)
        self.forward = {node: _texts(self.equations.forward(node)) for node in graph.ops}
        self.backward = {
            x: _texts(self.equations.backward(x)) for x in graph.ops[::-1] if is_backward
        }
        self.arrays = Arrays(2 * len(graph.uses))
        self._places: dict[tuple[Node, bool], int] = {}
        self._sent: dict[tuple[Node, int], Array] = {}

    def places(self, nodes: Iterable[Node], *, gradient: bool = False) -> list[int]:
        """Where the table of arrays has the values of `nodes`, or their gradients."""
        named = [x for x in dict.fromkeys(nodes) if self.values and self.names[x].base]
        found = [x for x in named if not gradient or x in self.gradients][:_MOST_ARRAYS]
        for node in found:
            if (node, gradient) not in self._places:
                name = self.names.gradient(node) if gradient else self.names[node]
                array = self.gradients[node] if gradient else node.value
                place = self.arrays.add(printable(str(name)), array, node=node)
                self._places[node, gradient] = place
        return [self._places[node, gradient] for node in found]

    def later_lines(self, node: Node) -> list[str]:
        """For an op with no backward equation of its own, the one that has its rule as a term."""
        for operand in self.graph.operands[node]:
            if uses := self.equations.uses(operand):
                if lines := self.backward[uses[0][0]]:
                    return lines
                if operand.op and not self.equations.has_a_line(operand):
                    return self.backward[operand] or self.later_lines(operand)
        return []

    def sent(self, uses: list[tuple[Node, int]]) -> Array:
        """The gradient that these uses of one value send back to it."""
        with np.errstate(all="ignore"):
            for user, position in uses:
                if (user, position) not in self._sent:
                    self._sent[user, position] = operand_gradient(
                        user, position, self.gradients[user]
                    )
            return np.sum([self._sent[use] for use in uses], axis=0)


def _texts(equations: list[Equation]) -> list[str]:
    return [f"{as_text(x.left)} {x.relation} {as_text(x.right)}" for x in equations]


class Steps:
    """`forward` and `backward` have the number of each op's two steps. Step 0 is the start."""

    def __init__(self, view: View, ledger: Ledger) -> None:
        self.view, self.ledger = view, ledger
        self.forward = {op: number for number, op in enumerate(view.ops, 1)}
        self.turn = len(view.ops) + 1  # the step at which the backward pass begins
        on_the_way = [x for x in view.ops[::-1] if not ledger.gradients.keys().isdisjoint(x.nodes)]
        self.backward = {
            op: k for k, op in enumerate(on_the_way, self.turn + 1) if ledger.is_backward
        }
        self._sums = self._find_sums()

    def gradient_step(self, box: Box) -> int:
        """When all the arrows that leave `box` have brought their gradients back."""
        if not self.ledger.is_backward:
            return 0
        return (
            max((self.backward.get(x.target, 0) for x in self.view.outgoing[box]), default=0)
            or self.turn
        )

    def as_json(self, places: dict[Box, int]) -> list[Json]:
        view, ledger = self.view, self.ledger
        leaves = [node for box in view.leaves for node in box.nodes]
        steps: list[Json] = [{"title": "Start: what is given", "arrays": ledger.places(leaves)}]
        steps += [self._forward(op) | {"box": places[op]} for op in self.forward]
        if self.backward:
            ends = [x.nodes[0] for x in view.values if self.gradient_step(x) == self.turn]
            title = "Backward: the gradient that it starts from"
            steps.append({"title": title, "arrays": ledger.places(ends, gradient=True)})
        return steps + [self._backward(op) | {"box": places[op]} for op in self.backward]

    def _operands(self, op: Box) -> list[Node]:
        """In place of a result with no name, the operands that it was computed from."""
        nodes = []
        for arrow in self.view.incoming[op]:
            if arrow.use.operand in self.view.graph.inlined and arrow.source.kind == "op":
                nodes += self._operands(arrow.source)
            else:
                nodes += arrow.source.nodes if arrow.source.kind == "leaf" else [arrow.use.operand]
        return nodes

    def _forward(self, op: Box) -> Json:
        ledger = self.ledger
        user = op.nodes[-1]
        while user in ledger.graph.inlined:  # its formula is a part of its user's
            user = ledger.graph.uses[user][0][0]
        lines = [line for node in dict.fromkeys([*op.nodes, user]) for line in ledger.forward[node]]
        arrays = ledger.places(self._operands(op)) + ledger.places(self.view.outputs[op])
        return {
            "title": f"Forward: {self._title(op)}",
            "equations": _short(lines),
            "arrays": arrays,
        }

    def _backward(self, op: Box) -> Json:
        """The gradients that come in, those that are now complete, and the values that it needs."""
        view, ledger, step = self.view, self.ledger, self.backward[op]
        sources = [x.source for x in view.incoming[op] if x.source.kind != "op"]
        done = [node for box in sources if self.gradient_step(box) == step for node in box.nodes]
        after = op
        while not view.outputs[after] and view.outgoing[after]:
            after = view.outgoing[after][0].target
        gradients = [ledger.places(nodes, gradient=True) for nodes in (view.outputs[after], done)]
        values = [ledger.places(nodes) for nodes in (self._operands(op), view.outputs[op])]
        lines = [line for node in reversed(op.nodes) for line in ledger.backward[node]]
        # A hidden layer's ∇a is shown here, but it is only a term in the equation of its δ.
        terms = [x for x in done if x.op and not ledger.equations.has_a_line(x)]
        lines += [line for node in terms for line in ledger.backward.get(node, [])]
        return {
            "title": f"Backward: {self._title(op)}",
            "equations": _short(lines or ledger.later_lines(op.nodes[0])),
            "arrays": [*dict.fromkeys(place for places in gradients + values for place in places)],
            "sums": self._sums[step],
        }

    def _title(self, op: Box) -> str:
        return printable(
            " ".join(op_lines(self.view, op, values=False)[: 2 if op.is_closed else None])
        )

    def _find_sums(self) -> dict[int, list[Json]]:
        """Where gradients meet: for each step, the terms that have arrived, and the total."""
        view, ledger, sums = self.view, self.ledger, defaultdict(list)
        for node in view.holders if self.backward and ledger.values else ():
            uses = ledger.equations.uses(node)
            if not 1 < len(uses) <= _MOST_USES or len(uses) * node.value.size > _MOST_WORK:
                continue
            groups = defaultdict(list)
            for user, position in reversed(uses):
                op = view.op_boxes.get(user)
                groups[op, None if not op or op.is_closed else position].append((user, position))
            terms = []
            for (op, _), group in groups.items() if len(groups) > 1 else ():
                name = f"from {self._title(op) if op else 'outside'}"
                terms.append(
                    (
                        self.backward[op] if op else 0,
                        ledger.arrays.add(name, ledger.sent(group)),
                    )
                )
            [total] = ledger.places([node], gradient=True)
            for step in {step for step, _ in terms} - {0}:
                arrived = [place for when, place in terms if when <= step]
                sums[step].append(
                    {"terms": arrived, "total": total, "isComplete": len(arrived) == len(terms)}
                )
        return sums


def _short(lines: list[str]) -> list[str]:
    """A large module's equations are read from inside it."""
    return lines if len(lines) <= _MOST_LINES else [*lines[:2], "…", *lines[-2:]]
