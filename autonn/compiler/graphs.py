"""The graphs behind results, just as the plain function would have recorded them.

Building one costs more than a small training step. So a step keeps only what its graph was computed
from, and the nodes are made, with their values, if somebody follows them.
"""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from autonn.compiler.errors import TraceError, user_line
from autonn.compiler.native import allocator
from autonn.compiler.origins import is_users_code
from autonn.compiler.program import Value
from autonn.compiler.proxies import Proxy
from autonn.compiler.traced import Traced
from autonn.core.node import Node, by_age
from autonn.core.values import leaves, map_leaves

if TYPE_CHECKING:
    from autonn.compiler.results import Results


class Kept:
    """In a plan, the thing at this position among those that a run keeps, or a view of it."""

    def __init__(self, position: int, view: Value | None = None) -> None:
        self.position, self.view = position, view and (view.shape, view.offset, view.strides)

    def taken_from(self, kept: tuple[Any, ...]) -> Any:
        if not self.view:
            return kept[self.position]
        (shape, offset, strides), base = self.view, kept[self.position]
        size = base.itemsize
        return np.ndarray(shape, base.dtype, base, offset * size, [size * x for x in strides])


class Plan(NamedTuple):
    """How to make one node. Its value is computed if that is None, and so is an input."""

    serial: int
    node: Any = None  # if the run has made this node itself, which is then all that counts
    op: Any = None
    value: Any = None
    sources: Sequence[int | None] = ()  # positions in the list of plans
    inputs: Sequence[Any] = ()
    params: Any = None
    tracks: bool = True
    scope: Any = None
    name: str | None = None
    owner: Any = None  # a tensor


class Deferred(Node):
    """A node whose history is made on first use. `kept` starts with the plans, oldest first."""

    __slots__ = ("kept",)
    kept: tuple[Any, ...]

    def __getattr__(self, name: str) -> Any:
        if name in ("sources", "inputs"):
            with np.errstate(all="ignore"):
                self.sources, self.inputs = self._history()
            return getattr(self, name)
        if name not in Plan._fields:
            raise AttributeError(name)
        return self._filled(self.kept[0][-1], name)

    def _filled(self, plan: Plan, name: str) -> Any:
        part = getattr(plan, name)
        if name == "scope":  # pictures group nodes by its identity
            return part
        return map_leaves(lambda x: x.taken_from(self.kept) if type(x) is Kept else x, part)

    def _history(self) -> tuple[list[Node | None], list[Any]]:
        nodes: list[Node] = []
        for blank in self.kept[0]:
            plan = Plan(*(self._filled(blank, name) for name in Plan._fields))
            sources = [None if position is None else nodes[position] for position in plan.sources]
            pairs = zip(plan.inputs, sources, strict=True)
            inputs = [
                source.value if given is None and source else given for given, source in pairs
            ]
            nodes.append(plan.node or _node_from(plan, sources, inputs))
            nodes[-1].serial = min(nodes[-1].serial, plan.serial)  # older than all made since
        return sources, inputs


def _node_from(plan: Plan, sources: list[Node | None], inputs: list[Any]) -> Node:
    value = plan.op._compute(inputs, plan.params) if plan.value is None else plan.value
    value.setflags(write=False)
    node = Node(value, plan.tracks, plan.op, sources, inputs, plan.params, plan.scope)
    node.name, node.owner = plan.name, None if plan.owner is None else weakref.ref(plan.owner)
    return node


class _Planner:
    """Collects the expressions for what a run must keep of one graph."""

    def __init__(self, results: Results, nodes: list[Node]) -> None:
        self.results, self.kept = results, dict[str, int]()
        self.positions = {node: position for position, node in enumerate(nodes)}
        arrays = (x for node in nodes for x in leaves((node.value, node.inputs, node.params)))
        self._viewed: Counter[Value] = Counter()
        for value in {array.value for array in arrays if type(array) is Traced}:
            self._viewed[value.base] += value.size

    def keep(self, expression: str, view: Value | None = None) -> Any:
        constants = self.results.source.namespace
        if expression in constants:
            return constants[expression]
        return Kept(self.kept.setdefault(expression, len(self.kept) + 1), view)

    def array(self, leaf: Any) -> Any:
        """Slices that make up most of an array, as in a loop over time, share one copy of it."""
        if type(leaf) is not Traced:
            return self.keep(self.results.array(leaf)) if _has_stand_ins(leaf) else leaf
        value = leaf.value
        if value.kind == "view" and 0 < value.base.size <= 2 * self._viewed[value.base]:
            return self.keep(self.results.output(value.base), value)
        return self.keep(self.results.array(leaf))


