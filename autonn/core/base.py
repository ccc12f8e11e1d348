"""What a tensor holds. The other parts of `Tensor`, each in a file of its own, build on this."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from autonn.core.node import Node
from autonn.core.release import Passes
from autonn.core.types import Array, Shape

if TYPE_CHECKING:
    from autonn.core.views import Element, Memory, View


class TensorBase:
    """A handle on a value that never changes, and on the node that recorded it."""

    if not TYPE_CHECKING:  # mypy would not know that `Tensor` has a slot for each field
        __slots__ = ()

    _value: Array
    _node: Node | None  # a leaf gets its node when an op first uses it
    _tracks: bool
    _grad: Any  # None, or an array until somebody asks for it as a tensor
    _name: str | None
    _view: View | Element | None  # if this is a view of another tensor, how it was taken
    _memory: weakref.ref[Memory] | None  # if others are views of this one, what they follow
    _passes: Passes | None  # the backward passes that have reached this leaf
    _is_parameter = False

    @property
    def shape(self) -> Shape:
        return self._value.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._value.dtype

    @property
    def ndim(self) -> int:
        return self._value.ndim

    @property
    def size(self) -> int:
        return self._value.size

    @property
    def name(self) -> str | None:
        return self._name

    def named(self, name: str) -> Self:
        """Name this tensor for pictures, have `backward` keep its gradient, and return it."""
        self._name = str(name)
        if node := self._current()._node:
            node.name, node.owner = self._name, weakref.ref(self)
        return self

    def _current(self) -> Self:
        """This tensor, after taking it again if it is a view whose base has changed."""
        if self._view is not None:
            self._view.refresh(self)
        return self

    def _is_leaf(self) -> bool:
        node = self._current()._node
        return not (node and node.op)

    def _is_variable(self) -> bool:
        """Whether this is a parameter, or another leaf that tracks gradients."""
        return self._is_parameter or (self._is_leaf() and self._tracks)
