"""A graph as a tree of module calls and loops, and the steps that show it at a chosen depth."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

from autonn.core.node import Node
from autonn.nn import Module
from autonn.viz.graph.calls import Scope, is_one_box, scopes_beyond
from autonn.viz.graph.names import ACTIVATIONS, Names
from autonn.viz.graph.recorded import Graph, op_name
from autonn.viz.graph.repeats import Run, best_runs
from autonn.viz.graph.unpacking import are_siblings

LONGEST = 40  # parts in a row; of more, the middle is cut into stretches
_KEPT_AT_EACH_END, _STRETCHES = 5, 4
_SMALL = 5  # ops, in a plain layer or a loss
_LONG_BODY = 8  # parts
CLOSED, SHORT_BODIES, ONE_PASS = -2, -1, 0  # how much of a loop shows
_MOST_PERIODS = 16  # different lengths of loop that are sought in one sequence

Openable = str | Module | type | Iterable[str | Module | type]
Kind = Literal["op", "module", "loop", "passes", "stretch"]


@dataclass(eq=False)
class Part:
    """The ops `graph.ops[start:stop]`. Parts that compute alike have the same `signature`.

    `carried` counts the results from before it that are still needed, by it or later. `boxes`
    counts its ops, but of a built-in layer only the layers inside. `is_asked_for` says that `open`
    names it, or a module inside it.
    """

    kind: Kind
    start: int
    stop: int
    signature: int
    carried: int = 0
    items: Sequence["Part"] = ()
    title: str = ""
    detail: str = ""
    passes: int = 1
    boxes: int = 1
    scope: Scope | None = None
    is_one_box: bool = False
    is_asked_for: bool = False

    def __len__(self) -> int:
        return self.stop - self.start

    @cached_property
    def children(self) -> list["Part"]:
        """The items, with their loops found. Only the parts that get shown pay for the search."""
        if self.kind in ("loop", "passes"):
            return _shortened(self.all_passes() if self.kind == "loop" else [*self.items], "passes")
        return _shortened(_with_loops([*self.items]), "stretch")

    def end_of_pass(self, number: int) -> int:
        return self.start + (number + 1) * len(self) // self.passes - 1

    def one_pass(self, number: int) -> "Part":
        period = len(self.items) // self.passes
        items = self.items[number * period : (number + 1) * period]
        return _group("stretch", items, f"pass {number + 1:,}")

    def all_passes(self) -> list["Part"]:
        """A pass that is one call of a module is given as that call."""
        if len(self.items) == self.passes and self.items[0].kind == "module":
            return [*self.items]
        return [self.one_pass(number) for number in range(self.passes)]


class Frame(NamedTuple):
    """An open module, or a loop of which the pass `shown` stands for all."""

    part: Part
    shown: int = 0


class Step(NamedTuple):
    """One op, or a closed part, inside these frames."""

    part: Part
    frames: tuple[Frame, ...]


def any_part(part: Part) -> bool:
    return part.kind != "op"


def no_layer(part: Part) -> bool:
    return part.kind != "op" and not part.is_one_box


class Opening(NamedTuple):
    """How many levels of modules are open, of those that `opens` accepts.

    `loops` is how many levels of loops are unrolled, or else CLOSED, SHORT_BODIES or ONE_PASS. A
    loop of fewer than `fewest_passes` is always unrolled.
    """

    modules: int
    loops: int
    opens: Callable[[Part], bool] = any_part
    fewest_passes: int = 2


class Outline:
    """`focus` is an op that should be in view. Without one, each loop shows its last pass.

    The modules in `open` are always shown from inside.
    """

    def __init__(self, names: Names, focus: Node | None = None, open: Openable = ()) -> None:
        self.graph, self.names = names.graph, names
        self.focus = self.graph.index[focus] if focus and focus.op else -1
        self._asked_for = asked_for(self.graph, open)
        self._forms: dict[tuple[object, ...], int] = {}
        items = self._parts_by_module()
        self.top = _group("stretch", self._with_loss(items)) if items else Part("stretch", 0, 0, 0)

    def steps(self, opening: Opening, part: Part | None = None) -> Iterator[Step]:
        """The steps that show the inside of `part`, which is the whole graph by default."""
        part = self.top if part is None else part
        return self._steps(part.children, opening, ())

    def fitting(self, opening: Opening, most: int, part: Part | None = None) -> list[Step] | None:
        """The steps, unless there are more than `most`."""
        steps = list(itertools.islice(self.steps(opening, part), most + 1))
        return steps if len(steps) <= most else None

    def openings(
        self, most_steps: int, depth: int | None, opens: Callable[[Part], bool]
    ) -> list[tuple[Opening, list[Step]]]:
        """The ways to show the graph in `most_steps` or fewer, the most detailed first.

        `depth` opens that many levels of modules. What is left of it then unrolls loops.
        """
        if depth is not None and (not isinstance(depth, int) or depth < 0):
            raise ValueError(f"depth is None or a number of levels from 0 up, not {depth!r}.")
        closed = Opening(0, CLOSED, opens)
        found = [(closed, list(self.steps(closed)))]

        def fits(modules: int, loops: int) -> bool:
            opening = Opening(modules, loops, opens)
            if (steps := self.fitting(opening, most_steps)) is not None:
                found.append((opening, steps))
            return steps is not None

        for level in itertools.count():
            if not fits(level, ONE_PASS):
                break
            is_all_open = not any(opens(step.part) for step in found[-1][1])
            if depth is None:
                fits(level, len(self.graph.ops))
            elif is_all_open:
                for loops in range(1, min(depth - level, _MOST_PERIODS) + 1):
                    fits(level, loops)
            if is_all_open or level == depth:
                break
        return found[::-1]

    def _steps(
        self, parts: list[Part], opening: Opening, frames: tuple[Frame, ...]
    ) -> Iterator[Step]:
        for part in parts:
            if part.kind == "loop":
                yield from self._loop_steps(part, opening, frames)
            elif part.is_asked_for or (opening.modules and opening.opens(part)):
                inner = (*frames, Frame(part)) if part.kind == "module" else frames
                deeper = opening._replace(modules=max(opening.modules - 1, 0))
                yield from self._steps(part.children, deeper, inner)
            else:
                yield Step(part, frames)

    def _loop_steps(
        self, loop: Part, opening: Opening, frames: tuple[Frame, ...]
    ) -> Iterator[Step]:
        passes = loop.all_passes() if loop.is_asked_for else []
        asked = [number for number, body in enumerate(passes) if body.is_asked_for]
        if opening.loops > 0 or loop.passes < opening.fewest_passes or 1 < len(asked) < loop.passes:
            inner = opening._replace(loops=max(opening.loops - 1, ONE_PASS))
            for number in range(loop.passes):
                yield from self._steps(loop.one_pass(number).children, inner, frames)
        elif opening.loops == CLOSED and not asked:
            yield Step(loop, frames)
        else:
            shown = asked[-1] if asked else loop.passes - 1
            if loop.start <= self.focus < loop.stop and len(asked) != 1:
                shown = (self.focus - loop.start) * loop.passes // len(loop)
            body, inside = loop.one_pass(shown), (*frames, Frame(loop, shown))
            if opening.loops == SHORT_BODIES and len(body.children) > _LONG_BODY and not asked:
                yield Step(body, inside)
            else:
                yield from self._steps(body.children, opening, inside)

    def _parts_by_module(self) -> list[Part]:
        """The ops of one call are consecutive, so a stack of the open calls is enough."""
        stack: list[tuple[Scope | None, list[Part]]] = [(None, [])]
        is_open = {id(None)}

        def close_down_to(scope: Scope | None) -> None:
            while stack[-1][0] is not scope:
                closed, items = stack.pop()
                assert closed is not None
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
        shapes = [x.value.shape for x in operands if self.names.letters.get(x) == "W"]
        form = (self.names.function(node), len(operands), *shapes)
        # Numbered in order, as hashes of text differ between runs and the picture must not.
        return self._forms.setdefault(form, len(self._forms))

    def _module(self, scope: Scope, items: list[Part]) -> Part:
        ops = [self.graph.ops[item.start] for item in items if item.kind == "op"]
        is_layer, is_asked_for = is_one_box(scope), id(scope) in self._asked_for
        is_lone_op = len(items) == len(ops) == 1 and all(x.op for x in self.graph.operands[ops[0]])
        if is_lone_op and not is_layer:
            return items[0]  # a frame around a lone op would only repeat its name
        path, kind = self.graph.module_path(scope), scope[1]
        numbers = [self.names.layers.get(x) for op in ops for x in self.graph.operands[op]]
        if path.isdigit() and any(numbers) and not is_layer:
            part = _group("module", items, f"Layer {next(filter(None, numbers))}", kind)
        elif path in ("", kind) or path.isdigit():
            part = _group("module", items, kind)
        else:
            part = _group("module", items, path, kind * (path.rstrip("#0123456789") != kind))
        part.scope, part.is_one_box = scope, is_layer
        part.is_asked_for |= is_asked_for
        if is_layer:
            part.boxes = max(sum(item.kind == "module" for item in items), 1)
        return part

    def _append(self, parts: list[Part], part: Part) -> None:
        """An activation joins the layer before it, and the results of one op stay together."""
        node, layer = self.graph.ops[part.start], parts[-1] if parts else None
        if (
            layer
            and part.kind == layer.kind == "op"
            and are_siblings(self.graph.ops[layer.start], node)
        ):
            parts[-1] = replace(
                layer, stop=part.stop, signature=hash((layer.signature, len(layer)))
            )
        elif (
            layer
            and layer.kind == "module"
            and not layer.is_one_box
            and len(part) == 1
            and op_name(node) in ACTIVATIONS
            and len(layer.items) == len(layer) <= _SMALL
            and self.graph.operands[node][0] is self.graph.ops[layer.stop - 1]
        ):
            detail = f"{layer.detail} + {op_name(node)}".lstrip()
            items, boxes = [*layer.items, part], layer.boxes + 1
            signature = hash((layer.signature, part.signature))
            parts[-1] = replace(
                layer, stop=part.stop, signature=signature, items=items, detail=detail, boxes=boxes
            )
        else:
            parts.append(part)

    def _with_loss(self, parts: list[Part]) -> list[Part]:
        """The few ops that turn a model's output into one number get a frame too."""
        count = len(list(itertools.takewhile(lambda part: part.kind == "op", reversed(parts))))
        if self.graph.is_scalar and 0 < count <= _SMALL and count < len(parts):
            return [*parts[:-count], _group("module", parts[-count:], "Loss")]
        return parts


