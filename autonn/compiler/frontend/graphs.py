"""Writing the recipe for the graph behind a call's results, as the plain function records it.

The values in that graph are outputs of the program. But a training step has run its backward pass
already, and its graph is seldom used again. It keeps only its batch and the weights that it read.
"""

from __future__ import annotations

import weakref
from collections import deque
from typing import TYPE_CHECKING, Any

from autonn.compiler.frontend.lazy_nodes import (
    Kept,
    LazyNode,
    Recipe,
    Step,
    release_outdated,
)
from autonn.compiler.frontend.libraries import is_users
from autonn.compiler.frontend.tracers import each, is_traced
from autonn.core.node import Node, by_age, next_serial
from autonn.core.tensor import node_of
from autonn.core.trees import leaves

if TYPE_CHECKING:
    from autonn.compiler.frontend.results import Results

SMALL, LARGE = 2**18, 2**24  # bytes


class Graphs:
    """Gives each call the nodes of its results."""

    def __init__(self, results: Results) -> None:
        self._results, self._source, self._tensors = results, results.source, results.tensors
        self._is_step = self._tensors.took_gradient
        self._roots: dict[Node, str] = {}  # with the name of each in the generated code
        self._kept: dict[str, Kept] = {}  # by expression
        self._is_burden = False

    def node(self, node: Node | None) -> str:
        """An expression for `node` in each call."""
        results = self._results
        if node is None:
            return "None"
        if shadow := self._tensors.outer_nodes.get(node):
            return results.assign(f"{self._source.refer(node_of)}({shadow.expression})")
        if node not in self._roots:
            self._roots[node] = results.assign(f"{results.allocator(LazyNode)}()")
        return self._roots[node]

    def finish(self) -> None:
        """Write the lines that fill in those nodes, now that all of them are known."""
        if not self._roots:
            return
        results, refer, count = self._results, self._source.refer, 0
        while count < len(self._roots):  # the closure of an op may hold further tensors
            count, nodes = len(self._roots), self._history()
            numbers = {node: number for number, node in enumerate(nodes)}
            steps = [self._step(node, numbers) for node in nodes]
        # The graph of a step begins at leaves of its own, so any old serials will do for it.
        is_self_contained = self._is_step and not any(x.op for x in self._tensors.outer_nodes)
        serial = refer(next_serial()) if is_self_contained else f"{refer(next_serial)}()"
        results.lines.append(f"kept = [{', '.join([*self._kept, serial])}]")
        for node, name in self._roots.items():
            recipe = refer(Recipe(steps, numbers[node]))
            value = results.value(node.value)
            results.lines.append(
                f"{name}.recipe = {recipe}; {name}.kept = kept; {name}.value = {value}"
            )
        if self._is_step and not results.hooks.watcher.retains_graph:
            self._release_earlier(nodes)
            self._is_burden = sum(x.nbytes for node in nodes for x in leaves(node.value)) > LARGE

    def release_traced(self) -> None:
        """Free a large training step's traced graph, since its program needs as much memory.

        If the first run then stops, the traced call counts as a plain one that has released its
        graph two steps early.
        """
        for node in self._roots if self._is_burden else ():
            if node.op:
                node.release()

    def _release_earlier(self, nodes: list[Node]) -> None:
        """Release the graph of the call before the last but one, as `backward` would."""
        refer, spared, lines = self._source.refer, 2 * len(self._roots), self._results.last_lines
        size = sum(node.value.nbytes for node in nodes if not node.op)
        size += sum(variable.size * variable.dtype.itemsize for variable in self._results.outputs)
        outer = (self._tensors.outer_nodes.get(node) for node in nodes if node.tracks)
        is_stepped = any(shadow and shadow.has_changed() for shadow in outer)
        if is_stepped and size < SMALL:
            # To hold two small graphs takes less time than to ask whether anybody else does.
            held = refer(deque([[], []]))
            lines.append(f"{held}.append(kept); {held}.popleft().clear()")
            return
        held = refer(deque())
        for name in self._roots.values():
            lines.append(f"{held}.append({refer(weakref.ref)}({name}))")
        lines.append(f"{refer(release_outdated)}({held}, {spared})")

    def _history(self) -> list[Node]:
        """As `history`, but it stops at the graphs that are older than the call."""
        nodes, seen = list(self._roots), {None, *self._roots}
        for node in nodes:  # grows as we go
            for source in () if node in self._tensors.outer_nodes else node.sources:
                if source and source not in seen:
                    seen.add(source)
                    nodes.append(source)
        return sorted(nodes, key=by_age)

    def _step(self, node: Node, numbers: dict[Node, int]) -> Step:
        refer, op = self._source.refer, node.op
        outer = self._tensors.outer_nodes.get(node)
        if outer and (op or not self._is_step):
            return Step(existing=self._keep(f"{refer(node_of)}({outer.expression})"))
        if not op:
            shadow = node.owner and self._tensors.shadows.get(id(node.owner()))
            owner: Any = None
            if shadow:
                reference = f"{refer(weakref.ref)}({shadow.expression})"
                owner = weakref.ref(shadow.tensor) if shadow.is_fixed else self._keep(reference)
            value = self._template(node.value)
            existing = self._result(node)
            return Step(
                value=value, tracks=node.tracks, name=node.name, owner=owner, existing=existing
            )
        is_repeatable = not (op in self._results.hooks.hosts.drawing_ops or is_users(op.forward))
        is_computed = self._is_step and is_repeatable and node not in self._roots
        inputs = [
            None if source and x is source.value else self._template(x)
            for x, source in zip(node.inputs, node.sources, strict=True)
        ]
        return Step(
            op=self._template(op),
            sources=tuple(numbers[source] if source else None for source in node.sources),
            inputs=tuple(inputs),
            params=self._template(node.params),
            value=None if is_computed else self._template(node.value),
            name=node.name,
            scope=node.scope,
            existing=self._result(node),
        )

    def _result(self, node: Node) -> Kept | None:
        """Whichever result is followed first must find the others."""
        if node not in self._roots or len(self._roots) == 1:
            return None
        return self._keep(f"{self._source.refer(weakref.ref)}({self._roots[node]})")

    def _template(self, tree: object) -> Any:
        """`tree` with `Kept` in place of all that belongs to one call."""
        results = self._results

        def kept(leaf: object) -> object:
            if is_traced(leaf):
                return (
                    self._keep(results.value(leaf))
                    if results.trace.is_live(leaf)
                    else leaf.concrete
                )
            return self._keep(results.rebuild(leaf)) if results.belongs_to_call(leaf) else leaf

        return each(kept, tree)

    def _keep(self, expression: str) -> Kept:
        return self._kept.setdefault(expression, Kept(len(self._kept)))
