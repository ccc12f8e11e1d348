"""The tensor, from which a backward pass starts and in which its gradients end.

Its fields are in base.py. Its operators, conversions and assignments have files of their own.
"""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from autonn.core.access import set_value, unit_seed, value_of
from autonn.core.backward import backpropagate
from autonn.core.base import TensorBase
from autonn.core.context import context
from autonn.core.copying import Copying
from autonn.core.methods import TensorMethods
from autonn.core.node import Node, history
from autonn.core.protocols import Protocols
from autonn.core.release import note_pass
from autonn.core.types import Array, Operand
from autonn.core.values import (
    ORDINARY_TYPES,
    as_scalar,
    can_track,
    freeze,
    in_c_order,
    snapshot,
)

_allocate = object.__new__


class Tensor(Protocols, TensorMethods, Copying):
    """An array that records what is computed from it, so that `backward` can differentiate that.

    `data` is anything that `np.asarray` takes, and is copied. Integers that must track gradients
    become float64.

    >>> x = an.Tensor([1.0, 2.0], requires_grad=True, name="x")
    >>> np.sum(x * x).backward()
    >>> x.grad
    Tensor([2., 4.], shape=(2,), dtype=float64)
    """

    __slots__ = (
        "__weakref__", "_grad", "_memory", "_name", "_node", "_passes", "_tracks", "_value",
        "_view",
    )  # fmt: skip

    def __init__(
        self,
        data: Operand,
        requires_grad: bool = False,
        *,
        dtype: DTypeLike | None = None,
        name: str | None = None,
    ) -> None:
        if isinstance(data, Tensor):
            data = data._escape("Copying a tensor into a new one")
        self._value, self._tracks = snapshot(data, dtype), False
        self._node = self._grad = self._view = self._memory = self._passes = None
        self._name = None if name is None else str(name)
        if not isinstance(requires_grad, bool | np.bool):
            raise TypeError(
                f"requires_grad is True or False, not {requires_grad!r}. "
                "Data goes in one argument, as in Tensor([1.0, 2.0])."
            )
        if requires_grad and dtype is not None and not can_track(self._value):
            raise TypeError(f"{self.dtype} cannot track gradients. Use a floating dtype.")
        if requires_grad:
            self.requires_grad = True
            self._value = as_scalar(self._value)

    def backward(self, seed: Operand | None = None, *, retain_graph: bool = False) -> None:
        """Add this tensor's gradient into `.grad` of the leaves and named tensors behind it.

        `seed` is the gradient of this tensor itself; for a single number it defaults to 1. The
        graph is released two training steps later, unless `retain_graph` is true.
        """
        if not self.requires_grad:
            raise RuntimeError(
                "This tensor has no graph: nothing that it came from tracks gradients, or it was "
                "computed under no_grad(). Start from a Parameter or requires_grad=True."
            )
        start = unit_seed(self) if seed is None else self._like_self(seed, "seed")
        nodes = history(node_of(self))
        # Finish the whole pass first, so that a rule that raises leaves every .grad as it was.
        found: dict[TensorBase, Array] = {}
        for node, gradient in backpropagate(nodes[-1], start, nodes):
            if node.owner and (tensor := node.owner()) is not None and tensor._tracks:
                if tensor in found or tensor._grad is not None:
                    gradient = freeze(found.get(tensor, gradient_of(tensor)) + gradient)
                found[tensor] = gradient
        for tensor, gradient in found.items():
            tensor._grad = gradient
        if not context.trace:  # a compiled function releases its own graphs
            note_pass(nodes, found, retain_graph)

    @property
    def grad(self) -> Any:
        """What `backward` has accumulated: a tensor of this shape and dtype, or None."""
        if self._grad is not None and not isinstance(self._grad, Tensor):
            self._grad = wrap(in_c_order(self._grad))
        return self._grad

    @grad.setter
    def grad(self, gradient: Operand | None) -> None:
        if gradient is None or gradient is not self._grad:  # `t.grad *= 2` assigns the same one
            self._grad = None if gradient is None else self._like_self(gradient, "gradient")

    @property
    def requires_grad(self) -> bool:
        """Whether gradients flow to this tensor. Set it to False to freeze a parameter."""
        return (self._current() if self._view else self)._tracks

    @requires_grad.setter
    def requires_grad(self, tracks: bool) -> None:
        self._require_leaf("Setting requires_grad")
        if tracks and (self._view or not can_track(self._value)):  # it becomes a value of its own
            set_value(self, self._value if can_track(self._value) else snapshot(self._value, float))
        self._become(self._value, None, bool(tracks))

    def detach(self) -> Tensor:
        """The same value, with no graph."""
        return wrap(value_of(self))


class Parameter(Tensor):
    """A leaf that tracks gradients, and that modules and optimisers find.

    >>> an.Parameter([1, 2], name="w")
    Parameter([1., 2.], name='w', shape=(2,), dtype=float64)
    """

    __slots__ = ()
    _is_parameter = True

    def __init__(
        self, data: Operand, *, dtype: DTypeLike | None = None, name: str | None = None
    ) -> None:
        super().__init__(data, True, dtype=dtype, name=name)


ORDINARY_TYPES.update([Tensor, Parameter])


def wrap(value: Array, node: Node | None = None) -> Tensor:
    """A tensor for a value that is already read-only, without the constructor's copy."""
    tensor = _allocate(Tensor)
    tensor._value, tensor._node, tensor._tracks = value, node, node is not None
    tensor._grad = tensor._name = tensor._view = tensor._memory = tensor._passes = None
    return tensor


def node_of(tensor: TensorBase) -> Node:
    """The node that holds the tensor's present value."""
    if tensor._view is not None:
        tensor._view.refresh(tensor)
    node = tensor._node
    if node is None:
        node = tensor._node = Node(tensor._value, tensor._tracks)
        node.name, node.owner = tensor._name, weakref.ref(tensor)
    return node


def gradient_of(tensor: TensorBase) -> Any:
    """`.grad` as an array, or None."""
    gradient = tensor._grad
    return gradient._value if type(gradient) is Tensor else gradient


def handle(value: Any) -> Any:
    """Another handle on the same tensor, so that `+=` on one does not change the other."""
    if not isinstance(value, Tensor):
        return value
    node = node_of(value) if value.requires_grad else None
    return wrap(value._value, node)