class Graphs:
    def __init__(self, results: Results) -> None:
        self.results, self.shadows, self.trace = results, results.shadows, results.shadows.trace
        self.refer = results.source.refer
        self._built: dict[Node, str] = {}
        self._unplanned: list[Node] = []
        is_training = self.trace.ran_backward and self.shadows.took_gradient
        self._defers = is_training and not any(node.op for node in self.shadows.outer_nodes)

    def node(self, root: Node | None) -> str:
        """An expression for `root` in each run."""
        if root is None:
            return "None"
        if root not in self._built and root.op and self._defers:
            self._built[root] = self.results.assign(f"{self.refer(allocator(Deferred))}()")
            self._unplanned.append(root)
        elif root not in self._built:
            for node in self._history(root):
                if node not in self._built:
                    self._built[node] = self._one_node(node)
        return self._built[root]

    def finish(self) -> None:
        """Plan the deferred graphs, now that it is known where one leads into another."""
        for root in self._unplanned:
            nodes = self._history(root)
            planner = _Planner(self.results, nodes)
            plans = [self._plan(node, node is root, planner) for node in nodes]
            kept = ", ".join([self.refer(plans), *planner.kept])
            self.results.lines.append(f"{self._built[root]}.kept = ({kept},)")

    def _history(self, root: Node) -> list[Node]:
        nodes, seen = [root], {root, None}
        for node in nodes:
            if node is root or node not in self._built:
                for source in () if node in self.shadows.outer_nodes else node.sources:
                    if source not in seen:
                        seen.add(source)
                        nodes.append(source)  # type: ignore[arg-type]
        return sorted(nodes, key=by_age)

    def _one_node(self, node: Node) -> str:
        refer, results = self.refer, self.results
        if node in self.shadows.outer_nodes:
            tensor = self.shadows.outer_nodes[node].expression
            return results.assign(f"{tensor}._node or {tensor}._leaf()")
        sources = ", ".join("None" if s is None else self._built[s] for s in node.sources)
        inputs = ", ".join(map(results.array, node.inputs))
        params = results.rebuild(node.params) if _has_stand_ins(node.params) else refer(node.params)
        name = results.assign(
            f"{refer(Node)}({results.array(node.value)}, {node.tracks}, {self._op(node.op)}, "
            f"[{sources}], [{inputs}], {params}, {refer(node.scope)})"
        )
        if node.name is not None:
            results.lines.append(f"{name}.name = {refer(node.name)}")
        if owner := self._owner(node):
            results.lines.append(f"{name}.owner = {refer(weakref.ref)}({owner})")
        return name

    def _plan(self, node: Node, is_root: bool, planner: _Planner) -> Plan:
        if node in self._built and not is_root:
            return Plan(node.serial, planner.keep(self._built[node]))
        op, owner = node.op, self._owner(node)
        is_repeatable = op and not (is_users_code(op.forward) or op in self.trace.drawing_ops)
        pairs = zip(node.inputs, node.sources, strict=True)
        return Plan(
            node.serial,
            op=planner.keep(self._op(op)),
            value=None if is_repeatable and not is_root else planner.array(node.value),
            sources=[planner.positions[source] if source else None for source in node.sources],
            inputs=[
                None if source and x is source.value else planner.array(x) for x, source in pairs
            ],
            params=map_leaves(planner.array, node.params),
            tracks=node.tracks,
            scope=node.scope,
            name=node.name,
            owner=owner and planner.keep(owner),
        )

    def _owner(self, node: Node) -> str | None:
        """The older tensor whose `.grad` this leaf feeds."""
        shadow = node.owner and not node.op and self.shadows.known.get(id(node.owner()))
        return shadow.expression if shadow else None

    def _op(self, op: Any) -> str:
        """An op that the function made may hold the values of this call, so each run makes one."""
        if op not in self.trace.new_ops or not any(
            map(is_users_code, filter(None, (op.forward, *op.vjps)))
        ):
            return self.refer(op)
        if op in self.trace.whole_ops and getattr(op.forward, "__closure__", None):
            raise TraceError(
                f"{op} is made inside the function and may remember its forward pass, but its "
                f"graph would outlive the call. Define the op outside the function.{user_line()}"
            )
        return self.results.rebuild(op)


def _has_stand_ins(tree: Any) -> bool:
    return any(issubclass(type(leaf), Traced | Proxy) for leaf in leaves(tree))