def asked_for(graph: Graph, open: Openable) -> set[int]:
    """The ids of the calls that `open` names, by path, module, class or the name of a class."""

    def is_named(scope: Scope, wish: object) -> bool:
        path, module = graph.module_path(scope), scope[2]()
        if isinstance(wish, type):
            return isinstance(module, wish) or wish.__name__ == scope[1]
        return wish is module or (isinstance(wish, str) and wish in (path or scope[1], scope[1]))

    found: set[int] = set()
    for wish in open if isinstance(open, list | tuple | set) else [open]:
        calls = [scope for scope in graph.calls if is_named(scope, wish)]
        # A list of modules is never called itself, so its name stands for its members.
        calls = calls or [x for x in graph.calls if graph.module_path(x).rpartition(".")[0] == wish]
        if not calls:
            known = [*dict.fromkeys(graph.module_path(scope) or scope[1] for scope in graph.calls)]
            listed = ", ".join(known[:30]) + ", …" * (len(known) > 30)
            raise ValueError(
                f"open names {wish!r}, but no such module recorded an op of this graph. "
                + (f"Give a module, a class, or one of: {listed}." if known else "None did.")
            )
        found.update(map(id, calls))
    return found


def loops_around(steps: Iterable[Step]) -> list[Frame]:
    frames = dict.fromkeys(frame for step in steps for frame in step.frames)
    return [frame for frame in frames if frame.part.kind == "loop"]


