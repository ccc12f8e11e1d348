"""Tensors that existed before the trace: reading one makes an input, writing one an effect.

For the length of a trace, the fields of `Tensor` are properties. In the tracing thread they lead
to a shadow of the tensor, so the trace misses no tensor, however it is reached, and changes none.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from autonn.compiler.errors import TraceError, user_line
from autonn.compiler.tracing.facts import Facts
from autonn.compiler.tracing.tracer import OpTrace
from autonn.core.node import Node
from autonn.core.op import Op
from autonn.core.tensor import Parameter, Tensor, wrap

_SLOTS = {name: vars(Tensor)[name] for name in ("_value", "_node", "_tracks", "_grad", "_name")}
_ELSEWHERE = Op("jit", lambda x: x, None)


class Unreachable(list[Node | None]):
    """The sources of a node whose graph is not at hand. Following them says why."""

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def __iter__(self) -> NoReturn:
        raise TraceError(self.reason + user_line())


def dead_end(value: Any, reason: str) -> Node:
    like = np.broadcast_to(value.dtype.type(0), value.shape)
    return Node(like, True, _ELSEWHERE, Unreachable(reason))


class Shadow:
    """The `fields` that the traced function sees in `tensor`, and those that it has `written`."""

    def __init__(self, tensor: Tensor, expression: str, is_fixed: bool) -> None:
        self.tensor, self.expression = tensor, expression  # which gives the tensor in each run
        self.is_fixed = is_fixed  # whether that is always this same tensor, unlike an argument
        self.fields: dict[str, Any] = {}
        self.written: set[str] = set()

    def has_changed(self) -> bool:
        return bool(self.written & {"_value", "_tracks"})


class Shadows:
    """The shadows of one trace, by the id of their tensors."""

    def __init__(self, trace: OpTrace, facts: Facts) -> None:
        self.trace, self.source, self._facts = trace, trace.source, facts
        self.known: dict[int, Shadow] = {}
        self.outer_nodes: dict[Node, Shadow] = {}  # each stands for the tensor's node in each run
        self.took_gradient = False
        self._created: set[int] = set()
        self._thread: int | None = threading.get_ident()

    def install(self) -> None:
        for name in _SLOTS:
            setattr(Tensor, name, self._property(name))

    def remove(self) -> None:
        for name, slot in _SLOTS.items():
            setattr(Tensor, name, slot)

    @contextmanager
    def lifted(self) -> Iterator[None]:
        """Let this thread see the real tensors, as other threads do."""
        thread, self._thread = self._thread, None
        try:
            yield
        finally:
            self._thread = thread

    def bind(self, tensor: Tensor, expression: str) -> None:
        """In each run, let whichever tensor `expression` gives take the place of `tensor`."""
        if id(tensor) in self.known:
            same = self.known[id(tensor)].expression
            self.source.require(f"{expression} is {same}", "a tensor is no longer used twice")
        else:
            self.known[id(tensor)] = Shadow(tensor, expression, is_fixed=False)

    def require_same_sharing(self) -> None:
        """Two names for one tensor have one gradient, so the sharing is part of the program."""
        source, shadows = self.source, self.known.values()
        for shadow in shadows:
            if not shadow.is_fixed and id(shadow.tensor) in self.trace.captured:
                shadow.is_fixed = True
                condition = f"{shadow.expression} is {source.refer(shadow.tensor)}"
                source.require(condition, "a tensor is no longer used twice")
        varying = [shadow.expression for shadow in shadows if not shadow.is_fixed]
        fixed = {shadow.tensor for shadow in shadows if shadow.is_fixed}
        fixed |= {x for x in self.trace.captured.values() if issubclass(type(x), Tensor)}
        source.require_distinct(varying, fixed, "one tensor is used twice")

    def _property(self, name: str) -> property:
        slot, created = _SLOTS[name], self._created

        def read(tensor: Tensor) -> Any:
            shadow = None if id(tensor) in created else self._shadow(tensor)
            if shadow is None:
                return slot.__get__(tensor)
            if name not in shadow.fields:
                shadow.fields[name] = self._first_read(shadow, name, slot.__get__(tensor))
            return shadow.fields[name]

        def write(tensor: Tensor, content: Any) -> None:
            shadow = None if id(tensor) in created else self._shadow(tensor)
            if shadow is None:
                slot.__set__(tensor, content)
                return
            shadow.fields[name] = content
            shadow.written.add(name)
            self.took_gradient |= name == "_grad" and content is not None
            if name == "_node" and content and not content.op and not shadow.has_changed():
                self.outer_nodes[content] = shadow

        return property(read, write)

    def is_new(self, tensor: Tensor) -> bool:
        return id(tensor) in self._created

    def _shadow(self, tensor: Tensor) -> Shadow | None:
        key = id(tensor)
        if threading.get_ident() != self._thread:
            return None
        if key not in self.known:
            try:
                _SLOTS["_value"].__get__(tensor)
            except AttributeError:  # it is being made right now, so it belongs to the trace
                self._created.add(key)
                return None
            self.known[key] = Shadow(tensor, self.source.refer(tensor), is_fixed=True)
        return self.known[key]

    def _first_read(self, shadow: Shadow, name: str, content: Any) -> Any:
        tensor, require = shadow.expression, self.source.require
        if name == "_value":
            if not (content.shape or shadow.is_fixed or isinstance(shadow.tensor, Parameter)):
                kind = self.source.refer(type(content))  # for `+=`, a scalar is not an array
                require(
                    f"type({tensor}._value) is {kind}", "a scalar took an array's place, or back"
                )
            return self.trace.input(f"{tensor}._value", content)
        if name == "_tracks":
            self._require_same(shadow, name, content, "requires_grad of a tensor changed")
        if name == "_node":
            if isinstance(shadow.tensor, Parameter):  # always a leaf
                return None
            is_leaf = f"{tensor}._node is None or {tensor}._node.op is None"
            if not (content and content.op):
                require(is_leaf, "a tensor is no longer a leaf")
                return None
            require(f"not ({is_leaf})", "a tensor is now a leaf")
            content = dead_end(
                content.value,
                "backward() in a compiled function cannot reach a graph recorded outside it. "
                "Move that computation inside, or pass tensor.detach().",
            )
            self.outer_nodes[content] = shadow
        if name == "_grad":
            if content is None:
                self._require_same(shadow, name, None, "a .grad was set or cleared")
            else:
                require(f"{tensor}._grad is not None", "a .grad was set or cleared")
                content = self._as_older_tensor(shadow.tensor, content)
                self.bind(content, self.source.assign(f"{tensor}.grad"))
        return content

    def _require_same(self, shadow: Shadow, name: str, content: bool | None, reason: str) -> None:
        if shadow.is_fixed:
            self._facts.slot(shadow.tensor, _SLOTS[name], reason)
        else:
            self.source.require(f"{shadow.expression}.{name} is {content}", reason)

    def _as_older_tensor(self, owner: Tensor, gradient: Any) -> Tensor:
        """What `owner.grad` would have been just before the trace."""
        if not isinstance(gradient, Tensor):
            gradient = wrap(gradient)
            self._created.discard(id(gradient))
            _SLOTS["_grad"].__set__(owner, gradient)
        return gradient
