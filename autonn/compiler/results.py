"""The end of a run: building what the function returns, and its effects on tensors."""

import weakref
from typing import Any

import numpy as np

from autonn.compiler.errors import TraceError, user_line
from autonn.compiler.program import Value
from autonn.compiler.shadows import Shadow, Shadows, dead_end
from autonn.compiler.state import is_immutable
from autonn.compiler.trace import Traced
from autonn.core.node import Node, by_age
from autonn.core.tensor import Parameter, Tensor, wrap
from autonn.core.values import builder_of, leaves

_NOT_KEPT = (
    "This tensor comes from a compiled function that called backward() itself, and such a "
    "function keeps no graph. Compute it again outside that function, or use .detach()."
)


def _has_closure(op: Any) -> bool:
    return bool(getattr(op.forward, "__closure__", None))


def _cannot_return(thing: Any) -> TraceError:
    return TraceError(
        f"A compiled function cannot return a new {type(thing).__name__}. Return tensors, arrays "
        f"and numbers, alone or in tuples, lists and dicts.{user_line()}"
    )


class Results:
    """The last `lines` of a run, and the `outputs` of the program that they use."""

    def __init__(self, returned: Any, shadows: Shadows) -> None:
        self.shadows, self.captured, self.source = (
            shadows,
            dict(shadows.trace.captured),
            shadows.source,
        )
        self.outputs: dict[Value, str] = {}
        self.lines: list[str] = []
        self._built: dict[Any, str] = {}
        # For running many calls in a row: what each leaves for the next, by input expression.
        self.carried: dict[str, Value] = {}
        self.has_python_effects = False
        is_one_tensor = isinstance(returned, Tensor) and type(returned._value) is Traced
        self.returned = shadows.trace.dense(returned._value.value) if is_one_tensor else None
        result = self._rebuild(returned)
        effects = [line for shadow in shadows.known.values() for line in self._effects(shadow)]
        self.lines += [*effects, f"return {result}"]

    def _assign(self, expression: str) -> str:
        name = self.source.variable()
        self.lines.append(f"{name} = {expression}")
        return name

    def _rebuild(self, thing: Any) -> str:
        """An expression that gives, in each run, what `thing` is in the trace."""
        refer, kind = self.source.refer, type(thing)
        if kind is Traced:  # the caller may write to it, so it is a copy
            is_array = isinstance(thing.concrete, np.ndarray)
            return self._array(thing) + (".copy()" if is_array else "[()]")
        if isinstance(thing, Tensor):
            return self._tensor(thing)
        if id(thing) in self.captured or is_immutable(thing):
            return refer(thing)
        if isinstance(thing, np.ndarray):
            return f"{refer(thing.copy())}.copy()"
        if kind is dict:
            pairs = (f"{self._rebuild(key)}: {self._rebuild(item)}" for key, item in thing.items())
            return f"{{{', '.join(pairs)}}}"
        if build := builder_of(thing):
            return f"{refer(build)}([{', '.join(map(self._rebuild, thing))}])"
        raise _cannot_return(thing)

    def _array(self, array: Any) -> str:
        """A read-only array, for a tensor or a node to hold."""
        if type(array) is not Traced:
            return self.source.refer(array)
        value = self.shadows.trace.dense(array.value)
        if value not in self.outputs:
            self.outputs[value] = self.source.variable("o")
        return self.outputs[value]

    def _tensor(self, tensor: Tensor) -> str:
        if id(tensor) in self.shadows.known:
            return self.shadows.known[id(tensor)].expression
        if not self.shadows.is_new(tensor):
            return self.source.refer(tensor)
        if type(tensor) not in (Tensor, Parameter):
            raise _cannot_return(tensor)
        if id(tensor) not in self._built:
            node = tensor._node or (tensor._leaf() if tensor._tracks else None)
            parts = [self._array(tensor._value), self._node(node if tensor._tracks else None)]
            name = self._assign(f"{self.source.refer(wrap)}({', '.join(parts)}, {tensor._is_view})")
            self._built[id(tensor)] = name
            if type(tensor) is not Tensor:
                self.lines.append(f"{name}.__class__ = {self.source.refer(type(tensor))}")
            if tensor._name is not None:
                self.lines.append(f"{name}.named({self.source.refer(tensor._name)})")
            elif tensor._tracks and node and not node.op:
                self.lines.append(f"{name}._node.owner = {self.source.refer(weakref.ref)}({name})")
            if tensor._grad is not None:
                self.lines.append(f"{name}._grad = {self._gradient(tensor._grad)}")
        return self._built[id(tensor)]

    def _gradient(self, gradient: Any) -> str:
        if not isinstance(gradient, Tensor):
            return self._array(gradient)
        if self.shadows.is_new(gradient) and id(gradient) not in self._built:
            return self._array(gradient._value)
        return self._tensor(gradient)

    def _node(self, root: Node | None) -> str:
        """The graph behind `root`, just as the plain function would have recorded it."""
        if root is None:
            return "None"
        is_training = self.shadows.trace.ran_backward and self.shadows.took_gradient
        if root.op and is_training and root not in self.shadows.outer_nodes:
            # Keeping the graph of a training step would cost more than the step.
            return self.source.refer(dead_end(root.value, _NOT_KEPT))
        nodes, seen = [root], {root, None}
        for node in nodes:
            if node not in self.shadows.outer_nodes and node not in self._built:
                nodes += [s for s in dict.fromkeys(node.sources) if s and s not in seen]
                seen.update(node.sources)
        for node in sorted(nodes, key=by_age):
            if node not in self._built:
                self._built[node] = self._one_node(node)
        return self._built[root]

    def _one_node(self, node: Node) -> str:
        refer = self.source.refer
        if node in self.shadows.outer_nodes:
            tensor = self.shadows.outer_nodes[node].expression
            return self._assign(f"{tensor}._node or {tensor}._leaf()")
        is_local = id(node.op) not in self.captured
        if is_local and node.op in self.shadows.trace.whole_ops and _has_closure(node.op):
            raise TraceError(
                f"{node.op} is made inside the function and may remember its forward pass, but its "
                f"graph would outlive the call. Define the op outside the function.{user_line()}"
            )
        sources = ", ".join("None" if s is None else self._built[s] for s in node.sources)
        inputs = ", ".join(map(self._array, node.inputs))
        is_traced = any(type(leaf) is Traced for leaf in leaves(node.params))
        params = self._rebuild_params(node.params) if is_traced else refer(node.params)
        name = self._assign(
            f"{refer(Node)}({self._array(node.value)}, {node.tracks}, {refer(node.op)}, "
            f"[{sources}], [{inputs}], {params}, {refer(node.scope)})"
        )
        if node.name is not None:
            self.lines.append(f"{name}.name = {refer(node.name)}")
        if node.owner and id(owner := node.owner()) in self.shadows.known and not node.op:
            tensor = self.shadows.known[id(owner)].expression
            self.lines.append(f"{name}.owner = {refer(weakref.ref)}({tensor})")
        return name

    def _rebuild_params(self, params: Any) -> str:
        self.captured |= {id(x): x for x in leaves(params) if type(x) is not Traced}
        return self._rebuild(params)

    def _effects(self, shadow: Shadow) -> list[str]:
        tensor, fields, lines = shadow.expression, shadow.fields, []
        if "_value" in shadow.written:
            array = fields["_value"]
            lines.append(f"{tensor}._value = {self._array(array)}")
            trace = self.shadows.trace
            value = array.value if type(array) is Traced else trace.program.constant(array)
            self.carried[f"{tensor}._value"] = trace.dense(value)
        if "_tracks" in shadow.written:
            lines.append(f"{tensor}._tracks = {fields['_tracks']}")
        has_graph = self.shadows.has_changed(shadow) and fields["_node"] and fields["_node"].op
        if self.shadows.has_changed(shadow):
            lines.append(f"{tensor}._node = {self._node(fields['_node'] if has_graph else None)}")
        if "_name" in shadow.written:
            lines.append(f"{tensor}.named({self.source.refer(fields['_name'])})")
        if "_grad" in shadow.written:
            lines.append(f"{tensor}._grad = {self._gradient(fields['_grad'])}")
        return lines
