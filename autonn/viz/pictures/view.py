"""The boxes and arrows that stand for a graph, once it is folded."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from autonn.core.node import Node, by_age
from autonn.ops.linalg import matmul_transposed
from autonn.viz.graph.names import Names
from autonn.viz.graph.outline import (
    CLOSED,
    LONGEST,
    SHORT_BODIES,
    Frame,
    Outline,
    Part,
    Step,
    any_part,
    loops_around,
    no_layer,
)
from autonn.viz.graph.recorded import op_name

MOST_BOXES = 150
MOST_BOXES_ASKED = 1000  # with `depth` or `open`; more take Graphviz too long
_TOO_FEW, _FITS_A_SLIDE, _FILLS_A_SLIDE = 14, 46, 75  # boxes
_MOST_LEAVES = 3  # of one op; more share a box
_MOST_RESULTS = 3  # of one closed part; more have no box
_COMMUTATIVE = {"add", "hadamard", "maximum", "minimum"}


@dataclass(eq=False)
class Box:
    """An op's box also has the `part` that it shows. A leaf is whatever comes from outside."""

    kind: Literal["leaf", "op", "value"]
    nodes: list[Node]
    frames: tuple[Frame, ...] = ()
    part: Part | None = None

    @property
    def is_closed(self) -> bool:
        return self.part is not None and self.part.kind != "op"


class Use(NamedTuple):
    """`user` takes `operand` at `position`. If it `loops`, that is from an earlier pass."""

    operand: Node
    user: Node
    position: int
    loops: bool = False


@dataclass(eq=False)
class Arrow:
    """`others` are the values of hidden passes that it carries, in place of its source's own."""

    source: Box
    target: Box
    use: Use
    role: str = ""
    others: list[Node] = field(default_factory=list)


class View:
    """`steps` show the ops of `part`. Each has a box, and so have its results and leaves."""

    def __init__(self, names: Names, part: Part, steps: list[Step]) -> None:
        self.graph, self.names, self.steps = names.graph, names, steps
        self.loops = loops_around(steps)
        self._twins = self._find_twins(part)
        self.op_boxes = self._box_ops()
        self.ops = list(dict.fromkeys(self.op_boxes.values()))
        uses = self._find_uses()
        self.outputs = self._find_outputs(uses)
        self.results = {
            box: [Box("value", [node], box.frames) for node in nodes[-_MOST_RESULTS:]]
            for box, nodes in self.outputs.items()
        }
        self.values = [value for values in self.results.values() for value in values]
        self.holders = self._box_leaves(uses)  # the box that shows each node's value
        self.leaves = list(dict.fromkeys(self.holders.values()))
        self.holders |= {value.nodes[0]: value for value in self.values}
        self.boxes = [*self.leaves, *self.ops, *self.values]
        self.arrows = self._find_arrows(uses)
        self.incoming: dict[Box, list[Arrow]] = defaultdict(list)
        self.outgoing: dict[Box, list[Arrow]] = defaultdict(list)
        for arrow in self.arrows:
            self.incoming[arrow.target].append(arrow)
            self.outgoing[arrow.source].append(arrow)

    def _find_twins(self, part: Part) -> dict[Node, Node]:
        """For each op, the one that stands for it in the pass of its loop that is shown."""
        ops = self.graph.ops[part.start : part.stop]
        twins = list(ops)
        for loop, shown in reversed(self.loops):  # inner ones first
            start, period = loop.start - part.start, len(loop) // loop.passes
            body = twins[start + shown * period : start + (shown + 1) * period]
            twins[start : start + len(loop)] = body * loop.passes
        return dict(zip(ops, twins, strict=True))

    def _box_ops(self) -> dict[Node, Box]:
        """A chain of ops on one unnamed value, such as a slice and a sigmoid, shares a box."""
        graph = self.graph
        boxes: dict[Node, Box] = {}
        for part, frames in self.steps:
            box = Box("op", graph.ops[part.start : part.stop], frames, part)
            first, *others = graph.operands[box.nodes[0]]
            if not (box.is_closed or others) and first in graph.inlined and first in boxes:
                before = boxes[first]
                if before.frames == frames and len(graph.operands[before.nodes[0]]) == 1:
                    before.nodes += box.nodes
                    box = before
            boxes |= dict.fromkeys(box.nodes, box)
        return boxes

    def _find_uses(self) -> list[Use]:
        """Those that pass between boxes. Hidden passes add only what would else lead nowhere."""
        twins, boxes = self._twins, self.op_boxes
        uses: list[Use] = []
        hidden: dict[tuple[Node, Node, int], Use] = {}
        for node, twin in twins.items():
            for position, operand in enumerate(self.graph.operands[node]):
                if node is twin:
                    uses += self._uses_of_shown(Use(operand, node, position))
                elif operand in twins:
                    shown = twins[operand]
                    loops = shown.serial >= twin.serial
                    if loops or boxes[shown] is not boxes[twin]:
                        hidden[shown, twin, position] = Use(operand, node, position, loops)
        sources = {twins.get(use.operand) for use in uses}
        return uses + [x for key, x in hidden.items() if x.loops or key[0] not in sources]

    def _uses_of_shown(self, use: Use) -> Iterator[Use]:
        """`use` itself, and if it takes the state of a loop, also how that state starts."""
        graph, box = self.graph, self.op_boxes[use.user]
        origin = self.names.origins.get(use.operand)
        if origin and origin.source and box.is_closed:  # it was made from that inside the box
            use = use._replace(operand=origin.source)
        first = use
        for loop, shown in [x for x in box.frames[::-1] if x.part.kind == "loop"]:
            hidden = shown * len(loop) // loop.passes
            if loop.start <= graph.index.get(first.operand, -1) < loop.start + hidden:
                user = graph.ops[graph.index[first.user] - hidden]
                first = Use(graph.operands[user][use.position], user, use.position)
        if first is not use:
            yield use._replace(loops=True)
        if self.op_boxes.get(first.operand) is not box:
            yield first

    def _find_outputs(self, uses: list[Use]) -> dict[Box, list[Node]]:
        """The named results of each op's box that something outside that box needs."""
        graph, twins = self.graph, self._twins
        needed = {twins[x] for x in [*graph.roots, *(use.operand for use in uses)] if x in twins}
        if len(twins) < len(graph.ops):
            needed.update(x for x in twins if any(y not in twins for y, _ in graph.uses[x]))
        outputs: dict[Box, list[Node]] = {box: [] for box in self.ops}
        for node in sorted(needed - graph.inlined, key=by_age):
            outputs[self.op_boxes[node]].append(node)
        return outputs

    def _box_leaves(self, uses: list[Use]) -> dict[Node, Box]:
        """The parameters of a closed part share a box, and its constants are left out."""
        users: dict[Node, dict[Box, None]] = defaultdict(dict)
        for leaf, user, *_ in uses:
            box = self.op_boxes[self._twins[user]]
            is_constant = self.names.letters.get(leaf) == "k" or not (
                leaf.op or self.names[leaf].base
            )
            if leaf not in self._twins and not (is_constant and box.is_closed):
                users[leaf][box] = None
        alike: dict[tuple[tuple[Box, ...], bool, bool], list[Node]] = defaultdict(list)
        for leaf, boxes in users.items():
            alike[tuple(boxes), leaf.tracks and not leaf.op, self.names.is_held(leaf)].append(leaf)
        groups = [[root] for root in self.graph.roots if not (root.op or root in users)]
        for ((first_user, *_), _, is_held), leaves in alike.items():
            is_many = len(leaves) > _MOST_LEAVES or (is_held and first_user.is_closed)
            groups += [leaves] if is_many else [[leaf] for leaf in leaves]
        return {leaf: box for box in (Box("leaf", x) for x in groups) for leaf in box.nodes}

    def _find_arrows(self, uses: list[Use]) -> list[Arrow]:
        arrows: dict[object, Arrow] = {}
        for use in uses:
            operand, user = self._twins.get(use.operand, use.operand), self._twins[use.user]
            source = self.holders.get(operand) or self.op_boxes.get(operand)
            target = self.op_boxes[user]
            if source is None or (
                target.is_closed and not (operand.op or self.names[operand].base)
            ):
                continue
            has_roles = not target.is_closed and len(user.sources) <= _MOST_LEAVES
            role = _role(user, use.position) if has_roles else ""
            key = source, target, use.position if has_roles else 0, use.loops
            arrow = arrows.setdefault(key, Arrow(source, target, use, role))
            if not use.loops and use.user is user and (arrow.others or operand is not use.operand):
                arrow.others.append(use.operand)
        return list(arrows.values())


