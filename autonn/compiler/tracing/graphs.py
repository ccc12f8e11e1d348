"""The graphs behind results, just as the plain function would have recorded them.

Each node is a line of Python. Those lines take longer than a small training step. So a step keeps
only what its graph was computed from, and they run once somebody follows the graph.
"""

from __future__ import annotations

import functools
import weakref
from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np

from autonn.compiler.errors import TraceError, user_line
from autonn.compiler.kernels.native import allocator
from autonn.compiler.origins import is_users_code
from autonn.compiler.source import Source
from autonn.compiler.tracing.proxies import is_stand_in
from autonn.compiler.tracing.traced import Traced
from autonn.core.node import Node, by_age
from autonn.core.op import Op
from autonn.core.trees import leaves, map_leaves, rebuild
from autonn.core.values import Array

if TYPE_CHECKING:
    from autonn.compiler.tracing.results import Results


class Graphs:
    """Gives each run the nodes of its results, made at once or `Deferred`."""

    def __init__(self, results: Results) -> None:
        self._results, self._outer = results, results.shadows.outer_nodes
        self._writer = _Writer(results, results.source, results.lines)
        self._defers = results.shadows.took_gradient and not any(x.op for x in self._outer)
        self._deferred: list[Node] = []

    def node(self, root: Node | None) -> str:
        """An expression for `root` in each run."""
        names, results = self._writer.names, self._results
        if root is None or root in names:
            return names[root]
        if root.op and self._defers:
            names[root] = results.assign(f"{results.source.refer(allocator(Deferred))}()")
            self._deferred.append(root)
        else:
            for node in self._history([root]):
                if node in self._outer and node not in names:
                    tensor = self._outer[node].expression
                    names[node] = results.assign(f"{tensor}._node or {tensor}._leaf()")
                elif node not in names:
                    self._writer.write(node)
        return names[root]

    def finish(self) -> None:
        """Write the deferred graphs, now that it is known where one leads into another."""
        names = self._writer.names
        self._defer_junctions()
        for root in self._deferred:
            nodes = self._history([root])
            writer = _RecipeWriter(self._results, nodes)
            for node in nodes:
                if node in names and node is not root:
                    writer.names[node] = writer.take(names[node])
                else:
                    writer.write(node)
                name = writer.names[node]  # it must be older than all that was made since
                writer.lines.append(f"{name}.serial = min({name}.serial, {node.serial})")
            writer.lines.append(f"return {name}")
            recipe = self._results.source.refer(_Recipe(root, writer.source))
            self._results.lines.append(f"{names[root]}.kept = ({recipe}, {', '.join(writer.kept)})")

    def _defer_junctions(self) -> None:
        """A node that two graphs share starts a graph of its own, so that none is written twice."""
        roots = {root: root for root in self._deferred}
        for node in reversed(self._history(self._deferred)):
            for source in (source for source in node.sources if source and source.op):
                if roots.setdefault(source, roots[node]) is not roots[node]:
                    self.node(source)
                    roots[source] = source

    def _history(self, roots: list[Node]) -> list[Node]:
        """As `history`, but it stops at the nodes that the run has at hand."""
        nodes, seen = [*roots], {*roots, None}
        for position, node in enumerate(nodes):
            is_written = node in self._writer.names and position >= len(roots)
            for source in () if is_written or node in self._outer else node.sources:
                if source not in seen:
                    seen.add(source)
                    nodes.append(source)  # type: ignore[arg-type]
        return sorted(nodes, key=by_age)


