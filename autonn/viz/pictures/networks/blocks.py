"""The blocks of a model's diagram: its layers, each with the norm and activation that follow it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from autonn.core.node import Node
from autonn.core.types import Array, Shape
from autonn.nn.base import Layer
from autonn.viz.graph.calls import callee
from autonn.viz.graph.names import Names
from autonn.viz.graph.outline import ONE_PASS, Frame, Opening, Outline, Part, Step
from autonn.viz.graph.recorded import Graph
from autonn.viz.pictures.networks.trial import Input
from autonn.viz.pictures.view import Arrow, Box, View

_MOST_STEPS = 400
_LONGEST_KIND = 10  # letters of a class's name that share a line with the size of its kernel
_SIGNS = {"add": "+", "sub": "−", "hadamard": "×", "concatenate": "concat", "astype": ""}


@dataclass(eq=False)
class Block:
    """A "layer" has weights, a "function" is any other module, and an "op" is in no module.

    `sources` says of each block that feeds it whether that is from the pass before, in a loop.
    """

    kind: Literal["end", "parameter", "layer", "function", "op"]
    lines: list[str]
    shape: Shape
    name: str = ""
    frames: tuple[Frame, ...] = ()
    repeats: int = 1
    sources: dict["Block", bool] = field(default_factory=dict)


class Wiring:
    """`blocks` are in the order of computation."""

    def __init__(self, graph: Graph, inputs: list[Input]) -> None:
        self.graph, self.names = graph, Names(graph)
        outline = Outline(self.names)
        view = self.view = View(self.names, outline.top, _steps(outline))
        self._batch = inputs[0].value.shape[:1] if inputs else ()
        self._ends = [(x, Block("end", [x.name], self._shape(x.value))) for x in inputs]
        self._of_box: dict[Box | None, Block] = {}
        blocks = [self._add_block(op) for op in view.ops]
        for op in view.ops:
            self._connect(op, self._of_box[op])
        for root, key in graph.roots.items():
            source = self._of_box.get(view.holders.get(root) or view.op_boxes.get(root))
            sources = dict.fromkeys([source] if source else self._inputs_among([root]), False)
            blocks.append(Block("end", [key or "output"], self._shape(root.value), sources=sources))
        # Each source without sources of its own goes just before its first use.
        blocks = [*dict.fromkeys(x for block in blocks for x in [*_starts(block), block])]
        self.blocks = _folded(_folded(blocks, _absorbs), _repeats)
        self._drop_needless_frames()

    def _shape(self, value: Array) -> Shape:
        """Without the batch."""
        shape = np.shape(value)
        return shape[1:] if len(shape) > 1 and shape[:1] == self._batch else shape

    def _add_block(self, op: Box) -> Block:
        view, part = self.view, op.part
        outputs = view.outputs[op] or op.nodes[-1:]
        result = max(outputs, key=lambda node: np.size(node.value))
        frames = _outermost(op.frames)
        if part is not None and op.is_closed:
            block = self._layer(part, op, frames, result)
        else:
            title = self.names.op_title(op.nodes[0])
            block = Block(
                "op", [_SIGNS.get(title, title)], self._shape(result.value), frames=frames
            )
        if result.name and result.owner:  # the user's own
            block.name = result.name
        self._of_box |= dict.fromkeys([op, *view.results[op]], block)
        return block

    def _connect(self, op: Box, block: Block) -> None:
        for arrow in self.view.incoming[op]:
            inputs = self._inputs_among(arrow.source.nodes)
            for source in inputs or filter(None, [self._source(arrow, block)]):
                block.sources.setdefault(source, arrow.use.loops)
        block.sources |= {end: False for x, end in self._ends if not x.readers.isdisjoint(op.nodes)}

    def _layer(self, part: Part, op: Box, frames: tuple[Frame, ...], result: Node) -> Block:
        operands = (x for node in op.nodes for x in self.graph.operands[node])
        weights = [
            x.value for x in operands if x.tracks and not x.op and self.graph.parameter_path(x)
        ]
        matrices = [weight for weight in weights if weight.ndim > 1]
        kind = part.scope[1] if part.scope else part.title or "…"
        kernel = "×".join(map(str, matrices[0].shape[2:])) if matrices else ""
        title = [kind, kernel] if len(kind) > _LONGEST_KIND else [f"{kind} {kernel}".strip()]
        lines = [*title, part.detail.partition("+ ")[2]]
        attribute = self.graph.module_path(part.scope).rpartition(".")[2] if part.scope else ""
        name = attribute * (not attribute.isdigit())
        return Block(
            "layer" if matrices else "function", lines, self._shape(result.value), name, frames
        )

    def _source(self, arrow: Arrow, target: Block) -> Block | None:
        source, leaf = arrow.source, arrow.use.operand
        if source.kind != "leaf":
            is_shown = not arrow.use.loops or self._is_recurrent(arrow.target)
            return self._of_box[source] if is_shown else None
        is_an_input = not leaf.tracks and any(arrow.use.user in x.readers for x, _ in self._ends)
        is_constant = not leaf.value.ndim or self.names.letters.get(leaf) == "k"
        if target.kind != "op" or is_an_input or is_constant:
            return None
        # A parameter outside any layer, such as a table of positions, or an array such as noise.
        title = leaf.name or ("parameter" if leaf.tracks else "array")
        shape = leaf.value.shape if leaf.tracks else self._shape(leaf.value)
        block = Block("parameter" if leaf.tracks else "end", [title], shape)
        block.frames = target.frames * (len(self.view.outgoing[source]) == 1)
        return self._of_box.setdefault(source, block)

    def _is_recurrent(self, op: Box) -> bool:
        """Whether the loop around `op` uses one module again, and is no stack of alike ones."""
        loop = [frame.part for frame in op.frames if frame.part.kind == "loop"][-1]
        ends = (self.graph.ops[loop.end_of_pass(k)].scope for k in (0, 1))
        return len({id(scope and callee(scope)) for scope in ends}) == 1

    def _inputs_among(self, nodes: list[Node]) -> list[Block]:
        return [block for given, block in self._ends if given.node in nodes]

    def _drop_needless_frames(self) -> None:
        """A frame around one block gives that block its name instead."""
        counts = Counter(frame for block in self.blocks for frame in block.frames)
        for block in self.blocks:
            lone = [x for x in block.frames if counts[x] == 1 and x.part.kind == "module"]
            block.frames = tuple(frame for frame in block.frames if frame not in lone)
            if lone and lone[0].part.detail:
                block.name = lone[0].part.title


def _steps(outline: Outline) -> list[Step]:
    """With as many levels of modules open as there is room for."""
    for levels in range(16, 0, -1):
        opening = Opening(levels, ONE_PASS, _opens, fewest_passes=3)
        if steps := outline.fitting(opening, _MOST_STEPS):
            return steps
    return list(outline.steps(Opening(0, ONE_PASS, _opens)))


def _opens(part: Part) -> bool:
    """A module that is made of layers opens, and so does a user's model that is made of ops."""
    if part.scope is None:
        return part.kind != "op"
    layers = sum(item.scope is not None and item.scope[2]() is not None for item in part.items)
    if part.is_one_box:
        return layers > 1  # attention holds one Linear, and is still one block
    return layers > 0 or (part.scope[0] is None and not isinstance(callee(part.scope), Layer))