def _group(kind: Kind, items: Sequence[Part], title: str = "", detail: str = "") -> Part:
    signature = hash((kind == "loop", *(item.signature for item in items)))
    return Part(
        kind, items[0].start, items[-1].stop, signature, items[0].carried, items, title, detail,
        boxes=sum(item.boxes for item in items),
        is_asked_for=any(item.is_asked_for for item in items),
    )  # fmt: skip


def _with_loops(parts: list[Part]) -> list[Part]:
    """Each round folds the loops of one period. A later round finds loops made of those."""
    for _ in range(_MOST_PERIODS):
        bounds = [0, *itertools.accumulate(part.boxes for part in parts)]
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


def _shortened(parts: list[Part], kind: Kind) -> list[Part]:
    if len(parts) <= LONGEST:
        return parts
    middle = parts[_KEPT_AT_EACH_END:-_KEPT_AT_EACH_END]
    cuts = [len(middle) * k // _STRETCHES for k in range(_STRETCHES + 1)]
    stretches = [_group(kind, middle[a:b]) for a, b in itertools.pairwise(cuts)]
    for stretch in stretches if kind == "passes" else ():
        stretch.title = f"{stretch.items[0].title} … {stretch.items[-1].title}"
    return [*parts[:_KEPT_AT_EACH_END], *stretches, *parts[-_KEPT_AT_EACH_END:]]
