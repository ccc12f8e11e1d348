"""Tensors that are older than the trace: reading one makes an input, and writing one an effect.

For the length of a trace, the fields of `Tensor` are properties. In the tracing thread they lead to
a shadow of the tensor, so the trace misses no tensor, however the function has come by it. Other
threads get the real fields.
"""

import weakref
from collections.abc import Iterator
from threading import get_ident
from typing import Any, cast

from autonn.compiler.frontend.contents import real
from autonn.compiler.frontend.places import Place
from autonn.compiler.frontend.trace import Trace
from autonn.compiler.frontend.tracers import Traced, tracer_type
from autonn.compiler.program import Program, Variable
from autonn.core import fields
from autonn.core.access import value_of
from autonn.core.fields import GRAD, MEMORY, NAME, NODE, SLOTS, TRACKS, VALUE, VIEW
from autonn.core.node import Node
from autonn.core.op import Op
from autonn.core.tensor import Parameter, Tensor, wrap
from autonn.core.types import Array
from autonn.core.views import View

_NEW_TENSOR = "Change a .copy() of it"


class Shadow:
    """The `fields` that the traced function sees in `tensor`, and those that it has `written`."""

    def __init__(self, tensor: Tensor, expression: str, is_fixed: bool) -> None:
        self.tensor, self.expression = tensor, expression  # which gives the tensor in each call
        self.is_fixed = is_fixed  # whether that is always this very tensor, unlike an argument
        self.is_view = SLOTS[VIEW].__get__(tensor) is not None
        self.fields: dict[str, Any] = {MEMORY: None}
        self.written: set[str] = set()
        self.first_value: Any = None
        self.input: Variable | None = None  # for that value
        # The value, node and `tracks` after the last change that older views must follow.
        self.became: tuple[Array, Node | None, bool] | None = None

    def has_changed(self) -> bool:
        return bool(self.became or self.written & {VALUE, TRACKS})


