"""Views: slices, transposes and reshapes that act as if they shared memory, as NumPy's do.

Values never change, so nothing is really shared. A view remembers how it was taken. Writing
through it gives its base a new value, and reading it after the base has changed takes it again.
This is known as functionalisation.
"""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from autonn.core.access import tracks
from autonn.core.base import TensorBase
from autonn.core.context import Recording, context
from autonn.core.dispatch import IMPLEMENTATIONS
from autonn.core.gradients import Sparse
from autonn.core.node import Node
from autonn.core.tensor import Tensor, node_of, wrap
from autonn.core.types import Array, Operand, Params
from autonn.core.values import compact, is_small_part, memory_order

if TYPE_CHECKING:
    from autonn.core.op import Op


class Source:
    """Something that views are taken from: a value with its node, and a `layout`.

    The layout is an array that lies in memory as the value would in a NumPy program, and holds the
    position of each element in the base. By taking the same views of it, we learn from NumPy
    whether a reshape is a view or a copy, and whether it may be written to.
    """

    __slots__ = ("layout", "node", "value", "version")

    value: Array
    node: Node | None
    layout: Any  # None until a write makes it matter
    version: int

    def tensor(self) -> Tensor:
        return wrap(self.value, self.node if self.node and self.node.tracks else None)


class Memory(Source):
    """What a base and all its views share. `version` counts the writes to any of them."""

    __slots__ = ("__weakref__", "base")

    def __init__(self, base: Tensor) -> None:
        self.base, self.layout, self.version = base, None, 0
        self.node, self.value = node_of(base), base._value

    def is_attached(self) -> bool:
        """False once the base has got a whole new value, as from an optimiser's step."""
        return self.base._node is self.node

    def follow_base(self) -> None:
        self.node, self.value = node_of(self.base), self.base._value
        self.version += 1

    def lay_out(self) -> None:
        shape, dtype = self.value.shape, complex if self.value.dtype.kind == "c" else int
        order = memory_order(self.value) if len(shape) > 1 else list(range(len(shape)))
        layout = np.empty([shape[axis] for axis in order], dtype).transpose(np.argsort(order))
        layout[...] = np.arange(layout.size).reshape(shape)
        is_scalar = isinstance(self.value, np.generic) and not self.base._is_variable()
        self.layout = layout[()] if is_scalar else layout

    def store(self, result: TensorBase) -> None:
        if not self.is_attached():
            raise RuntimeError(
                "This view was taken before its tensor got a whole new value, so a change could "
                "not reach that tensor. Take the view again, or change a .copy() of it."
            )
        self.base._overwrite(result)