def _outermost(frames: tuple[Frame, ...]) -> tuple[Frame, ...]:
    """The loops, and the outermost module below the model unless it is just the pass of a loop."""
    inner = [x for x in frames if not (x.part.scope and x.part.scope[0] is None)]
    return tuple(
        x for k, x in enumerate(inner) if x.part.kind == "loop" or (k == 0 and x.part.scope)
    )


def _starts(block: Block) -> list[Block]:
    return [source for source, loops in block.sources.items() if not (loops or source.sources)]


def _absorbs(first: Block, second: Block) -> bool:
    """A block takes in what only adjusts its result, and ops in a row share a block."""
    is_sum = len(first.sources) > 1
    is_adjustment = second.kind != "layer" and second.shape == first.shape
    if not (is_adjustment or (first.kind == second.kind == "op" and not is_sum)):
        return False
    first.lines, first.shape = first.lines + second.lines, second.shape
    first.name = second.name if second.kind == "op" and second.name else first.name
    return True


def _repeats(first: Block, second: Block) -> bool:
    if (first.lines, first.shape) != (second.lines, second.shape):
        return False
    first.repeats += 1
    first.name = ""
    return True


def _folded(blocks: list[Block], takes_in: Callable[[Block, Block], bool]) -> list[Block]:
    """`takes_in` is offered each pair of blocks in a row between which nothing branches."""
    uses = Counter(source for block in blocks for source in block.sources)
    merged: dict[Block, Block] = {}
    for block in blocks:
        [(source, loops), *others] = block.sources.items() or [(block, True)]
        first = merged.get(source, source)
        is_in_a_row = not (others or loops) and uses[source] == 1 and first.frames == block.frames
        are_computed = not {first.kind, block.kind} & {"end", "parameter"}
        if is_in_a_row and are_computed and takes_in(first, block):
            merged[block] = first
    for block in blocks:
        block.lines = [line for line in block.lines if line]
        block.sources = {merged.get(x, x): loops for x, loops in block.sources.items()}
    return [block for block in blocks if block not in merged]