class Tensors:
    """The shadows of one trace, by the id of their tensors."""

    def __init__(self, trace: Trace) -> None:
        self.trace, self.source = trace, trace.source
        self.shadows: dict[int, Shadow] = {}
        self.places: list[Place] = []  # the fields that must stay as they are
        self.outer_nodes: dict[Node, Shadow] = {}  # each stands for the tensor's node in each call
        self.took_gradient = self.adds_to_gradient = False
        self._new: dict[int, tuple[weakref.ref[Tensor], Program]] = {}  # with their loops
        self._has_base_changed = False

    def install(self) -> None:
        for name in SLOTS:
            setattr(Tensor, name, self._property(name))
        setattr(Tensor, fields.BECOME, lambda *args: self._become(*args))

    def remove(self) -> None:
        for name, slot in SLOTS.items():
            setattr(Tensor, name, slot)
        if fields.BECOME in vars(Tensor):
            delattr(Tensor, fields.BECOME)

    def is_new(self, tensor: Tensor) -> bool:
        return id(tensor) in self._new

    def new_tensors(self) -> list[Tensor]:
        found = (reference() for reference, _ in self._new.values())
        return [tensor for tensor in found if tensor is not None]

    # Which tensor is which

    def bind(self, tensor: Tensor, expression: str) -> None:
        """In each call, let whichever tensor `expression` gives take the place of `tensor`."""
        if shadow := self.shadows.get(id(tensor)):
            self.source.guard(f"{expression} is {shadow.expression}", _NO_LONGER_SHARED)
        else:
            self.shadows[id(tensor)] = Shadow(tensor, expression, is_fixed=False)

    def guard_identities(self, reached: dict[int, object], reads_names: bool) -> None:
        """Two names for one tensor have one gradient, so the sharing is part of the program."""
        fixed = {thing for thing in reached.values() if issubclass(type(thing), Tensor)}
        varying = []
        for shadow in self.shadows.values():
            tensor = shadow.tensor
            if shadow.is_fixed:
                fixed.add(tensor)
            elif id(tensor) in reached:
                self.source.guard_same(shadow.expression, tensor, _NO_LONGER_SHARED)
            else:
                varying.append(shadow.expression)
            if reads_names:
                name = SLOTS[NAME].__get__(tensor)
                self.source.guard_same(f"{shadow.expression}.name", name, "a name changed")
        self.source.guard_distinct(varying, fixed, "one tensor is used twice")

    def _shadow(self, tensor: Tensor) -> Shadow | None:
        key = id(tensor)
        if get_ident() != self.trace.thread or key in self._new:
            return None
        if key not in self.shadows:
            self.shadows[key] = Shadow(tensor, self.source.refer(tensor), is_fixed=True)
        shadow = self.shadows[key]
        if self.trace.is_skipping_op and shadow.written - {NODE}:
            cause = "changes a tensor, and then reads it in an op that cannot be traced"
            self.trace.give_up(cause, "Pass it to the op as an operand")
        return shadow if self.trace.is_recording() else None

    # Reading and writing

    def _property(self, name: str) -> property:
        get, put, new = SLOTS[name].__get__, SLOTS[name].__set__, self._new

        def read(tensor: Tensor) -> Any:
            shadow = None if id(tensor) in new else self._shadow(tensor)
            if shadow is None:
                return get(tensor)
            if name not in shadow.fields:
                shadow.fields[name] = self._first_read(shadow, name)
            return shadow.fields[name]

        def write(tensor: Tensor, content: Any) -> None:
            if name == VALUE or id(tensor) not in new or (name == GRAD and content is not None):
                self._before_write(tensor, name)
            shadow = None if id(tensor) in new else self._shadow(tensor)
            if shadow is None:
                put(tensor, content if id(tensor) in new else real(content))
                return
            shadow.fields[name] = content
            shadow.written.add(name)
            self.took_gradient |= name == GRAD and content is not None
            if name == NODE and content and not content.op and not shadow.has_changed():
                self.outer_nodes[content] = shadow

        return property(read, write)

    def _before_write(self, tensor: Tensor, name: str) -> None:
        trace = self.trace
        if get_ident() != trace.thread:
            return
        try:
            SLOTS[VALUE].__get__(tensor)
        except AttributeError:  # it is being made right now, so it belongs to the trace
            self._new[id(tensor)] = weakref.ref(tensor), trace.programs[-1]
            return
        if name in (NODE, MEMORY):  # which even an op that only reads a tensor may fill in
            return
        _, loop = self._new.get(id(tensor), (None, trace.program))
        if loop is not trace.programs[-1] and loop in trace.programs:
            trace.give_up("changes a tensor from outside an.scan", "Put it into the carry")
        elif id(tensor) in self._new:
            return
        elif trace.skip_op:
            trace.give_up("changes a tensor inside an op", "Change it outside the op")
        elif name in (VALUE, VIEW) and not _is_plain_leaf(tensor):
            trace.give_up("changes a view or a result that was made outside it", _NEW_TENSOR)

    def _become(self, tensor: Tensor, value: Array, node: Node | None, tracks: bool) -> None:
        shadow = self._shadow(tensor)
        if shadow and shadow.is_view and value is not shadow.first_value:
            self.trace.give_up("writes through a view that was made outside it", _NEW_TENSOR)
            getattr(tensor, VIEW).write(wrap(real(value), node))
            return
        self._before_write(tensor, VALUE)
        if not self.trace.is_recording():
            if shadow and (old := getattr(tensor, NODE)) and old.op:
                old.owner = None  # as the caller has done for the node in the shadow
            fields.become(tensor, real(value), node, tracks)
            return
        was_replaced = shadow and VALUE in shadow.written
        fields.become(tensor, value, node, tracks)
        if shadow and not was_replaced:
            shadow.became, self._has_base_changed = (value, node, tracks), True
            shadow.written -= {VALUE, TRACKS}

    def _first_read(self, shadow: Shadow, name: str) -> Any:
        tensor, source = shadow.tensor, self.source
        if name == VIEW:
            return self._outer_view(shadow)
        if VIEW not in shadow.fields:  # which brings a view up to date
            shadow.fields[VIEW] = self._outer_view(shadow)
        content = SLOTS[name].__get__(tensor)
        if name == VALUE:
            return self._value(shadow, real(content))
        if name == NODE:
            return self._node(shadow, content)
        if name == TRACKS or (name == GRAD and content is None):
            self._guard(shadow, name)
        elif name == GRAD:
            source.guard(f"{shadow.expression}.{GRAD} is not None", "a .grad changed")
            with self.trace.suspended():
                content = tensor.grad
            self.bind(content, source.assign(f"{shadow.expression}.grad"))
            self.adds_to_gradient = True
        return content

    def _guard(self, shadow: Shadow, name: str) -> None:
        path = {TRACKS: "requires_grad of a tensor", GRAD: "a .grad", VIEW: "a view"}[name]
        with self.trace.suspended():
            place = Place(shadow.tensor, name, path, self.trace.line)
        if shadow.is_fixed and not shadow.is_view:
            self.places.append(place)
        else:
            self.source.guard(f"{shadow.expression}.{name} is {place.original}", f"{path} changed")

    def _value(self, shadow: Shadow, value: Array) -> Traced:
        expression = self.source.assign(f"{shadow.expression}.{VALUE}")
        if not (value.shape or shadow.is_fixed or isinstance(shadow.tensor, Parameter)):
            # `+=` replaces a scalar, but changes an array with no axes.
            self.source.guard_type(expression, type(value), "a scalar took an array's place")
        shadow.first_value = tracer_type(value)(self.trace, value)  # type: ignore[misc]
        shadow.input = self.trace.add_input(shadow.first_value, expression, is_frozen=True)
        shadow.first_value.is_steady = False
        return shadow.first_value

    def _node(self, shadow: Shadow, node: Node | None) -> Node | None:
        if isinstance(shadow.tensor, Parameter):  # always a leaf
            return None
        own = f"{shadow.expression}.{NODE}"
        is_leaf = f"({own} is None or {own}.op is None)"
        if not (node and node.op):
            self.source.guard(is_leaf, "a tensor is no longer a leaf")
            return None
        self.source.guard(f"not {is_leaf}", "a tensor is now a leaf")
        value = getattr(shadow.tensor, VALUE)
        border = Node(value, True, _BORDER, _OuterSources(self.trace, node), [value], {})
        border.serial = cast(int, node.serial + 1e-6)  # just after the older node
        self.outer_nodes[border] = shadow
        return border

    def _outer_view(self, shadow: Shadow) -> "_OuterView | None":
        if not shadow.is_view:
            self._guard(shadow, VIEW)
            return None
        self.source.guard(f"{shadow.expression}.{VIEW} is not None", "a view changed")
        self.source.lines.append(f"{self.source.refer(value_of)}({shadow.expression})")
        with self.trace.suspended():
            value_of(shadow.tensor)
        return _OuterView(self, shadow.tensor)

    def refresh_view(self, tensor: Tensor) -> None:
        if self._has_base_changed:  # perhaps its own
            cause = "writes into a tensor, and then reads a view that was made outside it"
            self.trace.give_up(cause, "Take the view inside the function")
            value_of(tensor)

    # When the call goes on as plain Python

    def write_through(self) -> None:
        """Make the real tensors what their shadows are. The fields must be slots again."""
        for shadow in self.shadows.values():
            tensor, content = shadow.tensor, shadow.fields
            memory = content[MEMORY] and content[MEMORY]()
            is_followed = memory and memory.node is content.get(NODE)
            if shadow.became:
                fields.become(tensor, *real(shadow.became))
            for name in shadow.written & {VALUE, TRACKS, GRAD}:
                setattr(tensor, name, real(content[name]))
            if VALUE in shadow.written:
                setattr(tensor, NODE, content[NODE])
            if NAME in shadow.written:
                tensor.named(content[NAME])
            for new in self.new_tensors() if is_followed else ():
                if isinstance(view := getattr(new, VIEW, None), View):
                    fields.move_view(view, memory, tensor)
        for border in self.outer_nodes:
            border.sources = border.sources[:]  # an ordinary tuple