class View(Source):
    """`op(parent, **params)`, as it was when the memory had this `version`."""

    __slots__ = ("is_copy", "is_recorded", "memory", "op", "params", "parent")

    def __init__(self, taken: Tensor, parent: View | Memory, op: Op, params: Params) -> None:
        self.parent, self.op, self.params = parent, op, params
        self.memory: Memory = parent.memory if isinstance(parent, View) else parent
        self.value, self.node, self.version = taken._value, taken._node, self.memory.version
        self.is_recorded = context.recording
        self.layout, self.is_copy = None, False

    def refresh(self, tensor: TensorBase) -> None:
        """Bring `tensor`, which is this view, up to date."""
        if self.version != self.memory.version:
            self.lay_out()
            for view in self._ancestors(lambda view: view.version != view.memory.version):
                view._take_again()
        if tensor._value is not self.value:
            node = self.node
            tensor._value, tensor._node, tensor._tracks = self.value, node, node is not None
            if tensor._name is not None:
                tensor.named(tensor._name)

    def write(self, result: TensorBase) -> None:
        """Put `result` in the place of this view's elements."""
        self.lay_out()
        path = self._ancestors(lambda view: not view.is_copy)
        is_recorded = all(view.is_recorded for view in path)
        self._require_writeable(result, is_recorded)
        with Recording(context.recording and is_recorded):
            if index := self._index_in_base():
                result = IMPLEMENTATIONS[operator.setitem](self.memory.tensor(), index, result)
            for view in () if index else reversed(path):
                result = view._put_back(result)
            (path[0].parent if path else self).store(result)

    def store(self, result: TensorBase) -> None:
        """A write ends here if NumPy would have made a copy, as for a reshape of a transpose."""
        own = self.tensor()
        own._overwrite(result)
        self.value, self.node = own._value, own._node
        self.memory.version += 1

    def is_item_of(self, tensor: TensorBase, index: object) -> bool:
        """Whether this is `tensor[index]`, so that assigning it there would change nothing."""
        parent = tensor._view or _attached_memory(tensor)
        is_same_mode = self.is_recorded == context.recording
        return is_same_mode and self.parent is parent and self.params.get("index", self) is index

    def lay_out(self) -> None:
        if self.memory.layout is None:
            self.memory.lay_out()
        for view in self._ancestors(lambda view: view.layout is None):
            parent = view.parent.layout
            trace, context.trace = context.trace, None  # this is no part of the computation
            try:
                view.layout = view.op.forward(parent, **view.params)
            finally:
                context.trace = trace
            is_array = isinstance(parent, np.ndarray) and isinstance(view.layout, np.ndarray)
            view.is_copy = not (is_array and _owner(view.layout) is _owner(parent))

    def _ancestors(self, condition: Callable[[View], bool]) -> list[View]:
        """This view and those that it was taken from, while `condition` holds. Oldest first."""
        views: list[View] = []
        view: View | Memory = self
        while isinstance(view, View) and condition(view):
            views.append(view)
            view = view.parent
        return views[::-1]

    def _take_again(self) -> None:
        if not self.is_copy:
            with Recording(self.is_recorded):
                taken = self.op.record([self.parent.tensor()], self.params)
            self.value, self.node = taken._value, taken._node
            self.skip_parents()
        self.version = self.memory.version

    def skip_parents(self) -> None:
        """Record a small view as if it were taken straight from the base.

        In `for row in y.T: row /= 2`, the graph would otherwise keep a whole `y.T` for each row.
        """
        if self.node and self.memory.version and (index := self._index_in_base()):
            with Recording(True):
                self.node = self.memory.tensor()[index]._node

    def _index_in_base(self) -> tuple[Array, ...] | None:
        """Where the elements lie in the base, if this is a small view of a view of it."""
        whole = self.memory.value
        if self.parent is self.memory or not is_small_part(self.value, whole):
            return None
        self.lay_out()
        path = self._ancestors(lambda view: not view.is_copy and view.op.view is True)
        if not path or path[0].parent is not self.memory:
            return None
        return np.unravel_index(self.layout.real.astype(int), whole.shape)

    def _put_back(self, elements: Any) -> Tensor:
        """The parent with these elements. The op's rule knows where each of them came from."""
        parent, rule = self.parent.tensor(), self.op.rules[0]
        if callable(self.op.view):
            return self.op.view(parent, elements)
        placed = rule and rule(elements, self.tensor(), parent, **self.params)
        if type(placed) is Sparse:
            return IMPLEMENTATIONS[operator.setitem](parent, placed.index, placed.values)
        if self.op.kind == "moves" and isinstance(placed, Tensor) and elements.size == parent.size:
            return placed
        raise TypeError(
            f"A change cannot go through {self.op.name} to the tensor behind it. Change that "
            "tensor itself, or a .copy() of this one."
        )

    def _require_writeable(self, result: TensorBase, is_recorded: bool) -> None:
        if not (self.is_copy or self.layout.flags.writeable):
            raise ValueError(
                "This tensor is a read-only view, such as a broadcast, a diagonal or a sliding "
                "window, as it is in NumPy. Change a .copy() of it."
            )
        if tracks(result) and not is_recorded:
            raise RuntimeError(
                "This view was taken under no_grad(), so it cannot hold what tracks gradients. "
                "Take it while recording, or change a .copy() of it."
            )


class Element:
    """Marks a single number that was picked out of an array. As in NumPy, that is a copy."""

    def refresh(self, tensor: TensorBase) -> None:
        pass

    def is_item_of(self, tensor: TensorBase, index: object) -> bool:
        return False

    def write(self, result: TensorBase) -> NoReturn:
        raise TypeError(
            "This single element is a copy, as it is in NumPy, so changing it would not change "
            "the tensor that it came from. Write t[i] = v."
        )


ELEMENT = Element()


def link(taken: Tensor, parent: Operand, op: Op, params: Params) -> Tensor:
    """Note that `taken` is `op(parent, **params)`, of which NumPy may give a view."""
    if isinstance(taken._value, np.generic):
        taken._view = ELEMENT
    elif isinstance(parent, Tensor):
        # A row must not keep its whole array alive, since each write makes another such array.
        value = taken._value = compact(taken._value)
        if taken._node:
            taken._node.value = value
        view = taken._view = View(taken, _source_of(parent), op, params)
        if view.version:
            view.skip_parents()
            taken._node = view.node
    return taken


def layout_of(tensor: Tensor) -> Array:
    """An array with the flags and strides that the tensor would have in a NumPy program."""
    source = _source_of(tensor)
    source.lay_out()
    return source.layout


def _source_of(tensor: Tensor) -> View | Memory:
    if isinstance(tensor._view, View):
        return tensor._view
    memory = _attached_memory(tensor)
    if memory is None:
        memory = Memory(tensor)
        tensor._memory = weakref.ref(memory)
    return memory


def _attached_memory(tensor: TensorBase) -> Memory | None:
    memory = tensor._memory() if tensor._memory else None
    return memory if memory and memory.is_attached() else None


def _owner(array: Any) -> object:
    """The array that owns the memory of a view."""
    while getattr(array, "base", None) is not None:
        array = array.base
    return array
