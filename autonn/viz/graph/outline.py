"""A graph as a tree of module calls and loops, and the steps that show it at a chosen depth."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

from autonn.core.node import Node
from autonn.viz.graph.names import ACTIVATIONS, Names
from autonn.viz.graph.recorded import op_name, scopes_beyond
from autonn.viz.graph.repeats import Run, best_runs

LONGEST = 24  # parts in a row; of more, the middle is cut into stretches
_KEPT_AT_EACH_END, _STRETCHES = 5, 4
_SMALL = 5  # ops, in a plain layer or a loss
_LONG_BODY = 8  # parts
_MOST_PERIODS = 16  # different lengths of loop that are sought in one sequence


@dataclass(eq=False)
class Part:
    """The ops `graph.ops[start:stop]`. Parts that compute alike have the same `signature`.

    `carried` counts the results from before it that are still needed, by it or later.
    """

    kind: Literal["op", "module", "loop", "stretch"]
    start: int
    stop: int
    signature: int
    carried: int = 0
    items: Sequence["Part"] = ()
    title: str = ""
    detail: str = ""
    passes: int = 1

    def __len__(self) -> int:
        return self.stop - self.start

    @cached_property
    def children(self) -> list["Part"]:
        """The items, with their loops found. Only the parts that get shown pay for the search."""
        return _shortened(_with_loops([*self.items]))

    def end_of_pass(self, number: int) -> int:
        return self.start + (number + 1) * len(self) // self.passes - 1

    def one_pass(self, number: int) -> "Part":
        period = len(self.items) // self.passes
        return _group("stretch", self.items[number * period : (number + 1) * period], "one pass")


class Frame(NamedTuple):
    """An open module, or a loop of which the pass `shown` stands for all."""

    part: Part
    shown: int = 0


class Step(NamedTuple):
    """One op, or a closed part, inside these frames."""

    part: Part
    frames: tuple[Frame, ...]


class Opening(NamedTuple):
    """How many levels of modules are open, and of loops unrolled.

    With `modules` at -1, even loops are closed. With `loops` at -1, their long bodies are.
    """

    modules: int
    loops: int


class Outline:
    """`focus` is an op that should be in view. Without one, each loop shows its last pass."""

    def __init__(self, names: Names, focus: Node | None = None) -> None:
        self.graph, self.names = names.graph, names
        self.focus = self.graph.ops.index(focus) if focus and focus.op else -1
        self._forms: dict[tuple[Any, ...], int] = {}
        items = self._parts_by_module()
        self.top = _group("stretch", self._with_loss(items)) if items else Part("stretch", 0, 0, 0)

    def steps(self, opening: Opening) -> Iterator[Step]:
        return self._steps(self.top.children, opening, ())

    def openings(self, most_steps: int, depth: int | None) -> list[tuple[Opening, list[Step]]]:
        """The ways to show the graph in `most_steps` or fewer, the most detailed first.

        `depth` opens that many levels of modules. What is left of it then unrolls loops.
        """
        if depth is not None and (not isinstance(depth, int) or depth < 0):
            raise ValueError(f"depth is None or a number of levels from 0 up, not {depth!r}.")
        found = [(Opening(-1, 0), list(self.steps(Opening(-1, 0))))]

        def fits(opening: Opening) -> bool:
            steps = list(itertools.islice(self.steps(opening), most_steps + 1))
            if len(steps) <= most_steps:
                found.append((opening, steps))
            return len(steps) <= most_steps

        for level in itertools.count():
            if not fits(Opening(level, 0)):
                break
            is_all_open = all(step.part.kind == "op" for step in found[-1][1])
            if depth is None:
                fits(Opening(level, len(self.graph.ops)))
            elif is_all_open:
                for loops in range(1, min(depth - level, _MOST_PERIODS) + 1):
                    fits(Opening(level, loops))
            if is_all_open or level == depth:
                break
        return found[::-1]

    def _steps(
        self, parts: list[Part], opening: Opening, frames: tuple[Frame, ...]
    ) -> Iterator[Step]:
        modules, loops = opening
        for part in parts:
            if part.kind == "loop" and loops > 0:
                for number in range(part.passes):
                    body = part.one_pass(number)
                    yield from self._steps(body.children, Opening(modules, loops - 1), frames)
            elif part.kind == "loop" and modules >= 0:
                offset = self.focus - part.start
                is_inside = 0 <= offset < len(part)
                shown = offset * part.passes // len(part) if is_inside else part.passes - 1
                body, inner = part.one_pass(shown), (*frames, Frame(part, shown))
                if loops < 0 and len(body.children) > _LONG_BODY:
                    yield Step(body, inner)
                else:
                    yield from self._steps(body.children, opening, inner)
            elif part.kind != "op" and modules > 0:
                inner = (*frames, Frame(part)) if part.kind == "module" else frames
                yield from self._steps(part.children, Opening(modules - 1, loops), inner)
            else:
                yield Step(part, frames)

    def _parts_by_module(self) -> list[Part]:
        """The ops of one call are consecutive, so a stack of the open calls is enough."""
        stack: list[tuple[Any, list[Part]]] = [(None, [])]
        is_open = {id(None)}

        def close_down_to(scope: Any) -> None:
            while stack[-1][0] is not scope:
                closed, items = stack.pop()
                is_open.remove(id(closed))
                self._append(stack[-1][1], self._module(closed, items))

        # For each op, how many results it is the last to need.
        last_needs = Counter(uses[-1][0] for x, uses in self.graph.uses.items() if x.op and uses)
        carried = 0
        for index, node in enumerate(self.graph.ops):
            if node.scope is not stack[-1][0]:
                entered, around = scopes_beyond(node.scope, is_open)
                close_down_to(around)
                is_open.update(map(id, entered))
                stack += [(call, []) for call in entered]
            self._append(stack[-1][1], Part("op", index, index + 1, self._signature(node), carried))
            carried += 1 - last_needs.get(node, 0)
        close_down_to(None)
        return stack[0][1]

    def _signature(self, node: Node) -> int:
        # Layers of different widths are not passes of one loop.
        operands = self.graph.operands[node]
        shapes = [x.value.shape for x in operands if x in self.names.layers]
        form = (op_name(node), len(operands), *shapes)
        # Numbered in order, as hashes of text differ between runs and the picture must not.
        return self._forms.setdefault(form, len(self._forms))

    def _module(self, scope: Any, items: list[Part]) -> Part:
        ops = [self.graph.ops[item.start] for item in items if item.kind == "op"]
        if len(items) == len(ops) == 1 and all(x.op for x in self.graph.operands[ops[0]]):
            return items[0]  # a frame around a lone op would only repeat its name
        path, kind = self.graph.module_path(scope), scope[1]
        numbers = [self.names.layers.get(x) for op in ops for x in self.graph.operands[op]]
        if path.isdigit() and any(numbers):
            return _group("module", items, f"Layer {next(filter(None, numbers))}", kind)
        if path in ("", kind) or path.isdigit():
            return _group("module", items, kind)
        return _group("module", items, path, kind)

    def _append(self, parts: list[Part], part: Part) -> None:
        """An activation joins the layer before it, as in a textbook."""
        node, layer = self.graph.ops[part.start], parts[-1] if parts else None
        if (
            layer
            and layer.kind == "module"
            and len(part) == 1
            and op_name(node) in ACTIVATIONS
            and len(layer.items) == len(layer) <= _SMALL
            and self.graph.operands[node][0] is self.graph.ops[layer.stop - 1]
        ):
            detail = f"{layer.detail} + {op_name(node)}".lstrip()
            parts[-1] = _group("module", [*layer.items, part], layer.title, detail)
        else:
            parts.append(part)

    def _with_loss(self, parts: list[Part]) -> list[Part]:
        """The few ops that turn a model's output into one number get a frame too."""
        count = len(list(itertools.takewhile(lambda part: part.kind == "op", reversed(parts))))
        if self.graph.is_scalar and 0 < count <= _SMALL and count < len(parts):
            return [*parts[:-count], _group("module", parts[-count:], "Loss")]
        return parts