class _Writer:
    """Writes the lines that make nodes, as a part of the run."""

    def __init__(self, results: Results, source: Source, lines: list[str]) -> None:
        self.results, self.source, self.lines = results, source, lines
        self.trace = results.shadows.trace
        self.names: dict[Node | None, str] = {None: "None"}

    def write(self, node: Node) -> None:
        refer, names = self.source.refer, self.names
        sources = ", ".join(names[source] for source in node.sources)
        inputs = ", ".join(
            f"{names[source]}.value" if source and x is source.value else self.array(x)
            for x, source in zip(node.inputs, node.sources, strict=True)
        )
        op, params = self.take(self.op(node.op)), self.params(node.params)
        value = self.value(node, f"{op}, [{inputs}], {params}")
        name = names[node] = self.source.variable()
        self.lines.append(
            f"{name} = {refer(Node)}({value}, {node.tracks}, {op}, [{sources}], [{inputs}], "
            f"{params}, {refer(node.scope)})"
        )
        if node.name is not None:
            self.lines.append(f"{name}.name = {refer(node.name)}")
        if node.owner and not node.op and (old := self.results.shadows.known.get(id(node.owner()))):
            self.lines.append(f"{name}.owner = {refer(weakref.ref)}({self.take(old.expression)})")

    def take(self, expression: str) -> str:
        """How these lines get what the run has at `expression`."""
        return expression

    def array(self, array: Any) -> str:
        return self.take(self.results.array(array))

    def value(self, node: Node, call: str) -> str:
        return self.array(node.value)

    def params(self, params: Any) -> str:
        if not any(map(is_stand_in, leaves(params))):
            return self.source.refer(params)
        blank = self.source.refer(map_leaves(lambda _: None, params))
        parts = ", ".join(map(self.array, leaves(params)))
        return f"{self.source.refer(rebuild)}({blank}, [{parts}])"

    def op(self, op: Any) -> str:
        """An op that the function made may hold the values of this call, so each run makes one."""
        if op not in self.trace.new_ops or not any(
            map(is_users_code, filter(None, (op.forward, *op.vjps)))
        ):
            return self.results.source.refer(op)
        if op in self.trace.whole_ops and getattr(op.forward, "__closure__", None):
            raise TraceError(
                f"{op} is made inside the function and may remember its forward pass, but its "
                f"graph would outlive the call. Define the op outside the function.{user_line()}"
            )
        return self.results.rebuild(op)


class _RecipeWriter(_Writer):
    """Writes them as a function of their own, whose `args` are what the run has `kept`."""

    def __init__(self, results: Results, nodes: list[Node]) -> None:
        source = Source()
        super().__init__(results, source, source.lines)
        self.root, self._viewed = nodes[-1], Counter[Any]()
        self.kept = {self.op(self.root.op): 1, results.array(self.root.value): 2}  # see `Deferred`
        arrays = (x for node in nodes for x in leaves((node.value, node.inputs, node.params)))
        for value in {array.value for array in arrays if type(array) is Traced}:
            self._viewed[value.base] += value.size

    def take(self, expression: str) -> str:
        if expression in (constants := self.results.source.namespace):
            return self.source.refer(constants[expression])
        return f"args[{self.kept.setdefault(expression, len(self.kept) + 1)}]"

    def array(self, array: Any) -> str:
        """Slices that make up most of an array, as in a loop over time, share one copy of it."""
        view = array.value if type(array) is Traced else None
        if not (view and view.kind == "view" and 0 < view.base.size <= 2 * self._viewed[view.base]):
            return super().array(array)
        base, size = self.take(self.results.output(view.base)), view.dtype.itemsize
        layout = f"{view.offset * size}, {[stride * size for stride in view.strides]}"
        return f"{self.source.refer(np.ndarray)}({view.shape}, {base}.dtype, {base}, {layout})"

    def value(self, node: Node, call: str) -> str:
        """Computed again, if that is sure to give the same."""
        op = node.op
        if node is self.root:
            return "args[2]"
        if not op or is_users_code(op.forward) or op in self.trace.drawing_ops:
            return self.array(node.value)
        return f"{self.source.refer(_computed)}({call})"


class _Recipe:
    def __init__(self, root: Node, source: Source) -> None:
        self.labels = {name: getattr(root, name) for name in ("name", "scope", "serial", "tracks")}
        self.compiled = functools.cache(lambda: source.compile(source.lines))


class Deferred(Node):
    """A node whose history is made on first use. `kept` starts with its recipe, op and value."""

    __slots__ = ("kept",)
    kept: tuple[Any, ...]

    def __getattr__(self, name: str) -> Any:
        if name not in Node.__slots__:
            raise AttributeError(name)
        recipe, op, value = self.kept[:3]
        known = {**recipe.labels, "op": op, "value": value, "owner": None}
        if name in known:
            return known[name]
        with np.errstate(all="ignore"):
            made = recipe.compiled()(self.kept, {})
        self.inputs, self.params, self.sources = made.inputs, made.params, made.sources
        return getattr(made, name)


def _computed(op: Op, inputs: list[Array], params: dict[str, Any]) -> Array:
    value = op.apply(inputs, params)
    value.setflags(write=False)
    return value
