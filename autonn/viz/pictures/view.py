"""The boxes and arrows that stand for a graph, once it is folded."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from autonn.core.node import Node
from autonn.ops.linalg import matmul_transposed
from autonn.viz.graph.names import Names
from autonn.viz.graph.outline import Opening, Outline, Step, loops_around
from autonn.viz.graph.recorded import op_name

MOST_BOXES = 150
MOST_BOXES_ASKED = 1000  # with `depth`; more take Graphviz too long
_TOO_FEW, _FITS_A_SLIDE, _FILLS_A_SLIDE = 14, 46, 75  # boxes
_MOST_LEAVES = 3  # of one op; more share a box
_COMMUTATIVE = {"add", "hadamard", "maximum", "minimum"}


@dataclass(eq=False)
class Box:
    kind: Literal["leaf", "op", "value"]
    nodes: list[Node]
    step: int


@dataclass(eq=False)
class Arrow:
    """It carries `node`. One that `loops` carries it to the next pass of a loop."""

    source: Box
    target: Box
    node: Node
    role: str = ""
    loops: bool = False


class View:
    """Each step has an op's box, nearly always a value's, and those of the leaves it first uses."""

    def __init__(self, names: Names, steps: list[Step]) -> None:
        graph = names.graph
        self.graph, self.names, self.steps = graph, names, steps
        self.ops = [Box("op", graph.ops[p.start : p.stop], k) for k, (p, _) in enumerate(steps)]
        self.values = {
            box.step: Box("value", box.nodes[-1:], box.step)
            for box in self.ops
            if not graph.is_product_before_bias(box.nodes[-1])
        }
        self.loops = loops_around(steps)
        self._twins = self._find_twins()
        self._op_boxes = {node: box for box in self.ops for node in box.nodes}
        self._leaf_boxes = self._box_leaves()
        self.leaves = list(dict.fromkeys(self._leaf_boxes.values()))
        self.boxes = [*self.leaves, *self.ops, *self.values.values()]
        self.arrows = self._find_arrows()
        self.incoming: dict[int, list[Arrow]] = defaultdict(list)  # by step
        self.outgoing: dict[int, list[Arrow]] = defaultdict(list)
        for arrow in self.arrows:
            self.incoming[arrow.target.step].append(arrow)
            self.outgoing[arrow.source.step].append(arrow)

    def _find_twins(self) -> dict[Node, Node]:
        """For each op, the one that stands for it in the pass of its loop that is shown."""
        twins = list(self.graph.ops)
        for loop, shown in reversed(self.loops):  # inner ones first
            body = loop.one_pass(shown)
            twins[loop.start : loop.stop] = twins[body.start : body.stop] * loop.passes
        return dict(zip(self.graph.ops, twins, strict=True))

    def _box_leaves(self) -> dict[Node, Box]:
        graph, homes = self.graph, {}
        for node, box in self._op_boxes.items():
            for operand in graph.operands[node]:
                if not operand.op and operand not in homes:
                    homes[operand] = box
        # Of the hidden passes, only the state that a loop starts from is of interest.
        started = set()
        for leaf in graph.leaves:
            for user, position in graph.uses[leaf] if leaf not in homes else ():
                twin = self._twins[user]
                if graph.operands[twin][position].op and (twin, position) not in started:
                    started.add((twin, position))
                    homes.setdefault(leaf, self._op_boxes[twin])
        guests = defaultdict(list)
        for leaf, home in homes.items():
            is_plain_number = not (leaf.value.ndim or leaf.tracks or leaf.name)
            is_own_constant = self.names.letters.get(leaf) == "k" and len(graph.uses[leaf]) == 1
            if len(home.nodes) == 1 or not (is_plain_number or is_own_constant):
                guests[home].append(leaf)
        boxes = {} if self.steps else {graph.root: Box("leaf", [graph.root], 0)}
        for home, leaves in guests.items():
            groups = [[leaf] for leaf in leaves]
            if len(leaves) > _MOST_LEAVES or len(home.nodes) > 1:
                groups = [[x for x in leaves if x.tracks == tracks] for tracks in (False, True)]
            for group in groups:
                boxes |= dict.fromkeys(group, Box("leaf", group, home.step))
        return boxes

    def _find_arrows(self) -> list[Arrow]:
        arrows = {}
        for node, twin in self._twins.items():
            target = self._op_boxes[twin]
            has_roles = len(target.nodes) == 1 and len(node.sources) <= _MOST_LEAVES
            for position, operand in enumerate(self.graph.operands[node]):
                source, loops = self._leaf_boxes.get(operand), False
                if operand.op:
                    shown = self._twins[operand]
                    source, loops = self._op_boxes[shown], shown.serial >= twin.serial
                    if source is target and not loops:
                        continue
                    operand = operand if loops else shown
                    if shown is source.nodes[-1]:
                        source = self.values.get(source.step, source)
                key = (source, target, position if has_roles else 0)
                if source and source is not target and (key not in arrows or node is twin):
                    role = _role(twin, position) if has_roles else ""
                    arrows[key] = Arrow(source, target, operand, role, loops)
        return [arrows[key] for key in sorted(arrows, key=lambda key: (key[1].step, key[2]))]


def _role(node: Node, position: int) -> str:
    """What to write on the arrow from an operand, where the order of operands matters."""
    if len(node.sources) == 1 or op_name(node) in _COMMUTATIVE:
        return ""
    return ("1st", "2ndᵀ" if node.op is matmul_transposed else "2nd", "3rd")[position]


def views(outline: Outline, depth: int | None) -> Iterator[View]:
    """The most detailed view that suits a slide, or else the smallest that still says enough.

    In case its text proves too small, the same view with long loop bodies closed comes next.
    """
    most = MOST_BOXES if depth is None else MOST_BOXES_ASKED
    chosen = None
    for opening, steps in outline.openings(most // 2, depth):
        if chosen and opening.modules < 0:
            break
        view = View(outline.names, steps)
        if len(view.boxes) <= most and (not chosen or _is_clearer(view, chosen)):
            chosen, modules = view, opening.modules
            if depth is not None or len(view.boxes) <= _FITS_A_SLIDE:
                break
    yield chosen or view
    if chosen and depth is None:
        steps = list(outline.steps(Opening(modules, loops=-1)))
        if chosen.loops and len(steps) < len(chosen.steps):
            yield View(outline.names, steps)


def _is_clearer(view: View, fuller: View) -> bool:
    hides_the_loop = bool(fuller.loops) and len(fuller.boxes) <= _FILLS_A_SLIDE
    says_enough = bool(view.loops) or (len(view.boxes) >= _TOO_FEW and not hides_the_loop)
    return says_enough and len(view.boxes) < len(fuller.boxes)