_NO_LONGER_SHARED = "a tensor is no longer used twice"
_BORDER = Op("jit", lambda x: x, lambda g, out, x: g, kind="moves", complex=True)


def _is_plain_leaf(tensor: Tensor) -> bool:
    node = SLOTS[NODE].__get__(tensor)
    return SLOTS[VIEW].__get__(tensor) is None and not (node and node.op)


class _OuterSources(tuple[Node]):
    """Leads into a graph that was recorded before the trace. No program could follow it there."""

    def __new__(cls, trace: Trace, node: Node) -> "_OuterSources":
        sources = super().__new__(cls, [node])
        vars(sources)["trace"] = trace
        return sources

    def __iter__(self) -> Iterator[Node]:
        remedy = "Move that computation inside, or pass tensor.detach()"
        vars(self)["trace"].give_up("differentiates a graph that was recorded outside it", remedy)
        return super().__iter__()


class _OuterView:
    """What the function sees in place of the `View` of a tensor that is older than the trace."""

    def __init__(self, tensors: Tensors, tensor: Tensor) -> None:
        self._tensors, self._tensor = tensors, tensor

    def refresh(self, tensor: Tensor) -> None:
        self._tensors.refresh_view(tensor)

    def is_item_of(self, tensor: Tensor, index: object) -> bool:
        return False

    def write(self, result: Tensor) -> None:
        self._tensors.trace.give_up("writes through a view that was made outside it", _NEW_TENSOR)
        getattr(self._tensor, VIEW).write(result)