def _role(node: Node, position: int) -> str:
    """What to write on the arrow from an operand, where the order of operands matters."""
    if len(node.sources) == 1 or op_name(node) in _COMMUTATIVE:
        return ""
    return ("1st", "2ndᵀ" if node.op is matmul_transposed else "2nd", "3rd")[position]


def views(outline: Outline, depth: int | None) -> Iterator[View]:
    """The most detailed view that suits a slide, and then smaller ones, in case text is too small.

    A view is passed over if it would say too little.
    """
    names, top, ops = outline.names, outline.top, outline.graph.ops
    most = MOST_BOXES_ASKED if depth is not None or top.is_asked_for else MOST_BOXES
    # A lecture on the chain rule wants every step of an expression in numbers.
    is_whole = depth is not None or (len(ops) <= LONGEST and all(map(is_number, ops)))
    chosen, is_offered = None, False
    for opening, steps in outline.openings(
        most // 2, depth, no_layer if depth is None else any_part
    ):
        if chosen and opening.loops == CLOSED:
            break
        view = View(names, top, steps)
        if len(view.boxes) <= most and (not chosen or _is_clearer(view, chosen)):
            chosen, shorter = view, opening._replace(loops=SHORT_BODIES)
            if is_whole:
                yield view
                return
            if is_offered := len(view.boxes) <= _FITS_A_SLIDE:
                yield view
    if not is_offered:
        yield chosen or view
    if chosen and chosen.loops and len(steps := list(outline.steps(shorter))) < len(chosen.steps):
        yield View(names, top, steps)


def is_number(node: Node) -> bool:
    return getattr(node.value, "size", 0) == 1


def _is_clearer(view: View, fuller: View) -> bool:
    hides_the_loop = bool(fuller.loops) and len(fuller.boxes) <= _FILLS_A_SLIDE
    says_enough = bool(view.loops) or (len(view.boxes) >= _TOO_FEW and not hides_the_loop)
    return says_enough and len(view.boxes) < len(fuller.boxes)