def loops_around(steps: Iterable[Step]) -> list[Frame]:
    frames = dict.fromkeys(frame for step in steps for frame in step.frames)
    return [frame for frame in frames if frame.part.kind == "loop"]


def _group(kind: Any, items: Sequence[Part], title: str = "", detail: str = "") -> Part:
    signature = hash((kind == "loop", *(item.signature for item in items)))
    return Part(
        kind, items[0].start, items[-1].stop, signature, items[0].carried, items, title, detail
    )


def _with_loops(parts: list[Part]) -> list[Part]:
    """Each round folds the loops of one period. A later round finds loops made of those."""
    for _ in range(_MOST_PERIODS):
        bounds = [part.start for part in parts] + [part.stop for part in parts[-1:]]
        runs = best_runs([part.signature for part in parts], bounds)
        if not runs:
            break
        folded, done = [], 0
        for run in (_aligned(run, parts) for run in runs):
            loop = _group("loop", parts[run.start : run.stop], f"×{run.passes:,}")
            loop.passes = run.passes
            folded += [*parts[done : run.start], loop]
            done = run.stop
        parts = folded + parts[done:]
    return parts


def _aligned(run: Run, parts: list[Part]) -> Run:
    """Where a loop could start at several ops, a pass ends where it hands on the fewest values."""
    shift = min(range(run.slack + 1), key=lambda k: parts[run.start + run.period + k].carried)
    return run._replace(start=run.start + shift)


def _shortened(parts: list[Part]) -> list[Part]:
    if len(parts) <= LONGEST:
        return parts
    middle = parts[_KEPT_AT_EACH_END:-_KEPT_AT_EACH_END]
    cuts = [len(middle) * k // _STRETCHES for k in range(_STRETCHES + 1)]
    stretches = [_group("stretch", middle[a:b]) for a, b in itertools.pairwise(cuts)]
    return [*parts[:_KEPT_AT_EACH_END], *stretches, *parts[-_KEPT_AT_EACH_END:]]
